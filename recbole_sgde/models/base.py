"""What all our models share: a training graph, seeded draws, and ranking."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar

import torch
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType
from torch import Tensor

from ..distributed.group import SINGLE_PROCESS, ProcessGroup
from ..linalg.graph import degree_scale, fold_in, normalised
from ..linalg.ranking import ItemIndex
from ..linalg.sampling import FIRST_ITEM, TripleSampler
from ..linalg.sparse import Csr
from ..linalg.svd import TOLERANCE, Factors, factorise
from .settings import Settings

Batch = Mapping[str, Tensor]  # RecBole's Interaction
_SHARED_SPECTRA = 12


class GraphRecommender(GeneralRecommender):
    """A model of a users x items graph. Row 0 and column 0 are RecBole's padding."""

    input_type = InputType.PAIRWISE
    settings_class: ClassVar[type[Settings]]
    shards_users: ClassVar[bool] = False
    """Whether several processes can share a fit."""

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.settings: Any = self.settings_class.read(config)
        self.seed: int = config["seed"]
        self.team: ProcessGroup = config["team"] or SINGLE_PROCESS
        self.generator = torch.Generator(self.device).manual_seed(self.seed + self.team.rank)
        # A restored config says that a saved state follows. It says so once: a second model
        # built from the same config starts from nothing.
        self.restoring, config["restoring"] = bool(config["restoring"]), False
        # A refit gets what `kept_in_refit` gave the same way, as RecBole fixes the arguments.
        self.inherited: dict[str, Tensor] = config.final_config_dict.pop("inherited", {})
        self.needs_training = True

        users, items = dataset.inter_feat[self.USER_ID], dataset.inter_feat[self.ITEM_ID]
        digest = self._digest(dataset, users, items)
        self.team.require_same({"their data": (digest.tolist(), config["data_digest"])})
        self.register_buffer("data_digest", digest)
        weights = self.edge_weights(config, dataset)
        users, items = self.team.own_rows(users, items)
        self.graph = Csr.from_pairs(
            self.team.local(users).to(self.device),
            items.to(self.device),
            (self.team.count(self.n_users), self.n_items),
            None if weights is None else weights.to(self.device),
        )

    def edge_weights(self, config: Any, dataset: Any) -> Tensor | None:
        """A weight for each training row, or None for a binary graph."""
        return None

    def decompose(
        self, dataset: Any, alpha: float, k: int, tolerance: float = TOLERANCE
    ) -> Factors:
        """The normalised graph's SVD. Tuning trials share one for each alpha, cut to size."""
        shared = getattr(dataset, "spectra", None)
        if shared is not None and alpha in shared and len(shared[alpha].s) >= k:
            return Factors(*(part[..., :k].clone() for part in shared[alpha]))
        matrix = normalised(self.graph, alpha, self.team)
        factors = factorise(matrix, k, self.seed, tolerance, self.team)
        if shared is not None and (alpha in shared or len(shared) < _SHARED_SPECTRA):
            shared[alpha] = factors
        return factors

    def rank(
        self, users: Tensor, k: int, exclude: Csr | None, allowed: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Scores and items as from `top_k`. `exclude` has a row for each of `users`."""
        return self.rank_histories(self.graph[self.team.local(users)], k, exclude, allowed)

    def rank_histories(
        self, histories: Csr, k: int, exclude: Csr | None, allowed: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """As `rank`, for people known only by their items."""
        raise NotImplementedError

    def contributions(self, history: Csr, item: int) -> Tensor:
        """What each entry of a one-row history adds to an item's score."""
        raise NotImplementedError

    def similarity_vectors(self) -> Tensor:
        """Item vectors whose cosines say which items are alike."""
        raise NotImplementedError

    def kept_in_refit(self) -> dict[str, Tensor]:
        """What the fit on all training rows takes over from this one, as `inherited`."""
        return {}

    def skip_training(self, config: Any) -> None:
        """Declare the model complete. RecBole's Trainer still wants a parameter and an epoch."""
        self.needs_training = False
        self.placeholder = torch.nn.Parameter(torch.zeros(1, device=self.device))
        config["epochs"] = 1

    @cached_property
    def sampler(self) -> TripleSampler:
        sampler = TripleSampler(self.graph, self.generator)
        if not any(self.team.all_gather_object(len(sampler.users))):
            raise ValueError("every user has every item, so there is nothing to learn from")
        return sampler

    def draw_epoch(self) -> Tensor:
        """(3, n) users, their items and items they lack. The SGDE papers draw users uniformly."""
        return self.sampler.by_user(self.graph.nnz)

    def batches(self, size: int) -> Iterator[dict[str, Tensor]]:
        """Of equal size, at most `size`: a short last batch would give its rows a huge step."""
        epoch = self.draw_epoch()
        for triples in epoch.tensor_split(math.ceil(epoch.shape[1] / size), dim=1):
            yield dict(zip((self.USER_ID, self.ITEM_ID, self.NEG_ITEM_ID), triples, strict=True))

    def triples(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        return batch[self.USER_ID], batch[self.ITEM_ID], batch[self.NEG_ITEM_ID]

    def whole_state(self, dataset: Any) -> dict[str, Tensor]:
        """A state that loads in one process, however many shared the fit on `dataset`."""
        return self.state_dict()

    def forget(self, *names: str) -> None:
        """Drop the named cached properties, or all of them."""
        for name in names or list(vars(self)):
            if isinstance(getattr(type(self), name, None), cached_property):
                self.__dict__.pop(name, None)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        saved = state.get(prefix + "data_digest")
        if saved is not None and not torch.equal(saved.cpu(), self.data_digest.cpu()):
            raise ValueError("the checkpoint was trained on other data than this model was given")
        self.forget()
        super()._load_from_state_dict(state, prefix, *args)

    def _digest(self, dataset: Any, users: Tensor, items: Tensor) -> Tensor:
        """Tells one set of training rows and ids from another, whatever the order of the rows."""
        keys = items.add(users, alpha=self.n_items)
        mixed = (keys * 0x2545F4914F6CDD1D).bitwise_xor_(keys >> 7).mul_(keys.bitwise_or_(1))
        digest = hashlib.sha256(str(int(mixed.sum())).encode())
        for field in (self.USER_ID, self.ITEM_ID):
            digest.update("\n".join(dataset.field2id_token[field].tolist()).encode())
        return torch.tensor(list(digest.digest()), dtype=torch.uint8, device=self.device)


class FactorRecommender(GraphRecommender):
    """A model whose scores are dot products of user and item vectors."""

    alpha = 0.0
    """What the model adds to a degree before normalising by it."""

    def forward(self) -> tuple[Tensor, Tensor]:
        """Every user's and every item's vector, without noise."""
        raise NotImplementedError

    def item_messages(self) -> Tensor:
        """What each item passes to a user who has it, before scaling by that user's degree."""
        raise NotImplementedError

    @cached_property
    @torch.no_grad()
    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.forward()

    @cached_property
    @torch.no_grad()
    def messages(self) -> Tensor:
        return self.item_messages()

    @cached_property
    def index(self) -> ItemIndex:
        real = torch.arange(self.n_items, device=self.vectors[1].device) >= FIRST_ITEM
        return ItemIndex(self.vectors[1], real)

    def train(self, mode: bool = True) -> "FactorRecommender":
        if mode or self.training:
            self.forget("vectors", "messages", "index")
        return super().train(mode)

    def predict(self, interaction: Batch) -> Tensor:
        users, items = self.forward() if self.training else self.vectors
        rows = self.team.local(interaction[self.USER_ID])
        return (users[rows] * items[interaction[self.ITEM_ID]]).sum(1)

    def full_sort_predict(self, interaction: Batch) -> Tensor:
        users, items = self.forward() if self.training else self.vectors
        return (users[self.team.local(interaction[self.USER_ID])] @ items.T).view(-1)

    def rank(
        self, users: Tensor, k: int, exclude: Csr | None, allowed: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return self._search(self.vectors[0][self.team.local(users)], k, exclude, allowed)

    def rank_histories(
        self, histories: Csr, k: int, exclude: Csr | None, allowed: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return self._search(fold_in(histories, self.messages, self.alpha), k, exclude, allowed)

    def contributions(self, history: Csr, item: int) -> Tensor:
        shares = self.messages[history.indices] @ self.vectors[1][item]
        return shares * history.values * degree_scale(history.values.sum(), self.alpha)

    def similarity_vectors(self) -> Tensor:
        return self.vectors[1]

    def _search(
        self, users: Tensor, k: int, exclude: Csr | None, allowed: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        index = self.index if allowed is None else ItemIndex(self.vectors[1], allowed)
        return index.search(users, k, exclude)
