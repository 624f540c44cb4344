import os
import sys
from pathlib import Path

import pytest
import yaml
from recbole.data import create_dataset
from support import pairs, split, write_inter

from recbole_sgde import tune
from recbole_sgde.distributed import graph
from recbole_sgde.experiments.journal import open_journal
from recbole_sgde.experiments.run import fair_config, run_experiment
from recbole_sgde.plugin import properties
from recbole_sgde.plugin.config import RunConfig

QUICK = {"epochs": 2, "use_gpu": False}


@pytest.mark.parametrize("model", ["SGDE", "BPR"])
def test_changing_the_test_rows_changes_no_trial(rows, model):
    write_inter(rows[:3000], "fixed", "train")
    results = []
    for test in (rows[3000:], rows[3000:3200].assign(item="new" + rows["item"], user="new")):
        write_inter(test, "fixed", "test")
        results.append(tune(model, "fixed", 5, config_dict=QUICK))
    assert results[0].trials.equals(results[1].trials)
    assert results[0].best_settings == results[1].best_settings


def test_trials_share_an_svd_and_the_winner_runs(toy, monkeypatch):
    solved, factorise = [], graph.factorise
    monkeypatch.setattr(
        graph, "factorise", lambda *args: solved.append(args[1]) or factorise(*args)
    )
    result = tune(
        "SGDE",
        toy,
        8,
        space={"n_components": [1, 4], "beta": {"low": 0.0, "high": 2.0}},
        output="best.yaml",
        config_dict=QUICK,
    )
    assert len(solved) <= 2
    assert result.best_settings["n_components"] == 4
    rerun, _ = run_experiment(RunConfig("SGDE", toy, "best.yaml"))
    assert rerun["best_valid_score"] == pytest.approx(result.best_score, abs=0.03)


def test_resuming_goes_on_where_it_stopped_unless_the_data_changed(toy, rows):
    tune("EASE", toy, 3, output="best.yaml")
    assert tune("EASE", toy, 6, output="best.yaml").trials.equals(tune("EASE", toy, 6).trials)
    assert len(tune("EASE", toy, 1, output="best.yaml").trials) == 6
    write_inter(rows[1:], toy)
    assert len(tune("EASE", toy, 1, output="best.yaml").trials) == 1


@pytest.fixture
def instant(monkeypatch):
    """Scores a trial by its settings, in place of a fit."""

    def score(trial, *_):
        return -sum(abs(value - 2) for value in trial.params.values())

    monkeypatch.setattr(sys.modules["recbole_sgde.experiments.tune"], "_validation_score", score)


@pytest.mark.parametrize(
    ("space", "size"),
    [
        ({"alpha": [1, 2, 3, 6, 12], "n_components": [2, 4, 8, 16, 32, 64]}, 30),
        ({"beta": {"low": -0.3, "high": 0.3, "step": 0.1}, "alpha": [1, 1.0, 2]}, 14),
        ({"n_components": {"low": 1, "high": 9, "log": True}, "beta": {"low": 1, "high": 1.0}}, 9),
        ({"alpha": {"low": 0, "high": 5, "step": 2.5}}, 3),
    ],
)
def test_every_point_of_a_grid_is_tried_once_also_across_a_resume(toy, instant, space, size):
    tune("SGDE", toy, size // 2, space=space, output="best.yaml")
    for trials in (size, size + 5):
        points = tune("SGDE", toy, trials, space=space, output="best.yaml").trials[[*space]]
        assert len(points) == len(points.round(9).drop_duplicates()) == size


def test_a_journal_that_was_cut_anywhere_resumes(toy, instant):
    search = {"space": {"alpha": [1, 2, 3], "beta": [0, 1]}, "output": "best.yaml"}
    whole = tune("SGDE", toy, 4, **search).trials
    journal = Path("best.yaml.trials").read_bytes()
    ends = [at for at, byte in enumerate(journal) if byte == ord("\n")]
    for cut in (*ends, *(end - 9 for end in ends[::4])):
        Path("best.yaml.trials").write_bytes(journal[:cut])
        assert tune("SGDE", toy, 4, **search).trials.equals(whole)
        assert tune("SGDE", toy, 1, **search).trials.equals(whole)


def test_locks_left_in_a_subfolder_stop_nothing_but_a_live_search_does(toy, instant):
    tune("EASE", toy, 1, output="out/best.yaml")
    Path("out/best.yaml.lock").touch()
    os.symlink("out/best.yaml.trials", "out/best.yaml.trials.lock")  # as Optuna leaves it
    assert len(tune("EASE", toy, 2, output="out/best.yaml").trials) == 2
    with open_journal("out/best.yaml"), pytest.raises(ValueError, match="another search"):
        tune("EASE", toy, 3, output="out/best.yaml")


@pytest.mark.parametrize("given", [{"seed": 7}, {"seed": 1, "split_seed": 7}])
def test_the_winners_file_keeps_its_split_under_any_seed(toy, instant, given):
    tune("EASE", toy, 1, output="best.yaml", config_dict=given)
    assert yaml.safe_load(Path("best.yaml").read_text())["split_seed"] == 7
    later = create_dataset(RunConfig("EASE", toy, "best.yaml", {"seed": 8})).build()
    assert pairs(later[2]) == pairs(split("EASE", seed=7)[3])


def test_a_diverging_trial_is_recorded_and_passed_over(toy):
    result = tune("SGDE", toy, 6, space={"learning_rate": [1.0, 1e12]}, config_dict=QUICK)
    assert result.best_settings == {"learning_rate": 1.0, "split_seed": 2020}
    assert "diverged" in result.trials["error"].dropna().iloc[0]


@pytest.mark.parametrize("model", properties.read("search"))
def test_default_spaces_hold_valid_settings(model):
    for end in (0, -1):
        spaces = properties.read("search")[model].items()
        point = {
            key: (spec if isinstance(spec, list) else [spec["low"], spec["high"]])[end]
            for key, spec in spaces
        }
        assert all(fair_config(model, "toy", point)[key] == value for key, value in point.items())


def test_a_baselines_file_holds_the_settings_that_it_was_tuned_under(toy):
    tune("BPR", toy, 1, output="best.yaml", config_dict=QUICK)
    assert RunConfig("BPR", toy, "best.yaml")["train_batch_size"] == 4096


def test_a_space_cannot_choose_the_rows(toy):
    with pytest.raises(ValueError, match="cannot set seed"):
        tune("SGDE", toy, space={"seed": [1, 2]})
