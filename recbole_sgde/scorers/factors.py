"""The Scorer of every model whose scores are dot products."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from ..data.interactions import Interactions
from ..linalg.graph import degree_scale, fold_in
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
        self, users: Tensor, k: int, exclude: Csr | None = None, allowed: Tensor | None = None
    ) -> Ranked:
        return self._index(allowed).search(self.user_vectors.index_select(0, users), k, exclude)

    def rank_histories(
        self,
        histories: Interactions,
        k: int,
        exclude: Csr | None = None,
        allowed: Tensor | None = None,
    ) -> Ranked:
        vectors = fold_in(histories.to_csr(self.graph.device), self.messages, self.alpha)
        return self._index(allowed).search(vectors, k, exclude)

    def contributions(self, user: int, item: int) -> Tensor:
        history = self.graph.row_range(user, user + 1)
        shares = self.messages[history.indices] @ self.item_vectors[item]
        return shares * history.values * degree_scale(history.values.sum(), self.alpha)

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

    def _index(self, allowed: Tensor | None) -> ItemIndex:
        return self._full_index if allowed is None else ItemIndex(self.item_vectors, allowed)

    @cached_property
    def _full_index(self) -> ItemIndex:
        codes = torch.arange(len(self.item_vectors), device=self.item_vectors.device)
        return ItemIndex(self.item_vectors, codes >= FIRST_ITEM)


def _above_noise(vectors: Tensor) -> Tensor:
    norms = vectors.norm(dim=1)
    return norms > _NOISE * norms.square().mean().sqrt()
