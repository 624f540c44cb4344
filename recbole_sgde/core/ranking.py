"""Exact top-K by dot product, skipping the items whose norms rule them out."""

import math

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from .dense import chunk_size, dot_rows, require_memory
from .sparse import Csr

NO_ITEM = -1
_USERS_AT_ONCE = 4096
_SCORES_AT_ONCE = 1 << 22
_FIRST_BLOCK = 1024
_ONE_USER_BLOCK = 2048
_SLACK = 1 + 1e-5  # a computed score can pass the product of the norms by a rounding error


def top_k(
    user_vectors: Tensor | np.ndarray,
    item_vectors: Tensor | np.ndarray,
    k: int,
    exclude: scipy.sparse.spmatrix | None = None,
) -> tuple[Tensor, Tensor]:
    """Each user's k highest dot products and their items, as (users, k) tensors, best first.

    The non-zero entries of `exclude`, a (users, items) SciPy matrix, are never returned. Where
    fewer than k items remain, a row ends in scores of -inf and items of -1.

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


def best_columns(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(k)` in no set order, but faster."""
    columns = _contenders(scores, k)
    values, picks = scores.gather(1, columns).topk(min(k, columns.shape[1]), sorted=False)
    return values, columns.gather(1, picks)


def _contenders(scores: Tensor, k: int) -> Tensor:
    """Columns that include each row's k best: those lie in the k groups with the best maxima."""
    n_rows, width = scores.shape
    group = 1 << int(math.log2(max(width / k, 1)) / 2)
    every = torch.arange(width, device=scores.device)
    if group == 1:
        return every.expand(n_rows, -1)
    n_groups = width // group
    grouped = scores[:, : group * n_groups]
    if scores.stride(0) == 1:  # a transposed view: reduce in the order of memory
        maxima = grouped.T.reshape(group, -1).amax(0).view(n_groups, n_rows).T.contiguous()
    else:
        maxima = grouped.unflatten(1, (group, n_groups)).amax(1)
    leaders = maxima.topk(k, sorted=False).indices
    members = (leaders[:, None, :] + every[: group * n_groups : n_groups, None]).flatten(1)
    if group * n_groups == width:
        return members
    return torch.cat([members, every[group * n_groups :].expand(n_rows, -1)], dim=1)


class ItemIndex:
    """Item vectors in order of falling norm.

    No score exceeds the product of two norms. So a user is finished once their k-th score reaches
    their own norm times the next item's, and spectral item vectors have very uneven norms.
    """

    def __init__(self, vectors: Tensor, allowed: Tensor | None = None) -> None:
        norms, self.items = _finite_norms(vectors).sort(descending=True, stable=True)
        if allowed is not None:
            keep = allowed[self.items]
            norms, self.items = norms[keep], self.items[keep]
        self.vectors = vectors.index_select(0, self.items)
        self.norms = norms.cpu().numpy() * _SLACK
        self.places = torch.full((len(vectors),), -1, device=vectors.device)
        self.places[self.items] = torch.arange(len(self.items), device=vectors.device)
        self.items = torch.cat([self.items, self.items.new_tensor([NO_ITEM])])

    def search(self, users: Tensor, k: int, exclude: Csr | None = None) -> tuple[Tensor, Tensor]:
        """As `top_k`."""
        step = max(1, chunk_size(_USERS_AT_ONCE, users.device) // math.ceil(k / 256))
        if users.shape[0] == 1 and k <= min(len(self.norms), _ONE_USER_BLOCK):
            return self._search_one(users[0], k, exclude)
        if users.shape[0] <= step:
            return self._search_chunk(users, k, exclude)
        found = [
            self._search_chunk(
                users[at : at + step], k, exclude and exclude.row_range(at, at + step)
            )
            for at in range(0, len(users), step)
        ]
        return torch.cat([scores for scores, _ in found]), torch.cat([items for _, items in found])

    def _search_one(self, user: Tensor, k: int, exclude: Csr | None) -> tuple[Tensor, Tensor]:
        """One user's time goes on calls, not on arithmetic, so make as few as possible."""
        norm, width = float(_finite_norms(user[None])), _ONE_USER_BLOCK
        while True:
            scores = self.vectors[:width] @ user
            if exclude is not None:
                banned = self.places[exclude.indices]
                scores.index_fill_(0, banned[(banned >= 0) & (banned < width)], -math.inf)
            best, places = scores[None].topk(k)
            floor = best.tolist()[0][-1]
            if width >= len(self.norms) or floor >= norm * self.norms[width]:
                break
            width *= 4
        if floor == -math.inf:
            places.masked_fill_(best == floor, NO_ITEM)
        return best, self.items[places]

    def _search_chunk(self, users: Tensor, k: int, exclude: Csr | None) -> tuple[Tensor, Tensor]:
        n_users, n_items = users.shape[0], len(self.norms)
        budget = chunk_size(_SCORES_AT_ONCE, users.device)
        user_norms = _finite_norms(users)
        best = users.new_full((n_users, k), -math.inf)
        places = torch.full((n_users, k), NO_ITEM, device=users.device)
        active = torch.arange(n_users, device=users.device)
        if exclude is not None:
            banned_rows, banned_places = exclude.rows, self.places[exclude.indices]

        start = 0
        while start < n_items and active.shape[0]:
            doubled = max(start, _FIRST_BLOCK)
            stop = start + max(2 * k, min(doubled, budget // active.shape[0] // 64 * 64))
            scores = dot_rows(users[active], self.vectors[start:stop])
            if exclude is not None:
                slots = torch.full((n_users,), -1, device=users.device)
                slots[active] = torch.arange(active.shape[0], device=users.device)
                rows = slots[banned_rows]
                hit = ((banned_places >= start) & (banned_places < stop) & (rows >= 0)).nonzero()
                scores[rows[hit], banned_places[hit] - start] = -math.inf

            floor = best[active].amin(1)
            rising = (scores.amax(1) > floor).nonzero().squeeze(1)
            if rising.shape[0]:
                rows = active[rising]
                scores = scores if rising.shape == active.shape else scores.index_select(0, rising)
                columns = _contenders(scores, k)
                field = torch.cat([best[rows], scores.gather(1, columns)], dim=1)
                merged, picks = field.topk(k, sorted=False)
                best[rows] = merged
                places[rows] = torch.cat([places[rows], columns + start], dim=1).gather(1, picks)
                floor[rising] = merged.amin(1)
            start = stop
            if start < n_items:
                active = active[floor < user_norms[active] * float(self.norms[start])]

        best, order = best.sort(descending=True)
        return best, self.items[places.gather(1, order).masked_fill_(best == -math.inf, NO_ITEM)]


def _finite_norms(vectors: Tensor) -> Tensor:
    norms = torch.linalg.vector_norm(vectors, dim=1)
    if not math.isfinite(norms.sum()):
        raise ValueError("the vectors hold NaN or infinite values")
    return norms
