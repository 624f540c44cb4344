"""The processes that share one fit. User u belongs to process u % size."""

from dataclasses import dataclass
from typing import TypeVar

import torch.distributed
from torch import Tensor

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    """With one process, every exchange returns its argument."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @property
    def share(self) -> slice:
        """This process's rows of an array with a row for each user."""
        return slice(self.rank, None, self.size)

    def owns(self, users: Tensor) -> Tensor:
        return users % self.size == self.rank

    def local(self, users: Tensor) -> Tensor:
        """The rows at which this process keeps users that it owns."""
        return users if self.size == 1 else users // self.size

    def sum(self, part: Tensor) -> Tensor:
        """Every process's `part` added up, in place."""
        if self.size > 1:
            torch.distributed.all_reduce(part)
        return part

    def agree(self, value: Tensor) -> Tensor:
        """The leader's value, so that rounding on unlike machines cannot part their ways."""
        if self.size > 1:
            value = value.contiguous()
            torch.distributed.broadcast(value, 0)
        return value

    def gather(self, part: T) -> list[T]:
        """Every process's `part`, in order of rank."""
        parts = [part] * self.size
        if self.size > 1:
            torch.distributed.all_gather_object(parts, part)
        return parts


SOLO = Team()
