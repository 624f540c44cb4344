"""`update` beside a refit, and `serve` under wrk on loopback. Fills docs/serving.md."""

import itertools
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from recbole_sgde import Recommender

from .common import Runs, duration, fill_page, measure, table
from .logs import ndcg, read_log

_RANDOM_USERS = """request = function()
  return wrk.format("GET", "/%s/" .. math.random(0, 29000) .. "?k=10")
end"""


def updates(runs: Runs) -> str:
    """Fit on the first 87% of the rows by time, add 3% more, and test on the tenth that follows."""
    lines = []
    for name, model in itertools.product(
        ("beauty", "yelp-2019", "online-retail"), ("AutoSGDE", "SGDE")
    ):
        rows = read_log(runs.data_path, name)[0].sort_values("time", kind="stable")
        first, second = (rows["time"].quantile(share) for share in (0.9 / 1.03, 0.9))
        known, later = rows[rows["time"] <= second], rows[rows["time"] > second]
        hits = later[later["user"].isin(known["user"])].merge(
            known[["user", "item"]], how="left", indicator=True
        )
        hits = hits[hits["_merge"] == "left_only"]
        old, added = (
            Recommender.fit(known[known["time"] <= first], model),
            known[known["time"] > first],
        )
        update = measure(lambda old=old, added=added: old.update(added), 3)
        refit = measure(lambda known=known, model=model: Recommender.fit(known, model))
        stale, fresh, best = (
            ndcg(rec.recommend(hits["user"].unique(), unknown="popular"), hits)
            for rec in (old, update.result, refit.result)
        )
        times = (
            duration(update.seconds),
            duration(refit.seconds),
            f"{refit.seconds / update.seconds:.0f}x",
        )
        lines.append(
            [
                f"`{name}`",
                model,
                *times,
                f"{stale:.4f} / {fresh:.4f} / {best:.4f}",
                f"{fresh / best:.0%}",
            ]
        )
    header = [
        "Log",
        "Model",
        "Update",
        "Refit",
        "Ratio",
        "NDCG@10: before / update / refit",
        "Kept",
    ]
    return table(header, lines)


@contextmanager
def server(*command: object, **environment: str) -> Iterator[tuple[httpx.Client, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    arguments = [sys.executable, "-m", *map(str, command), f"--port={port}"]
    process = psutil.Popen(arguments, env=os.environ | environment, stderr=subprocess.DEVNULL)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
            while process.poll() is None:
                with suppress(httpx.ConnectError):
                    client.get("/health")
                    break
                time.sleep(0.2)
            yield client, process
    finally:
        process.terminate()
        process.wait()


def load(
    client: httpx.Client, folder: str, seconds: int, route: str = "recommend"
) -> subprocess.Popen:
    (script := Path(folder, "users.lua")).write_text(_RANDOM_USERS % route)
    flags = ["-t1", "-c32", f"-d{seconds}", "--latency", "-s", script, str(client.base_url)]
    return subprocess.Popen(["wrk", *flags], stdout=subprocess.PIPE, text=True)


def outcome(wrk: subprocess.Popen) -> list[str]:
    """Requests a second, the median and 99th percentile of their times, and how many failed."""
    text = wrk.communicate()[0]
    failed = re.findall(r"(?:responses:|connect|read|write|timeout) (\d+)(?=,|\n)", text)
    rate = float(re.search(r"Requests/sec: *(\S+)", text)[1])
    times = (re.search(rf" {share}% +(\S+?)([mu]?s)", text).expand(r"\1 \2") for share in (50, 99))
    return [f"{rate:,.0f}", *times, str(sum(map(int, failed)))]


def serving(runs: Runs) -> str:
    rows, lines = read_log(runs.data_path, "gowalla-paper", ".train")[0], []
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(table_file := f"{folder}/table.csv", index=False)
        for model in ("SGDE", "AutoSGDE"):
            rec = Recommender.fit(rows, model)
            rec.save(file := f"{folder}/{model}.sgde")
            with server("recbole_sgde", "serve", file) as (client, _):
                outcome(load(client, folder, 1))
                lines.append([model, *outcome(load(client, folder, 8))])
        peer = "uvicorn", "benchmarks.als_server:app", "--no-access-log"
        with server(*peer, TABLE=table_file, OPENBLAS_NUM_THREADS="1") as (client, _):
            outcome(load(client, folder, 1))
            for name, route in (
                ("ALS, a `def` route", "recommend"),
                ("ALS, `async def`", "inline"),
            ):
                lines.append([name, *outcome(load(client, folder, 8, route))])
        header = ["Server", "Requests a second", "p50", "p99", "Failed"]
        return f"{table(header, lines)}\n\n{replacing(rec, rows, folder)}"


def replacing(rec: Recommender, rows, folder: str) -> str:
    """A minute of load, in which the file is replaced ten times, the fifth time by a cut one."""
    file, expected = Path(folder, "live.sgde"), {}
    for number, model in enumerate((rec, rec.update(rows[::50].assign(user=7)))):
        model.save(version := f"{folder}/{number}.sgde")
        expected[Recommender.load(version).checksum] = model.recommend(7)["item"].tolist()
    shutil.copy(f"{folder}/0.sgde", file)
    with server("recbole_sgde", "serve", file) as (client, process):
        wrk, mixed, checksums, memory = load(client, folder, 60), 0, [], []
        for turn in range(1, 11):
            shutil.copy(f"{folder}/{(turn - (turn > 5)) % 2}.sgde", draft := f"{folder}/draft")
            os.truncate(draft, os.path.getsize(draft) // (2 if turn == 5 else 1))
            os.replace(draft, file)
            for _ in range(40):
                time.sleep(0.1)
                answer = client.get("/recommend/7")
                checksums.append(answer.headers["X-Model-Checksum"])
                mixed += [entry["item"] for entry in answer.json()["items"]] != expected[
                    checksums[-1]
                ]
            memory.append(process.memory_info().rss / 2**20)
        switches = sum(a != b for a, b in itertools.pairwise(checksums))
        cells = [
            *outcome(wrk),
            switches,
            f"{mixed} of {len(checksums)}",
            " ".join(f"{m:.0f}" for m in memory),
        ]
    header = [
        "Requests a second",
        "p50",
        "p99",
        "Failed",
        "Switches",
        "Mixed answers",
        "MB after each file",
    ]
    return table(header, [cells])


if __name__ == "__main__":
    fill_page("serving.md", {"updates": updates, "serving": serving}, __doc__)
