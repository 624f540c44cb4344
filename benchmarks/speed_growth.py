"""How time and memory grow with the interactions, and the cases that only a GPU has."""

from contextlib import closing
from typing import Any

import pandas as pd
import psutil
import scipy.sparse
import torch
from recbole.data import create_dataset

from recbole_sgde import Recommender
from recbole_sgde.experiments.isolation import Worker
from recbole_sgde.experiments.run import new_trainer

from .common import duration, measure
from .graphs import SIZES, configure, synthetic_pairs, whole_split


def stage_costs(options: Any, dataset: str) -> dict[str, tuple[float, float]]:
    """Seconds, and gigabytes above the idle process."""
    config = configure("SGDE", dataset, options)
    idle = psutil.Process().memory_info().rss / 2**30
    repeats = 3 if SIZES[dataset] <= 3 * 10**6 else 1
    loading = measure(lambda: create_dataset(config).build()[0], repeats)
    building = measure(lambda: new_trainer(config, loading.result), repeats)
    trainer, costs = building.result, {"Load and split": loading, "Build the model": building}
    graph = trainer.model.graph
    if trainer.model.needs_training:
        _ = trainer.model.sampler, trainer.model.features  # made once, not in every epoch
        costs["One epoch"] = measure(lambda: trainer._checked_epoch(loading.result, 0), repeats)
    users = torch.arange(graph.shape[0], device=graph.device)
    costs["Top 20 for everyone"] = measure(
        lambda: trainer.model.eval().scorer.rank(users, 20, graph)
    )
    block = torch.ones(graph.n_columns, 80, device=graph.device)
    costs["A bare Gram product"] = measure(lambda: graph.T @ (graph @ block), 5)
    return {stage: (cost.seconds, cost.gigabytes - idle) for stage, cost in costs.items()}


def growth(options: Any) -> list[list[str]]:
    found = {}
    for dataset in SIZES:
        with closing(Worker()) as worker:
            found[SIZES[dataset]] = worker.run(stage_costs, options, dataset).values()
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


def gpu_cases(options: Any) -> list[list[str]]:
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
    million = pd.DataFrame(dict(zip(("user", "item"), synthetic_pairs(10**6), strict=True)))
    default = measure(lambda: Recommender.fit(million).recommend(k=20), 3)
    return [
        ["SVD and 8 epochs of SGDE, `gowalla-paper`", duration(warm.seconds)],
        ["Fit and rank 100 million interactions", duration(large.seconds)],
        ["The default model, fit and rank a million interactions", duration(default.seconds)],
    ]


_STAGES = ["Load and split", "Build the model", "One epoch", "Top 20 for everyone"]
PARTS = {
    "growth": (["Interactions", *_STAGES, "A bare Gram product"], growth, [()]),
    "gpu-only": (["Case", "Time"], gpu_cases, [()]),
}
