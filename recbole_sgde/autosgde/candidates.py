"""The first stage: a history's items vote for their neighbours, and a mix of the votes shortlists.

Every step reads lists of a fixed length, so its work does not depend on the size of the graph.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from ..linalg.dense import dot_rows
from .histories import Arrays, Batch, Histories
from .pooling import look_up, sum_by_id, top_columns
from .repeats import counts_at

TINY = 1e-12
_VOTERS = {"neighbors": 128, "next": 4, "later": 16, "similar": 16}  # of a history's first items
_OWN_VOTERS = 1024
_DECAYS = (1.0, 0.0, 0.7, 0.93)  # a view's weight falls by this with each place from the newest
_HALF_LIVES = (0.02, 0.0005)  # or halves in this time
_DISLIKE_VIEWS = 2
_FIRST_ROUND, _SECOND_HOP_VOTERS = 400, 24
_PEER_VOTERS = 64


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
class Shortlist:
    """Each history's candidates, best first by the mix, and how they were found.

    Attributes:
        views: (n, views, voters) weights of the history's first items. The first view is even.
        feedback: Likewise, one view for each signal, and then those of the dislikes.
        profiles: (n, components) each whole history in the coarse spectrum.
        votes: Every source's votes, by name.
        items, scores: (n, length); 0 where the candidates have run out.
    """

    batch: Batch
    views: Tensor
    feedback: Tensor
    profiles: Tensor
    votes: dict[str, Votes]
    items: Tensor
    scores: Tensor
    n_items: int

    def __getitem__(self, rows: Tensor) -> "Shortlist":
        return Shortlist(
            self.batch.take(rows),
            self.views[rows],
            self.feedback[rows],
            self.profiles[rows],
            {name: Votes(*(array[rows] for array in own)) for name, own in self.votes.items()},
            self.items[rows],
            self.scores[rows],
            self.n_items,
        )

    @property
    def all_views(self) -> Tensor:
        """`views` and then `feedback`."""
        return torch.cat([self.views, self.feedback], dim=1)

    @cached_property
    def places(self) -> dict[str, Tensor]:
        """For each source, the candidate that each vote is for: from 1, or 0 for none."""
        ids = [votes.items.flatten(1) for votes in self.votes.values()]
        numbers = torch.arange(1, self.items.shape[1] + 1, dtype=torch.int16, device=ids[0].device)
        found = look_up(self.items, numbers.expand_as(self.items), torch.cat(ids, 1), self.n_items)
        return dict(zip(self.votes, found.long().split([a.shape[1] for a in ids], 1), strict=True))

    def votes_for(self, source: str) -> Tensor:
        """Return the (n, voters, length) weight that each voter's list has for each candidate."""
        weights = self.votes[source].weights
        spread = weights.new_zeros(*weights.shape[:2], self.items.shape[1] + 1)
        return spread.scatter_(2, self.places[source].view(weights.shape), weights)[:, :, 1:]


def with_mix(index: Arrays, mix: Arrays) -> dict[str, Tensor]:
    """Return an index with a mix: a gain for each source and view, and powers of popularity.

    Without one, all sources count alike, dislikes not at all, and popular items a little more.
    """
    popularity = index["popularity"]
    gains = dict.fromkeys([*_VOTERS, "peers", "second_hop", "head", "own"], 0.3) | {"floor": 0.01}
    even = {f"mix.{name}": popularity.new_full((1,), gain) for name, gain in gains.items()}
    if "signals.dislikes" in index:
        views, feedback = _views(index, Histories.of(index)[:1].padded(1))
        liked = popularity.new_full((views.shape[1] + feedback.shape[1] - _DISLIKE_VIEWS,), 0.3)
        even |= {f"mix.{name}": pad(liked, (0, _DISLIKE_VIEWS)) for name in _VOTERS}
    even["mix.powers"] = pad(popularity.new_full((1,), 0.2), (0, popularity.shape[1] - 1))
    mix = {**even, **mix}
    logits = popularity[1:] @ mix["mix.powers"]
    return {**index, **mix, "prior": pad((logits - logits.max()).clamp(min=-20).exp(), (1, 0))}


def banned_entries(index: Arrays, batch: Batch) -> Tensor:
    """Return the (n, width) items that a history has, or with repeats only those it dislikes."""
    return batch.items - batch.only_liked(batch.items) if "repeats" in index else batch.items


def shortlist(index: Arrays, batch: Batch, length: int, banned: Tensor | None = None) -> Shortlist:
    """Return up to `length` candidates for each history, and none of its (n, any) `banned`."""
    banned = banned_entries(index, batch) if banned is None else banned
    views, feedback = _views(index, batch)
    all_views = torch.cat([views, feedback], dim=1)
    votes = {
        name: _votes(index, name, batch.items[:, :count], all_views[:, :, :count])
        for name, count in _VOTERS.items()
        if f"{name}.ids" in index
    }
    votes["peers"] = _votes(index, "peers", *_peers(index, batch, views))
    if "repeats" in index:
        votes["own"] = _own_votes(index, batch)
    pools = [_mixed(index, name, own) for name, own in votes.items()]
    items, sums, scores = _best(index, banned, pools, max(length, _FIRST_ROUND))

    leaders = slice(_SECOND_HOP_VOTERS)
    votes["second_hop"] = _votes(index, "closest", items[:, leaders], scores[:, None, leaders])
    profiles = projection(index, "coarse", batch)
    smooth = (profiles @ index["head.vectors"].T).clamp_(min=0)[:, None]
    scale = smooth.amax(2, keepdim=True).clamp_(min=1e-6).reciprocal_()
    votes["head"] = Votes(index["head.ids"].expand_as(smooth), smooth, scale)
    head, gains = _mixed(index, "head", votes["head"])
    hop = _mixed(index, "second_hop", votes["second_hop"])
    pools = [(items, sums), hop, (head, gains.add_(index["mix.floor"]))]
    items, _, scores = _best(index, banned, pools, length)
    return Shortlist(batch, views, feedback, profiles, votes, items, scores, len(index["items"]))


def mix_of_items(index: Arrays, lists: Shortlist, items: Tensor) -> Tensor:
    """Return (n, items) scores by the mix, as if each were in the head and like every voter."""
    smooth = dot_rows(lists.profiles, index["coarse.vectors"][items]).clamp_(min=0)
    smooth.mul_(lists.votes["head"].views[:, 0] * index["mix.head"]).add_(index["mix.floor"])
    places = torch.full_like(index["items"], len(items))
    places[items] = torch.arange(len(items), device=items.device)
    sums = pad(smooth, (0, 1))
    for name, votes in lists.votes.items():
        if name not in ("head", "similar"):
            ids, gains = _mixed(index, name, votes)
            sums.scatter_add_(1, places.take(ids), gains)
    sums = sums[:, :-1]
    if "similar" in lists.votes:
        vectors, voters = index["content.vectors"], lists.batch.items[:, : lists.views.shape[2]]
        views = _scaled(lists.all_views, index["similar.weights"][:, :1][voters])
        gains = (views.mT * index["mix.similar"]).sum(2)
        probes = embedding_bag(voters, vectors, mode="sum", per_sample_weights=gains)
        sums += dot_rows(probes, vectors[items]).clamp_(min=0)
    return sums * index["prior"][items]


def _views(index: Arrays, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return weights of the voters, and those that follow their feedback.

    The first are even; with an order, by place; and with a clock, by age too.
    """
    width = min(batch.items.shape[1], _VOTERS["neighbors"])
    places = torch.arange(width, device=batch.items.device)
    present = (places < batch.lengths).float()[:, None]
    liked = batch.only_liked(present[:, 0])[:, None]
    decays = present.new_tensor(_DECAYS if "now" in index else _DECAYS[:1])
    by_place = (decays[:, None] ** places).clamp_(min=1e-6)
    views, feedback = [liked * by_place], [present[:, :0]]
    if "clock" in index:
        ages = (batch.times[:, :1] - batch.times[:, :width])[:, None]
        views.append(liked * 0.5 ** (ages / ages.new_tensor(_HALF_LIVES)[:, None]).clamp_(max=20))
    if "signals" in batch.extras:
        feedback.append(liked * by_place[-1] * batch.extras["signals"][:, :width].mT)
    if "liked" in batch.extras:  # the gentlest decay, and the steepest
        feedback.append((present - liked) * by_place[[-1, 1 % len(decays)]])
    return torch.cat(views, dim=1), torch.cat(feedback, dim=1)


def projection(index: Arrays, name: str, batch: Batch) -> Tensor:
    """Return the (n, components) sum of each history's likes in a spectrum."""
    scales = batch.only_liked(index[f"{name}.scales"].take(batch.items))
    vectors = index[f"{name}.vectors"]
    return embedding_bag(batch.items, vectors, mode="sum", per_sample_weights=scales)


def _own_votes(index: Arrays, batch: Batch) -> Votes:
    """Return a history's own items, once for each way of counting their rows."""
    items, times = batch.items[:, :_OWN_VOTERS], batch.times[:, :_OWN_VOTERS]
    counts = counts_at(batch.extras["repeats"][:, :_OWN_VOTERS], moments(index, batch) - times)
    views = torch.eye(len(counts), device=items.device).expand(len(items), -1, -1)
    return Votes(items[:, None].expand(-1, len(counts), -1), counts.transpose(0, 1), views)


def moments(index: Arrays, batch: Batch) -> Tensor:
    """Return the (n, 1) times that the histories are asked about."""
    return batch.times[:, :1].maximum(index["now"]) if "now" in index else batch.times[:, :1]


def _votes(index: Arrays, table: str, voters: Tensor, views: Tensor) -> Votes:
    """Look up the voters' lists, and scale each view by the sum of their first weights."""
    items = torch.embedding(index[f"{table}.ids"], voters).long()
    weights = torch.embedding(index[f"{table}.weights"], voters)
    return Votes(items, weights, _scaled(views, weights[:, :, :1]))


def _scaled(views: Tensor, strongest: Tensor) -> Tensor:
    return views / (views @ strongest).clamp_(min=1e-6)


def _peers(index: Arrays, batch: Batch, views: Tensor) -> tuple[Tensor, Tensor]:
    """Return the users who share most of a history's items, and two views of their closeness."""
    voters = batch.items[:, :_PEER_VOTERS]
    view = views[:, : len(_DECAYS)][:, -1, : voters.shape[1], None]  # the gentlest decay, if any
    users = torch.embedding(index["users.ids"], voters).flatten(1).long()
    weights = torch.embedding(index["users.weights"], voters).mul_(view).flatten(1)
    sums = sum_by_id(users, weights, users[:, :0], len(index["peers.ids"]))
    columns = top_columns(sums, index["peers.ids"].shape[1])
    closeness = sums.gather(1, columns)
    peers = users.gather(1, columns).mul_(closeness > 0)
    # The closest of all is often the user, so the second sets the scale.
    closeness = (closeness / closeness[:, 1:2].clamp(min=1e-6)).clamp_(max=1)
    return peers, torch.stack([closeness, closeness**3], dim=1)


def _mixed(index: Arrays, name: str, votes: Votes) -> tuple[Tensor, Tensor]:
    """Return a source's (n, votes) items, and what each vote adds to the mix."""
    gains = (votes.views.mT * index[f"mix.{name}"]).sum(2, keepdim=True)
    return votes.items.flatten(1), (votes.weights * gains).flatten(1)


def _best(
    index: Arrays, banned: Tensor, pools: list[tuple[Tensor, Tensor]], length: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the best items that are not banned, their summed votes and their scores."""
    items, votes = (torch.cat(parts, dim=1) for parts in zip(*pools, strict=True))
    sums = sum_by_id(items, votes, banned, len(index["prior"]))
    scores = index["prior"].expand(len(items), -1).gather(1, items).mul_(sums)
    columns = top_columns(scores, length)
    scores = scores.gather(1, columns)
    return items.gather(1, columns).mul_(scores > 0), sums.gather(1, columns), scores
