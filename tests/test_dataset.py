from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
import torch
from recbole.data import create_dataset
from recbole.data.dataset import Dataset
from recbole.utils import init_seed
from support import configure, pairs, split, write_inter


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"seed": 7, "eval_args": {"split": {"RS": [0.33, 0.02, 0.65]}}},
        {"eval_args": {"split": {"RS": [7, 1, 2]}, "group_by": "none"}},
        {"eval_args": {"split": {"LS": "valid_and_test"}}},
        {"user_inter_num_interval": "[16,inf)", "item_inter_num_interval": "[22,inf)"},
        {
            "load_col": {"inter": ["user_id", "item_id", "rating"]},
            "val_interval": {"rating": "[5,inf)"},
        },
        {"rm_dup_inter": "last", "load_col": {"inter": ["user_id", "item_id", "timestamp"]}},
        {"dataset": "ml-100k"},
        {
            "dataset": "ml-100k",
            "load_col": {"inter": ["user_id", "item_id"], "item": ["item_id", "class"]},
        },
    ],
)
def test_clean_data_gives_recboles_rows_and_ids(toy, settings):
    config, *parts = split("BPR", **settings)
    init_seed(config["seed"], True)
    for ours, theirs in zip(parts, Dataset(config).build(), strict=True):
        assert pairs(ours) == pairs(theirs)
        assert ours.rows.items.tolist() == theirs.inter_feat["item_id"].tolist()


@pytest.mark.parametrize("protocol", ["none", "sgde-paper", "gcne-paper"])
def test_every_model_gets_the_same_rows_and_no_repeat_leaks(rows, protocol):
    write_inter(pd.concat([rows, rows[::2]]), "toy")
    splits = [
        list(map(pairs, split(model, protocol=protocol)[1:])) for model in ("SGDE", "GCNE", "EASE")
    ]
    assert splits[0] == splits[1] == splits[2]
    assert sorted(pair for part in splits[0] for pair in part) == sorted(
        zip(rows["user"], rows["item"], strict=True)
    )


def test_sgde_paper_trains_on_a_fifth_and_validates_on_a_twentieth_of_that(rows):
    rows = pd.concat([rows, pd.DataFrame({"user": "few", "item": ["i1", "i2"]})])
    write_inter(rows, "toy")
    _, train, valid, _ = split(protocol="sgde-paper")
    trained = Counter(user for user, _ in pairs(train) + pairs(valid))
    assert trained == {user: max(1, n // 5) for user, n in Counter(rows["user"]).items()}
    assert len(valid) == round(0.05 * trained.total())
    assert {user for user, _ in pairs(train)} == set(trained)


def test_gcne_paper_orders_by_exact_time_then_by_file():
    rows = [
        ("a", "last", 3),
        ("a", "first", 1),
        ("a", "mid", 2),
        ("b", "x", 0),
        ("b", "y", 0),
        ("b", "z", 0),
        ("c", "x", 0),
        ("c", "y", 1),
        ("d", "x", 0),
    ]
    frame = pd.DataFrame(rows, columns=["user", "item", "timestamp"])
    write_inter(frame.assign(timestamp=frame["timestamp"] + 1.6e9), "toy")  # equal in float32
    _, _, valid, test = split(protocol="gcne-paper")
    assert set(pairs(valid)) == {("a", "mid"), ("b", "y")}
    assert set(pairs(test)) == {("a", "last"), ("b", "z"), ("c", "y")}


def test_the_latest_of_repeated_ratings_stands():
    rows = [("a", "x", 1, 9), ("a", "x", 5, 3), ("b", "x", 2, 4), ("b", "x", 3, 4)]
    write_inter(pd.DataFrame(rows, columns=["user", "item", "rating", "timestamp"]), "toy")
    assert create_dataset(configure("GCNE")).viewed.values.tolist() == [1, 3]


@pytest.mark.parametrize(
    "settings", [{}, {"protocol": "sgde-paper"}, {"benchmark_filename": ["train", "test", "test"]}]
)
def test_a_fixed_split_stays_and_shared_pairs_leave_test(rows, caplog, settings):
    write_inter(rows[:3000], "toy", "train")
    write_inter(rows[2990:], "toy", "test")
    _, train, valid, test = split(**settings)
    ids = list(zip(rows["user"], rows["item"], strict=True))
    assert sorted(pairs(train) + pairs(valid)) == sorted(ids[:3000])
    assert pairs(test) == ids[3000:]
    assert "10 pairs left" in caplog.text


def test_ids_stay_as_written_in_a_windows_file():
    ids = ["NA", "null", "007", "7", "1e5", "é", "nan"]
    path = write_inter(pd.DataFrame({"user": ids, "item": ids}), "toy")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert create_dataset(configure("SGDE")).field2id_token["item_id"].tolist()[1:] == ids


def test_a_broken_file_is_named_with_the_cause(toy):
    Path("dataset/toy/toy.inter").write_text("who:token\titem_id:token\n1\t2\n")
    with pytest.raises(ValueError, match=r"toy.inter.*no column user_id"):
        split()


def test_other_columns_load_as_in_recbole(rows):
    others = {
        "shop:token": ["a", "", "b"],
        "tags:token_seq": ["x y z", "", "y"],
        "at:float_seq": "1 2",
    }
    write_inter(rows[:3].assign(**others), "toy")
    config = configure("BPR", load_col=None, seq_len={"tags": 2})
    ours, theirs = create_dataset(config), Dataset(config)
    for dataset in (ours, theirs):
        dataset._change_feat_format()
    torch.testing.assert_close(ours.inter_feat.interaction, theirs.inter_feat.interaction)
    assert (ours.field2seqlen, ours.field2type) == (theirs.field2seqlen, theirs.field2type)


@pytest.mark.skipif(not hasattr(Dataset, "time_based_split"), reason="RecBole 1.2.0 has no TS")
def test_a_split_by_time_loads_its_column(toy):
    plan, loaded = {"split": {"TS": [8, 1, 1]}}, {"inter": ["user_id", "item_id", "timestamp"]}
    config = configure("BPR", eval_args=plan, load_col=loaded)
    init_seed(config["seed"], True)
    assert [*map(pairs, split(eval_args=plan)[1:])] == [*map(pairs, Dataset(config).build())]


def test_split_seed_fixes_the_rows_while_the_seed_varies(toy):
    def rows(**seeds):
        return [*map(pairs, split(protocol="sgde-paper", **seeds)[1:])]

    assert rows(seed=1, split_seed=7) == rows(seed=7) != rows(seed=1)


def test_ratings_and_times_follow_their_rows(toy, rows):
    _, train, valid, _ = split("GCNE")
    train.shuffle()
    valid.sort("item_id")
    for part in (train, valid):
        expected = rows.set_index(["user", "item"]).loc[pairs(part)]
        assert part.rows.values.tolist() == expected["rating"].tolist()
        assert part.rows.times.tolist() == expected["timestamp"].tolist()


def test_no_cache_outlives_the_file(toy, rows):
    assert len(create_dataset(configure("BPR", save_dataset=True))) == len(rows)
    write_inter(rows[:100], "toy")
    assert len(create_dataset(configure("BPR", save_dataset=True))) == 100


def test_a_users_own_ml_100k_wins(rows):
    write_inter(rows, "ml-100k")
    assert len(create_dataset(configure("SGDE", "ml-100k"))) == len(rows)
