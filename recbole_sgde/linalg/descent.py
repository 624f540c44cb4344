"""SGD on a projection W shared by fixed features, with the gradient written out.

A comparison asks that an anchor a score a nearer node p above a farther node n. Its margin is
`a W W^T (p - n)`, so a step needs two thin products and no autograd graph.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import embedding, embedding_bag, softplus

from ..distributed.group import SINGLE_PROCESS, ProcessGroup
from .dense import chunk_size, dot_rows

_ROWS_AT_ONCE = 1 << 12


def second_moment(features: Tensor, counts: Tensor) -> Tensor:
    """The sum of `count * outer(f, f)` over the rows of `features`."""
    chunks = zip(features.split(1 << 16), counts.split(1 << 16), strict=True)
    return torch.stack([(rows * count[:, None]).T @ rows for rows, count in chunks]).sum(0)


@torch.no_grad()
def descend(
    projection: Tensor,
    features: Tensor,
    comparisons: Tensor,
    weights: Tensor,
    penalty: Tensor,
    noise_std: float,
    learning_rate: float,
    generator: torch.Generator,
    group: ProcessGroup = SINGLE_PROCESS,
) -> float:
    """Take a step on each batch, in place, and return the mean loss.

    `comparisons` is (3, steps, batch): rows of `features` for a, p and n. The loss of a batch is
    `sum(weights * softplus(-margins)) + trace(W^T penalty W)`, with Gaussian noise on every
    feature. With several processes, each process passes its part of every batch.
    """
    _, n_steps, batch = comparisons.shape
    device, size = features.device, batch * features.shape[1]
    if noise_std:
        # Fresh noise would cost more than the step. Batches take it from random places in a pool.
        pool = torch.randn(4 * size + 1, generator=generator, device=device).mul_(noise_std)
        places = torch.randint(size + 1, (n_steps, 2), generator=generator, device=device).tolist()

    deficits = torch.empty(n_steps, batch, device=device)  # minus the margins
    steps = zip(_gathered(features, comparisons), deficits, strict=True)
    for step, ((anchors, gaps), deficit) in enumerate(steps):
        if noise_std:
            first, second = places[step]
            anchors.view(-1).add_(pool[first : first + size])
            gaps.view(-1).add_(pool[2 * size + second : 3 * size + second], alpha=math.sqrt(2))
        torch.sum(dot_rows(anchors, projection @ projection.T).mul_(gaps), dim=1, out=deficit)
        slope = group.all_reduce(anchors.T @ gaps.mul_(deficit.sigmoid().mul_(weights)[:, None]))
        gradient = (slope + slope.T).add_(penalty, alpha=2) @ projection
        projection.sub_(gradient, alpha=learning_rate)
    ranking_loss = group.all_reduce((softplus(deficits) @ weights).mean())
    return float(ranking_loss + (projection * (penalty @ projection)).sum())


def _gathered(features: Tensor, comparisons: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Each batch's features of a and of n - p. Small batches share a look-up."""
    batch, device = comparisons.shape[2], features.device
    at_once = max(1, chunk_size(_ROWS_AT_ONCE, device) // max(batch, 1))
    signs = torch.tensor([1.0, -1.0], device=device).expand(at_once * batch, 2).contiguous()
    for anchors, nearer, farther in comparisons.split(at_once, dim=1):
        pairs = torch.stack([farther, nearer], dim=2).view(-1, 2)
        gaps = embedding_bag(pairs, features, mode="sum", per_sample_weights=signs[: len(pairs)])
        yield from zip(
            embedding(anchors, features), gaps.view(*anchors.shape, features.shape[1]), strict=True
        )
