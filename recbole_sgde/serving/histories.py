"""The histories of people whom a fit does not know, in its item codes."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..data.interactions import Interactions
from .ids import IdIndex, sample

_ANONYMOUS = "[one session]"


def read_histories(
    history: Any, items: IdIndex, options: Mapping[str, Any]
) -> tuple[Interactions, np.ndarray | None]:
    """Read item ids, or a table of sessions, and drop unknown items with a warning.

    Returns:
        The rows, with sessions numbered from 0, and the sessions' ids if a column gave them.
    """
    if isinstance(history, os.PathLike) or hasattr(history, "columns") or options:
        table = _read_table(history, options)
        names, codes = items.require_any(table.item_ids[1:], "the history")
        known = torch.from_numpy(codes)[table.items - 1]
        rows = Interactions(table.users - 1, known, table.user_ids[1:], items.texts, table.times)
    else:
        names, codes = items.require_any(history, "the history")
        known = torch.from_numpy(codes)
        rows = Interactions(torch.zeros_like(known), known, np.array([_ANONYMOUS]), items.texts)
    if not codes.all():
        warnings.warn(f"ignored unknown items: {sample(names[codes == 0])}", stacklevel=3)
    rows = rows.take((rows.items > 0) & rows.distinct_mask("first"))
    return rows, None if rows.user_ids[0] == _ANONYMOUS else rows.user_ids


def _read_table(table: Any, options: Mapping[str, Any]) -> Interactions:
    from ..data.reader import ReadOptions, read_interactions, roles

    reading = ReadOptions(**options)
    is_frame = isinstance(table, pd.DataFrame) and reading.user_column is None
    if is_frame and not roles.candidates("user", None, [str(name) for name in table.columns]):
        table = table.assign(user=_ANONYMOUS)
    return read_interactions(table, reading, keep="all")[0]
