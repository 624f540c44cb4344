"""Which items each of several lists may hold."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .sampling import FIRST_ITEM
from .sparse import Csr

Allowed = Tensor | Csr | None
"""An (items,) mask for all lists, (lists, items) entries for each, or None for any item."""


class Limits(NamedTuple):
    """A list holds only `allowed` items, and none in its row of `exclude`."""

    exclude: Csr | None
    allowed: Allowed

    def of(self, rows: Tensor) -> "Limits":
        """Return the limits of some of the lists."""
        allowed = self.allowed[rows] if isinstance(self.allowed, Csr) else self.allowed
        return Limits(None if self.exclude is None else self.exclude[rows], allowed)

    def permit(self, items: Tensor) -> Tensor:
        """Return whether each list may hold each of its (lists, any) items."""
        rows = torch.arange(len(items), device=items.device)[:, None]
        if isinstance(self.allowed, Csr):
            permitted = self.allowed.contains(rows, items)
        else:
            permitted = items >= FIRST_ITEM
            permitted = permitted if self.allowed is None else permitted & self.allowed.take(items)
        return (
            permitted if self.exclude is None else permitted & ~self.exclude.contains(rows, items)
        )

    def candidates(self, n_items: int, device: torch.device) -> Tensor:
        """Return, in order, the items that are allowed in some list."""
        if self.allowed is None:
            return torch.arange(FIRST_ITEM, n_items, device=device)
        if isinstance(self.allowed, Csr):
            return self.allowed.indices.unique()
        return self.allowed[FIRST_ITEM:].nonzero().squeeze(1) + FIRST_ITEM

    def masked(self, scores: Tensor, candidates: Tensor) -> Tensor:
        """Return (lists, candidates) scores, in place, with -inf for what a list may not hold."""

        def entries(matrix: Csr) -> tuple[Tensor, Tensor]:
            columns = torch.searchsorted(candidates, matrix.indices).clamp_(max=len(candidates) - 1)
            found = (candidates[columns] == matrix.indices).nonzero().squeeze(1)
            return matrix.rows[found], columns[found]

        if isinstance(self.allowed, Csr):
            barred = torch.ones_like(scores, dtype=torch.bool)
            barred[entries(self.allowed)] = False
            scores.masked_fill_(barred, -math.inf)
        if self.exclude is not None:
            scores[entries(self.exclude)] = -math.inf
        return scores
