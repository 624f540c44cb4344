"""A log of events and its catalogue, read as a fit needs them."""

from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from typing import Any

from ..errors import EmptyTable, UnknownName
from .catalogue import Catalogue
from .feedback import feedback_for, likes, merge_pairs, negative_rows
from .interactions import Interactions
from .reader import ReadOptions, Source, read_catalogue, read_interactions
from .summary import Summary

READ_OPTIONS = [field.name for field in fields(ReadOptions)]
LOG_OPTIONS = [*READ_OPTIONS, "items", "items_options", "min_rating", "success_event"]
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
    reading = ReadOptions(**{key: options[key] for key in READ_OPTIONS if key in options})
    log, summary = read_interactions(data, reading, keep="all")
    feedback = feedback_for(log, options.get("min_rating"), options.get("success_event"))
    log = replace(log, feedback=feedback)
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
    catalogue = read_items(options, summary.columns["item"], log.item_ids[1:])
    log = replace(log, catalogue=catalogue)
    n_listed, n_shared = len(catalogue.ids) - 1, int(log.described_items().sum())
    if not n_shared:
        raise ValueError(
            f"the catalogue's ids, such as {catalogue.ids[1][:60]!r}, are none of the log's, such "
            f"as {log.item_ids[1][:60]!r}: name their column as item_column in items_options"
        )
    counts = {"items": n_listed, "new": n_listed - n_shared, "missing": summary.items - n_shared}
    if with_new_items:
        log = log.with_items(catalogue.ids)
    return log, replace(summary, catalogue=counts)


def read_items(
    options: Mapping[str, Any], log_column: str | None, log_ids: Collection[str]
) -> Catalogue:
    """Return the catalogue that `options` give, for a log with that item column and those ids."""
    own = options.get("items_options") or {}
    if not isinstance(own, Mapping):
        raise ValueError(f"items_options reads like {{encoding: cp1252}}, not {own!r}")
    if unknown := own.keys() - READ_OPTIONS:
        raise UnknownName("key of items_options", min(unknown), READ_OPTIONS)
    reading = ReadOptions(**{"encoding": options.get("encoding"), **own})
    try:
        return read_catalogue(options["items"], reading, log_column, log_ids)
    except EmptyTable as error:
        raise EmptyTable(f"the catalogue: {error}") from None
    except ValueError as error:
        raise ValueError(f"the catalogue, whose options go in items_options: {error}") from None
