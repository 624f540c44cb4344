"""A catalogue as one vector for each item, whose products say which items are alike."""

import math
from collections.abc import Iterator, Sized

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from torch import Tensor

from ..data.catalogue import Catalogue
from ..data.interactions import Interactions
from ..linalg.dense import least_squares
from ..linalg.sorting import stable_order
from ..linalg.sparse import Csr
from ..linalg.svd import factorise

_MOST_COMPONENTS, _MOST_TERMS = 512, 1 << 15
_RIDGE = 0.3  # of the mean squared singular value
_BINS = 8
_WORDY = 0.2  # text is read word by word when more than this share of its cells are distinct
_SAMPLED_PAIRS, _LEAST_WEIGHT = 20_000, 0.05


def attribute_vectors(rows: Interactions, seed: int, device: torch.device) -> Tensor | None:
    """Return (items, d) vectors, zero for an item without attributes; or None if all are."""
    if (terms := _terms(rows, seed)) is None:
        return None
    size = min(_MOST_COMPONENTS, *terms.shape)
    u, s, _ = factorise(Csr.from_scipy(terms, device), size, seed, tolerance=0.1)
    u, s = u[:, s > 1e-3 * s[0]], s[s > 1e-3 * s[0]]
    # Whitening: what many items share says little, and terms that go together count once.
    vectors = u * s * (s.square() + _RIDGE * s.square().mean()).rsqrt()
    return vectors / vectors.norm(dim=1).max()


def revised_vectors(vectors: Tensor, rows: Interactions, earlier: Interactions) -> Tensor:
    """Return (items, d) vectors, in which items with new attributes are placed by the others."""
    terms = _terms(rows, seed=0)
    if terms is None or rows.catalogue is None or earlier.catalogue is None:
        return vectors
    new, old = (part.aligned(rows.item_ids) for part in (rows.catalogue, earlier.catalogue))
    changed = np.arange(len(vectors)) >= earlier.shape[1]
    for name, column in {**old.cells, **old.vectors}.items():
        changed |= ({**new.cells, **new.vectors}[name] != column).reshape(len(column), -1).any(1)
    is_changed, matrix = (
        torch.from_numpy(changed).to(vectors.device),
        Csr.from_scipy(terms, vectors.device),
    )
    # Singular vectors are linear in the terms, so their image under the Gram matrix gives them.
    images = matrix @ (matrix.T @ (vectors * ~is_changed[:, None]))
    placed = images @ least_squares(images[~is_changed], vectors[~is_changed])
    return torch.where(is_changed[:, None], placed, vectors)


def _terms(rows: Interactions, seed: int) -> scipy.sparse.csr_matrix | None:
    """Return (items, terms) unit rows of all attributes, or None if no two items share any."""
    if rows.catalogue is None:
        return None
    from sklearn.preprocessing import normalize as unit_rows

    blocks = [unit_rows(block) for block in _blocks(rows.catalogue.aligned(rows.item_ids))]
    if not any(block.nnz for block in blocks):
        return None
    weights = _weights(blocks, rows, seed)
    return unit_rows(scipy.sparse.hstack([w * b for w, b in zip(weights, blocks, strict=True)]))


def _blocks(catalogue: Catalogue) -> Iterator[scipy.sparse.csr_matrix]:
    """Yield (items, terms) matrices: one or two for each attribute."""
    for name, cells in catalogue.cells.items():
        codes, lists = catalogue.tags(name)
        yield _tf_idf([lists[code] for code in codes], analyzer=list)
        numbers = catalogue.numbers(name)
        if numbers is not None:
            yield _bins(numbers)
        elif len(lists) > _WORDY * np.count_nonzero(cells) and " " in "".join(cells[:1000]):
            yield _tf_idf(cells, strip_accents="unicode", sublinear_tf=True)
    for vectors in catalogue.vectors.values():
        given = vectors.any(1, keepdims=True)
        yield scipy.sparse.csr_matrix((vectors - vectors.sum(0) / max(given.sum(), 1)) * given)


def _tf_idf(documents: Sized, **options: object) -> scipy.sparse.csr_matrix:
    """Return the weights of the terms that at least two items have."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(min_df=2, max_features=_MOST_TERMS, dtype=np.float32, **options)
    try:
        return vectorizer.fit_transform(documents)
    except ValueError:  # there is no such term
        return scipy.sparse.csr_matrix((len(documents), 1), dtype=np.float32)


def _bins(numbers: np.ndarray) -> scipy.sparse.csr_matrix:
    """Return each number's quantile, shared between the two nearest of a few bins."""
    places = pd.Series(numbers).rank(pct=True).to_numpy() * _BINS
    nearness = 1 - np.abs(places[:, None] - np.arange(_BINS + 1))
    return scipy.sparse.csr_matrix(np.where(nearness > 0, nearness, 0), dtype=np.float32)


def _weights(blocks: list[scipy.sparse.csr_matrix], rows: Interactions, seed: int) -> np.ndarray:
    """Weigh each block by how well its cosines tell a user's own items from other users'."""
    order, random = stable_order(rows.users).numpy(), np.random.default_rng(seed)
    users, items = rows.users.numpy()[order], rows.items.numpy()[order]
    places = np.flatnonzero((users[1:] == users[:-1]) & (items[1:] != items[:-1]))
    if len(places) < math.isqrt(_SAMPLED_PAIRS):
        return np.ones(len(blocks))
    places = random.choice(places, _SAMPLED_PAIRS)
    anchors, own, others = items[places], items[places + 1], random.permutation(items[places + 1])
    separations = []
    for block in blocks:
        near, far = (block[anchors].multiply(block[some]).sum(1).A1 for some in (own, others))
        separations.append((near.mean() - far.mean()) / (np.append(near, far).std() + 1e-6))
    strengths = np.maximum(separations, 1e-6)
    return np.maximum(strengths / strengths.max(), _LEAST_WEIGHT)
