import pickle
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from recbole.config import Config
from recbole.evaluator import Collector
from recbole.quick_start import load_data_and_model, run_recbole
from recbole.trainer import HyperTuning
from support import CHILD_ENV, built, configure, split, write_inter

from recbole_sgde.experiments.run import run_experiment
from recbole_sgde.plugin import repairs


@pytest.mark.parametrize("settings", [{}, {"protocol": "sgde-paper"}])
@pytest.mark.parametrize("name", ["SGDE", "BPR"])
def test_a_fresh_process_reloads_the_same_rows_and_sees_no_stand_in_for_ray(rows, name, settings):
    write_inter(pd.concat([rows, rows[::2]]), "toy")
    result = run_recbole(name, "toy", config_dict={"epochs": 2, **settings})
    script = f"""
import sys, recbole_sgde
from recbole.quick_start import load_data_and_model
from recbole.trainer import Trainer
config, model, *_, test = load_data_and_model({str(next(Path("saved").iterdir()))!r})
print(Trainer(config, model).evaluate(test, load_best_model=False)["ndcg@10"])
assert "ray" not in sys.modules or sys.modules["ray"].__spec__
"""
    output = subprocess.check_output([sys.executable, "-c", script], env=CHILD_ENV, text=True)
    assert float(output.split()[0]) == result["test_result"]["ndcg@10"]


def test_safe_loading_stays_on_for_everyone_else(toy):
    result, _ = run_experiment(configure("SGDE"), saved=True)
    load_data_and_model(result["checkpoint"])
    with pytest.raises(pickle.UnpicklingError):
        torch.load(result["checkpoint"])


@pytest.mark.skipif(hasattr(np, "float_"), reason="NumPy 1 needs no repair")
def test_config_leaves_numpys_own_names_alone():
    Config("BPR", "toy")
    assert "object" not in vars(np)


def test_dok_update():
    matrix = scipy.sparse.dok_matrix((2, 2))
    matrix._update({(0, 1): 3.0})
    assert matrix.toarray().tolist() == [[0, 3], [0, 0]]


def test_collector_passes_plain_counts():
    collector = Collector(configure("BPR"))
    collector.data_struct.set("data.num_items", 9)
    assert collector.get_data_struct().get("data.num_items") == 9


def test_pop_counts_exactly(toy):
    counts = Counter(split("Pop")[1].rows.items.tolist())
    model = built("Pop")
    assert model.item_cnt.flatten().tolist() == [counts[item] for item in range(model.n_items)]
    small, large = (
        run_recbole("Pop", toy, config_dict={"train_batch_size": size}) for size in (16, 4096)
    )
    assert small["test_result"] == large["test_result"]


def test_a_repair_leaves_sound_code_alone(toy):
    pop = type(built("Pop"))

    def repaired():
        return [
            Config._init_device,
            Collector.get_data_struct,
            scipy.sparse.dok_matrix._update,
            pop.__init__,
            HyperTuning.__init__,
        ]

    before = repaired()
    repairs.repair_recbole()
    repairs.repair_pop(pop)
    assert repaired() == before


def test_an_exhaustive_search_runs_the_whole_grid():
    def objective(settings, files):
        metrics = {"best_valid_result": {}, "test_result": {}}
        return {"model": "BPR", "best_valid_score": 0.5, "valid_score_bigger": True, **metrics}

    search = HyperTuning(objective, params_dict={"choice": {"a": [*range(6)], "b": [*range(5)]}})
    search.run()
    assert len(search.params2result) == 30
