"""The first stage: a history's items vote for their neighbours, and a mix of the votes shortlists.

Every step reads lists of a fixed length, so its work does not depend on the size of the graph.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from ._x import X
from .histories import Arrays, Batch
from .pooling import places_in, sum_by_id, top_columns

TINY = 1e-12
_DECAYS = (1.0, 0.0, 0.7, 0.93)  # a view's weight falls by this with each place from the end
_HALF_LIVES = (0.02, 0.0005)


class Votes(NamedTuple):
    """Voters' lists of items, and some weightings of the voters.

    Attributes:
        items, weights: (n, voters, width).
        views: (n, views, voters).
    """

    items: Tensor
    weights: Tensor
    views: Tensor


@dataclass(frozen=True)
class Query:
    """A batch of histories, and what both stages derive from it.

    Attributes:
        views: (n, views, voters) weights of the newest items. The first view is even.
        projections: For each spectrum, the (n, components) sum over the whole history.
    """

    batch: Batch
    views: Tensor
    projections: dict[str, Tensor]

    @classmethod
    def of(cls, index: Arrays, batch: Batch) -> "Query":
        present = batch.present[:, None, : X("L", 128)]
        views = present
        if "next.ids" in index:
            places = torch.arange(present.shape[2], device=present.device)
            views = present * present.new_tensor(_DECAYS)[:, None] ** places
        if "clock" in index:
            ages = (batch.times[:, :1] - batch.times[:, : present.shape[2]])[:, None]
            halvings = (ages / ages.new_tensor(_HALF_LIVES)[:, None]).clamp_(max=20)
            views = torch.cat([views, present * 0.5**halvings], dim=1)
        projections = {
            name: embedding_bag(
                batch.items,
                index[f"{name}.vectors"],
                mode="sum",
                per_sample_weights=index[f"{name}.scales"].take(batch.items),
            )
            for name in ("fine", "coarse")
        }
        return cls(batch, views, projections)


@dataclass(frozen=True)
class Shortlist:
    """Each history's candidates, best first by the mix.

    Attributes:
        items, scores: (n, length); 0 where the candidates have run out.
        votes: Every source's votes, by name.
    """

    query: Query
    items: Tensor
    scores: Tensor
    votes: dict[str, Votes]

    def __getitem__(self, rows: Tensor) -> "Shortlist":
        query = self.query
        batch = Batch(*(array[rows] for array in vars(query.batch).values()))
        projections = {name: array[rows] for name, array in query.projections.items()}
        votes = {name: Votes(*(array[rows] for array in v)) for name, v in self.votes.items()}
        query = Query(batch, query.views[rows], projections)
        return Shortlist(query, self.items[rows], self.scores[rows], votes)

    def similarities(self, source: str, n_items: int) -> Tensor:
        """Return the (n, voters, length) weight of a source's votes for each candidate."""
        items, weights, _ = self.votes[source]
        places = places_in(self.items, items.flatten(1), n_items).view_as(items)
        spread = weights.new_zeros(*items.shape[:2], self.items.shape[1] + 1)
        return spread.scatter_(2, places, weights)[:, :, 1:]


def even_mix(index: Arrays) -> dict[str, Tensor]:
    """Return the mix to start from: every source alike, and a mild taste for popular items."""
    powers = torch.zeros_like(index["popularity"][0])
    powers[0] = 0.2
    return {"mix.powers": powers}


def prior(index: Arrays) -> Tensor:
    """Return the (items,) factor by which the mix scales each item's votes."""
    logits = index["popularity"] @ index["mix.powers"]
    return pad((logits[1:] - logits[1:].max()).clamp(min=-20).exp(), (1, 0))


def shortlist(index: Arrays, query: Query, length: int) -> Shortlist:
    """Return up to `length` candidates for each history, none of them its own."""
    batch = query.batch
    voters = {"neighbors": X("L", 128), "next": X("Ln", 4), "later": X("Ll", 16)}
    votes = {
        name: _votes(index, name, batch.items[:, :count], query.views[:, :, :count])
        for name, count in voters.items()
        if f"{name}.ids" in index
    }
    if X("P", 32):
        votes["peers"] = _peer_votes(index, query)
    items, sums, scores = _best(index, batch, [_mixed(index, *v) for v in votes.items()], max(length, 400))
    seeds = X("seeds", 24)
    hop = votes["second_hop"] = _votes(index, "neighbors", items[:, :seeds], scores[:, None, :seeds], X("K2", 50))
    head = head_votes(index, query, index["head.vectors"])
    votes["head"] = Votes(index["head"].expand(len(head), 1, -1), head[:, None], torch.ones_like(head[:, :1, None]))
    pools = [(items, sums), _mixed(index, "second_hop", hop), (votes["head"].items[:, 0], mixed_head(index, head))]
    items, _, scores = _best(index, batch, pools, length)
    return Shortlist(query, items, scores, votes)


def head_votes(index: Arrays, query: Query, vectors: Tensor) -> Tensor:
    """Return (n, vectors) scores by the coarse spectrum, up to about 1."""
    projection = query.projections["coarse"]
    scale = (projection @ index["head.vectors"].T).amax(1, keepdim=True).clamp_(min=1e-6)
    return (projection / scale @ vectors.T).clamp_(min=0)


def mixed_head(index: Arrays, head: Tensor) -> Tensor:
    return head * _gains(index, "head") + index.get("mix.floor", 0.01)


def all_scores(index: Arrays, lists: Shortlist) -> Tensor:
    """Return the (n, items) mix of every item, as if all were in the head."""
    sums = mixed_head(index, head_votes(index, lists.query, index["coarse.vectors"]))
    for name, votes in lists.votes.items():
        if name != "head":
            sums.scatter_add_(1, *_mixed(index, name, votes))
    return sums.mul_(index["prior"])


def _gains(index: Arrays, name: str) -> Tensor | float:
    return index.get(f"mix.{name}", 0.3)


def _votes(index: Arrays, table: str, voters: Tensor, views: Tensor, width: int | None = None) -> Votes:
    """Look up the voters' lists, and scale each view so that no item can sum to more than 1."""
    items = torch.embedding(index[f"{table}.ids"][:, :width], voters).long()
    weights = torch.embedding(index[f"{table}.weights"][:, :width], voters)
    most = (views * weights[:, None, :, 0]).sum(2, keepdim=True)
    return Votes(items, weights, views / most.clamp_(min=TINY))


def _peer_votes(index: Arrays, query: Query) -> Votes:
    """Return the votes of the users who share most of a history's items."""
    voters, view = query.batch.items[:, :X("Lu", 32)], query.views[:, min(3, query.views.shape[1] - 1), :X("Lu", 32), None]
    users = torch.embedding(index["users.ids"], voters).flatten(1).long()
    weights = (torch.embedding(index["users.weights"], voters) * view).flatten(1)
    sums = sum_by_id(users, weights, users[:, :0], len(index["peers.ids"]))
    columns = top_columns(sums, X("P", 32))
    closeness = sums.gather(1, columns)
    # The closest of all is often the user, whose own items will not count.
    closeness = (closeness / closeness[:, 1:2].clamp(min=1e-6)).clamp_(max=1)
    peers = users.gather(1, columns)
    return _votes(index, "peers", peers, torch.stack([closeness, closeness**3], 1))


def _mixed(index: Arrays, name: str, votes: Votes) -> tuple[Tensor, Tensor]:
    """Return a source's (n, votes) items, and what each vote adds to the mix."""
    gains = (votes.views.mT * _gains(index, name)).sum(2, keepdim=True)
    return votes.items.flatten(1), (votes.weights * gains).flatten(1)


def _best(
    index: Arrays, batch: Batch, pools: list[tuple[Tensor, Tensor]], length: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the best items that a history lacks, their summed votes and their scores."""
    items, votes = (torch.cat(parts, dim=1) for parts in zip(*pools, strict=True))
    sums = sum_by_id(items, votes, batch.items, len(index["prior"]))
    scores = index["prior"].take(items).mul_(sums)
    columns = top_columns(scores, length)
    scores = scores.gather(1, columns)
    return items.gather(1, columns).mul_(scores > 0), sums.gather(1, columns), scores
