"""Fitting AutoSGDE: index the rows, and learn from folds that hide some of them."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from ..data.interactions import Interactions
from ..linalg.sparse import Csr
from .candidates import Shortlist, shortlist, with_mix
from .features import GROUPS, available_groups, build_features
from .folds import time_matters, training_folds
from .histories import Arrays, Histories
from .index import build_index, has_times
from .listwise import descend, joined, sample_examples
from .neighbors import leading
from .ranker import fit_ranker
from .scorer import AutoScorer
from .settings import AutoSettings, Task

_MIX_LISTS, _MIX_LENGTH, _MIX_SAMPLE, _MIX_HITS = 1500, 1000, 96, 50
_RANKER_SAMPLE, _RANKER_HITS = 48, 100


def fit(
    rows: Interactions,
    task: Task,
    settings: AutoSettings,
    seed: int,
    device: torch.device,
    reuse: AutoScorer | None = None,
    without: Collection[str] = (),
) -> AutoScorer:
    """Return AutoSGDE fitted on `rows`.

    Args:
        rows: The training rows.
        task: What to predict. "random" ignores times, and so does "future" if they say nothing
            about items. Without times, "next-item" follows the rows' order.
        settings: The sizes of the model.
        seed: Fixes every random choice.
        device: Where to work, and where the scorer's arrays are.
        reuse: A scorer of most of these rows with the same options. Its mix and ranker are
            kept, if it has learned any.
        without: Names of `features.GROUPS` that the ranker is not to see.
    """
    if unknown := set(without) - set(GROUPS):
        raise ValueError(f"no feature group is called {min(unknown)}: choose from {list(GROUPS)}")
    if task == "future" and not time_matters(rows, seed):
        task = "random"
    if task == "random":
        rows = replace(rows, times=None)
    if reuse and reuse.groups and ("clock" in reuse.index) == has_times(rows):
        kept = ("mix.", "ranker.")
        learned = {name: array for name, array in reuse.index.items() if name.startswith(kept)}
    else:
        distinct = rows.take(rows.distinct_mask("first"))
        learned = _learn(distinct, task, settings, seed, device, without)
    index = build_index(rows, task, settings.n_components, seed, device)
    index["shortlist_size"] = torch.tensor(settings.shortlist_size, device=device)
    return AutoScorer.from_arrays(with_mix(index, learned), rows)


def _learn(
    rows: Interactions,
    task: Task,
    settings: AutoSettings,
    seed: int,
    device: torch.device,
    without: Collection[str],
) -> dict[str, Tensor]:
    """Return the mix and the ranker, or as much of them as the hidden rows can teach."""
    generator = torch.Generator(device).manual_seed(seed)
    mix: dict[str, Tensor] = {}
    parts, sizes, room = [], {}, settings.n_training_lists
    for fold in training_folds(rows, task, generator):
        if has_times(fold.visible) != has_times(rows):
            continue
        index = build_index(fold.visible, fold.task, settings.n_components, seed, device)
        groups = [name for name in available_groups(index) if name not in without]
        histories, targets = fold.questions(index)
        some = torch.randperm(len(histories), generator=generator, device=device)[:room]
        histories, targets = histories[some], targets[some]
        mix = mix or _fit_mix(with_mix(index, {}), histories[:_MIX_LISTS], targets, generator)
        index = with_mix(index, mix)
        for lists, hits in _lists_with_hits(index, histories, targets, settings.shortlist_size):
            features = build_features(index, lists, groups)
            sizes = {name: len(values) for name, values in features.items()}
            stacked = torch.cat(list(features.values()))
            parts.append(sample_examples(stacked, lists.items > 0, hits, _RANKER_SAMPLE, generator))
        del index  # before the next is built
        room -= len(some)
        if room <= settings.n_training_lists / 10:  # too little to pay for an index
            break
    examples = joined(parts, _RANKER_HITS)
    return mix | fit_ranker(examples, sizes, generator) if examples else mix


def _lists_with_hits(
    index: Arrays, histories: Histories, targets: Csr, length: int
) -> Iterator[tuple[Shortlist, Tensor]]:
    """Yield the shortlists that hold a hidden item, and the (n, length) weights of their hits."""
    for rows, batch in histories.batches():
        lists, own = shortlist(index, batch, length), targets[rows]
        items, weights = leading(own, int(own.lengths.max()))
        hits = lists.votes_for(items.long()[:, None], weights[:, None], own.n_columns)[:, 0]
        hits = hits * (lists.items > 0)
        useful = hits.any(1).nonzero().squeeze(1)
        if len(useful):
            yield lists[useful], hits[useful]


def _fit_mix(
    index: Arrays, histories: Histories, targets: Csr, generator: torch.Generator
) -> dict[str, Tensor]:
    """Return the gains and the powers of popularity under which hidden rows are likeliest."""
    parts, sizes = [], {}
    for lists, hits in _lists_with_hits(index, histories, targets, _MIX_LENGTH):
        sums = {
            name: (views @ lists.votes_for(items, weights, targets.n_columns)).transpose(0, 1)
            for name, (items, weights, views) in lists.votes.items()
        }
        sums["floor"] = torch.ones_like(hits)[None]
        sizes = {f"mix.{name}": len(values) for name, values in sums.items()}
        popularity = torch.embedding(index["popularity"], lists.items).permute(2, 0, 1)
        features = torch.cat([*sums.values(), popularity])
        parts.append(sample_examples(features, lists.items > 0, hits, _MIX_SAMPLE, generator))
    if not (examples := joined(parts, _MIX_HITS)):
        return {}
    even = torch.cat([index[name].expand(size) for name, size in sizes.items()])

    def gains(changes: Tensor) -> Tensor:
        return even * (3 * changes).exp()  # the factor lets them move faster than the powers

    def logits(features: Tensor, weights: list[Tensor]) -> Tensor:
        changes, powers, sharpness = weights
        votes, popularity = features.split([len(changes), len(powers)], dim=-1)
        return ((votes @ gains(changes)).log() + popularity @ powers) * sharpness.exp()

    changes, powers = torch.zeros_like(even), index["mix.powers"].clone()
    descend([changes, powers, even.new_zeros(1)], logits, examples, (100, 64), 0.05, 0, generator)
    found = zip(sizes, gains(changes).split(list(sizes.values())), strict=True)
    return {name: gain.clone() for name, gain in found} | {"mix.powers": powers}
