"""The Scorer of every model whose scores are dot products."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..data.feedback import likes
from ..data.interactions import Interactions
from ..linalg.dense import least_squares
from ..linalg.graph import degree_scale, fold_in, normalised
from ..linalg.limits import Allowed
from ..linalg.ranking import ItemIndex
from ..linalg.sampling import FIRST_ITEM
from ..linalg.sparse import Csr
from .base import Ranked, Scorer

_CHECKED_USERS = 1000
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

    def updated(self, rows: Interactions, earlier: Interactions) -> Self:
        """Place the new items by their users, and then the users whose items have changed."""
        old, some = self.graph, slice(_CHECKED_USERS)
        folded = fold_in(old.row_range(0, _CHECKED_USERS), self.messages, self.alpha)
        if (folded - self.user_vectors[some]).norm() > 1e-3 * folded.norm():
            return super().updated(rows, earlier)  # its users have parameters of their own
        graph = rows.to_csr(old.device)
        users, items, messages, degrees = (
            pad(array, (0, 0, 0, size - len(array)))
            for array, size in (
                (self.user_vectors, graph.shape[0]),
                (self.item_vectors, graph.shape[1]),
                (self.messages, graph.shape[1]),
                (old.column_sums()[:, None], graph.shape[1]),
            )
        )
        is_new = (degrees[:, 0] == 0) & (graph.column_sums() > 0)
        if is_new.any():
            # An item's vector and message are linear in its users' vectors. Old items show how.
            scales = degree_scale(graph.column_sums(), self.alpha)[:, None]
            sums = normalised(graph, self.alpha).T @ fold_in(graph, messages, self.alpha)
            unscaled = messages * (degrees + self.alpha).sqrt()
            is_old = degrees[:, 0] > 0
            placed = sums[is_new] @ least_squares(
                sums[is_old], torch.cat([items, unscaled], 1)[is_old]
            )
            items[is_new], messages[is_new] = placed.chunk(2, dim=1)
            messages[is_new] *= scales[is_new]
        changed = torch.cat(
            [a.users[~a.has_pair_in(b)] for a, b in ((rows, earlier), (earlier, rows))]
        )
        changed = torch.cat([changed.to(old.device), graph.rows[is_new[graph.indices]]]).unique()
        users[changed] = fold_in(graph[changed], messages, self.alpha)
        return type(self)(graph, users, items, messages, self.alpha)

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
