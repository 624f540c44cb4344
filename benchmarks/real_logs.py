"""What ratings, events, repeats and attributes add. Fills docs/logs.md.

`--data_path` holds a folder for each log, with the files that `logs.read_log` names.
"""

import hashlib
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from sklearn.feature_extraction.text import TfidfVectorizer

import recbole_sgde
from recbole_sgde import Recommender

from .common import SEEDS, Runs, fill_page, table
from .logs import decayed_counts, ndcg, read_log, split

HALF_LIVES = (0.02, 0.05, 0.1, 0.2, 0.5, 1000)


def cell(values: list[float]) -> str:
    return f"{statistics.mean(values):.4f} ± {statistics.stdev(values):.4f}"


def compared(with_it: list[float], without: list[float]) -> list[str]:
    change = statistics.mean(with_it) / statistics.mean(without) - 1
    return [cell(with_it), cell(without), f"{change:+.1%}"]


def scores(
    runs: Runs,
    train: pd.DataFrame,
    hits: pd.DataFrame,
    test: Any = None,
    allow: Any = None,
    **options: Any,
) -> list[float]:
    """NDCG@10 for three seeds. Lists are kept while the rows, options and code stay the same."""
    users = np.intersect1d((hits if test is None else test)["user"], train["user"])
    digest = hashlib.sha256(f"{list(train)} {len(train)} {len(users)} {options}".encode())
    for file in sorted(Path(recbole_sgde.__file__).parent.rglob("*.py")):
        digest.update(file.read_bytes())
    found = []
    for seed in SEEDS[:3]:
        if not (file := runs.folder / f"lists-{digest.hexdigest()[:16]}-{seed}.pickle").exists():
            runs.folder.mkdir(parents=True, exist_ok=True)
            Recommender.fit(train, seed=seed, eval_step=0, **options).recommend(
                users, allow=allow
            ).to_pickle(file)
        found.append(ndcg(pd.read_pickle(file), hits[hits["user"].isin(users)]))
    return found


def bought(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["quantity"] >= 0] if "quantity" in rows else rows


def repeats(runs: Runs) -> str:
    lines = []
    for name in ("online-retail", "complete-journey"):
        train, test = split(read_log(runs.data_path, name)[0], "future", repeats=True)
        hits = bought(test[test["user"].isin(train["user"])])
        ours, without = (scores(runs, train, hits, repeats=flag) for flag in (True, False))
        count = max(ndcg(decayed_counts(bought(train), half), hits) for half in HALF_LIVES)
        over = f"{statistics.mean(ours) / count - 1:+.1%}"
        lines.append([f"`{name}`", cell(ours), cell(without), f"{count:.4f}", over])
    return table(["Log", "With repeats", "Without", "Best decayed count", "Over that"], lines)


def feedback(runs: Runs) -> str:
    lines = []
    for name, protocol, columns, good in (
        ("movietweetings", "future", ["rating"], 8),
        ("ml-1m-ordered", "next-item", ["rating"], 4),
        ("steam", "none", ["event", "hours"], None),
    ):
        train, test = split(read_log(runs.data_path, name)[0], protocol)
        bare = train.drop(columns=columns).drop_duplicates()
        for least in dict.fromkeys([good, None]):
            hits = test if least is None else test[test["rating"] >= least]
            sides = (scores(runs, rows, hits, test, protocol=protocol) for rows in (train, bare))
            counted = f"Rated {least} or more" if least else "All"
            lines.append(
                [f"`{name}`, `{protocol}`", ", ".join(columns), counted, *compared(*sides)]
            )
    return table(["Log", "Columns", "Hits", "With them", "Without", "Change"], lines)


def attributes(runs: Runs) -> str:
    lines = []
    for name, protocol in (
        ("beauty", "next-item"),
        ("beauty", "future"),
        ("movietweetings", "future"),
        ("online-retail", "future"),
    ):
        rows, items = read_log(runs.data_path, name)
        train, test = split(rows, protocol)
        sides = (
            scores(runs, train, bought(test), protocol=protocol, items=c) for c in (items, None)
        )
        lines.append([f"`{name}`, `{protocol}`", ", ".join(items.columns[1:]), *compared(*sides)])
    return table(["Log", "Attributes", "With them", "Without", "Change"], lines)


def new_items(runs: Runs) -> str:
    """A tenth of the items lose all their rows, which are then looked for among that tenth."""
    rows, items = read_log(runs.data_path, "beauty")
    is_new = np.random.default_rng(0).random(len(items)) < 0.1
    new, is_test = items["item"][is_new].to_numpy(), rows["item"].isin(items["item"][is_new])
    train, hits = rows[~is_test], rows[is_test & rows["user"].isin(rows["user"][~is_test])]
    users, places = hits["user"].unique(), pd.Index(items["item"]).get_indexer(train["item"])
    matrix = scipy.sparse.csr_matrix(
        (np.ones(len(train)), (train["user"], places)), (rows["user"].max() + 1, len(items))
    )
    terms = TfidfVectorizer(analyzer=partial(str.split, sep="|")).fit_transform(
        items["tags"].fillna("")
    )

    def score(products: np.ndarray) -> float:
        best = new[torch.from_numpy(products).topk(10).indices.numpy()].ravel()
        ranks = np.tile(np.arange(1, 11), len(users))
        return ndcg(pd.DataFrame({"user": users.repeat(10), "item": best, "rank": ranks}), hits)

    def lightfm(seed: int, size: int, epochs: int) -> float:
        from lightfm import LightFM

        model = LightFM(size, loss="warp", random_state=seed)
        model.fit(matrix[:, ~is_new], item_features=terms[~is_new], epochs=epochs)
        biases, vectors = model.get_item_representations(terms[is_new])
        return score(model.user_embeddings[users] @ vectors.T + biases)

    best: Callable[[int], float] = max(
        (partial(lightfm, size=size, epochs=n) for size in (32, 128) for n in (10, 30)),
        key=lambda run: run(0),
    )
    chance = [score(np.random.default_rng(s).random((len(users), len(new)))) for s in SEEDS[:3]]
    lines = [
        ["AutoSGDE with the catalogue", cell(scores(runs, train, hits, allow=new, items=items))],
        [
            "Cosine of TF-IDF attributes",
            f"{score((matrix[users] @ terms @ terms[is_new].T).toarray()):.4f}",
        ],
        ["LightFM", cell([best(seed) for seed in SEEDS[:3]])],
        ["Chance, which is all that a fit without it has", cell(chance)],
    ]
    return table(["Ranking among new items", "NDCG@10"], lines)


PARTS = {"repeats": repeats, "feedback": feedback, "attributes": attributes, "new-items": new_items}

if __name__ == "__main__":
    fill_page("logs.md", PARTS, __doc__)
