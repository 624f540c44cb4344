"""AutoSGDE's settings. Their defaults are in properties/model/AutoSGDE.yaml."""

from dataclasses import dataclass
from typing import Literal

Task = Literal["random", "future", "next-item"]
"""What to predict, and so how training rows are hidden."""


@dataclass(frozen=True)
class AutoSettings:
    """Each size trades time against accuracy.

    Attributes:
        n_components: The most components in the fine spectrum.
        shortlist_size: The items that the ranker orders for each user.
        n_training_lists: The most shortlists that it learns from.
        repeats: Whether a user's own items are ranked with the others.
    """

    n_components: int
    shortlist_size: int
    n_training_lists: int
    repeats: bool = False
