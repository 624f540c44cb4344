"""The index's arrays about attributes: each item's vector, and the items most like it."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..linalg.dense import dot_rows
from ..linalg.selection import best_columns
from .histories import Arrays

_N_SIMILAR = 64
_QUERIES, _WINDOW = 512, 4096  # so many items are compared at a time with so many near them
_CLUSTER_SIZE, _CLUSTER_COMPONENTS = 1024, 64


def content_arrays(vectors: Tensor, seed: int) -> dict[str, Tensor]:
    """Return (items, d) vectors, with a table of each one's highest products.

    Of more than 4,096 items, each is compared with that many from its own and nearby clusters.
    """
    generator = torch.Generator(vectors.device).manual_seed(seed)
    order = _by_cluster(vectors[:, :_CLUSTER_COMPONENTS], generator)
    window, width = min(_WINDOW, len(order)), min(_N_SIMILAR, len(order))
    # Items with the same attributes are many, and each should be in some lists.
    noise = 1e-5 * torch.rand(_QUERIES, window, generator=generator, device=vectors.device)
    ids = torch.zeros(len(order), width, dtype=torch.int32, device=vectors.device)
    weights = torch.zeros_like(ids, dtype=torch.float32)
    for start in range(0, len(order), _QUERIES):
        first = max(0, min(start - (window - _QUERIES) // 2, len(order) - window))
        queries, near = order[start : start + _QUERIES], order[first : first + window]
        products = dot_rows(vectors[queries], vectors[near]) - noise[: len(queries)]
        products.diagonal(start - first).zero_()
        best, columns = best_columns(products, width)
        ids[queries], weights[queries] = (near[columns] * (best > 0)).int(), best.clamp(min=0)
    return {"content.vectors": vectors, "similar.ids": ids, "similar.weights": weights}


def renumbered(arrays: Arrays, old_codes: Tensor, new_codes: Tensor) -> dict[str, Tensor]:
    """Return the content arrays, if any, in other codes.

    Args:
        arrays: It may hold others too.
        old_codes, new_codes: The old code of each new one, and the other way round.
    """
    if "content.vectors" not in arrays:
        return {}
    return {
        "content.vectors": arrays["content.vectors"][old_codes],
        "similar.ids": new_codes.int()[arrays["similar.ids"][old_codes]],
        "similar.weights": arrays["similar.weights"][old_codes],
    }


def _by_cluster(vectors: Tensor, generator: torch.Generator) -> Tensor:
    """Return the items in the order of their clusters, after a few rounds of k-means."""
    shuffled = torch.randperm(len(vectors), generator=generator, device=vectors.device)
    centers = vectors[shuffled[: 1 + len(vectors) // _CLUSTER_SIZE]]
    for _ in range(4):
        clusters = torch.cat([(some @ centers.T).argmax(1) for some in vectors.split(_WINDOW)])
        centers = normalize(torch.zeros_like(centers).index_add_(0, clusters, vectors))
    return clusters.argsort(stable=True)
