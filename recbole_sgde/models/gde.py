"""GDE: Peng et al., section 3.1."""

import math
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from recbole.config import Config
from recbole.data.dataset import Dataset
from torch import Tensor, nn
from torch.nn.functional import softplus

from ..linalg.dense import dot_rows
from ..linalg.filters import spectral_weights
from ..linalg.graph import degree_scale, normalised, roughest
from ..linalg.memory import require_memory
from ..linalg.svd import svd_bytes
from .base import Batch, FactorRecommender
from .settings import TrainingSettings

_SVD_TOLERANCE = 1e-3  # thousands of near-equal values: only their span matters
_ADAM_STEP = 0.8
_RECENCY = 5  # the average leans on about the last fifth of the steps
_FOLDS_IN_FROM = 1e-3  # an eigenvector with a smaller value is not a sum over a user's items


class GDESettings(TrainingSettings):
    """docs/models.md explains these, and properties/model/GDE.yaml has their defaults."""

    smooth_ratio: Annotated[float, Field(gt=0, le=1)]
    rough_ratio: Annotated[float, Field(ge=0, lt=1)]
    beta: float
    embedding_size: PositiveInt
    dropout_prob: Annotated[float, Field(ge=0, lt=1)]
    loss_type: Literal["adaptive", "bpr"]
    reg_weight: NonNegativeFloat
    average_steps: bool
    momentum: Annotated[float, Field(ge=0, lt=1)]


class _Expansion(torch.autograd.Function):
    """`basis @ coefficients`, by the fastest product in each direction."""

    @staticmethod
    def forward(context: Any, basis: Tensor, coefficients: Tensor) -> Tensor:
        context.basis = basis
        return dot_rows(basis, coefficients.T)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, context.basis.T @ gradients[0]


class FilteredEmbedding(nn.Module):
    """`L E` with `L = P diag(w) P^T` (equation 10), without building L or E.

    Only `Z = P^T E` reaches the output, and SGD on E is SGD on Z, so Z is the parameter.
    """

    basis: Tensor
    eigenvalues: Tensor

    def __init__(
        self, eigenvalues: Tensor, basis: Tensor, settings: GDESettings, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.settings, self.generator = settings, generator
        self.register_buffer("eigenvalues", eigenvalues)
        self.register_buffer("basis", basis)
        shape = (len(eigenvalues), settings.embedding_size)
        xavier = math.sqrt(2 / (len(basis) + settings.embedding_size))
        start = xavier * torch.randn(shape, generator=generator, device=basis.device)
        self.coefficients = nn.Parameter(start)
        self.set_aside: Tensor | None = None
        """In training, the running average of the coefficients; otherwise, their latest value."""
        self.n_averaged, self.step_due = 0, False

    @property
    def weights(self) -> Tensor:
        return (self.settings.beta * self.eigenvalues).exp()[:, None]

    def forward(self, nodes: Tensor | None = None) -> Tensor:
        filtered = self.weights * self.coefficients
        if nodes is None:
            return _Expansion.apply(self.basis, filtered)
        if 3 * len(nodes) > len(self.basis):  # cheaper than copying that many rows
            return self().index_select(0, nodes)
        return _Expansion.apply(self.basis.index_select(0, nodes), filtered)

    @torch.no_grad()
    def update_average(self, step_follows: bool) -> None:
        """Add the last step to the running average, about which large steps leave Z jittering."""
        if self.step_due:
            if self.set_aside is None:
                self.set_aside, self.n_averaged = self.coefficients.clone(), 0
            self.set_aside.lerp_(self.coefficients, _RECENCY / (_RECENCY + self.n_averaged))
            self.n_averaged += 1
        self.step_due = step_follows

    def train(self, mode: bool = True) -> Self:
        self.update_average(step_follows=False)
        if mode != self.training and self.set_aside is not None:
            self.coefficients.data, self.set_aside = self.set_aside, self.coefficients.data
        return super().train(mode)

    def _load_from_state_dict(self, *args: Any) -> None:
        self.set_aside, self.step_due = None, False
        super()._load_from_state_dict(*args)

    def with_dropout(self, nodes: Tensor) -> Tensor:
        """Rows with the mean and variance that they have when entries of L are dropped."""
        rate = self.settings.dropout_prob
        if not rate:
            return self(nodes)
        # The spread follows each column's growth since the probe, and so has a gradient.
        spread = self.probe[nodes] * self.coefficients.norm(dim=0)
        noise = torch.randn(spread.shape, generator=self.generator, device=spread.device)
        return (1 - rate) * self(nodes) + math.sqrt(rate * (1 - rate)) * spread * noise

    @torch.no_grad()
    def probe_spread(self) -> None:
        """Estimate each output's spread under dropout."""
        # With random signs on E, the square of `L E` has mean `sum_j L_uj^2 E_j^2`.
        signed = dot_rows(self.basis, self.coefficients.T)
        signed *= (
            torch.rand(signed.shape, generator=self.generator, device=signed.device).round() * 2 - 1
        )
        filtered = dot_rows(self.basis, (signed.T @ self.basis) * self.weights.T)
        self.probe = filtered / self.coefficients.norm(dim=0)


class GDE(FactorRecommender):
    """Free embeddings, filtered down to the smoothest and roughest eigenvectors of each side."""

    settings_class = GDESettings
    settings: GDESettings
    default_epochs = 40

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        settings = self.settings
        spectral_weights(torch.ones(1), "exp", settings.beta)  # refuses a beta that overflows
        matrix = normalised(self.graph)
        sides = (matrix, matrix.T)
        sizes = [int(side.lengths.count_nonzero()) for side in sides]
        n_smooth = [min(max(1, int(settings.smooth_ratio * size)), *sizes) for size in sizes]
        n_rough = [
            min(int(settings.rough_ratio * size), size - smooth)
            for size, smooth in zip(sizes, n_smooth, strict=True)
        ]
        k = max(*n_smooth, *n_rough)
        require_memory(
            svd_bytes(*matrix.shape, k),
            self.device,
            f"GDE with {k} features",
            "lower " + ("smooth_ratio" if k in n_smooth else "rough_ratio"),
        )

        if not self.saved_state:
            u, sigma, v = self.decompose(dataset, 0.0, max(n_smooth), _SVD_TOLERANCE)
        embeddings = []
        for side, smooth, rough in zip(sides, n_smooth, n_rough, strict=True):
            values = torch.zeros(smooth + rough, device=self.device)
            basis = torch.zeros(side.shape[0], smooth + rough, device=self.device)
            if not self.saved_state:
                values[:smooth] = sigma[:smooth].square()
                basis[:, :smooth] = (u if side is matrix else v)[:, :smooth]
                values[smooth:], basis[:, smooth:] = roughest(side, rough, self.seed)
            embeddings.append(FilteredEmbedding(values, basis, settings, self.generator))
        self.user_embedding, self.item_embedding = embeddings
        self.rows_until_probe = 0
        if settings.learning_rate == "auto":
            self.learning_rate = self._stable_rate()

    def forward(self) -> tuple[Tensor, Tensor]:
        return self.user_embedding(), self.item_embedding()

    def item_messages(self) -> Tensor:
        # P = N N^T P / eigenvalue, so a user's row of P is a sum over their items.
        side = self.user_embedding
        inverse = torch.where(side.eigenvalues > _FOLDS_IN_FROM, 1 / side.eigenvalues, 0.0)
        users = side.basis @ (inverse[:, None] * side.weights * side.coefficients)
        item_scale = degree_scale(self.sharded.item_degrees)
        return item_scale[:, None] * (normalised(self.graph).T @ users)

    def calculate_loss(self, interaction: Batch) -> Tensor:
        users, liked, other = self.triples(interaction)
        if self.settings.dropout_prob and self.rows_until_probe <= 0:  # once an epoch
            self.user_embedding.probe_spread()
            self.item_embedding.probe_spread()
            self.rows_until_probe = self.graph.nnz
        self.rows_until_probe -= len(users)
        if self.settings.average_steps and self.training:
            self.user_embedding.update_average(step_follows=True)
            self.item_embedding.update_average(step_follows=True)

        user = self.user_embedding.with_dropout(users)
        items = self.item_embedding.with_dropout(torch.cat([liked, other]))
        positive, negative = (items.view(2, *user.shape) * user).sum(2)
        if self.settings.loss_type == "adaptive":
            negative = negative * (1 - (1 - negative.detach().sigmoid().clamp(max=0.99)).log10())
        l2 = user.square().sum() + items.square().sum()
        return (softplus(negative - positive).sum() + self.settings.reg_weight * l2) / len(users)

    def _stable_rate(self) -> float:
        """Return a rate that suits the smoothest feature, and under SGD the most mobile node."""
        sides = (self.user_embedding, self.item_embedding)
        steepest = max(float(side.weights.max()) for side in sides)
        if not self.settings.uses_sgd:
            return _ADAM_STEP / steepest
        leverage = max(
            float((rows * side.weights.T).square().sum(1).max())
            for side in sides
            for rows in side.basis.split(1024)
        )
        # A batch's mean loss gives each node about one part in this many.
        parts = min(self.settings.train_batch_size, self.n_users - 1, self.n_items - 1)
        return parts * min((1 - self.settings.momentum) / max(2 * leverage, 1e-9), 5 / steepest**2)
