import numpy as np
import pytest
import scipy.sparse
import torch
from support import dense, random_graph

from recbole_sgde.linalg import sparse
from recbole_sgde.linalg.selection import best_columns
from recbole_sgde.linalg.sorting import stable_order
from recbole_sgde.linalg.sparse import Csr


@pytest.mark.parametrize("seed", range(24))
def test_best_columns_match_a_full_sort(seed):
    random = np.random.default_rng(seed)
    shape, k = (70, int(random.integers(300, 3000))), int(random.choice([1, 7, 40, 400]))
    scores = random.normal(size=shape).round([9, 1, 0][seed % 3])  # few ties, some, and many
    scores[random.random(shape) < random.choice([0, 0.5, 0.99])] = -np.inf
    scores[0], scores[1] = 0, -np.inf
    given = torch.tensor(scores) if seed % 2 else torch.tensor(scores.T.copy()).T
    values, columns = (part.numpy() for part in best_columns(given, k))

    np.testing.assert_array_equal(values, -np.sort(-scores)[:, :k])
    real = np.isfinite(values)
    np.testing.assert_array_equal(np.take_along_axis(scores, columns, 1)[real], values[real])
    assert all(len(set(row[kept])) == kept.sum() for row, kept in zip(columns, real, strict=True))


def test_stable_order_keeps_equal_keys_in_place():
    keys = torch.randint(2**31 - 50, 2**31, (5000,), generator=torch.Generator().manual_seed(0))
    assert torch.equal(stable_order(keys.int()), keys.argsort(stable=True))


def test_pairs_become_the_matrix_that_scipy_builds():
    rows, columns = torch.randint(40, (2, 900), generator=torch.Generator().manual_seed(0))
    expected = scipy.sparse.coo_matrix((np.ones(900), (rows, columns)), (45, 41)).toarray() > 0
    matrix = Csr.from_pairs(rows, columns, (45, 41))
    np.testing.assert_array_equal(matrix.to_scipy().toarray(), expected)
    np.testing.assert_array_equal(matrix.T.to_scipy().toarray(), expected.T)


def test_a_product_made_in_parts_is_the_dense_one(monkeypatch):
    monkeypatch.setattr(sparse, "_MAPPED_FROM", 2000)
    graph = random_graph(103, 50, 0.1, seed=0)
    block = torch.randn(50, 8, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    torch.testing.assert_close(graph @ block, dense(graph) @ block)


def test_thinning_keeps_short_rows_and_favours_no_column_of_long_ones():
    graph = random_graph(3000, 41, 0.5, seed=0)
    whole, thin = dense(graph), dense(graph.thinned(18))
    assert (thin <= whole).all()
    assert torch.equal(thin.sum(1), whole.sum(1).clamp(max=18))
    kept = (thin.sum(0) / whole.sum(0))[1:]
    assert kept.max() - kept.min() < 0.1
