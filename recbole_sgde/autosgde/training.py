"""Fitting AutoSGDE: hide rows, learn to find them, then index all rows."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from ..data.interactions import Interactions
from ..data.splitting import latest_rows
from ..linalg.sparse import Csr
from ._x import X
from .candidates import Query, Shortlist, even_mix, prior, shortlist
from .features import GROUPS, available_groups, build_features
from .folds import training_folds
from .histories import Arrays, Histories
from .index import build_index
from .neighbors import leading
from .pooling import places_in
from .ranker import Examples, descend, fit_ranker, sample_examples
from .scorer import AutoScorer
from .settings import AutoSettings, Task

_ENOUGH_HITS = 100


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
        task: What to predict. "random" ignores times, and so does "future" if no rows are later
            than the rest. Without times, "next-item" follows the rows' order.
        settings: The sizes of the model.
        seed: Fixes every random choice.
        device: Where to work, and where the scorer's arrays are.
        reuse: A scorer of most of these rows, whose mix and ranker are kept if that is safe.
        without: Names of `features.GROUPS` that the ranker is not to see.
    """
    if unknown := set(without) - set(GROUPS):
        raise ValueError(f"no feature group is called {min(unknown)}: choose from {list(GROUPS)}")
    if task == "future" and not latest_rows(rows).any():
        task = "random"
    if task == "random":
        rows = replace(rows, times=None)
    index = build_index(rows, task, settings.n_components, seed, device)
    if reuse is not None and task in X("reuse", ["random"]):
        learned = {k: v for k, v in reuse.arrays().items() if k.startswith(("mix.", "ranker."))}
    else:
        learned = _learn(
            rows.take(rows.distinct_mask("first")), task, settings, seed, device, without, index
        )
    index |= even_mix(index) | learned
    index["prior"] = prior(index)
    index["shortlist_size"] = torch.tensor(settings.shortlist_size, device=device)
    return AutoScorer.from_arrays(index, rows)


def _learn(
    rows: Interactions,
    task: Task,
    settings: AutoSettings,
    seed: int,
    device: torch.device,
    without: Collection[str],
    final: Arrays,
) -> dict[str, Tensor]:
    """Return the mix and the ranker, or as much of them as the hidden rows can teach."""
    generator = torch.Generator(device).manual_seed(seed)
    groups = [name for name in available_groups(final) if name not in without]
    mix: dict[str, Tensor] = {}
    parts, sizes, room = [], {}, settings.n_training_lists
    for fold in training_folds(rows, task, generator):
        if not len(fold.hidden):
            break
        index = build_index(fold.visible, fold.task, settings.n_components, seed, device)
        if index.keys() != final.keys():
            break
        histories, targets = fold.questions(index)
        some = torch.randperm(len(histories), generator=generator, device=device)[:room]
        histories, targets = histories[some], targets[some]
        index |= even_mix(index)
        index["prior"] = prior(index)
        mix = mix or _fit_mix(index, histories[: X("mixn", 1500)], targets, generator)
        index |= mix
        index["prior"] = prior(index)
        for lists, hits in _lists_with_hits(index, histories, targets, settings.shortlist_size):
            features = build_features(index, lists, groups)
            sizes = {name: len(values) for name, values in features.items()}
            stacked = torch.cat(list(features.values()))
            parts.append(
                sample_examples(stacked, lists.items > 0, hits, X("sample", 48), generator)
            )
        room -= len(some)
        if room < X("room", 0.1) * settings.n_training_lists:
            break
    if sum(int(part.targets.count_nonzero()) for part in parts) < _ENOUGH_HITS:
        return mix
    examples = Examples(*map(torch.cat, zip(*parts, strict=True)))
    X("hook", lambda *a: 0)(examples, sizes)
    return mix | fit_ranker(examples, sizes, generator)


def _lists_with_hits(
    index: Arrays, histories: Histories, targets: Csr, length: int
) -> Iterator[tuple[Shortlist, Tensor]]:
    """Yield the shortlists that hold a hidden item, and the (n, length) weights of their hits."""
    for rows, batch in histories.batches():
        lists, own = shortlist(index, Query.of(index, batch), length), targets[rows]
        items, weights = leading(own, int(own.lengths.max()))
        places = places_in(lists.items, items.long(), len(index["items"]))
        hits = weights.new_zeros(len(rows), lists.items.shape[1] + 1).scatter_(1, places, weights)
        hits = hits[:, 1:] * (lists.items > 0)
        useful = hits.any(1).nonzero().squeeze(1)
        if len(useful):
            yield lists[useful], hits[useful]


def _fit_mix(
    index: Arrays, histories: Histories, targets: Csr, generator: torch.Generator
) -> dict[str, Tensor]:
    """Return the gains and the powers of popularity under which hidden rows are likeliest."""
    parts, sizes = [], {}
    for lists, hits in _lists_with_hits(index, histories, targets, X("mixlen", 1000)):
        sums = {
            name: (votes.views @ lists.similarities(name, len(index["items"]))).transpose(0, 1)
            for name, votes in lists.votes.items()
        }
        sums["floor"] = torch.full_like(hits, 0.03)[None]
        sizes = {name: len(values) for name, values in sums.items()}
        popularity = torch.embedding(index["popularity"], lists.items).permute(2, 0, 1)
        features = torch.cat([*sums.values(), popularity])
        parts.append(sample_examples(features, lists.items > 0, hits, 96, generator))
    if sum(int(part.targets.count_nonzero()) for part in parts) < _ENOUGH_HITS / 2:
        return {}
    examples = Examples(*map(torch.cat, zip(*parts, strict=True)))
    gains, powers = hits.new_zeros(sum(sizes.values())), index["mix.powers"].clone()
    sharpness = hits.new_zeros(())

    def logits(features: Tensor) -> Tensor:
        votes, popularity = features.split([len(gains), len(powers)], dim=-1)
        return ((votes @ (3 * gains).exp() + 1e-9).log() + popularity @ powers) * sharpness.exp()

    descend([gains, powers, sharpness], logits, examples, (100, 64), 0.05, 0.01, generator)
    found = dict(zip(sizes, (3 * gains).exp().split(list(sizes.values())), strict=True))
    found["floor"] = found["floor"] * 0.03
    return {f"mix.{name}": gain.clone() for name, gain in found.items()} | {"mix.powers": powers}
