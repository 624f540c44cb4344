"""A users x items graph of which each process holds its own users' rows."""

from functools import cached_property

import torch
from torch import Tensor

from ..data.interactions import Interactions
from ..linalg.graph import normalised
from ..linalg.sampling import walk_among_some
from ..linalg.svd import Factors, factorise
from .group import current_group


class ShardedGraph:
    """Answers questions about the whole graph. With one process, `local` is all of it.

    Args:
        rows: Every user's rows, the same in all processes.
        device: Where the graph is kept.
        weights: (rows,) edge weights, or None for a binary graph.
    """

    def __init__(self, rows: Interactions, device: torch.device, weights: Tensor | None) -> None:
        self.group = current_group()
        self.group.require_same({"their data": rows.fingerprint})
        self.local = rows.shard(self.group.rank, self.group.size).to_csr(device, weights)

    @cached_property
    def item_degrees(self) -> Tensor:
        """(items,) sums of edge weights."""
        return self.group.all_reduce(self.local.column_sums())

    @cached_property
    def n_edges(self) -> int:
        return sum(self.group.all_gather_object(self.local.nnz))

    @cached_property
    def n_active_users(self) -> int:
        return sum(self.group.all_gather_object(int(self.local.lengths.count_nonzero())))

    def svd(self, alpha: float, k: int, seed: int, tolerance: float) -> Factors:
        """Return the normalised graph's top k singular triplets. `u` has this process's users."""
        return factorise(normalised(self.local, alpha, self.group), k, seed, tolerance, self.group)

    def walk_from_users(self, users: Tensor, n_hops: int, generator: torch.Generator) -> Tensor:
        """Return where random walks end. They stay among this process's users."""
        return walk_among_some(self.local, users, n_hops, generator, self.group.size)
