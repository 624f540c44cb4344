"""What is known about items: categories, tags, text, numbers and vectors."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ..errors import UnknownName

TAG_SEPARATOR = "|"
TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def as_number(value: object) -> float:
    """Return a number, or an ISO date as seconds since 1970; and NaN for anything else."""
    with suppress(ValueError):
        return float(str(value))
    with suppress(ValueError):
        moment = datetime.fromisoformat(str(value))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return math.nan


class Tags(NamedTuple):
    """An attribute's distinct cells.

    Attributes:
        codes: (items,) which of them each item has.
        lists: The tags in each.
    """

    codes: np.ndarray
    lists: list[tuple[str, ...]]


@dataclass(frozen=True, eq=False)
class Catalogue:
    """A row of attributes for each of `ids`. Row 0 is padding, and blank.

    Attributes:
        cells: By name, (items,) text as it was written, with "" for a blank.
        vectors: By name, (items, d) float32, with zeros for a blank.
    """

    ids: np.ndarray
    cells: Mapping[str, np.ndarray]
    vectors: Mapping[str, np.ndarray]
    _tags: dict[str, Tags] = field(default_factory=dict, init=False, repr=False)
    _numbers: dict[str, np.ndarray | None] = field(default_factory=dict, init=False, repr=False)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Catalogue) and self.digest() == other.digest())

    def digest(self) -> bytes:
        """Return a SHA-256 of all that it holds."""
        digest = hashlib.sha256()
        for name, cells in {"": self.ids, **self.cells}.items():
            digest.update("\0".join([name, *cells.tolist()]).encode())
        for name, vectors in self.vectors.items():
            digest.update(name.encode() + vectors.tobytes())
        return digest.digest()

    def rows_of(self, ids: np.ndarray) -> np.ndarray:
        """Return the row of each id, or 0 for one that is not listed."""
        return np.append(0, pd.Index(self.ids[1:]).get_indexer(ids[1:]) + 1)

    def aligned(self, ids: np.ndarray) -> Self:
        """Return a catalogue with a row for each of other ids."""
        rows = self.rows_of(ids)
        cells, vectors = (
            {name: column[rows] for name, column in columns.items()}
            for columns in (self.cells, self.vectors)
        )
        return type(self)(ids, cells, vectors)

    def texts(self, name: str) -> np.ndarray:
        """Return an attribute's cells, or say that there is no such attribute."""
        if name in self.vectors:
            raise ValueError(f"{name} was read as vectors: to filter by it, write tags as a|b")
        if name not in self.cells:
            raise UnknownName("attribute", name, self.cells)
        return self.cells[name]

    def tags(self, name: str) -> Tags:
        """Return an attribute as lists of tags. A plain category is a list of one."""
        if name not in self._tags:
            codes, cells = pd.factorize(self.texts(name))
            self._tags[name] = Tags(codes, [_tidy(cell.split(TAG_SEPARATOR)) for cell in cells])
        return self._tags[name]

    def numbers(self, name: str) -> np.ndarray | None:
        """Return an attribute as floats with NaN for a blank, or None if some cell is text."""
        if name not in self._numbers:
            codes, cells = pd.factorize(self.texts(name))
            is_text = any(cell and math.isnan(as_number(cell)) for cell in cells)
            self._numbers[name] = None if is_text else np.array([*map(as_number, cells)])[codes]
        return self._numbers[name]


def _tidy(tags: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(str.strip, tags))))
