"""A table of items as a `Catalogue`. What kind each column is, is told from its cells."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np
import pandas as pd

from ...errors import EmptyTable
from ..catalogue import TAG_SEPARATOR, TRUTHS, Catalogue, as_number
from ..ids import id_text
from ..interactions import padded_ids
from .options import ReadOptions
from .plain import naming
from .roles import ATTRIBUTES, could_be_ids
from .sources import LISTS, Source, Table, load
from .values import BLANKS, distinct, texts_of, whole_numbers

_SHORTEST_VECTOR = 4  # of numbered columns, such as v0, v1, v2 and v3
_WRITTEN_LIST = re.compile(r"\[(.*)\]", re.DOTALL)
_WRITTEN_ELEMENT = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,]+)""")
_QUOTED = re.compile(r"""(\s*('[^']*'|"[^"]*")\s*,?)*""")


def read_catalogue(
    source: Source,
    options: ReadOptions | None = None,
    log_column: str | None = None,
    log_ids: Collection[str] = (),
) -> Catalogue:
    """Read a table with a row for each item.

    Args:
        source: As for `read_interactions`.
        options: How to read it. `item_column` is that of the ids.
        log_column, log_ids: The name of a log's item column, and its ids. They help to find the
            catalogue's, and say how to spell them where leading zeros differ.

    Raises:
        ValueError: If the table is broken, has only ids, or has two different rows for an item.
    """
    options = options or ReadOptions()
    table = load(source, {"item": options.item_column, ATTRIBUTES: log_column}, options)
    with naming(source) if isinstance(source, str | os.PathLike) else nullcontext():
        if table.cells["item"].empty:
            raise EmptyTable("it has no rows")
        known, roles = set(log_ids), ["item"]
        if options.item_column is None:
            roles += [role for role, name in table.names.items() if could_be_ids(name)]
        found = {role: _ids(table, role, known) for role in dict.fromkeys(roles)}
        best = max(found, key=lambda role: len(known.intersection(found[role])))
        ids, listed = found[best], np.flatnonzero(found[best] != "")
        columns = {table.names[r]: c.iloc[listed] for r, c in table.cells.items() if r != best}
        if not (len(listed) and columns):
            raise ValueError("it has no row with an item and an attribute")
        return catalogue_of(ids[listed], columns)


def _ids(table: Table, role: str, known: set[str]) -> np.ndarray:
    """Return a column as ids, with "" for none. A number is spelled as in `known`."""
    codes, values = distinct(table.cells[role])
    texts = np.array([*texts_of(values, table.untyped), ""], dtype=object)
    if table.untyped:
        texts[texts == table.names[role]] = ""  # the header, again
        texts[texts != ""] = whole_numbers(texts[texts != ""].tolist())
    unmatched = {text.lstrip("0"): text for text in known - set(texts) if text.isdecimal()}
    spelled = [t if t in known or not t else unmatched.get(t.lstrip("0"), t) for t in texts]
    return np.array(spelled, dtype=object)[codes]


def catalogue_of(ids: np.ndarray, columns: Mapping[str, pd.Series]) -> Catalogue:
    """Return the catalogue of some ids, given columns of text, numbers or lists of either."""
    cells, vectors = {}, {}
    for name, column in columns.items():
        values = _values(column)
        if (matrix := _vectors(name, values)) is not None:
            vectors[name] = matrix
        else:
            cells[name] = _texts(values)
    whole = Catalogue(padded_ids(ids), cells, vectors)
    for name, parts in _numbered_columns(whole).items():
        numbers = np.array([whole.numbers(part) for part in parts]).T
        for part in parts:
            del cells[part]
        vectors[name] = np.nan_to_num(numbers, posinf=0, neginf=0).astype(np.float32)
    return _without_repeats(whole)


def _values(column: pd.Series) -> list[Any]:
    """Return a column's cells after a blank one, with a list for `[...]` and None for a blank."""
    values = [None, *column.astype(object).where(column.notna(), None)]
    if column.dtype == np.float32:  # 0.1 is to read 0.1
        return [value and float(str(np.float32(value))) for value in values]
    texts = {value for value in values if isinstance(value, str) and value.strip()}
    lists = {text: _written_list(text) for text in texts if text.lstrip().startswith("[")}
    if len(lists) == len(texts) and None not in lists.values():
        values = [lists.get(value) if isinstance(value, str) else value for value in values]
    return values


def _written_list(text: str) -> list[Any] | None:
    """Return the list that pandas wrote into a cell, or None for other text."""
    if found := _WRITTEN_LIST.fullmatch(text.strip()):
        inside = re.sub(r"np\.\w+\(([^)]*)\)", r"\1", found[1])
        elements = ["".join(groups) for groups in _WRITTEN_ELEMENT.findall(inside)]
        if _QUOTED.fullmatch(inside):
            return elements
        with suppress(ValueError):
            numbers = [int(e) if e.isdecimal() else float(e) for e in elements if e != "..."]
            return numbers if len(numbers) == len(elements) else [...]  # NumPy left some out
    return None


def _vectors(name: str, values: list[Any]) -> np.ndarray | None:
    """Return lists of floats as a matrix. Short uneven ones, whole numbers and text are tags."""
    if any(type(value) is list and value[:1] and value[0] is ... for value in values):
        raise ValueError(f"the vectors in the column {name!r} were cut short: save as Parquet")
    lists = {
        row: np.asarray(value)
        for row, value in enumerate(values)
        if type(value) in LISTS and len(value)
    }
    kinds = {array.dtype.kind for array in lists.values()}
    if "f" not in kinds or not kinds <= {"f", "i", "u"}:
        return None
    if len(sizes := {array.size for array in lists.values()}) > 1:
        if min(sizes) < _SHORTEST_VECTOR:
            return None
        raise ValueError(f"the vectors in the column {name!r} are not all of one length")
    given = np.stack([array.ravel() for array in lists.values()]).astype(np.float32)
    if np.isinf(given).any():
        raise ValueError(f"the vectors in the column {name!r} hold infinite values")
    matrix = np.zeros((len(values), given.shape[1]), np.float32)
    matrix[list(lists)] = np.nan_to_num(given)
    return matrix


def _texts(values: list[Any]) -> np.ndarray:
    """Return cells as text. Among numbers, dates or truths NA is a blank, and `2,50` is `2.50`."""
    codes, texts = pd.factorize(np.array([_text(value) for value in values], dtype=object))
    tidy = ["" if text.lower() in BLANKS else text for text in texts]
    if not any(re.search(r"[1-9]\d*,\d{3}$", text) for text in tidy):  # perhaps thousands
        tidy = [re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", text) for text in tidy]
    if all(text.lower() in TRUTHS or not math.isnan(as_number(text)) for text in tidy if text):
        texts = np.array([re.sub(r"(\.00?| 00:00:00)$", "", text) for text in tidy], dtype=object)
    return texts[codes]


def _text(value: Any) -> str:
    if type(value) in LISTS:
        elements = value.tolist() if isinstance(value, np.ndarray) else value
        return TAG_SEPARATOR.join(filter(None, map(_text, elements)))
    if isinstance(value, float) and abs(value) >= 2**53:  # a quantity, which may be rounded
        return str(value)
    return "" if value is None else id_text(value).strip()


def _numbered_columns(catalogue: Catalogue) -> dict[str, list[str]]:
    """Return the runs of columns that together are a vector: v0, v1, ..., with fractions."""
    runs = defaultdict(list)
    for name in catalogue.cells:
        numbers = catalogue.numbers(name)
        if name[-1:].isdecimal() and numbers is not None and np.nansum(numbers % 1):
            runs[name.rstrip("0123456789") + "*"].append(name)
    return {
        name: parts
        for name, parts in runs.items()
        if len(parts) >= _SHORTEST_VECTOR and int(parts[0][len(name) - 1 :]) <= 1  # not years
    }


def _without_repeats(whole: Catalogue) -> Catalogue:
    """Return one row for each id."""
    codes, ids = pd.factorize(whole.ids[1:])
    firsts = np.append(0, np.unique(codes, return_index=True)[1] + 1)
    kept = {}
    for name, column in {**whole.cells, **whole.vectors}.items():
        kept[name] = column[firsts]
        differs = (kept[name][codes + 1] != column[1:]).reshape(len(codes), -1).any(1)
        if differs.any():
            raise ValueError(
                f"the item {whole.ids[1:][differs][0][:60]!r} has several rows, which differ in "
                f"{name!r}: keep one row for each item, with its tags as a{TAG_SEPARATOR}b"
            )
    cells = {name: kept[name] for name in whole.cells}
    return Catalogue(padded_ids(ids), cells, {name: kept[name] for name in whole.vectors})
