"""What `Recommender` and the recommend command do with the ids that they are given."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
from support import QUICK

from recbole_sgde import Recommender
from recbole_sgde.cli import main


@pytest.fixture(scope="module")
def model_file(rows, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.sgde"
    Recommender.fit(rows, "SGDE", **QUICK["SGDE"]).save(path)
    return str(path)


@pytest.mark.parametrize(
    "flags",
    [
        ["--deny={0}", "--deny={1}"],
        ["--deny={0} ,{1}"],
        ["--deny={0}\n{1}"],
        ["--deny={0}\r\n{1}\r\n", "--deny=discontinued"],
        ["--deny=@ids.txt"],
    ],
)
def test_every_way_of_listing_ids_denies_them(model_file, flags):
    best = Recommender.load(model_file).recommend("u1", 5)["item"].tolist()
    Path("ids.txt").write_text(f"\ufeff{best[0]} \r\n\r\n{best[1]}\n")
    flags = [flag.format(*best) for flag in flags]
    assert main(["recommend", model_file, "--users=u1", "--k=3", "--output=top.csv", *flags]) == 0
    assert pd.read_csv("top.csv")["item"].tolist() == best[2:]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--deny=i1 i2"], "no item of deny is known: 'i1 i2'"),
        (["--allow=absent.txt"], "no item of allow is known: 'absent.txt'"),
        (["--deny=i1", "--deny=ids.txt"], "write @ids.txt"),
        (["--deny=i1", "--deny=@absent.txt"], "absent.txt"),
        (["--users=u1,nobody"], "unknown user: 'nobody'"),
        (["--deny=@ids.csv", "--output=ids.csv"], "overwrite the input"),
        (["--dney=i1"], "did you mean deny"),
    ],
)
def test_a_list_that_would_do_nothing_is_an_error(model_file, capsys, flags, message):
    Path("ids.txt").write_text("i1\n")
    assert main(["recommend", model_file, *flags]) == 1
    assert message in capsys.readouterr().err


def test_a_mapping_is_not_taken_for_its_keys(model_file):
    rec = Recommender.load(model_file)
    with pytest.raises(ValueError, match="lists for unknown ids: 'i1'"):
        rec.recommend("u1", allow={"i1": ["i5"]})
    with pytest.raises(ValueError, match="not as a dict"):
        rec.recommend_for({"i1": 100, "i5": -1})


def test_users_outside_the_spectrum_get_popular_items_and_their_items_no_neighbours(rows):
    lone = pd.DataFrame({"user": [f"lone{n}" for n in range(30)], "item": range(30)})
    rec = Recommender.fit(pd.concat([rows[["user", "item"]], lone]), "SGDE", n_components=4)
    popular = rec.recommend_for([], 5)
    assert rec.summary.uncovered_users == 30
    assert "30 users get trending items" in str(rec.summary)
    assert rec.recommend("lone3", 5).drop(columns="user").equals(popular)
    assert rec.recommend_for(3, 5).equals(popular)
    assert rec.similar_items(3).empty
    assert rec.similar_items("i1", 999)["item"].str.startswith("i").all()


@pytest.mark.parametrize("name", ["SGDE", "AutoSGDE"])
def test_a_table_of_sessions_gives_each_its_own_list(rows, name):
    rec = Recommender.fit(rows, name, **QUICK[name])
    sessions = rows[rows["user"].isin(["u3", "u8"])].rename(columns={"user": "session_id"})
    lists = rec.recommend_for(sessions)
    pd.testing.assert_frame_equal(lists, rec.recommend(sessions["session_id"].unique()), rtol=1e-3)
    alone = rec.recommend_for(
        sessions.loc[sessions["session_id"] == "u8", ["item", "rating", "timestamp"]]
    )
    assert alone["item"].tolist() == lists.loc[lists["user"] == "u8", "item"].tolist()

    rec.save("m.sgde")
    sessions.to_csv("sessions.csv", index=False)
    assert main(["recommend", "m.sgde", "--sessions=sessions.csv", "--output=top.csv"]) == 0
    assert pd.read_csv("top.csv")["item"].tolist() == lists["item"].tolist()


@pytest.mark.parametrize("name", QUICK)
def test_eight_threads_give_the_answers_of_one(rows, name):
    Recommender.fit(rows, name, **QUICK[name] | {"epochs": 2}).save("m.sgde")

    def answers(rec, n):
        user, item = f"u{n}", f"i{n}"
        frames = rec.recommend(user, deny="i0"), rec.recommend_for(item), rec.similar_items(item)
        return [frame.to_dict() for frame in (*frames, rec.explain(user, item))]

    alone, shared = Recommender.load("m.sgde"), Recommender.load("m.sgde")
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda n: answers(shared, n), range(32)))
    assert together == [answers(alone, n) for n in range(32)]
