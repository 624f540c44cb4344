"""The index: every array that candidates and features look up, built from some rows alone.

It numbers items from 1 by falling degree and users as they first appear, so nothing depends on
the caller's codes or on ids without a row.
"""

import math
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from ..data.interactions import Interactions
from ..linalg.graph import degree_scale, item_spectrum
from ..linalg.sorting import stable_order
from ..linalg.sparse import Csr, offsets
from ..linalg.svd import factorise
from .histories import Arrays, Histories, fit_clock
from .neighbors import Table, co_occurrences, leading, transitions
from .settings import Task
from .trends import timeline, trend

_COMPONENTS_PER_ROOT_EDGE = 0.58  # 256 components for 200,000 edges
_SEQUENCE_COMPONENTS = 96
_SVD_TOLERANCE = 0.1  # octaves need the subspaces, not each vector
_FINE_ALPHA, _COARSE_ALPHA = 2.0, 20.0
_EDGE_HALF_LIFE = 0.15  # in the coarse spectrum
_N_OCTAVES = 8
_N_NEIGHBORS, _N_CLOSEST, _PEER_LIST, _HEAD_SIZE = 128, 64, 64, 1024


def has_times(rows: Interactions) -> bool:
    """Return whether the rows have two different times."""
    times = rows.known_times()
    times = times[times.isfinite()]
    return bool((times != times[:1]).any())


def build_index(
    rows: Interactions, task: Task, n_components: int, seed: int, device: torch.device
) -> dict[str, Tensor]:
    """Return the arrays by name.

    Under the task "random" there is no "now", the earliest moment that a history is asked about,
    and nothing that needs an order. Without times there is no "clock", and nothing that needs one.
    """
    index, rows = _numbering(rows, device)
    if task != "random":
        index["now"] = torch.tensor(float(task == "future"), device=device)
        if has_times(rows):
            index["clock"] = fit_clock(rows.known_times()).to(device)
    histories = Histories.encode(rows, index)
    index |= {f"histories.{name}": array for name, array in vars(histories).items()}

    users, shape = torch.repeat_interleave(histories.lengths), (len(histories), len(index["items"]))
    dated = Csr.from_pairs(users, histories.items[1:], shape, histories.times[1:])
    graph = dated.with_values(torch.ones_like(dated.values))
    degrees = index["degrees"] = graph.T.lengths.float()
    size = min(n_components, math.ceil(_COMPONENTS_PER_ROOT_EDGE * math.sqrt(graph.nnz)), *shape)

    tables = {"neighbors": co_occurrences(graph, _N_NEIGHBORS)} | _peer_tables(
        dated, histories, degrees
    )
    ids, weights = tables["neighbors"]
    tables["closest"] = ids[:, :_N_CLOSEST].contiguous(), weights[:, :_N_CLOSEST].contiguous()
    if task != "random":
        tables["next"] = transitions(histories, degrees, reach=2, power=2.0, width=64)
        tables["later"] = transitions(histories, degrees, reach=20, power=0.7, width=128)
        index |= _sequence_spectrum(tables["later"], min(size, _SEQUENCE_COMPONENTS), seed)
    for name, (ids, weights) in tables.items():
        index[f"{name}.ids"], index[f"{name}.weights"] = ids, weights

    recent = dated.with_values(0.5 ** ((1 - dated.values) / _EDGE_HALF_LIFE))
    coarse_alpha = _COARSE_ALPHA * float(recent.values.mean())
    index |= _spectrum("fine", graph, _FINE_ALPHA, size, seed)
    index |= _spectrum("coarse", recent, coarse_alpha, math.ceil(size / 4), seed)
    index["audience"] = _audience(graph, index)
    if "clock" in index:
        index |= timeline(histories, len(degrees))
        gaps = -histories.times[1:].diff()[users.diff() == 0]
        index["usual_gap"] = pad(gaps, (0, 1)).median()
    return index | _popularity(index)


def _numbering(rows: Interactions, device: torch.device) -> tuple[dict[str, Tensor], Interactions]:
    """Return the maps between the caller's codes and the index's, and the rows with its users."""
    users, seen_users = map(torch.from_numpy, pd.factorize(rows.users.numpy()))
    items, seen_items = map(torch.from_numpy, pd.factorize(rows.items.numpy()))
    seen_items = seen_items[items.bincount().argsort(descending=True, stable=True)]
    user_codes, item_codes = (torch.zeros(size, dtype=torch.long) for size in rows.shape)
    user_codes[seen_users] = torch.arange(1, len(seen_users) + 1)
    item_codes[seen_items] = torch.arange(1, len(seen_items) + 1)
    maps = {"user_codes": user_codes, "item_codes": item_codes, "items": pad(seen_items, (1, 0))}
    rows = replace(rows, users=users + 1, user_ids=rows.user_ids[: len(seen_users) + 1])
    return {name: array.to(device) for name, array in maps.items()}, rows


def _peer_tables(dated: Csr, histories: Histories, degrees: Tensor) -> dict[str, Table]:
    """Return each item's latest users, or else its least active, and each user's first items."""
    users, items, (n_users, n_items) = dated.rows, histories.items[1:], dated.shape
    user_scales, item_scales = degree_scale(dated.lengths, 1.0)[users], degree_scale(degrees, 1.0)
    order = stable_order(dated.lengths[users])
    order = order[dated.values[order].argsort(descending=True, stable=True)]
    order = order[stable_order(dated.indices[order])]
    weights = user_scales * item_scales[dated.indices]
    by_item = Csr(offsets(degrees.long()), users[order], weights[order], n_users)
    by_user = Csr(dated.indptr, items, user_scales * item_scales[items], n_items)
    return {"users": leading(by_item, _PEER_LIST), "peers": leading(by_user, _PEER_LIST)}


def _spectrum(name: str, graph: Csr, alpha: float, size: int, seed: int) -> dict[str, Tensor]:
    """Return the normalised graph's item vectors, and which components make each octave."""
    values, vectors = item_spectrum(graph, alpha, size, seed, _SVD_TOLERANCE)
    position = torch.arange(1, size + 1, device=graph.device).log()
    octaves = (position * (_N_OCTAVES - 1) / math.log(size + 1)).ceil().long()
    return {
        f"{name}.values": values,
        f"{name}.vectors": vectors,
        f"{name}.norms": vectors.norm(dim=1),
        f"{name}.scales": degree_scale(graph.column_sums(), alpha),
        f"{name}.octaves": one_hot(octaves, _N_OCTAVES).T.float().contiguous(),
    }


def _sequence_spectrum(table: Table, size: int, seed: int) -> dict[str, Tensor]:
    """Return vectors whose products smooth the transitions from one item to another."""
    ids, weights = table
    starts = torch.arange(len(ids) + 1, device=ids.device) * ids.shape[1]
    matrix = Csr(starts, ids.view(-1).long(), weights.view(-1), len(ids))
    u, s, v = factorise(matrix.where(matrix.values > 0), size, seed, _SVD_TOLERANCE)
    return {"sequence.sources": u * s, "sequence.vectors": v, "sequence.norms": v.norm(dim=1)}


def _audience(graph: Csr, index: Arrays) -> Tensor:
    """Return (items, 4): how active an item's users are, how mainstream, and how alike in taste."""
    activity, degrees = graph.lengths[:, None].float(), index["degrees"][:, None]
    mainstream = graph @ degrees.log1p() / activity.clamp(min=1)
    traits = torch.cat([activity.log1p(), mainstream, 1 / (activity + 1)], dim=1)
    means = graph.T @ traits / degrees.clamp(min=1)
    tastes = normalize(graph @ (index["fine.vectors"][:, :64] * index["fine.scales"][:, None]))
    agreement = (graph.T @ tastes).norm(dim=1, keepdim=True) / degrees.clamp(min=1)
    return torch.cat([means[:, :2], (means[:, 2:] + 1e-3).log(), agreement], dim=1)


def _popularity(index: Arrays) -> dict[str, Tensor]:
    """Return (items, features) log counts as of the last row, and the head: the items that lead."""
    degrees = index["degrees"]
    counts = degrees[:, None].log1p()
    if "clock" in index:
        items = torch.arange(len(degrees), device=degrees.device)[None]
        counts = torch.cat([counts, trend(index, items, degrees.new_ones(1, 1))[:, 0].T], dim=1)
    shares = counts[1:, :4].softmax(0).amax(1)  # of all rows, or at the shortest half-lives
    head = shares.argsort(descending=True, stable=True)[:_HEAD_SIZE] + 1
    return {"popularity": counts, "head.ids": head, "head.vectors": index["coarse.vectors"][head]}
