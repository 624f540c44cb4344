"""What the benchmarks share: flags, timing, results that resume, and tables in the docs."""

import argparse
import hashlib
import json
import re
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch
from recbole.data import create_dataset
from recbole.utils import init_seed

from recbole_sgde.data.files import write_text
from recbole_sgde.experiments.identity import identity
from recbole_sgde.experiments.run import new_trainer, run_experiment
from recbole_sgde.plugin.config import RunConfig

DOCS = Path(__file__).parent.parent / "docs"
SEEDS = (2020, 2021, 2022, 2023, 2024)


def flags(description: str | None, parts: Iterable[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data_path", default="dataset", help="the folder of datasets")
    parser.add_argument(
        "--work", type=Path, default=Path("saved/benchmarks"), help="where finished runs are kept"
    )
    parser.add_argument(
        "--docs", type=Path, default=DOCS, help="the pages whose tables are rewritten"
    )
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    return parser.parse_args()


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    """The peak of the whole process."""
    result: Any


def measure(job: Callable[[], Any], repeats: int = 1) -> Cost:
    """The median time of some calls."""
    process, finished, times = psutil.Process(), threading.Event(), []
    peaks = [process.memory_info().rss]

    def watch() -> None:
        while not finished.wait(0.02):
            peaks.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    for _ in range(repeats):
        result, start = None, time.perf_counter()
        result = job()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    finished.set()
    return Cost(statistics.median(times), max(peaks) / 2**30, result)


class Runs:
    """Experiments that are run once, and read back while data, settings and code stay the same."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.data_path, self.folder = options.data_path, options.work

    def has(self, dataset: str) -> bool:
        return dataset == "ml-100k" or any(Path(self.data_path, dataset).glob("*.inter"))

    def test(self, model: Any, dataset: str, **settings: Any) -> dict[str, Any]:
        """The result of `recbole-sgde run`."""
        return self.once("test", lambda config: run_experiment(config)[0], model, dataset, settings)

    def sampled_and_full(self, model: Any, dataset: str, **settings: Any) -> list[dict[str, Any]]:
        """One fit under `gcne-paper`, tested against 99 items and then against all."""

        def both(config: RunConfig) -> list[dict[str, Any]]:
            sampled, trainer = run_experiment(config)
            config["eval_args"]["mode"]["test"] = "full"
            return [sampled, {"test_result": trainer.evaluate(trainer.evaluation.part, False)}]

        return self.once("both", both, model, dataset, settings)

    def validation(self, model: Any, dataset: str, **settings: Any) -> float:
        """The best validation score. No test row is ranked."""

        def score(config: RunConfig) -> float:
            train, valid, _ = create_dataset(config).build()
            init_seed(config["seed"], True)
            trainer = new_trainer(config, train)
            trainer.choose_epochs(train, valid)
            return trainer.best_valid_score

        return self.once("validation", score, model, dataset, settings)

    def once(
        self, kind: str, job: Callable[..., Any], model: Any, dataset: str, settings: dict[str, Any]
    ) -> Any:
        config = RunConfig(model, dataset, settings={"data_path": self.data_path, **settings})
        digest = hashlib.sha256(json.dumps([kind, identity(config)], sort_keys=True).encode())
        for file in (Path(__file__), *sorted(Path(self.data_path, dataset).glob("*.inter"))):
            digest.update(file.read_bytes())
        record = self.folder / f"{dataset}-{config['model']}-{digest.hexdigest()[:16]}.json"
        if not record.exists():
            print(f"{config['model']} on {dataset} {settings}", flush=True)
            write_text(record, json.dumps(job(config)))
        return json.loads(record.read_text(encoding="utf-8"))


def spread(results: Sequence[dict[str, Any]], metric: str) -> str:
    values = [result["test_result"][metric] for result in results]
    deviation = f" ± {statistics.stdev(values):.4f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.4f}{deviation}"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def publish(page: Path, name: str, text: str) -> None:
    """Print a table, and put it between the page's `<!-- name -->` and `<!-- end -->`."""
    print(f"\n{name}\n{text}\n", flush=True)
    if page.exists():
        block = re.compile(rf"(<!-- {re.escape(name)} -->\n).*?(<!-- end -->)", re.DOTALL)
        old = page.read_text(encoding="utf-8")
        write_text(page, block.sub(lambda found: f"{found[1]}{text.strip()}\n{found[2]}", old))


def fill_page(page: str, parts: dict[str, Callable[[Runs], str]], description: str | None) -> None:
    """The command that reruns some of a page's tables."""
    options = flags(description, parts)
    for name in options.only:
        publish(options.docs / page, name, parts[name](Runs(options)))


RACE = ["Case", "Ours", "Peer", "Ratio", "Peak GB, ours / peer"]


def race(case: str, ours: Cost, peer: Cost, peer_name: str = "") -> list[str]:
    """A row under `RACE`. The ratio is the peer's time over ours."""
    ratio = peer.seconds / ours.seconds
    return [
        case,
        duration(ours.seconds),
        f"{duration(peer.seconds)} {peer_name}".strip(),
        f"{ratio:.1f}x",
        f"{ours.gigabytes:.1f} / {peer.gigabytes:.1f}",
    ]


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"
