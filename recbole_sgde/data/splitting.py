"""Which rows train, validate and test: pure functions of `Interactions`."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..linalg.sampling import hold_out, rank_in_group
from ..linalg.sorting import stable_order
from .interactions import Interactions

TRAIN, VALID, TEST = range(3)
_RANDOM_SHARE = 0.05

Rule = Callable[[Tensor, Tensor], Tensor]
"""From each row's place among its user's rows, and their number, to the row's part."""


def split_each_user(rows: Interactions, order: Tensor, rule: Rule) -> list[Tensor]:
    """Return the row numbers of the three parts, in the order that RecBole gives them.

    Args:
        rows: The rows to split.
        order: (rows,) their numbers, in the order in which `rule` counts them.
        rule: One of the rules below.
    """
    users = rows.users[order]
    parts = rule(*rank_in_group(users)).byte()
    # RecBole groups rows by user, with users in order of first appearance.
    positions = torch.arange(len(users), dtype=torch.int32)
    first = torch.full((rows.shape[0],), len(users), dtype=torch.int32)
    grouped = stable_order(first.scatter_reduce_(0, users, positions, "amin")[users])
    order, parts = order[grouped], parts[grouped]
    return [order[parts == part] for part in (TRAIN, VALID, TEST)]


def by_ratio(ratios: list[float], ranks: Tensor, sizes: Tensor) -> Tensor:
    """Split as RecBole's `RS` does, rounding included."""
    totals = torch.arange(int(sizes.max()) + 1, dtype=torch.float64)
    exact = [ratio / sum(ratios) * totals for ratio in ratios]
    counts = [share.floor() for share in exact]
    counts[0] = totals - sum(counts[1:])
    for part in reversed(range(1, len(ratios))):
        rounded_up = ((counts[0] > 1) & (exact[part] > 0) & (exact[part] < 1)).double()
        counts[part] += rounded_up
        counts[0] -= rounded_up
    ends = torch.stack(counts).cumsum(0).long()
    return sum((ranks >= end[sizes] for end in ends[:-1]), torch.zeros_like(ranks))


def split_20_80(ranks: Tensor, sizes: Tensor) -> Tensor:
    """Split as `sgde-paper`: floor(0.2 n) of a user's n rows train, and at least one."""
    return torch.where(ranks < (sizes // 5).clamp(min=1), TRAIN, TEST)


def leave_two_out(ranks: Tensor, sizes: Tensor) -> Tensor:
    """Split as `gcne-paper`: the last row tests and the one before validates, but not the first."""
    return torch.where(ranks == 0, TRAIN, (TEST - (sizes - 1 - ranks)).clamp(min=TRAIN))


def latest_rows(rows: Interactions, share: float = 0.1) -> Tensor:
    """Return a mask of the rows after the time by which all but `share` of them have happened."""
    times = rows.known_times()
    return times > times.kthvalue(max(1, math.ceil(round((1 - share) * len(rows), 6)))).values


def last_items(rows: Interactions, most: int = 1) -> Tensor:
    """Return a mask of each user's last rows, by time and then position, but not their first.

    They are a tenth of the user's rows, at least one and at most `most`.
    """
    order = rows.known_times().argsort(stable=True)
    ranks, sizes = rank_in_group(rows.users[order])
    held = torch.zeros(len(rows), dtype=torch.bool)
    held[order] = (ranks >= sizes - (sizes // 10).clamp(1, most)) & (ranks > 0)
    return held


def returning_users(rows: Interactions, held: Tensor) -> int:
    """Return how many users have rows both in a mask and outside it."""
    inside, outside = (rows.users[m].bincount(minlength=rows.shape[0]) for m in (held, ~held))
    return int((inside * outside).count_nonzero())


TIME_PROTOCOLS: dict[str | None, Callable[[Interactions], Tensor]] = {
    "future": latest_rows,
    "next-item": last_items,
}


def validation_rows(rows: Interactions, protocol: str | None, seed: int, repeats: bool) -> Tensor:
    """Return a mask of training rows to validate on: by the protocol's rule, or 5% at random."""
    generator = torch.Generator().manual_seed(seed)
    if protocol not in TIME_PROTOCOLS:
        return held_rows(rows, lambda r: hold_out(r.users, _RANDOM_SHARE, generator), None, repeats)
    held = held_rows(rows, TIME_PROTOCOLS[protocol], protocol, repeats)
    return held & (returning_users(rows, held) > 0)  # only users with a history are scored


def held_rows(
    rows: Interactions, rule: Callable[[Interactions], Tensor], protocol: str | None, repeats: bool
) -> Tensor:
    """Return a mask of the rows that a rule holds out.

    Unless `repeats`, the rule sees each pair once, at its first time. A pair's later rows follow
    its first, and under a protocol by time so does every row that comes after the cut.
    """
    if repeats or (is_first := rows.distinct_mask("first")).all():
        return rule(rows)
    held = is_first.masked_scatter(is_first, rule(rows.take(is_first)))
    times = rows.known_times()
    if protocol == "future":
        return times > times[is_first & ~held].max() if held.any() else held
    if protocol == "next-item":
        places, end = times.argsort(stable=True).argsort(), torch.tensor(len(rows))
        cuts = end.repeat(rows.shape[0]).scatter_reduce_(0, rows.users[held], places[held], "amin")
        return places >= cuts[rows.users]
    return rows.has_pair_in(rows.take(held))
