"""Between the ids that users give and the codes of a fit."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from ..data.ids import id_text

Id = str | int
Ids = Id | Iterable[Id]


class IdIndex:
    """The users or the items of a fit.

    Args:
        kind: "user" or "item", for messages.
        texts: The id of each code. Code 0 is padding.
    """

    def __init__(self, kind: str, texts: np.ndarray) -> None:
        self.kind, self.texts = kind, texts

    @cached_property
    def _codes(self) -> dict[str, int]:
        return dict(zip(self.texts[1:].tolist(), range(1, len(self.texts)), strict=True))

    def look_up(self, ids: Ids) -> tuple[np.ndarray, np.ndarray]:
        """Return the ids as text, and their codes: 0 for an unknown one."""
        texts = listed(ids, self.kind)
        if set(map(type, texts)) != {str}:
            texts = list(map(id_text, texts))
        codes = list(map(self._codes.get, texts))
        if None in codes:  # the reader drops the spaces around a cell, so they make no difference
            codes = [c or self._codes.get(t.strip(), 0) for c, t in zip(codes, texts, strict=True)]
        return np.array(texts, dtype=object), np.array(codes, dtype=np.int64)

    def require(self, ids: Ids) -> tuple[np.ndarray, np.ndarray]:
        """As `look_up`, but an unknown id is an error."""
        texts, codes = self.look_up(ids)
        if not codes.all():
            raise ValueError(f"unknown {self.kind}: {sample(texts[codes == 0])}")
        return texts, codes

    def select(self, ids: Ids | None, strict: bool) -> tuple[np.ndarray, np.ndarray]:
        """As `require` if `strict`, and else as `look_up`. None means all ids."""
        if ids is None:
            return self.texts[1:], np.arange(1, len(self.texts))
        return self.require(ids) if strict else self.look_up(ids)

    def require_any(self, ids: Ids, name: str) -> tuple[np.ndarray, np.ndarray]:
        """As `look_up`, but it is an error if there are ids and none is known."""
        texts, codes = self.look_up(ids)
        if len(codes) and not codes.any():
            raise ValueError(f"no {self.kind} of {name} is known: {sample(texts)}")
        return texts, codes


def listed(ids: Any, kind: str) -> list[Any]:
    """Return one id, or several in any flat container, as a list."""
    if isinstance(ids, Mapping | bytes) or getattr(ids, "ndim", 1) > 1:
        raise ValueError(
            f"give {kind}s as a list or a single column, not as a {type(ids).__name__}"
        )
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    return list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]


def sample(texts: np.ndarray | list[str]) -> str:
    """Return a few ids, for a message."""
    return ", ".join(repr(text[:80]) for text in texts[:5])
