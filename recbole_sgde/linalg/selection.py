"""The highest few scores of each row. `topk` is slow for each entry, so it sees very few."""

import math

import torch
from torch import Tensor

from .sorting import kth_largest
from .sparse import offsets

_GROUP = 16
_FEW_SCORES = 1 << 14  # up to here, one call of topk is quicker than the calls that avoid it


def best_columns(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(k)`, except that the column of a score of -inf means nothing."""
    values, columns = contenders(scores, k, scores.new_full((), -math.inf))
    best, picks = values.topk(min(k, scores.shape[1]))
    return best, columns.gather(1, picks)


def contenders(scores: Tensor, k: int, floor: Tensor) -> tuple[Tensor, Tensor]:
    """Scores and columns, padded with -inf, that include each row's k best above its floor.

    Columns are dealt into groups. A row has k scores as high as its k-th highest group maximum,
    so only those that reach it matter, and only groups that reach it are opened.
    """
    (n_rows, width), device = scores.shape, scores.device
    size = min(_GROUP, width // (3 * k))
    if size < 2 or scores.numel() <= _FEW_SCORES:
        return scores, torch.arange(width, device=device).expand(n_rows, -1)
    n_groups = width // size
    groups = scores[:, : size * n_groups].unflatten(1, (size, n_groups))
    maxima = _maxima(groups)
    floor = floor.maximum(kth_largest(maxima, k).nextafter(floor.new_full((), -math.inf)))

    rows, opened = (maxima > floor[:, None]).nonzero().unbind(1)
    members = groups[rows, :, opened]
    hits, layers = (members > floor[rows, None]).nonzero().unbind(1)
    rows = rows[hits]
    counts = rows.bincount(minlength=n_rows)
    slots = torch.arange(len(rows), device=device) - offsets(counts)[rows]

    # The columns that filled no group contend as they are, after the others.
    most, spare = int(counts.max()), width - size * n_groups
    room = min(max(most, k), 2 * k + 8)
    values = scores.new_full((n_rows, room + spare), -math.inf)
    columns = torch.zeros_like(values, dtype=torch.long)
    places = rows * (room + spare) + slots.clamp_(max=room - 1)
    values.view(-1)[places] = members[hits, layers]
    columns.view(-1)[places] = layers * n_groups + opened[hits]
    values[:, room:] = scores[:, width - spare :]
    columns[:, room:] = torch.arange(width - spare, width, device=device)
    if most > room:  # ties
        crowded = (counts > room).nonzero().squeeze(1)
        plainly = scores[crowded, : width - spare].topk(room)
        values[crowded, :room], columns[crowded, :room] = plainly
    return values, columns


def _maxima(groups: Tensor) -> Tensor:
    if groups.stride(0) != 1:
        return groups.amax(1)
    return groups.permute(1, 2, 0).amax(0).T.contiguous()  # a transposed view: follow its memory
