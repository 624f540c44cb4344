"""How time and memory grow with the interactions, and the targets that only a GPU has."""

from typing import Any

import psutil
import scipy.sparse
import torch
from recbole.data import create_dataset

from recbole_sgde import Recommender
from recbole_sgde.experiments.run import new_trainer

from .common import Cost, duration, measure
from .graphs import SIZES, configure, synthetic_pairs, whole_split


def growth(options: Any, dataset: str, model: str) -> list[list[str]]:
    config = configure(model, dataset, options)
    idle = psutil.Process().memory_info().rss / 2**30

    def shown(cost: Cost) -> str:
        return f"{duration(cost.seconds)}, {cost.gigabytes - idle:.2f} GB"

    repeats = 3 if SIZES[dataset] <= 10**6 and model == "SGDE" else 1
    loading = measure(lambda: create_dataset(config).build()[0], repeats)
    building = measure(lambda: new_trainer(config, loading.result), repeats)
    trainer, cells = building.result, [shown(loading), shown(building), ""]
    if trainer.model.needs_training:
        cells[2] = shown(measure(lambda: trainer._checked_epoch(loading.result, 0), repeats))
    users = torch.arange(loading.result.user_num, device=config["device"])
    ranking = measure(lambda: trainer.model.eval().rank(users, 20, trainer.model.graph))
    return [[f"`{dataset}`", *cells, shown(ranking)]]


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


_HEADER = ["Graph", "Load and split", "Build the model", "One epoch", "Top 20 for everyone"]
PARTS = {
    "growth": (_HEADER, growth, [(name, "SGDE") for name in SIZES if name != "synthetic-3m"]),
    "autosgde-growth": (_HEADER, growth, [(name, "AutoSGDE") for name in list(SIZES)[:3]]),
    "targets": (["Case", "Time", "Target"], gpu_targets, [()]),
}
