"""Each item's decayed count of rows, as of any moment."""

import math

import torch
from torch import Tensor

from .histories import Arrays, Histories

HALF_LIVES = (0.001, 0.004, 0.016, 0.064, 0.256)
"""As shares of the rows: see `fit_clock`."""
_TICKS = 1 << 24


def timeline(histories: Histories) -> dict[str, Tensor]:
    """Return all rows by item and then time, with the item's log decayed counts at each."""
    items, times = histories.items, histories.times
    keys = _keys(items, times).sort().values
    rates = math.log(2) / times.new_tensor(HALF_LIVES)
    counts = times.new_empty(len(keys), len(rates))
    for column, half_life in enumerate(HALF_LIVES):
        # Each item's exponents dwarf those before it, so one running sum serves all items.
        exponents = (
            (keys >> 32) * 40
            + (keys & 0xFFFFFFFF).double() / _TICKS * math.log(2) / half_life
            + (keys >> 32).double() / half_life
        )
        counts[:, column] = exponents.logcumsumexp(0) - exponents
    starts = torch.searchsorted(keys, torch.arange(int(items.max()) + 1, device=keys.device) << 32)
    return {
        "trend.keys": keys,
        "trend.counts": counts,
        "trend.rates": rates,
        "trend.starts": starts,
    }


def rows_so_far(index: Arrays, items: Tensor, moments: Tensor) -> Tensor:
    """Return how many rows each item had by a moment. The arguments broadcast."""
    ends = torch.searchsorted(index["trend.keys"], _keys(items, moments), right=True)
    return ends.sub_(index["trend.starts"].take(items))


def trend(index: Arrays, items: Tensor, moments: Tensor) -> Tensor:
    """Return (features, *items.shape) logarithms, from the rows up to each moment alone.

    They are the count at each half-life, the plain count, and the ages of the first and last row.
    """
    keys, first = index["trend.keys"], index["trend.starts"].take(items)
    count = rows_so_far(index, items, moments)
    last, seen = (first + count - 1).clamp_(min=0), count > 0
    ages = moments - (keys.take(torch.stack([first, last])) & 0xFFFFFFFF) / _TICKS
    ages = ages.clamp_(min=0).mul_(seen)
    decayed = torch.embedding(index["trend.counts"], last).movedim(-1, 0)
    decayed = (decayed - index["trend.rates"].view(-1, *[1] * items.dim()) * ages[1]).clamp_(
        min=-20
    ).exp_() * seen
    return torch.cat([decayed + 0.1, count[None] + 0.5, ages + 1e-3]).log_()


def _keys(items: Tensor, times: Tensor) -> Tensor:
    return (items << 32) + (times * _TICKS).long()
