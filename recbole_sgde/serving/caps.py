"""`max_per`: lists with at most so many items of one category."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

Lists = tuple[np.ndarray, np.ndarray]
"""As `Ranked`, on the CPU."""

_FIRST_DEPTH, _DEEPER = 4, 16  # times k, and times the depth before
_ITEMS_AT_ONCE = 1 << 20


class Cap(NamedTuple):
    """A list holds at most `most` items with any one tag. `tags` has each item's."""

    most: int
    tags: Sequence[tuple[str, ...]]


def capped(
    rank: Callable[[np.ndarray, int], Lists], n_lists: int, k: int, caps: Sequence[Cap]
) -> Lists:
    """Return each list's best k items, skipping those that would pass a cap.

    Args:
        rank: From some lists' numbers and a length, those lists without caps.
        n_lists, k: The shape of the result.
        caps: At least one.
    """
    scores, items = np.full((n_lists, k), -math.inf, np.float32), np.full((n_lists, k), -1)
    short, depth, n_items = np.arange(n_lists), _FIRST_DEPTH * k, len(caps[0].tags)
    while len(short):
        depth, unfinished = min(depth, n_items), []
        for rows in np.array_split(
            short, min(len(short), 1 + len(short) * depth // _ITEMS_AT_ONCE)
        ):
            long_scores, long_items = rank(rows, depth)
            places = np.array([_within(own, k, caps) for own in long_items.tolist()])
            scores[rows] = np.take_along_axis(long_scores, places, axis=1)
            items[rows] = np.where(places < 0, -1, np.take_along_axis(long_items, places, axis=1))
            unfinished.append(rows[(places[:, -1] < 0) & (long_items[:, -1] > 0)])
        short, depth = np.concatenate(unfinished), depth * _DEEPER
    return scores, items


def _within(items: list[int], k: int, caps: Sequence[Cap]) -> list[int]:
    """Return the places of the first k items that the caps admit, padded with -1."""
    places: list[int] = []
    tallies: list[tuple[int, Sequence[tuple[str, ...]], dict[str, int], set[str]]]
    tallies = [(most, tags, {}, set()) for most, tags in caps]
    for place, item in enumerate(items):
        if item < 0 or len(places) == k:
            break
        for _, tags, _, full in tallies:
            if not full.isdisjoint(tags[item]):
                break
        else:
            places.append(place)
            for most, tags, counts, full in tallies:
                for tag in tags[item]:
                    counts[tag] = count = counts.get(tag, 0) + 1
                    if count == most:
                        full.add(tag)
    return places + [-1] * (k - len(places))
