"""Seeded graphs with skewed degrees and communities, and the real datasets as matrices."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from recbole.data import create_dataset

from recbole_sgde.plugin.config import RunConfig
from recbole_sgde.plugin.dataset import InteractionDataset
from recbole_sgde.plugin.loaders import rows_of

SIZES = {
    "synthetic-100k": 10**5,
    "synthetic-1m": 10**6,
    "synthetic-3m": 3 * 10**6,
    "synthetic-10m": 10**7,
    "synthetic-30m": 3 * 10**7,
}
_COMMUNITIES = 200


def synthetic_pairs(n_rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Distinct pairs: 30 for each user and 150 for each item on average, with long tails.

    Communities have uneven sizes, and four rows in five stay inside the user's own.
    """
    random = np.random.default_rng(seed)
    n_users, n_items = n_rows // 30, max(n_rows // 150, 10 * _COMMUNITIES)
    activity = random.lognormal(0, 1, n_users)
    users = np.repeat(
        np.arange(n_users), random.multinomial(int(1.6 * n_rows), activity / activity.sum())
    )
    edges = (np.linspace(0, 1, _COMMUNITIES + 1) ** 1.3 * n_items).astype(int)
    homes = np.searchsorted(edges, random.integers(n_items, size=n_users), side="right") - 1
    strays = random.integers(_COMMUNITIES, size=len(users))
    communities = np.where(random.random(len(users)) < 0.8, homes[users], strays)
    places = (random.random(len(users)) ** 3 * np.diff(edges)[communities]).astype(int)
    keys = np.sort(users * n_items + edges[communities] + places)
    keys = random.permutation(keys[np.append(True, keys[1:] != keys[:-1])])[:n_rows]
    return keys // n_items, keys % n_items


def dataset_settings(name: str, options: Any) -> dict[str, Any]:
    """Where a dataset is. A synthetic one is written into the work folder on first use."""
    if name not in SIZES:
        return {"data_path": options.data_path}
    file = Path(options.work, name, f"{name}.inter")
    if not file.exists():
        import duckdb

        users, items = synthetic_pairs(SIZES[name])
        file.parent.mkdir(parents=True, exist_ok=True)
        frame = pd.DataFrame({"user_id:token": users, "item_id:token": items})
        duckdb.from_df(frame).write_csv(str(file), sep="\t", use_tmp_file=True)
    return {"data_path": str(options.work)}


def configure(model: str, name: str, options: Any, **settings: Any) -> RunConfig:
    return RunConfig(
        model,
        name,
        settings={**dataset_settings(name, options), "show_progress": False, **settings},
    )


def whole_split(config: RunConfig) -> tuple[Any, Any]:
    """All training rows, validation rows included, and the test rows."""
    train, valid, test = create_dataset(config).build()
    return valid.drawn_from or InteractionDataset.view_of(config, rows_of([train, valid])), test
