"""`where`: the items whose attributes meet some conditions."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..data.catalogue import TRUTHS, Catalogue, as_number
from ..data.ids import id_text
from ..errors import UnknownName

Where = Mapping[str, Any]
"""By attribute: a value, a list of values of which any will do, or `{"min": ..., "max": ...}`."""


class Condition(NamedTuple):
    """An attribute has one of `values`, or if there are none, lies from `low` to `high`."""

    attribute: str
    values: tuple[str, ...] | None
    low: float = -math.inf
    high: float = math.inf

    def matches(self, catalogue: Catalogue) -> np.ndarray:
        """Return an (items,) mask.

        Raises:
            ValueError: For an attribute or a value that no item has.
        """
        numbers = catalogue.numbers(self.attribute)
        if self.values is None:
            if numbers is None:
                cells = catalogue.texts(self.attribute)
                text = next(cell for cell in cells if cell and math.isnan(as_number(cell)))
                raise ValueError(
                    f"min and max need numbers, but {self.attribute} holds {text[:60]!r}"
                )
            return (numbers >= self.low) & (numbers <= self.high)
        codes, lists = catalogue.tags(self.attribute)
        known = {tag for tags in lists for tag in tags}
        wanted = {tag for value in self.values for tag in self._spellings(value, known)}
        return np.array([not wanted.isdisjoint(tags) for tags in lists])[codes]

    def _spellings(self, value: str, known: set[str]) -> list[str]:
        """Return the tags that mean a value: itself, or the same truth or number."""
        if value.lower() in TRUTHS and all(tag.lower() in TRUTHS for tag in known):
            return [tag for tag in known if TRUTHS[tag.lower()] == TRUTHS[value.lower()]]
        if value in known:
            return [value]
        if same := [tag for tag in known if as_number(tag) == as_number(value)]:
            return same
        raise UnknownName(f"value of {self.attribute}", value, sorted(known))


def conditions(where: Where) -> tuple[Condition, ...]:
    """Return the conditions that all must hold."""
    if not isinstance(where, Mapping):
        raise ValueError('where is a dictionary, such as {"genres": "Comedy"}')
    return tuple(_condition(name, wanted) for name, wanted in where.items())


def _condition(name: str, wanted: Any) -> Condition:
    if isinstance(wanted, Mapping):
        ends = {"min": -math.inf, "max": math.inf}
        low, high = (
            end if wanted.get(key) is None else as_number(wanted[key]) for key, end in ends.items()
        )
        if not wanted or wanted.keys() - ends.keys() or math.isnan(low) or math.isnan(high):
            raise ValueError(f'a range of {name} reads like {{"min": 1, "max": 5}}, not {wanted}')
        return Condition(name, None, low, high)
    values = wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    return Condition(name, tuple(id_text(value).strip() for value in values))


def written_where(texts: list[str]) -> dict[str, Any]:
    """Return conditions such as `genres=Comedy|Drama` and `price<=10`."""
    where: dict[str, Any] = {}
    for text in texts:
        if not (found := re.fullmatch(r"([^=!<>]+)(<=|>=|=)(.+)", text)):
            raise ValueError(f"where reads like genres=Comedy or 'price<=10', not {text!r}")
        name, sign, value = map(str.strip, found.groups())
        if sign == "=" and name not in where:
            where[name] = value.split("|")
            continue
        bound = {"<=": "max", ">=": "min"}.get(sign)
        if not (bound and isinstance(where.setdefault(name, {}), dict)) or bound in where[name]:
            raise ValueError(f"where has {name} twice: for any of some values, write {name}=a|b")
        where[name][bound] = value
    return where


def written_caps(texts: list[str]) -> dict[str, int]:
    """Return caps such as `brand=2`."""
    caps = {}
    for text in texts:
        name, _, most = text.rpartition("=")
        if not (name and most.isdecimal()):
            raise ValueError(f"max_per reads like brand=2, not {text!r}")
        caps[name] = int(most)
    return caps
