"""A table of items as a `Catalogue`. What kind each column is, is told from its cells."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np
import pandas as pd

from ..catalogue import TAG_SEPARATOR, Catalogue
from ..ids import id_text
from ..interactions import padded_ids
from .options import ReadOptions
from .plain import naming
from .roles import ATTRIBUTES
from .sources import LISTS, Source, load
from .values import BLANKS, distinct, texts_of, whole_numbers

_SHORTEST_VECTOR = 4  # of numbered columns, such as v0, v1, v2 and v3
_WRITTEN_LIST = re.compile(r"\[(.*)\]", re.DOTALL)
_WRITTEN_ELEMENT = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,]+)""")
_NUMBERS = re.compile(r"[-+.\deE\s,]*")
_QUOTED = re.compile(r"""(\s*('[^']*'|"[^"]*")\s*,?)*""")


def read_catalogue(
    source: Source, options: ReadOptions | None = None, likely_id_column: str | None = None
) -> Catalogue:
    """Read a table with a row for each item.

    Args:
        source: As for `read_interactions`.
        options: How to read it. `item_column` is that of the ids.
        likely_id_column: The ids' column, if the table has one of this name.

    Raises:
        ValueError: If the table is broken, has only ids, or has two different rows for an item.
    """
    options = options or ReadOptions()
    table = load(source, {"item": options.item_column, ATTRIBUTES: likely_id_column}, options)
    with naming(source) if isinstance(source, str | os.PathLike) else nullcontext():
        codes, values = distinct(table.cells["item"])
        texts = np.array([*texts_of(values, table.untyped), ""], dtype=object)
        if table.untyped:
            texts[texts == table.names["item"]] = ""  # the header, again
            texts[texts != ""] = whole_numbers(texts[texts != ""].tolist())
        listed = np.flatnonzero(texts[codes] != "")
        columns = {
            table.names[role]: column.iloc[listed]
            for role, column in table.cells.items()
            if role != "item"
        }
        if not (len(listed) and columns):
            raise ValueError("the catalogue has no row with an item and an attribute")
        return catalogue_of(texts[codes[listed]], columns)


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
        elements = ["".join(groups) for groups in _WRITTEN_ELEMENT.findall(found[1])]
        if _QUOTED.fullmatch(found[1]):
            return elements
        if _NUMBERS.fullmatch(found[1]):
            with suppress(ValueError):
                return [int(e) if e.isdecimal() else float(e) for e in elements]
    return None


def _vectors(name: str, values: list[Any]) -> np.ndarray | None:
    """Return lists of floats as a matrix. Lists of text or whole numbers are tags."""
    lists = {
        row: np.asarray(value)
        for row, value in enumerate(values)
        if type(value) in LISTS and len(value)
    }
    kinds = {array.dtype.kind for array in lists.values()}
    if "f" not in kinds or not kinds <= {"f", "i", "u"}:
        return None
    if len(shapes := {array.shape for array in lists.values()}) > 1 or len(shapes.pop()) > 1:
        raise ValueError(f"the vectors in the column {name!r} are not all of one length")
    given = np.stack(list(lists.values())).astype(np.float32)
    if np.isinf(given).any():
        raise ValueError(f"the vectors in the column {name!r} hold infinite values")
    matrix = np.zeros((len(values), given.shape[1]), np.float32)
    matrix[list(lists)] = np.nan_to_num(given)
    return matrix


def _texts(values: list[Any]) -> np.ndarray:
    """Return cells as text. Among numbers NA is a blank, and `2,5` and `2.0` are tidied."""
    codes, texts = pd.factorize(np.array([_text(value) for value in values], dtype=object))
    numbers = ["" if text.lower() in BLANKS else text for text in texts]
    if all(re.fullmatch(r"([-+]?\d+([.,]\d+)?)?", text) for text in numbers):
        if not any(re.search(r"[1-9]\d*,\d{3}$", text) for text in numbers):  # perhaps thousands
            numbers = [re.sub(r"\.0+$", "", text.replace(",", ".")) for text in numbers]
        texts = np.array(numbers, dtype=object)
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
    return {name: parts for name, parts in runs.items() if len(parts) >= _SHORTEST_VECTOR}


def _without_repeats(whole: Catalogue) -> Catalogue:
    """Return one row for each id, and none of the columns that went into a vector."""
    codes, ids = pd.factorize(whole.ids[1:])
    firsts = np.append(0, np.unique(codes, return_index=True)[1] + 1)
    spent = {part for parts in _numbered_columns(whole).values() for part in parts}
    kept = {}
    for name, column in {**whole.cells, **whole.vectors}.items():
        kept[name] = column[firsts]
        differs = (kept[name][codes + 1] != column[1:]).reshape(len(codes), -1).any(1)
        if differs.any():
            raise ValueError(
                f"the item {whole.ids[1:][differs][0][:60]!r} has several rows, which differ in "
                f"{name!r}: keep one row for each item, with its tags as a{TAG_SEPARATOR}b"
            )
    cells = {name: kept[name] for name in whole.cells if name not in spent}
    return Catalogue(padded_ids(ids), cells, {name: kept[name] for name in whole.vectors})
