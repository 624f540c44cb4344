"""Sorting and selection. On the CPU, NumPy's kernels are several times as fast as torch's."""

import numpy as np
import torch
from torch import Tensor


def ascending(keys: Tensor) -> Tensor:
    """`keys.sort().values`. The argument may be overwritten."""
    if not keys.is_cpu:
        return keys.sort().values
    keys.numpy().sort()
    return keys


def stable_order(groups: Tensor) -> Tensor:
    """`groups.argsort(stable=True)` for numbers in [0, 2**31). Each carries its place along."""
    keys = torch.arange(len(groups), device=groups.device).add_(groups, alpha=1 << 32)
    return ascending(keys).bitwise_and_((1 << 32) - 1)


def kth_largest(values: Tensor, k: int) -> Tensor:
    """Of each row."""
    place = values.shape[1] - k
    if not values.is_cpu:
        return values.kthvalue(place + 1).values
    return torch.from_numpy(np.partition(values.numpy(), place)[:, place].copy())
