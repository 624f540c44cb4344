"""Training rows, hidden in the way that the task hides test rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ..data.feedback import likes, merge_pairs
from ..data.interactions import Interactions
from ..data.splitting import held_rows, last_items, latest_rows, returning_users
from ..linalg.sampling import rank_in_group
from ..linalg.sorting import ascending, stable_order
from ..linalg.sparse import Csr
from .histories import Arrays, Histories
from .settings import Task
from .signals import pair_targets

_PARTS = 10  # a fold hides one part in so many
_CUTS, _NEXT_ITEM_FOLDS = 6, 4
_MOST_HIDDEN_ITEMS = 5  # of a user, for the next item
_ITEMS_AHEAD, _AHEAD_DECAY = 3, 0.3  # the items after the next one count too, but less
_ENOUGH_RETURNS = 1000  # users who come back after a cut, over all cuts
_NEW_ITEMS = 0.05


class Questions(NamedTuple):
    """Histories, and the index's items that each should find.

    Attributes:
        targets: (histories, items) what each is worth.
        grades: The same entries with their ratings from 0 to 1, if ratings count.
    """

    histories: Histories
    targets: Csr
    grades: Csr | None

    def take(self, rows: Tensor) -> "Questions":
        """Return some of the questions."""
        return Questions(
            self.histories[rows], self.targets[rows], self.grades and self.grades[rows]
        )


@dataclass(frozen=True)
class Fold:
    """Rows to build an index from, and rows to look for with it."""

    task: Task
    visible: Interactions
    hidden: Interactions

    def questions(self, index: Arrays) -> Questions:
        """Return what to ask an index of the visible rows."""
        device = index["items"].device
        pairs, gains, grades = pair_targets(self.hidden, index)
        users, gains = index["user_codes"][pairs.users.to(device)], gains.to(device)
        if self.task != "next-item" or "repeats" in index:
            answers = ((users > 0) & (gains > 0)).nonzero().squeeze(1)
            asked, lists = users[answers].unique(return_inverse=True)
            histories, weights = Histories.of(index)[asked], lists.bincount()[lists].rsqrt()
        else:  # each hidden item is asked for in turn, from all of its user's items before it
            rows = self.visible.append(self.hidden)
            rows = replace(rows, users=index["user_codes"].cpu()[rows.users])
            order = pairs.known_times().to(device).argsort(stable=True).flip(0)
            order = order[stable_order(users[order])]
            order = order[users[order] > 0]
            counts = rank_in_group(users[order])[0] + 1
            histories = Histories.encode(rows, index)[users[order]].before(counts)
            lists, steps = (torch.arange(_ITEMS_AHEAD, device=device) < counts[:, None]).nonzero().T
            answers, weights = order[lists - steps], _AHEAD_DECAY**steps
        items = index["item_codes"][pairs.items.to(device)][answers]
        matrix = partial(Csr.from_pairs, lists, items, (len(histories), len(index["items"])))
        graded = None if grades is None else matrix(grades.to(device)[answers])
        return Questions(histories, matrix(weights * gains[answers]), graded)


def time_matters(rows: Interactions, seed: int) -> bool:
    """Return whether some rows are later than the rest, and time says anything about items.

    It does if an item's rows gather in some periods, or after some items, more than they do when
    the rows are shuffled: by at least three deviations of the G-test's statistic.
    """
    if not latest_rows(rows).any():
        return False
    periods = torch.arange(len(rows)) * _PARTS // len(rows)

    def gathering(order: Tensor) -> Tensor:
        items, by_user = rows.items[order], order[stable_order(rows.users[order])]
        ordered, same_user = rows.items[by_user], rows.users[by_user].diff() == 0
        pairs = (items << 32) + periods, ((ordered[:-1] << 32) + ordered[1:])[same_user]
        counts = (
            ascending(keys).unique_consecutive(return_counts=True)[1].double() for keys in pairs
        )
        return torch.stack([torch.stack([c.xlogy(c).sum(), (c > 1).sum()]) for c in counts]).T

    shuffled = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))
    by_time = shuffled[rows.known_times()[shuffled].argsort(stable=True)]
    (real, _), (chance, n_cells) = gathering(by_time), gathering(shuffled)
    return bool((real - chance > 6 * (n_cells + 1).sqrt()).any())


def training_folds(
    rows: Interactions, task: Task, generator: torch.Generator, repeats: bool = False
) -> Iterator[Fold]:
    """Yield folds, the most telling first. Unless `repeats`, only new pairs are looked for."""
    if task == "future":
        folds = _cuts_in_time(rows, repeats)
    elif task == "next-item":
        folds = _last_items(rows, _NEXT_ITEM_FOLDS, repeats)
    else:
        folds = _random_parts(rows, generator, repeats)
    for fold in folds:
        fold = _with_new_items(fold, generator) if rows.catalogue else fold
        if len(likes(fold.visible)) and len(fold.hidden):
            yield fold


def _random_parts(rows: Interactions, generator: torch.Generator, repeats: bool) -> Iterator[Fold]:
    pairs = torch.arange(len(rows)) if repeats else merge_pairs(rows, "first")[1]
    order = torch.randperm(int(pairs.max()) + 1, generator=generator, device=generator.device)
    parts = (order.cpu() % _PARTS)[pairs]
    for part in range(_PARTS):
        yield Fold("random", rows.take(parts != part), rows.take(parts == part))


def _cuts_in_time(rows: Interactions, repeats: bool) -> Iterator[Fold]:
    """Hide the latest tenth again and again, and if few users return, their last items."""
    earlier, n_returns = rows, 0
    for _ in range(_CUTS):
        hidden = held_rows(earlier, latest_rows, "future", repeats)
        n_returns += returning_users(earlier, hidden)
        yield (fold := _fold("future", earlier, hidden, repeats))
        earlier = fold.visible
    if n_returns < _ENOUGH_RETURNS:
        yield from _last_items(rows, 1, repeats)


def _last_items(rows: Interactions, n_folds: int, repeats: bool) -> Iterator[Fold]:
    """Hide the last few items of each user, but never the first, again and again."""
    # A history has one entry for each item, so one with repeats cannot be wound back.
    rule = partial(last_items, most=1 if repeats else _MOST_HIDDEN_ITEMS)
    for _ in range(n_folds):
        hidden = held_rows(rows, rule, "next-item", repeats)
        yield (fold := _fold("next-item", rows, hidden, repeats))
        rows = fold.visible


def _fold(task: Task, rows: Interactions, hidden: Tensor, repeats: bool) -> Fold:
    visible, later = rows.take(~hidden), rows.take(hidden)
    return Fold(task, visible, later if repeats else later.take(~later.has_pair_in(visible)))


def _with_new_items(fold: Fold, generator: torch.Generator) -> Fold:
    """Take away the visible rows of a few items, to show the ranker what a new item is worth."""
    degrees = fold.visible.items.bincount(minlength=fold.visible.shape[1])
    draws = torch.rand(len(degrees), generator=generator, device=generator.device).cpu()
    usual = degrees <= degrees.kthvalue(math.ceil(0.9 * len(degrees))).values  # no bestseller
    is_new = (draws < _NEW_ITEMS) & usual & fold.visible.described_items()
    return replace(fold, visible=fold.visible.take(~is_new[fold.visible.items]))
