"""Fitting AutoSGDE: index the rows, and learn from folds that hide some of them."""

from collections.abc import Collection, Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..data.feedback import likes
from ..data.interactions import Interactions
from ..data.splitting import latest_rows
from ..linalg.sparse import Csr
from ..progress import stage
from .attributes import attribute_vectors, revised_vectors
from .candidates import Shortlist, shortlist, with_mix
from .content import content_arrays, renumbered
from .features import GROUPS, available_groups, build_features
from .folds import Questions, time_matters, training_folds
from .histories import Arrays
from .index import build_index
from .listwise import descend, joined, sample_examples
from .neighbors import leading
from .pooling import look_up
from .quantiles import varies
from .ranker import fit_ranker
from .scorer import AutoScorer
from .settings import AutoSettings, Task
from .signals import choose_signals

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
    if task == "future" and not _has_future(rows, settings.repeats, seed):
        task = "random"
    is_timed = task != "random" and varies(rows.times)
    old = reuse.index if reuse and reuse.groups else None
    if old and ("clock" in old, "now" in old) == (is_timed, task != "random"):
        shared, learned = _carried_over(old)
    else:
        shared = _shared_arrays(rows, settings.repeats, seed, device)
        learned = _learn(rows, task, settings, shared, seed, device, without)
    stage("Indexing")
    index = build_index(rows, task, settings.n_components, seed, device, shared)
    index["shortlist_size"] = torch.tensor(settings.shortlist_size, device=device)
    return AutoScorer.from_arrays(with_mix(index, learned), rows)


def updated_index(old: Arrays, rows: Interactions, earlier: Interactions) -> dict[str, Tensor]:
    """Return an index of `rows`, with the spectra, mix and ranker of one of the `earlier` rows."""
    device, added = old["items"].device, rows.shape[1] - earlier.shape[1]
    old = {**old, "item_codes": pad(old["item_codes"], (0, added))}
    shared, learned = _carried_over(old)
    if "content.vectors" in shared and (added or rows.catalogue != earlier.catalogue):
        shared |= content_arrays(revised_vectors(shared["content.vectors"], rows, earlier), seed=0)
    task: Task = "random" if "now" not in old else "future" if old["now"] else "next-item"
    if task != "random" and "clock" not in old and varies(rows.times):
        raise ValueError("the rows of the fit all had one time: fit again on all rows")
    index = build_index(rows, task, len(old["fine.values"]), 0, device, shared, old)
    return with_mix(index, learned | _named(old, "shortlist_size"))


def _carried_over(index: Arrays) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Return the arrays that an index shares with the others of its fit, and the learned ones."""
    content = renumbered(index, index["item_codes"], index["items"])
    return _named(index, "signals.", "repeats") | content, _named(index, "mix.", "ranker.")


def _has_future(rows: Interactions, repeats: bool, seed: int) -> bool:
    if repeats:  # when an item is due is a matter of time, whatever the test says
        return bool(latest_rows(rows).any())
    return time_matters(rows.take(rows.distinct_mask("first")), seed)


def _named(arrays: Arrays, *prefixes: str) -> dict[str, Tensor]:
    return {name: array for name, array in arrays.items() if name.startswith(prefixes)}


def _shared_arrays(
    rows: Interactions, repeats: bool, seed: int, device: torch.device
) -> dict[str, Tensor]:
    """Return what every index of a fit has in common, so that all give the same features."""
    shared = choose_signals(rows, device)
    if repeats:
        shared["repeats"] = torch.ones((), device=device)
    stage("Reading attributes")
    if (vectors := attribute_vectors(likes(rows), seed, device)) is not None:
        shared |= content_arrays(vectors, seed)
    return shared


def _learn(
    rows: Interactions,
    task: Task,
    settings: AutoSettings,
    shared: Arrays,
    seed: int,
    device: torch.device,
    without: Collection[str],
) -> dict[str, Tensor]:
    """Return the mix and the ranker, or as much of them as the hidden rows can teach."""
    generator = torch.Generator(device).manual_seed(seed)
    mix: dict[str, Tensor] = {}
    parts, rated, room = [], [], settings.n_training_lists
    for number, fold in enumerate(training_folds(rows, task, generator, settings.repeats), 1):
        if task != "random" and varies(fold.visible.times) != varies(rows.times):
            continue
        stage(f"Fold {number}: indexing")
        index = build_index(fold.visible, fold.task, settings.n_components, seed, device, shared)
        groups = [name for name in available_groups(index) if name not in without]
        questions = fold.questions(index)
        some = torch.randperm(len(questions.histories), generator=generator, device=device)
        # A list with many hidden items teaches more, and so takes more room.
        spent = (questions.targets.lengths[some].clamp(min=3) / 3).sqrt().cumsum(0)
        some = some[: int((spent <= room).sum()) + 1]
        mix = mix or _fit_mix(with_mix(index, {}), questions.take(some[:_MIX_LISTS]), generator)
        index = with_mix(index, mix)
        stage(f"Fold {number}: examples", len(some))
        for lists, hits, grades in _answered(index, questions.take(some), settings.shortlist_size):
            features = build_features(index, lists, groups)
            stacked = torch.cat(list(features.values()))
            parts.append(sample_examples(stacked, lists.items > 0, hits, _RANKER_SAMPLE, generator))
            if grades is not None:
                rated.append(torch.cat([stacked, grades[None]])[:, hits > 0].T)
        del index  # before the next is built
        room -= int(spent[: len(some)][-1:].sum())
        if room <= settings.n_training_lists / 10:  # too little to pay for an index
            break
    if not (examples := joined(parts, _RANKER_HITS)):
        return mix
    return mix | fit_ranker(examples, groups, generator, torch.cat(rated) if rated else None)


def _answered(
    index: Arrays, questions: Questions, length: int
) -> Iterator[tuple[Shortlist, Tensor, Tensor | None]]:
    """Yield the shortlists that hold a hit, with the (n, length) weights and grades of those."""
    for rows, batch in questions.histories.batches():
        lists = shortlist(index, batch, length)
        hits = _on_lists(questions.targets[rows], lists)
        useful = hits.any(1).nonzero().squeeze(1)
        if len(useful):
            grades = questions.grades
            graded = None if grades is None else _on_lists(grades[rows], lists)[useful]
            yield lists[useful], hits[useful], graded


def _on_lists(matrix: Csr, lists: Shortlist) -> Tensor:
    items, values = leading(matrix, int(matrix.lengths.max()))
    return look_up(items.long(), values, lists.items, matrix.n_columns) * (lists.items > 0)


def _fit_mix(index: Arrays, questions: Questions, generator: torch.Generator) -> dict[str, Tensor]:
    """Return the gains and the powers of popularity under which hidden rows are likeliest."""
    parts, sizes = [], {}
    for lists, hits, _ in _answered(index, questions, _MIX_LENGTH):
        sums = {
            name: (votes.views @ lists.votes_for(name)).transpose(0, 1)
            for name, votes in lists.votes.items()
        }
        sums["floor"] = torch.ones_like(hits)[None]
        sizes = {f"mix.{name}": len(values) for name, values in sums.items()}
        popularity = torch.embedding(index["popularity"], lists.items).permute(2, 0, 1)
        features = torch.cat([*sums.values(), popularity])
        parts.append(sample_examples(features, lists.items > 0, hits, _MIX_SAMPLE, generator))
    if not (examples := joined(parts, _MIX_HITS)):
        return {}
    even = torch.cat([index[name].expand(size) for name, size in sizes.items()]).clamp(min=0.01)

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
