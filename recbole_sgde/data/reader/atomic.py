"""RecBole's `.inter` files. Their header says everything, so nothing is guessed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from ..files import FilePath, replacing
from ..interactions import Interactions
from ..summary import Summary
from .delimited import Delimited
from .header import split
from .plain import first_lines, naming, plain_file
from .roles import show
from .rows import number_rows, summarize
from .sources import Table
from .values import BLANKS

_TYPES = ("token", "float", "token_seq", "float_seq")


@dataclass(frozen=True, eq=False)
class AtomicFile:
    """The content of an `.inter` file.

    Attributes:
        rows: Those with a user and an item, repeats included.
        types: The type of every field, in the header's order.
        columns: The wanted fields other than user and item, aligned with `rows`: float64 with
            NaN, or text with None, for a blank.
        summary: What became of the rows.
    """

    rows: Interactions
    types: dict[str, str]
    columns: dict[str, np.ndarray]
    summary: Summary


def read_atomic(
    path: FilePath,
    separator: str,
    encoding: str | None,
    fields: Mapping[str, str],
    wanted: Callable[[str], bool],
) -> AtomicFile:
    """Read an `.inter` file, with its ids and numbers as they are written.

    Args:
        path, separator, encoding: The file, and RecBole's settings for it.
        fields: The field that plays each of the roles user, item, rating and time. The last two
            are read if the file has them as floats.
        wanted: Whether a field belongs in the result's `columns`.
    """
    path, separator = Path(path).expanduser(), separator.replace(r"\t", "\t")
    with naming(path), plain_file(path, encoding) as plain:
        types = _header_types(split(first_lines(plain)[:1], separator)[0])
        ids = {role: fields[role] for role in ("user", "item")}
        for name in ids.values():
            if types.get(name) != "token":
                raise ValueError(f"it has no column {name}:token, only {', '.join(types)}")
        floats = [name for name in types if types[name] == "float"]
        numbers = {r: fields[r] for r in ("rating", "time") if fields.get(r) in floats}
        others = [name for name in types if name not in ids.values() and wanted(name)]
        read = {*ids.values(), *numbers.values(), *others}
        positions = {name: at for at, name in enumerate(types) if name in read}
        file = Delimited(plain, separator, len(types), 1, floats)
        # DuckDB would take a quote after a space for an opening one, which pandas does not.
        quoted = len(separator) == 1 and file.contains('"')
        quoted = quoted and any(file.contains(f'{c}"') for c in (separator, "\n", "\r"))
        cells = file.read(positions, ["double" if quoted else "none"])

        for name in positions if quoted else ():
            if name not in floats and any("\n" in text for text in cells[name].cat.categories):
                raise ValueError(f"it is malformed: a stray quote makes a {name} span lines")
        pairs = {role: cells.pop(name) for role, name in ids.items()}
        rows, usable, left_out = number_rows(Table(pairs, ids))
        columns = {
            name: (_floats if name in floats else _texts)(column.iloc[usable])
            for name, column in cells.items()
        }
        for role, name in numbers.items():
            if np.isinf(columns[name]).any():
                raise ValueError(f"it has an infinite {name}")
            column = torch.tensor(
                columns[name], dtype=torch.float64 if role == "time" else torch.float32
            )
            rows = replace(rows, times=column) if role == "time" else replace(rows, values=column)
    summary = summarize(rows, ids | numbers, left_out)
    return AtomicFile(rows, types, {name: columns[name] for name in others}, summary)


def _header_types(header: list[str]) -> dict[str, str]:
    types = {name: kind for name, _, kind in (cell.partition(":") for cell in header)}
    if len(types) < len(header) or not types or any(kind not in _TYPES for kind in types.values()):
        raise ValueError(
            f"its header is {show(header)}, where each column should have its own name and a type, "
            "like user_id:token (`recbole-sgde import` converts other tables)"
        )
    return types


def _floats(column: pd.Series) -> np.ndarray:
    if column.dtype == object:
        column = column.mask(column.str.strip().str.lower().isin(BLANKS))
    return column.to_numpy(float, na_value=np.nan)


def _texts(column: pd.Series) -> np.ndarray:
    return np.array([text or None for text in column.cat.categories], dtype=object)[
        column.cat.codes
    ]


def write_inter(rows: Interactions, path: FilePath) -> None:
    """Write rows as an `.inter` file.

    Raises:
        ValueError: For an id that `read_atomic` would not read back.
    """
    for text in (*rows.user_ids[1:], *rows.item_ids[1:]):
        if not text or "\n" in text or "\r" in text or "\0" in text:
            raise ValueError(
                f"the id {text[:60]!r} is empty or has a line break or a NUL, "
                "which RecBole's files cannot hold"
            )
    cells = {
        "user_id:token": rows.user_ids[rows.users.numpy()],
        "item_id:token": rows.item_ids[rows.items.numpy()],
        "rating:float": None if rows.values is None else rows.values.numpy(),
        "timestamp:float": None if rows.times is None else rows.times.numpy(),
    }
    frame = pd.DataFrame({name: column for name, column in cells.items() if column is not None})
    with replacing(path) as draft:
        frame.to_csv(draft, sep="\t", index=False, lineterminator="\n", compression=None)
