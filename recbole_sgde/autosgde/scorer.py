"""A fitted AutoSGDE."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..data.interactions import Interactions
from ..linalg.ranking import NO_ITEM
from ..linalg.sparse import Csr
from ..scorers.base import Ranked, Scorer
from .candidates import Shortlist, mix_of_all_items, shortlist
from .features import build_features
from .histories import Arrays, Batch, Histories
from .pooling import largest
from .ranker import ranker_groups, ranker_logits

_OWNED, _UNKNOWN = -200.0, -300.0  # finite, and below the logarithm of any float32
_MOST_EXPLAINED = 128


@dataclass(frozen=True, eq=False)
class AutoScorer(Scorer):
    """A mix of graph filters shortlists items for a history, and small perceptrons order them.

    A shortlisted item scores its probability. The others score below zero: first in the mix's
    order, then the history's own items, and last the items without a training row.
    """

    graph: Csr
    index: Arrays
    """The index of the training rows, with the mix and the ranker."""
    groups: list[str]
    """The feature groups that the ranker reads."""
    shortlist_size: int

    def rank(
        self, users: Tensor, k: int, exclude: Csr | None = None, allowed: Tensor | None = None
    ) -> Ranked:
        return self._rank(self._histories(users), k, exclude, allowed)

    def rank_histories(
        self,
        histories: Interactions,
        k: int,
        exclude: Csr | None = None,
        allowed: Tensor | None = None,
    ) -> Ranked:
        return self._rank(Histories.from_sessions(histories, self.index), k, exclude, allowed)

    def scores(self, users: Tensor) -> Tensor:
        """Return (n, items) finite scores of known users, in the order that `rank` follows."""
        scores = torch.empty(len(users), self.graph.n_columns, device=self.graph.device)
        for rows, batch in self._histories(users).batches():
            scores[rows] = self._all_scores(*self._scored(batch))
        return scores

    def contributions(self, user: int, item: int) -> Tensor:
        """Return how far the score falls when each entry is left out of the history.

        Of a longer history only 128 entries are tried, the first 64 and the most like `item`.
        The others get zero.
        """
        index, owned = self.index, self.graph.row_range(user, user + 1).indices
        length, vectors = len(owned), index["fine.vectors"]
        items, times, _ = self._histories(owned.new_tensor([user])).padded(length + 1)
        likeness = (vectors[items[0, :length]] @ vectors[index["item_codes"][item]]).abs()
        likeness[: _MOST_EXPLAINED // 2] = math.inf
        tried = likeness.topk(min(_MOST_EXPLAINED, length)).indices
        left_out = pad(tried, (0, 1), value=length)[:, None]  # the last leaves nothing out
        places = torch.arange(max(1, length), device=owned.device)
        scores = []
        for some in left_out.split(16):
            kept = (places + (places >= some)).clamp_(max=length)
            batch = Batch(items.take(kept), times.take(kept), length - (some < length).long())
            scores.append(self._all_scores(*self._scored(batch))[:, item])
        found = torch.cat(scores)
        entries = torch.searchsorted(owned, index["items"][items[0, tried]])
        return found.new_zeros(length).index_copy_(0, entries, found[-1] - found[:-1])

    def similarity_vectors(self) -> Tensor:
        index = self.index
        return index["fine.vectors"][index["item_codes"]] * index["fine.values"].square()

    def arrays(self) -> dict[str, Tensor]:
        return dict(self.index)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Tensor], rows: Interactions) -> Self:
        graph = rows.to_csr(arrays["items"].device)
        return cls(graph, dict(arrays), ranker_groups(arrays), int(arrays["shortlist_size"]))

    def _histories(self, users: Tensor) -> Histories:
        return Histories.of(self.index)[self.index["user_codes"][users]]

    @torch.inference_mode()
    def _scored(self, batch: Batch) -> tuple[Shortlist, Tensor]:
        """Return the shortlists and their (n, length) probabilities."""
        index = self.index
        lists = shortlist(index, batch, self.shortlist_size)
        logits = lists.scores.log()
        if self.groups:
            logits = ranker_logits(index, build_features(index, lists, self.groups))
        return lists, logits.masked_fill_(lists.items == 0, -1e30).softmax(1)

    def _all_scores(self, lists: Shortlist, probabilities: Tensor) -> Tensor:
        """Return (n, items) scores under the caller's codes."""
        scores = mix_of_all_items(self.index, lists).clamp_(min=1e-37).log_()
        scores -= scores.amax(1, keepdim=True) + 1
        scores.scatter_(1, lists.items, probabilities).scatter_(1, lists.batch.items, _OWNED)
        scores[:, 0] = _UNKNOWN
        return scores.index_select(1, self.index["item_codes"])

    def _rank(
        self, histories: Histories, k: int, exclude: Csr | None, allowed: Tensor | None
    ) -> Ranked:
        best = torch.full((len(histories), k), -math.inf, device=self.graph.device)
        found = torch.full_like(best, NO_ITEM, dtype=torch.long)
        for rows, batch in histories.batches():
            lists, probabilities = self._scored(batch)
            banned = None if exclude is None else exclude[rows]
            items, usable = self.index["items"].take(lists.items), lists.items > 0
            if allowed is not None:
                usable &= allowed.take(items)
            if banned is not None:
                usable &= ~banned.contains(
                    torch.arange(len(rows), device=rows.device)[:, None], items
                )
            scores = probabilities.masked_fill(~usable, -math.inf)
            scores, items = _highest(scores, items, k)
            best[rows, : items.shape[1]], found[rows, : items.shape[1]] = scores, items
            short = (usable.sum(1) < k).nonzero().squeeze(1)
            if len(short):  # these lists reach below the shortlist
                scores = self._all_scores(lists[short], probabilities[short])
                scores[:, 0] = -math.inf
                if allowed is not None:
                    scores.masked_fill_(~allowed, -math.inf)
                if banned is not None:
                    banned = banned[short]
                    scores[banned.rows, banned.indices] = -math.inf
                scores, items = _highest(
                    scores, torch.arange(scores.shape[1], device=rows.device), k
                )
                rows = rows[short]
                best[rows, : items.shape[1]], found[rows, : items.shape[1]] = scores, items
        return best, found.masked_fill_(best == -math.inf, NO_ITEM)


def _highest(scores: Tensor, items: Tensor, k: int) -> Ranked:
    """Return each row's k highest scores and their items. Ties go to the lower item."""

    def in_order(bits: Tensor) -> Tensor:  # a negative float's bits run backwards
        return bits ^ (bits >> 31 & 0x7FFFFFFF)

    keys = largest((in_order(scores.view(torch.int32)).long() << 32) + (0x7FFFFFFF - items), k)
    return in_order((keys >> 32).int()).view(torch.float32), 0x7FFFFFFF - (keys & 0x7FFFFFFF)
