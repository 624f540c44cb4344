"""Overlapping parts of a large graph, so that the work for one user has a bound."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..linalg.dense import dot_rows
from ..linalg.sampling import pick
from ..linalg.sparse import Csr

MAX_EDGES = 1_500_000
MAX_ITEMS = 50_000
_OVERLAP = 3  # a region holds about this many times the users who are at home in it
_SAMPLE = 50_000


def region_count(graph: Csr) -> int:
    """One, unless the graph is larger than a region may be."""
    load = max(graph.nnz / MAX_EDGES, int(graph.T.lengths.count_nonzero()) / MAX_ITEMS)
    return 1 if load <= 1 else math.ceil(_OVERLAP * load)


def centres(tastes: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Spherical k-means on a sample of users' unit vectors."""
    sample = pick(tastes, min(_SAMPLE, len(tastes)), generator)
    found = pick(sample, count, generator)
    for _ in range(8):
        found = normalize(torch.zeros_like(found).index_add_(0, homes(sample, found), sample))
    return found


def homes(tastes: Tensor, centres: Tensor) -> Tensor:
    return torch.cat([dot_rows(part, centres).argmax(1) for part in tastes.split(_SAMPLE)])


def region(matrix: Csr, closeness: Tensor) -> tuple[Csr, Tensor]:
    """The closest users' rows over the items they use most, and a mask of those items."""
    users = closeness.argsort(descending=True, stable=True)
    within = matrix.lengths[users].cumsum(0) <= MAX_EDGES
    rows = matrix[users[within].sort().values]
    uses = rows.indices.bincount(minlength=matrix.n_columns)
    items = torch.zeros_like(uses, dtype=torch.bool)
    items[uses.argsort(descending=True, stable=True)[:MAX_ITEMS]] = True
    items &= uses > 0
    return rows.only_columns(items), items
