"""AutoSGDE's accuracy, and what each of its parts adds. Fills docs/autosgde.md."""

from unittest.mock import patch

import torch

from recbole_sgde import AutoSGDE
from recbole_sgde.autosgde import regions
from recbole_sgde.autosgde.pairs import describe
from recbole_sgde.autosgde.shortlist import even_mix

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
_AT_20 = {"metrics": ["NDCG"], "topk": [20], "valid_metric": "NDCG@20"}


class EvenMix(AutoSGDE):
    def _learn_from_hidden_edges(self):
        self.mix = even_mix(self.device)


class ChosenMix(AutoSGDE):
    def _learn_from_hidden_edges(self):
        next(self._exercises())


class InRegions(AutoSGDE):
    """A name under which to keep the runs with small regions."""


def without(*dropped: str) -> type:
    def features(self, bank, lists):
        groups = [values * (name not in dropped) for name, values in describe(bank, lists).items()]
        return torch.cat(groups).permute(1, 2, 0)

    return type("Without_" + "_".join(dropped), (AutoSGDE,), {"features": features})


def accuracy(runs: Runs) -> str:
    rows = []
    for dataset in filter(runs.has, DATASETS):
        k = DATASETS[dataset]
        results = [runs.test("AutoSGDE", dataset, seed=seed) for seed in SEEDS[:3]]
        rows.append([f"`{dataset}`", k, *(spread(results, f"{m}@{k}") for m in ("ndcg", "recall"))])
    return table(["Dataset", "k", "NDCG@k", "Recall@k"], rows)


def ablation(runs: Runs) -> str:
    variants = {
        "The five filters, evenly mixed": EvenMix,
        "The mix chosen on hidden edges": ChosenMix,
        "The network, without the walks": without("walks"),
        "The network, without the octaves": without("fine", "coarse"),
        "The network, without the nearest history items": without("nearest"),
        "The network, without the companions": without("companions"),
        "The network, without the audiences": without("audience"),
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


def on_gowalla(runs: Runs) -> str:
    """The same interactions, split at random and by time. They fit in one region of full size."""
    datasets = list(filter(runs.has, ("gowalla", "gowalla-lightgcn")))

    def row(name: str, model: type) -> list[str]:
        results = [runs.test(model, d, eval_step=0, **_AT_20) for d in datasets]
        return [name, *(spread([result], "ndcg@20") for result in results)]

    rows = [row("AutoSGDE", AutoSGDE), row("Without the companions", without("companions"))]
    with patch.multiple(regions, MAX_EDGES=300_000, MAX_ITEMS=15_000):
        rows.append(row("In regions of 300,000 edges and 15,000 items", InRegions))
    return table(["NDCG@20", *(f"`{dataset}`" for dataset in datasets)], rows)


PARTS = {"accuracy": accuracy, "ablation": ablation, "gowalla": on_gowalla}


if __name__ == "__main__":
    fill_page("autosgde.md", PARTS, __doc__)
