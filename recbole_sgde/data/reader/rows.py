"""From a table's cells to numbered rows, each of them kept, merged or left out."""

import os
import re
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
import torch

from ...errors import EmptyTable
from ..files import FilePath
from ..interactions import Interactions, padded_ids
from ..summary import Summary
from .options import ReadOptions
from .plain import naming
from .sources import Source, Table, flat, load
from .times import parse_clock, parse_times
from .values import distinct, parse_numbers, texts_of, whole_numbers

_ROLES = ("user", "item", "rating", "time", "quantity", "event")


def read_interactions(
    source: Source,
    options: ReadOptions | None = None,
    keep: Literal["first", "last", "all"] = "last",
    in_seconds: bool = True,
) -> tuple[Interactions, Summary]:
    """Read a table of who had which item.

    Args:
        source: A path or a list of paths, a folder of Parquet parts, a pandas, Polars or Arrow
            table, a DuckDB relation, or a SciPy sparse matrix.
        options: What cannot be told from the table itself.
        keep: Which row of a repeated pair stands, by time and then by position.
        in_seconds: False leaves times in milliseconds and the like as they are written.

    Returns:
        The rows in the source's order, with ids numbered as they first appear, and their summary.

    Raises:
        ValueError: If the table is broken or ambiguous. The message names the option that helps.
    """
    options = options or ReadOptions()
    table = load(source, {role: getattr(options, f"{role}_column") for role in _ROLES}, options)
    with naming(source) if isinstance(source, str | os.PathLike) else nullcontext():
        table = flat(table)
        rows, usable, left_out = number_rows(table)
        names = dict(table.names)
        cells = {role: table.cells[role].iloc[usable] for role in names.keys() - {"user", "item"}}
        values, quantities = (
            torch.from_numpy(parse_numbers(cells[role], role)) if role in cells else None
            for role in ("rating", "quantity")
        )
        rows = replace(rows, values=values, quantities=quantities)
        if "event" in cells:
            events, event_names = _events(cells["event"])
            rows = replace(rows, events=events, event_names=event_names)
        if "time" in cells:
            times = parse_times(cells["time"], names["time"], options.date_format, in_seconds)
            if "clock" in cells:
                times += parse_clock(cells["clock"])
                names["time"] += " + " + names.pop("clock")
            rows = replace(rows, times=torch.from_numpy(times))
    unmerged = len(rows)
    if keep != "all" and not (kept := rows.distinct_mask(keep)).all():
        rows = rows.take(kept).compact()
    return rows, summarize(rows, names, left_out, unmerged - len(rows))


def read_titles(
    path: FilePath, options: ReadOptions, title_column: str | None
) -> Mapping[str, str]:
    """Return the title of each item in a table that has one."""
    table = flat(load(path, {"item": options.item_column, "title": title_column}, options))
    known = pd.DataFrame(table.cells).dropna()
    items, titles = (texts_of(known[role].to_numpy(), table.untyped) for role in ("item", "title"))
    pairs = zip(whole_numbers(items) if table.untyped else items, titles, strict=True)
    return {item: title for item, title in pairs if item and title}


def _events(column: pd.Series) -> tuple[torch.Tensor, tuple[str, ...]]:
    """Return each row's code, and the names that they stand for. Code 0 is a blank."""
    codes, values = distinct(column)
    texts = np.array(["", *texts_of(values, strip=True)], dtype=object)
    used = np.bincount(codes + 1, minlength=len(texts)) > 0
    numbers, names = pd.factorize(np.where(used, texts, ""))
    return torch.from_numpy(numbers[codes + 1]).int(), tuple(names)


def number_rows(table: Table) -> tuple[Interactions, np.ndarray | slice, dict[str, int]]:
    """Number the ids of the rows that have both a user and an item.

    Returns:
        Those rows without times or values, an index that picks them from the table's columns,
        and the number of other rows by reason.
    """
    codes, texts = {}, {}
    for role in ("user", "item"):
        codes[role], values = distinct(table.cells[role])
        texts[role] = np.array([*texts_of(values, table.untyped), ""], dtype=object)  # -1 is ""

    def rows_with(role: str, text: str) -> np.ndarray:
        return (texts[role] == text).take(codes[role])

    is_header = np.zeros(len(codes["user"]), dtype=bool)
    if table.untyped:
        is_header = rows_with("user", table.names["user"]) & rows_with("item", table.names["item"])
        # A line of totals or a second header must not make a column of numbers look like text.
        complete = ~(is_header | rows_with("user", "") | rows_with("item", ""))
        for role in codes:
            used = np.zeros(len(texts[role]), dtype=bool)
            used[codes[role] if complete.all() else codes[role][complete]] = True
            texts[role][used] = whole_numbers(texts[role][used].tolist())

    no_user, no_item = rows_with("user", ""), rows_with("item", "")
    counts: dict[str, int | np.intp] = {
        "above the header": table.skipped,
        "with neither a user nor an item": np.count_nonzero(no_user & no_item),
        "without a user": np.count_nonzero(no_user & ~no_item),
        "without an item": np.count_nonzero(~no_user & no_item),
        "repeating the header": np.count_nonzero(is_header),
    }
    dropped = no_user | no_item | is_header
    if not len(dropped):
        raise EmptyTable("it has no rows")
    if dropped.all():
        raise ValueError("it has no row with both a user and an item")
    usable = np.flatnonzero(~dropped) if dropped.any() else slice(None)
    (users, user_ids), (items, item_ids) = (_number(codes[r][usable], texts[r]) for r in codes)
    left_out = {reason: int(count) for reason, count in counts.items() if count}
    return Interactions(users, items, user_ids, item_ids), usable, left_out


def _number(codes: np.ndarray, texts: np.ndarray) -> tuple[torch.Tensor, np.ndarray]:
    """Number ids from 1 as they first appear. Codes with the same text are one id."""
    first = np.full(len(texts), len(codes))
    np.minimum.at(first, codes, np.arange(len(codes)))
    order = first.argsort()[: np.count_nonzero(first < len(codes))]
    ids: dict[str, int] = {}  # pandas would compare text only up to a NUL
    first[order] = [ids.setdefault(text, len(ids) + 1) for text in texts[order]]
    return torch.from_numpy(first.take(codes)), padded_ids(ids)


def summarize(
    rows: Interactions, names: dict[str, str], left_out: dict[str, int], merged: int = 0
) -> Summary:
    """Return the summary of the rows that were kept."""
    # If a cell holds a whole list, the sample should show it.
    samples = {
        role: next((text for text in ids[1:100] if re.search(r"\d[ ,;|]", text)), ids[1])
        for role, ids in (("user", rows.user_ids), ("item", rows.item_ids))
    }
    untimed = 0 if rows.times is None else int(np.isnan(rows.times.numpy()).sum())
    users, items = (count - 1 for count in rows.shape)
    read = len(rows) + merged + sum(left_out.values())
    return Summary(names, read, merged, left_out, users, items, samples, untimed)
