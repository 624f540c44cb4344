"""Which part each row belongs to. Rows come in the order in which they are to be split."""

import math

import torch
from torch import Tensor

from ..linalg.sampling import rank_in_group
from ..linalg.sorting import stable_order
from .interactions import Interactions

TRAIN, VALID, TEST = range(3)
VALIDATION_SHARE = 0.05


def by_ratio(users: Tensor, ratios: list[float]) -> Tensor:
    """RecBole's split of each user's rows, rounding included, for all users at once."""
    ranks, sizes = rank_in_group(users)
    totals = torch.arange(int(sizes.max()) + 1, dtype=torch.float64)
    exact = [ratio / sum(ratios) * totals for ratio in ratios]
    counts = [share.floor() for share in exact]
    counts[0] = totals - sum(counts[1:])
    for part in reversed(range(1, len(ratios))):
        rounded_up = ((counts[0] > 1) & (exact[part] > 0) & (exact[part] < 1)).double()
        counts[part] += rounded_up
        counts[0] -= rounded_up
    ends = torch.stack(counts).cumsum(0).long()
    return sum((ranks >= end[sizes] for end in ends[:-1]), torch.zeros_like(users))


def split_20_80(users: Tensor) -> Tensor:
    """`sgde-paper`: floor(0.2 n) of each user's n rows train, and at least one."""
    ranks, sizes = rank_in_group(users)
    return torch.where(ranks < (sizes // 5).clamp(min=1), TRAIN, TEST)


def leave_two_out(users: Tensor) -> Tensor:
    """`gcne-paper`: the last row tests and the one before validates, if the first is left."""
    ranks, sizes = rank_in_group(users)
    return torch.where(ranks == 0, TRAIN, (TEST - (sizes - 1 - ranks)).clamp(min=TRAIN))


def in_recbole_order(users: Tensor) -> Tensor:
    """The order that groups rows by user, with users in order of first appearance."""
    positions = torch.arange(len(users), dtype=torch.int32)
    first = torch.full((int(users.max()) + 1,), len(users), dtype=torch.int32)
    return stable_order(first.scatter_reduce_(0, users, positions, "amin")[users])


def latest_rows(rows: Interactions, share: float = 0.1) -> Tensor:
    """`future`: return a mask of the rows after the time by which the other share has happened."""
    times = rows.known_times()
    return times > times.kthvalue(max(1, math.ceil(round((1 - share) * len(rows), 6)))).values


def last_items(rows: Interactions) -> Tensor:
    """`next-item`: return a mask of each user's last row, unless it is their only one."""
    order = rows.known_times().argsort(stable=True)
    ranks, sizes = rank_in_group(rows.users[order])
    held = torch.zeros(len(rows), dtype=torch.bool)
    held[order] = (ranks == sizes - 1) & (ranks > 0)
    return held
