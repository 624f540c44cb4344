"""AutoSGDE's accuracy, and what each of its parts adds. Fills docs/autosgde.md."""

import torch

from recbole_sgde import AutoSGDE
from recbole_sgde.core.pairs import describe
from recbole_sgde.core.shortlist import even_mix

from .common import SEEDS, Runs, fill_page, spread, table

DATASETS = {
    "ml-1m-paper": 20,
    "gowalla-paper": 20,
    "gowalla-lightgcn": 20,
    "yelp2018-lightgcn": 20,
    "ml-1m": 10,
    "ml-100k-paper": 20,
    "citeulike-paper": 20,
}
ABLATED = ("ml-1m-paper", "citeulike-paper")


class EvenMix(AutoSGDE):
    def _learn_from_hidden_edges(self):
        self.mix = even_mix(self.device)


class ChosenMix(AutoSGDE):
    def _learn_from_hidden_edges(self):
        next(self._exercises())


def without(*dropped: str) -> type:
    def features(self, bank, lists):
        groups = [values * (name not in dropped) for name, values in describe(bank, lists).items()]
        return torch.cat(groups).permute(1, 2, 0)

    return type("Without_" + "_".join(dropped), (AutoSGDE,), {"features": features})


def accuracy(runs: Runs) -> str:
    rows = []
    for dataset in filter(runs.has, DATASETS):
        k = DATASETS[dataset]
        # AutoSGDE has no epochs to choose, so the fit that only reports on validation is skipped.
        results = [runs.test("AutoSGDE", dataset, seed=seed, eval_step=0) for seed in SEEDS[:3]]
        rows.append([f"`{dataset}`", k, *(spread(results, f"{m}@{k}") for m in ("ndcg", "recall"))])
    return table(["Dataset", "k", "NDCG@k", "Recall@k"], rows)


def ablation(runs: Runs) -> str:
    variants = {
        "The five filters, evenly mixed": EvenMix,
        "The mix chosen on hidden edges": ChosenMix,
        "The network, without the walks": without("walks"),
        "The network, without the octaves": without("fine", "coarse"),
        "The network, without the nearest history items": without("nearest"),
        "AutoSGDE": AutoSGDE,
    }
    datasets = list(filter(runs.has, ABLATED))
    rows = [
        [
            name,
            *(spread([runs.test(model, d, eval_step=0)], f"ndcg@{DATASETS[d]}") for d in datasets),
        ]
        for name, model in variants.items()
    ]
    return table(["NDCG", *(f"`{dataset}`" for dataset in datasets)], rows)


PARTS = {"accuracy": accuracy, "ablation": ablation}


if __name__ == "__main__":
    fill_page("autosgde.md", PARTS, __doc__)
