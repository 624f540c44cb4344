"""What rows say of their pairs: whether an item was liked, and whether that is a success."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from ..errors import UnknownName
from .ids import id_text
from .interactions import Feedback, Interactions, Keep


def feedback_for(rows: Interactions, min_rating: Any, success_event: Any) -> Feedback:
    """Return what the options of `Recommender.fit` mean for some rows, or say why they cannot."""
    feedback = Feedback()
    if min_rating is not None:
        if not (isinstance(min_rating, Real) and math.isfinite(min_rating)):
            raise ValueError(f"min_rating is a number, not {min_rating!r}")
        if rows.values is None and rows.quantities is None:
            raise ValueError("min_rating needs ratings: name their column with --rating_column")
        least = float(min_rating)
        feedback = Feedback(min_quantity=least) if rows.values is None else Feedback(least)
    if success_event is None:
        return feedback
    if rows.events is None:
        raise ValueError("success_event needs events: name their column with --event_column")
    if (event := id_text(success_event).strip()) not in rows.event_names:
        raise UnknownName("event", event, rows.event_names[1:])
    return replace(feedback, success_event=event)


def merge_pairs(rows: Interactions, keep: Keep) -> tuple[Interactions, Tensor]:
    """Return each pair's first or last row, with its latest rating and quantity that are given.

    The second result says which of these rows each of the old ones went into.
    """
    kept = rows.distinct_mask(keep)
    if kept.all():
        return rows, torch.arange(len(rows))
    merged = rows.take(kept)
    keys, order = merged.pair_keys().sort()
    pairs = order[torch.searchsorted(keys, rows.pair_keys())]

    def latest(column: Tensor | None, filler: float) -> Tensor | None:
        if column is None:
            return None
        given = (~column.isnan() & (column != filler)).nonzero().squeeze(1)
        last = given[rows.take(given).distinct_mask()]
        return column[kept].index_copy_(0, pairs[last], column[last])

    # Exports often give a view the quantity 0, which must not undo a return.
    values, quantities = latest(rows.values, math.nan), latest(rows.quantities, 0)
    return replace(merged, values=values, quantities=quantities), pairs


def negative_rows(rows: Interactions) -> Tensor:
    """Return a mask of the rows whose own rating or quantity is a dislike."""
    negative = torch.zeros(len(rows), dtype=torch.bool)
    if rows.feedback and rows.values is not None:
        negative |= rows.values < rows.feedback.min_rating
    if rows.feedback and rows.quantities is not None:
        negative |= rows.quantities < rows.feedback.min_quantity
    return negative


def dislikes(rows: Interactions) -> Tensor:
    """Return a mask of all rows of the pairs whose latest rating or quantity is a dislike."""
    negative = negative_rows(rows)
    if not negative.any():
        return negative
    merged, pairs = merge_pairs(rows, "last")
    return negative_rows(merged)[pairs]


def likes(rows: Interactions) -> Interactions:
    """Return the rows that are no dislike, of the pairs that did not end in one."""
    dropped = dislikes(rows) | negative_rows(rows)
    return rows.take(~dropped) if dropped.any() else rows


def successes(rows: Interactions) -> Tensor:
    """Return a mask of the rows that have the event of success: all, if none was named."""
    event = rows.feedback and rows.feedback.success_event
    if event is None or rows.events is None:
        return torch.ones(len(rows), dtype=torch.bool)
    return torch.tensor([name == event for name in rows.event_names])[rows.events]


def hidden_rows(rows: Interactions, repeats: bool) -> Interactions:
    """Return the rows whose item is not to be recommended to their user."""
    return rows.take(dislikes(rows)) if repeats else rows


def counted_rows(rows: Interactions, repeats: bool) -> Interactions:
    """Return the rows that make an item popular: the likes, and unless `repeats` a pair's first."""
    rows = likes(rows)
    return rows if repeats else merge_pairs(rows, "first")[0]
