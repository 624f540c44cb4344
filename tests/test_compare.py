import dataclasses
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from support import CHILD_ENV, ROOT, configure, write_inter

from recbole_sgde import SGDE, compare, tune
from recbole_sgde.experiments.identity import identity
from recbole_sgde.experiments.isolation import Worker
from recbole_sgde.experiments.report import write_reports
from recbole_sgde.experiments.run import run_experiment
from recbole_sgde.experiments.statistics import holm, paired_p_value

SETTINGS = {"use_gpu": False, "valid_metric": "NDCG@10", "epochs": 8, "SGDE": {"n_components": 8}}


@pytest.fixture
def in_process(monkeypatch):
    """Skips the worker's start-up, and lists the jobs that ran."""
    jobs = []

    def run(self, job, *arguments):
        jobs.append(arguments[0].__name__)
        return job(*arguments)

    monkeypatch.setattr(Worker, "run", run)
    return jobs


def test_no_difference_from_itself_and_a_planted_one_is_found(toy, in_process):
    class Twin(SGDE):
        pass

    settings = {**SETTINGS, "Twin": SETTINGS["SGDE"]}
    assert compare(["SGDE", Twin], toy, 2, config_dict=settings).p_values == {"Twin": 1.0}
    comparison = compare(["SGDE", "Pop"], toy, 2, config_dict=SETTINGS)
    assert comparison.reference == "Pop"
    assert comparison.p_values["SGDE"] < 1e-6

    alone = [
        run_experiment(configure("SGDE", seed=seed, valid_metric="NDCG@10"))[0]
        for seed in (2020, 2021)
    ]
    scores = [result["test_result"]["ndcg@10"] for result in alone]
    row = comparison.table.iloc[0]
    assert (row["ndcg@10"], row["ndcg@10 std"]) == pytest.approx(
        (np.mean(scores), np.std(scores, ddof=1))
    )
    assert comparison.per_user["SGDE"]["score"].mean() == pytest.approx(np.mean(scores), abs=1e-4)


def test_the_test_is_calibrated_and_sees_a_small_shift():
    random = np.random.default_rng(0)
    base = random.random(500)
    p_values = [paired_p_value(base + random.normal(0, 0.1, 500), base) for _ in range(400)]
    assert 0.02 < np.mean(np.array(p_values) < 0.05) < 0.09
    assert paired_p_value(base + random.normal(0.02, 0.1, 500), base) < 0.01


def test_holm_worked_example():
    assert holm({"a": 0.04, "b": 0.01, "c": 0.03}) == pytest.approx(
        {"a": 0.06, "b": 0.03, "c": 0.06}
    )


def test_resuming_reruns_only_what_changed(toy, rows, in_process):
    def rerun(**changes):
        in_process.clear()
        compare(["SGDE", "Pop"], toy, 1, output="report", config_dict=SETTINGS | changes)
        return in_process

    assert rerun() == ["SGDE", "Pop"]
    assert rerun() == []
    assert rerun(SGDE={"n_components": 4}) == ["SGDE"]
    write_inter(rows[1:], toy)
    assert rerun() == ["SGDE", "Pop"]


def test_a_change_to_a_users_model_changes_its_identity():
    def with_power(power):
        class Mine(SGDE):
            @property
            def weights(self):
                return self.singular_values**power

        return identity(configure(Mine))

    assert with_power(2) == with_power(2) != with_power(3)


MODEL = """
import functools, logging, os
import numpy, torch
import helpers
from helpers import Scaler
from recbole_sgde import SGDE
from recbole_sgde.models.sgde import SGDESettings

LOG, OFFSETS, KINDS = logging.getLogger("mine"), [0.0, {"a": 1.5}], {"a", "b", "c", "d"}
TABLE, BIAS = numpy.arange(5000.0) + (numpy.arange(5000) == 2500), torch.zeros(3)

class MySettings(SGDESettings):
    spread: float = 0.25

class Clip:
    def __init__(self, top):
        self.top = top
    def __call__(self, x):
        return x.clamp(max=self.top)

@functools.cache
def power(depth, *, base=2):
    return power(depth - 1) if depth else base

shift, clip = functools.partial(torch.add, other=0.125), Clip(9)

class Mine(SGDE):
    settings_class = MySettings
    @property
    @torch.no_grad()
    def weights(self):
        import late
        os.environ.get("HOME")
        LOG.debug("%s", [(OFFSETS, KINDS, TABLE, BIAS) for _ in "x" if _ in {"p", "q", "r"}])
        values = helpers.scaled(Scaler()(late.same(self.singular_values)))
        return clip(shift(values)) ** power(1)
"""
PROJECT = {
    "script.py": MODEL + "TRIALS = 40",
    "helpers.py": "from tools import inner\ndef scaled(x): return inner.twice(x)\n"
    "class Scaler:\n    def __call__(self, x): return x / 3",
    "late.py": "def same(x):\n    import later\n    return x * later.ONE",
    "later.py": "ONE = 1",
    "tools/__init__.py": "",
    "tools/inner.py": "def twice(x): return 2 * x",
    "unrelated.py": "SIZE = 1",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes a user's script and modules. Returns a function that runs the script afresh."""
    Path("tools").mkdir()
    for name, source in PROJECT.items():
        Path(name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in ("helpers", "late", "later", "tools", "tools.inner"):
            sys.modules.pop(name, None)

    def load():
        forget()
        names = {"__name__": "__main__"}
        exec(Path("script.py").read_text(), names)
        return names["Mine"]

    yield load
    forget()


def edit(file, old, new):
    assert old in Path(file).read_text()
    Path(file).write_text(Path(file).read_text().replace(old, new))


@pytest.mark.parametrize(
    ("file", "old", "new", "matters"),
    [
        ("script.py", "depth else base", "depth else -base", True),
        ("script.py", "base=2", "base=3", True),
        ("script.py", "max=self.top", "min=self.top", True),
        ("script.py", "Clip(9)", "Clip(8)", True),
        ("script.py", "power(1)", "power(2)", True),
        ("script.py", "0.125", "0.5", True),
        ("script.py", "0.25", "0.5", True),
        ("script.py", "1.5", "2.5", True),
        ("script.py", "2500", "2501", True),
        ("script.py", "zeros", "ones", True),
        ("helpers.py", "x / 3", "x / 4", True),
        ("tools/inner.py", "2 * x", "3 * x", True),
        ("late.py", "x *", "x +", True),
        ("later.py", "1", "2", True),
        ("script.py", "TRIALS = 40", "TRIALS = 80", False),
        ("script.py", "class Clip", "# A remark.\nclass Clip", False),
        ("unrelated.py", "1", "2", False),
    ],
)
def test_an_edit_changes_the_identity_if_the_model_reaches_it(project, file, old, new, matters):
    before = identity(configure(project()))
    assert identity(configure(project())) == before
    edit(file, old, new)
    assert (identity(configure(project())) != before) == matters


def test_an_edited_helper_makes_compare_and_tune_run_again(project, toy, in_process):
    def rerun(trials):
        model = project()
        compare([model, "Pop"], toy, 1, output="report", config_dict={"epochs": 1})
        search = {"space": {"alpha": [1, 2, 3]}, "output": "best.yaml"}
        return len(tune(model, toy, trials, config_dict={"epochs": 1}, **search).trials)

    assert (rerun(2), rerun(1), in_process) == (2, 2, ["Mine", "Pop"])
    edit("later.py", "1", "2")
    assert (rerun(1), in_process[2:]) == (1, ["Mine"])


def test_an_identity_is_the_same_in_another_process(project):
    code = Path("script.py").read_text() + (
        "\nfrom recbole_sgde.experiments.identity import identity"
        "\nfrom recbole_sgde.plugin.config import RunConfig"
        "\nprint(identity(RunConfig(Mine, 'toy'))['code'])"
    )
    child = subprocess.run([sys.executable, "-c", code], env=CHILD_ENV, capture_output=True)
    assert child.stdout.decode().strip() == identity(configure(project()))["code"], child.stderr


def test_an_edit_to_this_package_changes_every_identity(monkeypatch):
    copy = shutil.copytree(ROOT / "recbole_sgde", "copy")
    before = identity(configure("Pop"))
    monkeypatch.setattr(sys.modules["recbole_sgde"].__spec__, "submodule_search_locations", [copy])
    assert identity(configure("Pop")) == before
    edit("copy/linalg/svd.py", "1e-4", "1e-3")
    assert identity(configure("Pop")) != before


def test_a_tuned_section_fixes_every_models_rows_and_seeds_vary_the_models(toy, in_process):
    best = tune("SGDE", toy, 1, space={"n_components": [8]}, config_dict={"seed": 7}).best_settings
    comparison = compare(
        ["SGDE", "Pop"], toy, 2, output="report", config_dict=SETTINGS | {"SGDE": best}
    )
    on_that_split = run_experiment(configure("Pop", seed=7))[0]["test_result"]
    assert [run["test_result"] for run in comparison.finished["Pop"]] == [on_that_split] * 2
    first, second = comparison.finished["SGDE"]
    assert first["curve"] != second["curve"]
    assert "split_seed 7: seeds vary only the models" in comparison.method
    assert json.loads(Path("report/results.json").read_text())["split_seed"] == 7


@pytest.mark.parametrize("other", [{"Pop": {"split_seed": 0}}, {"split_seed": 0}])
def test_two_split_seeds_are_refused(toy, other):
    with pytest.raises(ValueError, match="1 for SGDE"):
        compare(["SGDE", "Pop"], toy, config_dict={"SGDE": {"split_seed": 1}} | other)


def test_settings_tuned_under_a_protocol_compare_only_under_it(toy, in_process):
    protocol = {"protocol": "sgde-paper"}
    tuned = {"EASE": tune("EASE", toy, 1, config_dict=protocol).best_settings}
    assert compare(["EASE"], toy, 1, config_dict=tuned | protocol).finished
    with pytest.raises(ValueError, match="cannot set protocol"):
        compare(["EASE"], toy, 1, config_dict=tuned)


def test_the_share_of_test_users_without_a_training_row_is_reported(rows, in_process):
    known = rows["user"].str[1:].astype(int) < 150
    held = rows.groupby("user").cumcount() < 2
    write_inter(rows[known & ~held], "cold", "train")
    write_inter(rows[held], "cold", "test")
    comparison = compare(["Pop"], "cold", 2, output="report")
    assert "25.0% of test users have no training row" in comparison.method
    assert json.loads(Path("report/results.json").read_text())["cold_user_share"] == 0.25


WORKER = """
import os, sys, time, tqdm
from recbole_sgde.experiments.isolation import Worker

def job(seconds):
    for _ in tqdm.trange(1, disable=True):
        print(os.getpid(), flush=True)
        time.sleep(seconds)

worker = Worker()
worker.run(job, float(sys.argv[1]))
worker.close()
"""


def test_a_worker_leaks_no_semaphore():
    child = subprocess.run([sys.executable, "-c", WORKER, "0"], env=CHILD_ENV, capture_output=True)
    assert child.returncode == 0
    assert b"leaked" not in child.stderr


def test_a_worker_ends_when_its_parent_is_killed():
    command = [sys.executable, "-c", WORKER, "60"]
    with subprocess.Popen(command, env=CHILD_ENV, stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        assert worker.ppid() == parent.pid
        parent.kill()
        parent.communicate(timeout=20)  # the pipe stays open while the worker lives


def test_a_section_cannot_give_one_model_other_rows(toy):
    with pytest.raises(ValueError, match="cannot set protocol"):
        compare(["SGDE", "Pop"], toy, config_dict={"Pop": {"protocol": "sgde-paper"}})


def test_failures_are_marked_and_the_others_go_on(toy):
    class Crashes(SGDE):
        def __init__(self, *_):
            os._exit(3)

    class Hangs(SGDE):
        def __init__(self, *_):
            time.sleep(600)

    class Gorges(SGDE):
        def __init__(self, *_):
            raise MemoryError

    class Lacks(SGDE):
        def __init__(self, *_):
            __import__("no_such_package")

    table = compare(
        [Crashes, Hangs, Gorges, Lacks, "Pop"], toy, 1, time_limit=3, output="report"
    ).table
    assert [status.split(":")[0] for status in table["status"]] == [
        "crashed",
        "timed out",
        "out of memory",
        "missing package",
        "ok",
    ]
    assert "no_such_package" in Path("report/results.csv").read_text()


def test_names_stay_text_in_every_format(toy, in_process):
    name = r"=A_1&</script><b>|\input{x}"
    comparison = compare(["SGDE", "Pop"], toy, 1, config_dict=SETTINGS)
    runs = [run | {"model": name} if run["model"] == "SGDE" else run for run in comparison.runs]
    write_reports(dataclasses.replace(comparison, runs=runs, dataset=name), Path())
    assert json.loads(Path("results.json").read_text())["table"][0]["model"] == name
    assert pd.read_csv("results.csv")["model"][0] == "'" + name
    assert r"=A\_1&amp;&lt;/script>&lt;b>\|\\input{x}" in Path("results.md").read_text()
    assert r"=A\_1\&\textless{}/script" in Path("results.tex").read_text()
    assert r"\input" not in Path("results.tex").read_text()
    page = Path("report.html").read_text()
    assert "</script><b>" not in page
    assert "=A_1&amp;&lt;/script&gt;" in page
    assert "<script src" not in page
