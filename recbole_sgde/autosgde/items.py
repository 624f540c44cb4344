"""What AutoSGDE knows about each item apart from any one user."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ..linalg.sorting import ascending
from ..linalg.sparse import Csr

N_COMPANIONS = 50
N_TRAITS = 4
_ITEMS_A_USER = 256  # a user's pairs grow as the square of their items
_PAIRS_AT_ONCE = 1 << 22
_ITEMS_AT_ONCE = 1 << 12  # their numbers must fit in a sort key
_USERS_AT_ONCE = 1 << 16


class ItemFacts(NamedTuple):
    """Each has a row for each item."""

    audience: Tensor
    """`N_TRAITS` numbers about the item's users."""
    companions: Tensor
    """The items that share its users most, padded with 0."""
    shared_users: Tensor
    """How many users it shares with each of those."""


def item_facts(graph: Csr, messages: Tensor) -> ItemFacts:
    return ItemFacts(_audience(graph, messages), *_companions(graph.thinned(_ITEMS_A_USER)))


def _audience(graph: Csr, messages: Tensor) -> Tensor:
    """How active an item's users are, how mainstream, and how alike in taste."""
    activity, degrees = graph.lengths[:, None].float(), graph.T.lengths[:, None].float()
    mainstream = graph @ degrees.log1p() / activity.clamp(min=1)
    traits = torch.cat([activity.log1p(), mainstream, 1 / (activity + 1)], dim=1)
    means = graph.T @ traits / degrees.clamp(min=1)
    tastes = torch.zeros_like(messages)
    for start in range(0, graph.shape[0], _USERS_AT_ONCE):
        users = graph.row_range(start, start + _USERS_AT_ONCE)
        tastes += users.T @ normalize(users @ messages)
    agreement = tastes.norm(dim=1, keepdim=True) / degrees.clamp(min=1)
    return torch.cat([means[:, :2], (means[:, 2:] + 1e-3).log(), agreement], dim=1)


def _companions(graph: Csr) -> tuple[Tensor, Tensor]:
    """Ranked by cosine. SciPy counts the pairs, in time proportional to their number."""
    device, n_items = graph.device, graph.n_columns
    by_user, by_item = graph.to_scipy(), graph.T.to_scipy()
    scale = (graph.T.lengths + 2).rsqrt()
    companions = torch.zeros(n_items, N_COMPANIONS, dtype=torch.int32, device=device)
    shared_users = torch.zeros(n_items, N_COMPANIONS, device=device)
    pairs = np.minimum(by_item @ np.diff(by_user.indptr), n_items)
    pairs = pairs.clip(min=_PAIRS_AT_ONCE // _ITEMS_AT_ONCE)
    bounds = np.flatnonzero(np.diff(pairs.cumsum(dtype=float) // _PAIRS_AT_ONCE)) + 1
    for start, stop in zip([0, *bounds], [*bounds, n_items], strict=True):
        counts = Csr.view_of(by_item[start:stop] @ by_user, device)
        rows = counts.rows
        cosines = (counts.values * scale[counts.indices]).masked_fill_(
            counts.indices == rows + start, 0
        )
        chosen, real = _highest_in_each_row(counts.with_values(cosines), rows)
        companions[start:stop] = pad(counts.indices, (0, 1))[chosen] * real
        shared_users[start:stop] = pad(counts.values, (0, 1))[chosen] * real
    return companions, shared_users


def _highest_in_each_row(matrix: Csr, rows: Tensor) -> tuple[Tensor, Tensor]:
    """(rows, N_COMPANIONS) entry numbers, and which of them are real."""
    # One sort of row (13 bits), falling value (its leading 19) and entry number (31).
    falling = (0x7FFFFFFF - matrix.values.float().view(torch.int32)) >> 12
    keys = torch.arange(matrix.nnz, device=rows.device).add_(falling, alpha=1 << 31)
    order = ascending(keys.add_(rows, alpha=1 << 50)).bitwise_and_((1 << 31) - 1)
    slots = torch.arange(N_COMPANIONS, device=rows.device)
    real = slots < matrix.lengths[:, None] - 1  # the last is the item itself
    return pad(order, (0, 1))[(matrix.indptr[:-1, None] + slots) * real], real
