"""What rows say of their pairs: whether an item was liked, and whether that is a success."""

from dataclasses import replace

import torch
from torch import Tensor

from ..errors import UnknownName
from .interactions import Feedback, Interactions, Keep


def with_feedback(rows: Interactions, feedback: Feedback) -> Interactions:
    """Return rows that are read under `feedback`, or say why they cannot be."""
    if feedback.min_rating is not None and rows.values is None and rows.quantities is None:
        raise ValueError("min_rating needs ratings: name their column with --rating_column")
    if (event := feedback.success_event) is not None:
        if rows.events is None:
            raise ValueError("success_event needs events: name their column with --event_column")
        if event not in rows.event_names:
            raise UnknownName("event", event, rows.event_names[1:])
    return replace(rows, feedback=feedback)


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

    def latest(column: Tensor | None) -> Tensor | None:
        if column is None:
            return None
        given = (~column.isnan()).nonzero().squeeze(1)
        last = given[rows.take(given).distinct_mask()]
        return column.new_full((len(merged),), torch.nan).index_copy_(0, pairs[last], column[last])

    return replace(merged, values=latest(rows.values), quantities=latest(rows.quantities)), pairs


def negative_rows(rows: Interactions) -> Tensor:
    """Return a mask of the rows whose own rating or quantity is a dislike."""
    negative = torch.zeros(len(rows), dtype=torch.bool)
    if rows.feedback is not None:
        least = rows.feedback.min_rating or 0.0  # for ratings, or without them for quantities
        for column in (rows.values, rows.quantities):
            if column is not None:
                negative |= column < least
                least = 0.0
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
