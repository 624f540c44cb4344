"""What AutoSGDE's second stage knows about each shortlisted (user, item) pair."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding, normalize, one_hot

from ..linalg.selection import best_columns
from ..linalg.sparse import Csr
from .items import N_COMPANIONS, N_TRAITS
from .shortlist import OWNED, FilterBank, Panel

_N_WALKS = 3
_N_OCTAVES = 8
_HISTORY_SAMPLE = 32  # items of a history that each candidate is compared with
_LONGEST_HISTORY = 2048  # items whose companions are looked up
_TINY = 1e-12
_BEFORE_COMPANIONS = 4 + 3 * _N_WALKS + 2 * (_N_OCTAVES + 3) + 3
COMPANION_FEATURES = slice(_BEFORE_COMPANIONS, _BEFORE_COMPANIONS + 5)
N_FEATURES = COMPANION_FEATURES.stop + N_TRAITS


@dataclass(frozen=True)
class Shortlists:
    """(histories, length) candidates, best first by their mixed score."""

    histories: Csr
    projections: list[Tensor]
    items: Tensor
    mixed: Tensor
    walks: Tensor

    @classmethod
    def pick(cls, panel: Panel, mixed: Tensor, length: int) -> "Shortlists":
        scores, rows = best_columns(mixed.T, length)
        walks = torch.stack([walk.T.gather(1, rows) for walk in panel.responses[:_N_WALKS]])
        return cls(panel.histories, panel.projections, panel.items[rows], scores, walks)

    @property
    def real(self) -> Tensor:
        """False where a small catalogue has run out, and the user's own items fill the list."""
        return self.mixed > OWNED

    def __getitem__(self, rows: Tensor) -> "Shortlists":
        projections = [projection[rows] for projection in self.projections]
        return Shortlists(
            self.histories[rows],
            projections,
            self.items[rows],
            self.mixed[rows],
            self.walks[:, rows],
        )


def describe(bank: FilterBank, lists: Shortlists) -> dict[str, Tensor]:
    """Groups of (features, histories, length) values, scaled so that users are comparable."""
    mixed = lists.mixed.clamp(min=-1)
    ranks = torch.arange(1, mixed.shape[1] + 1, device=mixed.device).log().expand_as(mixed)
    activity = lists.histories.lengths.log1p()[:, None].expand_as(mixed)
    typical = lists.walks.mean(2, keepdim=True)
    relative = lists.walks / (typical + _TINY)
    groups = {
        "shortlist": torch.stack([mixed, ranks, bank.degrees[lists.items].log1p(), activity]),
        "walks": torch.cat(
            [(relative + 0.02).log(), relative.sqrt(), (typical + 1e-3).log().expand_as(relative)]
        ),
    }
    for name, spectrum, projection in zip(
        ("fine", "coarse"), bank.spectra, lists.projections, strict=True
    ):
        candidates = embedding(lists.items, spectrum.vectors)
        norms = torch.linalg.vector_norm(candidates, dim=2)
        groups[name] = _by_octave(candidates, norms, projection)
        if name == "fine":
            groups["nearest"] = _nearest_in_history(
                candidates, norms, spectrum.vectors, lists.histories
            )
    groups["companions"] = _as_companions(bank, lists)
    groups["audience"] = embedding(lists.items, bank.facts.audience).permute(2, 0, 1)
    return groups


def _by_octave(candidates: Tensor, norms: Tensor, projection: Tensor) -> Tensor:
    """The score within each octave of a spectrum: from these the network builds its filter."""
    k = projection.shape[1]
    position = torch.arange(1, k + 1, device=norms.device).log()
    octave = (position * (_N_OCTAVES - 1) / math.log(k + 1)).ceil().long()
    parts = (projection[:, None, :] * one_hot(octave, _N_OCTAVES).T) @ candidates.transpose(1, 2)
    total, length = parts.sum(1), projection.norm(dim=1, keepdim=True)
    spread = total.square().mean(1).sqrt()[:, None, None]
    rest = [
        total / (norms * length + _TINY),
        (norms + 1e-4).log(),
        (length + 1e-6).log().expand_as(norms),
    ]
    scaled = parts * (2 / (spread + _TINY))
    return torch.cat([scaled.abs().log1p_().copysign_(scaled).transpose(0, 1), torch.stack(rest)])


def _nearest_in_history(
    candidates: Tensor, norms: Tensor, vectors: Tensor, histories: Csr
) -> Tensor:
    """A history can have several interests, which its mean would blur."""
    lengths = histories.lengths[:, None]
    slots = torch.arange(int(lengths.max().clamp(1, _HISTORY_SAMPLE)), device=norms.device)
    present = slots < lengths
    entries = (
        histories.indptr[:-1, None] + slots * lengths.clamp(min=_HISTORY_SAMPLE) // _HISTORY_SAMPLE
    )
    sample = torch.nn.functional.pad(histories.indices, (0, 1))[torch.where(present, entries, -1)]
    cosines = normalize(embedding(sample, vectors), dim=2) @ candidates.transpose(1, 2)
    cosines = cosines.div_(norms[:, None, :] + _TINY).masked_fill_(~present[:, :, None], -1)
    closest, count = cosines.amax(1), present.sum(1, keepdim=True).clamp(min=1)
    near = cosines.clamp_(min=0).square_()
    broad = near.sum(1) / count
    narrow = near.square_().square_().sum(1) / count
    return torch.stack([closest, (broad + 1e-4).log(), (narrow + 1e-5).log()])


def _as_companions(bank: FilterBank, lists: Shortlists) -> Tensor:
    """A sum over a history drowns the one item that a candidate nearly always goes with."""
    items, owned = lists.items, lists.histories.thinned(_LONGEST_HISTORY)
    # Two look-ups lead from a user and an item to a place in the lists, whatever the catalogue.
    listed, numbers = items.unique(return_inverse=True)
    numbering = items.new_zeros(owned.n_columns)
    numbering[listed] = torch.arange(1, len(listed) + 1, device=items.device)
    numbering[0] = 0
    slots = torch.full((len(items), len(listed) + 1), -1, dtype=torch.int32, device=items.device)
    places = torch.arange(items.numel(), dtype=torch.int32, device=items.device)
    slots.scatter_(1, numbers + 1, places.view_as(items))
    companions = numbering[bank.facts.companions.index_select(0, owned.indices)]
    found = slots.take(companions + slots.shape[1] * owned.rows[:, None]).view(-1)
    links = (found >= 0).nonzero().squeeze(1)
    targets, sources = found[links].long(), owned.indices[links // N_COMPANIONS]
    shared = bank.facts.shared_users[sources, links % N_COMPANIONS]
    share = shared / (bank.degrees[sources] + 2)
    squared_cosine = share * shared / (bank.degrees[items.take(targets)] + 2)

    def pooled(values: Tensor, how: str) -> Tensor:
        return values.new_zeros(items.numel()).scatter_reduce_(0, targets, values, how)

    pools = [
        pooled(share, "amax") + 1e-3,
        pooled(squared_cosine, "amax") + 1e-5,
        pooled(squared_cosine, "sum") + 1e-5,
        pooled(shared, "amax") + 1,
        pooled(torch.ones_like(shared), "sum") + 1,
    ]
    return torch.stack(pools).log_().view(-1, *items.shape)
