"""Small data, and shortcuts that several test files share."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import scipy.sparse
import torch
from recbole.data import create_dataset

from recbole_sgde.linalg.sparse import Csr
from recbole_sgde.plugin.config import RunConfig

ROOT = Path(__file__).parent.parent
CHILD_ENV = {**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
QUICK = {
    "SGDE": {"n_components": 8, "epochs": 8},
    "RSGDE": {"n_components": 8, "epochs": 8},
    "CSGDE": {"n_components": 8, "epochs": 8},
    "GDE": {"smooth_ratio": 0.07, "rough_ratio": 0.01, "beta": 2.0, "epochs": 20},
    "GCNE": {"epochs": 15, "learning_rate": 0.02},
    "AutoSGDE": {"n_components": 16, "shortlist_size": 30, "n_training_lists": 900},
}
_TYPES = {
    "user": "user_id:token",
    "item": "item_id:token",
    "rating": "rating:float",
    "timestamp": "timestamp:float",
}


def community_rows(n_users=200, n_items=120, seed=0):
    """Four communities: user u mostly has items i with i % 4 == u % 4."""
    random = np.random.default_rng(seed)
    same = np.arange(n_users)[:, None] % 4 == np.arange(n_items) % 4
    users, items = np.nonzero(random.random(same.shape) < np.where(same, 0.6, 0.02))
    order = random.permutation(len(users))
    return pd.DataFrame(
        {
            "user": [f"u{user}" for user in users[order]],
            "item": [f"i{item}" for item in items[order]],
            "rating": random.integers(1, 6, len(users)).astype(float),
            "timestamp": 1.6e9 + random.permutation(len(users)),
        }
    )


def write_inter(rows, name, part=None):
    path = Path("dataset", name, ".".join(filter(None, [name, part, "inter"])))
    path.parent.mkdir(parents=True, exist_ok=True)
    rows.rename(columns=_TYPES).to_csv(path, sep="\t", index=False)
    return path


def configure(model, dataset="toy", **settings):
    quick = QUICK.get(model, {}) if isinstance(model, str) else {}
    return RunConfig(model, dataset, settings={**quick, **settings})


def split(model="SGDE", dataset="toy", **settings):
    config = configure(model, dataset, **settings)
    return config, *create_dataset(config).build()


def built(model, **settings):
    config, train, _, _ = split(model, **settings)
    return config.model_class(config, train)


def pairs(part):
    """A part's rows by their original ids, in order."""
    ids = (part.id2token(f, part.inter_feat[f].numpy()) for f in (part.uid_field, part.iid_field))
    return list(zip(*ids, strict=True))


def dense(matrix):
    full = torch.zeros(matrix.shape, dtype=torch.float64)
    full[matrix.rows, matrix.indices] = matrix.values.double()
    return full


def dense_normalised(graph, alpha=0.0):
    matrix = dense(graph)
    return (matrix / torch.outer(matrix.sum(1) + alpha, matrix.sum(0) + alpha).sqrt()).nan_to_num()


def random_graph(n_users, n_items, density, seed):
    """Binary, with column 0 empty as RecBole's padding is."""
    held = np.random.default_rng(seed).random((n_users, n_items)) < density
    held[:, 0] = False
    return Csr.from_scipy(scipy.sparse.csr_matrix(held))


@contextmanager
def serving(model_file):
    """A client of the serve command, on a loopback port that the system chooses."""
    command = [sys.executable, "-m", "recbole_sgde", "serve", model_file, "--port=0"]
    with subprocess.Popen(command, env=CHILD_ENV, stderr=subprocess.PIPE, text=True) as server:
        try:
            found = (re.search(r"http://127.0.0.1:\d+", line) for line in server.stderr)
            with httpx.Client(base_url=next(filter(None, found))[0], trust_env=False) as client:
                yield client
        finally:
            server.terminate()
