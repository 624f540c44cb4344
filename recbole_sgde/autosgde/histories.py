"""Users' histories, newest item first, and the clock on which their times are read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..data.interactions import Interactions
from ..linalg.dense import chunk_size
from ..linalg.sorting import stable_order
from ..linalg.sparse import offsets

Arrays = Mapping[str, Tensor]

_KNOTS = 1024
_BATCH = 128
_BATCH_ENTRIES = 1 << 15


def fit_clock(times: Tensor) -> Tensor:
    """Return a (2, knots) map from a time to the share of rows that had happened by then.

    Spans of this clock mean the same in any unit, and one stray date cannot stretch them.
    `times` holds at least two different finite values.
    """
    known = times[times.isfinite()].sort().values
    knots = known[torch.linspace(0, len(known) - 1, _KNOTS, dtype=torch.float64).long()].unique()
    shares = torch.searchsorted(known, knots, right=True).double() / len(known)
    return torch.stack([knots, shares])


def read_clock(clock: Tensor, times: Tensor) -> Tensor:
    """Return the clock's float32 reading at each time. It runs from 0, for -inf, to 1."""
    right = torch.searchsorted(clock[0], times).clamp_(1, clock.shape[1] - 1)
    (start, low), (stop, high) = clock[:, right - 1], clock[:, right]
    return low.lerp(high, ((times - start) / (stop - start)).clamp_(-1e9, 1)).clamp_(min=0).float()


class Batch(NamedTuple):
    """Histories padded to one width, which is at least 1.

    Attributes:
        items: (n, width) the index's codes, newest first; 0 for padding and unknown items.
        times: (n, width) clock readings.
        lengths: (n, 1).
    """

    items: Tensor
    times: Tensor
    lengths: Tensor


@dataclass(frozen=True)
class Histories:
    """History h is `lengths[h]` entries of `items` and `times` from `starts[h]`. Entry 0 pads."""

    starts: Tensor
    lengths: Tensor
    items: Tensor
    times: Tensor

    @classmethod
    def encode(cls, rows: Interactions, index: Arrays) -> Self:
        """Return a history for each user code of `rows`, in the terms of an index."""
        codes = index["item_codes"]
        if "now" not in index:
            rows = replace(rows, times=None)
        rows = rows.take(rows.distinct_mask())
        users, items = rows.users.to(codes.device), codes[rows.items.to(codes.device)]
        times = rows.known_times().to(codes.device)
        # Without an order the rarest items come first, since they say most about a user.
        order = (times.argsort(stable=True) if "now" in index else stable_order(items)).flip(0)
        order = order[stable_order(users[order])]
        readings = torch.ones(len(order), device=codes.device)
        if "clock" in index and rows.times is not None:
            readings = read_clock(index["clock"], times[order])
        lengths = users.bincount(minlength=rows.shape[0])
        return cls(
            offsets(lengths)[:-1] + 1, lengths, pad(items[order], (1, 0)), pad(readings, (1, 0))
        )

    @classmethod
    def from_sessions(cls, rows: Interactions, index: Arrays) -> Self:
        """As `encode`. A history without times, or later than the index, has only just ended."""
        if "clock" not in index:
            return cls.encode(rows, index)
        if rows.times is None:  # its rows are as far apart as a user's usually are
            whole = cls.encode(rows, index)
            places = torch.arange(1, len(whole.items), device=whole.items.device)
            places -= whole.starts.repeat_interleave(whole.lengths, output_size=len(places))
            return replace(
                whole, times=pad((1 - places * index["usual_gap"]).clamp_(min=0), (1, 0))
            )
        late = rows.known_times() - index["clock"][0, -1].cpu()
        late = late.new_zeros(rows.shape[0]).scatter_reduce_(0, rows.users, late, "amax")
        return cls.encode(replace(rows, times=rows.times - late[rows.users]), index)

    @classmethod
    def of(cls, index: Arrays) -> Self:
        """Return the histories that an index was built from."""
        return cls(*(index[f"histories.{name}"] for name in cls.__annotations__))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return replace(self, starts=self.starts[rows], lengths=self.lengths[rows])

    def before(self, counts: Tensor) -> Self:
        """Return each history as it was before its newest `counts` entries."""
        return replace(self, starts=self.starts + counts, lengths=self.lengths - counts)

    def padded(self, width: int) -> Batch:
        """Return the newest `width` entries of every history."""
        places, lengths = torch.arange(width, device=self.items.device), self.lengths[:, None]
        entries = (self.starts[:, None] + places).mul_(places < lengths)
        return Batch(self.items.take(entries), self.times.take(entries), lengths)

    def batches(self) -> Iterator[tuple[Tensor, Batch]]:
        """Yield row numbers and their whole histories. Alike lengths need little padding."""
        lengths, order = self.lengths.sort(descending=True, stable=True)
        widths, start = lengths.clamp(min=1).tolist(), 0
        while start < len(widths):
            size = chunk_size(max(1, min(_BATCH, _BATCH_ENTRIES // widths[start])), order.device)
            rows = order[start : start + size]
            yield rows, self[rows].padded(widths[start])
            start += size
