"""One process against several, each with one thread. Fills docs/scaling.md."""

import json
import os
import statistics
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from recbole_sgde import Recommender
from recbole_sgde.plugin.checkpoints import load_checkpoint

from .commands import torchrun
from .common import SEEDS, flags, publish, table
from .graphs import dataset_settings
from .scaling_process import BATCH, EPOCHS

ROUNDS = 9
TEAM_SIZES = (1, 2, 3)


def costs(n_processes: int, dataset: str, options: Namespace) -> dict[str, Any]:
    data_path = os.path.abspath(dataset_settings(dataset, options)["data_path"])
    with tempfile.TemporaryDirectory() as folder:
        torchrun(n_processes, folder, "-m", "benchmarks.scaling_process", data_path, dataset)
        return json.loads(Path(folder, "costs.json").read_text(encoding="utf-8"))


def gigabytes(*values: float) -> str:
    return ", ".join(f"{value / 2**30:.2f}" for value in values) + " GB"


def speed(options: Namespace) -> str:
    """The machine's speed drifts, so each ratio compares two runs made back to back."""
    rounds = [[costs(n, "synthetic-10m", options) for n in (1, 2)] for _ in range(ROUNDS)]
    rows = []
    for stage in rounds[0][0]["seconds"]:
        times = [[run["seconds"][stage] for run in pair] for pair in rounds]
        ratios = [one / two for one, two in times]
        ratio = statistics.median(ratios)
        peaks = [[run["peaks"][stage] for run in pair] for pair in rounds]
        rows.append(
            [
                stage,
                *(f"{statistics.median(column):.2f} s" for column in zip(*times, strict=True)),
                f"{ratio:.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
                *(
                    gigabytes(*map(max, zip(*column, strict=True)))
                    for column in zip(*peaks, strict=True)
                ),
            ]
        )
    header = ["Stage", "One process", "Two", "Speed-up (range)", "Peak, one process", "Each of two"]
    one, two = rounds[0]
    gap = max(abs(a - b) for a, b in zip(one["sigma"], two["sigma"], strict=True))
    return (
        f"{table(header, rows)}\n\nTest NDCG@10 is {one['ndcg']} in one process and "
        f"{two['ndcg']} in two. No singular value differs by more than {gap:.0e}."
    )


def agreement(options: Namespace) -> str:
    """Through the commands themselves."""
    rows = []
    for model in ("SGDE", "RSGDE", "CSGDE"):
        with tempfile.TemporaryDirectory() as folder:
            runs = {
                n: [_run(n, folder, model, seed, options) for seed in SEEDS] for n in TEAM_SIZES
            }
            sigma = torch.stack([values for group in runs.values() for _, values in group])
            lists = [_lists(n, folder) for n in TEAM_SIZES]
        scores = ([ndcg for ndcg, _ in group] for group in runs.values())
        rows.append(
            [
                model,
                *(f"{statistics.mean(ndcg):.4f} ± {statistics.stdev(ndcg):.4f}" for ndcg in scores),
                f"{(sigma - sigma[0]).abs().max():.0e}",
                f"{max((other != lists[0]).sum() for other in lists)} of {len(lists[0]):,}",
            ]
        )
    header = [
        "",
        "One process",
        "Two",
        "Three",
        "Gap in singular values",
        "List places that differ",
    ]
    return table(header, rows)


def _run(
    n_processes: int, folder: str, model: str, seed: int, options: Namespace
) -> tuple[float, torch.Tensor]:
    """Test NDCG@20 and the singular values. The model is left in the folder."""
    settings = f"--model={model} --dataset=ml-1m-paper --seed={seed} --result_file=result.json"
    data = f"--data_path={os.path.abspath(options.data_path)}"
    torchrun(n_processes, folder, "-m", "recbole_sgde", "run", *settings.split(), data)
    result = json.loads(Path(folder, "result.json").read_text(encoding="utf-8"))
    fitted = Recommender.from_checkpoint(Path(folder, result["checkpoint"]))
    fitted.save(Path(folder, "model.sgde"))
    state = load_checkpoint(Path(folder, result["checkpoint"]), "cpu")["state_dict"]
    return result["test_result"]["ndcg@20"], state["singular_values"]


def _lists(n_processes: int, folder: str) -> pd.Series:
    command = "-m recbole_sgde recommend model.sgde --k=20 --output=lists.csv"
    torchrun(n_processes, folder, *command.split())
    return pd.read_csv(Path(folder, "lists.csv"))["item"]


def modelled(rows: float, edges: float, users: float, items: float, n: int) -> list[float]:
    """The cost model of docs/scaling.md, in bytes, for K = 64 and a block of 80 columns."""
    k, block, products, libraries = 64, 80, 60, 0.4 * 2**30
    sent_share = 2 * (n - 1) / n
    shared = 30 * rows + 8 * users * k + 16 * items * block
    return [
        sent_share * 4 * items * block * products,
        sent_share * 4 * k * k * EPOCHS * edges / BATCH,
        libraries + 87 * rows,
        libraries + 40 * rows + 8 * items * block + shared / n,
    ]


def cost_model(options: Namespace) -> str:
    def amount(n_bytes: float) -> str:
        return f"{n_bytes / 2**30:.3g} GB" if n_bytes > 2**29 else f"{n_bytes / 2**20:.3g} MB"

    lines = []
    for millions, n in ((10, 2), (10, 3), (30, 2), (30, 3)):
        run = costs(n, f"synthetic-{millions}m", options)
        loading, *later = map(max, run["peaks"].values())
        measured = [run["sent"]["SVD"], run["sent"]["Training"], loading, max(later)]
        sizes = [millions * 1e6, run["edges"], run["users"], run["items"]]
        pairs = zip(modelled(*sizes, n=n), measured, strict=True)
        lines.append([f"{millions} million", n, *(f"{amount(a)} ({amount(b)})" for a, b in pairs)])
    billion = [size * 1000 / millions for size in sizes]
    lines += [["A billion", n, *map(amount, modelled(*billion, n=n))] for n in (4, 16)]
    sent = ["Sent in the SVD", "Sent in two epochs"]
    return table(["Interactions", "Processes", *sent, "Peak in loading", "Peak after"], lines)


if __name__ == "__main__":
    parts = {"speed": speed, "agreement": agreement, "cost-model": cost_model}
    chosen = flags(__doc__, parts)
    for name in chosen.only:
        publish(chosen.docs / "scaling.md", name, parts[name](chosen))
