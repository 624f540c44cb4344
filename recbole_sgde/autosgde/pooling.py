"""Sums and look-ups by id within each row, in a time that does not depend on the number of ids."""

from collections.abc import Iterable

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
    for part, own, bans, found in _by_table(table, ids, banned, slots):
        part.scatter_(1, own, columns.expand_as(own))
        torch.gather(part.scatter_(1, bans, width), 1, own, out=found)
    return values.new_zeros(n_rows, width + 1).scatter_add_(1, slots.long(), values)[:, :width]


def look_up(keys: Tensor, values: Tensor, ids: Tensor, n_ids: int) -> Tensor:
    """Return, for (rows, width) ids, the value of that key in the same row, or else 0."""
    found = torch.empty_like(ids, dtype=values.dtype)
    table = found.new_zeros(_table_rows(ids, n_ids), n_ids)
    for part, own, given, wanted, answers in _by_table(table, keys, values, ids, found):
        torch.gather(part.scatter_(1, own, given), 1, wanted, out=answers)
        if len(table) < len(ids):
            part.scatter_(1, own, 0)
    return found


def _table_rows(ids: Tensor, n_ids: int) -> int:
    return max(1, min(len(ids), max(4, chunk_size(_TABLE_ENTRIES, ids.device) // n_ids)))


def _by_table(table: Tensor, *arrays: Tensor) -> Iterable[tuple[Tensor, ...]]:
    """Return the table beside as many rows of each array, again and again."""
    if len(table) == len(arrays[0]):
        return [(table, *arrays)]
    chunks = zip(*(array.split(len(table)) for array in arrays), strict=True)
    return ((table[: len(chunk[0])], *chunk) for chunk in chunks)
