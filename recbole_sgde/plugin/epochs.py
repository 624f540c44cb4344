"""An epoch of one of our models, on triples drawn on its device."""

import math
from collections.abc import Callable
from typing import Any

import torch
from recbole.config import Config
from recbole.data.interaction import Interaction

from ..models import SGDE, GraphRecommender

_HOPELESS_LOSS = 1e3  # guessing scores log 2


def own_epoch(
    model: Any, config: Config, optimizer: Callable[[], torch.optim.Optimizer]
) -> float | None:
    """Train for an epoch and return the mean loss, or None where RecBole's loader is needed."""
    negatives = config["train_neg_sample_args"]
    plain_negatives = (negatives["distribution"], negatives["sample_num"], negatives["dynamic"])
    drawn_here = isinstance(model, GraphRecommender) and plain_negatives == ("uniform", 1, False)
    plain_sgd = config["learner"].lower() == "sgd" and not (
        config["weight_decay"] or config["clip_grad_norm"]
    )
    # The written-out gradient is that of SGDE's own loss, with W as the only parameter.
    unchanged = (
        type(model).calculate_loss is SGDE.calculate_loss and len([*model.parameters()]) == 1
    )
    if drawn_here and plain_sgd and unchanged:
        loss = model.descend_epoch(config["train_batch_size"], config["learning_rate"])
    elif config["team"] and config["team"].size > 1:
        raise ValueError("several processes train only by plain SGD with uniform negatives")
    elif drawn_here:
        loss = _autograd_epoch(model, config, optimizer())
    else:
        return None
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
