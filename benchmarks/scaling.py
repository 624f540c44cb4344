"""One process against two, each with one thread, on 10 million interactions.

Fills docs/scaling.md. Started by torchrun, this module measures one process's part.
"""

import json
import os
import resource
import socket
import statistics
import sys
from collections import Counter
from typing import Any

import torch
from recbole.data import create_dataset

from recbole_sgde.core.team import SOLO
from recbole_sgde.experiments.run import new_trainer
from recbole_sgde.plugin.config import RunConfig
from recbole_sgde.plugin.launch import joined_team

from .commands import run_command
from .common import flags, measure, publish, table
from .graphs import dataset_settings

DATASET = "synthetic-10m"
BATCH, EPOCHS = 32768, 2
STAGES = ("SVD", "Training", "Ranking")


def measure_one_process(data_path: str) -> None:
    summed: Counter[str] = Counter()
    all_reduce, stage = torch.distributed.all_reduce, ["SVD"]

    def counting(part: torch.Tensor) -> None:
        summed[stage[0]] += part.nbytes
        all_reduce(part)

    def timed(name: str, job: Any) -> Any:
        stage[0] = name
        cost = measure(lambda: (job(), model_team.gather(None))[0])  # until every process is done
        report[name] = cost.seconds
        return cost.result

    torch.distributed.all_reduce = counting
    report: dict[str, Any] = {}
    settings = {
        "data_path": data_path,
        "train_batch_size": BATCH,
        "epochs": EPOCHS,
        "metrics": ["NDCG"],
    }
    with joined_team(settings) as team:
        config = RunConfig("SGDE", DATASET, settings=settings | team)
        model_team = config["team"] or SOLO
        train, _, test = create_dataset(config).build()
        report["loading peak"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        model_team.gather(None)
        trainer = timed("SVD", lambda: new_trainer(config, train))
        timed("Training", lambda: trainer.choose_epochs(train))
        model = trainer.model
        users = torch.arange(model.n_users, device=model.device)[model_team.share]
        timed("Ranking", lambda: model.rank(users, 20, model.graph))
        report["ndcg"] = trainer.evaluate(test, load_best_model=False)["ndcg@10"]
        report["peak"] = max(
            model_team.gather(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
        )
        report |= {"summed": summed, "sigma": model.singular_values.tolist()}
        report["sizes"] = [len(train), model.n_users, model.n_items]
    if model_team.leads:
        print("REPORT", json.dumps(report))


def launch(n_processes: int, data_path: str) -> dict[str, Any]:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launcher = [
        "-m",
        "torch.distributed.run",
        f"--nproc_per_node={n_processes}",
        "--master_addr=127.0.0.1",
        f"--master_port={port}",
    ]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    output = run_command(
        *launcher,
        "-m",
        "benchmarks.scaling",
        data_path,
        OMP_NUM_THREADS="1",
        GLOO_SOCKET_IFNAME=loopback,
    ).result
    return json.loads(output.partition("REPORT")[2].splitlines()[0])


def modelled(
    edges: float, users: float, items: float, processes: int, batch: int = BATCH
) -> dict[str, float]:
    """The cost model of docs/scaling.md, in bytes, for K = 64 and a block of 80 columns."""
    k, block, products = 64, 80, 60
    return {
        "SVD": 4 * items * block * products,
        "Training": 4 * k * k * EPOCHS * edges / batch,
        "memory": 0.4 * 2**30
        + max(
            110 * edges,
            85 * edges + 16 * items * block + (30 * edges + 4 * users * k) / processes,
        ),
    }


def main() -> None:
    options = flags(__doc__, ["scaling"])
    data_path = os.path.abspath(dataset_settings(DATASET, options)["data_path"])
    rounds = [(launch(1, data_path), launch(2, data_path)) for _ in range(3)]
    one, two = (
        runs[0] | {stage: statistics.median(run[stage] for run in runs) for stage in STAGES}
        for runs in zip(*rounds, strict=True)
    )
    rows = [
        [stage, f"{one[stage]:.2f} s", f"{two[stage]:.2f} s", f"{one[stage] / two[stage]:.2f}x"]
        for stage in STAGES
    ]
    gap = max(abs(a - b) for a, b in zip(one["sigma"], two["sigma"], strict=True))
    rows += [
        ["Peak memory of a process", f"{one['peak']:.2f} GB", f"{two['peak']:.2f} GB", ""],
        [
            "The same, by the end of loading",
            f"{one['loading peak']:.2f} GB",
            f"{two['loading peak']:.2f} GB",
            "",
        ],
        ["Test NDCG@10", one["ndcg"], two["ndcg"], ""],
        ["Largest gap between singular values", "", f"{gap:.0e}", ""],
    ]
    publish(
        options.docs / "scaling.md",
        "measured",
        table(["", "One process", "Two processes", "Speed-up"], rows),
    )

    def gigabytes(*values: float) -> list[str]:
        return [f"{value / 2**30:.3g} GB" for value in values]

    small, large = modelled(*two["sizes"], 2), modelled(1e9, 1e9 / 30, 1e9 / 150, 16)
    rows = [
        [f"Summed in {name}", *gigabytes(two["summed"][stage], small[stage], large[stage])]
        for stage, name in (("SVD", "the SVD"), ("Training", "two epochs"))
    ]
    rows.append(
        [
            "Peak memory of a process",
            *gigabytes(two["peak"] * 2**30, small["memory"], large["memory"]),
        ]
    )
    header = ["", "Measured, two processes", "Model", "Model: a billion edges, 16 processes"]
    publish(options.docs / "scaling.md", "model", table(header, rows))


if __name__ == "__main__":
    if "RANK" in os.environ:
        measure_one_process(sys.argv[1])
    else:
        main()
