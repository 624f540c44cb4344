"""How time and memory grow with the interactions, and the targets that only a GPU has."""

import math
from contextlib import closing
from typing import Any

import psutil
import scipy.sparse
import torch
from recbole.data import create_dataset

from recbole_sgde import Recommender
from recbole_sgde.experiments.isolation import Worker
from recbole_sgde.experiments.run import new_trainer

from .common import duration, measure
from .graphs import SIZES, configure, synthetic_pairs, whole_split


def stage_costs(options: Any, dataset: str, model: str) -> dict[str, tuple[float, float]]:
    """Seconds, and gigabytes above the idle process."""
    config = configure(model, dataset, options)
    idle = psutil.Process().memory_info().rss / 2**30
    repeats = 3 if SIZES[dataset] <= 3 * 10**6 and model == "SGDE" else 1
    loading = measure(lambda: create_dataset(config).build()[0], repeats)
    building = measure(lambda: new_trainer(config, loading.result), repeats)
    trainer, costs = building.result, {"Load and split": loading, "Build the model": building}
    graph = trainer.model.graph
    if trainer.model.needs_training:
        _ = trainer.model.sampler, trainer.model.features  # made once, not in every epoch
        costs["One epoch"] = measure(lambda: trainer._checked_epoch(loading.result, 0), repeats)
    # AutoSGDE's work is the same for every user, so time an even sample of its users.
    stride = 1 if model == "SGDE" else math.ceil(graph.shape[0] / 35_000)
    users = torch.arange(0, graph.shape[0], stride, device=graph.device)
    seen = graph[users]
    ranking = measure(lambda: trainer.model.eval().scorer.rank(users, 20, seen))
    costs["Top 20 for everyone"] = ranking._replace(seconds=stride * ranking.seconds)
    if model == "SGDE":
        block = torch.ones(graph.n_columns, 80, device=graph.device)
        costs["A bare Gram product"] = measure(lambda: graph.T @ (graph @ block), 5)
    return {stage: (cost.seconds, cost.gigabytes - idle) for stage, cost in costs.items()}


def growth(options: Any, model: str, datasets: list[str]) -> list[list[str]]:
    found = {}
    for dataset in datasets:
        with closing(Worker()) as worker:
            found[SIZES[dataset]] = worker.run(stage_costs, options, dataset, model).values()
    rows = [
        [f"{size:,}", *(f"{duration(seconds)}, {memory:.2f} GB" for seconds, memory in costs)]
        for size, costs in found.items()
    ]
    for size in found:
        if 10 * size in found:
            pairs = zip(found[size], found[10 * size], strict=True)
            ratios = (f"{b[0] / a[0]:.0f}x, {b[1] / a[1]:.0f}x" for a, b in pairs)
            rows.append([f"{10 * size:,} over {size:,}", *ratios])
    return rows


def gpu_targets(options: Any) -> list[list[str]]:
    if not torch.cuda.is_available():
        return []
    config = configure("SGDE", "gowalla-paper", options, epochs=8)
    rows, _ = whole_split(config)
    warm = measure(lambda: new_trainer(config, rows).choose_epochs(rows), 5)
    users, items = synthetic_pairs(10**8)
    matrix = scipy.sparse.csr_matrix((torch.ones(len(users)).numpy(), (users, items)))
    large = measure(
        lambda: sum(
            map(
                len,
                Recommender.fit(
                    matrix, "SGDE", train_batch_size=65536, epochs=3
                ).recommend_in_chunks(),
            )
        )
    )
    return [
        ["SVD and 8 epochs of SGDE, `gowalla-paper`", duration(warm.seconds), "0.3 s"],
        ["Fit and rank 100 million interactions", duration(large.seconds), "60 s"],
    ]


_FIRST, _RANKING = ["Interactions", "Load and split", "Build the model"], "Top 20 for everyone"
PARTS = {
    "growth": (
        [*_FIRST, "One epoch", _RANKING, "A bare Gram product"],
        growth,
        [("SGDE", list(SIZES))],
    ),
    "autosgde-growth": ([*_FIRST, _RANKING], growth, [("AutoSGDE", list(SIZES)[:4])]),
    "targets": (["Case", "Time", "Target"], gpu_targets, [()]),
}
