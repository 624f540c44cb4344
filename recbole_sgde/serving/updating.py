"""A fit that knows later rows and items, with no new SVD or learning."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from ..data.appending import appended, revised
from ..data.feedback import counted_rows
from ..data.interactions import Feedback, Interactions
from ..data.log import READ_OPTIONS, read_items
from ..data.reader import ReadOptions, Source, read_interactions
from ..data.summary import Growth
from ..errors import EmptyTable, UnknownName
from ..scorers.popularity import recent_popularity
from .saved import Fitted


def updated(fitted: Fitted, data: Source | None, options: Mapping[str, Any]) -> Fitted:
    """Do the work of `Recommender.update`, which describes the arguments."""
    if unknown := options.keys() - {*READ_OPTIONS, "items", "items_options"}:
        raise UnknownName("option of update", min(unknown), [*READ_OPTIONS, "items_options"])
    options, scorer = {**fitted.reading, **options}, fitted.scorer
    log = old = replace(fitted.seen, feedback=fitted.seen.feedback or Feedback())
    reading = ReadOptions(**{key: options[key] for key in options.keys() & READ_OPTIONS})
    with suppress(EmptyTable):  # a quiet day
        if data is not None:
            later = read_interactions(data, reading, keep="all")[0]
            times = None if later.times is None else later.times * fitted.time_unit
            log = appended(log, replace(later, times=times))
    with suppress(EmptyTable):
        if options.get("items") is not None:
            column = fitted.summary.columns["item"] if fitted.summary else None
            given = read_items(options, column, log.item_ids[1:])
            log = replace(log, catalogue=revised(log.catalogue, given))
            log = log.with_items(given.ids) if scorer.reads_attributes else log
    if len(log) == len(old) and log.catalogue == old.catalogue:
        return fitted

    if len(log) == len(old) and not scorer.reads_attributes:  # only rules and titles change
        rows, seen = (replace(part, catalogue=log.catalogue) for part in (fitted.rows, fitted.seen))
        return replace(fitted, rows=rows, seen=seen, checksum=None)

    rows = log if scorer.reads_events else counted_rows(log, repeats=False)
    return replace(
        fitted,
        scorer=scorer.updated(rows, fitted.rows),
        rows=rows,
        seen=log,
        trending=recent_popularity(counted_rows(log, fitted.repeats)).to(scorer.graph.device),
        growth=_growth(fitted.growth or Growth(len(old)), old, log),
        checksum=None,
    )


def _growth(before: Growth, old: Interactions, log: Interactions) -> Growth:
    def count(codes: torch.Tensor) -> int:
        return int(codes.bincount().count_nonzero())

    return replace(
        before,
        rows=before.rows + len(log) - len(old),
        users=before.users + count(log.users) - count(old.users),
        items=before.items + log.shape[1] - old.shape[1],
    )
