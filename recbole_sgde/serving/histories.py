"""The histories of people whom a fit does not know, in its item codes."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..data.interactions import Feedback, Interactions
from ..errors import UnknownName
from .ids import IdIndex, sample
from .rules import ListOptions

_ANONYMOUS = "[one session]"


def read_histories(
    history: Any, fitted: Interactions, items: IdIndex, time_unit: float, options: Mapping[str, Any]
) -> tuple[Interactions, np.ndarray | None]:
    """Read item ids, or a table of sessions, and drop unknown items with a warning.

    Args:
        history, options: As for `Recommender.recommend_for`.
        fitted, items: The fit's rows and items.
        time_unit: How many of the fit's units of time make a second.

    Returns:
        The rows, with sessions numbered from 0, and the sessions' ids if a column gave them.
    """
    if isinstance(history, pd.DataFrame) and history.empty:
        history, options = [], {}
    if isinstance(history, os.PathLike) or hasattr(history, "columns") or options:
        table = _read_table(history, options)
        names, codes = items.require_any(table.item_ids[1:], "the history")
        known = torch.from_numpy(codes)[table.items - 1]
        times = None if table.times is None else table.times * time_unit
        rows = replace(
            table.with_event_names(fitted.event_names),
            users=table.users - 1,
            items=known,
            user_ids=table.user_ids[1:],
            item_ids=items.texts,
            times=times,
            feedback=fitted.feedback or Feedback(),
        )
    else:
        names, codes = items.require_any(history, "the history")
        known = torch.from_numpy(codes)
        rows = Interactions(torch.zeros_like(known), known, np.array([_ANONYMOUS]), items.texts)
    if not codes.all():
        warnings.warn(f"ignored unknown items: {sample(names[codes == 0])}", stacklevel=3)
    rows = rows.take(rows.items > 0)
    return rows, None if rows.user_ids[0] == _ANONYMOUS else rows.user_ids


def some_sessions(histories: Interactions, numbers: np.ndarray) -> Interactions:
    """Return the rows of some sessions, numbered from 0 in that order."""
    if len(numbers) == histories.shape[0]:
        return histories
    new_numbers = torch.full((histories.shape[0],), -1)
    new_numbers[numbers] = torch.arange(len(numbers))
    rows = replace(
        histories, users=new_numbers[histories.users], user_ids=histories.user_ids[numbers]
    )
    return rows.take(rows.users >= 0)


def _read_table(table: Any, options: Mapping[str, Any]) -> Interactions:
    from ..data.reader import ReadOptions, read_interactions, roles

    if unknown := options.keys() - ReadOptions.__annotations__:
        raise UnknownName(
            "argument", min(unknown), ReadOptions.__annotations__ | ListOptions.__annotations__
        )
    reading = ReadOptions(**options)
    is_frame = isinstance(table, pd.DataFrame) and reading.user_column is None
    if is_frame and not roles.candidates("user", None, [str(name) for name in table.columns]):
        table = table.assign(user=_ANONYMOUS)
    return read_interactions(table, reading, keep="all")[0]
