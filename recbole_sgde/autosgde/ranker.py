"""The second stage: small perceptrons that learn to find hidden rows in shortlists."""

import math
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import silu

from ..linalg.dense import dot_rows
from ._x import X
from .histories import Arrays

_FEW_HITS = 8000  # up to here the weight decay is 1; with more to learn from, it falls


class Examples(NamedTuple):
    """A sample of the candidates of each training list.

    Attributes:
        features: (lists, sample, features), in half precision.
        offsets: (lists, sample) log of how many candidates each one stands for.
        targets: (lists, sample) weights of the hidden rows.
    """

    features: Tensor
    offsets: Tensor
    targets: Tensor


def sample_examples(
    features: Tensor, valid: Tensor, targets: Tensor, size: int, generator: torch.Generator
) -> Examples:
    """Keep the hits of (features, lists, length) candidates, and a sample that favours the top.

    This is priority sampling (Duffield, Lund and Thorup), so a softmax's sum stays unbiased.
    """
    places = torch.arange(valid.shape[1], device=valid.device)
    weights = torch.where(targets > 0, X("hitw", 1e3), valid / (places + 10.0) ** 0.7)
    noise = torch.rand(valid.shape, generator=generator, device=valid.device).clamp_(min=1e-6)
    priorities, columns = torch.nn.functional.pad(weights / noise, (0, size + 1)).topk(size + 1)
    columns, threshold = columns[:, :size].clamp(max=len(places) - 1), priorities[:, size:]
    kept = priorities[:, :size] > 0
    counts = (threshold / weights.gather(1, columns)).clamp(min=1)
    chosen = features.gather(2, columns.expand(len(features), -1, -1)).permute(1, 2, 0)
    return Examples(
        chosen.half().contiguous(),
        torch.where(kept, counts.log(), -1e4),
        torch.where(kept, targets.gather(1, columns) * counts, 0),
    )


def descend(
    weights: list[Tensor],
    logits: Callable[[Tensor], Tensor],
    examples: Examples,
    shape: tuple[int, ...],
    rate: float,
    decay: float,
    generator: torch.Generator,
) -> None:
    """Minimise the cross-entropy of each list's softmax in place, over (steps, ...) batches."""
    features, offsets, targets = examples
    targets = targets / targets.sum(1).mean()
    batches = torch.randint(len(features), shape, generator=generator, device=features.device)
    optimizer = torch.optim.AdamW([w.requires_grad_() for w in weights], weight_decay=decay, fused=True)
    with torch.enable_grad():
        for step, batch in enumerate(batches):
            progress = (step + 0.5) / len(batches)  # a short warm-up, then a straight line to zero
            optimizer.param_groups[0]["lr"] = rate * min(10 * progress, 1 - progress)
            optimizer.zero_grad()
            inputs = features.index_select(0, batch.view(-1)).float().unflatten(0, batch.shape)
            fitted = (logits(inputs) + offsets[batch]).log_softmax(-1)
            (-(fitted * targets[batch]).sum() / shape[-1]).backward()
            optimizer.step()
    for weight in weights:
        weight.requires_grad_(False).grad = None


def fit_ranker(
    examples: Examples, sizes: Mapping[str, int], generator: torch.Generator
) -> dict[str, Tensor]:
    """Return the perceptrons' arrays, given how many features each group has."""
    features, device = examples.features, generator.device
    stride = math.ceil(len(features) / 2000)
    deviation, mean = torch.std_mean(features[::stride][examples.offsets[::stride] >= 0].float(), 0)
    deviation = deviation.clamp(min=1e-2)
    for part in features.split(256):
        part.copy_((part - mean) / deviation)
    members = X("members", 2)
    layers = [
        (
            (torch.rand(members, n, m, generator=generator, device=device) * 2 - 1) / math.sqrt(n),
            torch.zeros(members, 1, m, device=device),
        )
        for n, m in pairwise((len(mean), X("w1", 32), X("w2", 16), 1))
    ]

    def logits(inputs: Tensor) -> Tensor:
        hidden = inputs.flatten(1, 2)
        for depth, (weight, bias) in enumerate(layers):
            hidden = torch.baddbmm(bias, silu(hidden) if depth else hidden, weight)
        return hidden.view(inputs.shape[:3])

    n_hits = float(examples.targets.count_nonzero(1).sqrt().sum())
    n_steps = int(X("sm", 1) * min(max(n_hits // 15, 100), X("steps", 1500)))
    decay = X("wd", 0.5) * min(2.0, 5000 / n_hits) ** 1.5
    weights = [array for layer in layers for array in layer]
    descend(weights, logits, examples, (n_steps, members, X("bs", 64)), X("lr", 0.02), decay, generator)

    (first, first_bias), (second, second_bias), (third, _) = layers
    first = (first / deviation[:, None]).transpose(0, 1).flatten(1)
    inputs = zip(sizes, first.split(list(sizes.values())), strict=True)
    return {f"ranker.inputs.{name}": weight.clone() for name, weight in inputs} | {
        "ranker.first_bias": first_bias.flatten() - mean @ first,
        "ranker.second": torch.block_diag(*second),
        "ranker.second_bias": second_bias.flatten(),
        "ranker.third": third.flatten() / members,
    }


def ranker_groups(arrays: Arrays) -> list[str]:
    """Return the names of the feature groups that a ranker reads: none if nothing was learned."""
    prefix = "ranker.inputs."
    return sorted(name.removeprefix(prefix) for name in arrays if name.startswith(prefix))


def ranker_logits(arrays: Arrays, features: Mapping[str, Tensor]) -> Tensor:
    """Return the perceptrons' mean (n, length) logits."""
    inputs = torch.cat(list(features.values()))
    first = torch.cat([arrays[f"ranker.inputs.{name}"] for name in features])
    hidden = torch.addmm(arrays["ranker.first_bias"], inputs.flatten(1).T, first)
    hidden = torch.addmm(arrays["ranker.second_bias"], silu(hidden, inplace=True), arrays["ranker.second"])
    return (silu(hidden, inplace=True) @ arrays["ranker.third"]).view(inputs.shape[1:])
