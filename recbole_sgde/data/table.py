"""A user's table of interactions: read, cleaned and numbered."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse

from . import columns
from .files import FilePath, replacing
from .reading import ReadOptions, open_columns
from .values import encode_ids, parse_ratings, parse_times

Source: TypeAlias = FilePath | pd.DataFrame | scipy.sparse.spmatrix | scipy.sparse.sparray


@dataclass(frozen=True)
class Summary:
    """What became of the rows."""

    columns: dict[str, str]
    read: int
    merged: int
    left_out: dict[str, int]
    users: int
    items: int

    @property
    def kept(self) -> int:
        return self.read - self.merged - sum(self.left_out.values())

    def __str__(self) -> str:
        roles = ", ".join(f"{role} = {name}" for role, name in self.columns.items())
        reasons = "".join(f", {count:,} {reason}" for reason, count in self.left_out.items())
        return (
            f"Read {self.read:,} rows ({roles}); merged {self.merged:,} repeated; "
            f"left out {sum(self.left_out.values()):,}{reasons}.\n"
            f"Kept {self.kept:,} interactions of {self.users:,} users and {self.items:,} items."
        )


@dataclass(frozen=True)
class Table:
    """Distinct pairs in file order. User code c stands for `user_ids[c]`, and likewise items."""

    users: np.ndarray
    items: np.ndarray
    user_ids: np.ndarray
    item_ids: np.ndarray
    ratings: np.ndarray | None
    times: np.ndarray | None
    summary: Summary


def read_table(
    source: Source, options: ReadOptions | None = None, with_times: bool = False
) -> Table:
    """Without `with_times`, times are read only if they decide between repeated ratings."""
    options = options or ReadOptions()
    choices = {
        role: getattr(options, f"{role}_column") for role in ("user", "item", "rating", "time")
    }
    if isinstance(source, str | os.PathLike):
        with open_columns(source, choices, options) as cells:
            return _tidy(cells, cells.names, options, with_times)
    if scipy.sparse.issparse(source):
        entries = scipy.sparse.coo_matrix(source)
        stored = entries.data != 0  # a stored zero is no entry
        pairs = {"user": entries.row, "item": entries.col, "rating": entries.data}
        source, choices = pd.DataFrame(pairs)[stored], dict.fromkeys(choices)
    if not isinstance(source, pd.DataFrame):
        raise TypeError(
            f"expected a path, a DataFrame or a SciPy sparse matrix, not {type(source).__name__}"
        )
    layout = columns.from_names([str(name) for name in source.columns], choices)
    frame = {role: source.iloc[:, at] for role, at in layout.positions.items()}
    return _tidy(
        frame,
        {role: layout.names[at] for role, at in layout.positions.items()},
        options,
        with_times,
    )


def _tidy(cells: Any, names: dict[str, str], options: ReadOptions, with_times: bool) -> Table:
    (users, user_ids), (items, item_ids) = encode_ids(cells["user"]), encode_ids(cells["item"])
    is_header = np.append(user_ids == names["user"].strip(), False)[users]
    if is_header.any():  # files that were joined end to end
        is_header &= np.append(item_ids == names["item"].strip(), False)[items]
    faults = {
        "with neither a user nor an item": (users < 0) & (items < 0),
        "without a user": (users < 0) & (items >= 0),
        "without an item": (users >= 0) & (items < 0),
        "repeating the header": is_header,
    }
    left_out = {reason: int(rows.sum()) for reason, rows in faults.items() if rows.any()}
    n_read = len(users)
    usable = ~np.any(list(faults.values()), axis=0) if left_out else slice(None)
    users, items = users[usable], items[usable]
    if not len(users):
        raise ValueError("no row has both a user and an item")

    keep = latest_of_repeats(users, items, [])
    ratings = parse_ratings(cells["rating"][usable]) if "rating" in names else None
    times = None
    if "time" in names and (with_times or not keep.all()):
        times = parse_times(cells["time"][usable], options.date_format)
        keep = latest_of_repeats(users, items, [np.nan_to_num(times, nan=-np.inf)])
    if left_out or not keep.all():  # number the ids as a clean file would
        (users, kept_users), (items, kept_items) = (
            pd.factorize(users[keep]),
            pd.factorize(items[keep]),
        )
        user_ids, item_ids = user_ids[kept_users], item_ids[kept_items]
        ratings, times = (None if values is None else values[keep] for values in (ratings, times))
    summary = Summary(names, n_read, int((~keep).sum()), left_out, len(user_ids), len(item_ids))
    return Table(users, items, user_ids, item_ids, ratings, times, summary)


def latest_of_repeats(
    users: np.ndarray, items: np.ndarray, priorities: Sequence[np.ndarray]
) -> np.ndarray:
    """A mask that keeps one row of each pair: the highest by the last priority, then by the one
    before it, and so on; of equals, the last row."""
    keys = users.astype(np.int64) << 32 | items
    ordered = np.sort(keys)
    repeats = ordered[1:] == ordered[:-1]
    keep = np.ones(len(keys), dtype=bool)
    if repeats.any():
        keep[np.lexsort([*priorities, keys])[:-1][repeats]] = False
    return keep


def read_titles(
    path: FilePath, options: ReadOptions, title_column: str | None
) -> Mapping[str, str]:
    choices = {"item": options.item_column, "title": title_column}
    with open_columns(path, choices, options) as cells:
        return {
            item: title
            for item, title in zip(cells["item"], cells["title"], strict=True)
            if isinstance(title, str)
        }


def write_inter(table: Table, path: Path) -> None:
    """As RecBole's atomic file."""
    cells = {
        "user_id:token": pd.Categorical.from_codes(table.users, table.user_ids),
        "item_id:token": pd.Categorical.from_codes(table.items, table.item_ids),
        "rating:float": table.ratings,
        "timestamp:float": table.times,
    }
    frame = pd.DataFrame({name: values for name, values in cells.items() if values is not None})
    with replacing(path) as draft:
        frame.to_csv(draft, sep="\t", index=False, lineterminator="\n")
