"""What the ranker knows about each shortlisted (user, item) pair, in named groups.

A group is a function from the index and a shortlist to (features, n, length) values, scaled so
that users are comparable. To add one, put its arrays in the index and its function in `GROUPS`.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..linalg.dense import chunk_size
from . import repeats
from .candidates import TINY, Shortlist, moments, projection
from .histories import Arrays
from .pooling import look_up
from .trends import rows_so_far, trend

_VECTOR_ENTRIES = 1 << 19  # looked up at a time, so that they stay in cache


class Group(NamedTuple):
    """A function for some features, and the array of the index without which there are none."""

    compute: Callable[[Arrays, Shortlist], Tensor]
    needs: str


def available_groups(index: Arrays) -> list[str]:
    """Return the names of the groups that an index can serve."""
    return [name for name, group in GROUPS.items() if group.needs in index]


def build_features(index: Arrays, lists: Shortlist, groups: Iterable[str]) -> dict[str, Tensor]:
    """Return each group's (features, n, length) values."""
    return {name: GROUPS[name].compute(index, lists) for name in groups}


def _shortlist(index: Arrays, lists: Shortlist) -> Tensor:
    """Return the mix's score and place, and the degrees of the item and the user."""
    scores = lists.scores
    return _logs(
        scores / (scores[:, :1] + TINY) + 1e-3,
        torch.arange(1, scores.shape[1] + 1, device=scores.device),
        index["degrees"].take(lists.items) + 1,
        lists.batch.lengths + 1,
    )


def _votes(name: str, index: Arrays, lists: Shortlist, peaks: bool = False) -> Tensor:
    """Return a source's sum under each view; with `peaks`, its strongest vote and their number."""
    votes = lists.votes_for(name)
    sums = lists.votes[name].views @ votes
    if peaks:  # a sum drowns the one item that a candidate nearly always goes with
        strongest, count = votes.amax(1, keepdim=True), votes.sign_().sum(1, keepdim=True)
        sums = torch.cat([sums, strongest, count.add_(1)], dim=1)
    return sums.add_(1e-3).log_().transpose(0, 1)


def _reverse(index: Arrays, lists: Shortlist) -> Tensor:
    """Return how much of each candidate's own closest items is in the history, or shortlisted."""
    owned, scores = lists.batch.only_liked(lists.batch.items), lists.scores
    ids = torch.embedding(index["closest.ids"], lists.items).flatten(1).long()
    weights = torch.embedding(index["closest.weights"], lists.items)
    # One look-up serves both questions: the history's items are the positive ones.
    marks = pad(scores / -(scores[:, :1] + TINY), (0, owned.shape[1]), value=1)
    found = look_up(torch.cat([lists.items, owned], dim=1), marks, ids, len(index["items"]))
    found = found.view_as(weights).mul_(weights)
    both, total = found.sum(2), weights.sum(2) + 1e-6
    direct = found.clamp_(min=0).sum(2)
    shares = (direct / total).add_(9e-3), (direct - both) / total
    return torch.stack([*shares, direct, found.amax(2), total, weights[:, :, 0]]).add_(1e-3).log_()


def _spectrum(index: Arrays, lists: Shortlist) -> Tensor:
    """Return the score within each octave, from which the ranker builds its own filter.

    The scores of the later views follow; then the cosines of all views, those of feedback too;
    and the two norms.
    """
    vectors, octaves, views = index["fine.vectors"], index["fine.octaves"], lists.all_views
    wholes = projection(index, "fine", lists.batch)[:, None]
    parts = wholes * octaves
    if views.shape[1] > 1:
        voters = lists.batch.items[:, : views.shape[2]]
        later = views[:, 1:] * index["fine.scales"].take(voters)[:, None]
        wholes = torch.cat([wholes, later @ torch.embedding(vectors, voters)], dim=1)
    scores = _products(torch.cat([parts, wholes], dim=1), vectors, lists.items)
    totals, n_squashed = scores[len(octaves) :], len(octaves) + lists.views.shape[1]
    norms, lengths = index["fine.norms"].take(lists.items), _norms(wholes).transpose(0, 1)
    units = _norms(scores[len(octaves) : n_squashed])
    units = torch.cat([units[:1].expand(len(octaves), -1, -1), units])
    return torch.cat(
        [
            _squashed(scores[:n_squashed], units),
            totals / (norms * lengths).add_(TINY),
            _logs(norms + 1e-4, lengths[0] + 1e-6),
        ]
    )


def _sequence(index: Arrays, lists: Shortlist) -> Tensor:
    """Return the smoothed transitions from each view of the history, and their cosines."""
    voters = lists.batch.items[:, : lists.views.shape[2]]
    probes = lists.views @ torch.embedding(index["sequence.sources"], voters)
    scores = _products(probes, index["sequence.vectors"], lists.items)
    norms = index["sequence.norms"].take(lists.items) * _norms(probes).transpose(0, 1)
    return torch.cat([_squashed(scores, _norms(scores)), scores / norms.add_(TINY)])


def _audience(index: Arrays, lists: Shortlist) -> Tensor:
    return torch.embedding(index["audience"], lists.items).permute(2, 0, 1)


def _trend(index: Arrays, lists: Shortlist) -> Tensor:
    """Return each candidate's decayed counts and ages at the moment asked about."""
    if "trend.now" in index:
        return torch.embedding(index["trend.now"], lists.items).permute(2, 0, 1)
    return trend(index, lists.items, moments(index, lists.batch))


def _recency(index: Arrays, lists: Shortlist) -> Tensor:
    """Return the user's time away, span and recent activity, and the item's rows by then."""
    times = lists.batch.times
    newest, oldest = times[:, :1], times.gather(1, (lists.batch.lengths - 1).clamp_(min=0))
    spans = torch.stack([index["now"] - newest, newest - oldest]).clamp_(min=0) + 1e-3
    user = torch.cat([spans, lists.views[:, -2:].sum(2).T[:, :, None] + 0.1]).log_()
    seen = rows_so_far(index, lists.items, newest) / (index["degrees"].take(lists.items) + 1)
    return torch.cat([user.expand(-1, *seen.shape), seen[None]])


def _feedback(index: Arrays, lists: Shortlist) -> Tensor:
    """Return the item's mean signals, and the user's: in all, and of their first entry."""
    user = torch.cat([(lists.feedback.sum(2) + 0.1).log(), lists.feedback[:, :, 0]], dim=1)
    items = torch.embedding(index["item_feedback"], lists.items).permute(2, 0, 1)
    return torch.cat([items, user.T[:, :, None].expand(-1, *lists.items.shape)])


def _repeats(index: Arrays, lists: Shortlist) -> Tensor:
    """Return how often and how lately the user had each candidate, and how overdue it is."""
    batch = lists.batch
    numbers = torch.arange(1, batch.items.shape[1] + 1, device=batch.items.device)
    places = look_up(batch.items, numbers.expand_as(batch.items), lists.items, len(index["items"]))
    lines = torch.arange(len(places), device=places.device)[:, None]
    entries, is_own = (lines, (places - 1).clamp_(min=0)), (places > 0).float()
    own, now, last = batch.extras["repeats"][entries], moments(index, batch), batch.times[entries]
    count, age = own[..., repeats.COUNT], now - last
    item = torch.embedding(index["item_repeats"], lists.items).permute(2, 0, 1)
    mean_gap = (last - own[..., repeats.FIRST] + item[2].exp()) / count.clamp(min=1)
    personal = _logs(
        *(repeats.counts_at(own, age) + 0.01),
        count + TINY,
        age + 3e-3,
        now - own[..., repeats.FIRST] + 3e-3,
        last - own[..., repeats.BEFORE_LAST] + 3e-3,
        mean_gap + 3e-3,
        (age + 3e-3) / (mean_gap + 3e-3),
        own[..., repeats.VISITS_SINCE] + 1,
        (count + 0.1) / (own[..., repeats.VISITS_KNOWN] + 1),
    )
    if "signals" in batch.extras:
        personal = torch.cat([personal, batch.extras["signals"][entries].permute(2, 0, 1)])
    everything = batch.extras["repeats"]
    user = _logs(
        everything[..., repeats.VISITS_KNOWN].amax(1, keepdim=True) + 1,
        (everything[..., repeats.COUNT].sum(1, keepdim=True) + 1) / (batch.lengths + 1),
    )
    return torch.cat([is_own[None], personal * is_own, item, user.expand(-1, *is_own.shape)])


def _content(index: Arrays, lists: Shortlist) -> Tensor:
    """Return the product of each candidate's attributes with each view's, and their cosine."""
    vectors, views = index["content.vectors"], lists.all_views
    probes = views @ torch.embedding(vectors, lists.batch.items[:, : views.shape[2]])
    scores = _products(probes, vectors, lists.items)
    is_new = index["degrees"].take(lists.items) == 0
    cosines = scores / _norms(probes).transpose(0, 1).add_(1e-6)
    return torch.cat([_squashed(scores, _norms(scores)), cosines, is_new[None]])


def _products(probes: Tensor, vectors: Tensor, items: Tensor) -> Tensor:
    """Return (probes, n, length) products of each history's probes with its candidates' vectors."""
    step = 1 + chunk_size(_VECTOR_ENTRIES, items.device) // (items.shape[1] * vectors.shape[1])
    pairs = zip(probes.split(step), items.split(step), strict=True)
    products = [some @ torch.embedding(vectors, own).mT for some, own in pairs]
    return torch.cat(products).transpose(0, 1)


def _squashed(scores: Tensor, norms: Tensor) -> Tensor:
    """Return a signed logarithm of scores, in units of some norm over each list."""
    relative = scores / norms.add(TINY).mul_(1 / 28)
    return relative.abs().add_(1).log_().copysign_(relative)


def _norms(vectors: Tensor) -> Tensor:
    return torch.linalg.vector_norm(vectors, dim=2, keepdim=True)


def _logs(*values: Tensor) -> Tensor:
    return torch.stack(torch.broadcast_tensors(*values)).log_()


GROUPS = {
    "shortlist": Group(_shortlist, needs="degrees"),
    "neighbors": Group(partial(_votes, "neighbors", peaks=True), needs="neighbors.ids"),
    "second_hop": Group(partial(_votes, "second_hop"), needs="neighbors.ids"),
    "reverse": Group(_reverse, needs="neighbors.ids"),
    "peers": Group(partial(_votes, "peers", peaks=True), needs="peers.ids"),
    "fine": Group(_spectrum, needs="fine.vectors"),
    "audience": Group(_audience, needs="audience"),
    "next": Group(partial(_votes, "next"), needs="next.ids"),
    "later": Group(partial(_votes, "later"), needs="later.ids"),
    "sequence": Group(_sequence, needs="sequence.vectors"),
    "trend": Group(_trend, needs="clock"),
    "recency": Group(_recency, needs="clock"),
    "feedback": Group(_feedback, needs="item_feedback"),
    "repeats": Group(_repeats, needs="repeats"),
    "similar": Group(partial(_votes, "similar", peaks=True), needs="similar.ids"),
    "content": Group(_content, needs="content.vectors"),
}
