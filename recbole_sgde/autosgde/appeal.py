"""How well a user will rate an item if they do take it: a logistic regression on the features.

The ranker says what will be taken. Every hidden row teaches that, whatever its rating.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

_RIDGE, _STEPS = 300.0, 6
_MOST_ROWS = 1 << 17


def fit_appeal(features: Tensor, grades: Tensor) -> Tensor:
    """Return the weights and then the bias for (hits, features) standardised inputs.

    Args:
        features: Of the candidates that were taken.
        grades: (hits,) their ratings, from 0 to 1.
    """
    stride = 1 + len(grades) // _MOST_ROWS
    inputs, grades = pad(features[::stride].float(), (0, 1), value=1), grades[::stride].float()
    ridge = pad(inputs.new_full((features.shape[1],), _RIDGE), (0, 1), value=1)
    weights = torch.zeros_like(ridge)
    for _ in range(_STEPS):  # Newton's method
        fitted = (inputs @ weights).sigmoid()
        curvature = (inputs.T * (fitted * (1 - fitted))) @ inputs + ridge.diag()
        weights += torch.linalg.solve(curvature, (grades - fitted) @ inputs - ridge * weights)
    return weights
