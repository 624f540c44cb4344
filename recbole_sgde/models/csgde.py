"""CSGDE: Peng et al., section 4.3."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from ..linalg.sampling import FIRST_ITEM, pick, walk
from .rsgde import RSGDE, RSGDESettings


class CSGDESettings(RSGDESettings):
    """docs/models.md explains these, and properties/model/CSGDE.yaml has their defaults."""

    user_cl_weight: NonNegativeFloat
    item_cl_weight: NonNegativeFloat
    n_hops: PositiveInt


class CSGDE(RSGDE):
    """RSGDE, plus BPR terms that pull users and items toward their neighbours (equations 28-30).

    A neighbour is the end of a random walk, and a stranger is anyone, so no user-user or
    item-item matrix is needed.
    """

    settings_class = CSGDESettings
    settings: CSGDESettings

    @property
    def term_weights(self) -> list[float]:
        return [1.0, self.settings.user_cl_weight, self.settings.item_cl_weight]

    def comparisons(self, users: Tensor, liked: Tensor, other: Tensor) -> Tensor:
        main = super().comparisons(users, liked, other)
        graph, generator, n_hops = self.graph, self.generator, self.settings.n_hops
        near_users = self.sharded.walk_from_users(users, n_hops, generator)
        near_items = walk(graph.T, graph, liked, n_hops, generator)
        any_users = pick(self.sampler.users, len(users), generator)
        any_items = torch.randint(
            FIRST_ITEM, self.n_items, users.shape, generator=generator, device=users.device
        )
        among_users = torch.stack([users, near_users, any_users])
        among_items = torch.stack([liked, near_items, any_items]) + graph.shape[0]
        return torch.stack([main[:, :, 0], among_users, among_items], dim=2)
