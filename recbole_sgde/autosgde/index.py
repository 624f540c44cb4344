"""The index: every array that candidates and features look up, built from some rows alone.

It numbers items from 1 by falling degree and users as they first appear, so nothing depends on
the caller's codes or on ids without a row.
"""

import math
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from ..data.interactions import Interactions
from ..linalg.graph import degree_scale, item_spectrum
from ..linalg.sorting import stable_order
from ..linalg.sparse import Csr, offsets
from ..linalg.svd import factorise
from ._x import X
from .histories import Arrays, Histories, fit_clock
from .neighbors import Table, co_occurrences, leading, transitions
from .settings import Task
from .trends import timeline, trend

_COMPONENTS_PER_ROOT_EDGE = 0.58  # 256 components for 200,000 edges
_N_OCTAVES = 8
_EDGE_HALF_LIFE = 0.15


def build_index(
    rows: Interactions, task: Task, n_components: int, seed: int, device: torch.device
) -> dict[str, Tensor]:
    """Return the arrays by name. Those that need an order or times exist only with them."""
    index, rows = _numbering(rows, device)
    index["ordered"] = torch.tensor(task != "random", device=device)
    index["now"] = torch.tensor(float(task == "future"), device=device)
    if task != "random" and _times_differ(rows):
        index["clock"] = fit_clock(rows.known_times()).to(device)
    histories = Histories.encode(rows, index)
    index |= {f"histories.{name}": array for name, array in vars(histories).items()}

    shape = (len(histories), len(index["items"]))
    users, items = torch.repeat_interleave(histories.lengths), histories.items[1:]
    graph = Csr.from_pairs(users, items, shape, histories.times[1:])
    times, graph = graph.values, graph.with_values(torch.ones_like(graph.values))
    degrees = index["degrees"] = graph.T.lengths.float()
    size = min(
        n_components, math.ceil(X("cpe", _COMPONENTS_PER_ROOT_EDGE) * math.sqrt(graph.nnz)), *shape
    )

    tables = {"neighbors": co_occurrences(graph, X("K", 100))} | _peers(graph, times, histories)
    if task != "random":
        tables["next"] = transitions(histories, degrees, 2, 2.0, X("Kn", 64))
        tables["later"] = transitions(histories, degrees, 20, 0.7, X("Kl", 128))
        index |= _transition_spectrum(tables["later"], min(size, X("tk", 96)), seed)
    for name, (ids, weights) in tables.items():
        index[f"{name}.ids"], index[f"{name}.weights"] = ids, weights

    recent = graph.with_values(0.5 ** ((1 - times) / _EDGE_HALF_LIFE))
    index |= _spectrum("fine", graph, 2.0, size, seed)
    index |= _spectrum(
        "coarse", recent, 20.0 * float(recent.values.mean()), math.ceil(size / 4), seed
    )
    index["audience"] = _audience(graph, index)
    if "clock" in index:
        index |= timeline(histories)
    return index | _popularity(index)


def _times_differ(rows: Interactions) -> bool:
    times = rows.known_times()
    times = times[times.isfinite()]
    return bool((times != times[:1]).any())


def _numbering(rows: Interactions, device: torch.device) -> tuple[dict[str, Tensor], Interactions]:
    """Return the maps between the caller's codes and the index's, and the rows with its users."""
    users, seen_users = map(torch.from_numpy, pd.factorize(rows.users.numpy()))
    items, seen_items = map(torch.from_numpy, pd.factorize(rows.items.numpy()))
    seen_items = seen_items[items.bincount().argsort(descending=True, stable=True)]
    user_codes, item_codes = (torch.zeros(size, dtype=torch.long) for size in rows.shape)
    user_codes[seen_users] = torch.arange(1, len(seen_users) + 1)
    item_codes[seen_items] = torch.arange(1, len(seen_items) + 1)
    maps = {
        "user_codes": user_codes,
        "item_codes": item_codes,
        "items": torch.cat([seen_items.new_zeros(1), seen_items]),
    }
    rows = replace(rows, users=users + 1, user_ids=rows.user_ids[: len(seen_users) + 1])
    return {name: array.to(device) for name, array in maps.items()}, rows


def _peers(graph: Csr, times: Tensor, histories: Histories) -> dict[str, Table]:
    """Return each item's latest users, the least active first, and each user's newest items."""
    user_scale, item_scale = degree_scale(graph.lengths, 1.0), degree_scale(graph.T.lengths, 1.0)
    users = graph.rows
    order = stable_order(graph.lengths[users])
    order = order[times[order].argsort(descending=True, stable=True)]
    order = order[stable_order(graph.indices[order])]
    weights = user_scale[users] * item_scale[graph.indices] ** X("pi", 1.0)
    by_item = Csr(graph.T.indptr, users[order], weights[order], graph.shape[0])
    items = histories.items[1:]
    by_user = Csr(
        offsets(histories.lengths), items, user_scale[users] * item_scale[items], graph.n_columns
    )
    return {"users": leading(by_item, X("Ku", 32)), "peers": leading(by_user, X("Kp", 64))}


def _spectrum(name: str, graph: Csr, alpha: float, size: int, seed: int) -> dict[str, Tensor]:
    """Return the normalised graph's item vectors, and which components make each octave."""
    values, vectors = item_spectrum(graph, alpha, size, seed, X("tol", 0.1))
    position = torch.arange(1, size + 1, device=graph.device).log()
    octaves = (position * (_N_OCTAVES - 1) / math.log(size + 1)).ceil().long()
    return {
        f"{name}.values": values,
        f"{name}.vectors": vectors,
        f"{name}.norms": vectors.norm(dim=1),
        f"{name}.scales": degree_scale(graph.column_sums(), alpha),
        f"{name}.octaves": one_hot(octaves, _N_OCTAVES).T.float().contiguous(),
    }


def _transition_spectrum(table: Table, size: int, seed: int) -> dict[str, Tensor]:
    """Return vectors whose products smooth the transitions from one item to another."""
    ids, weights = table
    starts = torch.arange(len(ids) + 1, device=ids.device) * ids.shape[1]
    matrix = Csr(starts, ids.view(-1).long(), weights.view(-1), len(ids))
    u, s, v = factorise(matrix.where(matrix.values > 0), size, seed, X("tol", 0.1))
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
    """Return (items, features) log counts as of the last row, and the items that lead in them."""
    degrees = index["degrees"]
    counts = degrees[:, None].log1p()
    if "clock" in index:
        items = torch.arange(len(degrees), device=degrees.device)
        counts = torch.cat([counts, trend(index, items, degrees.new_ones(1)).T], dim=1)
    leaders = counts[1:, :4].exp()
    shares = (leaders / leaders.sum(0)).amax(1)
    head = shares.argsort(descending=True, stable=True)[: X("H", 1024)] + 1
    return {"popularity": counts, "head": head, "head.vectors": index["coarse.vectors"][head]}
