"""The Scorer of every model whose scores are dot products."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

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
        fitted_degrees: After an update, (items, 1) how many users each had in the fit.
    """

    graph: Csr
    user_vectors: Tensor
    item_vectors: Tensor
    messages: Tensor
    alpha: float
    fitted_degrees: Tensor | None = None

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
        """Place the items that the fit lacked by their users, then the users who have changed."""
        old, device = self.graph, self.graph.device
        folded = fold_in(old.row_range(0, _CHECKED_USERS), self.messages, self.alpha)
        if (folded - self.user_vectors[:_CHECKED_USERS]).norm() > 1e-3 * folded.norm():
            return super().updated(rows, earlier)  # its users have parameters of their own
        graph, changes = rows.to_csr(device), rows.without(earlier).append(earlier.without(rows))
        degrees = old.column_sums()[:, None] if self.fitted_degrees is None else self.fitted_degrees
        users = _extended(self.user_vectors, graph.shape[0])
        items, messages, degrees = (
            _extended(array, graph.shape[1])
            for array in (self.item_vectors, self.messages, degrees)
        )
        is_old = degrees[:, 0] > 0
        moves = torch.zeros_like(is_old).index_fill_(0, changes.items.to(device), True) & ~is_old
        if moves.any():
            # An item's vector and message are linear in its users' vectors. Old items show how.
            unscaled = messages * (degrees + self.alpha).sqrt()
            known = fold_in(graph, messages * is_old[:, None], self.alpha)
            sums = normalised(graph, self.alpha).T @ known
            mapping = least_squares(sums[is_old], torch.cat([items, unscaled], dim=1)[is_old])
            items[moves], messages[moves] = (sums[moves] @ mapping).chunk(2, dim=1)
            messages[moves] *= degree_scale(graph.column_sums(), self.alpha)[moves, None]
        changed = torch.cat([changes.users.to(device), graph.rows[moves[graph.indices]]]).unique()
        users[changed] = fold_in(graph[changed], messages, self.alpha)
        return type(self)(graph, users, items, messages, self.alpha, degrees)

    def arrays(self) -> dict[str, Tensor]:
        return {
            "user_vectors": self.user_vectors,
            "item_vectors": self.item_vectors,
            "messages": self.messages,
            "alpha": torch.tensor(self.alpha, dtype=torch.float64),
            "edge_weights": self.graph.values,
        } | ({} if self.fitted_degrees is None else {"fitted_degrees": self.fitted_degrees})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Tensor], rows: Interactions) -> Self:
        weights = arrays["edge_weights"]
        vectors = (arrays["user_vectors"], arrays["item_vectors"], arrays["messages"])
        graph = rows.to_csr(weights.device).with_values(weights)
        return cls(graph, *vectors, float(arrays["alpha"]), arrays.get("fitted_degrees"))

    @cached_property
    def _index(self) -> ItemIndex:
        codes = torch.arange(FIRST_ITEM, len(self.item_vectors), device=self.item_vectors.device)
        return ItemIndex(self.item_vectors, codes)


def _extended(array: Tensor, n_rows: int) -> Tensor:
    """Return a copy with rows of zeros at its end."""
    return torch.cat([array, array.new_zeros(n_rows - len(array), array.shape[1])])


def _above_noise(vectors: Tensor) -> Tensor:
    norms = vectors.norm(dim=1)
    return norms > _NOISE * norms.square().mean().sqrt()
