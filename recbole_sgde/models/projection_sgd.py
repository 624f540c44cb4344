"""How the SGDE family trains W under plain SGD: the batches of an epoch, and the size of a step."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..linalg.dense import chunk_size
from ..linalg.descent import descend, second_moment

if TYPE_CHECKING:
    from .sgde import SGDE

_TRIPLES_AT_ONCE = 1 << 20  # drawing a large epoch whole would outgrow the cache
_USUAL_BATCH = 1024  # its automatic rate is one over the features' power
_RANKING_CURVATURE = 0.08  # per unit of moment, from validation runs; half of it can overshoot


class ProjectionSGD:
    """Steps on `SGDE.calculate_loss` without autograd. Each process draws a part of every batch."""

    def __init__(self, model: SGDE) -> None:
        self.group = model.sharded.group
        if not self.group.is_main:
            model.generator.manual_seed(model.seed + self.group.rank)
        users = self.group.all_gather_object(len(model.sampler.users))
        if not any(users):
            raise ValueError("every user has every item, so there is nothing to learn from")
        self.batch_size = min(model.settings.train_batch_size, model.sharded.n_edges)
        shares = [math.ceil(self.batch_size * count / sum(users)) for count in users]
        self.own_triples, self.all_triples = shares[self.group.rank], sum(shares)
        self.moment: Tensor | None = None

    def epoch(self, model: SGDE, learning_rate: float) -> float:
        """Train for an epoch, and return the mean loss."""
        n_steps = math.ceil(model.sharded.n_edges / self.batch_size)
        at_once = max(1, chunk_size(_TRIPLES_AT_ONCE, model.device) // self.batch_size)
        stretches = [min(at_once, n_steps - done) for done in range(0, n_steps, at_once)]
        return sum(n * self._steps(model, n, learning_rate) for n in stretches) / n_steps

    def _steps(self, model: SGDE, n_steps: int, learning_rate: float) -> float:
        nodes = model.comparisons(*model.sampler.by_user(n_steps * self.own_triples))
        term_weights = model.features.new_tensor(model.term_weights)

        # The L2 term is quadratic in W, so one K x K matrix holds its mean over many batches.
        if self.moment is None:
            counts = nodes[:, :, 0].flatten().bincount(minlength=len(model.features))
            total = self.group.all_reduce(second_moment(model.features, counts))
            self.moment = total / (n_steps * self.all_triples)
            self.moment.diagonal().add_(3 * model.noise_std**2)
        return descend(
            model.projection,
            model.features,
            nodes.view(3, n_steps, self.own_triples * len(term_weights)),
            term_weights.repeat(self.own_triples) / self.all_triples,
            model.settings.reg_weight * self.moment,
            model.noise_std,
            learning_rate,
            model.generator,
            self.group,
        )


def stable_rate(model: SGDE) -> float:
    """Return the automatic learning rate: in proportion to the batch, up to where it overshoots."""
    if not (model.settings.uses_sgd and model.needs_training and model.feature_power):
        return 0.01
    # Steps overshoot first where a triple's features vary most, as a popular item's do.
    degrees, weights = model.sharded.item_degrees, model.weights.double()
    moment = weights[:, None] * second_moment(model.item_factors, degrees / degrees.sum()) * weights
    # A user and another item are uniform draws, and their factors are orthonormal.
    moment += weights.square().diag() * (1 / model.n_users + 1 / model.n_items)
    steepest = float(torch.linalg.eigvalsh(moment)[-1]) + 3 * model.noise_std**2
    curvature = _RANKING_CURVATURE * sum(model.term_weights) + 2 * model.settings.reg_weight
    batch_size = min(model.settings.train_batch_size, model.sharded.n_edges)
    return min(batch_size / _USUAL_BATCH / model.feature_power, 1 / (steepest * curvature))
