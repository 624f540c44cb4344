"""A log of events and its catalogue, read as a fit needs them."""

import math
from collections.abc import Mapping
from dataclasses import fields, replace
from numbers import Real
from typing import Any

from ..errors import UnknownName
from .feedback import likes, merge_pairs, negative_rows, with_feedback
from .ids import id_text
from .interactions import Feedback, Interactions
from .reader import ReadOptions, Source, read_catalogue, read_interactions
from .summary import Summary

_READ_OPTIONS = [field.name for field in fields(ReadOptions)]
LOG_OPTIONS = [*_READ_OPTIONS, "items", "items_options", "min_rating", "success_event"]
"""The options of `Recommender.fit` that `read_log` takes."""


def read_log(
    data: Source, options: Mapping[str, Any], repeats: bool, with_new_items: bool
) -> tuple[Interactions, Summary]:
    """Return every row of a table, with its catalogue and how to tell likes, and their summary.

    Args:
        data, options: As for `Recommender.fit`. Only `LOG_OPTIONS` are read.
        repeats: Whether a pair's later rows count as rows, or as merged.
        with_new_items: Whether the catalogue's items without a row get codes.
    """
    feedback = _feedback(options.get("min_rating"), options.get("success_event"))
    reading = ReadOptions(**{key: options[key] for key in _READ_OPTIONS if key in options})
    log, summary = read_interactions(data, reading, keep="all")
    log = with_feedback(log, feedback)
    if not len(likes(log)):
        raise ValueError("every pair is a dislike: lower min_rating, or ignore the negative column")
    pairs = merge_pairs(log, "first")[0]
    kept = log if repeats else pairs
    summary = replace(
        summary,
        merged=len(log) - len(kept),
        missing_times=0 if kept.times is None else int(kept.times.isnan().sum()),
        dislikes=int(negative_rows(pairs).sum()),
    )
    if options.get("items") is None:
        return log, summary
    own = {"encoding": reading.encoding, **(options.get("items_options") or {})}
    if unknown := own.keys() - _READ_OPTIONS:
        raise UnknownName("key of items_options", min(unknown), _READ_OPTIONS)
    try:
        catalogue = read_catalogue(options["items"], ReadOptions(**own), summary.columns["item"])
    except ValueError as error:
        hint = " (for the catalogue, such options go in items_options)" * ("--" in str(error))
        raise ValueError(f"{error}{hint}") from None
    log, n_listed = replace(log, catalogue=catalogue), len(catalogue.ids) - 1
    if not (n_shared := int(log.described_items().sum())):
        raise ValueError(
            f"the catalogue's ids, such as {catalogue.ids[1][:60]!r}, are none of the log's, such "
            f"as {log.item_ids[1][:60]!r}: name their column as item_column in items_options"
        )
    counts = {"items": n_listed, "new": n_listed - n_shared, "missing": summary.items - n_shared}
    if with_new_items:
        log = log.with_items(catalogue.ids)
    return log, replace(summary, catalogue=counts)


def _feedback(min_rating: Any, success_event: Any) -> Feedback:
    if min_rating is not None and not (isinstance(min_rating, Real) and math.isfinite(min_rating)):
        raise ValueError(f"min_rating is a number, not {min_rating!r}")
    return Feedback(
        None if min_rating is None else float(min_rating),
        None if success_event is None else id_text(success_event).strip(),
    )
