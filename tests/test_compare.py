import dataclasses
import json
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import configure, write_inter

from recbole_sgde import SGDE, compare
from recbole_sgde.experiments.isolation import Worker
from recbole_sgde.experiments.report import write_reports
from recbole_sgde.experiments.run import identity, run_experiment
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
