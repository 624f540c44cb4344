"""The second stage: small perceptrons that order a shortlist."""

import math
from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, silu

from .appeal import fit_appeal
from .histories import Arrays
from .listwise import Examples, descend

# Each stands before the name of a group.
_INPUTS, _BOUNDS, _APPEAL = "ranker.inputs.", "ranker.bounds.", "ranker.appeal."
_WIDTHS = (32, 16, 1)
_MEMBERS = 3  # equally good fits disagree about the top of a list; their mean is steadier
_LISTS_A_STEP, _LEARNING_RATE = 48, 0.02
_MOST_DEVIATIONS = 5


def fit_ranker(
    examples: Examples, sizes: Mapping[str, int], generator: torch.Generator, rated: Tensor | None
) -> dict[str, Tensor]:
    """Return the perceptrons as one network's arrays. The features are overwritten.

    Args:
        examples: The training lists.
        sizes: How many features each group has, in their order.
        generator: Draws the first weights and the batches.
        rated: (hits, features + 1) the hits with their grades, if ratings count.
    """
    features, device = examples.features, generator.device
    stride = math.ceil(len(features) / 2000)
    sample = features[::stride][examples.offsets[::stride] >= 0].float()
    deviation, mean = torch.std_mean(sample, 0)
    deviation = deviation.clamp(min=1e-2)
    # Inputs stay in the usual range, or a history unlike any here would swamp the ranker.
    low = sample.amin(0).maximum(mean - _MOST_DEVIATIONS * deviation)
    high = sample.amax(0).minimum(mean + _MOST_DEVIATIONS * deviation)
    for part in features.split(256):
        part.copy_((part.float().clamp_(low, high) - mean) / deviation)
    weights = []
    for n_in, n_out in pairwise((len(mean), *_WIDTHS)):
        uniform = torch.rand(_MEMBERS, n_in, n_out, generator=generator, device=device)
        weights += [(2 * uniform - 1) / math.sqrt(n_in), uniform.new_zeros(_MEMBERS, 1, n_out)]

    # With more to learn from, train for longer under less decay. A list's hits are much alike.
    evidence = float(examples.targets.count_nonzero(1).sqrt().sum())
    n_steps = int(min(max(evidence / 15, 100), 1500))
    decay = 0.9 * min(2.0, 5000 / evidence) ** 1.5
    shape = (n_steps, _MEMBERS, _LISTS_A_STEP)
    descend(weights, _member_logits, examples, shape, _LEARNING_RATE, decay, generator)

    first, first_bias, second, second_bias, third, _ = weights
    first = (first / deviation[:, None]).transpose(0, 1).flatten(1)
    by_feature = {_INPUTS: first, _BOUNDS: torch.stack([low, high], dim=1)}
    biases = {"ranker.first_bias": first_bias.flatten() - mean @ first}
    if rated is not None:
        appeal = fit_appeal((rated[:, :-1].clamp(low, high) - mean) / deviation, rated[:, -1])
        by_feature[_APPEAL] = appeal[:-1] / deviation
        biases["ranker.appeal_bias"] = appeal[-1] - mean @ by_feature[_APPEAL]
    by_group = {
        prefix + name: part.clone()
        for prefix, array in by_feature.items()
        for name, part in zip(sizes, array.split(list(sizes.values())), strict=True)
    }
    return (
        by_group
        | biases
        | {
            "ranker.second": torch.block_diag(*second),
            "ranker.second_bias": second_bias.flatten(),
            "ranker.third": third.flatten() / _MEMBERS,
        }
    )


def ranker_groups(arrays: Arrays) -> list[str]:
    """Return the names of the feature groups that a ranker reads: none if nothing was learned."""
    return sorted(name.removeprefix(_INPUTS) for name in arrays if name.startswith(_INPUTS))


def ranker_logits(arrays: Arrays, features: Mapping[str, Tensor]) -> Tensor:
    """Return the perceptrons' mean (n, length) logits, from each group's features."""
    inputs = torch.cat(list(features.values()))
    first, bounds = (torch.cat([arrays[p + name] for name in features]) for p in (_INPUTS, _BOUNDS))
    inputs.clamp_(bounds[:, :1, None], bounds[:, 1:, None])
    hidden = silu(torch.addmm(arrays["ranker.first_bias"], inputs.flatten(1).T, first), True)
    hidden = silu(torch.addmm(arrays["ranker.second_bias"], hidden, arrays["ranker.second"]), True)
    logits = hidden @ arrays["ranker.third"]
    if "ranker.appeal_bias" in arrays:
        weights = torch.cat([arrays[_APPEAL + name] for name in features])
        logits += logsigmoid(weights @ inputs.flatten(1) + arrays["ranker.appeal_bias"])
    return logits.view(inputs.shape[1:])


def _member_logits(inputs: Tensor, weights: list[Tensor]) -> Tensor:
    """Return each perceptron's logits for its own (lists, sample, features) inputs."""
    hidden = inputs.flatten(1, 2)
    for depth, (weight, bias) in enumerate(zip(weights[::2], weights[1::2], strict=True)):
        hidden = torch.baddbmm(bias, silu(hidden) if depth else hidden, weight)
    return hidden.view(inputs.shape[:3])
