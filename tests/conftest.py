import logging
import sys

import pytest
import torch
from support import community_rows, write_inter


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """RecBole writes into the working folder, reads sys.argv and adds log handlers."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["test"])
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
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
