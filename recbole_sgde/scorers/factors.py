"""The Scorer of every model whose scores are dot products."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from ..data.feedback import likes
from ..data.interactions import Interactions
from ..linalg.graph import degree_scale, fold_in
from ..linalg.limits import Allowed
from ..linalg.ranking import ItemIndex
from ..linalg.sampling import FIRST_ITEM
from ..linalg.sparse import Csr
from .base import Ranked, Scorer

_NOISE = 1e-3  # of the root mean square norm: the SVD's residual leaves up to that in any vector


@dataclass(frozen=True, eq=False)
class FactorScorer(Scorer):
    """A user's score for an item is the dot product of their vectors.

    Attributes:
        user_vectors: (users, d).
        item_vectors: (items, d).
        messages: (items, d). A history's vector is the sum of its items' messages, over the
            square root of its length plus `alpha`.
    """

    graph: Csr
    user_vectors: Tensor
    item_vectors: Tensor
    messages: Tensor
    alpha: float

    def rank(
        self, users: Tensor, k: int, exclude: Csr | None = None, allowed: Allowed = None
    ) -> Ranked:
        return self._index.search(self.user_vectors.index_select(0, users), k, exclude, allowed)

    def rank_histories(
        self,
        histories: Interactions,
        k: int,
        exclude: Csr | None = None,
        allowed: Allowed = None,
    ) -> Ranked:
        vectors = fold_in(likes(histories).to_csr(self.graph.device), self.messages, self.alpha)
        return self._index.search(vectors, k, exclude, allowed)

    def contributions(self, user: int, item: int) -> tuple[Tensor, Tensor]:
        history = self.graph.row_range(user, user + 1)
        shares = self.messages[history.indices] @ self.item_vectors[item]
        shares *= history.values * degree_scale(history.values.sum(), self.alpha)
        return history.indices, shares

    def similarity_vectors(self) -> Tensor:
        return self.item_vectors

    def coverage(self) -> tuple[Tensor, Tensor]:
        # A truncated spectrum misses small components, whose vectors are then rounding error.
        users, items = super().coverage()
        return users & _above_noise(self.user_vectors), items & _above_noise(self.item_vectors)

    def arrays(self) -> dict[str, Tensor]:
        return {
            "user_vectors": self.user_vectors,
            "item_vectors": self.item_vectors,
            "messages": self.messages,
            "alpha": torch.tensor(self.alpha, dtype=torch.float64),
            "edge_weights": self.graph.values,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Tensor], rows: Interactions) -> Self:
        weights = arrays["edge_weights"]
        vectors = (arrays["user_vectors"], arrays["item_vectors"], arrays["messages"])
        graph = rows.to_csr(weights.device).with_values(weights)
        return cls(graph, *vectors, float(arrays["alpha"]))

    @cached_property
    def _index(self) -> ItemIndex:
        codes = torch.arange(FIRST_ITEM, len(self.item_vectors), device=self.item_vectors.device)
        return ItemIndex(self.item_vectors, codes)


def _above_noise(vectors: Tensor) -> Tensor:
    norms = vectors.norm(dim=1)
    return norms > _NOISE * norms.square().mean().sqrt()
