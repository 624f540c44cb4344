"""What ratings, quantities, counts and kinds of event say of a pair, as numbers from 0 to 1."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ..data.feedback import dislikes, merge_pairs, negative_rows, successes
from ..data.interactions import Interactions
from .quantiles import fit_quantiles, read_quantiles, varies

_MOST_EVENTS = 6
_USUAL = 0.01  # a signal that fewer pairs have, or lack, is too rare to learn from
_POOR, _GOOD = 0.2, 0.75  # the quantiles between which a rating's grade rises from 0 to 1
_LEAST_GAIN = 0.1  # of an event that is no success


def choose_signals(rows: Interactions, device: torch.device) -> dict[str, Tensor]:
    """Return, for each signal that tells some pairs from others, what is needed to read it."""
    merged, pairs = merge_pairs(rows, "first")
    chosen = {}
    for name, column in (("ratings", merged.values), ("quantities", _totals(rows, merged, pairs))):
        if column is not None and varies(column):
            chosen[name] = fit_quantiles(column, ties=0.5)
    if (pairs.bincount() > 1).sum() > _USUAL * len(merged):
        chosen["counts"] = torch.ones(())
    if rows.events is not None:
        kinds = (pairs * len(rows.event_names) + rows.events).unique() % len(rows.event_names)
        shares = kinds.bincount() / len(merged)
        rarer, events = shares.minimum(1 - shares).topk(min(_MOST_EVENTS, len(shares)))
        if rarer[0] > _USUAL:
            chosen["events"] = events[rarer > _USUAL]
    if negative_rows(merged).any():
        chosen["dislikes"] = torch.ones(())
    return {f"signals.{name}": array.to(device) for name, array in chosen.items()}


def pair_signals(
    rows: Interactions, merged: Interactions, pairs: Tensor, index: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Return "signals" (pairs, signals) and "liked" (pairs,), each if the index reads any.

    Args:
        rows: They need not have the columns that the index was built from.
        merged, pairs: What `merge_pairs` makes of them.
        index: It holds the result of `choose_signals`.
    """
    columns = []
    if "signals.ratings" in index:
        grades = _grades(merged, index)
        columns += [grades, 1 - grades]
    if "signals.quantities" in index:
        totals = _totals(rows, merged, pairs)
        columns.append(_shares(totals, index["signals.quantities"], len(merged)).square())
    if "signals.counts" in index:
        columns.append(1 - 1 / pairs.bincount(minlength=len(merged)))
    for event in index["signals.events"].tolist() if "signals.events" in index else ():
        having = pairs[:0] if rows.events is None else pairs[rows.events == event]
        columns.append(torch.zeros(len(merged)).index_fill_(0, having, 1))
    found = {"signals": torch.stack(columns, dim=1)} if columns else {}
    if "signals.dislikes" in index:
        found["liked"] = (~negative_rows(merged)).float()
    return found


def pair_targets(
    hidden: Interactions, index: Mapping[str, Tensor]
) -> tuple[Interactions, Tensor, Tensor | None]:
    """Return one row for each pair, what it is worth to find, and its grade if ratings count."""
    merged, pairs = merge_pairs(hidden, "first")
    gains = torch.full((len(merged),), _LEAST_GAIN).index_fill_(0, pairs[successes(hidden)], 1)
    grades = _grades(merged, index) if hidden.feedback and "signals.ratings" in index else None
    return merged, gains.index_fill_(0, pairs[dislikes(hidden)], 0), grades


def _grades(merged: Interactions, index: Mapping[str, Tensor]) -> Tensor:
    shares = _shares(merged.values, index["signals.ratings"], len(merged))
    return ((shares - _POOR) / (_GOOD - _POOR)).clamp_(0, 1)


def _shares(values: Tensor | None, quantiles: Tensor, count: int) -> Tensor:
    """Return each value's quantile. A missing value is the median."""
    if values is None:
        return torch.full((count,), 0.5)
    return read_quantiles(quantiles.cpu(), values.double()).nan_to_num_(nan=0.5)


def _totals(rows: Interactions, merged: Interactions, pairs: Tensor) -> Tensor | None:
    """Return the sum of each pair's quantities, or NaN if it has none."""
    if rows.quantities is None or merged.quantities is None:
        return None
    return (0 * merged.quantities).index_add_(0, pairs, rows.quantities.nan_to_num())
