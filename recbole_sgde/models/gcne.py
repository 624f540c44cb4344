"""GCNE: Cai et al., section 2."""

from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from recbole.config import Config
from recbole.data.dataset import Dataset
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, softplus

from ..linalg.graph import degree_scale, normalised
from ..linalg.sparse import Csr
from .base import Batch, FactorRecommender
from .settings import Settings


class GCNESettings(Settings):
    """docs/models.md explains these, and properties/model/GCNE.yaml has their defaults."""

    embedding_size: PositiveInt
    n_layers: PositiveInt
    propagation: Literal["light", "ngcf"]
    use_ratings: bool
    reg_weight: NonNegativeFloat
    require_pow: bool
    learning_rate: PositiveFloat


def rating_weights(ratings: Tensor) -> Tensor:
    """Return positive ratings as they are, zero or blank as typical, negative as the weakest."""
    rated = ratings[ratings > 0]
    if not len(rated):
        return torch.ones_like(ratings)
    weights = torch.where(ratings > 0, ratings, rated.double().mean().float())
    return torch.where(ratings < 0, rated.min(), weights)


class _SymmetricProduct(torch.autograd.Function):
    """`matrix @ dense` for a symmetric matrix, whose gradient is then the same fast product."""

    @staticmethod
    def forward(context: Any, matrix: Csr, dense: Tensor) -> Tensor:
        context.matrix = matrix
        return matrix @ dense.detach()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, context.matrix @ gradients[0]


class GCNE(FactorRecommender):
    """LightGCN on an adjacency whose entries are ratings (equations 2, 3, 5 and 6)."""

    settings_class = GCNESettings
    settings: GCNESettings
    default_epochs = 80

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        size, n_nodes = self.settings.embedding_size, self.n_users + self.n_items
        matrix = normalised(self.graph)
        users, items = matrix.rows, matrix.indices + self.n_users
        self.adjacency = Csr.from_pairs(
            torch.cat([users, items]),
            torch.cat([items, users]),
            (n_nodes, n_nodes),
            matrix.values.repeat(2),
        )
        self.embedding = nn.Parameter(
            torch.cat([self._xavier(self.n_users, size), self._xavier(self.n_items, size)])
        )
        if self.settings.propagation == "ngcf":
            transforms = [self._xavier(size, size) for _ in range(2 * self.settings.n_layers)]
            self.transforms = nn.Parameter(torch.stack(transforms).view(-1, 2, size, size))

    def edge_weights(self) -> Tensor | None:
        if not self.settings.use_ratings:
            return None
        ratings = self.rows.values
        if ratings is None:
            self.logger.warning(
                "GCNE found no rating column, so every edge weighs 1 and the model is LightGCN"
            )
            return None
        return rating_weights(ratings)

    def layers(self) -> list[Tensor]:
        """Every node's embedding after 0, 1, ... `n_layers` steps."""
        layers: list[Tensor] = [self.embedding]
        for layer in range(self.settings.n_layers):
            own = layers[-1]
            mixed = _SymmetricProduct.apply(self.adjacency, own)
            if self.settings.propagation == "ngcf":  # equation 4
                linear, bilinear = self.transforms[layer]
                mixed = leaky_relu((mixed + own) @ linear + (mixed * own) @ bilinear, 0.2)
            layers.append(mixed)
        return layers

    def forward(self) -> tuple[Tensor, Tensor]:
        first, *rest = self.layers()
        nodes = sum(rest, first) / (len(rest) + 1)
        return nodes[: self.n_users], nodes[self.n_users :]

    def item_messages(self) -> Tensor:
        # A new user has no layer 0, and each later layer is a sum over their items' last one.
        if self.settings.propagation == "ngcf":  # not linear, so the items' outputs stand in
            passed = self.forward()[1]
        else:
            layers = self.layers()
            passed = torch.stack(layers[:-1]).sum(0)[self.n_users :] / len(layers)
        return degree_scale(self.sharded.item_degrees)[:, None] * passed

    def draw_epoch(self) -> Tensor:
        return self.sampler.by_edge()

    def calculate_loss(self, interaction: Batch) -> Tensor:
        """BPR, with RecBole's L2 on the batch's first-layer embeddings."""
        users, liked, other = self.triples(interaction)
        nodes = torch.cat([users, liked + self.n_users, other + self.n_users])
        first, *rest = self.layers()
        outputs = sum(rest, first).index_select(0, nodes) / (len(rest) + 1)
        user, positive, negative = outputs.view(3, len(users), -1)
        norms = first.index_select(0, nodes).view(3, -1).norm(dim=1)
        l2 = norms.square().sum() / 2 if self.settings.require_pow else norms.sum()
        ranking = softplus((user * (negative - positive)).sum(1)).mean()
        return ranking + self.settings.reg_weight * l2 / len(users)

    def _xavier(self, *shape: int) -> Tensor:
        empty = torch.empty(shape, device=self.device)
        return nn.init.xavier_uniform_(empty, generator=self.generator)
