from pathlib import Path

import numpy as np
import pytest
import torch
from recbole.data import create_dataset, data_preparation
from recbole.data.dataset import Dataset
from recbole.quick_start import load_data_and_model, run_recbole
from recbole.trainer import Trainer
from recbole.utils import WandbLogger, init_seed
from recbole.utils.case_study import full_sort_topk
from simulated_gpu import simulated_gpu
from support import configure, pairs, split, write_inter
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from recbole_sgde.experiments.run import new_trainer, run_experiment
from recbole_sgde.plugin.config import RunConfig
from recbole_sgde.plugin.evaluation import SCORE_IN_BULK, ListEvaluation
from recbole_sgde.plugin.metrics import CappedRecall

pytestmark = pytest.mark.usefixtures("toy")
METRICS = [
    "Recall",
    "CappedRecall",
    "MRR",
    "NDCG",
    "Hit",
    "MAP",
    "Precision",
    "ItemCoverage",
    "AveragePopularity",
    "ShannonEntropy",
    "GiniIndex",
    "TailPercentage",
]


def stock_loaders(config):
    init_seed(config["seed"], True)
    return data_preparation(config, Dataset(config))


@pytest.mark.parametrize("name", ["SGDE", *sorted(SCORE_IN_BULK)])
def test_evaluation_equals_recboles_on_its_own_dataset(name):
    config = configure(name, epochs=1, metrics=METRICS, topk=[3, 20], eval_batch_size=1)
    train, valid, test = create_dataset(config).build()
    trainer = new_trainer(config, train)
    trainer.fit(train, valid, verbose=False, saved=False)
    if name == "Pop":  # equal counts may rank in any order
        trainer.model.item_cnt = (
            trainer.model.item_cnt * 1000 + torch.arange(train.item_num)[:, None]
        )

    stock, (stock_train, *stock_parts) = Trainer(config, trainer.model), stock_loaders(config)
    stock.eval_collector.data_collect(stock_train)
    for ours, theirs in zip((valid, test), stock_parts, strict=True):
        expected = stock.evaluate(theirs, load_best_model=False)
        assert trainer.evaluate(ours, load_best_model=False) == pytest.approx(expected, abs=1.01e-4)


def test_a_baseline_trains_as_it_does_under_recbole():
    ours, _ = run_experiment(config := configure("BPR", epochs=3, learning_rate=0.05))
    train, valid, test = stock_loaders(config)
    init_seed(config["seed"], True)
    stock = Trainer(config, config.model_class(config, train.dataset))
    stock.fit(train, valid)
    assert stock.evaluate(test) == ours["test_result"]


@pytest.mark.parametrize("name", ["RecVAE", "MultiVAE", "NeuMF"])
def test_baselines_with_their_own_trainer_loader_or_scoring(name):
    settings = {"epochs": 12, "learning_rate": 0.005, "train_batch_size": 256, "eval_step": 6}
    small = {"RecVAE": {"hidden_dimension": 32}, "MultiVAE": {"learning_rate": 0.01}}.get(name, {})
    result, _ = run_experiment(configure(name, **settings | small))
    assert result["test_result"]["recall@10"] > 0.3  # chance is 0.1


def test_metrics_that_need_every_score_use_recboles_evaluator():
    assert run_experiment(configure("SGDE", metrics=["GAUC"]))[0]["test_result"]["gauc"] > 0.8


def test_capped_recall_worked_example():
    metric = CappedRecall({"topk": [3], "metric_decimal_place": 4})
    hits = np.array([[True, False, True], [False, True, False]])
    np.testing.assert_allclose(
        metric.metric_info(hits, np.array([10, 2])), [[1, 1 / 2, 2 / 3], [0, 1 / 2, 1 / 2]]
    )


@pytest.mark.parametrize("name", ["SGDE", "LightGCN"])
def test_the_tested_and_saved_model_is_a_fresh_fit_on_all_training_rows(name, rows):
    write_inter(rows[:3000], "fixed", "train")
    write_inter(rows[3000:], "fixed", "test")
    result, trainer = run_experiment(configure(name, "fixed", epochs=4), saved=True)
    assert len(trainer.part) == 3000

    config, model, _, train, _, test = load_data_and_model(result["checkpoint"])
    assert Trainer(config, model).evaluate(test, load_best_model=False) == result["test_result"]
    config = configure(name, "fixed", epochs=result["epochs"])
    init_seed(config["seed"], True)
    direct = new_trainer(config, trainer.part)
    direct.learning_rate = result["settings"]["learning_rate"]
    direct.fit(trainer.part, saved=False, verbose=False)
    torch.testing.assert_close(direct.model.state_dict(), model.state_dict())
    assert sorted(pairs(train.dataset)) == sorted(pairs(trainer.part))

    config, part, _, test = split(name, "fixed")
    assert (
        new_trainer(config, part).evaluate(test, model_file=result["checkpoint"])
        == result["test_result"]
    )


def test_run_recbole_and_our_pipeline_agree():
    settings = {"protocol": "sgde-paper", "epochs": 2, "use_gpu": False}
    for name in ("SGDE", "BPR"):
        theirs = run_recbole(
            name, "toy", config_dict={**settings, "embedding_size": 8, "n_components": 8}
        )
        ours, _ = run_experiment(configure(name, **settings, embedding_size=8))
        assert theirs["test_result"] == ours["test_result"]


def test_test_rows_choose_nothing(rows):
    write_inter(rows[:3000], "fixed", "train")
    results = []
    for test in (rows[3000:], rows[3000:].assign(item="i0")):
        write_inter(test, "fixed", "test")
        results.append(run_experiment(configure("SGDE", "fixed"))[0])
    assert results[0]["curve"] == results[1]["curve"]
    assert results[0]["test_result"] != results[1]["test_result"]


def test_gcne_paper_candidates_are_distinct_unseen_and_the_same_for_all_models():
    lists = []
    for name in ("GCNE", "Pop"):
        config, *parts = split(name, protocol="gcne-paper", eval_args={"mode": "uni50"})
        evaluation = ListEvaluation(config, parts[2])
        lists.append(evaluation.candidates)
    assert torch.equal(*lists)
    assert all(len(set(row)) == 51 for row in lists[0].tolist())
    assert not evaluation.seen.contains(torch.arange(200)[:, None], lists[0]).any()


def test_a_flat_model_stops():
    result, _ = run_experiment(configure("SGDE", learning_rate=1e-30, epochs=50, stopping_step=2))
    assert (result["epochs"], len(result["curve"])) == (1, 4)


@pytest.mark.parametrize("name", ["SGDE", "GDE", "BPR"])
def test_a_diverging_loss_is_an_error(name):
    with pytest.raises(ValueError, match=r"diverged.*learning_rate"):
        run_experiment(configure(name, learning_rate=1e25, learner="sgd", train_batch_size=256))


@pytest.mark.parametrize("name", ["SGDE", "BPR"])
def test_a_checkpoint_refuses_changed_data(name, rows):
    result, _ = run_experiment(configure(name, epochs=1), saved=True)
    write_inter(rows[::-1], "toy")
    with pytest.raises(ValueError, match="has changed"):
        load_data_and_model(result["checkpoint"])
    config, train, _, test = split(name)
    with pytest.raises(ValueError, match="other data"):
        new_trainer(config, train).evaluate(test, model_file=result["checkpoint"])


def test_runs_in_the_same_second_keep_their_own_checkpoints():
    config, train, _, _ = split()
    assert len({new_trainer(config, train).saved_model_file for _ in range(5)}) == 5


def test_training_resumes_from_a_checkpoint():
    first, _ = run_experiment(configure("GCNE", epochs=2), saved=True)
    config, train, valid, _ = split("GCNE", epochs=6)
    trainer = new_trainer(config, train)
    trainer.resume_checkpoint(first["checkpoint"])
    score, _ = trainer.fit(train, valid, verbose=False)
    assert trainer.curve[0][0] == first["epochs"] + 1
    assert score > first["best_valid_score"]


@pytest.mark.parametrize("name", ["SGDE", "BPR"])
def test_logs_have_recbole_s_tags(name, monkeypatch):
    heads = []
    monkeypatch.setattr(
        WandbLogger, "log_metrics", lambda _, m, head: heads.append((head, [*m][-1]))
    )
    _, trainer = run_experiment(configure(name, epochs=2), verbose=True)
    board = EventAccumulator(trainer.tensorboard.log_dir).Reload()
    steps = {tag: [event.step for event in board.Scalars(tag)] for tag in board.Tags()["scalars"]}
    assert steps == {"Loss/Train": [0, 1], "Vaild_score": [0, 1]}
    assert any(path.is_dir() for path in Path(trainer.tensorboard.log_dir).iterdir())  # hparams
    assert heads == [("train", "train_step"), ("valid", "valid_step")] * 2


def test_a_baseline_s_last_epoch_between_steps_is_not_validated():
    result, _ = run_experiment(configure("BPR", epochs=5, eval_step=2))
    assert [epoch for epoch, _ in result["curve"]] == [2, 4]


@pytest.mark.parametrize("name", ["LightGCN", "NGCF"])
def test_a_checkpoint_returns_to_its_gpu(name, gpu):
    result, _ = run_experiment(configure(name, epochs=1), saved=True)
    _, model, *_, test = load_data_and_model(result["checkpoint"])
    assert full_sort_topk([1], model, test, 3, gpu)[1].is_cuda


def test_a_checkpoint_from_an_absent_gpu_comes_to_the_cpu(monkeypatch):
    with simulated_gpu():
        result, _ = run_experiment(configure("LightGCN", epochs=1), saved=True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    config, model, *_, test = load_data_and_model(result["checkpoint"])
    assert config["device"].type == "cpu"
    assert Trainer(config, model).evaluate(test, load_best_model=False) == result["test_result"]


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("SGDE", 0.30, 0.33),
        ("RSGDE", 0.30, 0.33),
        ("CSGDE", 0.30, 0.33),
        ("GDE", 0.28, 0.31),
        ("GCNE", 0.28, 0.31),
        ("AutoSGDE", 0.33, 0.36),
    ],
)
def test_accuracy_on_real_data(name, low, high):
    result, _ = run_experiment(RunConfig(name, "ml-100k", settings={"valid_metric": "NDCG@10"}))
    assert low < result["test_result"]["ndcg@10"] < high  # popularity: 0.14
