"""AutoSGDE's first stage: five fixed graph filters, and a mix of them that picks candidates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..linalg.dense import column_maxima, dot_rows
from ..linalg.graph import degree_scale, normalised
from ..linalg.selection import best_columns
from ..linalg.sparse import Csr
from . import regions
from .items import ItemFacts, item_facts

N_FILTERS = 5
POPULARITY_POWERS = (0.0, 0.25, 0.5)
"""A mix has a weight for each filter times each of these powers of the item's degree."""
OWNED = -100.0
"""The mixed score of an item in the history: finite, and below all others."""
_PANEL = 64
_MIX_ROUNDS = 6


def even_mix(device: torch.device) -> Tensor:
    """Every filter alike, at the middle power of popularity."""
    mix = torch.zeros(N_FILTERS, len(POPULARITY_POWERS), device=device)
    mix[:, 1] = 1 / N_FILTERS
    return mix


@dataclass(frozen=True)
class Spectrum:
    alpha: float
    values: Tensor
    vectors: Tensor
    """(items, k)"""


@dataclass(frozen=True)
class Panel:
    """The filters' responses to some histories that share a region."""

    places: Tensor
    """Which of the histories these are."""
    histories: Csr
    projections: list[Tensor]
    """For each spectrum, the (histories, k) coordinates."""
    items: Tensor
    """The region's items."""
    responses: list[Tensor]
    """For each filter, (items, histories) scores, which are zero at `owned`."""
    owned: tuple[Tensor, Tensor]


class FilterBank:
    """Walks see the graph near a user; a fine and a coarse spectrum see its communities."""

    def __init__(
        self,
        graph: Csr,
        spectra: Sequence[Spectrum],
        centres: Tensor | None = None,
        facts: ItemFacts | None = None,
    ) -> None:
        self.graph, self.spectra = graph, spectra
        self.degrees = graph.T.lengths.float()
        self.messages = [degree_scale(self.degrees, s.alpha)[:, None] * s.vectors for s in spectra]
        self.matrix = normalised(graph, 1.0)
        if centres is None:
            generator = torch.Generator(graph.device).manual_seed(0)
            centres = regions.centres(self.user_tastes, regions.region_count(graph), generator)
        self.centres = centres
        self.facts = facts or item_facts(graph, self.messages[0])
        self._last_region: dict[int, tuple[Csr, Tensor, list[Tensor]]] = {}

    @cached_property
    def user_tastes(self) -> Tensor:
        return self._tastes(self.graph)

    def panels(self, histories: Csr) -> Iterator[Panel]:
        homes = regions.homes(self._tastes(histories), self.centres)
        by_length = histories.lengths.argsort(stable=True)  # alike lengths need little padding
        width = _PANEL if homes.is_cpu else 16 * _PANEL
        for home in homes.unique().tolist():
            for places in by_length[homes[by_length] == home].split(width):
                yield self._respond(places, histories[places], *self._region(home))

    def mixed(self, panel: Panel, mix: Tensor) -> Tensor:
        """(region items, histories) scores. Popularity breaks ties."""
        gains = mix @ self.popularity_gains[:, panel.items]
        scores = self.tie_break[panel.items, None].repeat(1, len(panel.places))
        for response, gain, used in zip(panel.responses, gains, mix.any(1).tolist(), strict=True):
            if used:
                scores.addcmul_(response, gain[:, None])
        scores[panel.owned] = OWNED
        return scores

    def choose_mix(self, histories: Csr, hidden: Csr, length: int) -> Tensor:
        """Add, one at a time, whichever term ranks the hidden edges best."""
        even = even_mix(histories.device)
        mix, pools = torch.zeros_like(even), []
        for panel in self.panels(histories):
            _, rows = best_columns(self.mixed(panel, even).T, 5 * length)
            items = panel.items[rows]
            responses = torch.stack([response.T.gather(1, rows) for response in panel.responses])
            gain = (
                hidden.contains(panel.places[:, None], items) / hidden.lengths[panel.places, None]
            )
            terms = (responses[:, None] * self.popularity_gains[:, items]).flatten(0, 1)
            pools.append(
                torch.nn.functional.pad(
                    torch.cat([terms, gain[None]]), (0, 5 * length - rows.shape[1])
                )
            )
        *terms_by_kind, gain = torch.cat(pools, dim=1)
        scales = [1 / term.amax(1).mean().clamp(min=1e-12) for term in terms_by_kind]
        discount = 1 / torch.arange(8, length + 8, device=gain.device).log2()
        scores = torch.zeros_like(gain)

        def quality(trial: Tensor) -> Tensor:
            return (gain.gather(1, best_columns(trial, length)[1]) @ discount).sum()

        for _ in range(_MIX_ROUNDS):
            trials = [
                quality(scores + scale * term)
                for scale, term in zip(scales, terms_by_kind, strict=True)
            ]
            best = int(torch.stack(trials).argmax())
            scores += scales[best] * terms_by_kind[best]
            mix.view(-1)[best] += scales[best] / _MIX_ROUNDS
        return mix

    @cached_property
    def popularity_gains(self) -> Tensor:
        relative = (self.degrees + 1) / (self.degrees.max() + 1)
        return torch.stack([relative**power for power in POPULARITY_POWERS])

    @cached_property
    def tie_break(self) -> Tensor:
        return 1e-5 * self.popularity_gains[-1]

    def _tastes(self, histories: Csr) -> Tensor:
        return normalize(histories @ self.messages[-1])

    def _region(self, home: int) -> tuple[Csr, Tensor, list[Tensor]]:
        if home not in self._last_region:
            matrix, mask = regions.region(self.matrix, self.user_tastes @ self.centres[home])
            self._last_region = {home: (matrix, mask, [s.vectors[mask] for s in self.spectra])}
        return self._last_region[home]

    def _respond(
        self, places: Tensor, histories: Csr, matrix: Csr, mask: Tensor, vectors: list[Tensor]
    ) -> Panel:
        inside = histories.only_columns(mask)
        items, owned = mask.nonzero().squeeze(1), (inside.indices, inside.rows)

        def scaled(scores: Tensor) -> Tensor:
            scores[owned] = 0
            return scores.mul_(1 / column_maxima(scores).clamp(min=1e-6))

        signal = torch.zeros(len(items), len(places), device=items.device)
        signal[owned] = degree_scale(self.degrees[items[inside.indices]], 1.0)
        one_hop = scaled(matrix.T @ (matrix @ signal))
        two_hops = scaled(matrix.T @ (matrix @ one_hop))
        signal[owned] = 1
        peers = scaled(matrix.T @ (matrix @ signal).pow_(3))  # the cube favours the closest users
        projections = [histories @ messages for messages in self.messages]
        fine = scaled(dot_rows(vectors[0], projections[0] * self.spectra[0].values.square()))
        coarse = scaled(dot_rows(vectors[1], projections[1]))
        return Panel(
            places, histories, projections, items, [one_hop, two_hops, peers, fine, coarse], owned
        )
