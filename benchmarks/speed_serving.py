"""An engineer's path, from a file to lists, against implicit."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import torch
from recbole.data import create_dataset

from recbole_sgde import Recommender
from recbole_sgde.experiments.run import new_trainer
from recbole_sgde.plugin.evaluation import ListEvaluation

from .common import RACE, measure, race
from .graphs import configure, whole_split

Rows = list[list[str]]


def recommending(options: Any, dataset: str) -> Rows:
    from implicit.cpu.als import AlternatingLeastSquares

    fitted = Recommender.fit(Path(options.data_path, dataset, f"{dataset}.inter"), "SGDE")
    peer, seen = AlternatingLeastSquares(), fitted._scorer.graph.to_scipy()
    peer.user_factors = fitted._scorer.user_vectors.cpu().numpy()
    peer.item_factors = fitted._scorer.item_vectors.cpu().numpy()
    codes = np.arange(1, seen.shape[0])
    ids, numbers = itertools.cycle(fitted.users[::29]), itertools.cycle(codes[::29])

    def one_by_implicit() -> Any:
        user = next(numbers)
        return peer.recommend(user, seen[user])

    return [
        race(
            "One user's top 10",
            measure(lambda: fitted.recommend(next(ids)), 1000),
            measure(one_by_implicit, 1000),
            "implicit",
        ),
        race(
            "Every user's top 10",
            measure(fitted.recommend, 5),
            measure(lambda: peer.recommend(codes, seen[1:]), 3),
            "implicit",
        ),
    ]


def against_als(
    options: Any, dataset: str, factors: int, regularization: float, alpha: float
) -> Rows:
    """ALS has its best settings and the fewest iterations that come within 1% of its best.

    We take the cheapest of a few settings that beats that on validation rows.
    """
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    config = configure("SGDE", dataset, options)
    train, valid, _ = create_dataset(config).build()
    whole, test = whole_split(config)

    def als(rows: Any, iterations: int) -> torch.Tensor:
        matrix = rows.rows.to_csr().to_scipy()
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(
                factors, regularization, alpha, iterations=iterations, random_state=0
            )
            model.fit(matrix, show_progress=False)
        return torch.from_numpy(model.recommend(np.arange(matrix.shape[0]), matrix, 20)[0]).long()

    def sgde(rows: Any, settings: dict[str, Any]) -> torch.Tensor:
        trainer = new_trainer(configure("SGDE", dataset, options, **settings), rows)
        trainer.choose_epochs(rows)
        return trainer.model.scorer.rank(
            torch.arange(rows.user_num, device=trainer.device), 20, trainer.model.graph
        )[1]

    def ndcg(lists: torch.Tensor, part: Any) -> float:
        evaluation = ListEvaluation(config, part)
        return evaluation.score(lists.to(config["device"])[evaluation.users])["ndcg@20"]

    curve = {n: ndcg(als(train, n), valid) for n in (2, 4, 7, 10, 15)}
    iterations = min(n for n in curve if curve[n] >= 0.99 * max(curve.values()))
    ladder = [
        {"learn_projection": False, "n_components": 15, "alpha": 6, "beta": 2},
        {"learn_projection": False, "n_components": 90, "alpha": 4, "beta": 6},
        *({"epochs": n} for n in (2, 4, 8)),
    ]
    settings = next(
        (s for s in ladder if ndcg(sgde(train, s), valid) >= curve[iterations]), ladder[-1]
    )
    ours, peer = (
        measure(lambda: sgde(whole, settings), 3),
        measure(lambda: als(whole, iterations), 3),
    )
    form = f"{settings['epochs']} epochs" if "epochs" in settings else "W = I"
    case = f"`{dataset}`: SGDE, {form}, NDCG@20 {ndcg(ours.result, test):.3f}"
    return [race(case, ours, peer, f"({iterations} iterations, {ndcg(peer.result, test):.3f})")]


PARTS = {
    "recommending": (RACE, recommending, [("gowalla",)]),
    "als": (RACE, against_als, [("gowalla-paper", 64, 100, 60), ("ml-1m-paper", 16, 100, 10)]),
}
