"""Started by torchrun: one process's part of a fit. The first writes what it cost to costs.json."""

import json
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
import torch
from recbole.data import create_dataset

from recbole_sgde.distributed.group import current_group
from recbole_sgde.distributed.launch import is_main_process, join_processes
from recbole_sgde.experiments.run import new_trainer
from recbole_sgde.plugin.config import RunConfig

from .commands import loopback_interface

BATCH, EPOCHS = 32768, 2


def bytes_on_loopback() -> int:
    return psutil.net_io_counters(pernic=True)[loopback_interface()].bytes_sent


def fit_and_rank(config: RunConfig) -> dict[str, Any]:
    group = current_group()
    seconds, sent, peaks = {}, {}, {}

    @contextmanager
    def stage(name: str) -> Iterator[None]:
        Path("/proc/self/clear_refs").write_text("5")  # Linux starts the peak afresh
        start, before = time.perf_counter(), bytes_on_loopback()
        yield
        # The exchange also waits for the slowest process.
        peaks[name] = group.all_gather_object(
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        )
        seconds[name] = time.perf_counter() - start
        sent[name] = (bytes_on_loopback() - before) / group.size

    with stage("Loading"):
        train, _, test = create_dataset(config).build()
    with stage("SVD"):
        trainer = new_trainer(config, train)
    with stage("Training"):
        trainer.choose_epochs(train)
    model = trainer.model
    with stage("Ranking"):
        model.scorer.rank(torch.arange(model.graph.shape[0]), 20, model.graph)
    return {
        "seconds": seconds,
        "sent": sent,
        "peaks": peaks,
        "ndcg": trainer.evaluate(test, load_best_model=False)["ndcg@10"],
        "sigma": model.singular_values.tolist(),
        "edges": len(train),
        "users": model.n_users,
        "items": model.n_items,
    }


def main(data_path: str, dataset: str) -> None:
    settings = {"data_path": data_path, "train_batch_size": BATCH, "epochs": EPOCHS}
    with join_processes(settings) as own:
        costs = fit_and_rank(RunConfig("SGDE", dataset, settings=settings | own))
    if is_main_process():
        Path("costs.json").write_text(json.dumps(costs), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
