import numpy as np
import pytest
import scipy.sparse as sp
import torch

from recbole_sgde import top_k
from recbole_sgde.linalg import ranking
from recbole_sgde.linalg.dense import dot_columns, dot_rows


@pytest.mark.parametrize("seed", range(12))
def test_matches_a_full_sort(seed):
    random = np.random.default_rng(seed)
    n_users, n_items = [(1, 9000), (5000, 700), (300, 6000), (40, 7)][seed % 4]
    k = int(random.choice([1, 20, 300]))
    users = random.normal(size=(n_users, 8)) * (random.random((n_users, 1)) > 0.05)
    items = random.normal(size=(n_items, 8)) * random.lognormal(0, seed % 3, (n_items, 1))
    excluded = random.random((n_users, n_items)) < random.choice([0.01, 0.9])
    scores, found = top_k(
        users.astype("float32"), items.astype("float32"), k, sp.csr_matrix(excluded)
    )

    exact = np.pad(
        np.where(excluded, -np.inf, users @ items.T), ((0, 0), (0, k)), constant_values=-np.inf
    )
    best = -np.sort(-exact)[:, :k]
    np.testing.assert_allclose(scores, best, rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(
        np.take_along_axis(exact, found.numpy(), 1), best, rtol=1e-4, atol=1e-3
    )
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in found.numpy())


def test_uneven_norms_leave_most_scores_uncomputed(monkeypatch):
    computed = []

    def counting(left, right):
        computed.append(len(left) * len(right))
        return dot_rows(left, right)

    monkeypatch.setattr(ranking, "dot_rows", counting)
    generator = torch.Generator().manual_seed(0)
    users, items = (torch.randn(n, 8, generator=generator) for n in (500, 20_000))
    top_k(users, items / torch.arange(1, 20_001)[:, None], 10)
    assert 0 < sum(computed) < 0.1 * 500 * 20_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.ones(2, 3), torch.ones(4, 2), 1), "vectors must be"),
        ((torch.ones(2, 3), torch.ones(4, 3), 0), "at least 1"),
        ((torch.ones(2, 3), torch.full((4, 3), torch.nan), 1), "NaN"),
        ((torch.full((1, 3), torch.nan), torch.ones(4, 3), 1), "NaN"),
        ((torch.ones(2, 3), torch.ones(4, 3), 1, sp.identity(2)), "exclude must be"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        top_k(*arguments)


def test_large_products_equal_plain_ones():
    generator = torch.Generator().manual_seed(0)
    tall, square = (torch.randn(n, 150, generator=generator) for n in (4000, 130))
    torch.testing.assert_close(dot_rows(tall, square), tall @ square.T, atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(
        dot_columns(tall, tall[:, 9:]), tall.T @ tall[:, 9:], atol=1e-2, rtol=1e-4
    )
