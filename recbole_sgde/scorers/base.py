"""What every fitted model can do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Self

from torch import Tensor

from ..data.interactions import Interactions
from ..linalg.sparse import Csr

Ranked = tuple[Tensor, Tensor]
"""(lists, k) scores and items, best first. A short list ends in -inf and -1."""


class Scorer(ABC):
    """A fitted model: arrays that never change, and a function from histories to ranked items.

    Subclasses are frozen dataclasses, so one scorer serves any number of threads. Users and
    items are the codes of the `Interactions` that it was fitted on.
    """

    graph: Csr
    """The users x items matrix that it was fitted on."""

    @abstractmethod
    def rank(
        self, users: Tensor, k: int, exclude: Csr | None = None, allowed: Tensor | None = None
    ) -> Ranked:
        """Rank items for known users.

        Args:
            users: (n,) codes, on the scorer's device.
            k: The length of each list.
            exclude: (n, items), the entries never to return.
            allowed: (items,) mask of the items that may be returned. None allows all.
        """

    @abstractmethod
    def rank_histories(
        self,
        histories: Interactions,
        k: int,
        exclude: Csr | None = None,
        allowed: Tensor | None = None,
    ) -> Ranked:
        """As `rank`, for each user code of `histories`: people known only by their rows."""

    @abstractmethod
    def contributions(self, user: int, item: int) -> Tensor:
        """Return what each entry in the user's row of `graph` adds to the score of `item`."""

    @abstractmethod
    def similarity_vectors(self) -> Tensor:
        """Return (items, d) vectors whose cosines say which items are alike."""

    def coverage(self) -> tuple[Tensor, Tensor]:
        """Return (users,) and (items,) masks of those that the model knows anything about."""
        return self.graph.lengths > 0, self.graph.column_sums() > 0

    @abstractmethod
    def arrays(self) -> dict[str, Tensor]:
        """Return, by name, all that `from_arrays` needs besides the rows."""

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: Mapping[str, Tensor], rows: Interactions) -> Self:
        """Rebuild a scorer of `rows` on the arrays' device. Every shape comes from the arrays."""
