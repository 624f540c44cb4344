"""What every model of ours must do."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from recbole.data import create_dataset, data_preparation
from recbole.data.interaction import Interaction
from recbole.quick_start import load_data_and_model, objective_function, run_recbole
from recbole.trainer import Trainer
from recbole.utils.case_study import full_sort_topk
from support import QUICK, configure, split, write_inter

from recbole_sgde.experiments.run import new_trainer, run_experiment
from recbole_sgde.linalg import svd

pytestmark = [pytest.mark.parametrize("name", QUICK), pytest.mark.usefixtures("device")]
LEARNED = 0.45  # Recall@10: chance is 0.1, and knowing the communities gives about 0.57


def all_scores(model):
    users = Interaction({"user_id": torch.arange(model.n_users)}).to(model.device)
    return model.eval().full_sort_predict(users).view(model.n_users, -1)


def test_quick_start_learns_and_its_checkpoint_loads_without_an_svd(
    name, toy, tmp_path, monkeypatch
):
    settings = QUICK[name]
    result = objective_function({"model": name, "dataset": toy, **settings})
    assert result["test_result"]["recall@10"] > LEARNED

    monkeypatch.delattr(svd, "top_eigenpairs")
    config, model, _, _, _, test = load_data_and_model(next(tmp_path.glob("saved/*.pth")))
    assert Trainer(config, model).evaluate(test, load_best_model=False) == result["test_result"]
    _, items = full_sort_topk([1, 2], model, test, k=5)
    assert not set(items[0].tolist()) & set(test.uid2history_item[1].tolist())


def test_stock_trainer_trains_it(name, toy):
    config = configure(name, train_batch_size=512)
    train, valid, test = data_preparation(config, create_dataset(config))
    trainer = Trainer(config, config.model_class(config, train.dataset).to(config["device"]))
    trainer.fit(train, valid)
    assert trainer.evaluate(test)["recall@10"] > LEARNED


def test_sampled_evaluation(name, toy):
    settings = {
        **QUICK[name],
        "eval_args": {"mode": "uni10"},
        "epochs": 10,
        "eval_step": 5,
    }  # chance is 0.36
    assert run_experiment(configure(name, **settings))[0]["test_result"]["ndcg@10"] > 0.6


def test_pair_scores_full_scores_and_lists_agree(name, toy):
    config, train, valid, _ = split(name)
    trainer = new_trainer(config, train)
    trainer.choose_epochs(train, valid)
    model, scores = trainer.model, all_scores(trainer.model)
    assert scores.isfinite().all()
    users, items = torch.arange(500) % model.n_users, torch.arange(500) * 7 % model.n_items
    paired = model.predict(Interaction({"user_id": users, "item_id": items}).to(model.device))
    torch.testing.assert_close(paired, scores[users, items], atol=1e-4, rtol=1e-3)

    scores[:, 0] = scores[model.graph.rows, model.graph.indices] = -torch.inf
    for k in (5, model.n_items):
        best, _ = model.scorer.rank(
            torch.arange(model.n_users, device=model.device), k, model.graph
        )
        torch.testing.assert_close(best, scores.topk(k).values, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(all_scores(copy.deepcopy(model)), all_scores(model))


def test_a_seed_repeats_and_loading_drops_cached_scores(name, toy):
    def fitted(seed):
        config, train, valid, _ = split(name, epochs=2)
        config["seed"] = seed
        trainer = new_trainer(config, train)
        trainer.choose_epochs(train, valid)
        return trainer.model

    first, again, other = fitted(1), fitted(1), fitted(2)
    assert torch.equal(all_scores(first), all_scores(again))
    assert not torch.equal(all_scores(first), all_scores(other))
    other.load_state_dict(first.state_dict())
    torch.testing.assert_close(all_scores(other), all_scores(first))


def test_the_model_runs_on_the_chosen_device_and_leaves_the_config_alone(name, toy, device):
    config, train, valid, test = split(name, protocol="sgde-paper", epochs=2)
    before = copy.deepcopy(config.final_config_dict)
    trainer = new_trainer(config, train)
    trainer.fit(train, valid, verbose=False)
    trainer.evaluate(test)
    assert trainer.model.scorer.graph.device.type == device
    assert config.final_config_dict == before


def test_cold_items_and_a_user_with_every_item(name, rows):
    greedy = pd.DataFrame({"user": "all", "item": rows["item"].unique()})
    write_inter(pd.concat([rows[:3000], greedy]), "odd", "train")
    write_inter(
        rows[3000:].assign(item=lambda r: np.where(r.index % 9, r["item"], "cold")), "odd", "test"
    )
    result, trainer = run_experiment(configure(name, "odd"))
    assert all_scores(trainer.model).isfinite().all()
    assert result["test_result"]["recall@10"] > 0.3


def test_run_recbole_takes_a_protocol(name, toy):
    settings = {**QUICK[name], "protocol": "gcne-paper"}
    result = run_recbole(model=name, dataset=toy, config_dict=settings, saved=False)
    assert result["test_result"]["recall@10"] > 0.4
