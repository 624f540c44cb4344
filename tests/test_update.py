"""A fitted model takes in later rows and items."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import QUICK

from recbole_sgde import Recommender
from recbole_sgde.autosgde import attributes, index
from recbole_sgde.cli import main
from recbole_sgde.distributed import graph

UPDATABLE = ["SGDE", "RSGDE", "CSGDE", "AutoSGDE"]


def kinds(ids):
    return ids.str[1:].astype(int) % 4


def later_rows():
    """The new item i121 is taken by twenty users of its kind, one of whom, u201, is new too."""
    pairs = [(f"u{n}", "i121") for n in range(1, 80, 4)] + [
        ("u201", f"i{n}") for n in (1, 5, 9, 13)
    ]
    return pd.DataFrame(pairs, columns=["user", "item"]).assign(timestamp=1.7e9 + np.arange(24))


@pytest.fixture(scope="module")
def fits(rows):
    return {name: Recommender.fit(rows, name, use_gpu=False, **QUICK[name]) for name in UPDATABLE}


@pytest.mark.parametrize("name", UPDATABLE)
def test_an_update_knows_new_users_and_items_without_an_svd(fits, name, monkeypatch, device):
    fits[name].save("old.sgde")
    old = Recommender.load("old.sgde", use_gpu=device == "cuda")
    before = old.recommend()
    for module in (index, graph, attributes):
        monkeypatch.delattr(module, "factorise")
    old.update(later_rows()).save("new.sgde")
    new = Recommender.load("new.sgde", use_gpu=False)
    assert set(kinds(new.recommend("u201", 5)["item"])) == {1}
    assert set(kinds(new.similar_items("i121", 5)["item"])) == {1}
    takers = new.recommend(k=15).query("item == 'i121'")["user"]
    assert len(takers) > 15 and (kinds(takers) == 1).mean() > 0.9 and "u1" not in set(takers)
    assert "i121" in set(new.recommend_for([], 200)["item"])
    assert (new.growth.rows, new.growth.users, new.growth.items) == (24, 1, 1)
    pd.testing.assert_frame_equal(old.recommend(), before)
    assert old.growth is None and "u201" not in old.users


@pytest.mark.parametrize("name", ["SGDE", "AutoSGDE"])
def test_the_same_rows_twice_change_nothing(fits, rows, name):
    once = fits[name].update(later_rows())
    once.save("once.sgde")
    once.update(pd.concat([later_rows(), rows[:50]]).assign(quantity=1)).update(rows[:0]).save(
        "twice.sgde"
    )
    assert Recommender.load("once.sgde").checksum == Recommender.load("twice.sgde").checksum
    in_two = fits[name].update(later_rows()[:20]).update(later_rows())
    assert in_two.growth == once.growth


def test_only_the_changed_vectors_change_and_a_new_item_is_folded_in(rows):
    old = Recommender.fit(rows, "SGDE", learn_projection=False, n_components=4, alpha=0)
    twin = rows[rows["item"] == "i1"].assign(item="twin")
    new = old.update(twin)
    pd.testing.assert_frame_equal(new.item_vectors()[:-1], old.item_vectors(), check_exact=True)
    differs = (new.user_vectors() != old.user_vectors()).any(axis=1)
    assert set(differs.index[differs]) == set(twin["user"])
    np.testing.assert_allclose(
        *new.item_vectors().loc[["twin", "i1"]].to_numpy(), atol=0.02, rtol=0.05
    )
    user = twin["user"].iloc[0]
    history = [*rows.loc[rows["user"] == user, "item"], "twin"]
    np.testing.assert_allclose(
        new.recommend(user)["score"], new.recommend_for(history)["score"], rtol=1e-4
    )


@pytest.mark.parametrize("name", ["SGDE", "AutoSGDE"])
def test_a_later_dislike_takes_a_like_back(fits, rows, name):
    own = rows[rows["user"] == "u1"][:1]
    new = fits[name].update(own.drop(columns="rating").assign(timestamp=2e9, quantity=-1))
    assert own["item"].item() not in {
        *new.recommend("u1", 999, repeats=True)["item"],
        *new.explain("u1", "i2", 999)["item"],
    }


def test_a_new_item_follows_its_users_from_night_to_night(fits):
    first = pd.DataFrame({"user": ["stranger", "u0"], "item": "i121", "timestamp": 1.65e9})
    fits["SGDE"].update(first).save("m.sgde")
    nightly = Recommender.load("m.sgde").update(later_rows())
    at_once = fits["SGDE"].update(pd.concat([first, later_rows()]))
    pd.testing.assert_frame_equal(nightly.item_vectors(), at_once.item_vectors(), atol=1e-5)


def test_trends_are_fresh(rows):
    old = Recommender.fit(rows, "SGDE")
    rush = pd.DataFrame(
        {"user": range(900), "item": "i7", "timestamp": 1.6e9 + 4000 + np.arange(900)}
    )
    new = old.update(rush)
    assert (
        new.recommend_for([], 1)["item"].item() == "i7" != old.recommend_for([], 1)["item"].item()
    )
    assert new.growth.refit_is_due and "due now" in str(new.growth)
    assert not old.update(rush[:700]).growth.refit_is_due


def test_new_and_changed_items_are_placed_by_their_attributes(rows, monkeypatch):
    items = pd.DataFrame(
        {"item": [f"i{n}" for n in range(128)], "shelf": list("abcd") * 32, "note": "x"}
    )
    old = Recommender.fit(rows, items=items[:121], eval_step=0, **QUICK["AutoSGDE"])
    monkeypatch.delattr(attributes, "factorise")
    given = items[120:].drop(columns="note").assign(shelf=list("bbcdabcd"))
    new = old.update(items=given)
    lists = new.recommend(["u1", "u2"], 2, allow=given["item"], attributes=["shelf", "note"])
    assert lists["shelf"].tolist() == list("bbcc")
    assert new.recommend("u1", allow="i120", attributes="note")["note"].item() == "x"
    assert set(kinds(new.recommend_for(["i120"], 30).query("item < 'i12'")["item"][:3])) == {1}
    assert new.update(items=given)._fitted is new._fitted


@pytest.mark.parametrize("name", ["GDE", "GCNE"])
def test_models_whose_users_have_parameters_say_to_refit(rows, name):
    rec = Recommender.fit(rows, name, **QUICK[name] | {"epochs": 2})
    with pytest.raises(ValueError, match="fit it again"):
        rec.update(later_rows())
    assert rec.update(items=pd.DataFrame({"item": ["i1"], "price": 3})).attributes == ["price"]


def test_a_file_of_an_earlier_release_can_be_updated():
    old = Recommender.load(Path(__file__).parent / "format_v1" / "SGDE.sgde")
    new = old.update(pd.DataFrame({"user": "new", "item": old.items[:3]}))
    assert (
        new.recommend("new")["item"].tolist() == old.recommend_for(old.items[:3])["item"].tolist()
    )


def test_the_command_reads_as_the_fit_did_and_keeps_the_file_on_failure(rows, capsys):
    for name, table in (("log", rows), ("today", later_rows())):
        table.rename(columns={"user": "who"}).to_csv(f"{name}.csv", index=False)
    later_rows().rename(columns={"user": "who"})[["who", "item"]].to_csv("bad.csv", index=False)
    assert main(["fit", "log.csv", "--user_column=who", "--model=SGDE", "--output=m.sgde"]) == 0
    fitted = Path("m.sgde").read_bytes()
    assert main(["update", "m.sgde", "bad.csv", "--output=m.sgde"]) == 1
    assert "need them too" in capsys.readouterr().err and Path("m.sgde").read_bytes() == fitted
    Path("old.sgde").write_bytes(fitted)
    for said in ("24 rows", "knew all of that"):
        assert main(["update", "m.sgde", "today.csv", "--output=m.sgde"]) == 0
        assert said in capsys.readouterr().out

    Path("none.csv").write_text("who,item,timestamp\n")
    assert main(["update", "m.sgde", "none.csv", "--items=none.csv", "--output=m.sgde"]) == 0

    assert main(["vectors", "m.sgde", "--output=items.parquet"]) == 0
    written = pd.read_parquet("items.parquet").set_index("item")
    np.testing.assert_array_equal(written, Recommender.load("m.sgde").item_vectors())
    flags = ["--of=users", "--changed_since=old.sgde", "--output=users.csv"]
    assert main(["vectors", "m.sgde", *flags]) == 0
    assert set(pd.read_csv("users.csv")["user"]) == set(later_rows()["user"])
