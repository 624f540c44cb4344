"""The solver and the ranking under TF32, and how often they wait for a GPU."""

import threading

import numpy as np
import pytest
import scipy.sparse
import torch

from recbole_sgde import top_k, truncated_svd
from recbole_sgde.linalg import eigen, ranking
from recbole_sgde.linalg.descent import descend
from recbole_sgde.linalg.precision import full_precision

MATRIX = scipy.sparse.random(900, 400, 0.02, random_state=0, format="csr")
CUBLAS = torch.backends.cuda.matmul


def settings():
    """What each of torch's ways to ask answers."""
    answers = [getattr(CUBLAS, "fp32_precision", None)]
    for ask in (torch.get_float32_matmul_precision, lambda: CUBLAS.allow_tf32):
        try:
            answers.append(ask())
        except RuntimeError:
            answers.append("mixed")
    return answers


@pytest.fixture(params=["high", "medium", "allow_tf32", "fp32_precision"])
def tf32(request, gpu):
    """Allows TF32 in one of torch's ways, and checks that the setting outlives the test."""
    if request.param in ("high", "medium"):
        torch.set_float32_matmul_precision(request.param)
    elif hasattr(CUBLAS, request.param):
        setattr(CUBLAS, request.param, True if request.param == "allow_tf32" else "tf32")
    else:
        pytest.skip("this torch has no such setting")
    before = settings()
    yield
    after = settings()
    torch.set_float32_matmul_precision("highest")
    assert after == before


@pytest.mark.gpu
def test_the_solver_converges_under_tf32(tf32):
    u, s, v = (part.cpu().double().numpy() for part in truncated_svd(MATRIX, 20, device="cuda"))
    np.testing.assert_allclose(s, np.linalg.svd(MATRIX.toarray())[1][:20], rtol=1e-4)
    assert (np.linalg.norm(MATRIX.T @ u - v * s, axis=0) < 1.2e-4 * s).all()


@pytest.mark.gpu
@pytest.mark.parametrize("n_users", [1, 40])
def test_top_k_is_exact_under_tf32(tf32, n_users):
    random = np.random.default_rng(0)
    users, items = random.random((n_users, 16)), 1 + 0.01 * random.random((3000, 16))
    best, found = top_k(*(torch.tensor(side).float().cuda() for side in (users, items)), 10)
    exact = users @ items.T
    for scores in (best.cpu().numpy(), np.take_along_axis(exact, found.cpu().numpy(), 1)):
        np.testing.assert_allclose(scores, -np.sort(-exact)[:, :10], rtol=1e-6)


def test_the_setting_returns_when_the_last_thread_is_done_even_after_an_error(tf32):
    entered, may_leave = threading.Event(), threading.Event()

    @full_precision
    def outlast():
        entered.set()
        may_leave.wait()

    other = threading.Thread(target=outlast)
    with pytest.raises(ZeroDivisionError), full_precision:
        other.start()
        entered.wait()
        raise ZeroDivisionError
    meanwhile = torch.get_float32_matmul_precision()
    may_leave.set()
    other.join()
    assert meanwhile == "highest"


def calls_of(module, name, monkeypatch):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(name) or function(*args))
    return calls


@pytest.mark.parametrize("k", [1, 20, 60])
def test_the_solver_waits_at_most_five_times_a_round(simulated, k, monkeypatch):
    rounds = calls_of(eigen, "_ritz_pairs", monkeypatch)
    truncated_svd(MATRIX, k)
    assert len(rounds) >= 3
    in_solver = sum(n for place, n in simulated.waits.items() if ".eigen." in place)
    assert in_solver <= 5 * len(rounds)
    assert simulated.waits.total() - in_solver <= 9
    assert simulated.copies.total() <= 4 + len(rounds)


def test_ranking_waits_at_most_seven_times_a_block(simulated, monkeypatch):
    blocks = calls_of(ranking, "contenders", monkeypatch)
    users, items = torch.randn(100, 8, device="cuda"), torch.randn(9000, 8, device="cuda")
    top_k(users, items, 10, scipy.sparse.random(100, 9000, 0.01, random_state=0))
    assert len(blocks) >= 3
    assert simulated.waits.total() <= 3 + 7 * len(blocks)
    assert simulated.copies.total() == 3  # the arrays of the excluded pairs


def test_descent_never_waits_between_batches(simulated):
    features, projection = torch.randn(50, 4, device="cuda"), torch.eye(4, device="cuda")
    comparisons = torch.randint(50, (3, 100, 8), device="cuda")
    weights, generator = features.new_ones(8), torch.Generator("cuda")
    descend(projection, features, comparisons, weights, projection * 0, 0.1, 0.01, generator)
    assert (simulated.waits.total(), simulated.copies.total()) == (2, 1)
