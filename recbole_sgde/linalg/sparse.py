"""A compressed sparse row matrix that runs the same on the CPU and on CUDA."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy  # it loads scipy.sparse on first use
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from .sorting import ascending, stable_order

_MAPPED_FROM = 1 << 25  # bytes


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
        keys = columns.long().add(rows, alpha=1 << 32)
        if values is None:
            keys, values = ascending(keys), torch.ones(len(keys), device=keys.device)
        else:
            keys, order = keys.sort(stable=True)
            values = values[order]
        is_last = pad(keys[1:] != keys[:-1], (0, 1), value=True)
        if not is_last.all():
            keys, values = keys[is_last], values[is_last]
        indptr = torch.searchsorted(keys, torch.arange(shape[0] + 1, device=keys.device) << 32)
        return cls(indptr, keys.bitwise_and_((1 << 32) - 1), values, shape[1])

    @classmethod
    def from_scipy(cls, matrix: scipy.sparse.spmatrix, device: torch.device | str = "cpu") -> Csr:
        """A float32 copy of the non-zero entries."""
        tidy = scipy.sparse.csr_matrix(matrix, dtype="float32", copy=True)
        tidy.sum_duplicates()
        tidy.eliminate_zeros()
        return cls.view_of(tidy, device)

    @classmethod
    def view_of(cls, matrix: scipy.sparse.csr_matrix, device: torch.device | str) -> Csr:
        """The entries in the order in which SciPy has them."""
        arrays = (matrix.indptr, matrix.indices, matrix.data)
        indptr, indices, values = (torch.from_numpy(array).to(device) for array in arrays)
        return cls(indptr.long(), indices.long(), values, matrix.shape[1])

    def to_scipy(self) -> scipy.sparse.csr_matrix:
        arrays = (array.cpu().numpy() for array in (self.values, self.indices, self.indptr))
        return scipy.sparse.csr_matrix(tuple(arrays), self.shape)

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
        order = stable_order(self.indices)
        indptr = offsets(self.indices.bincount(minlength=self.n_columns))
        return Csr(indptr, self.rows[order], self.values[order], self.shape[0])

    def __matmul__(self, dense: Tensor) -> Tensor:
        (n_rows, _), dense = self.shape, dense.contiguous()
        row_bytes = dense.shape[1] * dense.itemsize
        if n_rows * row_bytes < _MAPPED_FROM or not dense.is_cpu or dense.requires_grad:
            return self._times(dense)
        # torch would map this result afresh in small pages, which costs as much as filling it.
        # NumPy asks for huge ones.
        product = torch.from_numpy(np.empty((n_rows, dense.shape[1]), dense.numpy().dtype))
        step = max(1, _MAPPED_FROM // 8 // row_bytes)
        for at in range(0, n_rows, step):
            product[at : at + step] = self.row_range(at, at + step)._times(dense)
        return product

    def _times(self, dense: Tensor) -> Tensor:
        # A weighted bag of rows is a sparse product. On the CPU it beats torch.sparse severalfold.
        return embedding_bag(
            self.indices,
            dense,
            self.indptr,
            mode="sum",
            per_sample_weights=self.values.to(dense.dtype),
            include_last_offset=True,
        )

    def times_sparse(self, other: Csr) -> Csr:
        """The product. Either factor may repeat a column, and a row's columns are in any order."""
        if self.indices.is_cpu:  # SciPy's kernel needs no sort, and is several times as fast
            return Csr.view_of(self.to_scipy() @ other._as_scipy, self.device)
        terms = other[self.indices]
        sources = terms.rows
        keys, places = terms.indices.add(self.rows[sources], alpha=1 << 32).unique(
            return_inverse=True
        )
        products = terms.values * self.values[sources]
        sums = products.new_zeros(len(keys)).index_add_(0, places, products)
        starts = torch.arange(self.shape[0] + 1, device=self.device) << 32
        return Csr(torch.searchsorted(keys, starts), keys & (1 << 32) - 1, sums, other.n_columns)

    @cached_property
    def _as_scipy(self) -> scipy.sparse.csr_matrix:
        return self.to_scipy()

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

    def thinned(self, most: int) -> Csr:
        """Up to `most` entries of each row, evenly spaced from a start that its columns set."""
        if (self.lengths <= most).all():
            return self
        lengths = self.lengths.clamp(max=most)
        indptr, rows = offsets(lengths), torch.repeat_interleave(lengths)
        slots = torch.arange(len(rows), device=self.device) - indptr[rows]
        shifts = offsets(self.indices)[self.indptr].diff() % self.lengths.clamp(min=1)
        entries = self.indptr[rows] + (slots * self.lengths[rows] + shifts[rows]) // lengths[rows]
        return Csr(indptr, self.indices[entries], self.values[entries], self.n_columns)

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
        wanted = columns.add(rows, alpha=self.n_columns)
        return self._keys.take(torch.searchsorted(self._keys, wanted)) == wanted

    @cached_property
    def _keys(self) -> Tensor:
        return pad(self.indices.add(self.rows, alpha=self.n_columns), (0, 1), value=1 << 62)
