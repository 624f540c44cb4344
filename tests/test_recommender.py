import logging
import random
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from support import QUICK, configure, pairs

from recbole_sgde import Recommender
from recbole_sgde.experiments import fitting
from recbole_sgde.experiments.run import run_experiment
from recbole_sgde.serving import recommender, saved


@pytest.fixture(scope="module")
def fits(rows):
    return {name: Recommender.fit(rows, name, use_gpu=False, **QUICK[name]) for name in QUICK}


@pytest.fixture(params=QUICK)
def fitted(fits, request):
    return fits[request.param]


def history(rows, user):
    return rows.loc[rows["user"] == user, "item"].tolist()


def communities(items):
    return {int(item[1:]) % 4 for item in items}


def test_lists_are_ranked_new_and_from_the_users_community(fitted, rows):
    lists = fitted.recommend(k=5)
    assert list(lists) == ["user", "item", "score", "rank"]
    assert lists["rank"].tolist() == [1, 2, 3, 4, 5] * 200
    assert (lists.groupby("user")["score"].diff().dropna() <= 0).all()
    assert lists.merge(rows, on=["user", "item"]).empty
    assert (
        lists["user"].str[1:].astype(int) % 4 == lists["item"].str[1:].astype(int) % 4
    ).mean() > 0.9
    model, popularity, _ = fitted.quality.values()
    assert model["ndcg@10"] > 2 * popularity["ndcg@10"]


def test_allow_and_deny_filter_without_reordering(fitted, rows):
    everything = fitted.recommend("u3", k=10**9)["item"].tolist()
    assert sorted(everything + history(rows, "u3")) == sorted(fitted.items)
    allow = [*everything[::9], *history(rows, "u3"), "no such item"]
    assert (
        fitted.recommend("u3", 50, allow=allow, deny=everything[0])["item"].tolist()
        == everything[9::9]
    )
    assert fitted.recommend("u3", allow=[]).empty


def test_new_users_similar_items_and_explanations(fitted, rows):
    new = ["i1", "i5", "i9", "i13"]
    found = fitted.recommend_for(new, k=5)["item"]
    assert communities(found) == {1}
    assert not set(found) & set(new)
    similar = fitted.similar_items(["i2", "i6"], k=4)
    assert communities(similar["item"]) == {2}
    assert (similar["item"] != similar["query"]).all()
    reasons = fitted.explain("u2", fitted.recommend("u2", 1)["item"][0], k=3)
    assert set(reasons["item"]) <= set(history(rows, "u2"))
    assert communities(reasons["item"][:1]) == {2}


def test_a_saved_model_gives_the_same_lists(fitted):
    fitted.save("model.sgde")
    loaded = Recommender.load("model.sgde", use_gpu=False)
    pd.testing.assert_frame_equal(loaded.recommend(), fitted.recommend())
    pd.testing.assert_frame_equal(loaded.recommend_for(["i1"]), fitted.recommend_for(["i1"]))
    assert (loaded.quality, loaded.summary) == (fitted.quality, fitted.summary)


@pytest.mark.parametrize("name", ["SGDE", "RSGDE", "CSGDE", "AutoSGDE"])
def test_a_users_own_history_gives_their_own_list(fits, rows, name):
    own = fits[name].recommend("u7").drop(columns="user")
    pd.testing.assert_frame_equal(
        fits[name].recommend_for(rows.loc[rows["user"] == "u7", ["item", "rating", "timestamp"]]),
        own,
        rtol=1e-4,
    )


def test_contributions_add_up_to_the_score(fits):
    best = fits["SGDE"].recommend("u7", 1).iloc[0]
    assert fits["SGDE"].explain("u7", best["item"], 999)["contribution"].sum() == pytest.approx(
        best["score"], rel=1e-4
    )


@pytest.mark.parametrize("name", ["CSGDE", "GDE", "GCNE"])
def test_vectors_multiply_to_the_scores(fits, name):
    lists = fits[name].recommend()
    users, items = (
        fits[name].user_vectors().loc[lists["user"]],
        fits[name].item_vectors().loc[lists["item"]],
    )
    np.testing.assert_allclose(
        (users.to_numpy() * items.to_numpy()).sum(1), lists["score"], atol=1e-4
    )


def test_unknown_ids(fits, rows):
    fitted = fits["SGDE"]
    with pytest.raises(ValueError, match="unknown user: 'nobody'"):
        fitted.recommend(["u1", "nobody"])
    assert set(fitted.recommend(["u1", "nobody"], unknown="skip")["user"]) == {"u1"}
    assert fitted.recommend(["nobody"], unknown="skip").empty
    fitted, counts = Recommender.fit(rows[["user", "item"]], "SGDE"), rows["item"].value_counts()
    for popular in (
        fitted.recommend(["u1", "nobody"], 3, unknown="popular")[3:],
        fitted.recommend_for([], 3),
    ):
        assert counts[popular["item"]].tolist() == counts[:3].tolist()
    with pytest.warns(UserWarning, match="nothing"):
        assert fitted.recommend_for(["i1", "nothing", "i1"]).equals(fitted.recommend_for("i1"))
    with pytest.raises(ValueError, match="no item of the history"):
        fitted.recommend_for(["nothing"])


def test_ids_come_in_any_flat_container():
    fitted = Recommender.fit(pd.DataFrame({"user": [1, 2, 2, 2], "item": [1, 1, 2, 3]}))
    for deny in (torch.tensor([2]), np.array([2]), pd.Series([2]), {2}, 2):
        assert fitted.recommend(1, deny=deny)["item"].tolist() == ["3"]
    with pytest.raises(ValueError, match="single column"):
        fitted.recommend(1, deny=pd.DataFrame({"item": [2]}))


def test_quality_is_measured_on_a_bounded_number_of_returning_users(rows, monkeypatch):
    monkeypatch.setattr(fitting, "_MOST_USERS", 25)
    newcomers = pd.DataFrame({"user": range(40), "item": "i1", "timestamp": 2e9})
    own = Recommender.fit(pd.concat([rows, newcomers]), "SGDE").quality["SGDE"]
    assert (own["users"], own["new_users"]) == (25, 40)


def test_chunks_join_up(fits, monkeypatch):
    whole = fits["SGDE"].recommend()
    monkeypatch.setattr(recommender, "ROWS_AT_ONCE", 700)
    assert len(list(fits["SGDE"].recommend_in_chunks())) == 3
    pd.testing.assert_frame_equal(fits["SGDE"].recommend(), whole, rtol=1e-4)


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.parametrize(
    ("users", "items", "expected"),
    [
        ([1, 2], [1, 2], ["2"]),
        ([1, 1, 2], [1, 2, 1], []),
        ([1, 2, 2], [1, 1, 2], ["2"]),
    ],
)
def test_tiny_tables_with_integer_ids(name, users, items, expected):
    fitted = Recommender.fit(pd.DataFrame({"user": users, "item": items}), name)
    assert fitted.recommend([1])["item"].tolist() == expected


@pytest.mark.parametrize("name", QUICK)
def test_fit_leaves_the_host_program_alone(name, rows, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["host", "--epochs=-1"])

    def state():
        return [
            logging.getLogger().handlers[:],
            torch.get_rng_state().tolist(),
            random.getstate(),
            np.random.get_state()[1].tolist(),
        ]

    before = state()
    Recommender.fit(rows[:600], name, epochs=1)
    assert state() == before
    assert not list(Path().iterdir())


def test_from_checkpoint_gives_the_experiments_lists(toy):
    result, trainer = run_experiment(configure("GCNE", protocol="sgde-paper"), saved=True)
    Recommender.from_checkpoint(result["checkpoint"]).save("model.sgde")
    test = trainer.evaluation.part
    lists = Recommender.load("model.sgde").recommend(
        test.id2token("user_id", trainer.evaluation.users.numpy()), 20
    )
    assert (
        lists["item"].tolist()
        == test.id2token("item_id", trainer.evaluation.items.flatten().numpy()).tolist()
    )

    Recommender.from_checkpoint(result["checkpoint"], exclude_test_rows=True).save("model.sgde")
    lists = Recommender.load("model.sgde").recommend()
    assert not set(zip(lists["user"], lists["item"], strict=True)) & set(pairs(test))


def test_damaged_and_newer_files_are_refused_by_name(fits, monkeypatch):
    fits["SGDE"].save("good.sgde")
    content = Path("good.sgde").read_bytes()
    Path("cut.sgde").write_bytes(content[:-50])
    Path("flipped.sgde").write_bytes(content[:-50] + bytes([content[-50] ^ 1]) + content[-49:])
    safetensors.torch.save_file({"x": torch.ones(1)}, "foreign.sgde")
    with monkeypatch.context() as patch:
        patch.setattr(saved, "VERSION", saved.VERSION + 1)
        fits["SGDE"].save("future.sgde")
    for name, cause in {
        "cut": "cut short",
        "flipped": "corrupt",
        "foreign": "not a model",
        "future": "newer",
    }.items():
        with pytest.raises(ValueError, match=f"{name}.sgde.*{cause}"):
            Recommender.load(f"{name}.sgde")


def test_a_failed_save_keeps_the_old_file(fits, monkeypatch):
    def fill_the_disk(tensors, path, header):
        Path(path).write_text("half")
        raise OSError("no space left")

    Path("model.sgde").write_text("old")
    monkeypatch.setattr(safetensors.torch, "save_file", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        fits["SGDE"].save("model.sgde")
    assert [path.read_text() for path in Path().iterdir()] == ["old"]


@pytest.mark.parametrize("name", ["SGDE", "GCNE"])
def test_without_validation_each_model_trains_for_its_own_number_of_epochs(rows, name):
    def lists(**settings):
        return Recommender.fit(rows[:600], name, eval_step=0, **settings).recommend()

    assert lists().equals(lists(epochs={"SGDE": 25, "GCNE": 80}[name]))
    assert not lists().equals(lists(epochs=3))
