"""Short lists of each item's strongest neighbours."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..linalg.dense import chunk_size
from ..linalg.sorting import ascending, stable_order
from ..linalg.sparse import Csr, offsets
from .histories import Histories

Table = tuple[Tensor, Tensor]
"""(rows, width) int32 ids and their weights, strongest first and padded with 0."""

_PAIRS_AT_ONCE = 1 << 20
_ROWS_AT_ONCE = 1 << 12  # their numbers must fit in a sort key
_ITEMS_A_USER, _USERS_AN_ITEM = 256, 1024  # pairs grow as the square of a history
_EVENTS_AN_ITEM = 4096


def leading(matrix: Csr, width: int) -> Table:
    """Return the first `width` entries of each row."""
    places = torch.arange(width, device=matrix.device)
    entries = (matrix.indptr[:-1, None] + places + 1).mul_(places < matrix.lengths[:, None])
    return pad(matrix.indices.int(), (1, 0)).take(entries), pad(matrix.values, (1, 0)).take(entries)


def strongest(matrix: Csr, width: int) -> Table:
    """Return the highest entries of each of at most 4,096 rows. None may be negative."""
    # One sort of row (12 bits), falling value (its leading 20) and column (31).
    falling = (0x7FFFFFFF - matrix.values.view(torch.int32)) >> 11
    keys = matrix.indices.add(falling, alpha=1 << 31).add_(matrix.rows, alpha=1 << 51)
    places = torch.arange(width, device=matrix.device)
    present = places < matrix.lengths[:, None]
    keys = pad(ascending(keys), (0, 1)).take((matrix.indptr[:-1, None] + places).mul_(present))
    values = ((0xFFFFF - (keys >> 31 & 0xFFFFF)) << 11).int().mul_(present).view(torch.float32)
    return (keys & 0x7FFFFFFF).int() * (values > 0), values


def co_occurrences(graph: Csr, width: int) -> Table:
    """Return the items that share most users with each item, by a damped cosine."""
    item_scale = (graph.T.lengths + 5) ** -0.5
    thinned = graph.thinned(_ITEMS_A_USER)
    by_user = thinned.scaled((graph.lengths + 1.0) ** -0.25, item_scale)
    users = thinned.T.thinned(_USERS_AN_ITEM)
    scale = item_scale * graph.T.lengths / users.lengths.clamp(min=1)
    by_item = users.with_values(users.values * scale[users.rows])
    pairs = offsets(by_user.lengths[by_item.indices])[by_item.indptr].diff()
    return _by_blocks(lambda *rows: by_item.row_range(*rows).times_sparse(by_user), pairs, width)


def transitions(
    histories: Histories, degrees: Tensor, reach: int, power: float, width: int
) -> Table:
    """Return the liked items that follow each item within `reach` places.

    A pair counts its distance to the power `-power`, and popular items are damped.
    """
    items, device = histories.items, degrees.device
    counts, liked = items.bincount(minlength=len(degrees)), histories.extras.get("liked")
    owners = pad(torch.repeat_interleave(histories.lengths), (1, 0), value=-1)
    events = Csr(offsets(counts), stable_order(items), histories.times, len(items))
    events = events.thinned(_EVENTS_AN_ITEM)
    distances = torch.arange(1, reach + 1, device=device)
    gains = distances**-power
    row_scale = (counts + 3) ** -0.6 * counts / events.lengths.clamp(min=1)
    numbers = torch.arange(len(degrees) + 1, device=device)
    columns = Csr(numbers, numbers[:-1], (degrees + 3) ** -0.3, len(degrees))

    def block(start: int, stop: int) -> Csr:
        own = events.row_range(start, stop)
        others = (own.indices[:, None] - distances).clamp_(min=0)  # histories are newest first
        weights = gains * row_scale[start:stop][own.rows, None]
        weights *= owners.take(others) == owners[own.indices, None]
        if liked is not None:
            weights *= liked.take(others)
        pairs = Csr(own.indptr * reach, items.take(others).view(-1), weights.view(-1), len(degrees))
        return pairs.times_sparse(columns)  # the product also sums repeated pairs

    return _by_blocks(block, events.lengths * reach, width)


def _by_blocks(block: Callable[[int, int], Csr], pairs: Tensor, width: int) -> Table:
    """Return the strongest entries off the diagonal, from blocks of about equally many pairs."""
    at_once = chunk_size(_PAIRS_AT_ONCE, pairs.device)
    work = pairs.clamp(min=at_once // _ROWS_AT_ONCE).cumsum(0) // at_once
    ends = [0, *(work.diff().nonzero().squeeze(1) + 1).tolist(), len(pairs)]
    ids = torch.empty(len(pairs), width, dtype=torch.int32, device=pairs.device)
    weights = torch.empty_like(ids, dtype=torch.float32)

    def fill(start: int, stop: int) -> None:
        counts = block(start, stop)
        counts.values.masked_fill_(counts.indices == counts.rows + start, 0)
        ids[start:stop], weights[start:stop] = strongest(counts, width)

    # On the CPU, a block's product and its sort each use one thread.
    with ThreadPoolExecutor(torch.get_num_threads() if pairs.is_cpu else 1) as pool:
        list(pool.map(fill, ends[:-1], ends[1:]))
    return ids, weights
