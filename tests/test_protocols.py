"""The protocols by time, and the quality that `fit` reports."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from recbole.quick_start import load_data_and_model, run_recbole
from support import QUICK, configure, pairs, split, write_inter

from recbole_sgde import Recommender, compare, tune
from recbole_sgde.cli import main
from recbole_sgde.experiments.run import run_experiment

PROTOCOLS = ["future", "next-item"]


def held_out(rows, protocol):
    """The protocol's rule in pandas, for distinct pairs."""
    if protocol == "future":
        return rows["timestamp"] > rows["timestamp"].quantile(0.9, interpolation="higher") - 1e-9
    ordered = rows.sort_values("timestamp", kind="stable")
    last = ~ordered.duplicated("user", keep="last") & ordered.duplicated("user")
    return last.reindex(rows.index)


def pair_set(rows):
    return set(zip(rows["user"], rows["item"], strict=True))


def ndcg_by_user(lists, later):
    """NDCG@10 from its definition."""
    discounts, values = 1 / np.log2(np.arange(2, 12)), []
    for user, items in lists.groupby("user")["item"]:
        wanted = set(later.loc[later["user"] == user, "item"])
        gain = sum(d for d, item in zip(discounts, items, strict=False) if item in wanted)
        values.append(gain / discounts[: len(wanted)].sum())
    return np.array(values)


@pytest.fixture
def log(rows):
    """With ties in time, and late users and items that nothing before them knows."""
    late = pd.DataFrame({"user": ["u1", "u2", "late", "late"], "item": ["new", "new", "i1", "i2"]})
    return pd.concat([rows, late.assign(timestamp=2e9)], ignore_index=True).assign(
        timestamp=lambda frame: frame["timestamp"] // 50 * 50
    )


def test_future_worked_example():
    times = [*range(1, 18), 18, 18, 20]  # by time 18, 90% of the twenty rows have happened
    items = [f"i{n}" for n in range(19)]
    rows = pd.DataFrame({"user": [*"ab" * 9, "a", "b"], "item": [*items, "i0"], "timestamp": times})
    write_inter(pd.concat([rows, rows[:1].assign(timestamp=99)]), "toy")  # counts at its first time
    _, train, valid, test = split(protocol="future")
    assert pairs(test) == [("b", "i0")]
    assert (len(train), len(valid)) == (19, 0)


def test_next_item_orders_by_time_then_by_file(log):
    write_inter(log, "toy")
    _, train, valid, test = split(protocol="next-item")
    past = log[~held_out(log, "next-item")]
    assert set(pairs(valid)) == pair_set(past[held_out(past, "next-item")])
    assert set(pairs(train) + pairs(valid)) == pair_set(past)
    assert set(pairs(test)) == pair_set(log.drop(past.index)) - {("u1", "new"), ("u2", "new")}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_unknown_items_are_misses_and_new_users_are_apart(log, protocol):
    write_inter(log, "toy")
    result, trainer = run_experiment(configure("SGDE", protocol=protocol), saved=True)
    past = pd.DataFrame(pairs(trainer.part), columns=["user", "item"])
    later = log[[pair not in pair_set(past) for pair in zip(log["user"], log["item"], strict=True)]]
    assert "new" not in set(past["item"])
    users = sorted(set(later["user"]) & set(past["user"]))
    scores = ndcg_by_user(Recommender.from_checkpoint(result["checkpoint"]).recommend(users), later)
    assert result["test_result"]["ndcg@10"] == pytest.approx(scores.mean(), abs=1e-4)
    assert result["test_users"] == len(users)
    assert result["new_users"].get("users", 0) == (protocol == "future")


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("name", ["AutoSGDE", "SGDE", "BPR"])
def test_changing_the_test_rows_changes_no_list(rows, name, protocol):
    ordered = rows.sort_values("timestamp")
    is_test = held_out(rows, protocol) & (
        (protocol != "future") | rows.index.isin(ordered.index[-(len(rows) // 10) :])
    )
    states = []
    for log in (rows, rows.assign(item=rows["item"].mask(is_test, "x" + rows["item"])[::-1])):
        log.loc[is_test.idxmax(), "item"] = rows.loc[is_test.idxmax(), "item"]
        write_inter(log, "toy")
        _, trainer = run_experiment(configure(name, protocol=protocol, epochs=2))
        states.append((trainer.part.field2id_token["item_id"].tolist(), trainer.model.state_dict()))
    assert states[0][0] == states[1][0]
    torch.testing.assert_close(states[0][1], states[1][1], rtol=0, atol=0)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_recbole_s_models_and_functions_take_them(log, protocol):
    write_inter(log, "toy")
    settings = {"protocol": protocol, "use_gpu": False}
    result = run_recbole("EASE", "toy", config_dict=settings)
    *_, train, _, _ = load_data_and_model(next(Path("saved").iterdir()))
    assert len(train.dataset) == sum(map(len, split("Pop", protocol=protocol)[1:3]))
    assert result["test_result"]["ndcg@10"] > 0.2  # a random order gets 0.06
    table = compare(["ItemKNN", "Pop"], "toy", 1, config_dict=settings).table
    assert table["ndcg@10"][0] > 2 * table["ndcg@10"][1]
    assert tune("EASE", "toy", 2, config_dict=settings).best_score > 0.15


def test_future_needs_times(rows):
    write_inter(rows[["user", "item"]], "toy")
    with pytest.raises(ValueError, match="needs the column timestamp"):
        split(protocol="future")
    with pytest.raises(ValueError, match="needs times"):
        Recommender.fit(rows[["user", "item"]], protocol="future")


@pytest.mark.parametrize(
    ("protocol", "plan", "task"),
    [
        ("none", {}, "random"),
        ("none", {"order": "TO"}, "next-item"),
        ("none", {"order": "TO", "group_by": "none"}, "future"),
        ("gcne-paper", {}, "next-item"),
        ("sgde-paper", {}, "random"),
    ],
)
def test_autosgde_uses_times_only_where_the_split_does(toy, monkeypatch, protocol, plan, task):
    tasks = []
    monkeypatch.setattr("recbole_sgde.autosgde.training.fit", lambda _, t, *__: tasks.append(t))
    config, train, _, _ = split("AutoSGDE", protocol=protocol, eval_args=plan)
    config.model_class(config, train)
    assert tasks == [task]


@pytest.mark.parametrize("name", ["SGDE", "AutoSGDE"])
def test_evaluate_scores_the_lists_that_recommend_gives(log, name):
    is_late = held_out(log, "future")
    rec = Recommender.fit(log[~is_late], name, **QUICK[name])
    quality = rec.evaluate(
        pd.concat([log[is_late], log[:9]])
    )  # pairs that it has seen do not count
    users = sorted(set(log.loc[is_late, "user"]) & set(rec.users))
    scores = ndcg_by_user(rec.recommend(users), log[is_late])
    assert list(quality) == list(rec.quality) == [name, "Popularity", "Recent popularity"]
    own, margin = quality[name], 1.97 * scores.std(ddof=1) / len(scores) ** 0.5
    assert (own["users"], own["new_users"]) == (len(users), 1)
    assert [own[f"ndcg@10{end}"] for end in ("_low", "", "_high")] == pytest.approx(
        scores.mean() + margin * np.array([-1, 0, 1]), abs=3e-4
    )
    with pytest.raises(ValueError, match="no row has a user"):
        rec.evaluate(log[:9])


def test_fit_validates_on_the_latest_rows_and_says_so(rows, capsys):
    """The last rows cross the communities, so a model that is judged on them must look poor."""
    late = rows["timestamp"].rank(pct=True) > 0.9
    moved = "i" + ((rows["item"].str[1:].astype(int) + 1) % 120).astype(str)
    rows.assign(item=rows["item"].mask(late, moved)).to_csv("log.csv", index=False)
    assert (
        main(
            ["fit", "log.csv", "--model=SGDE", "--n_components=4", "--output=m", "--result_file=q"]
        )
        == 0
    )
    assert "latest tenth" in capsys.readouterr().out
    result = json.loads(Path("q").read_text())
    assert (result["protocol"], result["quality"]) == ("future", Recommender.load("m").quality)
    at_random = Recommender.fit("log.csv", "SGDE", n_components=4, protocol="none")
    assert result["quality"]["SGDE"]["ndcg@10"] < at_random.quality["SGDE"]["ndcg@10"] / 3


@pytest.mark.parametrize(
    ("times", "protocol"),
    [
        (lambda rows: 5.0, "none"),
        (lambda rows: np.nan, "none"),
        (lambda rows: rows["user"].str[1:].astype(float), "next-item"),  # nobody comes back
        (lambda rows: rows["timestamp"].where(rows.index % 3 > 0), "future"),
    ],
)
def test_the_default_protocol_follows_what_the_times_allow(rows, times, protocol):
    rec = Recommender.fit(rows.assign(timestamp=times), "SGDE", **QUICK["SGDE"])
    assert rec.protocol == protocol
    assert rec.quality["SGDE"]["ndcg@10"] > 2 * rec.quality["Popularity"]["ndcg@10"]


@pytest.mark.parametrize("name", ["SGDE", "AutoSGDE"])
def test_strangers_get_what_is_trending(rows, name):
    start = rows["timestamp"].quantile(0.85)
    users = rows["user"].unique()[:20]
    hit = pd.DataFrame({"user": users, "item": "hit", "timestamp": start + 28 * np.arange(20)})
    rec = Recommender.fit(pd.concat([rows, hit]), name, **QUICK[name])
    assert (rows["item"].value_counts() > 20).all()
    assert rec.recommend("nobody", 1, unknown="popular")["item"].tolist() == ["hit"]
    assert rec.recommend_for([], 1)["item"].tolist() == ["hit"]


def test_a_repeated_pair_has_its_first_time_and_its_last_rating():
    rows = [("b", "y", 2, 2), ("a", "x", 5, 9), ("a", "y", 3, 5), ("a", "x", 1, 1)]
    table = pd.DataFrame(rows, columns=["user", "item", "rating", "time"])
    kept = Recommender.fit(table, "SGDE", protocol="future")._fitted.rows
    assert (kept.times.tolist(), kept.values.tolist()) == ([2, 5, 1], [2, 3, 5])


@pytest.mark.parametrize(
    "settings",
    [{"metrics": ["GAUC"]}, {"eval_args": {"mode": "uni9"}}, {"eval_args": {"order": "RO"}}],
)
def test_other_scoring_is_refused(settings):
    with pytest.raises(ValueError, match="only top-k metrics"):
        configure("EASE", protocol="future", **settings)


def test_sessions_meet_a_checkpoint_in_its_own_unit_of_time(rows):
    write_inter(log := rows.assign(timestamp=rows["timestamp"] * 1000), "toy")
    result, trainer = run_experiment(configure("AutoSGDE", protocol="future"), saved=True)
    rec = Recommender.from_checkpoint(result["checkpoint"])
    past = log[log["timestamp"] <= float(trainer.part.rows.times.max())]
    assert rec.recommend_for(past, 1)["item"].equals(
        rec.recommend(past["user"].unique(), 1)["item"]
    )


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("delay", [None, 1e7])
def test_histories_without_times_or_from_later_days_find_their_community(rows, protocol, delay):
    rec = Recommender.fit(rows, protocol=protocol)
    ordered = rows.sort_values("timestamp")
    later = ordered.assign(timestamp=ordered["timestamp"] + (delay or 0))
    lists = rec.recommend_for(later if delay else ordered[["user", "item"]], 3)
    users, items = (lists[side].str[1:].astype(int) % 4 for side in ("user", "item"))
    assert (users == items).mean() > 0.95
