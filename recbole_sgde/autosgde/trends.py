"""Each item's decayed count of rows, as of any moment."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..linalg.sorting import ascending
from .histories import Arrays

HALF_LIVES = (0.001, 0.004, 0.016, 0.064, 0.256)
"""As shares of the rows: see `fit_quantiles`."""
_TICKS = 1 << 24  # in the clock's unit; a key holds an item, then a number of these


def timeline(items: Tensor, times: Tensor, n_items: int) -> dict[str, Tensor]:
    """Return the rows by item and then time, with the item's log decayed counts at each."""
    keys = ascending(_keys(pad(items, (1, 0)), pad(times, (1, 0))))
    items, times = (keys >> 32).double(), _times(keys).double()
    rates = math.log(2) / times.new_tensor(HALF_LIVES)
    counts = []
    for rate in rates:
        # Each item's terms dwarf those before them, so one running sum serves all items.
        exponents = rate * times + (rate + 40) * items
        counts.append((exponents.logcumsumexp(0) - exponents).float())
    return {
        "trend.keys": keys,
        "trend.counts": torch.stack(counts, dim=1),
        "trend.rates": rates.float(),
        "trend.starts": torch.searchsorted(keys, torch.arange(n_items, device=keys.device) << 32),
    }


def rows_so_far(index: Arrays, items: Tensor, moments: Tensor) -> Tensor:
    """Return how many rows each of (n, length) items had by its row's (n, 1) moment."""
    ends = torch.searchsorted(index["trend.keys"], _keys(items, moments), right=True)
    return ends.sub_(index["trend.starts"].take(items))


def trend(index: Arrays, items: Tensor, moments: Tensor) -> Tensor:
    """Return (features, n, length) logarithms, from the rows up to each moment alone.

    They are the count at each half-life, the plain count, and the ages of the first and last row.
    """
    first, count = index["trend.starts"].take(items), rows_so_far(index, items, moments)
    last, seen = (first + count - 1).clamp_(min=0), count > 0
    ages = moments - _times(index["trend.keys"].take(torch.stack([first.minimum(last), last])))
    ages = ages.clamp_(min=0).mul_(seen)
    decays = index["trend.rates"][:, None, None] * -ages[1]
    decays += torch.embedding(index["trend.counts"], last).permute(2, 0, 1)
    counts = decays.clamp_(min=-20).exp_().mul_(seen)
    return torch.cat([counts + 0.1, count[None] + 0.5, ages + 1e-3]).log_()


def _keys(items: Tensor, times: Tensor) -> Tensor:
    return (items << 32) + (times * _TICKS).long()


def _times(keys: Tensor) -> Tensor:
    return (keys & 0xFFFFFFFF) / _TICKS
