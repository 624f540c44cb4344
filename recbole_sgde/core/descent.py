"""SGD on a projection W shared by fixed features, with the gradient written out.

A comparison asks that an anchor a score a nearer node p above a farther node n. Its margin is
`a W W^T (p - n)`, so a step needs two thin products and no autograd graph.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, softplus

from .dense import dot_rows
from .team import SOLO, Team


def second_moment(features: Tensor, nodes: Tensor) -> Tensor:
    """The sum of `outer(f, f)` over the features of the given nodes, repeats included."""
    counts = nodes.flatten().bincount(minlength=len(features))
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
    team: Team = SOLO,
) -> float:
    """Take a step on each batch, in place, and return the mean loss.

    `comparisons` is (3, steps, batch): rows of `features` for a, p and n. The loss of a batch is
    `sum(weights * softplus(-margins)) + trace(W^T penalty W)`, with Gaussian noise on every
    feature. In a team, each process passes its part of every batch.
    """
    _, n_steps, batch = comparisons.shape
    device, size = features.device, batch * features.shape[1]
    pairs = torch.stack([comparisons[2], comparisons[1]], dim=2).flatten(1)
    pair_starts = torch.arange(0, 2 * batch, 2, device=device)
    signs = torch.tensor([1.0, -1.0], device=device).repeat(batch)
    if noise_std:
        # Fresh noise would cost more than the step. Batches take it from random places in a pool.
        pool = torch.randn(4 * size + 1, generator=generator, device=device).mul_(noise_std)
        places = torch.randint(size + 1, (n_steps, 2), generator=generator, device=device).tolist()

    deficits = torch.empty(n_steps, batch, device=device)  # minus the margins
    steps = zip(comparisons[0], pairs, deficits, strict=True)
    for step, (anchor_nodes, pair_nodes, deficit) in enumerate(steps):
        anchors = features.index_select(0, anchor_nodes)
        gaps = embedding_bag(
            pair_nodes, features, pair_starts, mode="sum", per_sample_weights=signs
        )
        if noise_std:
            first, second = places[step]
            anchors.view(-1).add_(pool[first : first + size])
            gaps.view(-1).add_(pool[2 * size + second : 3 * size + second], alpha=math.sqrt(2))
        torch.sum(dot_rows(anchors, projection @ projection.T).mul_(gaps), dim=1, out=deficit)
        slope = team.sum(anchors.T @ gaps.mul_(deficit.sigmoid().mul_(weights)[:, None]))
        gradient = (slope + slope.T).add_(penalty, alpha=2) @ projection
        projection.sub_(gradient, alpha=learning_rate)
    ranking_loss = team.sum((softplus(deficits) @ weights).mean())
    return float(ranking_loss + (projection * (penalty @ projection)).sum())
