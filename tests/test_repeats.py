"""Items that come again."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import QUICK, configure, write_inter

from recbole_sgde import Recommender
from recbole_sgde.autosgde.candidates import shortlist, with_mix
from recbole_sgde.autosgde.features import build_features
from recbole_sgde.autosgde.histories import Histories
from recbole_sgde.autosgde.index import build_index
from recbole_sgde.autosgde.repeats import item_repeats, pair_repeats
from recbole_sgde.cli import main
from recbole_sgde.data.reader import read_interactions
from recbole_sgde.experiments.run import run_experiment


@pytest.fixture(scope="module")
def groceries():
    """Each user buys each of six items every 60 days, from a day of its own."""
    random, rows = np.random.default_rng(0), []
    for user in range(300):
        for item in random.choice(40, 6, replace=False):
            rows += [(user, item, day) for day in range(random.integers(60), 240, 60)]
    return pd.DataFrame(rows, columns=["user", "item", "timestamp"])


def test_counts_and_times_of_a_pair_match_a_worked_example():
    users, pairs = torch.tensor([1, 1, 1, 1, 1, 2]), torch.tensor([0, 0, 1, 0, 0, 2])
    readings = torch.tensor([0.1, 0.5, 0.5, 0.7, 0.7, 0.2])  # two lines of one visit count once
    found = pair_repeats(users, readings.double(), readings, pairs)
    in_time = [1 + 0.5 ** (0.2 / half) + 0.5 ** (0.6 / half) for half in (0.03, 0.2)]
    expected = [
        [3, *in_time, 1 + 0.7 + 0.7**2, 1 + 0.95 + 0.95**2, 0.1, 0.5, 0, 3],
        [1, 1, 1, 0.7, 0.95, 0.5, 0.5, 1, 2],
        [1, 1, 1, 1, 1, 0.2, 0.2, 0, 1],
    ]
    torch.testing.assert_close(found, torch.tensor(expected))
    rates = item_repeats(torch.tensor([1, 2, 1]), torch.tensor([0.7, 0.5, 0.2]), found, 3).exp()
    assert rates[1:, 0].tolist() == pytest.approx([2 / 5 + 0.01, 1 / 4 + 0.01])
    assert rates[1:, 2].tolist() == pytest.approx([0.301, 0.301])


def test_the_ranker_sees_how_overdue_each_own_item_is():
    """Ten rows, so each is a tenth of the clock. The first user had x at 0.1, 0.3 and 0.7."""
    table = pd.DataFrame(
        {"user": list("ababbbabbb"), "item": list("xyxzvwxuts"), "time": range(10)}
    )
    rows, cpu = read_interactions(table, keep="all")[0], torch.device("cpu")
    index = with_mix(build_index(rows, "future", 2, 0, cpu, {"repeats": torch.ones(())}), {})
    lists = shortlist(index, Histories.of(index)[1:2].padded(1), 9)
    features = build_features(index, lists, ["repeats"])["repeats"][:, 0]
    assert rows.item_ids[index["items"][lists.items[0, 0]]] == "x" and not features[:13, 1:].any()
    count, age, first, last_gap, mean_gap, overdue = features[5:11, 0].exp().tolist()
    expected = [3, 0.303, 0.903, 0.403, 0.303, 1]
    assert [count, age, first, last_gap, mean_gap, overdue] == pytest.approx(expected, rel=0.01)


def test_autosgde_learns_when_an_item_is_due(groceries):
    past, later = (groceries[(groceries["timestamp"] < 220) == side] for side in (True, False))
    Recommender.fit(past, repeats=True, **QUICK["AutoSGDE"]).save("m.sgde")
    rec = Recommender.load("m.sgde")
    quality = rec.evaluate(later)
    assert quality["AutoSGDE"]["ndcg@10"] > 0.93 > 0.6 > quality["Own items"]["ndcg@10"]
    assert rec.quality["AutoSGDE"]["ndcg@10"] > 0.9 and rec.summary.merged == 0
    own = past[past["user"] == 7]
    assert rec.recommend_for(own)["item"].tolist() == rec.recommend(7)["item"].tolist()
    assert len(rec.recommend_for([3, 5, 3], 99)) == 40
    assert not set(rec.recommend(7, repeats=False)["item"].astype(int)) & set(own["item"])


@pytest.mark.parametrize("protocol", ["next-item", "none"])
def test_repeats_are_found_without_a_future_too(groceries, protocol):
    rows = groceries.sort_values("timestamp").drop(columns="timestamp")
    rec = Recommender.fit(rows, repeats=True, protocol=protocol, **QUICK["AutoSGDE"])
    assert rec.quality["AutoSGDE"]["recall@10"] > 0.95


def test_fit_points_to_repeats_when_many_rows_are(groceries, rows, capsys):
    groceries.to_csv("log.csv", index=False)
    assert main(["fit", "log.csv", "--output=m.sgde", "--model=SGDE"]) == 0
    assert "75% of the rows repeat a pair" in capsys.readouterr().out
    assert main(["fit", "log.csv", "--output=m.sgde", "--model=SGDE", "--repeats"]) == 0
    assert "repeats=True" not in capsys.readouterr().out
    assert len(Recommender.load("m.sgde").recommend(7, 99)) == 40
    assert "repeats" not in str(Recommender.fit(pd.concat([rows, rows[:9]]), "SGDE").summary)


@pytest.mark.parametrize("name", QUICK)
def test_any_model_ranks_given_candidates_owned_or_not(rows, name):
    rec = Recommender.fit(rows, name, **QUICK[name])
    own = set(rows.loc[rows["user"] == "u1", "item"])
    typical = min(item for item in own if int(item[1:]) % 4 == 1)
    foreign = min({"i2", "i6", "i10"} - own)
    for allow in ([foreign, typical], {"u1": [foreign, typical]}):
        assert rec.recommend("u1", allow=allow, repeats=True)["item"].tolist() == [typical, foreign]
        assert rec.recommend("u1", allow=allow)["item"].tolist() == [foreign]


def test_an_experiment_with_repeats_counts_every_row(groceries):
    write_inter(groceries, "shop")
    result, _ = run_experiment(configure("AutoSGDE", "shop", protocol="future", repeats=True))
    assert result["test_result"]["ndcg@10"] > 0.9
