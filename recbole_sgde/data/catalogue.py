"""What is known about items: categories, tags, text, numbers and vectors."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ..errors import UnknownName

TAG_SEPARATOR = "|"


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
        """Return an attribute as floats with NaN for a blank, or None if some cell is no number."""
        if name not in self._numbers:
            codes, cells = pd.factorize(self.texts(name))
            try:
                numbers = np.array([float(cell or "nan") for cell in cells])[codes]
            except ValueError:
                numbers = None
            self._numbers[name] = numbers
        return self._numbers[name]


def _tidy(tags: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(str.strip, tags))))
