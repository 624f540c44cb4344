import pytest
from support import write_inter

from recbole_sgde import tune
from recbole_sgde.experiments.run import fair_config, run_experiment
from recbole_sgde.models import base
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
    solved, factorise = [], base.factorise
    monkeypatch.setattr(base, "factorise", lambda *args: solved.append(args[1]) or factorise(*args))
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


def test_a_diverging_trial_is_recorded_and_passed_over(toy):
    result = tune("SGDE", toy, 6, space={"learning_rate": [1.0, 1e12]}, config_dict=QUICK)
    assert result.best_settings == {"learning_rate": 1.0}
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
