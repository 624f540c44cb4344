import os
import sys
from pathlib import Path

import pytest
import torch
from recbole.config import Config
from recbole.quick_start import run_recbole
from support import configure

import recbole_sgde
from recbole_sgde.experiments.run import run_experiment
from recbole_sgde.plugin import properties
from recbole_sgde.plugin.config import RunConfig, merged
from recbole_sgde.plugin.registry import MODELS


def test_each_layer_beats_the_one_before(monkeypatch):
    Path("mine.yaml").write_text("alpha: 7\nbeta: 7\nreg_weight: 7e-1\ntopk: [20]\n")
    monkeypatch.setattr(sys, "argv", ["script", "--alpha=9", "--some_other_programs=flag"])
    config = Config(
        "RSGDE", "gowalla", ["mine.yaml"], {"protocol": "sgde-paper", "alpha": 8, "beta": 8}
    )
    assert [config[key] for key in ("alpha", "beta", "reg_weight", "topk")] == [9, 8, 0.7, [20]]
    assert config["valid_metric"] == "NDCG@20"
    assert (
        config["n_components"]
        == properties.read("dataset/gowalla-paper")["models"]["RSGDE"]["n_components"]
    )
    assert config["weighting"] == "exp"


def test_our_settings_do_not_reach_recboles_models():
    config = Config("LightGCN", "ml-1m-paper")
    assert (config["learner"], config["learning_rate"], config["alpha"]) == ("adam", 0.001, None)


@pytest.mark.parametrize("dataset", properties.names("dataset"))
def test_every_property_file_holds_valid_settings(dataset):
    file = properties.read(f"dataset/{dataset}")
    assert set(file) <= {"models", "protocols"}
    for protocol in ("none", *file.get("protocols", ())):
        for model in MODELS:
            given = merged(*properties.layers(model, dataset, protocol).values())
            given.pop("eval_args", None)  # the protocol's own
            config = RunConfig(model, dataset, settings={**given, "protocol": protocol})
            assert model.settings_class.read(config)


def test_our_config_ignores_argv_and_evaluates_nothing(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["host", "--epochs=1"])
    config = configure("SGDE", epochs=5, checkpoint_dir="1+1")
    assert (config["epochs"], config["checkpoint_dir"]) == (5, "1+1")


def test_setting_the_mode_keeps_the_split():
    Path("mine.yaml").write_text("eval_args: {split: {RS: [6, 2, 2]}}")
    config = Config("SGDE", "toy", ["mine.yaml"], {"eval_args": {"mode": "uni5"}})
    assert config["eval_args"]["split"] == {"RS": [6, 2, 2]}


def test_valid_metric_follows_topk():
    assert configure("SGDE", topk=5)["valid_metric"] == "mrr@5"


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("SGDEE", {}, "did you mean SGDE"),
        ("lightgcn", {}, "did you mean LightGCN"),
        ("SGDE", {"n_component": 3}, "did you mean n_components"),
        ("SGDE", {"protocol": "sgde"}, "did you mean sgde-paper"),
        ("SGDE", {"metrics": ["NDGC"]}, "did you mean NDCG"),
        ("SGDE", {"alpha": -1}, "alpha=-1"),
        ("SGDE", {"beta": float("nan")}, "beta=nan"),
        ("SGDE", {"learning_rate": 0}, "learning_rate=0"),
        ("GDE", {"dropout_prob": 1}, "dropout_prob=1"),
        ("GCNE", {"train_batch_size": 0}, "train_batch_size=0"),
        ("BPR", {"topk": 5, "valid_metric": "NDCG@10"}, "is not computed"),
        ("GDE", {"eval_args": {"mode": {"tset": "uni9"}}}, "allowed: mode takes the keys valid"),
        ("SGDE", {"local_rank": 0}, "torchrun"),
        ("SASRec", {"protocol": "sgde-paper"}, "general recommenders"),
    ],
)
def test_mistakes_are_named(model, settings, message):
    with pytest.raises(ValueError, match=message):
        Config(model, "toy", config_dict=settings)


def test_a_subclass_registers_inherits_settings_and_is_obeyed(toy):
    calls = []

    @recbole_sgde.register
    class Counting(recbole_sgde.RSGDE):
        def calculate_loss(self, interaction):
            calls.append(len(interaction))
            return super().calculate_loss(interaction)

    class Contrary(recbole_sgde.SGDE):
        def full_sort_predict(self, interaction):
            return -super().full_sort_predict(interaction)

    settings = {"epochs": 1, "n_components": 8, "my_own_key": 1}
    result = run_recbole(model="Counting", dataset=toy, config_dict=settings, saved=False)
    assert result["test_result"]["recall@10"] > 0.4
    assert sum(calls) > 3000
    assert run_experiment(configure(Contrary, **settings))[0]["test_result"]["recall@10"] < 0.1


def test_use_gpu_holds_and_visible_devices_stay(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert Config("BPR", "toy", config_dict={"use_gpu": False})["device"].type == "cpu"
    assert Config("SGDE", "toy", config_dict={"gpu_id": 1})["device"] == torch.device("cuda:1")
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "3,5"
