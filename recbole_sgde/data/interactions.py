"""The one form of data: who had which item, when, how, and what is known of the items."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..linalg.sparse import Csr
from .catalogue import Catalogue

PADDING = "[PAD]"
FINER_UNITS_FROM = (1e11, 1e14, 1e17)  # 1973 in ms, us and ns; in the unit before, the year 5138
COLUMNS = ("users", "items", "times", "values", "quantities", "events")
Keep = Literal["first", "last"]


def padded_ids(ids: Iterable[str]) -> np.ndarray:
    """Return ids as an array in which the first has code 1."""
    return np.array([PADDING, *ids], dtype=object)


@dataclass(frozen=True)
class Feedback:
    """How to tell what users liked.

    Attributes:
        min_rating, min_quantity: A rating or a quantity below it is a dislike.
        success_event: The kind of event that a list should lead to. By default, any.
    """

    min_rating: float = 0.0
    min_quantity: float = 0.0
    success_event: str | None = None


@dataclass(frozen=True, eq=False)
class Interactions:
    """Rows in their source's order, as columns on the CPU that nothing writes to.

    Code 0 is padding, as in RecBole, so a RecBole dataset can share these columns.

    Attributes:
        users, items: (rows,) int64 codes.
        user_ids, item_ids: The text of each code. An id need not have a row.
        times: (rows,) float64 with NaN for a missing time, or None without such a column.
        values, quantities: (rows,) float32 ratings, and plays, hours or units; likewise.
        events: (rows,) int32 codes of `event_names`, in which 0 is a blank; or None.
        catalogue: The items' attributes, under ids of its own.
        feedback: None where every row is a like, as in RecBole's experiments.
    """

    users: Tensor
    items: Tensor
    user_ids: np.ndarray
    item_ids: np.ndarray
    times: Tensor | None = None
    values: Tensor | None = None
    quantities: Tensor | None = None
    events: Tensor | None = None
    event_names: tuple[str, ...] = ("",)
    catalogue: Catalogue | None = None
    feedback: Feedback | None = None

    def __len__(self) -> int:
        return len(self.users)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of users and of items, padding included."""
        return len(self.user_ids), len(self.item_ids)

    @property
    def columns(self) -> dict[str, Tensor]:
        """The columns that are present, by name."""
        named = {name: getattr(self, name) for name in COLUMNS}
        return {name: column for name, column in named.items() if column is not None}

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 of the rows, their order, the ids and the catalogue."""
        digest = hashlib.sha256()
        for name, column in self.columns.items():
            digest.update(name.encode())
            digest.update(column.contiguous().numpy().data)
        for ids in (self.user_ids, self.item_ids):
            digest.update("\0".join(ids.tolist()).encode())
        digest.update(self.catalogue.digest() if self.catalogue else b"")
        return digest.hexdigest()

    def take(self, rows: Tensor | slice) -> Self:
        """Return the rows that a mask, row numbers or a slice picks, with the same codes."""
        return self.with_columns({name: column[rows] for name, column in self.columns.items()})

    def append(self, other: Self) -> Self:
        """Return these rows and then those of `other`, which has the same codes and columns."""
        theirs = other.columns
        return self.with_columns(
            {name: torch.cat([c, theirs[name]]) for name, c in self.columns.items()}
        )

    def shard(self, index: int, count: int) -> Self:
        """Return the rows of every `count`-th user from `index`; user u becomes u // count."""
        if count == 1:
            return self
        own = self.take((self.users % count == index).nonzero().squeeze(1))
        return replace(own, users=own.users // count, user_ids=self.user_ids[index::count])

    def compact(self) -> Self:
        """Return the same rows with only the ids that they use, numbered as they first appear."""
        users, used_users = pd.factorize(self.users.numpy())
        items, used_items = pd.factorize(self.items.numpy())
        return replace(
            self,
            users=torch.from_numpy(users + 1),
            items=torch.from_numpy(items + 1),
            user_ids=padded_ids(self.user_ids[used_users]),
            item_ids=padded_ids(self.item_ids[used_items]),
        )

    def recoded(self, user_ids: np.ndarray, item_ids: np.ndarray) -> Self:
        """Return the same rows in the codes of other ids, to which any new ids are added."""
        users, user_ids = _codes_among(self.user_ids, user_ids)
        items, item_ids = _codes_among(self.item_ids, item_ids)
        columns = {"users": users[self.users], "items": items[self.items]}
        return replace(self.with_columns(columns), user_ids=user_ids, item_ids=item_ids)

    def with_items(self, ids: np.ndarray) -> Self:
        """Return the same rows, with codes too for any of these items that have none."""
        return replace(self, item_ids=_codes_among(ids, self.item_ids)[1])

    def with_event_names(self, names: tuple[str, ...]) -> Self:
        """Return the same rows in the codes of other events, to which any new ones are added."""
        codes, extended = _codes_among(
            *(np.array(n, dtype=object) for n in (self.event_names, names))
        )
        events = None if self.events is None else codes.int()[self.events]
        return replace(self, events=events, event_names=("", *extended[1:]))

    def distinct_mask(self, keep: Keep = "last") -> Tensor:
        """Return a mask with one row of each pair: the first or last by time, then by position."""
        pairs = self.pair_keys().numpy()
        ordered = np.sort(pairs)
        mask = np.ones(len(pairs), dtype=bool)
        if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
            rivals = np.flatnonzero(pd.Index(pairs).isin(repeated))  # only they need sorting
            order = rivals[np.lexsort([self.known_times().numpy()[rivals], pairs[rivals]])]
            has_next = pairs[order[1:]] == pairs[order[:-1]]
            mask[(order[:-1] if keep == "last" else order[1:])[has_next]] = False
        return torch.from_numpy(mask)

    def pair_keys(self) -> Tensor:
        """Return a number for each row that only rows of the same user and item share."""
        return self.items.add(self.users, alpha=2**31 - 1)

    def has_pair_in(self, other: Self) -> Tensor:
        """Return a mask of the rows whose user and item have a row in `other`."""
        keys = np.append(np.sort(other.pair_keys().numpy()), -1)
        own = self.pair_keys().numpy()
        return torch.from_numpy(keys[keys[:-1].searchsorted(own)] == own)

    def without(self, other: Self) -> Self:
        """Return the users and items of the rows whose pair has no row in `other`."""
        kept = ~self.has_pair_in(other)
        return type(self)(self.users[kept], self.items[kept], self.user_ids, self.item_ids)

    def described_items(self) -> Tensor:
        """Return an (items,) mask of those that the catalogue lists."""
        if self.catalogue is None:
            return torch.zeros(self.shape[1], dtype=torch.bool)
        return torch.from_numpy(self.catalogue.rows_of(self.item_ids) > 0)

    def known_times(self) -> Tensor:
        """Return the times for ordering rows: a missing time comes before all others."""
        if self.times is None:
            return torch.full((len(self),), -torch.inf, dtype=torch.float64)
        return self.times.nan_to_num(nan=-torch.inf)

    def to_csr(self, device: torch.device | str = "cpu", weights: Tensor | None = None) -> Csr:
        """Return the users x items matrix on `device`: ones, or a weight for each row."""
        weights = None if weights is None else weights.to(device)
        return Csr.from_pairs(self.users.to(device), self.items.to(device), self.shape, weights)

    def with_columns(self, columns: dict[str, Tensor]) -> Self:
        """Return these rows with some columns replaced."""
        return replace(self, **columns)  # type: ignore[arg-type]


def _codes_among(ids: np.ndarray, known: np.ndarray) -> tuple[Tensor, np.ndarray]:
    codes, extended = pd.factorize(np.concatenate([known[1:], ids[1:]]))
    return torch.from_numpy(np.append(0, codes[len(known) - 1 :] + 1)), padded_ids(extended)
