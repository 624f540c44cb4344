"""Files and checkpoints that the released versions wrote, on `small_rows`."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from recbole.data import create_dataset
from recbole.quick_start import load_data_and_model
from recbole.trainer import Trainer
from support import ROOT, community_rows, write_inter

from recbole_sgde import Recommender
from recbole_sgde.experiments.run import new_trainer
from recbole_sgde.serving import saved


def released(pattern, auto=False):
    paths = [p for p in ROOT.glob(f"tests/format_v*/{pattern}") if (p.stem == "AutoSGDE") == auto]
    return pytest.mark.parametrize("path", sorted(paths), ids=lambda p: f"{p.parent.name}-{p.stem}")


def recorded(path):
    return json.loads(path.with_name("checkpoints.json").read_text())[path.stem]


@pytest.fixture
def small_rows():
    rows = community_rows(40, 32)
    write_inter(rows := pd.concat([rows, rows[::7]]), "small")
    return rows


@released("*.sgde")
def test_a_file_gives_its_lists(path):
    expected = pd.read_csv(path.with_name("lists.csv")).query("model == @path.stem")
    Recommender.load(path).save("again.sgde")
    for file in (path, "again.sgde"):
        lists = Recommender.load(file).recommend(["u0", "u1"], 3)
        # Two items tie in GDE's lists, and ties have no set order.
        assert sorted(lists["user"] + lists["item"]) == sorted(expected["user"] + expected["item"])
        np.testing.assert_allclose(lists["score"], expected["score"], rtol=1e-3)


@released("*.sgde", auto=True)
def test_an_autosgde_file_is_fitted_again_and_loses_nothing(path):
    arrays = saved.read_file(path)[1]
    description = json.loads(arrays["description"].numpy().tobytes())
    with pytest.warns(UserWarning, match="fitted again"):
        Recommender.load(path).save("again.sgde")
    again = Recommender.load("again.sgde")
    assert (again.users, again.items) == (description["user_ids"], description["item_ids"])
    assert (again.quality, again.summary.read) == (
        description["quality"],
        description["summary"]["read"],
    )
    assert all(
        torch.equal(saved.read_file("again.sgde")[1][c], arrays[c]) for c in ("users", "items")
    )
    lists = again.recommend(k=1)
    communities = (lists[side].str[1:].astype(int) % 4 for side in ("user", "item"))
    assert (next(communities) == next(communities)).mean() > 0.8


@released("*.pth")
def test_a_checkpoint_gives_its_metrics_and_lists(path, small_rows):
    config, model, *_, test = load_data_and_model(path)
    expected = recorded(path)
    assert Trainer(config, model).evaluate(test, False) == pytest.approx(expected["test_result"])
    if "lists" in expected:
        lists = Recommender.from_checkpoint(path).recommend(["u0", "u1"], 3)
        assert lists["item"].tolist() == expected["lists"]


@released("*SGDE.pth")
def test_a_checkpoint_loads_by_hand_and_into_a_trainer(path, small_rows):
    checkpoint = torch.load(path, weights_only=False)
    train, _, test = create_dataset(checkpoint["config"]).build()
    trainer = new_trainer(checkpoint["config"], train)
    trainer.model.load_state_dict(checkpoint["state_dict"])
    assert trainer.evaluate(test, load_best_model=False) == recorded(path)["test_result"]
    assert trainer.evaluate(test, model_file=path) == recorded(path)["test_result"]


@released("*.pth", auto=True)
def test_an_autosgde_checkpoint_is_fitted_again(path, small_rows):
    with pytest.warns(UserWarning, match="fitted again"):
        config, model, *_, test = load_data_and_model(path)
    before = recorded(path)["test_result"]["ndcg@10"]
    assert Trainer(config, model).evaluate(test, False)["ndcg@10"] > before - 0.1


@released("[BC]*.pth")
def test_a_checkpoint_refuses_changed_data(path, small_rows):
    write_inter(small_rows[::-1], "small")
    with pytest.raises(ValueError, match="has changed"):
        load_data_and_model(path)
