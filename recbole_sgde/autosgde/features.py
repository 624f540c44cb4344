"""What the ranker knows about each shortlisted (user, item) pair, in named groups.

A group is a function from the index and a shortlist to (features, n, length) values, scaled so
that users are comparable. To add one, put its arrays in the index and its function in `GROUPS`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from ._x import X
from .candidates import TINY, Shortlist
from .histories import Arrays
from .pooling import places_in
from .trends import rows_so_far, trend


@dataclass(frozen=True)
class Group:
    """Features, and the array of the index without which there are none."""

    needs: str
    compute: Callable[[Arrays, Shortlist], Tensor]


def available_groups(index: Arrays) -> list[str]:
    """Return the names of the groups that an index can serve."""
    return [name for name, group in GROUPS.items() if group.needs in index]


def build_features(index: Arrays, lists: Shortlist, groups: Iterable[str]) -> dict[str, Tensor]:
    """Return each group's (features, n, length) values."""
    return {name: GROUPS[name].compute(index, lists) for name in groups}


def _shortlist(index: Arrays, lists: Shortlist) -> Tensor:
    """Return the mix's score and place, and the degrees of the item and the user."""
    scores = lists.scores
    places = torch.arange(1, scores.shape[1] + 1, device=scores.device)
    columns = [
        scores / (scores[:, :1] + TINY) + 1e-3,
        places,
        index["degrees"].take(lists.items) + 1,
        lists.query.batch.lengths + 1,
    ]
    return torch.stack(torch.broadcast_tensors(*columns)).log_()


def _votes(name: str, strongest: bool, index: Arrays, lists: Shortlist) -> Tensor:
    """Return a source's sum under each view, and perhaps its strongest vote and their number."""
    similarities = lists.similarities(name, len(index["items"]))
    sums = (lists.votes[name].views @ similarities).transpose(0, 1)
    parts = [(sums + 1e-3).log_()]
    if strongest:  # a sum drowns the one item that a candidate nearly always goes with
        parts.append(torch.stack([similarities.amax(1) + 1e-3, similarities.sign().sum(1) + 1]).log_())
    return torch.cat(parts)


def _reverse(index: Arrays, lists: Shortlist) -> Tensor:
    """Return how many of each candidate's own neighbours are in the history, or shortlisted."""
    owned, scores = lists.query.batch.items[:, :2048], lists.scores
    ids = torch.embedding(index["neighbors.ids"][:, : X("Kr", 48)], lists.items)
    weights = torch.embedding(index["neighbors.weights"][:, : X("Kr", 48)], lists.items)
    places = places_in(torch.cat([lists.items, owned], 1), ids.flatten(1).long(), len(index["items"]))
    direct = weights * (places > scores.shape[1]).view_as(weights)
    relative = pad(scores / (scores[:, :1] + TINY), (1, owned.shape[1]))
    second = (weights * relative.gather(1, places).view_as(weights)).sum(2)
    total, sums = weights.sum(2) + 1e-6, direct.sum(2)
    return torch.stack([sums / total + 0.01, sums + 1e-3, direct.amax(2) + 1e-3, second / total + 1e-3, total + 1e-3, weights[:, :, 0] + 1e-3]).log_()


def _spectrum(name: str, index: Arrays, lists: Shortlist) -> Tensor:
    """Return the score within each octave: from these the ranker builds its own filter."""
    query, vectors = lists.query, index[f"{name}.vectors"]
    projection, octaves = query.projections[name][:, None], index[f"{name}.octaves"]
    probes = torch.cat([projection * octaves, projection], dim=1)
    if query.views.shape[1] > 1:
        voters = query.batch.items[:, : query.views.shape[2]]
        views = query.views[:, 1:] * index[f"{name}.scales"].take(voters)[:, None]
        probes = torch.cat([probes, views @ torch.embedding(vectors, voters)], dim=1)
    scores = _products(probes, vectors, lists.items)
    parts, totals = scores[: len(octaves)], scores[len(octaves) :]
    norms = index[f"{name}.norms"].take(lists.items)
    lengths = probes[:, len(octaves) :].norm(dim=2).T[:, :, None]
    sizes = torch.stack(torch.broadcast_tensors(norms + 1e-4, lengths[0] + 1e-6)).log_()
    spreads = totals.square().mean(2, keepdim=True).sqrt_() + TINY
    relative = torch.cat([parts / spreads[0], totals[1:] / spreads[1:]]).mul_(2)
    return torch.cat([relative.abs().log1p_().copysign_(relative), totals / (norms * lengths + TINY), sizes])


def _sequence(index: Arrays, lists: Shortlist) -> Tensor:
    """Return the smoothed transitions from each view of the history."""
    query = lists.query
    voters = query.batch.items[:, : query.views.shape[2]]
    probes = query.views @ torch.embedding(index["sequence.sources"], voters)
    scores = _products(probes, index["sequence.vectors"], lists.items)
    norms = index["sequence.norms"].take(lists.items) * probes.norm(dim=2).T[:, :, None]
    relative = 2 * scores / (scores.square().mean(2, keepdim=True).sqrt_() + TINY)
    return torch.cat([relative.abs().log1p_().copysign_(relative), scores / (norms + TINY)])


def _products(probes: Tensor, vectors: Tensor, items: Tensor) -> Tensor:
    """Return (probes, n, length) products of each history's probes with its candidates' vectors."""
    step = max(1, (1 << 18) // (items.shape[1] * vectors.shape[1])) if items.is_cpu else len(items)
    pairs = zip(probes.split(step), items.split(step), strict=True)
    return torch.cat([some @ torch.embedding(vectors, own).mT for some, own in pairs]).transpose(0, 1)


def _audience(index: Arrays, lists: Shortlist) -> Tensor:
    return torch.embedding(index["audience"], lists.items).permute(2, 0, 1)


def _trend(index: Arrays, lists: Shortlist) -> Tensor:
    """Return each candidate's decayed counts and ages at the moment asked about."""
    moments = lists.query.batch.times[:, :1].clamp(max=1).maximum(index["now"])
    return trend(index, lists.items, moments)


def _recency(index: Arrays, lists: Shortlist) -> Tensor:
    """Return how long the user has been away, and how much of the item's life they saw."""
    query = lists.query
    latest = query.batch.times[:, :1]
    idle = (index["now"] - latest).clamp_(min=0) + 1e-3
    oldest = query.batch.times.gather(1, (query.batch.lengths - 1).clamp(min=0))
    user = torch.cat([idle, latest - oldest + 1e-3, query.views[:, -2:].sum(2) + 0.1], dim=1).log_()
    seen = rows_so_far(index, lists.items, latest) / (index["degrees"].take(lists.items) + 1)
    return torch.cat([user.T[:, :, None].expand(-1, *lists.items.shape), seen[None]])


GROUPS = {
    "shortlist": Group("prior", _shortlist),
    "neighbors": Group("neighbors.ids", partial(_votes, "neighbors", True)),
    "second_hop": Group("neighbors.ids", partial(_votes, "second_hop", False)),
    "peers": Group("peers.ids", partial(_votes, "peers", True)),
    "reverse": Group("neighbors.ids", _reverse),
    "next": Group("next.ids", partial(_votes, "next", False)),
    "later": Group("later.ids", partial(_votes, "later", False)),
    "fine": Group("fine.vectors", partial(_spectrum, "fine")),
    "coarse": Group("coarse.vectors", partial(_spectrum, "coarse")),
    "sequence": Group("sequence.vectors", _sequence),
    "audience": Group("audience", _audience),
    "trend": Group("clock", _trend),
    "recency": Group("clock", _recency),
}
