"""Degree normalisation of a user-item graph, and its spectrum."""

import torch
from torch import Tensor

from ..distributed.group import SINGLE_PROCESS, ProcessGroup
from .eigen import top_eigenpairs
from .sparse import Csr
from .svd import TOLERANCE, factorise


def degree_scale(degrees: Tensor, alpha: float = 0.0) -> Tensor:
    """`(degree + alpha) ** -0.5`, and zero for a node without edges."""
    return torch.where(degrees > 0, (degrees + alpha).rsqrt(), 0.0)


def normalised(graph: Csr, alpha: float = 0.0, group: ProcessGroup = SINGLE_PROCESS) -> Csr:
    """`(D_u + alpha)^-1/2 R (D_i + alpha)^-1/2`."""
    item_degrees = group.all_reduce(graph.column_sums())
    return graph.scaled(degree_scale(graph.row_sums(), alpha), degree_scale(item_degrees, alpha))


def item_spectrum(
    graph: Csr,
    alpha: float,
    k: int,
    seed: int,
    tolerance: float = TOLERANCE,
    group: ProcessGroup = SINGLE_PROCESS,
) -> tuple[Tensor, Tensor]:
    """The normalised graph's top k singular values and (items, k) right singular vectors."""
    _, values, vectors = factorise(normalised(graph, alpha, group), k, seed, tolerance, group)
    return values, vectors


def fold_in(histories: Csr, messages: Tensor, alpha: float = 0.0) -> Tensor:
    """A vector for each history: its items' messages, summed and scaled by its own degree."""
    return (histories @ messages).mul_(degree_scale(histories.row_sums(), alpha)[:, None])


def reciprocal(values: Tensor) -> Tensor:
    """`1 / values`, and zero past the rank."""
    return torch.where(values > 0, 1 / values, 0.0)


def roughest(matrix: Csr, k: int, seed: int) -> tuple[Tensor, Tensor]:
    """The k smallest eigenvalues of `M M^T` and their vectors, for a normalised M.

    Empty rows are left out: their eigenvectors touch no other node.
    """
    values = torch.zeros(k, device=matrix.device)
    vectors = torch.zeros(matrix.shape[0], k, device=matrix.device)
    if k:
        used = (matrix.lengths > 0).nonzero().squeeze(1)
        rows = matrix[used]
        generator = torch.Generator(matrix.device).manual_seed(seed)
        flipped, found = top_eigenpairs(
            lambda block: block - rows @ (rows.T @ block), len(used), k, generator, TOLERANCE
        )
        values, vectors[used] = (1 - flipped.float()).clamp(min=0), found.float()
    return values, vectors
