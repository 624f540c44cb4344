"""The items that are most like some others."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ..linalg.dense import chunk_size, dot_rows
from ..linalg.limits import Limits
from ..linalg.ranking import NO_ITEM
from ..linalg.selection import best_columns
from ..progress import advance
from .base import Ranked, Scorer

_SCORES_AT_ONCE = 1 << 21


@dataclass(frozen=True, eq=False)
class Similarity:
    """Cosines between a scorer's item vectors, less for an item that too few users vouch for.

    An item whose one user also has a bestseller points straight at it. So an item counts in full
    only if it has at least the square root of the query's number of users.

    Attributes:
        directions: (items, d) unit vectors.
        support: (items,) numbers of users, at least a half; 0 where the scorer knows nothing.
    """

    directions: Tensor
    support: Tensor

    @classmethod
    def of(cls, scorer: Scorer) -> Self:
        users = scorer.graph.indices.bincount(minlength=scorer.graph.n_columns)
        support = users.float().clamp_(min=0.5) * scorer.coverage()[1]
        return cls(normalize(scorer.similarity_vectors()), support)

    def rank(self, queries: Tensor, k: int, limits: Limits) -> Ranked:
        """Return k items for each of (n,) queries: none for one that the scorer cannot place."""
        best = self.directions.new_full((len(queries), k), -math.inf)
        found = torch.full_like(best, NO_ITEM, dtype=torch.long)
        items = limits.candidates(len(self.support), queries.device)
        if not len(items):
            return best, found
        # Copying most of the vectors would cost more than scoring them all.
        is_narrow = 4 * len(items) < len(self.support)
        columns = items if is_narrow else slice(None)
        directions, support = self.directions[columns], self.support[columns]
        if not is_narrow:
            support = torch.zeros_like(support).index_copy_(0, items, support[items])
            items = torch.arange(len(support), device=items.device)
        barred = torch.where(support > 0, 0, -math.inf)
        step = max(1, chunk_size(_SCORES_AT_ONCE, items.device) // len(items))
        for rows in torch.arange(len(queries), device=items.device).split(step):
            needed = self.support[queries[rows], None].sqrt().floor_().clamp_(min=0.5)
            cosines = dot_rows(self.directions[queries[rows]], directions)
            scores = torch.addcmul(barred, cosines, (support / needed).clamp_(max=1))
            scores, places = best_columns(limits.of(rows).masked(scores, items), k)
            best[rows] = pad(scores, (0, k - scores.shape[1]), value=-math.inf)
            found[rows] = pad(items[places], (0, k - scores.shape[1]))
            advance(len(rows))
        best.masked_fill_(self.support[queries, None] == 0, -math.inf)
        return best, found.masked_fill_(best == -math.inf, NO_ITEM)
