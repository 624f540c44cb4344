"""An epoch of one of our models, on triples drawn on its device."""

import math
from collections.abc import Callable
from typing import Any

import torch
from recbole.config import Config
from recbole.data.interaction import Interaction

from ..models import SGDE, GraphRecommender

_HOPELESS_LOSS = 1e3  # guessing scores log 2


def descends(config: Config, model_class: Any) -> bool:
    """Whether the written-out gradient applies: plain SGD on SGDE's own loss."""
    plain_sgd = config["learner"].lower() == "sgd" and not (
        config["weight_decay"] or config["clip_grad_norm"]
    )
    own_loss = model_class.calculate_loss is SGDE.calculate_loss
    return plain_sgd and own_loss and _plain_negatives(config)


def _plain_negatives(config: Config) -> bool:
    args = config["train_neg_sample_args"]
    return (args["distribution"], args["sample_num"], args["dynamic"]) == ("uniform", 1, False)


def own_epoch(
    model: Any, config: Config, optimizer: Callable[[], torch.optim.Optimizer]
) -> float | None:
    """Train for an epoch and return the mean loss, or None where RecBole's loader is needed."""
    if not (isinstance(model, GraphRecommender) and _plain_negatives(config)):
        return None
    if descends(config, type(model)) and len([*model.parameters()]) == 1:
        loss = model.descend_epoch(config["train_batch_size"], config["learning_rate"])
    elif model.team.size > 1:
        raise ValueError("several processes learn only SGDE's projection: run without torchrun")
    else:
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
