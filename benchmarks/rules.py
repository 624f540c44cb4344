"""What a rule costs, and who the similar items of bestsellers are. Fills docs/rules.md."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_sgde import Recommender

from .common import Runs, duration, fill_page, measure, table
from .logs import read_log


def costs(runs: Runs) -> str:
    """`gowalla-paper`'s training rows, with made-up attributes."""
    rows, random = read_log(runs.data_path, "gowalla-paper", ".train")[0], np.random.default_rng(0)
    ids = rows["item"].unique().astype(str).astype(object)
    items = pd.DataFrame({"item": ids, "kind": random.integers(20, size=len(ids))})
    lists = [random.choice(ids, 5000, replace=False).tolist() for _ in range(100)]
    fresh = itertools.cycle(lists)
    rules = {
        "`allow`, the same 5,000 items": lambda _: {"allow": lists[0]},
        "`allow`, 5,000 other items in each call": lambda _: {"allow": next(fresh)},
        "`allow`, 100 items for each user": lambda us: {"allow": dict.fromkeys(us, lists[0][:100])},
        "`deny`, 10 items for each user": lambda us: {"deny": dict.fromkeys(us, lists[0][:10])},
        "`deny`, the same 5,000 items": lambda _: {"deny": lists[0]},
        "`where`, a twentieth of the items": lambda _: {"where": {"kind": 7}},
        "`max_per`, 2 of a kind": lambda _: {"max_per": {"kind": 2}},
    }
    columns = []
    for model in ("AutoSGDE", "SGDE"):
        rec = Recommender.fit(rows, model, items=items, eval_step=0)
        for size, repeats in ((1, 300), (2000, 3)):
            calls = [rec.users[at::14][:size] for at in range(14)]

            def cost(rule, rec=rec, calls=calls, repeats=repeats) -> float:
                jobs = itertools.cycle([(users, rule(users)) for users in (calls * 22)[:repeats]])
                return measure(
                    lambda: rec.recommend((job := next(jobs))[0], **job[1]), repeats
                ).seconds

            plain = cost(lambda _: {})
            columns.append([duration(plain), *(f"{cost(r) / plain:.1f}x" for r in rules.values())])
    header = [f"{model}, {whom}" for model in ("AutoSGDE", "SGDE") for whom in ("a user", "2,000")]
    return table(["Rule", *header], zip(["None", *rules], *columns, strict=True))


def bestsellers(runs: Runs) -> str:
    file, lines = Path(runs.data_path, "raw", "BX-Book-Ratings.csv"), []
    for model in ("AutoSGDE", "SGDE"):
        rec = Recommender.fit(file, model, encoding="latin-1", eval_step=0)
        readers = pd.read_csv(file, sep=";", dtype=str, encoding="latin-1")["ISBN"].value_counts()
        similar = rec.similar_items(readers.index[:100])
        lines.append([model, f"{(similar['item'].map(readers) == 1).mean():.1%}"])
    return table(["Model", "Have a single reader"], lines)


if __name__ == "__main__":
    fill_page("rules.md", {"costs": costs, "bestsellers": bestsellers}, __doc__)
