"""Reading a table, with its repeats merged, against pandas' C parser."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_sgde.data.reader import read_interactions

from .common import RACE, measure, race
from .graphs import synthetic_pairs


def reading(options: Any, millions: int, prefix: str) -> list[list[str]]:
    """One row in a hundred repeats an earlier pair."""
    n_rows, random = millions * 10**6, np.random.default_rng(0)
    users, items = synthetic_pairs(n_rows)
    frame = pd.DataFrame({"userId": users, "movieId": items})
    frame.iloc[99::100] = frame.iloc[random.integers(len(frame), size=len(frame) // 100)].to_numpy()
    frame = frame.astype(str).radd(prefix)
    frame["rating"] = random.integers(1, 11, len(frame)) / 2
    frame["timestamp"] = random.integers(10**9, 2 * 10**9, len(frame))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ratings.csv")
        frame.to_csv(path, index=False)
        del frame
        ours = measure(lambda: read_interactions(path), 5)
        peer = measure(lambda: pd.read_csv(path), 5)
    case = f"Read {millions} million rows, {'text' if prefix else 'numeric'} ids"
    return [race(case, ours, peer, "pandas")]


PARTS = {
    "reading": (RACE, reading, [(size, prefix) for size in (1, 10) for prefix in ("", "id-")]),
}
