"""Started by torchrun: each process factorises its share of test_svd's matrices, and saves it."""

import torch
from test_svd import CASES, random_matrix

from recbole_sgde.distributed.group import current_group
from recbole_sgde.distributed.launch import join_processes
from recbole_sgde.linalg.sparse import Csr
from recbole_sgde.linalg.svd import factorise

GROUP_CASES = CASES | {
    "a process without rows": (random_matrix(2, 400, 0.9), 2),
    "a process without columns": (random_matrix(50, 2, 0.9), 2),
}

if __name__ == "__main__":
    with join_processes({"use_gpu": False}):
        group, shares = current_group(), {}
        for name, (matrix, k) in GROUP_CASES.items():
            rows = Csr.from_scipy(matrix.tocsr()[group.share])
            shares[name] = tuple(factorise(rows, min(k, *matrix.shape), 0, group=group))
        torch.save(shares, f"{group.rank}.pt")
