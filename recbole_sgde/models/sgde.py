"""SGDE: Peng et al., section 4.1."""

import math
from functools import cached_property
from typing import Any, ClassVar, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import softplus

from ..linalg.dense import chunk_size, dot_rows
from ..linalg.descent import descend, second_moment
from ..linalg.filters import spectral_weights
from ..linalg.graph import degree_scale, fold_in, reciprocal
from ..linalg.sparse import Csr
from .base import Batch, FactorRecommender
from .settings import Settings

_TRIPLES_AT_ONCE = 1 << 20  # drawing a large epoch whole would outgrow the cache
_USUAL_BATCH = 1024  # its automatic rate is one over the features' power
_RANKING_CURVATURE = 0.08  # per unit of moment, from validation runs; half of it can overshoot


class SGDESettings(Settings):
    n_components: PositiveInt
    alpha: NonNegativeFloat
    weighting: Literal["exp", "power", "polynomial", "log", "inverse"]
    beta: float
    learn_projection: bool
    embedding_size: PositiveInt
    reg_weight: NonNegativeFloat
    learning_rate: PositiveFloat | Literal["auto"]


class SGDE(FactorRecommender):
    """Users are `P w(sigma) W` and items `Q w(sigma) W` (equation 20), and only W is learned.

    P, sigma and Q are the top singular triplets of `(D_u + alpha)^-1/2 R (D_i + alpha)^-1/2`.
    """

    settings_class: ClassVar[type[SGDESettings]] = SGDESettings
    shards_users = True

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.alpha = self.settings.alpha
        item_degrees = self.team.all_reduce(self.graph.column_sums())
        self.item_scale = degree_scale(item_degrees, self.alpha)
        k = min(self.settings.n_components, self.n_users, self.n_items)
        if self.restoring:
            sigma, item_factors = (
                self.item_scale.new_zeros(k),
                self.item_scale.new_zeros(self.n_items, k),
            )
        else:
            _, sigma, item_factors = self.decompose(dataset, self.alpha, k)
        self.register_buffer("singular_values", sigma)
        self.register_buffer("item_factors", item_factors)
        self.register_buffer("user_factors", self._user_factors(self.graph))
        self.feature_power = self._feature_power()
        self.moment: Tensor | None = None

        if self.settings.learn_projection:
            start = torch.empty(k, self.settings.embedding_size, device=self.device)
            self.projection = nn.Parameter(
                self.team.broadcast(nn.init.xavier_uniform_(start, generator=self.generator))
            )
        else:
            self.register_buffer("projection", torch.eye(k, device=self.device))
            self.skip_training(config)
        if self.settings.learning_rate == "auto":
            config["learning_rate"] = self._stable_rate(config, item_degrees)

    @property
    def weights(self) -> Tensor:
        return spectral_weights(self.singular_values, self.settings.weighting, self.settings.beta)

    @property
    def noise_std(self) -> float:
        return 0.0

    @property
    def term_weights(self) -> list[float]:
        """A weight for each comparison that a triple gives."""
        return [1.0]

    @cached_property
    def features(self) -> Tensor:
        """Weighted spectral features: a row for each user, then one for each item."""
        return torch.cat([self.user_factors, self.item_factors]).mul_(self.weights)

    def forward(self) -> tuple[Tensor, Tensor]:
        transform = self.weights[:, None] * self.projection
        return dot_rows(self.user_factors, transform.T), dot_rows(self.item_factors, transform.T)

    def item_messages(self) -> Tensor:
        return self._factor_messages() @ (self.weights[:, None] * self.projection)

    def comparisons(self, users: Tensor, liked: Tensor, other: Tensor) -> Tensor:
        """(3, n, terms) rows of `features`: anchor, nearer, farther."""
        first_item = self.graph.shape[0]
        return torch.stack([users, liked + first_item, other + first_item])[:, :, None]

    def calculate_loss(self, interaction: Batch) -> Tensor:
        """BPR (equation 22), with L2 on the embeddings of each user and their two items."""
        if not self.needs_training:
            return self.placeholder.sum() * 0
        features = self.features[self.comparisons(*self.triples(interaction))]
        if self.noise_std:
            noise = torch.randn(features.shape, generator=self.generator, device=features.device)
            features = features + self.noise_std * noise
        anchor, nearer, farther = embeddings = features @ self.projection
        deficits = (anchor * (farther - nearer)).sum(-1)
        ranking = softplus(deficits) @ deficits.new_tensor(self.term_weights)
        return (
            ranking + self.settings.reg_weight * embeddings[:, :, 0].square().sum((0, 2))
        ).mean()

    def descend_epoch(self, batch_size: int, learning_rate: float) -> float:
        """An epoch of SGD on `calculate_loss`, without autograd. Returns the mean loss."""
        edges, users = zip(
            *self.team.all_gather_object((self.graph.nnz, len(self.sampler.users))), strict=True
        )
        batch_size = min(batch_size, sum(edges))
        n_steps = math.ceil(sum(edges) / batch_size)
        shares = [math.ceil(batch_size * count / sum(users)) for count in users]
        at_once = max(1, chunk_size(_TRIPLES_AT_ONCE, self.device) // batch_size)
        stretches = [min(at_once, n_steps - done) for done in range(0, n_steps, at_once)]
        losses = [steps * self._descend(steps, shares, learning_rate) for steps in stretches]
        return sum(losses) / n_steps

    def _descend(self, n_steps: int, shares: list[int], learning_rate: float) -> float:
        """Draw batches, of which each process has its share, and step on them."""
        own = shares[self.team.rank]
        nodes = self.comparisons(*self.sampler.by_user(n_steps * own))
        term_weights = self.features.new_tensor(self.term_weights)

        # The L2 term is quadratic in W, so one K x K matrix holds its mean over many batches.
        if self.moment is None:
            counts = nodes[:, :, 0].flatten().bincount(minlength=len(self.features))
            total = self.team.all_reduce(second_moment(self.features, counts))
            self.moment = total / (n_steps * sum(shares))
            self.moment.diagonal().add_(3 * self.noise_std**2)
        return descend(
            self.projection,
            self.features,
            nodes.view(3, n_steps, own * len(term_weights)),
            term_weights.repeat(own) / sum(shares),
            self.settings.reg_weight * self.moment,
            self.noise_std,
            learning_rate,
            self.generator,
            self.team,
        )

    def whole_state(self, dataset: Any) -> dict[str, Tensor]:
        state = self.state_dict()
        if self.team.size > 1:
            pairs = (
                dataset.inter_feat[key].to(self.device) for key in (self.USER_ID, self.ITEM_ID)
            )
            state["user_factors"] = self._user_factors(
                Csr.from_pairs(next(pairs), next(pairs), (self.n_users, self.n_items))
            )
        return state

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        if self.team.size > 1 and prefix + "user_factors" in state:
            state[prefix + "user_factors"] = state[prefix + "user_factors"][self.team.share]
        super()._load_from_state_dict(state, prefix, *args)

    def _factor_messages(self) -> Tensor:
        return self.item_scale[:, None] * self.item_factors * reciprocal(self.singular_values)

    def _user_factors(self, graph: Csr) -> Tensor:
        """`P = R Q / sigma`: the same sum that places a new user, so the two agree."""
        return fold_in(graph, self._factor_messages(), self.alpha)

    def _feature_power(self) -> float:
        """The mean squared length of a user's or item's features. It sets the automatic scales."""
        n_users = sum(self.team.all_gather_object(int(self.graph.lengths.count_nonzero())))
        n_items = int(self.item_scale.count_nonzero())
        return float(self.weights.square().sum()) * (1 / n_users + 1 / n_items) / 2

    def _stable_rate(self, config: Any, item_degrees: Tensor) -> float:
        """In proportion to the batch, so that an epoch goes as far whatever its number of steps."""
        if config["learner"].lower() != "sgd" or not (self.needs_training and self.feature_power):
            return 0.01
        batch_size = min(
            config["train_batch_size"], sum(self.team.all_gather_object(self.graph.nnz))
        )
        return min(batch_size / _USUAL_BATCH / self.feature_power, self._highest_rate(item_degrees))

    def _highest_rate(self, item_degrees: Tensor) -> float:
        """Steps overshoot first where a triple's features vary most, as a popular item's do."""
        liked = second_moment(self.item_factors, item_degrees / item_degrees.sum())
        weights = self.weights.double()
        moment = weights[:, None] * liked * weights
        # A user and another item are uniform draws, and their factors are orthonormal.
        moment += weights.square().diag() * (1 / self.n_users + 1 / self.n_items)
        steepest = float(torch.linalg.eigvalsh(moment)[-1]) + 3 * self.noise_std**2
        curvature = _RANKING_CURVATURE * sum(self.term_weights) + 2 * self.settings.reg_weight
        return 1 / (steepest * curvature)
