"""When an item that a user has is due again. Times are readings of the index's clock."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..linalg.sampling import rank_in_group
from ..linalg.sorting import stable_order

HALF_LIVES = (0.03, 0.2)
_VISIT_DECAYS = (0.7, 0.95)  # a row's weight falls by this with each later visit of its user
COUNT, *DECAYED, BY_VISITS, _, FIRST, BEFORE_LAST, VISITS_SINCE, VISITS_KNOWN = range(9)
"""Columns of `pair_repeats`."""


def pair_repeats(users: Tensor, times: Tensor, readings: Tensor, pairs: Tensor) -> Tensor:
    """Return (pairs, 9) counts and times, from each row's user, time, clock reading and pair.

    They are the number of visits that had the item; that number decayed in time, as of the last
    of them, and by visits; the times of the first and the last but one; and how many visits the
    user has made since the last, and from the first on. A visit is a user's rows at one time.
    """
    order = times.argsort(stable=True).flip(0)
    order = order[stable_order(users[order])]
    users, times, readings, pairs = (column[order] for column in (users, times, readings, pairs))
    starts = pad((users.diff() != 0) | (times[1:] != times[:-1]), (1, 0), value=True)[: len(users)]
    visits = starts.cumsum(0)
    visits -= visits[torch.searchsorted(users, users)]  # 0 is the user's latest

    order = stable_order(pairs)
    pairs, visits, readings = pairs[order], visits[order], readings[order]
    is_new = pad((pairs.diff() != 0) | (visits.diff() != 0), (1, 0), value=True)[: len(pairs)]
    pairs, visits, readings = pairs[is_new], visits[is_new].float(), readings[is_new]
    ranks, sizes = rank_in_group(pairs)
    last, counts = (ranks == 0).nonzero().squeeze(1), sizes[ranks == 0]
    ages, first = readings[last][pairs] - readings, last + counts - 1
    weights = [0.5 ** (ages / half) for half in HALF_LIVES] + [d**visits for d in _VISIT_DECAYS]
    sums = readings.new_zeros(len(last), 4).index_add_(0, pairs, torch.stack(weights, dim=1))
    others = readings[first], readings[first.minimum(last + 1)], visits[last], visits[first] + 1
    return torch.cat([counts[:, None], sums, torch.stack(others, dim=1)], dim=1)


def counts_at(repeats: Tensor, ages: Tensor) -> Tensor:
    """Return (4, ...) decayed counts, from (..., 9) repeats whose last rows are `ages` old."""
    in_time = [
        repeats[..., column] * 0.5 ** (ages / half)
        for column, half in zip(DECAYED, HALF_LIVES, strict=True)
    ]
    return torch.stack([*in_time, repeats[..., BY_VISITS], repeats[..., BY_VISITS + 1]])


def item_repeats(items: Tensor, times: Tensor, repeats: Tensor, n_items: int) -> Tensor:
    """Return (items, 3) logarithms: how many users come again, how often, and after how long.

    The arguments describe pairs. Each mean leans on that of all items, as if by three more pairs.
    """
    returns = repeats[:, COUNT] - 1
    again = returns.sign()
    gaps = ((times - repeats[:, FIRST]) / returns.clamp(min=1) + 1e-3).log()
    values = torch.stack([again, returns.log1p(), gaps * again], dim=1)
    weights = torch.stack([1 + 0 * again, 1 + 0 * again, again], dim=1)
    sums, totals = (v.new_zeros(n_items, 3).index_add_(0, items, v) for v in (values, weights))
    means = (sums + 3 * sums.sum(0) / totals.sum(0).clamp(min=1)) / (totals + 3)
    return torch.cat([(means[:, :2] + 0.01).log(), means[:, 2:]], dim=1)
