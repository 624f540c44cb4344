"""Dislikes, ratings, quantities and kinds of event."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from support import QUICK

from recbole_sgde import Recommender
from recbole_sgde.autosgde.appeal import fit_appeal
from recbole_sgde.cli import main
from recbole_sgde.data.feedback import dislikes, merge_pairs
from recbole_sgde.data.interactions import Feedback
from recbole_sgde.data.reader import ReadOptions, read_interactions
from recbole_sgde.data.splitting import validation_rows

AUTO = QUICK["AutoSGDE"] | {"shortlist_size": 60, "n_training_lists": 2000}


def read(**columns):
    rows = read_interactions(pd.DataFrame(columns), keep="all")[0]
    return replace(rows, feedback=Feedback())


def two_sided(seed=0):
    """Each user takes as many items of two of four kinds, and is `fond` of only one of them."""
    random, rows = np.random.default_rng(seed), []
    for user in range(400):
        for fond, kind in enumerate(random.choice(4, 2, replace=False)):
            items = random.choice(25, 8, replace=False) * 4 + kind
            rows += [(user, item, bool(fond), kind) for item in items]
    return pd.DataFrame(rows, columns=["user", "item", "fond", "kind"])


def share_fond(rec, rows):
    """The share of the listed items that are of the kind that their user is fond of."""
    lists, kinds = rec.recommend(k=5), rows[rows["fond"]].groupby("user")["kind"].first()
    return (lists["item"].astype(int) % 4 == kinds[lists["user"].astype(int)].to_numpy()).mean()


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.parametrize(
    ("column", "good", "bad", "options"),
    [("rating", 1, -1, {}), ("quantity", 2, -2, {}), ("rating", 4, 3.5, {"min_rating": 4})],
)
def test_a_dislike_is_no_like_and_stays_hidden(name, column, good, bad, options):
    rows = [(f"a{n}", item, good) for n in range(4) for item in ("pen", "ink")]
    rows += [(f"b{n}", item, good) for n in range(4) for item in ("saw", "nail")]
    rows += [(f"c{n}", *pair) for n in range(7) for pair in (("pen", good), ("glue", bad))]
    table = pd.DataFrame([*rows, ("new", "pen", good)], columns=["user", "item", column])
    Recommender.fit(table, name, **options).save("m.sgde")
    rec = Recommender.load("m.sgde")
    assert rec.recommend("new", 1)["item"].tolist() == ["ink"]
    assert rec.summary.dislikes == 7 and "7 are dislikes" in str(rec.summary)
    assert set(rec.recommend("c0")["item"]) == {"ink", "saw", "nail"}
    assert set(rec.recommend("c0", repeats=True)["item"]) == {"pen", "ink", "saw", "nail"}
    assert "glue" not in set(rec.explain("c0", "ink")["item"])
    assert "glue" not in {*rec.similar_items("pen")["item"], *rec.recommend_for([])["item"]}
    session = pd.DataFrame({"item": ["saw", "pen"], column: [good, bad]})
    assert rec.recommend_for(session)["item"][0] == "nail"
    assert "pen" not in set(rec.recommend_for(session, repeats=True)["item"])


def test_min_rating_stays_with_the_column_that_it_was_given_for(rows):
    rec = Recommender.fit(rows, "SGDE", min_rating=3, eval_step=0)
    bought = pd.DataFrame({"item": ["i1", "i5"], "quantity": 1})
    assert rec.recommend_for(bought).equals(rec.recommend_for(["i1", "i5"]))
    played = Recommender.fit(rows.rename(columns={"rating": "hours"}), "SGDE", min_rating=3)
    assert played.summary.dislikes == rec.summary.dislikes


def test_other_models_see_only_the_likes(rows):
    liked = rows[rows["rating"] >= 3]
    ordered = pd.concat([liked, rows[rows["rating"] < 3]])  # so that both number ids alike
    options = {"learn_projection": False, "n_components": 8, "protocol": "none"}
    with_all = Recommender.fit(ordered, "SGDE", min_rating=3, **options)
    alone = Recommender.fit(liked, "SGDE", **options)
    pd.testing.assert_frame_equal(with_all.item_vectors(), alone.item_vectors())
    assert with_all.recommend().merge(rows, on=["user", "item"]).empty


def test_the_latest_verdict_on_a_pair_stands():
    rows = read(
        user="u",
        item=list("aabbccdd"),
        time=[2, 1, 1, 2, 1, 2, 1, 2],
        quantity=[-1, 5, -1, 5, -1, 0, None, 3],
        rating=[None] * 6 + [-1, None],
    )
    assert dislikes(rows).tolist() == [True] * 2 + [False] * 2 + [True] * 4
    merged, pairs = merge_pairs(rows, "first")
    assert (merged.times.tolist(), merged.quantities.tolist()) == ([1] * 4, [-1, 5, -1, 3])
    assert pairs.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert not dislikes(replace(rows, feedback=None)).any()
    assert dislikes(replace(rows, feedback=Feedback(min_rating=-1)))[6:].tolist() == [False] * 2


@pytest.mark.parametrize("protocol", ["future", "next-item", None])
def test_no_event_after_the_cut_or_of_a_held_pair_is_left_to_train_on(protocol):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(30, size=(900, 2)), columns=["user", "item"])
    table["time"] = random.permutation(900)
    held = validation_rows(read(**table), protocol, 0, repeats=False).numpy()
    firsts = table.sort_values("time").drop_duplicates(["user", "item"])
    if protocol == "future":
        expected = table["time"] > firsts["time"].iloc[int(np.ceil(0.9 * len(firsts))) - 1]
    elif protocol == "next-item":
        expected = table["time"] >= table["user"].map(firsts.groupby("user")["time"].max())
    else:
        expected = table.assign(held=held).groupby(["user", "item"])["held"].transform("any")
    assert held.any() and held.tolist() == expected.tolist()


@pytest.mark.parametrize(("fond", "other"), [(5, 1), (1, 5)])
def test_autosgde_prefers_what_will_be_rated_well(fond, other):
    rows = two_sided()
    rows["rating"] = np.where(rows["fond"], fond, other)
    rec = Recommender.fit(rows, **AUTO)
    assert share_fond(rec, rows) > 0.9 if fond > other else share_fond(rec, rows) < 0.1
    own = rows[rows["user"] == 7]
    reasons = rec.explain(7, rec.recommend(7, 1)["item"][0], 99)["item"].astype(int)
    assert sorted(reasons) == sorted(own.loc[own["rating"] == 5, "item"])


def test_autosgde_learns_what_leads_to_the_event_of_success():
    rows = two_sided()
    log = pd.concat([rows.assign(event="view"), rows[rows["fond"]].assign(event="purchase")])
    rec = Recommender.fit(log, success_event="purchase", **AUTO)
    assert share_fond(rec, rows) > 0.9 > 0.7 > share_fond(Recommender.fit(rows, **AUTO), rows)
    session = log.loc[log["user"] == 7, ["item", "event"]][::-1]  # its events have other codes
    assert rec.recommend_for(session)["item"].tolist() == rec.recommend(7)["item"].tolist()

    best = rec.recommend([1, 2], 1).assign(event=["purchase", "view"])[["user", "item", "event"]]
    own = rec.evaluate(best)["AutoSGDE"]
    assert (own["users"], own["ndcg@10"]) == (1, 1)


def test_autosgde_learns_what_hours_say_about_a_history():
    """Users go on with the kind that they played for long."""
    random, rows = np.random.default_rng(0), two_sided()
    rows["hours"] = np.where(rows["fond"], 50, 1) * random.uniform(0.5, 1.5, len(rows))
    rows["time"] = random.random(len(rows))
    is_last = rows["fond"] & (rows.groupby(["user", "fond"]).cumcount() >= 6)
    rows = pd.concat([rows[~is_last & (rows["fond"] | (rows.index % 8 < 6))], rows[is_last]])
    rows.loc[is_last, "time"] += 1
    past = rows[rows["time"] < 1]
    sessions = past[["user", "item", "time", "hours"]]
    found = []
    for column in ("hours", "none"):
        rec = Recommender.fit(rows, protocol="next-item", quantity_column=column, **AUTO)
        lists = rec.recommend_for(sessions, 5).astype({"user": int, "item": int})
        kinds = past[past["fond"]].groupby("user")["kind"].first()[lists["user"]]
        found.append((lists["item"] % 4 == kinds.to_numpy()).mean())
    assert found[0] > 0.9 > 0.8 > found[1]


def test_appeal_is_a_logistic_regression():
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(100_000, 2, generator=generator)
    grades = (features @ torch.tensor([1.0, -0.5]) + 0.3).sigmoid()
    assert fit_appeal(features, grades).tolist() == pytest.approx([1, -0.5, 0.3], abs=0.03)


def test_quantities_and_events_are_found_by_name_and_never_take_a_chosen_column():
    table = pd.DataFrame({"user": "u", "item": [1, 2], "Qty": ["2", "-1,5"], "hours": 9})
    table["event_type"] = [" view", None]
    rows, summary = read_interactions(table)
    assert (summary.columns["quantity"], rows.quantities.tolist()) == ("Qty", [2, -1.5])
    assert [rows.event_names[code] for code in rows.events] == ["view", ""]
    table = table.rename(columns={"event_type": "event"}).drop(columns=["item", "Qty"])
    options = ReadOptions(item_column="event", rating_column="hours")
    assert set(read_interactions(table, options)[1].columns) == {"user", "item", "rating"}


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"min_rating": 3}, "min_rating needs ratings"),
        ({"rating": 2}, {"min_rating": 3}, "every pair is a dislike"),
        ({"rating": 2}, {"min_rating": "high"}, "min_rating is a number"),
        ({"rating": 2}, {"min_ratng": 3}, "did you mean min_rating"),
        ({}, {"success_event": "buy"}, "success_event needs events"),
        ({"event": "purchase"}, {"success_event": "purchse"}, "did you mean purchase"),
        ({"quantity": "2 kg"}, {}, "--quantity_column=none"),
        ({}, {"repeats": "yes"}, "repeats='yes' is not allowed"),
    ],
)
def test_options_that_cannot_apply_are_refused(columns, options, message):
    with pytest.raises(ValueError, match=message):
        Recommender.fit(pd.DataFrame({"user": [1, 2], "item": [1, 2], **columns}), **options)


def test_the_command_takes_the_same_options(rows, capsys):
    rows.assign(event=np.where(rows.index % 2, "buy", "see")).to_csv("log.csv", index=False)
    flags = ["--min_rating=3", "--success_event=buy", "--model=SGDE", "--result_file=q.json"]
    assert main(["fit", "log.csv", "--output=m.sgde", *flags]) == 0
    assert f"{(rows['rating'] < 3).sum():,} are dislikes" in capsys.readouterr().out
    late = rows[(rows["timestamp"].rank(pct=True) > 0.9) & (rows["rating"] >= 3)]
    with open("q.json") as file:
        assert (
            json.load(file)["quality"]["SGDE"]["users"]
            == late[late.index % 2 == 1]["user"].nunique()
        )
