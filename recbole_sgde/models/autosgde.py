"""AutoSGDE, this project's own model. docs/autosgde.md explains it."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor

from ..autosgde.items import N_COMPANIONS, N_TRAITS, ItemFacts
from ..autosgde.pairs import COMPANION_FEATURES, N_FEATURES, Shortlists, describe
from ..autosgde.regions import region_count
from ..autosgde.reranker import Reranker
from ..autosgde.shortlist import (
    N_FILTERS,
    OWNED,
    POPULARITY_POWERS,
    FilterBank,
    Panel,
    Spectrum,
    even_mix,
)
from ..linalg.dense import require_memory
from ..linalg.graph import item_spectrum
from ..linalg.ranking import NO_ITEM
from ..linalg.sampling import hold_out
from ..linalg.selection import best_columns
from ..linalg.sparse import Csr
from .base import Batch, GraphRecommender
from .settings import Settings

_FINE_ALPHA, _COARSE_ALPHA = 2.0, 20.0
_COMPONENTS_PER_ROOT_EDGE = 0.58  # 256 components for 200,000 edges
_SVD_TOLERANCE = 0.03  # octaves need the subspaces, not each vector
_HIDDEN_SHARE = 0.1
_MAX_FOLDS = 8
_USERS_FOR_MIX = 2000
_ENOUGH_TO_LEARN = 300  # hidden edges
_ENOUGH_WORK = 2e8  # lists times items; past this, another fold is not worth its time


class AutoSGDESettings(Settings):
    n_components: PositiveInt
    shortlist_size: PositiveInt
    n_training_lists: PositiveInt


class AutoSGDE(GraphRecommender):
    """Learns its graph filter by hiding training edges and looking for them.

    A mix of fixed filters shortlists items for a user, and a small network orders the shortlist.
    A shortlisted item scores its probability. The others score below zero, in the mix's order.
    """

    settings_class = AutoSGDESettings

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.skip_training(config)
        supported = math.ceil(_COMPONENTS_PER_ROOT_EDGE * math.sqrt(self.graph.nnz))
        fine = min(self.settings.n_components, supported, self.n_users, self.n_items)
        coarse = math.ceil(fine / 4)
        self.sizes = {"fine": (_FINE_ALPHA, fine), "coarse": (_COARSE_ALPHA, coarse)}
        shapes = {
            "mix": (N_FILTERS, len(POPULARITY_POWERS)),
            "centres": (region_count(self.graph), coarse),
            "learned": (),
            "audience": (self.n_items, N_TRAITS),
            "shared_users": (self.n_items, N_COMPANIONS),
        }
        for name, (_, k) in self.sizes.items():
            shapes |= {f"{name}_values": (k,), f"{name}_vectors": (self.n_items, k)}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, device=self.device))
        self.register_buffer("companions", self.get_buffer("shared_users").int())
        self.reranker = Reranker(N_FEATURES, self.generator)
        if not self.restoring:
            if self.inherited:
                self.load_state_dict(self.inherited, strict=False)
            else:
                self._learn_from_hidden_edges()
            bank = self._bank_for(self.graph)
            self.centres = bank.centres
            for name, fact in bank.facts._asdict().items():
                setattr(self, name, fact)
            for name, spectrum in zip(self.sizes, bank.spectra, strict=True):
                setattr(self, f"{name}_values", spectrum.values)
                setattr(self, f"{name}_vectors", spectrum.vectors)
            self.bank = bank

    @cached_property
    def bank(self) -> FilterBank:
        spectra = [
            Spectrum(alpha, self.get_buffer(f"{name}_values"), self.get_buffer(f"{name}_vectors"))
            for name, (alpha, _) in self.sizes.items()
        ]
        facts = ItemFacts(*map(self.get_buffer, ItemFacts._fields))
        return FilterBank(self.graph, spectra, self.centres, facts)

    def kept_in_refit(self) -> dict[str, Tensor]:
        """The mix and the networks: a twentieth more rows would teach them nothing new."""
        taught = ("mix", "learned", "reranker.")
        return {name: value for name, value in self.state_dict().items() if name.startswith(taught)}

    def features(self, bank: FilterBank, lists: Shortlists) -> Tensor:
        return torch.cat(list(describe(bank, lists).values())).permute(1, 2, 0)

    def calculate_loss(self, interaction: Batch) -> Tensor:
        return self.placeholder.sum() * 0

    def predict(self, interaction: Batch) -> Tensor:
        users, rows = interaction[self.USER_ID].unique(return_inverse=True)
        return self._pair_scores(self.graph[users], rows, interaction[self.ITEM_ID])

    def full_sort_predict(self, interaction: Batch) -> Tensor:
        users = interaction[self.USER_ID]
        scores = torch.empty(len(users), self.n_items, device=users.device)
        for scored in self._scored(self.graph[users]):
            scores[scored[0].places] = self._all_scores(*scored)
        return scores.view(-1)

    def rank_histories(
        self, histories: Csr, k: int, exclude: Csr | None, allowed: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        best = torch.full((histories.shape[0], k), -math.inf, device=histories.device)
        found = torch.full_like(best, NO_ITEM, dtype=torch.long)
        allowed = torch.arange(self.n_items, device=best.device) > 0 if allowed is None else allowed
        for panel, mixed, lists, chances in self._scored(histories):
            banned = None if exclude is None else exclude[panel.places]
            items, usable = lists.items, lists.real & allowed[lists.items]
            if banned is not None:
                usable &= ~banned.contains(
                    torch.arange(len(items), device=best.device)[:, None], items
                )
            if usable.sum(1).min() >= k:
                scores = chances.masked_fill(~usable, -math.inf)
            else:  # the list reaches below the shortlist
                scores = self._all_scores(panel, mixed, lists, chances).masked_fill_(
                    ~allowed, -math.inf
                )
                if banned is not None:
                    scores[banned.rows, banned.indices] = -math.inf
                scores, items = best_columns(scores, k)
            top, order = scores.topk(min(k, scores.shape[1]))
            best[panel.places, : top.shape[1]] = top
            found[panel.places, : top.shape[1]] = items.gather(1, order)
        return best, found.masked_fill_(best == -math.inf, NO_ITEM)

    def contributions(self, history: Csr, item: int) -> Tensor:
        """How far the score falls when each item is left out of the history."""
        size = history.nnz
        copies = history[torch.zeros(size + 1, dtype=torch.long, device=history.device)]
        histories = copies.where(
            torch.arange(copies.nnz, device=history.device) % size != copies.rows
        )
        rows = torch.arange(size + 1, device=history.device)
        scores = self._pair_scores(histories, rows, torch.full_like(rows, item))
        return scores[-1] - scores[:-1]

    def similarity_vectors(self) -> Tensor:
        return self.fine_vectors * self.fine_values.square()

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        if prefix + "centres" in state and prefix + "companions" not in state:
            # Format 1 lacks the last features. At a weight of zero, its scores stay as they were.
            for name in ItemFacts._fields:
                state[prefix + name] = torch.zeros_like(self.get_buffer(name))
            for name, neutral in (("mean", 0), ("deviation", 1), ("weight0", 0)):
                key, wider = f"{prefix}reranker.{name}", self.reranker.get_buffer(name)
                state[key], saved = torch.full_like(wider, neutral), state[key]
                state[key][tuple(map(slice, saved.shape))] = saved
        super()._load_from_state_dict(state, prefix, *args)

    def _bank_for(self, graph: Csr) -> FilterBank:
        spectra = [
            Spectrum(alpha, *item_spectrum(graph, alpha, k, self.seed, _SVD_TOLERANCE))
            for alpha, k in self.sizes.values()
        ]
        return FilterBank(graph, spectra)

    @torch.no_grad()
    def _learn_from_hidden_edges(self) -> None:
        most, length = self.settings.n_training_lists, self.settings.shortlist_size
        shape = (most, length, N_FEATURES)
        require_memory(2 * math.prod(shape), self.device, "AutoSGDE", "lower n_training_lists")
        features = torch.empty(shape, dtype=torch.half, device=self.device)
        targets, real = torch.zeros(2, most, length, device=self.device)
        n_lists, edges = 0, [self.graph.indices[:0]]
        for bank, users, lists, hits in self._exercises():
            # A list without a hidden edge teaches nothing, so it is not even described.
            useful = hits.any(1).nonzero().squeeze(1)
            if len(useful):
                rows, width = slice(n_lists, n_lists + len(useful)), hits.shape[1]
                features[rows, width:] = 0
                features[rows, :width] = self.features(bank, lists[useful]).half()
                targets[rows, :width], real[rows, :width] = hits[useful], lists.real[useful]
                edges.append((users[:, None] * self.n_items + lists.items)[hits > 0])
                n_lists = rows.stop
        n_edges = len(torch.cat(edges).unique())
        if n_edges >= _ENOUGH_TO_LEARN:
            examples = features[:n_lists], real[:n_lists].bool(), targets[:n_lists]
            # An edge hidden at random leaves its companions in sight more often than a future one.
            self.reranker.fit(*examples, n_edges, guarded=COMPANION_FEATURES)
            self.learned.fill_(1)

    def _exercises(self) -> Iterator[tuple[FilterBank, Tensor, Shortlists, Tensor]]:
        """Hide edges and shortlist without them: the filters, users, lists and weights of hits.

        The first fold also chooses the mix. A small graph gets more folds.
        """
        most, length = self.settings.n_training_lists, self.settings.shortlist_size
        n_lists = 0
        for fold in range(_MAX_FOLDS):
            hide = hold_out(self.graph.rows, _HIDDEN_SHARE, self.generator)
            visible, hidden = self.graph.where(~hide), self.graph.where(hide)
            users = hidden.lengths.nonzero().squeeze(1)
            order = torch.randperm(len(users), generator=self.generator, device=self.device)
            users = users[order[: most - n_lists]]
            bank = self._bank_for(visible)
            if fold == 0:
                some = users[:_USERS_FOR_MIX]
                if hidden.lengths[some].sum() < _ENOUGH_TO_LEARN:
                    self.mix = even_mix(self.device)
                    return
                self.mix = bank.choose_mix(visible[some], hidden[some], length)
            for panel in bank.panels(visible[users]):
                lists = Shortlists.pick(panel, bank.mixed(panel, self.mix), length)
                own = hidden[users[panel.places]]
                rows = torch.arange(own.shape[0], device=self.device)[:, None]
                weights = own.contains(rows, lists.items) / own.lengths[:, None].sqrt()
                yield bank, users[panel.places], lists, weights
            n_lists += len(users)
            if n_lists > 0.8 * most or n_lists * self.n_items > _ENOUGH_WORK:
                return

    @torch.no_grad()
    def _scored(self, histories: Csr) -> Iterator[tuple[Panel, Tensor, Shortlists, Tensor]]:
        for panel in self.bank.panels(histories):
            mixed = self.bank.mixed(panel, self.mix)
            lists = Shortlists.pick(panel, mixed, self.settings.shortlist_size)
            # With too little data to learn from, or no history to go on, the mix's order stands.
            chances = lists.mixed.softmax(1)
            if self.learned:
                reranked = self.reranker(self.features(self.bank, lists), lists.real)
                chances = torch.where(panel.histories.lengths[:, None] > 0, reranked, chances)
            yield panel, mixed, lists, chances

    def _all_scores(
        self, panel: Panel, mixed: Tensor, lists: Shortlists, chances: Tensor
    ) -> Tensor:
        scores = self.bank.tie_break.repeat(len(chances), 1)
        scores[:, panel.items] = mixed.T
        ceiling = scores.scatter(1, lists.items, OWNED).amax(1, keepdim=True).clamp(min=0)
        scores.sub_(ceiling + 1e-5).scatter_(1, lists.items, chances)
        scores[panel.histories.rows, panel.histories.indices] = 2 * OWNED
        return scores

    def _pair_scores(self, histories: Csr, rows: Tensor, items: Tensor) -> Tensor:
        scores = torch.empty(len(rows), device=rows.device)
        positions = torch.arange(len(rows), device=rows.device)
        asked = Csr.from_pairs(rows, positions, (histories.shape[0], len(rows)))
        for scored in self._scored(histories):
            own = asked[scored[0].places]
            scores[own.indices] = self._all_scores(*scored)[own.rows, items[own.indices]]
        return scores
