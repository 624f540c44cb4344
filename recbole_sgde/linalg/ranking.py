"""Exact top-K by dot product, skipping the items whose norms rule them out."""

from __future__ import annotations

import math
from contextlib import nullcontext
from functools import cached_property

import numpy as np
import scipy  # it loads scipy.sparse on first use
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.weak import WeakIdKeyDictionary

from .dense import chunk_size, dot_rows
from .limits import Allowed, Limits
from .memory import require_memory
from .precision import full_precision
from .selection import contenders
from .sorting import stable_order
from .sparse import Csr

NO_ITEM = -1
_SCORES_AT_ONCE = 1 << 21
_FIRST_BLOCK, _WIDEST_BLOCK = 1024, 4096
_ONE_USER_BLOCK = 2048
_NOT_FINITE = "the vectors hold NaN or infinite values"
_SLACK = 1 + 1e-5  # a computed score can pass the product of the norms by a rounding error


def top_k(
    user_vectors: Tensor | np.ndarray,
    item_vectors: Tensor | np.ndarray,
    k: int,
    exclude: scipy.sparse.spmatrix | None = None,
) -> tuple[Tensor, Tensor]:
    """Return each user's k highest dot products and their items, best first.

    Args:
        user_vectors: (users, d).
        item_vectors: (items, d).
        k: The length of each list.
        exclude: A (users, items) SciPy matrix, whose non-zero entries are never returned.

    Returns:
        (users, k) scores and items. Where fewer than k items remain, a row ends in -inf and -1.

    >>> scores, items = top_k(torch.tensor([[1.0, 0.0]]), torch.tensor([[1.0, 5], [2, 0]]), k=1)
    >>> items.tolist()
    [[1]]
    """
    users, items = torch.as_tensor(user_vectors).detach(), torch.as_tensor(item_vectors).detach()
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    if users.dim() != 2 or items.dim() != 2 or users.shape[1] != items.shape[1]:
        raise ValueError(
            f"vectors must be (users, d) and (items, d), not {tuple(users.shape)} "
            f"and {tuple(items.shape)}"
        )
    if exclude is not None and exclude.shape != (len(users), len(items)):
        raise ValueError(f"exclude must be {(len(users), len(items))}, not {exclude.shape}")
    require_memory(24 * len(users) * k, users.device, f"the top {k} of every user", "lower k")
    dtype = torch.promote_types(torch.promote_types(users.dtype, items.dtype), torch.float32)
    excluded = None if exclude is None else Csr.from_scipy(exclude, users.device)
    return ItemIndex(items.to(users.device, dtype)).search(users.to(dtype), k, excluded)


class ItemIndex:
    """Item vectors in order of falling norm.

    No score exceeds the product of two norms. So a user is finished once their k-th score reaches
    their own norm times the next item's, and spectral item vectors have very uneven norms.
    """

    def __init__(self, vectors: Tensor, items: Tensor | None = None) -> None:
        """Index (items, d) vectors, or only the numbered `items` among them."""
        items = torch.arange(len(vectors), device=vectors.device) if items is None else items
        norms, order = _finite_norms(vectors[items]).sort(descending=True, stable=True)
        self.all_vectors, self.items = vectors, items[order]
        self.vectors = vectors.index_select(0, torch.cat([self.items, self.items[:1]]))  # a spare
        self.norms = norms.cpu().numpy() * _SLACK
        self.places = torch.full((len(vectors),), len(self.items), device=vectors.device)
        self.places[self.items] = torch.arange(len(self.items), device=vectors.device)
        self.items = torch.cat([self.items, self.items.new_full((1,), NO_ITEM)])

    def search(
        self, users: Tensor, k: int, exclude: Csr | None = None, allowed: Allowed = None
    ) -> tuple[Tensor, Tensor]:
        """As `top_k`, among the `allowed` items. A mask must not change after this call."""
        if isinstance(allowed, Csr):
            return self._search_entries(users, k, exclude, allowed)
        if allowed is not None and (subset := self._subset(allowed)):
            return subset.search(users, k, exclude)
        if users.shape[0] != 1 or k > min(len(self.norms), _ONE_USER_BLOCK):
            return self._search_many(users, k, Limits(exclude, allowed))
        with nullcontext() if users.is_cpu else full_precision:  # on a CPU it only costs time
            return self._search_one(users[0], k, exclude, allowed)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_subsets"}

    @cached_property
    def _subsets(self) -> WeakIdKeyDictionary:
        """By mask, for as long as the caller keeps that."""
        return WeakIdKeyDictionary()

    def _subset(self, mask: Tensor) -> ItemIndex | None:
        """Return an index of a mask's items, unless they are too many to be worth a copy."""
        if mask not in self._subsets:
            items = (mask & (self.places < len(self.norms))).nonzero().squeeze(1)
            is_narrow = 4 * len(items) <= len(self.norms)
            self._subsets[mask] = ItemIndex(self.all_vectors, items) if is_narrow else None
        return self._subsets[mask]

    def _search_entries(
        self, users: Tensor, k: int, exclude: Csr | None, allowed: Csr
    ) -> tuple[Tensor, Tensor]:
        if exclude is not None:
            allowed = allowed.where(~exclude.contains(allowed.rows, allowed.indices))
        step = 1 + chunk_size(_SCORES_AT_ONCE, users.device) // users.shape[1]
        pairs = zip(allowed.rows.split(step), allowed.indices.split(step), strict=True)
        scores = [(users[rows] * self.all_vectors[items]).sum(1) for rows, items in pairs]
        return best_entries(allowed.with_values(torch.cat(scores)), k)

    @full_precision
    def _search_many(self, users: Tensor, k: int, limits: Limits) -> tuple[Tensor, Tensor]:
        (n_users, _), n_items, device = users.shape, len(self.norms), users.device
        budget, user_norms = chunk_size(_SCORES_AT_ONCE, device), _finite_norms(users)
        best = users.new_full((n_users, k), -math.inf)
        places = torch.zeros(n_users, k, dtype=torch.long, device=device)
        active, start = torch.arange(n_users, device=device), 0
        while start < n_items and len(active):
            widest = max(_WIDEST_BLOCK, budget // len(active) // 64 * 64)
            stop = min(start + max(2 * k, _FIRST_BLOCK, min(start, widest)), n_items)
            for rows in active.split(max(1, budget // (stop - start))):
                held = best.index_select(0, rows)
                values, columns = contenders(
                    self._scores(users, rows, start, stop, limits), k, held[:, -1]
                )
                best[rows], picks = torch.cat([held, values], dim=1).topk(k)
                places[rows] = torch.cat([places[rows], columns + start], dim=1).gather(1, picks)
            start = stop
            if start < n_items:
                active = active[best[active, -1] < user_norms[active] * float(self.norms[start])]
        return best, self.items[places.masked_fill_(best == -math.inf, NO_ITEM)]

    def _scores(self, users: Tensor, rows: Tensor, start: int, stop: int, limits: Limits) -> Tensor:
        scores = dot_rows(users.index_select(0, rows), self.vectors[start:stop])
        if isinstance(limits.allowed, Tensor):
            scores += torch.where(limits.allowed[self.items[start:stop]], 0, -math.inf)
        if limits.exclude is not None:
            banned = limits.exclude[rows]
            places = self.places[banned.indices]
            inside = ((places >= start) & (places < stop)).nonzero().squeeze(1)
            scores[banned.rows[inside], places[inside] - start] = -math.inf
        return scores

    def _search_one(
        self, user: Tensor, k: int, exclude: Csr | None, mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        # One user's time goes on calls, not on arithmetic, so make as few as possible.
        norm, n_items = float(torch.linalg.vector_norm(user)), len(self.norms)
        if not math.isfinite(norm):
            raise ValueError(_NOT_FINITE)
        width = min(_ONE_USER_BLOCK, n_items)
        while True:
            scores = self.vectors[: width + 1] @ user  # the last takes the bans beyond this block
            if exclude is not None:
                scores.index_fill_(
                    0, self.places.take(exclude.indices).clamp_(max=width), -math.inf
                )
            if mask is not None:
                scores.masked_fill_(~mask.take(self.items[: width + 1]), -math.inf)
            best, places = scores[None, :width].topk(k)
            floor = best.tolist()[0][-1]
            if width == n_items or floor >= norm * self.norms[width]:
                break
            width = min(4 * width, n_items)
        if floor == -math.inf:
            places.masked_fill_(best == floor, NO_ITEM)
        return best, self.items.take(places)


def best_entries(matrix: Csr, k: int) -> tuple[Tensor, Tensor]:
    """Return each row's k highest values and their columns, as `top_k` does."""
    order = matrix.values.argsort(descending=True, stable=True)
    order = pad(order[stable_order(matrix.rows[order])], (0, 1), value=matrix.nnz)
    places = torch.arange(k, device=matrix.device)
    entries = order[
        (matrix.indptr[:-1, None] + places).masked_fill_(places >= matrix.lengths[:, None], -1)
    ]
    values = pad(matrix.values, (0, 1), value=-math.inf)
    return values[entries], pad(matrix.indices, (0, 1), value=NO_ITEM)[entries]


def _finite_norms(vectors: Tensor) -> Tensor:
    norms = torch.linalg.vector_norm(vectors, dim=1)
    if not math.isfinite(norms.sum()):
        raise ValueError(_NOT_FINITE)
    return norms
