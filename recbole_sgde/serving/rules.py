"""A call's rules, from the user's ids and attributes to limits on any way of ranking."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, TypedDict

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..data.catalogue import Catalogue
from ..data.ids import id_text
from ..errors import UnknownName
from ..linalg.limits import Allowed
from ..linalg.sparse import Csr
from ..scorers.base import Ranked
from .caps import Cap, Lists, capped
from .conditions import Condition, Where, conditions
from .ids import IdIndex, Ids, listed, sample

Rank = Callable[[np.ndarray, int, Csr, Allowed], Ranked]
"""From some lists' numbers, k, their items to exclude and those allowed, to those lists."""

_REMEMBERED = 32  # masks, since most calls repeat one of a few rules
_FEW_DENIED = 256  # over all lists: so few cost less to exclude than to make a mask of all items


class Options(TypedDict, total=False):
    """What any call for lists may say. Rules leave items out, and never reorder the rest.

    Attributes:
        allow, deny: Only these items, and never these. A dictionary gives each user, session or
            query its own, and leaves the others free.
        where: Only items with these attributes, such as `{"genres": ["Comedy", "Drama"],
            "price": {"max": 10}}`.
        max_per: At most so many items with one value of an attribute, such as `{"brand": 2}`.
        attributes: Those to add to the result as columns, such as "title".
    """

    allow: Ids | Mapping[Any, Ids] | None
    deny: Ids | Mapping[Any, Ids] | None
    where: Where | None
    max_per: Mapping[str, int] | None
    attributes: str | list[str] | None


class ListOptions(Options, total=False):
    """What a call for a person's list may say.

    Attributes:
        repeats: Whether it may hold their own items, but for dislikes. By default, as the fit says.
    """

    repeats: bool | None


@dataclass(frozen=True)
class Rules:
    """Rules in the codes of a fit.

    Attributes:
        mask: (items,) that any list may hold.
        denied: Items that none may hold, besides.
        own_allowed, own_denied: Items by the id of a list's owner.
        attributes: (items,) cells to show beside the lists, by name.
    """

    mask: Tensor | None
    denied: np.ndarray
    own_allowed: Mapping[str, np.ndarray]
    own_denied: Mapping[str, np.ndarray]
    caps: list[Cap]
    attributes: Mapping[str, np.ndarray]

    def apply(self, rank: Rank, owners: np.ndarray, hidden: Csr, k: int) -> Lists:
        """Return a list of up to k items for each of `owners`, without their `hidden` items."""
        if len(self.denied) or self.own_denied:
            hidden = self._with_denied(hidden, owners)

        def limited(rows: np.ndarray, length: int) -> Lists:
            if not self.own_allowed:
                return ranked(rows, length, self.mask)
            is_named = np.array([owner.strip() in self.own_allowed for owner in owners[rows]], bool)
            scores = np.empty((len(rows), length), np.float32)
            items, named = np.empty_like(scores, np.int64), rows[is_named]
            allowed = _matrix([self.own_allowed[o.strip()] for o in owners[named]], hidden)
            if self.mask is not None:
                allowed = allowed.where(self.mask[allowed.indices])
            for some, limit in ((is_named, allowed), (~is_named, self.mask)):
                if some.any():
                    scores[some], items[some] = ranked(rows[some], length, limit)
            return scores, items

        def ranked(rows: np.ndarray, length: int, allowed: Allowed) -> Lists:
            is_all = len(rows) == len(owners)
            exclude = hidden if is_all else hidden[torch.from_numpy(rows).to(hidden.device)]
            scores, items = rank(rows, length, exclude, allowed)
            return scores.cpu().numpy(), items.cpu().numpy()

        if self.caps:
            return capped(limited, len(owners), k, self.caps)
        return limited(np.arange(len(owners)), k)

    def _with_denied(self, hidden: Csr, owners: np.ndarray) -> Csr:
        own = np.split(hidden.indices.cpu().numpy(), hidden.indptr[1:-1].tolist())
        none = self.denied[:0]
        lists = [
            np.concatenate([items, self.denied, self.own_denied.get(owner.strip(), none)])
            for owner, items in zip(owners, own, strict=False)
        ]
        return _matrix(lists, hidden)


class RuleReader:
    """Turns the rules of calls into `Rules`, and remembers the latest that all lists share."""

    def __init__(self, items: IdIndex, catalogue: Catalogue | None, device: torch.device) -> None:
        self._items, self._given, self._device = items, catalogue, device
        self._mask = lru_cache(_REMEMBERED)(self._new_mask)
        self._tags = cache(self._each_items_tags)
        self._cells = cache(lambda name: self._catalogue("attributes").texts(name)[self._rows])

    def read(self, options: Options, owners: np.ndarray, known: IdIndex | None = None) -> Rules:
        """Return a call's rules for the lists of `owners`. It may name other `known` ids too."""
        if unknown := options.keys() - ListOptions.__annotations__:
            raise TypeError(str(UnknownName("argument", min(unknown), ListOptions.__annotations__)))
        allow, deny, where = options.get("allow"), options.get("deny"), options.get("where")
        own, shared = {}, {}
        for name, rule in (("allow", allow), ("deny", deny)):
            if isinstance(rule, pd.Series) and pd.api.types.is_list_like(next(iter(rule), None)):
                rule = rule.to_dict()
            if isinstance(rule, Mapping):
                own[name] = self._by_owner(name, rule, owners, known)
            elif rule is not None:
                shared[name] = tuple(listed(rule, "item"))
        denied = np.zeros(0, np.int64)
        if 0 < len(shared.get("deny", ())) * len(owners) <= _FEW_DENIED:
            denied = self._codes(shared.pop("deny"), "deny")
        wanted = conditions(where) if where is not None else ()
        mask = None
        if shared or wanted:
            mask = self._mask(shared.get("allow"), shared.get("deny"), wanted)
        caps, names = self._caps(options.get("max_per") or {}), options.get("attributes")
        shown = {} if names is None else {n: self._cells(n) for n in listed(names, "attribute")}
        return Rules(mask, denied, own.get("allow", {}), own.get("deny", {}), caps, shown)

    @cached_property
    def _rows(self) -> np.ndarray:
        return self._catalogue("a rule").rows_of(self._items.texts)

    def _codes(self, ids: Ids, name: str) -> np.ndarray:
        """Return items' codes. Some item must be known, if only to the catalogue."""
        texts, codes = self._items.look_up(ids)
        if codes.any() or not len(codes) or (self._given and set(texts) & set(self._given.ids)):
            return codes
        raise ValueError(f"no item of {name} is known: {sample(texts)}")

    def _catalogue(self, purpose: str) -> Catalogue:
        if self._given is None:
            raise ValueError(f"{purpose} needs the items' attributes: fit with items=")
        return self._given

    def _new_mask(
        self, allow: Ids | None, deny: Ids | None, wanted: tuple[Condition, ...]
    ) -> Tensor:
        mask = np.full(len(self._items.texts), allow is None)
        for name, ids, verdict in (("allow", allow, True), ("deny", deny, False)):
            if ids is not None:
                mask[self._codes(ids, name)] = verdict
        for condition in wanted:
            mask &= condition.matches(self._catalogue("where"))[self._rows]
        mask[0] = False
        return torch.from_numpy(mask).to(self._device)

    def _by_owner(
        self, name: str, rule: Mapping[Any, Ids], owners: np.ndarray, known: IdIndex | None
    ) -> dict[str, np.ndarray]:
        lists: dict[str, list[Any]] = {}
        for owner, ids in rule.items():
            lists.setdefault(id_text(owner).strip(), []).extend(listed(ids, "item"))
        strangers = np.array(sorted(lists.keys() - map(str.strip, owners)), dtype=object)
        if known and len(strangers):
            strangers = strangers[known.look_up(strangers)[1] == 0]
        if len(strangers):
            complaint = f"{name} has lists for unknown ids: {sample(strangers)}"
            if len(strangers) == len(lists):
                raise ValueError(complaint)
            warnings.warn(complaint, stacklevel=5)
        codes = self._codes([item for ids in lists.values() for item in ids], name)
        ends = np.cumsum([len(ids) for ids in lists.values()], dtype=int)
        return dict(zip(lists, np.split(codes, ends), strict=False))

    def _caps(self, max_per: Mapping[str, int]) -> list[Cap]:
        if not isinstance(max_per, Mapping) or not all(
            isinstance(most, int | np.integer) and most > 0 for most in max_per.values()
        ):
            raise ValueError(f'max_per reads like {{"brand": 2}}, not {max_per!r}')
        return [Cap(most, self._tags(name)) for name, most in max_per.items()]

    def _each_items_tags(self, attribute: str) -> list[tuple[str, ...]]:
        codes, lists = self._catalogue("max_per").tags(attribute)
        return [lists[code] for code in codes[self._rows].tolist()]


def _matrix(lists: list[np.ndarray], like: Csr) -> Csr:
    """Return a row for each list of items, without the unknown ones."""
    keys = np.concatenate(
        [np.zeros(0, np.int64), *(own + (n << 32) for n, own in enumerate(lists))]
    )
    keys.sort()
    keys = keys[(keys & 0xFFFFFFFF > 0) & (np.diff(keys, prepend=-1) > 0)]
    arrays = keys.searchsorted(np.arange(len(lists) + 1) << 32), keys & 0xFFFFFFFF
    indptr, indices = (torch.from_numpy(array).to(like.device) for array in arrays)
    return Csr(indptr, indices, torch.ones(len(keys), device=like.device), like.n_columns)
