"""Sums and look-ups by id within each row, in a time that does not depend on the number of ids."""

import torch
from torch import Tensor

from ..linalg.dense import chunk_size

_MAX_WIDTH = (1 << 15) - 1  # of the rows that are summed or ranked
_TABLE_ENTRIES = 1 << 19  # a table is reused for a few rows at a time, and stays in cache


def largest(keys: Tensor, k: int) -> Tensor:
    """Return `keys.topk(k).values` of integers. The argument may be overwritten."""
    if not keys.is_cpu:
        return keys.topk(min(k, keys.shape[1])).values
    array = keys.numpy()  # NumPy's kernels are several times as fast as torch's
    if k < array.shape[1]:
        array.partition(-k)
    array[:, -k:].sort()
    return keys[:, -k:].flip(1)


def top_columns(scores: Tensor, k: int) -> Tensor:
    """Return the columns of each row's k highest scores, none negative, compared to 0.4%.

    Ties go to the earlier column, so padding a row never changes its answer.
    """
    stop = _MAX_WIDTH - scores.shape[1]
    columns = torch.arange(_MAX_WIDTH, stop, -1, dtype=torch.int32, device=scores.device)
    keys = (scores.view(torch.int32) & ~_MAX_WIDTH).bitwise_or_(columns)
    return (_MAX_WIDTH - (largest(keys, k) & _MAX_WIDTH)).long()


def sum_by_id(ids: Tensor, values: Tensor, banned: Tensor, n_ids: int) -> Tensor:
    """Return each id's sum in one of the columns where a row has it, and zero in the others.

    Args:
        ids, values: (rows, width).
        banned: (rows, any) ids whose sum is zero.
        n_ids: More than any id.
    """
    n_rows, width = ids.shape
    columns = torch.arange(width, dtype=torch.int16, device=ids.device)
    slots = torch.empty_like(ids, dtype=torch.int16)
    table = slots.new_empty(_table_rows(ids, n_ids), n_ids)  # only what was written is read
    for start in range(0, n_rows, len(table)):
        rows = slice(start, start + len(table))
        some = ids[rows]
        part = table[: len(some)].scatter_(1, some, columns.expand_as(some))
        torch.gather(part.scatter_(1, banned[rows], width), 1, some, out=slots[rows])
    return values.new_zeros(n_rows, width + 1).scatter_add_(1, slots.long(), values)[:, :width]


def look_up(keys: Tensor, values: Tensor, ids: Tensor, n_ids: int) -> Tensor:
    """Return, for (rows, width) ids, the value of that key in the same row, or else 0."""
    found = torch.empty_like(ids, dtype=values.dtype)
    table = found.new_zeros(_table_rows(ids, n_ids), n_ids)
    for start in range(0, len(ids), len(table)):
        rows = slice(start, start + len(table))
        some = keys[rows]
        part = table[: len(some)].scatter_(1, some, values[rows])
        torch.gather(part, 1, ids[rows], out=found[rows])
        part.scatter_(1, some, 0)
    return found


def _table_rows(ids: Tensor, n_ids: int) -> int:
    return max(1, min(len(ids), chunk_size(_TABLE_ENTRIES, ids.device) // n_ids))
