"""Weighting functions: how much each singular value counts."""

from collections.abc import Callable

import torch
from torch import Tensor

WEIGHTINGS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "exp": lambda sigma, beta: (beta * sigma).exp(),
    "power": lambda sigma, beta: sigma**beta,
    "polynomial": lambda sigma, beta: torch.stack([sigma**n for n in range(int(beta) + 1)]).sum(0),
    "log": lambda sigma, beta: (beta * sigma).log1p(),
    "inverse": lambda sigma, beta: 1 / (1 - beta * sigma),
}


def spectral_weights(sigma: Tensor, weighting: str, beta: float) -> Tensor:
    """A positive weight for each singular value, and zero past the rank."""
    if weighting == "polynomial" and (beta < 0 or beta != int(beta)):
        raise ValueError(f"polynomial weighting takes a number of layers as beta, not {beta:g}")
    weights = torch.where(sigma > 0, WEIGHTINGS[weighting](sigma, beta), 0.0)
    # The fourth power, because training squares the scores' scale.
    if not ((weights**4).isfinite() & ((weights > 0) | (sigma == 0))).all():
        raise ValueError(
            f"beta={beta:g} is out of range for {weighting} weighting: weights must be positive "
            f"and finite for singular values up to {float(sigma.max()):.3f}"
        )
    return weights
