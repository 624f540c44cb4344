"""A compressed sparse row matrix that runs the same on the CPU and on CUDA."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad


def offsets(lengths: Tensor) -> Tensor:
    """Where each of consecutive runs starts, and where the last one ends."""
    return pad(lengths.cumsum(0), (1, 0))


@dataclass(frozen=True, eq=False)
class Csr:
    """Row r holds `values[indptr[r]:indptr[r + 1]]` in ascending, distinct columns `indices`."""

    indptr: Tensor
    indices: Tensor
    values: Tensor
    n_columns: int

    @classmethod
    def from_pairs(
        cls, rows: Tensor, columns: Tensor, shape: tuple[int, int], values: Tensor | None = None
    ) -> Csr:
        """Entries are 1 unless `values` is given. A repeated pair keeps its last value."""
        keys, order = (rows * shape[1] + columns).sort(stable=True)
        is_last = torch.ones_like(keys, dtype=torch.bool)
        is_last[:-1] = keys[1:] != keys[:-1]
        if not is_last.all():
            order, rows = order[is_last], keys[is_last] // shape[1]
        kept = torch.ones(len(order), device=rows.device) if values is None else values[order]
        return cls(offsets(rows.bincount(minlength=shape[0])), columns[order], kept, shape[1])

    @classmethod
    def from_scipy(cls, matrix: scipy.sparse.spmatrix, device: torch.device | str = "cpu") -> Csr:
        """A float32 copy of the non-zero entries."""
        tidy = scipy.sparse.csr_matrix(matrix, dtype="float32", copy=True)
        tidy.sum_duplicates()
        tidy.eliminate_zeros()
        indptr, indices, values = (
            torch.from_numpy(array).to(device) for array in (tidy.indptr, tidy.indices, tidy.data)
        )
        return cls(indptr.long(), indices.long(), values, tidy.shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return self.indptr.shape[0] - 1, self.n_columns

    @property
    def nnz(self) -> int:
        return self.indices.shape[0]

    @property
    def device(self) -> torch.device:
        return self.indices.device

    @cached_property
    def lengths(self) -> Tensor:
        """The number of entries in each row."""
        return self.indptr[1:] - self.indptr[:-1]

    @property
    def rows(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.lengths, output_size=self.nnz)

    @cached_property
    def T(self) -> Csr:
        order = self.indices.int().argsort(stable=True)
        indptr = offsets(self.indices.bincount(minlength=self.n_columns))
        return Csr(indptr, self.rows[order], self.values[order], self.shape[0])

    def __matmul__(self, dense: Tensor) -> Tensor:
        # A weighted bag of rows is a sparse product. On the CPU it beats torch.sparse severalfold.
        return embedding_bag(
            self.indices,
            dense.contiguous(),
            self.indptr,
            mode="sum",
            per_sample_weights=self.values.to(dense.dtype),
            include_last_offset=True,
        )

    def __getitem__(self, rows: Tensor) -> Csr:
        """The given rows, in the given order."""
        if rows.shape[0] == 1:
            return self.row_range(start := int(rows), start + 1)
        lengths = self.lengths[rows]
        indptr = offsets(lengths)
        entries = (self.indptr[rows] - indptr[:-1]).repeat_interleave(lengths)
        entries += torch.arange(entries.shape[0], device=self.device)
        return Csr(indptr, self.indices[entries], self.values[entries], self.n_columns)

    def row_range(self, start: int, stop: int) -> Csr:
        """Consecutive rows, without a copy."""
        if start == 0 and stop >= self.shape[0]:
            return self
        indptr = self.indptr[start : stop + 1]
        first, last = int(indptr[0]), int(indptr[-1])
        return Csr(
            indptr - first, self.indices[first:last], self.values[first:last], self.n_columns
        )

    def where(self, keep: Tensor) -> Csr:
        """Only the entries that a mask keeps."""
        indptr = offsets(keep)[self.indptr]
        return Csr(indptr, self.indices[keep], self.values[keep], self.n_columns)

    def only_columns(self, keep: Tensor) -> Csr:
        """Only the columns that a mask keeps, renumbered from 0."""
        kept = self.where(keep[self.indices])
        return replace(kept, indices=(keep.cumsum(0) - 1)[kept.indices], n_columns=int(keep.sum()))

    def with_values(self, values: Tensor) -> Csr:
        return replace(self, values=values)

    def scaled(self, by_row: Tensor, by_column: Tensor) -> Csr:
        return self.with_values(self.values * by_row[self.rows] * by_column[self.indices])

    def row_sums(self) -> Tensor:
        return (self @ self.values.new_ones(self.n_columns, 1)).squeeze(1)

    def column_sums(self) -> Tensor:
        return self.indices.bincount(self.values.double(), minlength=self.n_columns).float()

    def contains(self, rows: Tensor, columns: Tensor) -> Tensor:
        """Whether each (row, column) pair holds an entry. The arguments broadcast."""
        keys = pad(self.rows * self.n_columns + self.indices, (0, 1), value=-1)
        wanted = rows * self.n_columns + columns
        return keys[torch.searchsorted(keys[:-1], wanted)] == wanted
