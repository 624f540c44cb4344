"""The default `Recommender`, beside release 0.2.0 and tuned ALS. Fills docs/performance.md.

Run it in a clone, from which it takes that release. Each side gets a process of its own.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from recbole_sgde import Recommender
from recbole_sgde.data.files import write_text

from .common import Runs, duration, fill_page, table
from .default_job import als_lists
from .graphs import synthetic_pairs
from .logs import ndcg, read_log, split
from .sasrec import sasrec_curve

ROOT, RELEASE = Path(__file__).parent.parent, "9a42831"
CASES = {"gowalla-paper": "none", "ml-1m": "none", "beauty": "future", "ml-100k": "future"}
GRID = {"factors": [16, 64, 128], "regularization": [10, 100], "alpha": [10, 60]}


def timed(rows: pd.DataFrame, side: str, als: dict[str, Any] | None = None) -> dict[str, Any]:
    """Run `default_job` on a CSV file of the rows, for the side "ours", "release" or "als"."""
    with tempfile.TemporaryDirectory() as folder:
        if side == "release":
            subprocess.run(
                f"git archive {RELEASE} | tar -xC {folder}", shell=True, cwd=ROOT, check=True
            )
        table_file, lists_file = Path(folder, "table.csv"), Path(folder, "lists.pickle")
        rows.to_csv(table_file, index=False)
        command = [sys.executable, "-P", ROOT / "benchmarks/default_job.py", table_file, lists_file]
        path = {"PYTHONPATH": folder if side == "release" else str(ROOT)}
        output = subprocess.check_output(
            command + [json.dumps(als)] * bool(als), env=os.environ | path, cwd=folder
        )
        print(side, output.decode().strip(), flush=True)
        return json.loads(output) | {"lists": pd.read_pickle(lists_file)}


def kept(runs: Runs, name: str, job: Callable[[], Any]) -> Any:
    """Return the result of a peer's long job, which is run once for each work folder."""
    if not (file := runs.folder / f"{name}.json").exists():
        write_text(file, json.dumps(job()))
    return json.loads(file.read_text("utf-8"))


def parts(runs: Runs, dataset: str) -> list[pd.DataFrame]:
    if dataset.endswith("-paper"):
        return [read_log(runs.data_path, dataset, part)[0] for part in (".train", ".test")]
    return split(read_log(runs.data_path, dataset)[0], CASES[dataset])


def tuned_als(runs: Runs, dataset: str) -> dict[str, Any]:
    """The grid's best point on validation rows, and the fewest iterations within 1% of its best."""

    def search() -> dict[str, Any]:
        train, valid = split(parts(runs, dataset)[0], CASES[dataset])
        some = slice(None, None, 1 + train["user"].nunique() // 10_000)

        def score(point: dict[str, Any]) -> float:
            lists = als_lists(train, point, some)
            return ndcg(lists, valid[valid["user"].isin(lists["user"])])

        points = (
            dict(zip(GRID, values, strict=True)) for values in itertools.product(*GRID.values())
        )
        best = max(points, key=lambda point: score(point | {"iterations": 7}))
        curve = {n: score(best | {"iterations": n}) for n in (2, 4, 7, 10, 15)}
        return best | {
            "iterations": min(n for n in curve if curve[n] >= 0.99 * max(curve.values()))
        }

    return kept(runs, f"als-{dataset}", search)


def beside(ours: dict[str, Any], other: dict[str, Any], key: str) -> list[str]:
    return [duration(ours[key]), duration(other[key]), f"{other[key] / ours[key]:.1f}x"]


def tables(runs: Runs) -> str:
    whole, single = [], []
    for dataset in CASES:
        (train, test), settings = parts(runs, dataset), tuned_als(runs, dataset)
        ours, old, als = (
            timed(train, "ours"),
            timed(train, "release"),
            timed(train, "als", settings),
        )
        test = test[test["user"].isin(train["user"])]
        scores = " / ".join(f"{ndcg(side['lists'], test):.3f}" for side in (ours, old, als))
        versus_als = duration(als["total"]), f"{als['total'] / ours['total']:.2f}x"
        whole.append([f"`{dataset}`", *beside(ours, old, "total"), *versus_als, scores])
        single.append([f"`{dataset}`", *beside(ours, old, "user"), *beside(ours, old, "session")])
    pair = ["0.2.0", "Ratio"]
    header = ["Table to every top 20", "Ours", *pair, "ALS", "Ratio", "NDCG@10, ours / 0.2.0 / ALS"]
    lists = table(["One list", "A user", *pair, "A session", *pair], single)
    return f"{table(header, whole)}\n\n{lists}"


def catalogue_size(_: Runs) -> str:
    """A million rows of 50,000 users, in which every item has at least one."""
    random, found = np.random.default_rng(0), {}
    for n_items in (4_000, 400_000):
        users = np.arange(10**6) % 50_000
        popular = (random.random(10**6) ** 4 * n_items / 100).astype(int) * 100 + users % 100
        popular[random.choice(10**6, n_items, replace=False)] = np.arange(n_items)
        found[n_items] = timed(pd.DataFrame({"user": users, "item": popular}), "ours")
    rows = [[f"One {key}", *beside(*found.values(), key)] for key in ("user", "session")]
    return table(["List", "4,000 items", "400,000 items", "Ratio"], rows)


def ten_million(_: Runs) -> str:
    rows = []
    for size, side in (
        (10**6, "ours"),
        (3 * 10**6, "ours"),
        (3 * 10**6, "release"),
        (10**7, "ours"),
    ):
        found = timed(
            pd.DataFrame(dict(zip(("user", "item"), synthetic_pairs(size), strict=True))), side
        )
        times = found["total"] - found["ranking"], found["ranking"], found["total"]
        name = f"{size:,}" + ", by 0.2.0" * (side == "release")
        rows.append([name, *map(duration, times), f"{found['gigabytes']:.1f}"])
    return table(["Interactions", "Fit", "Every top 20", "Both", "Peak GB"], rows)


def next_item(runs: Runs) -> str:
    """Both sides have one thread, and are timed in processor seconds."""
    torch.set_num_threads(1)
    curve = [epoch for epoch in kept(runs, "sasrec", sasrec_curve) if epoch["seconds"] <= 1800]
    peer = max(curve, key=lambda epoch: epoch["valid"])
    train, test = split(read_log(runs.data_path, "ml-100k")[0].drop(columns="rating"), "next-item")
    Recommender.fit(train[:100])
    start = time.process_time()
    rec = Recommender.fit(train, protocol="next-item")
    seconds = time.process_time() - start
    rows = [
        ["AutoSGDE", duration(seconds), f"{ndcg(rec.recommend(), test):.3f}", ""],
        [
            f"SASRec, {curve.index(peer) + 1} epochs",
            f"{peer['seconds']:,.0f} s",
            f"{peer['test']:.3f}",
            f"{peer['seconds'] / seconds:.0f}x",
        ],
    ]
    return table(["Model", "Training", "NDCG@10", "Ratio"], rows)


PARTS = {
    "default": tables,
    "catalogue-size": catalogue_size,
    "ten-million": ten_million,
    "next-item": next_item,
}

if __name__ == "__main__":
    fill_page("performance.md", PARTS, __doc__)
