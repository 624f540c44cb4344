"""Learning by a softmax over each shortlist, from a sample of its candidates."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..progress import advance


class Examples(NamedTuple):
    """A sample of the candidates of each training list.

    Attributes:
        features: (lists, sample, features), in half precision.
        offsets: (lists, sample) log of how many candidates each one stands for; negative for none.
        targets: (lists, sample) weights of the hidden rows.
    """

    features: Tensor
    offsets: Tensor
    targets: Tensor


def joined(parts: Sequence[Examples], least_hits: int) -> Examples | None:
    """Return all the examples, or None if they have too few hits to learn from."""
    if not parts:
        return None
    examples = Examples(*map(torch.cat, zip(*parts, strict=True)))
    return examples if examples.targets.count_nonzero() >= least_hits else None


def sample_examples(
    features: Tensor, valid: Tensor, targets: Tensor, size: int, generator: torch.Generator
) -> Examples:
    """Return the hits among (features, lists, length) candidates, and a sample of the rest.

    This is priority sampling (Duffield, Lund and Thorup): it can favour the top of a list, and
    still estimate a softmax's sum without bias.
    """
    places = torch.arange(valid.shape[1], device=valid.device)
    weights = torch.where(targets > 0, 1e3, valid / (places + 10.0) ** 0.7)
    noise = torch.rand(valid.shape, generator=generator, device=valid.device).clamp_(min=1e-6)
    priorities, columns = pad(weights / noise, (0, size + 1)).topk(size + 1)
    columns, kept = columns[:, :size].clamp(max=len(places) - 1), priorities[:, :size] > 0
    counts = (priorities[:, size:] / weights.gather(1, columns)).clamp(min=1)
    chosen = features.gather(2, columns.expand(len(features), -1, -1)).permute(1, 2, 0)
    return Examples(
        chosen.half().contiguous(),
        torch.where(kept, counts.log(), -1e4),
        torch.where(kept, targets.gather(1, columns) * counts, 0),
    )


def descend(
    weights: list[Tensor],
    logits: Callable[[Tensor, list[Tensor]], Tensor],
    examples: Examples,
    shape: tuple[int, ...],
    rate: float,
    decay: float,
    generator: torch.Generator,
) -> None:
    """Minimise the cross-entropy between each list's softmax and its targets, by AdamW.

    Args:
        weights: Changed in place.
        logits: From (*shape[1:], sample, features) inputs and the weights, a number for each.
        examples: What to draw batches from.
        shape: The number of steps, then the shape of a batch of lists.
        rate, decay: The learning rate and the weight decay.
        generator: Draws the batches.
    """
    features, offsets, targets = examples
    slopes = targets / (targets.sum(1).mean() * -shape[-1])
    batches = torch.randint(len(features), shape, generator=generator, device=features.device)
    # Written out, because importing torch's optimizers takes longer than a small fit.
    moments = [(torch.zeros_like(weight), torch.zeros_like(weight)) for weight in weights]
    for step, batch in enumerate(batches, start=1):
        inputs = features.index_select(0, batch.view(-1)).float().unflatten(0, batch.shape)
        with torch.enable_grad():
            leaves = [weight.detach().requires_grad_() for weight in weights]
            fitted = (logits(inputs, leaves) + offsets[batch]).log_softmax(-1)
            gradients = torch.autograd.grad(fitted, leaves, slopes[batch])
        progress = (step - 0.5) / len(batches)  # a short warm-up, then a straight line to zero
        size = rate * min(10 * progress, 1 - progress)
        unbiased = size * math.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        for weight, gradient, (mean, square) in zip(weights, gradients, moments, strict=True):
            spread = square.lerp_(gradient.square(), 0.001).sqrt().add_(1e-8)
            weight.mul_(1 - size * decay)
            weight.addcdiv_(mean.lerp_(gradient, 0.1), spread, value=-unbiased)
        advance()
