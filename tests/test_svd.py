import numpy as np
import pytest
import scipy.sparse as sp
import torch

from recbole_sgde import truncated_svd


def random_matrix(rows, columns, density=0.02, seed=0):
    return sp.random(rows, columns, density, random_state=seed, format="csr", dtype="float32")


def with_values(values, rows=500, columns=400):
    random = np.random.default_rng(0)
    left, right = (np.linalg.qr(random.normal(size=(n, len(values))))[0] for n in (rows, columns))
    return sp.csr_matrix((left * values @ right.T).astype("float32"))


def components(count):
    """With alpha = 0, each connected component has a singular value of exactly 1."""
    graph = sp.block_diag([random_matrix(14, 12, 0.5, seed) > 0 for seed in range(count)]) * 1.0
    rows, columns = (np.maximum(np.ravel(graph.sum(axis)), 1) ** -0.5 for axis in (1, 0))
    return sp.diags(rows) @ graph @ sp.diags(columns)


CASES = {
    "tall": (random_matrix(900, 400), 20),
    "wide": (random_matrix(400, 900), 60),
    "one value": (random_matrix(500, 400), 1),
    "disconnected": (components(38), 45),
    "more copies than the block is wide": (components(70), 10),
    "identity": (sp.identity(600), 12),
    "widely spread": (with_values(np.logspace(0, -4, 30)), 30),
    "one giant value": (with_values([1e3, *np.linspace(1, 0.5, 99)]), 20),
    "empty rows": (random_matrix(1500, 900, 0.001), 25),
    "past the rank": (sp.kron(np.ones((100, 80)), random_matrix(5, 5, 1.0)), 12),
    "at the size": (random_matrix(40, 30, 0.3), 30),
    "past the size": (random_matrix(7, 30, 0.3), 50),
    "zero": (sp.csr_matrix((400, 300)), 3),
    "huge entries": (random_matrix(500, 400) * 1e25, 5),
    "tiny entries": (random_matrix(500, 400) * 1e-25, 5),
}


def assert_is_svd(matrix, k, factors=None):
    u, s, v = (part.cpu().double().numpy() for part in factors or truncated_svd(matrix, k))
    matrix = matrix.toarray().astype("float64")
    exact = np.linalg.svd(matrix, compute_uv=False)[:k]
    floor = 2e-6 * exact[0]
    np.testing.assert_allclose(s, exact, rtol=1e-4, atol=floor)
    for vectors in (u, v):
        np.testing.assert_allclose(vectors.T @ vectors, np.eye(len(s)), atol=1e-3)
    for residual in (matrix @ v - u * s, matrix.T @ u - v * s):
        assert (np.linalg.norm(residual, axis=0) <= 1.2e-4 * s + floor).all()


@pytest.mark.parametrize("case", CASES)
def test_matches_dense_algebra(case):
    assert_is_svd(*CASES[case])


@pytest.mark.parametrize("seed", range(12))
def test_random_shapes_and_skews(seed):
    random = np.random.default_rng(seed)
    rows, columns = random.integers(2, 700, 2)
    skew = sp.diags(np.arange(1, columns + 1) ** -random.uniform(0, 1.5))
    matrix = random_matrix(rows, columns, random.uniform(0.003, 0.1), seed) @ skew
    assert_is_svd(matrix, int(random.integers(1, 80)))


def test_a_seed_repeats_and_signs_do_not_depend_on_it():
    matrix = with_values(np.linspace(2, 1, 12))
    first, again, other = (truncated_svd(matrix, 6, seed=seed) for seed in (1, 1, 2))
    assert all(map(torch.equal, first, again))
    torch.testing.assert_close(first.v, other.v, atol=1e-3, rtol=0)


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="at least 1"):
        truncated_svd(sp.identity(3), 0)
    with pytest.raises(ValueError, match="NaN"):
        truncated_svd(sp.diags([1, np.nan]), 1)
    with pytest.raises(MemoryError, match="ask for fewer"):
        truncated_svd(sp.identity(2_000_000, format="csr"), 500_000)
