"""Started by torchrun: each process factorises its share of test_svd's matrices, and saves it."""

import torch
from test_svd import CASES, random_matrix

from recbole_sgde.linalg.sparse import Csr
from recbole_sgde.linalg.svd import factorise
from recbole_sgde.plugin.launch import joined_team

TEAM_CASES = CASES | {
    "a process without rows": (random_matrix(2, 400, 0.9), 2),
    "a process without columns": (random_matrix(50, 2, 0.9), 2),
}

if __name__ == "__main__":
    with joined_team({"use_gpu": False}) as settings:
        team, shares = settings["team"], {}
        for name, (matrix, k) in TEAM_CASES.items():
            rows = Csr.from_scipy(matrix.tocsr()[team.share])
            shares[name] = tuple(factorise(rows, min(k, *matrix.shape), 0, group=team))
        torch.save(shares, f"{team.rank}.pt")
