"""SGDE: Peng et al., section 4.1."""

from functools import cached_property
from typing import ClassVar, Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt
from recbole.config import Config
from recbole.data.dataset import Dataset
from torch import Tensor, nn
from torch.nn.functional import softplus

from ..linalg.dense import dot_rows
from ..linalg.filters import spectral_weights
from ..linalg.graph import degree_scale, fold_in, reciprocal
from .base import Batch, FactorRecommender
from .projection_sgd import ProjectionSGD, stable_rate
from .settings import TrainingSettings, draws_plain_negatives


class SGDESettings(TrainingSettings):
    """docs/models.md explains these, and properties/model/SGDE.yaml has their defaults."""

    n_components: PositiveInt
    alpha: NonNegativeFloat
    weighting: Literal["exp", "power", "polynomial", "log", "inverse"]
    beta: float
    learn_projection: bool
    embedding_size: PositiveInt
    reg_weight: NonNegativeFloat


class SGDE(FactorRecommender):
    """Users are `P w(sigma) W` and items `Q w(sigma) W` (equation 20), and only W is learned.

    P, sigma and Q are the top singular triplets of `(D_u + alpha)^-1/2 R (D_i + alpha)^-1/2`.
    """

    settings_class: ClassVar[type[SGDESettings]] = SGDESettings
    settings: SGDESettings

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.alpha = self.settings.alpha
        self.item_scale = degree_scale(self.sharded.item_degrees, self.alpha)
        if saved := self.saved_state:
            sigma, item_factors = saved["singular_values"], saved["item_factors"]
        else:
            k = min(self.settings.n_components, self.n_users, self.n_items)
            _, sigma, item_factors = self.decompose(dataset, self.alpha, k)
        self.register_buffer("singular_values", sigma.to(self.device))
        self.register_buffer("item_factors", item_factors.to(self.device))
        self.feature_power = self._feature_power()

        if self.settings.learn_projection:
            start = torch.empty(len(sigma), self.settings.embedding_size, device=self.device)
            self.projection = nn.Parameter(nn.init.xavier_uniform_(start, generator=self.generator))
        else:
            self.register_buffer("projection", torch.eye(len(sigma), device=self.device))
            self.skip_training()
        if self.settings.learning_rate == "auto":
            self.learning_rate = stable_rate(self)

    @property
    def weights(self) -> Tensor:
        """(K,) w(sigma)."""
        return spectral_weights(self.singular_values, self.settings.weighting, self.settings.beta)

    @property
    def noise_std(self) -> float:
        """The deviation of the noise on the features in training."""
        return 0.0

    @property
    def term_weights(self) -> list[float]:
        """A weight for each comparison that a triple gives."""
        return [1.0]

    @cached_property
    def user_factors(self) -> Tensor:
        """`P = R Q / sigma`: the same sum that places a new user, so the two agree."""
        return fold_in(self.graph, self._factor_messages(), self.alpha)

    @cached_property
    def features(self) -> Tensor:
        """Weighted spectral features: a row for each user, then one for each item."""
        return torch.cat([self.user_factors, self.item_factors]).mul_(self.weights)

    def forward(self) -> tuple[Tensor, Tensor]:
        transform = self.weights[:, None] * self.projection
        return dot_rows(self.user_factors, transform.T), dot_rows(self.item_factors, transform.T)

    def item_messages(self) -> Tensor:
        return dot_rows(self._factor_messages(), (self.weights[:, None] * self.projection).T)

    def comparisons(self, users: Tensor, liked: Tensor, other: Tensor) -> Tensor:
        """Return (3, n, terms) rows of `features`: anchor, nearer, farther."""
        first_item = self.graph.shape[0]
        return torch.stack([users, liked + first_item, other + first_item])[:, :, None]

    def calculate_loss(self, interaction: Batch) -> Tensor:
        """Return BPR (equation 22), with L2 on the embeddings of each user and their two items."""
        if not self.needs_training:
            return super().calculate_loss(interaction)
        features = self.features[self.comparisons(*self.triples(interaction))]
        if self.noise_std:
            noise = torch.randn(features.shape, generator=self.generator, device=features.device)
            features = features + self.noise_std * noise
        anchor, nearer, farther = embeddings = features @ self.projection
        deficits = (anchor * (farther - nearer)).sum(-1)
        ranking = softplus(deficits) @ self._term_weights
        return (
            ranking + self.settings.reg_weight * embeddings[:, :, 0].square().sum((0, 2))
        ).mean()

    @classmethod
    def has_written_gradient(cls, settings: SGDESettings) -> bool:
        """Return whether training is plain SGD on the loss above, which needs no autograd."""
        plain_sgd = settings.uses_sgd and not (settings.weight_decay or settings.clip_grad_norm)
        own_loss = cls.calculate_loss is SGDE.calculate_loss
        return plain_sgd and own_loss and draws_plain_negatives(settings.train_neg_sample_args)

    def epoch_without_autograd(self, learning_rate: float) -> float | None:
        if self.has_written_gradient(self.settings) and len([*self.parameters()]) == 1:
            return self._sgd.epoch(self, learning_rate)
        return None

    @cached_property
    def _sgd(self) -> ProjectionSGD:
        return ProjectionSGD(self)

    @cached_property
    def _term_weights(self) -> Tensor:
        return self.features.new_tensor(self.term_weights)

    def _factor_messages(self) -> Tensor:
        return self.item_scale[:, None] * self.item_factors * reciprocal(self.singular_values)

    def _feature_power(self) -> float:
        """Return the mean squared length of a row of `features`. It sets the automatic scales."""
        n_users, n_items = self.sharded.n_active_users, int(self.item_scale.count_nonzero())
        return float(self.weights.square().sum()) * (1 / n_users + 1 / n_items) / 2
