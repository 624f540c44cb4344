"""An epoch of one of our models, on triples drawn on its device."""

import math
from collections.abc import Callable

import torch
from recbole.config import Config
from recbole.data.interaction import Interaction

from ..models.base import GraphRecommender

_HOPELESS_LOSS = 1e3  # guessing scores log 2


def own_epoch(
    model: GraphRecommender,
    config: Config,
    learning_rate: float,
    optimizer: Callable[[], torch.optim.Optimizer],
) -> float:
    """Train for an epoch, and return the mean loss: infinite once it is hopeless."""
    loss = model.epoch_without_autograd(learning_rate)
    if loss is None:
        loss = _autograd_epoch(model, config, optimizer())
    return loss if loss < _HOPELESS_LOSS else math.inf


def _autograd_epoch(
    model: GraphRecommender, config: Config, optimizer: torch.optim.Optimizer
) -> float:
    losses = []
    for batch in model.batches(config["train_batch_size"]):
        optimizer.zero_grad()
        terms = model.calculate_loss(Interaction(batch))
        loss = (
            torch.stack([term.sum() for term in terms]).sum() if isinstance(terms, tuple) else terms
        )
        loss.backward()
        if config["clip_grad_norm"]:
            torch.nn.utils.clip_grad_norm_(model.parameters(), **config["clip_grad_norm"])
        optimizer.step()
        losses.append(loss.detach())
    return float(torch.stack(losses).mean())
