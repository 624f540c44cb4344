"""What every fitted model can do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Self

from torch import Tensor

from ..data.interactions import Interactions
from ..linalg.limits import Allowed
from ..linalg.sparse import Csr

Ranked = tuple[Tensor, Tensor]
"""(lists, k) scores and items, best first. A short list ends in -inf and -1."""


class Scorer(ABC):
    """A fitted model: arrays that never change, and a function from histories to ranked items.

    Subclasses are frozen dataclasses, so one scorer serves any number of threads. Users and
    items are the codes of the `Interactions` that it was fitted on.
    """

    subclasses: ClassVar[dict[str, type["Scorer"]]] = {}
    """By name, which is how a saved file finds its class."""
    graph: Csr
    """The users x items matrix of the likes that it was fitted on."""

    reads_events: ClassVar[bool] = False
    """Whether its rows are a whole log, or one for each pair that was liked."""

    def __init_subclass__(cls) -> None:
        Scorer.subclasses[cls.__name__] = cls

    @abstractmethod
    def rank(
        self, users: Tensor, k: int, exclude: Csr | None = None, allowed: Allowed = None
    ) -> Ranked:
        """Rank items for known users.

        Args:
            users: (n,) codes, on the scorer's device.
            k: The length of each list.
            exclude: (n, items), the entries never to return.
            allowed: Those that may be returned.
        """

    @abstractmethod
    def rank_histories(
        self,
        histories: Interactions,
        k: int,
        exclude: Csr | None = None,
        allowed: Allowed = None,
    ) -> Ranked:
        """As `rank`, for each user code of `histories`: people known only by their rows."""

    @abstractmethod
    def contributions(self, user: int, item: int) -> tuple[Tensor, Tensor]:
        """Return items that the user likes, and what each adds to the score of `item`."""

    @abstractmethod
    def similarity_vectors(self) -> Tensor:
        """Return (items, d) vectors whose cosines say which items are alike."""

    @property
    def reads_attributes(self) -> bool:
        """Whether it can rank an item from the catalogue alone."""
        return False

    def updated(self, rows: Interactions, earlier: Interactions) -> Self:
        """Return a scorer of `rows`, which keep the codes of the `earlier` ones and add others."""
        raise ValueError("this model cannot take in new rows: fit it again on all of them")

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
