"""Times, ratings and quantities as the share of rows below them.

Such shares mean the same in any unit, and one stray value cannot stretch them.
"""

import torch
from torch import Tensor

_KNOTS = 1024


def varies(values: Tensor | None) -> bool:
    """Return whether there are two different finite values."""
    known = None if values is None else values[values.isfinite()]
    return known is not None and bool((known != known[:1]).any())


def fit_quantiles(values: Tensor, ties: float = 1.0) -> Tensor:
    """Return a (2, knots) map from a value to the share of lower ones, and `ties` of equal ones.

    `values` must vary.
    """
    known = values[values.isfinite()].double().sort().values
    knots = known[torch.linspace(0, len(known) - 1, _KNOTS, dtype=torch.float64).long()].unique()
    below, up_to = (torch.searchsorted(known, knots, right=side).double() for side in (False, True))
    return torch.stack([knots, below.lerp(up_to, ties) / len(known)])


def read_quantiles(quantiles: Tensor, values: Tensor) -> Tensor:
    """Return each float64 value's float32 share, on the map's device. That of -inf is 0."""
    values = values.to(quantiles.device)
    right = torch.searchsorted(quantiles[0], values).clamp_(1, quantiles.shape[1] - 1)
    (start, low), (stop, high) = quantiles[:, right - 1], quantiles[:, right]
    return low.lerp(high, ((values - start) / (stop - start)).clamp_(-1e9, 1)).clamp_(min=0).float()
