"""Users' histories, newest item first. Their times are quantiles: readings of the index's clock."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..data.feedback import likes, merge_pairs
from ..data.interactions import Interactions
from ..linalg.dense import chunk_size
from ..linalg.sampling import rank_in_group
from ..linalg.sorting import stable_order
from ..linalg.sparse import offsets
from ..progress import advance
from .quantiles import read_quantiles
from .repeats import pair_repeats
from .signals import pair_signals

Arrays = Mapping[str, Tensor]

_FIELDS, _EXTRAS = ("starts", "lengths", "items", "times"), ("liked", "signals", "repeats")
_BATCH = 128
_BATCH_ENTRIES = 1 << 15


class Batch(NamedTuple):
    """Histories padded to one width, which is at least 1.

    Attributes:
        items: (n, width) the index's codes, newest first; 0 for padding and unknown items.
        times: (n, width) clock readings.
        lengths: (n, 1).
        extras: (n, width, ...) "liked", "signals" and "repeats", if the index reads them.
    """

    items: Tensor
    times: Tensor
    lengths: Tensor
    extras: dict[str, Tensor]

    def take(self, rows: Tensor) -> "Batch":
        """Return some of the histories."""
        extras = {name: array[rows] for name, array in self.extras.items()}
        return Batch(self.items[rows], self.times[rows], self.lengths[rows], extras)

    def only_liked(self, values: Tensor) -> Tensor:
        """Return (n, entries) values of the first entries, with zero for a dislike."""
        if "liked" not in self.extras:
            return values
        return values * self.extras["liked"][:, : values.shape[1]].to(values.dtype)


@dataclass(frozen=True)
class Histories:
    """History h is `lengths[h]` entries from `starts[h]`, one for each item. Entry 0 pads."""

    starts: Tensor
    lengths: Tensor
    items: Tensor
    times: Tensor
    extras: dict[str, Tensor]

    @classmethod
    def encode(cls, rows: Interactions, index: Arrays) -> Self:
        """Return a history for each user code of `rows`, in the terms of an index.

        An item's time is that of its first row, or of its last if the index ranks repeats.
        """
        codes, device = index["item_codes"], index["item_codes"].device
        rows = rows if "signals.dislikes" in index else likes(rows)
        merged, pairs = merge_pairs(rows, "last" if "repeats" in index else "first")
        extras = pair_signals(rows, merged, pairs, index)
        if "repeats" in index:
            times = rows.known_times() if "clock" in index else torch.arange(len(rows))
            owners, times, pairs = (column.to(device) for column in (rows.users, times, pairs))
            extras["repeats"] = pair_repeats(owners, times, _readings(rows, index), pairs)
        users, items = merged.users.to(device), codes[merged.items.to(device)]
        if "now" in index:
            order = merged.known_times().to(device).argsort(stable=True).flip(0)
        else:  # the rarest items come first, since they say most about a user
            order = stable_order(items).flip(0)
        order = order[stable_order(users[order])]

        def entries(column: Tensor) -> Tensor:
            column = column.to(device)
            return torch.cat([column.new_zeros(1, *column.shape[1:]), column[order]])

        lengths = users.bincount(minlength=rows.shape[0])
        extras = {name: entries(column) for name, column in extras.items()}
        readings = entries(_readings(merged, index))
        return cls(offsets(lengths)[:-1] + 1, lengths, entries(items), readings, extras)

    @classmethod
    def from_sessions(cls, rows: Interactions, index: Arrays) -> Self:
        """As `encode`. A history without times, or later than the index, has only just ended."""
        if "clock" not in index:
            return cls.encode(rows, index)
        if rows.times is None:  # its rows are as far apart as a user's usually are
            ranks, sizes = rank_in_group(rows.users)
            shares = 1 - (sizes - 1 - ranks).double() * float(index["usual_gap"])
            knots, readings = index["clock"].cpu().numpy()
            times = torch.from_numpy(np.interp(shares.numpy(), readings, knots))
            return cls.encode(replace(rows, times=times), index)
        late = rows.known_times() - index["clock"][0, -1].cpu()
        late = late.new_zeros(rows.shape[0]).scatter_reduce_(0, rows.users, late, "amax")
        return cls.encode(replace(rows, times=rows.times - late[rows.users]), index)

    @classmethod
    def of(cls, index: Arrays) -> Self:
        """Return the histories that an index was built from."""
        extras = {name: index[f"extras.{name}"] for name in _EXTRAS if f"extras.{name}" in index}
        return cls(**{name: index[f"histories.{name}"] for name in _FIELDS}, extras=extras)

    def arrays(self) -> dict[str, Tensor]:
        """Return what `of` reads."""
        extras = {f"extras.{name}": array for name, array in self.extras.items()}
        return {f"histories.{name}": getattr(self, name) for name in _FIELDS} | extras

    def where(self, keep: Tensor) -> Self:
        """Return all of an index's histories with only some entries. Entry 0 stays."""
        keep = pad(keep[1:], (1, 0), value=True)
        ends = offsets(keep)
        starts, extras = ends[self.starts], {name: a[keep] for name, a in self.extras.items()}
        lengths = ends[self.starts + self.lengths] - starts
        return type(self)(starts, lengths, self.items[keep], self.times[keep], extras)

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
        return self.gathered((self.starts[:, None] + places).mul_(places < lengths), lengths)

    def gathered(self, entries: Tensor, lengths: Tensor) -> Batch:
        """Return the batch of some (n, width) entries."""
        extras = {name: array[entries] for name, array in self.extras.items()}
        return Batch(self.items.take(entries), self.times.take(entries), lengths, extras)

    def batches(self) -> Iterator[tuple[Tensor, Batch]]:
        """Yield row numbers and their whole histories. Alike lengths need little padding."""
        lengths, order = self.lengths.sort(descending=True, stable=True)
        widths, start = lengths.clamp(min=1).tolist(), 0
        while start < len(widths):
            size = chunk_size(max(1, min(_BATCH, _BATCH_ENTRIES // widths[start])), order.device)
            rows = order[start : start + size]
            yield rows, self[rows].padded(widths[start])
            start += size
            advance(len(rows))


def _readings(rows: Interactions, index: Arrays) -> Tensor:
    if "clock" in index:
        return read_quantiles(index["clock"], rows.known_times())
    return torch.ones(len(rows), device=index["items"].device)
