"""The second stage: small perceptrons that order a shortlist."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, silu

from ..progress import stage
from .appeal import fit_appeal
from .histories import Arrays
from .listwise import Examples, descend

_GROUPS = "ranker.groups."  # before a group's name; the array is its place among the inputs
_WIDTHS = (32, 16, 1)
_MEMBERS = 3  # equally good fits disagree about the top of a list; their mean is steadier
_LISTS_A_STEP, _LEARNING_RATE = 48, 0.02
_MOST_DEVIATIONS = 5


def fit_ranker(
    examples: Examples, groups: Sequence[str], generator: torch.Generator, rated: Tensor | None
) -> dict[str, Tensor]:
    """Return the perceptrons as one network's arrays. The features are overwritten.

    Args:
        examples: The training lists.
        groups: The names of the features' groups, in their order.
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
    stage("Learning to rank", n_steps)
    descend(weights, _member_logits, examples, shape, _LEARNING_RATE, decay, generator)

    first, first_bias, second, second_bias, third, _ = weights
    first = (first / deviation[:, None]).transpose(0, 1).flatten(1)
    arrays = {
        "bounds": torch.stack([low, high])[:, :, None, None],
        "first": first.T,
        "first_bias": (first_bias.flatten() - mean @ first)[:, None],
        "second": second.mT,
        "second_bias": second_bias.mT,
        "third": third.flatten() / _MEMBERS,
    }
    if rated is not None:
        appeal = fit_appeal((rated[:, :-1].clamp(low, high) - mean) / deviation, rated[:, -1])
        arrays["appeal"] = appeal[:-1] / deviation
        arrays["appeal_bias"] = appeal[-1] - mean @ arrays["appeal"]
    arrays |= {f"groups.{name}": torch.tensor(n, device=device) for n, name in enumerate(groups)}
    return {f"ranker.{name}": array.contiguous().clone() for name, array in arrays.items()}


def ranker_groups(arrays: Arrays) -> list[str]:
    """Return the names of the feature groups that a ranker reads: none if nothing was learned."""
    places = {name: int(array) for name, array in arrays.items() if name.startswith(_GROUPS)}
    return [name.removeprefix(_GROUPS) for name in sorted(places, key=places.__getitem__)]


def ranker_logits(arrays: Arrays, features: Mapping[str, Tensor]) -> Tensor:
    """Return (n, length) logits, from the features of `ranker_groups` in that order."""
    stacked = torch.cat(list(features.values())).clamp_(*arrays["ranker.bounds"])
    inputs, second = stacked.flatten(1), arrays["ranker.second"]
    hidden = silu(torch.addmm(arrays["ranker.first_bias"], arrays["ranker.first"], inputs), True)
    hidden = hidden.view(len(second), -1, inputs.shape[1])
    hidden = silu(torch.baddbmm(arrays["ranker.second_bias"], second, hidden), True)
    logits = arrays["ranker.third"] @ hidden.flatten(0, 1)
    if "ranker.appeal" in arrays:
        logits += logsigmoid(arrays["ranker.appeal"] @ inputs + arrays["ranker.appeal_bias"])
    return logits.view(stacked.shape[1:])


def _member_logits(inputs: Tensor, weights: list[Tensor]) -> Tensor:
    """Return each perceptron's logits for its own (lists, sample, features) inputs."""
    hidden = inputs.flatten(1, 2)
    for depth, (weight, bias) in enumerate(zip(weights[::2], weights[1::2], strict=True)):
        hidden = torch.baddbmm(bias, silu(hidden) if depth else hidden, weight)
    return hidden.view(inputs.shape[:3])
