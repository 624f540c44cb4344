"""A fitted AutoSGDE."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ..data.feedback import likes
from ..data.interactions import Interactions
from ..linalg.limits import Allowed, Limits
from ..linalg.ranking import NO_ITEM
from ..linalg.sparse import Csr
from ..scorers.base import Ranked, Scorer
from .candidates import Shortlist, banned_entries, mix_of_items, shortlist
from .features import build_features
from .histories import Arrays, Batch, Histories
from .pooling import largest
from .ranker import ranker_groups, ranker_logits

_LOG_RANGE = 128  # more than the size of any float32's logarithm
_OWNED, _UNKNOWN = -2.0, -3.0
_DOUBT = 3  # an item's users say half of what it is like when it has so many
_MOST_EXPLAINED = 128
_POOR_GRADE = 0.1  # about the lowest quarter of the ratings


@dataclass(frozen=True, eq=False)
class AutoScorer(Scorer):
    """A mix of graph filters shortlists items for a history, and small perceptrons order them.

    A shortlisted item scores its probability. The others score below zero, in the mix's order,
    and the items that the index lacks come last. A history's own items compete unless excluded.
    """

    graph: Csr
    index: Arrays
    """The index of the training rows, with the mix and the ranker."""
    groups: list[str]
    """The feature groups that the ranker reads."""
    shortlist_size: int
    reads_events = True

    def rank(
        self, users: Tensor, k: int, exclude: Csr | None = None, allowed: Allowed = None
    ) -> Ranked:
        return self._rank(self._histories(users), k, exclude, allowed)

    def rank_histories(
        self,
        histories: Interactions,
        k: int,
        exclude: Csr | None = None,
        allowed: Allowed = None,
    ) -> Ranked:
        return self._rank(Histories.from_sessions(histories, self.index), k, exclude, allowed)

    def scores(self, users: Tensor) -> Tensor:
        """Return (n, items) finite scores of known users, with their hidden items low."""
        scores = torch.empty(len(users), self.graph.n_columns, device=self.graph.device)
        items = torch.arange(len(self.index["items"]), device=scores.device)
        for rows, batch in self._histories(users).batches():
            every = self._scores_of(*self._scored(batch), items)
            every.scatter_(1, banned_entries(self.index, batch), _OWNED)[:, 0] = _UNKNOWN
            scores[rows] = every.index_select(1, self.index["item_codes"])
        return scores

    def contributions(self, user: int, item: int) -> tuple[Tensor, Tensor]:
        """Return a user's liked items, and how far the score falls when each is left out.

        Of a longer history only 128 entries are tried, the first 64 and the most like `item`.
        The others get zero. An item with one of the poorest ratings is no reason.
        """
        index, vectors = self.index, self.index["fine.vectors"]
        history = self._histories(index["items"].new_tensor([user]))
        length, target = int(history.lengths), index["item_codes"][item, None]
        entries = history.starts + torch.arange(length, device=target.device)
        batch = history.gathered(entries[None], history.lengths[:, None])
        is_reason = batch.only_liked(torch.ones_like(batch.times))[0] > 0
        if "signals.ratings" in index:
            is_reason &= batch.extras["signals"][0, :, 0] > _POOR_GRADE
        reasons = is_reason.nonzero().squeeze(1)
        likeness = (vectors[batch.items[0, reasons]] @ vectors[target].T).abs()[:, 0]
        likeness[: _MOST_EXPLAINED // 2] = math.inf
        tried = likeness.topk(min(_MOST_EXPLAINED, len(reasons))).indices
        left_out = pad(reasons[tried], (0, 1), value=length)[:, None]  # the last leaves nothing out
        places, entries = torch.arange(max(1, length), device=target.device), pad(entries, (0, 1))
        scores = []
        for some in left_out.split(16):
            kept = entries.take((places + (places >= some)).clamp_(max=length))
            shorter = history.gathered(kept, length - (some < length).long())
            scores.append(self._scores_of(*self._scored(shorter), target)[:, 0])
        found = torch.cat(scores)
        falls = found.new_zeros(len(reasons)).index_copy_(0, tried, found[-1] - found[:-1])
        return index["items"][batch.items[0, reasons]], falls

    def similarity_vectors(self) -> Tensor:
        index = self.index
        vectors = index["fine.vectors"] * index["fine.values"].square()
        if "content.vectors" in index:  # the more users an item has, the less its attributes count
            trust = (index["degrees"] / (index["degrees"] + _DOUBT)).sqrt()[:, None]
            content = normalize(index["content.vectors"]) / 2
            vectors = torch.cat([normalize(vectors) * trust, content], dim=1)
        return vectors[index["item_codes"]]

    def coverage(self) -> tuple[Tensor, Tensor]:
        users, items = super().coverage()
        if "content.vectors" in self.index:
            items |= self.index["content.vectors"].any(1)[self.index["item_codes"]]
        return users, items

    @property
    def reads_attributes(self) -> bool:
        return "content.vectors" in self.index

    def updated(self, rows: Interactions, earlier: Interactions) -> Self:
        from .training import updated_index  # a scorer that only ranks need not import it

        return self.from_arrays(updated_index(self.index, rows, earlier), rows)

    def arrays(self) -> dict[str, Tensor]:
        return dict(self.index)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Tensor], rows: Interactions) -> Self:
        graph = likes(rows).to_csr(arrays["items"].device)
        return cls(graph, dict(arrays), ranker_groups(arrays), int(arrays["shortlist_size"]))

    def _histories(self, users: Tensor) -> Histories:
        return Histories.of(self.index)[self.index["user_codes"][users]]

    @torch.inference_mode()
    def _scored(self, batch: Batch, banned: Tensor | None = None) -> tuple[Shortlist, Tensor]:
        """Return the shortlists and their (n, length) probabilities."""
        index = self.index
        lists = shortlist(index, batch, self.shortlist_size, banned)
        logits = lists.scores.log()
        if self.groups:
            logits = ranker_logits(index, build_features(index, lists, self.groups))
        return lists, logits.masked_fill_(lists.items == 0, -1e30).softmax(1)

    def _scores_of(self, lists: Shortlist, probabilities: Tensor, items: Tensor) -> Tensor:
        """Return the (n, items) scores of some of the index's items."""
        distinct, columns = items.unique(return_inverse=True)
        mixed = mix_of_items(self.index, lists, distinct).clamp_(min=1e-37).log_()
        scores = pad(mixed.mul_(1 / _LOG_RANGE).sub_(1), (0, 1))
        places = torch.searchsorted(distinct, lists.items).clamp_(max=len(distinct) - 1)
        places.masked_fill_(distinct[places] != lists.items, len(distinct))
        scores.scatter_(1, places, probabilities)
        return scores.index_select(1, columns).masked_fill_(items == 0, _UNKNOWN)

    def _rank(self, histories: Histories, k: int, exclude: Csr | None, allowed: Allowed) -> Ranked:
        best = torch.full((len(histories), k), -math.inf, device=self.graph.device)
        found, limits = torch.full_like(best, NO_ITEM, dtype=torch.long), Limits(exclude, allowed)
        for rows, batch in histories.batches():
            own = limits if len(best) == 1 else limits.of(rows)
            best[rows], found[rows] = self._rank_batch(batch, k, own)
        return best, found.masked_fill_(best == -math.inf, NO_ITEM)

    @torch.inference_mode()
    def _rank_batch(self, batch: Batch, k: int, limits: Limits) -> Ranked:
        codes = self.index["items"]
        # All of a history's likes compete, or none: to deny one must not reorder the others.
        compete = Limits(limits.exclude, None).permit(codes.take(batch.items)).any(1, keepdim=True)
        banned = batch.items - batch.only_liked(batch.items) * compete
        lists, probabilities = self._scored(batch, banned)
        items = codes.take(lists.items)
        scores, items = _highest(probabilities.where(limits.permit(items), -math.inf), items, k)
        short = (scores[:, -1] == -math.inf).nonzero().squeeze(1)
        if len(short):  # these lists reach below the shortlist
            if len(short) < len(scores):
                lists, probabilities, limits = lists[short], probabilities[short], limits.of(short)
            if len(candidates := limits.candidates(self.graph.n_columns, short.device)):
                every = self._scores_of(lists, probabilities, self.index["item_codes"][candidates])
                every = limits.masked(every, candidates)
                scores[short], items[short] = _highest(every, candidates, k)
        return scores, items


def _highest(scores: Tensor, items: Tensor, k: int) -> Ranked:
    """Return each row's k highest scores and their items, the lower first among ties."""

    def in_order(bits: Tensor) -> Tensor:  # a negative float's bits run backwards
        return bits ^ (bits >> 31 & 0x7FFFFFFF)

    keys = largest((in_order(scores.view(torch.int32)).long() << 32) + (0x7FFFFFFF - items), k)
    best, items = in_order((keys >> 32).int()).view(torch.float32), ~keys & 0x7FFFFFFF
    if (missing := k - best.shape[1]) > 0:
        return pad(best, (0, missing), value=-math.inf), pad(items, (0, missing))
    return best, items
