"""Training rows, hidden in the way that the task hides test rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..data.interactions import Interactions
from ..data.splitting import latest_rows
from ..linalg.sampling import rank_in_group
from ..linalg.sorting import ascending, stable_order
from ..linalg.sparse import Csr
from .histories import Arrays, Histories
from .settings import Task

_PARTS = 10  # a fold hides one part in so many
_CUTS, _NEXT_ITEM_FOLDS = 6, 4
_MOST_HIDDEN_ITEMS = 5  # of a user, for the next item
_ITEMS_AHEAD, _AHEAD_DECAY = 3, 0.3  # the items after the next one count too, but less
_ENOUGH_RETURNS = 1000  # users who come back after a cut, over all cuts


@dataclass(frozen=True)
class Fold:
    """Rows to build an index from, and rows to look for with it."""

    task: Task
    visible: Interactions
    hidden: Interactions

    def questions(self, index: Arrays) -> tuple[Histories, Csr]:
        """Return histories, and for each the weights of the index's items that it should find."""
        device, n_items = index["items"].device, len(index["items"])
        users = index["user_codes"][self.hidden.users.to(device)]
        if self.task != "next-item":
            items = index["item_codes"][self.hidden.items.to(device)]
            asked, lists = users[users > 0].unique(return_inverse=True)
            targets = Csr.from_pairs(lists, items[users > 0], (len(asked), n_items))
            return Histories.of(index)[asked], targets.with_values(
                targets.lengths[targets.rows].rsqrt()
            )
        # Each hidden row is asked for in turn, from all of its user's rows before it.
        rows, users = self.visible.append(self.hidden), users.sort().values
        whole = Histories.encode(replace(rows, users=index["user_codes"].cpu()[rows.users]), index)
        counts = rank_in_group(users)[0] + 1
        histories = whole[users].before(counts)
        lists, steps = (torch.arange(_ITEMS_AHEAD, device=device) < counts[:, None]).nonzero().T
        items = whole.items[histories.starts[lists] - 1 - steps]
        return histories, Csr.from_pairs(lists, items, (len(users), n_items), _AHEAD_DECAY**steps)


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


def training_folds(rows: Interactions, task: Task, generator: torch.Generator) -> Iterator[Fold]:
    """Yield folds, the most telling first. No pair of `rows` may repeat."""
    if task == "future":
        folds = _cuts_in_time(rows)
    elif task == "next-item":
        folds = _last_items(rows, _NEXT_ITEM_FOLDS)
    else:
        order = torch.randperm(len(rows), generator=generator, device=generator.device)
        parts = order.cpu() % _PARTS
        folds = (_fold(task, rows, parts == part) for part in range(_PARTS))
    return (fold for fold in folds if len(fold.visible) and len(fold.hidden))


def _cuts_in_time(rows: Interactions) -> Iterator[Fold]:
    """Hide the latest tenth again and again, and if few users return, their last items."""
    earlier, n_returns = rows, 0
    for _ in range(_CUTS):
        yield (fold := _fold("future", earlier, latest_rows(earlier, 1 / _PARTS)))
        earlier = fold.visible
        n_returns += int(torch.isin(fold.hidden.users.unique(), earlier.users).sum())
    if n_returns < _ENOUGH_RETURNS:
        yield from _last_items(rows, 1)


def _last_items(rows: Interactions, n_folds: int) -> Iterator[Fold]:
    """Hide the last few rows of each user, but never the first, again and again."""
    for _ in range(n_folds):
        order = rows.known_times().argsort(stable=True)
        ranks, sizes = rank_in_group(rows.users[order])
        hidden = torch.zeros(len(rows), dtype=torch.bool)
        hidden[order] = (ranks >= sizes - (sizes // _PARTS).clamp(1, _MOST_HIDDEN_ITEMS)) & (
            ranks > 0
        )
        yield (fold := _fold("next-item", rows, hidden))
        rows = fold.visible


def _fold(task: Task, rows: Interactions, hidden: Tensor) -> Fold:
    return Fold(task, rows.take(~hidden), rows.take(hidden))
