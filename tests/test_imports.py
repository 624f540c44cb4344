"""What is loaded when, each in a new process."""

import subprocess
import sys

import pytest
from support import CHILD_ENV, QUICK

from recbole_sgde import Recommender


def loaded_by(script):
    script += (
        "\nimport sys; print(*{'recbole', 'torch', 'pandas', 'scipy.sparse'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], env=CHILD_ENV, text=True)
    return set(output.splitlines()[-1].split())


def test_the_package_and_its_help_load_nothing_heavy():
    script = """
import contextlib, recbole_sgde.cli
with contextlib.suppress(SystemExit):
    recbole_sgde.cli.main(["fit", "--help"])
"""
    assert loaded_by(script) == set()


def test_saved_models_recommend_without_recbole(rows):
    for name in ("SGDE", "AutoSGDE"):
        Recommender.fit(rows, name, **QUICK[name]).save(name)
    script = """
from recbole_sgde.cli import main
for name in ("SGDE", "AutoSGDE"):
    assert main(["recommend", name, "--users=u1"]) == main(["recommend", name, "--history=i1"]) == 0
"""
    assert loaded_by(script) == {"torch", "pandas"}


@pytest.mark.parametrize(
    "imports",
    [
        "import recbole_sgde; from recbole.quick_start import run_recbole",
        "import recbole.config, recbole.trainer, recbole_sgde",
        "from recbole_sgde import GDE",
        "import recbole_sgde.plugin.trainer",
    ],
)
def test_the_plugin_attaches_in_any_order(imports):
    script = f"""{imports}
from recbole.config import Config
from recbole.utils import get_trainer
config = Config("CSGDE", "toy")
assert config["n_hops"] == 1
assert get_trainer(Config("BPR", "toy")["MODEL_TYPE"], "BPR").__name__ == "FastTrainer"
"""
    assert "recbole" in loaded_by(script)
