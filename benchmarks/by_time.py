"""AutoSGDE under the protocols by time, beside tuned baselines. Fills docs/autosgde.md."""

import itertools
import statistics
from typing import Any

import torch
from recbole.data import create_dataset
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType

from recbole_sgde.experiments.run import new_trainer
from recbole_sgde.plugin.config import RunConfig
from recbole_sgde.plugin.evaluation import ListEvaluation
from recbole_sgde.scorers.popularity import popularity

from .common import SEEDS, Runs, fill_page, spread, table

CASES = [
    *(("future", d) for d in ("online-retail", "movietweetings", "amazon-rated", "beauty")),
    ("future", "yelp-2019"),
    ("next-item", "ml-1m-ordered"),
    ("next-item", "beauty"),
]


class Baseline(GeneralRecommender):
    """Dot products of vectors that are complete once built."""

    input_type, needs_training = InputType.POINTWISE, False

    def full_sort_predict(self, interaction):
        return (self.users[interaction[self.USER_ID]] @ self.items.T).view(-1)


class RecentPop(Baseline):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.users = torch.ones(self.n_users, 1)
        self.items = popularity(dataset.rows, config["half_life"])[:, None]


class ALS(Baseline):
    def __init__(self, config, dataset):
        from implicit.cpu.als import AlternatingLeastSquares

        super().__init__(config, dataset)
        arguments = (config[key] for key in ("factors", "regularization", "confidence"))
        model = AlternatingLeastSquares(*arguments, iterations=10, random_state=config["seed"])
        model.fit(dataset.rows.to_csr().to_scipy(), show_progress=False)
        self.users, self.items = map(torch.from_numpy, (model.user_factors, model.item_factors))


GRIDS = {
    "Recent popularity": (RecentPop, {"half_life": [0.002, 0.01, 0.05, 0.2, 1000]}),
    "ALS": (ALS, {"factors": [32, 128], "regularization": [10, 100], "confidence": [5, 40]}),
    "EASE": ("EASE", {"reg_weight": [30.0, 150.0, 750.0, 4000.0]}),
    "ItemKNN": ("ItemKNN", {"k": [50, 400], "shrink": [0.0, 10.0, 100.0]}),
}


def tuned(runs: Runs, name: str, protocol: str, dataset: str) -> float:
    """Test NDCG@10 at the point of the grid that validates best."""
    model, grid = GRIDS[name]
    shared = {"protocol": protocol, "use_gpu": False, "eval_batch_size": 1 << 21}
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    best = max(points, key=lambda point: runs.validation(model, dataset, **shared, **point))
    return runs.test(model, dataset, eval_step=0, **shared, **best)["test_result"]["ndcg@10"]


def autosgde(config: RunConfig) -> dict[str, Any]:
    """A run. `strict` tests the fit before the refit, which reads validation rows as history."""
    train, valid, test = create_dataset(config).build()
    trainer, evaluation = new_trainer(config, train), ListEvaluation(config, test)
    trainer.choose_epochs(train, valid)
    strict = None
    if config["protocol"] == "next-item":
        rows = valid.drawn_from.rows
        _, lists = trainer.model.scorer.rank_histories(rows, 10, rows.to_csr(config["device"]))
        strict = evaluation.score(lists[evaluation.users])["ndcg@10"]
    trainer.refit(valid.drawn_from)
    result = trainer.evaluate(test, load_best_model=False)
    return {"test_result": result, "validation": trainer.best_valid_score, "strict": strict}


def results(runs: Runs, protocol: str, dataset: str) -> list[dict[str, Any]]:
    settings = ({"protocol": protocol, "seed": seed} for seed in SEEDS[:3])
    return [runs.once("by time", autosgde, "AutoSGDE", dataset, each) for each in settings]


def by_time(runs: Runs) -> str:
    rows = []
    for protocol, dataset in (case for case in CASES if runs.has(case[1])):
        ours = results(runs, protocol, dataset)
        validation = statistics.mean(result["validation"] for result in ours)
        others = [validation, *(tuned(runs, name, protocol, dataset) for name in GRIDS)]
        cells = (f"{value:.4f}" for value in others)
        rows.append([f"`{protocol}`", f"`{dataset}`", spread(ours, "ndcg@10"), *cells])
    return table(["Protocol", "Data", "AutoSGDE", "Its validation", *GRIDS], rows)


def strict(runs: Runs) -> str:
    rows = []
    for protocol, dataset in CASES:
        if protocol == "next-item" and runs.has(dataset):
            ours = [{"test_result": result} for result in results(runs, protocol, dataset)]
            rows.append([f"`{dataset}`", spread(ours, "strict")])
    return table(["Data", "AutoSGDE, strict"], rows)


if __name__ == "__main__":
    fill_page("autosgde.md", {"by-time": by_time, "strict": strict}, __doc__)
