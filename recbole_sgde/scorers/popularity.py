"""Lists by counting: the baselines, and those of people about whom a model knows nothing."""

import math

import torch
from torch import Tensor

from ..data.interactions import Interactions
from ..data.splitting import latest_rows
from ..linalg.limits import Allowed, Limits
from ..linalg.ranking import ItemIndex, best_entries
from ..linalg.sparse import Csr
from .base import Ranked

_HALF_LIVES = (math.inf, 0.2, 0.05, 0.01, 0.002)  # as shares of the time that the rows span
_JUDGED_PLACES = 20


def popularity(rows: Interactions, half_life: float = math.inf) -> Tensor:
    """Return each item's number of rows.

    Args:
        rows: The rows to count.
        half_life: The share of the rows' time span over which a row's weight halves.
    """
    return rows.items.bincount(_weights(rows, half_life), minlength=rows.shape[1]).float()


def _weights(rows: Interactions, half_life: float) -> Tensor:
    if half_life == math.inf:
        return torch.ones(len(rows), dtype=torch.float64)
    times = rows.known_times()
    ages = times.max() - times
    span = ages.nan_to_num(posinf=0).max().clamp(min=1e-9)
    # The floor keeps the order of items that nobody has had lately.
    return (0.5 ** (ages / span / half_life)).nan_to_num_(nan=0).add_(1e-9)


def recent_popularity(rows: Interactions) -> Tensor:
    """Return counts at the half-life that best foretells the latest tenth of these rows."""
    if rows.times is None or not (is_late := latest_rows(rows)).any():
        return popularity(rows)
    earlier, later = rows.take(~is_late), popularity(rows.take(is_late))
    k = min(_JUDGED_PLACES, len(later))
    discounts = 1 / torch.arange(2, k + 2).log2()

    def gain(half_life: float) -> float:
        return float(later[popularity(earlier, half_life).topk(k).indices] @ discounts)

    return popularity(rows, max(_HALF_LIVES, key=gain))


def rank_by_popularity(counts: Tensor, k: int, exclude: Csr, allowed: Allowed) -> Ranked:
    """Return the k items with the highest (items,) `counts`, for each row of `exclude`."""
    # By place and not by count, so that equal counts come in the same order in every call.
    places = counts.argsort(descending=True, stable=True).argsort()
    listed = (counts > 0).nonzero().squeeze(1) if allowed is None else None
    index = ItemIndex((len(counts) - places).float()[:, None], listed)
    _, items = index.search(counts.new_ones(exclude.shape[0], 1), k, exclude, allowed)
    return counts[items].masked_fill_(items < 0, -math.inf), items


def rank_own_items(rows: Interactions, users: Tensor, k: int, half_life: float) -> Ranked:
    """Return the k items of which each of some users has the most rows, aged as in `popularity`."""
    pairs, numbers = rows.pair_keys().unique(return_inverse=True)
    counts = numbers.bincount(_weights(rows, half_life), minlength=len(pairs)).float()
    return best_entries(rows.to_csr(users.device, counts[numbers])[users], k)


def popular_where(
    uncovered: Tensor, ranked: Ranked, counts: Tensor, exclude: Csr, allowed: Allowed
) -> Ranked:
    """Return `ranked`, with popular items in the lists that the mask `uncovered` picks."""
    scores, items = ranked
    rows = uncovered.nonzero().squeeze(1)
    if len(rows):
        allowed = Limits(None, allowed).of(rows).allowed
        scores[rows], items[rows] = rank_by_popularity(
            counts, items.shape[1], exclude[rows], allowed
        )
    return scores, items
