"""Training rows, hidden in the way that the task hides test rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from ..data.interactions import Interactions
from ..data.splitting import latest_rows
from ..linalg.sampling import rank_in_group
from ..linalg.sparse import Csr
from ._x import X
from .histories import Arrays, Histories
from .settings import Task

_HIDDEN_SHARE = 0.1
_GOLDEN_RATIO = 0.6180339887


@dataclass(frozen=True)
class Fold:
    """Rows to build an index from, and rows to look for with it."""

    task: Task
    visible: Interactions
    hidden: Interactions

    def questions(self, index: Arrays) -> tuple[Histories, Csr]:
        """Return histories, and a matrix of the weights of the items that each should find."""
        device, n_items = index["items"].device, len(index["items"])
        users = index["user_codes"][self.hidden.users.to(device)]
        if self.task != "next-item":
            items = index["item_codes"][self.hidden.items.to(device)]
            asked, lists = users[users > 0].unique(return_inverse=True)
            targets = Csr.from_pairs(lists, items[users > 0], (len(asked), n_items))
            return Histories.of(index)[asked], targets.with_values(
                targets.lengths[targets.rows] ** -X("tp", 0.5)
            )
        # Each hidden row is asked for in turn, from all that came before it.
        rows = self.visible.append(self.hidden)
        codes = index["user_codes"].cpu()[rows.users]
        whole = Histories.encode(replace(rows, users=codes), index)[users.sort().values]
        counts = rank_in_group(users.sort().values)[0] + 1
        histories = whole.before(counts)
        ahead = torch.arange(1, X("ahead", 3) + 1, device=device)
        lists, steps = (ahead <= counts[:, None]).nonzero().unbind(1)
        items = whole.items[histories.starts[lists] - 1 - steps]
        return histories, Csr.from_pairs(
            lists, items, (len(users), n_items), X("ad", 0.3) ** steps.float()
        )


def training_folds(rows: Interactions, task: Task, generator: torch.Generator) -> Iterator[Fold]:
    """Yield folds, the most telling first. No pair of `rows` may repeat."""
    if task == "random":
        ranks, sizes = rank_in_group(rows.users)
        device = generator.device
        phases = torch.rand(int(rows.users.max()) + 1, generator=generator, device=device).cpu()[rows.users]
        places = (ranks / sizes + phases) % 1
        noise = torch.rand(len(rows), generator=generator, device=device).cpu()
        places = torch.where(phases * 1000 % 1 < X("block", 0), places, noise)
        for fold in range(X("folds", 10)):
            hidden = (places / X("hs", _HIDDEN_SHARE)).long() == fold
            yield Fold(task, rows.take(~hidden), rows.take(hidden))
        return
    if task == "future":
        earlier = rows
        for _ in range(X("cuts", 6)):
            hidden = latest_rows(earlier, _HIDDEN_SHARE)
            earlier, later = earlier.take(~hidden), earlier.take(hidden)
            yield Fold(task, earlier, later)
    for _ in range(X("nfolds", 2) if task == "next-item" else X("extra", 0)):
        order = rows.known_times().argsort(stable=True)
        ranks, sizes = rank_in_group(rows.users[order])
        hidden = torch.zeros(len(rows), dtype=torch.bool)
        counts = (sizes * X("ns", 0.1)).long().clamp(1, X("nmax", 5))
        hidden[order] = (ranks >= sizes - counts) & (ranks > 0)
        rows, later = rows.take(~hidden), rows.take(hidden)
        yield Fold("next-item", rows, later)
