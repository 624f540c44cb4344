import logging
import signal
import sys

import pytest
import torch
from recbole.utils import init_seed
from simulated_gpu import simulated_gpu
from support import community_rows, write_inter


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """RecBole writes into the working folder, reads sys.argv and adds log handlers."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["test"])
    init_seed(0, True)  # RecBole's loaders draw from the global generators
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    yield
    root.handlers, root.level = handlers, level
    torch.set_anomaly_enabled(False)  # importing RecBole's sequential models turns this on


@pytest.fixture(scope="session")
def rows():
    return community_rows()


@pytest.fixture
def toy(rows):
    """The dataset `toy`, where RecBole looks by default."""
    write_inter(rows, "toy")
    return "toy"


@pytest.fixture
def simulated():
    """The simulated GPU, even where there is a real one. It has `waits`, `copies` and `reset()`."""
    with simulated_gpu() as counts:
        yield counts


@pytest.fixture
def gpu(request):
    """The real GPU if there is one, else the simulated one."""
    if not torch.cuda.is_available():
        request.getfixturevalue("simulated")
    return torch.device("cuda", 0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test once with "cpu", and once with "cuda" and the `gpu` fixture."""
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param
