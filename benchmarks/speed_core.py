"""The SVD and the ranking against SciPy, torch, scikit-learn, CuPy and implicit."""

import contextlib
import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse.linalg
import torch
from sklearn.utils.extmath import randomized_svd

from recbole_sgde import top_k, truncated_svd
from recbole_sgde.experiments.isolation import JobFailed, Worker
from recbole_sgde.experiments.run import run_experiment
from recbole_sgde.linalg.graph import normalised

from .common import RACE, Cost, measure, race
from .graphs import configure, whole_split

_RESIDUAL = 1.2e-4  # 1e-4, and room for rounding in the check itself


def residual(matrix: Any, factors: Any) -> float:
    u, s, v = (np.asarray(torch.as_tensor(part).cpu()) for part in factors)
    errors = (matrix @ v - u * s, matrix.T @ u - v * s)
    return max(float((np.linalg.norm(error, axis=0) / s).max()) for error in errors)


def scipy_svd(matrix: Any, k: int, solver: str, repeats: int) -> Cost | None:
    def solve() -> Any:
        # svds hands ARPACK the square of its tolerance.
        tolerance = 1e-2 if solver == "arpack" else 1e-4
        u, s, vt = scipy.sparse.linalg.svds(matrix, k, solver=solver, tol=tolerance, random_state=0)
        return u.copy(), s.copy(), vt.T.copy()

    cost = measure(solve, repeats)
    return cost._replace(result=None) if residual(matrix, cost.result) < 10 * _RESIDUAL else None


def iterated(matrix: Any, solve: Callable[[int], Any], give_up: float) -> Cost | None:
    """The first run that reaches the residual, as if the number of iterations were known."""
    for iterations in (8, 12, 16, 24, 32, 48, 64, 96, 128, 192):
        cost = measure(lambda n=iterations: solve(n))
        if residual(matrix, cost.result) < _RESIDUAL:
            return cost
        if 1.3 * cost.seconds > give_up:
            break
    return None


def svd(options: Any, dataset: str, alpha: float, k: int) -> list[list[str]]:
    train, _ = whole_split(configure("SGDE", dataset, options))
    matrix = normalised(train.rows.to_csr(), alpha).to_scipy()
    repeats = 3 if matrix.nnz * k < 1e8 and k < 200 else 1
    truncated_svd(matrix[:2000], 20)
    ours = measure(lambda: truncated_svd(matrix, k), repeats)
    assert residual(matrix, ours.result) < _RESIDUAL
    case = f"`{dataset}`, K = {k}"
    if torch.cuda.is_available():
        return gpu_svd_peers(case, matrix, k, ours)

    peers = {"ARPACK": scipy_svd(matrix, k, "arpack", repeats)}
    limit = peers["ARPACK"].seconds
    with contextlib.closing(Worker(repeats * limit + 1)) as worker, contextlib.suppress(JobFailed):
        peers["PROPACK"] = worker.run(scipy_svd, matrix, k, "propack", repeats)
    sparse = torch.sparse_csr_tensor(matrix.indptr, matrix.indices, matrix.data, matrix.shape)

    def by_torch(iterations: int) -> Any:
        return [part[..., :k] for part in torch.svd_lowrank(sparse, 2 * k, iterations)]

    def by_sklearn(iterations: int) -> Any:
        u, s, vt = randomized_svd(matrix, k, n_oversamples=k, n_iter=iterations, random_state=0)
        return u, s, vt.T

    peers |= {
        "torch": iterated(matrix, by_torch, limit),
        "scikit-learn": iterated(matrix, by_sklearn, limit),
    }
    name = min((name for name in peers if peers[name]), key=lambda name: peers[name].seconds)
    return [race(case, ours, peers[name], name)]


def gpu_svd_peers(case: str, matrix: Any, k: int, ours: Cost) -> list[list[str]]:
    rows = []
    if importlib.util.find_spec("cupy"):
        import cupyx.scipy.sparse.linalg

        on_gpu = cupyx.scipy.sparse.csr_matrix(matrix)
        peer = measure(lambda: cupyx.scipy.sparse.linalg.svds(on_gpu, k, tol=1e-4), 3)
        rows.append(race(case, ours, peer, "CuPy"))
    if k < 100 and matrix.shape[0] * matrix.shape[1] < 2e9:
        dense = torch.from_numpy(matrix.toarray()).cuda()
        peer = measure(lambda: torch.svd_lowrank(dense, q=400, niter=30), 3)
        rows.append(race(case, ours, peer, "dense svd_lowrank"))
    return rows


def ranking(options: Any, dataset: str, equal_norms: bool) -> list[list[str]]:
    from implicit.cpu.topk import topk
    from threadpoolctl import threadpool_limits

    scorer = run_experiment(configure("SGDE", dataset, options))[1].model.scorer
    users, items, seen = scorer.user_vectors, scorer.item_vectors, scorer.graph.to_scipy()
    if equal_norms:
        items = torch.nn.functional.normalize(items + 1e-9 * torch.randn_like(items))
    ours = measure(lambda: top_k(users, items, 20, seen), 5)
    arrays = items.cpu().numpy(), users.cpu().numpy()
    peers = []
    for threads in (1, None):  # implicit asks for single-threaded BLAS, which is not always faster
        with threadpool_limits(threads, "blas"):
            peers.append(measure(lambda: topk(*arrays, 20, filter_query_items=seen), 2))
    np.testing.assert_allclose(ours.result[0].cpu(), peers[0].result[1], rtol=1e-3, atol=1e-3)
    case = f"`{dataset}`, " + ("equal norms" if equal_norms else "trained SGDE")
    return [race(case, ours, min(peers, key=lambda cost: cost.seconds))]


PARTS = {
    "svd": (
        RACE,
        svd,
        [
            ("ml-1m-paper", 2, 60),
            ("ml-1m", 3, 60),
            ("ml-1m", 3, 256),
            ("gowalla-paper", 3, 90),
            ("citeulike-paper", 3, 512),
            ("yelp2018-lightgcn", 3, 128),
            ("synthetic-100k", 3, 64),
            ("synthetic-10m", 3, 64),
        ],
    ),
    "ranking": (
        RACE,
        ranking,
        [("gowalla-paper", False), ("gowalla", False), ("gowalla-paper", True)],
    ),
}
