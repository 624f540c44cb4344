"""The processes that share one job, and the exchanges among them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import reduce
from typing import TypeVar

import torch.distributed
from torch import Tensor
from torch.distributed import P2POp, batch_isend_irecv, irecv, isend

T = TypeVar("T")


@dataclass(frozen=True)
class ProcessGroup:
    """User u belongs to process u % size. With one process, an exchange returns its argument."""

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def share(self) -> slice:
        """This process's rows of an array with a row for each user."""
        return slice(self.rank, None, self.size)

    def count(self, n_rows: int) -> int:
        """How many of so many rows are this process's, as a share or as a piece."""
        return len(range(n_rows)[self.share])

    def all_reduce(self, term: Tensor) -> Tensor:
        """Every process's `term` added up. It may be overwritten."""
        if self.size > 1:
            term = term.contiguous()
            torch.distributed.all_reduce(term)
        return term

    def piece(self, whole: Tensor) -> Tensor:
        """The run of rows that this process works on, of an array that is not about users."""
        return whole.tensor_split(self.size)[self.rank]

    def reduce_scatter(self, term: Tensor) -> Tensor:
        """This process's piece of every process's `term` added up."""
        if self.size == 1:
            return term
        pieces = term.contiguous().tensor_split(self.size)
        total = pieces[self.rank]
        arrivals = [torch.empty_like(total) for _ in pieces]
        self._swap(pieces, arrivals)
        return reduce(torch.add, (arrivals[peer] for peer in self._peers), total)

    def all_gather(self, piece: Tensor, n_rows: int) -> Tensor:
        """The array of which every process passes its piece."""
        if self.size == 1:
            return piece
        whole = piece.new_empty(n_rows, *piece.shape[1:])
        self._swap([self.piece(whole).copy_(piece)] * self.size, whole.tensor_split(self.size))
        return whole

    def broadcast(self, value: Tensor) -> Tensor:
        """Return the main process's value, so that unlike machines cannot round differently."""
        if self.size > 1:
            value = value.contiguous()
            torch.distributed.broadcast(value, 0)
        return value

    def all_gather_object(self, part: T) -> list[T]:
        """Every process's `part`, in order of rank."""
        parts = [part] * self.size
        if self.size > 1:
            torch.distributed.all_gather_object(parts, part)
        return parts

    def require_same(self, inputs: Mapping[str, object]) -> None:
        """Raise unless all processes have the same inputs: else they would hang, or be wrong."""
        first, *others = self.all_gather_object(dict(inputs))
        for other in others:
            for name in sorted(first.keys() | other.keys(), key=str):
                if first.get(name) != other.get(name):
                    raise ValueError(
                        f"the processes differ in {name}: "
                        "give every machine the same flags and the same copy of each file"
                    )

    @property
    def _peers(self) -> list[int]:
        return [rank for rank in range(self.size) if rank != self.rank]

    def _swap(self, outgoing: Sequence[Tensor], incoming: Sequence[Tensor]) -> None:
        """Send `outgoing[r]` to each other process r, and fill `incoming[r]` from it."""
        transfers = [
            P2POp(move, arrays[peer], peer)
            for peer in self._peers
            for move, arrays in ((irecv, incoming), (isend, outgoing))
            if arrays[peer].numel()
        ]
        for transfer in batch_isend_irecv(transfers) if transfers else ():
            transfer.wait()


SINGLE_PROCESS = ProcessGroup()
_current = ContextVar("process_group", default=SINGLE_PROCESS)


def current_group() -> ProcessGroup:
    """Return the processes that share the present job. Only our commands join any."""
    return _current.get()


@contextmanager
def using_group(group: ProcessGroup) -> Iterator[None]:
    """Make `group` the current one inside the block."""
    token = _current.set(group)
    try:
        yield
    finally:
        _current.reset(token)
