"""Rules give the whole ranking, less what a plain loop would leave out."""

import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import QUICK

from recbole_sgde import Recommender
from recbole_sgde.cli import main

ITEMS = pd.DataFrame(
    {
        "item": [f"i{n}" for n in range(120)],
        "genres": [f"g{n % 4}|h{n % 5}" if n % 11 else "" for n in range(120)],
        "brand": [f"b{n % 3}" for n in range(120)],
        "price": [n / 2 for n in range(120)],
        "added": pd.date_range("2024-01-01", periods=120),
        "in_stock": [n % 2 == 0 for n in range(120)],
    }
).set_index("item", drop=False)
SOME, FEW = ITEMS["item"][::3].tolist(), ["i7", "i50", "i51", "gone"]


def tags(item, attribute="genres"):
    return [tag for tag in ITEMS.at[item, attribute].split("|") if tag]


def cases(first, second):
    """Rules for the lists of two ids, and whether each list may hold an item."""
    return [
        ({"allow": SOME, "deny": ["i3"]}, lambda _, i: i in SOME and i != "i3"),
        ({"allow": FEW}, lambda _, i: i in FEW),
        ({"deny": SOME * 9}, lambda _, i: i not in SOME),
        ({"allow": {first: FEW, second: []}}, lambda o, i: i in {first: FEW, second: []}.get(o, i)),
        ({"deny": {first: SOME}}, lambda o, i: o != first or i not in SOME),
        ({"where": {"genres": "h2"}}, lambda _, i: "h2" in tags(i)),
        (
            {"where": {"genres": ["g1", "h0"], "in_stock": True}, "allow": {second: SOME}},
            lambda o, i: (
                {"g1", "h0"} & {*tags(i)} and int(i[1:]) % 2 == 0 and (o != second or i in SOME)
            ),
        ),
        ({"where": {"price": {"min": 3, "max": 9.5}}}, lambda _, i: 6 <= int(i[1:]) <= 19),
        ({"where": {"price": [2.0, "2.50"]}}, lambda _, i: i in ("i4", "i5")),
        (
            {"where": {"added": {"min": None, "max": "2024-01-09"}}},
            lambda _, i: len(i) == 2 and i != "i9",
        ),
        ({"deny": pd.Series({first: SOME})}, lambda o, i: o != first or i not in SOME),
        ({"where": {"price": {"min": 99}}}, lambda _, i: False),
        ({"max_per": {"genres": 1}}, lambda _, i: True),
        ({"max_per": {"genres": 2, "brand": 2}, "deny": SOME}, lambda _, i: i not in SOME),
    ]


def filtered(ranking, permits, caps, k):
    kept, counts = [], Counter()
    for item in filter(permits, ranking):
        own = [(name, tag) for name in caps for tag in tags(item, name)]
        if all(counts[name, tag] < caps[name] for name, tag in own):
            counts.update(own)
            kept.append(item)
    return kept[:k]


@pytest.fixture(scope="module", params=["SGDE", "AutoSGDE"])
def rec(request, rows):
    return Recommender.fit(rows, request.param, items=ITEMS, **QUICK[request.param])


@pytest.mark.parametrize("call", ["recommend", "recommend_for", "similar_items"])
@pytest.mark.parametrize("count", [1, 4])
def test_rules_filter_the_whole_ranking(rec, rows, call, count):
    owners = ["i1", "i2", "i3", "i8"] if call == "similar_items" else ["u1", "u2", "u3", "stranger"]
    owners, column = owners[:count], "query" if call == "similar_items" else "user"
    asked = rows[rows["user"].isin(owners)] if call == "recommend_for" else owners
    options = {"unknown": "popular"} if call == "recommend" else {}
    whole = getattr(rec, call)(asked, 999, **options)
    for rules, permits in cases(owners[0], owners[count // 2]):
        lists = getattr(rec, call)(asked, 7, **rules, **options)
        for owner, ranking in whole.groupby(column)["item"]:
            caps, own = rules.get("max_per", {}), lists[lists[column] == owner]
            expected = filtered(ranking, lambda i, o=owner, p=permits: p(o, i), caps, 7)
            assert own["item"].tolist() == expected, (rules, owner)
            assert own["rank"].tolist() == list(range(1, len(own) + 1))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["SGDE", "AutoSGDE"])
def test_rules_and_feedback_give_the_same_lists_on_a_gpu(rows, name, gpu):
    log = pd.concat([rows, rows[::3].assign(timestamp=lambda r: r["timestamp"] + 99)])
    log = log.assign(quantity=log["rating"] - 2, event=np.arange(len(log)) % 3)
    on_gpu = Recommender.fit(log, name, items=ITEMS, repeats=True, **QUICK[name])
    on_gpu.save("m.sgde")
    on_cpu = Recommender.load("m.sgde", use_gpu=False)
    for call, ids in (("recommend", ["u1", "u2"]), ("similar_items", ["i1", "i2"])):
        for rules, _ in cases(*ids):
            found, right = (getattr(r, call)(ids, **rules)["score"] for r in (on_gpu, on_cpu))
            np.testing.assert_allclose(found, right, atol=1e-3)
    assert len(on_gpu.explain("u1", "i1", 3)) == len(on_gpu.recommend_for(["i1"], 3)) == 3


def test_denying_an_own_item_leaves_the_other_scores_alone(rec, rows):
    own, whole = rows.loc[rows["user"] == "u1", "item"][:3], rec.recommend("u1", 999, repeats=True)
    rest = rec.recommend("u1", 999, repeats=True, deny=own)
    assert rest["score"].tolist() == whole.loc[~whole["item"].isin(own), "score"].tolist()


def test_a_recommender_that_has_used_rules_can_go_to_another_process(rec):
    lists = rec.recommend("u1", allow=FEW)
    assert pickle.loads(pickle.dumps(rec)).recommend("u1", allow=FEW).equals(lists)


def test_a_list_that_changes_between_calls_is_read_again(rec):
    allow = ["i2"]
    assert rec.similar_items("i1", allow=allow)["item"].tolist() == ["i2"]
    allow[0] = "i3"
    assert rec.similar_items("i1", allow=allow)["item"].tolist() == ["i3"]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"where": {"genre": "g1"}}, "no attribute named genre; did you mean genres"),
        ({"where": {"genres": ["g1", "G2"]}}, "no value of genres named G2; did you mean g2"),
        ({"where": {"brand": {"max": 3}}}, "brand holds 'b0'"),
        ({"where": {"price": {"below": 3}}}, "a range of price"),
        ({"where": "genres=g1"}, "where is a dictionary"),
        ({"max_per": {"brands": 1}}, "did you mean brand"),
        ({"max_per": {"brand": 0}}, "max_per reads like"),
        ({"attributes": ["titel"]}, "no attribute named titel"),
        ({"deny": {"nobody": ["i1"]}}, "lists for unknown ids: 'nobody'"),
        ({"deny": {"u1": ["nothing"]}}, "no item of deny is known"),
        ({"dney": ["i1"]}, "did you mean deny"),
    ],
)
def test_a_rule_that_would_do_nothing_is_an_error(rec, rules, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rec.recommend("u1", **rules)


def test_attributes_need_a_catalogue(rows):
    with pytest.raises(ValueError, match=r"where needs .* fit with items="):
        Recommender.fit(rows, "SGDE", eval_step=0).recommend("u1", where={"brand": "b1"})


def test_the_commands_take_the_same_rules(rec, capsys):
    rec.save("m.sgde")
    flags = [
        "--where=genres=g1|g2",
        "--where",
        "price<=50",
        "--where=price>=2",
        "--max_per=brand=2",
    ]
    rules = {
        "where": {"genres": ["g1", "g2"], "price": {"min": 2, "max": 50}},
        "max_per": {"brand": 2},
    }
    for command, call, owner, ids in (
        (["recommend", "--users=u1,u2"], rec.recommend, "user", ["u1", "u2"]),
        (["similar", "--queries=i1,i2"], rec.similar_items, "query", ["i1", "i2"]),
    ):
        Path("deny.csv").write_text(f"{owner},item\n" + "".join(f"{ids[0]},{i}\n" for i in SOME))
        assert main([*command, "m.sgde", *flags, "--deny_table=deny.csv", "--output=top.csv"]) == 0
        expected = call(ids, deny={ids[0]: SOME}, **rules)
        assert pd.read_csv("top.csv")["item"].tolist() == expected["item"].tolist() != []
    assert main(["recommend", "m.sgde", "--where=brand=b1", "--where=brand=b2"]) == 1
    assert "write brand=a|b" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["SGDE", "AutoSGDE"])
def test_a_bestsellers_similar_items_are_not_those_with_one_user(rows, name):
    fans = rows.loc[rows["item"] == "i1", "user"].to_numpy()
    rare = pd.DataFrame({"user": fans, "item": [f"rare{n}" for n in range(len(fans))]})
    table = pd.concat([rows[["user", "item"]], rare])
    rec = Recommender.fit(table, name, n_components=4, eval_step=0)
    similar = rec.similar_items("i1", 20)
    assert similar["item"].str.startswith("i").all()
    assert len(rec.similar_items("i1", 5, allow=rare["item"])) == 5
    if name == "SGDE":
        vectors = rec.item_vectors().div(np.linalg.norm(rec.item_vectors(), axis=1), axis=0)
        cosines = vectors.loc[similar["item"]] @ vectors.loc["i1"]
        np.testing.assert_allclose(similar["score"], cosines, atol=1e-5)
