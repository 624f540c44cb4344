"""Between the ids that users give and the codes of a fit."""

from collections.abc import Iterable, Mapping
from functools import cached_property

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
        if isinstance(ids, Mapping | bytes) or getattr(ids, "ndim", 1) > 1:
            raise ValueError(
                f"give {self.kind}s as a list or a single column, not as a {type(ids).__name__}"
            )
        listed = ids.tolist() if hasattr(ids, "tolist") else ids
        several = isinstance(listed, Iterable) and not isinstance(listed, str)
        texts = [id_text(value) for value in (listed if several else [listed])]  # type: ignore[union-attr]
        # The reader drops the spaces around a cell, so those around an id make no difference.
        codes = [self._codes.get(text) or self._codes.get(text.strip(), 0) for text in texts]
        return np.array(texts, dtype=object), np.array(codes, dtype=np.int64)

    def require(self, ids: Ids) -> tuple[np.ndarray, np.ndarray]:
        """As `look_up`, but an unknown id is an error."""
        texts, codes = self.look_up(ids)
        if not codes.all():
            raise ValueError(f"unknown {self.kind}: {sample(texts[codes == 0])}")
        return texts, codes

    def require_any(self, ids: Ids, name: str) -> tuple[np.ndarray, np.ndarray]:
        """As `look_up`, but it is an error if there are ids and none is known."""
        texts, codes = self.look_up(ids)
        if len(codes) and not codes.any():
            raise ValueError(f"no {self.kind} of {name} is known: {sample(texts)}")
        return texts, codes


def sample(texts: np.ndarray) -> str:
    """Return a few ids, for a message."""
    return ", ".join(repr(text[:80]) for text in texts[:5])
