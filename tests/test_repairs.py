import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import scipy.sparse
import torch
from recbole.config import Config
from recbole.evaluator import Collector
from recbole.quick_start import load_data_and_model, run_recbole
from support import CHILD_ENV, built, configure, split

from recbole_sgde.experiments.run import run_experiment
from recbole_sgde.plugin import repairs


def test_a_fresh_process_reloads_a_checkpoint_and_sees_no_stand_in_for_ray(toy):
    result, _ = run_experiment(configure("SGDE"), saved=True)
    script = f"""
import sys, recbole_sgde
from recbole.quick_start import load_data_and_model
from recbole.trainer import Trainer
config, model, *_, test = load_data_and_model({result["checkpoint"]!r})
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
    counts = Counter(split("Pop")[1].items.tolist())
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
            sys.modules["recbole.quick_start"].load_data_and_model,
        ]

    before = repaired()
    repairs.repair_recbole()
    repairs.repair_pop(pop)
    assert repaired() == before


def test_other_kinds_of_model_run_on_recboles_own_path(toy):
    settings = {
        "epochs": 1,
        "load_col": {"inter": ["user_id", "item_id", "timestamp"]},
        "train_neg_sample_args": None,
        "MAX_ITEM_LIST_LENGTH": 3,
    }
    assert run_recbole("GRU4Rec", toy, config_dict=settings)["test_result"]["hit@10"] > 0
