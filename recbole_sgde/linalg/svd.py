"""The top-K singular value decomposition of a sparse matrix."""

from __future__ import annotations

from typing import NamedTuple

import scipy  # it loads scipy.sparse on first use
import torch
from torch import Tensor

from ..distributed.group import SINGLE_PROCESS, ProcessGroup
from .eigen import block_width, top_eigenpairs
from .memory import require_memory
from .sparse import Csr

TOLERANCE = 1e-4
_STRIDE = 16
_NULL = 1e-6  # singular values below this share of the largest are rounding error


class Factors(NamedTuple):
    """`matrix` is close to `u @ diag(s) @ v.T`."""

    u: Tensor
    s: Tensor
    v: Tensor


def truncated_svd(
    matrix: scipy.sparse.spmatrix,
    k: int,
    *,
    device: torch.device | str | None = None,
    seed: int = 0,
    tolerance: float = TOLERANCE,
) -> Factors:
    """Return the k largest singular triplets of a SciPy sparse matrix, as float32 tensors.

    Args:
        matrix: (rows, columns).
        k: It is capped at the smaller dimension.
        device: By default the GPU, when there is one.
        seed: Of the random start.
        tolerance: Each triplet's residual is at most this times its singular value.

    Returns:
        `u` (rows, k) and `v` (columns, k), both with orthonormal columns, and `s` (k,), which
        descends and is zero past the rank.

    >>> u, s, v = truncated_svd(scipy.sparse.diags([1.0, 3.0, 2.0]), k=2)
    >>> s.tolist()
    [3.0, 2.0]
    """
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    if not 0 < tolerance < 1:
        raise ValueError(f"tolerance must lie between 0 and 1, not {tolerance}")
    sparse = Csr.from_scipy(matrix, device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if not sparse.values.isfinite().all():
        raise ValueError("the matrix holds NaN or infinite values")
    return completed(factorise(sparse, min(k, *sparse.shape), seed, tolerance))


def factorise(
    matrix: Csr,
    k: int,
    seed: int,
    tolerance: float = TOLERANCE,
    group: ProcessGroup = SINGLE_PROCESS,
) -> Factors:
    """Return exactly k triplets, all zero past the rank. Each process passes its own rows."""
    (n_rows, n_columns), device = matrix.shape, matrix.device
    used_rows = interleave_rows(matrix.lengths > 0)
    used_columns = interleave_rows(
        group.all_reduce(matrix.indices.bincount(minlength=n_columns)) > 0
    )
    require_memory(
        svd_bytes(n_rows, n_columns, k), device, f"an SVD with {k} components", "ask for fewer"
    )
    factors = Factors(*(torch.zeros(*n, k, device=device) for n in ((n_rows,), (), (n_columns,))))
    if not len(used_columns):
        return factors

    # Entries near 1 keep their squares inside float32's range.
    scale = max(group.all_gather_object(float(matrix.values.abs().max()) if matrix.nnz else 0.0))
    renumbered = used_columns.new_zeros(n_columns)
    renumbered[used_columns] = torch.arange(len(used_columns), device=device)
    tall = matrix[used_rows]  # its rows' columns lose their order, which products do not need
    tall = Csr(tall.indptr, renumbered[tall.indices], tall.values / scale, len(used_columns))
    wide = tall.T
    flipped = group.size == 1 and tall.shape[0] < tall.shape[1]
    if flipped:
        tall, wide = wide, tall

    squares, short_side = top_eigenpairs(
        lambda piece: group.reduce_scatter(wide @ (tall @ group.all_gather(piece, tall.n_columns))),
        tall.n_columns,
        min(k, tall.n_columns),
        torch.Generator(device).manual_seed(seed + group.rank),
        tolerance,
        group,
    )
    rank = int((squares > _NULL**2 * squares[0]).sum())
    s, short_side = squares[:rank].sqrt(), group.all_gather(short_side[:, :rank], tall.n_columns)
    # A fixed sign makes the result independent of the random start.
    signs = torch.where(short_side.amax(0) >= -short_side.amin(0), 1.0, -1.0)
    short_side = short_side * signs
    long_side = (tall @ short_side).div_(s)
    u, v = (short_side, long_side) if flipped else (long_side, short_side)
    factors.u[used_rows, :rank], factors.v[used_columns, :rank] = u.float(), v.float()
    factors.s[:rank] = s * scale
    return factors


def interleave_rows(used: Tensor) -> Tensor:
    """Return the rows that a mask picks, in strides."""
    # Threads share rows evenly, and the rows with the most entries tend to come first.
    rows = used.nonzero().squeeze(1)
    return torch.cat([rows[start::_STRIDE] for start in range(_STRIDE)])


def svd_bytes(n_rows: int, n_columns: int, k: int) -> int:
    """Return about the most memory that `factorise` takes."""
    short, width = min(n_rows, n_columns), block_width(k)
    solver = 5 * 8 * short**2 if short <= 3 * width else 4 * 4 * short * width + 8 * 8 * width**2
    return max(solver, 2 * 4 * (n_rows + n_columns) * k)


def completed(factors: Factors) -> Factors:
    """Return the factors, with an orthonormal complement for the zero columns past the rank."""
    rank = int(factors.s.count_nonzero())
    if rank < len(factors.s):
        for vectors in (factors.u, factors.v):
            vectors[:, rank:] = torch.linalg.qr(vectors).Q[:, rank:]
    return factors
