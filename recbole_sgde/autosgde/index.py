"""The index: every array that candidates and features look up, built from some rows alone.

It numbers items from 1 by falling degree and users as they first appear, so nothing depends on
the caller's codes or on ids without a row. The catalogue's other items come last.
"""

import math
from dataclasses import replace
from functools import partial

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from ..data.feedback import counted_rows
from ..data.interactions import Interactions
from ..linalg.graph import degree_scale, normalised, reciprocal
from ..linalg.sorting import stable_order
from ..linalg.sparse import Csr, offsets
from ..linalg.svd import factorise
from .content import renumbered
from .histories import Arrays, Histories
from .neighbors import Table, co_occurrences, leading, transitions
from .quantiles import fit_quantiles, read_quantiles, varies
from .repeats import item_repeats
from .settings import Task
from .trends import HALF_LIVES, timeline, trend

_SEQUENCE_COMPONENTS = 96
_SVD_TOLERANCE = 0.1  # octaves need the subspaces, not each vector
_FINE_ALPHA, _COARSE_ALPHA = 2.0, 20.0
_EDGE_HALF_LIFE = 0.15  # in the coarse spectrum
_N_OCTAVES = 8
_N_CLOSEST, _HEAD_SIZE = 64, 384


def build_index(
    rows: Interactions,
    task: Task,
    n_components: int,
    seed: int,
    device: torch.device,
    shared: Arrays | None = None,
    earlier: Arrays | None = None,
) -> dict[str, Tensor]:
    """Return the arrays by name.

    Under the task "random" there is no "now", the earliest moment that a history is asked about,
    and nothing that needs an order. Without times there is no "clock", and nothing that needs one.
    `shared` is what all indexes of a fit have in common: the signals to read, the content arrays
    in the caller's codes, and "repeats" if a user's items may come again. With an `earlier`
    index, whose codes these rows keep, no SVD is run.
    """
    shared = shared or {}
    counted = counted_rows(rows, "repeats" in shared)
    index, users_rows = _numbering(rows, counted, "content.vectors" in shared, device)
    index |= {**shared, **renumbered(shared, index["items"], index["item_codes"])}
    if task != "random":
        index["now"] = torch.tensor(float(task == "future"), device=device)
        if varies(rows.times):
            times = (counted if varies(counted.times) else rows).known_times()
            index["clock"] = fit_quantiles(times).to(device)
    seen = Histories.encode(users_rows, index)
    index |= seen.arrays()
    histories = seen.where(seen.extras["liked"] > 0) if "liked" in seen.extras else seen

    users, shape = torch.repeat_interleave(histories.lengths), (len(histories), len(index["items"]))
    dated = Csr.from_pairs(users, histories.items[1:], shape, histories.times[1:])
    graph = dated.with_values(torch.ones_like(dated.values))
    degrees = index["degrees"] = graph.T.lengths.float()
    width, size = _sizes(graph, task)
    size, half = min(n_components, size, *shape), width // 2

    index["in_svd"] = degrees > 0
    if earlier is not None:
        index["in_svd"] = earlier["in_svd"][earlier["item_codes"][index["items"]]]
    spectrum = partial(_spectrum, index, earlier, seed)

    tables = _peer_tables(dated, histories, degrees, half)
    tables["neighbors"] = co_occurrences(graph, width)
    ids, weights = tables["neighbors"]
    tables["closest"] = ids[:, :_N_CLOSEST].clone(), weights[:, :_N_CLOSEST].clone()
    if task != "random":
        tables["next"] = transitions(seen, degrees, reach=2, power=2.0, width=half)
        tables["later"] = transitions(seen, degrees, reach=20, power=0.7, width=width)
        later = _as_matrix(tables["later"])
        index |= spectrum("sequence", later, min(size, _SEQUENCE_COMPONENTS))
        index["sequence.sources"] = later @ index["sequence.vectors"]
    for name, (ids, weights) in tables.items():
        index[f"{name}.ids"], index[f"{name}.weights"] = ids, weights

    recent = dated.with_values(0.5 ** ((1 - dated.values) / _EDGE_HALF_LIFE))
    for name, matrix, alpha, count in (
        ("fine", graph, _FINE_ALPHA, size),
        ("coarse", recent, _COARSE_ALPHA * float(recent.values.mean()), math.ceil(size / 4)),
    ):
        index |= spectrum(name, normalised(matrix, alpha), count)
        index[f"{name}.scales"] = degree_scale(matrix.column_sums(), alpha)
    index["fine.octaves"] = _octaves(len(index["fine.values"]), device)
    index["audience"] = _audience(graph, index)
    if "clock" in index:
        readings = read_quantiles(index["clock"], counted.known_times())
        index |= timeline(index["item_codes"][counted.items.to(device)], readings, len(degrees))
        gaps = -histories.times[1:].diff()[users.diff() == 0]
        index["usual_gap"] = pad(gaps, (0, 1)).median()
    if "repeats" in index:
        items, times, repeats = (a[1:] for a in (seen.items, seen.times, seen.extras["repeats"]))
        index["item_repeats"] = item_repeats(items, times, repeats, len(degrees))
    if seen.extras.keys() & {"liked", "signals"}:
        index["item_feedback"] = _item_feedback(seen, len(degrees))
    index |= _popularity(index)
    if task == "future" and "clock" in index:  # every history is asked about the same moment
        index["trend.now"] = index["popularity"][:, 1 : len(HALF_LIVES) + 4].clone()
    return index


def _sizes(graph: Csr, task: Task) -> tuple[int, int]:
    """Return the width of the neighbour lists, and the size of the fine spectrum.

    Each costs time for every user, and more pays only with long histories or with an order.
    """
    stretch = min(max(math.sqrt(graph.nnz / graph.shape[0] / 8), 1), 2)
    if task == "random":
        return round(64 * stretch), math.ceil(0.36 * math.sqrt(stretch * graph.nnz))
    return round(64 * max(stretch, 1.5)), math.ceil(0.5 * math.sqrt(graph.nnz))


def _numbering(
    rows: Interactions, counted: Interactions, with_catalogue: bool, device: torch.device
) -> tuple[dict[str, Tensor], Interactions]:
    """Return the maps between the caller's codes and the index's, and the rows with its users."""
    users, seen_users = map(torch.from_numpy, pd.factorize(rows.users.numpy()))
    listed = (rows.described_items() & with_catalogue).nonzero().squeeze(1)
    seen_items = torch.from_numpy(pd.unique(torch.cat([rows.items, listed]).numpy()))
    degrees = counted.items.bincount(minlength=rows.shape[1])[seen_items]
    seen_items = seen_items[degrees.argsort(descending=True, stable=True)]
    user_codes, item_codes = (torch.zeros(size, dtype=torch.long) for size in rows.shape)
    user_codes[seen_users] = torch.arange(1, len(seen_users) + 1)
    item_codes[seen_items] = torch.arange(1, len(seen_items) + 1)
    maps = {"user_codes": user_codes, "item_codes": item_codes, "items": pad(seen_items, (1, 0))}
    rows = replace(rows, users=users + 1, user_ids=rows.user_ids[: len(seen_users) + 1])
    return {name: array.to(device) for name, array in maps.items()}, rows


def _peer_tables(dated: Csr, histories: Histories, degrees: Tensor, width: int) -> dict[str, Table]:
    """Return each item's latest users, or else its least active, and each user's first items."""
    users, items, (n_users, n_items) = dated.rows, histories.items[1:], dated.shape
    user_scales, item_scales = degree_scale(dated.lengths, 1.0)[users], degree_scale(degrees, 1.0)
    order = stable_order(dated.lengths[users])
    order = order[dated.values[order].argsort(descending=True, stable=True)]
    order = order[stable_order(dated.indices[order])]
    weights = user_scales * item_scales[dated.indices]
    by_item = Csr(offsets(degrees.long()), users[order], weights[order], n_users)
    by_user = Csr(dated.indptr, items, user_scales * item_scales[items], n_items)
    return {"users": leading(by_item, width), "peers": leading(by_user, width)}


def _spectrum(
    index: Arrays, earlier: Arrays | None, seed: int, name: str, matrix: Csr, size: int
) -> dict[str, Tensor]:
    """Return a matrix's singular values and right vectors, or those of an earlier index.

    Items that had no user at the time of the SVD are then placed by one step of the power method.
    """
    if earlier is None:
        _, values, vectors = factorise(matrix, size, seed, _SVD_TOLERANCE)
    else:
        values, in_svd = earlier[f"{name}.values"], index["in_svd"][:, None]
        vectors = earlier[f"{name}.vectors"][earlier["item_codes"][index["items"]]] * in_svd
        vectors = vectors.where(in_svd, matrix.T @ (matrix @ vectors) * reciprocal(values.square()))
    return {
        f"{name}.values": values,
        f"{name}.vectors": vectors,
        f"{name}.norms": vectors.norm(dim=1),
    }


def _octaves(size: int, device: torch.device) -> Tensor:
    """Return an (octaves, components) mask."""
    position = torch.arange(1, size + 1, device=device).log()
    octaves = (position * (_N_OCTAVES - 1) / math.log(size + 1)).ceil().long()
    return one_hot(octaves, _N_OCTAVES).T.float().contiguous()


def _as_matrix(table: Table) -> Csr:
    ids, weights = table
    starts = torch.arange(len(ids) + 1, device=ids.device) * ids.shape[1]
    matrix = Csr(starts, ids.view(-1).long(), weights.view(-1), len(ids))
    return matrix.where(matrix.values > 0)


def _audience(graph: Csr, index: Arrays) -> Tensor:
    """Return (items, 4): how active an item's users are, how mainstream, and how alike in taste."""
    activity, degrees = graph.lengths[:, None].float(), index["degrees"][:, None]
    mainstream = graph @ degrees.log1p() / activity.clamp(min=1)
    traits = torch.cat([activity.log1p(), mainstream, 1 / (activity + 1)], dim=1)
    means = graph.T @ traits / degrees.clamp(min=1)
    tastes = normalize(graph @ (index["fine.vectors"][:, :64] * index["fine.scales"][:, None]))
    agreement = (graph.T @ tastes).norm(dim=1, keepdim=True) / degrees.clamp(min=1)
    return torch.cat([means[:, :2], (means[:, 2:] + 1e-3).log(), agreement], dim=1)


def _item_feedback(seen: Histories, n_items: int) -> Tensor:
    """Return (items, signals) log ratios of an item's mean to that of all, shrunk by five pairs."""
    columns = [seen.extras[name][1:] for name in ("signals", "liked") if name in seen.extras]
    values, items = torch.column_stack(columns), seen.items[1:]
    sums = values.new_zeros(n_items, values.shape[1]).index_add_(0, items, values)
    relative = sums / (values.mean(0) + 1e-6)
    return ((relative + 5) / (items.bincount(minlength=n_items)[:, None] + 5)).log()


def _popularity(index: Arrays) -> dict[str, Tensor]:
    """Return (items, features) log counts as of the last row, and the head: the items that lead."""
    degrees = index["degrees"]
    counts = degrees[:, None].log1p()
    if "clock" in index:
        items = torch.arange(len(degrees), device=degrees.device)[None]
        counts = torch.cat([counts, trend(index, items, degrees.new_ones(1, 1))[:, 0].T], dim=1)
    shares = counts[1:, :4].softmax(0).amax(1)  # of all rows, or at the shortest half-lives
    head = shares.argsort(descending=True, stable=True)[:_HEAD_SIZE] + 1
    if "item_feedback" in index:
        counts = torch.cat([counts, index["item_feedback"]], dim=1)
    return {"popularity": counts, "head.ids": head, "head.vectors": index["coarse.vectors"][head]}
