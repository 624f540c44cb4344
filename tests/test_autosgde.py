import pandas as pd
import pytest
import torch
from support import QUICK, built, configure, dense_normalised

from recbole_sgde import Recommender
from recbole_sgde.core import regions
from recbole_sgde.experiments.run import run_experiment


def test_walks_and_spectra_are_their_dense_filters(toy):
    model = built("AutoSGDE")
    panel = next(model.bank.panels(model.graph[torch.tensor([5])]))
    matrix = dense_normalised(model.graph, 1)
    has, degrees = (matrix[5] > 0).double(), (matrix > 0).sum(0)

    def scaled(scores):
        return scores * (1 - has) / (scores * (1 - has)).max()

    one_hop = scaled(matrix.T @ matrix @ (has / (degrees + 1).sqrt()))
    _, sigma, q = torch.linalg.svd(dense_normalised(model.graph, 2))
    fine = scaled(q[:16].T @ (sigma[:16] ** 2 * (q[:16] @ (has / (degrees + 2).sqrt()))))
    exact = [
        one_hop,
        scaled(matrix.T @ matrix @ one_hop),
        scaled(matrix.T @ (matrix @ has) ** 3),
        fine,
    ]
    for response, expected in zip(panel.responses, exact, strict=False):
        torch.testing.assert_close(
            response[:, 0].double(), expected[panel.items], atol=1e-4, rtol=0
        )


def test_the_shortlist_scores_above_zero_and_the_rest_keep_an_order_below(rows):
    recommender = Recommender.fit(rows, **QUICK["AutoSGDE"])
    assert recommender.model.learned
    scores = recommender.recommend("u0", k=1000)["score"]
    assert len(scores) == 120 - (rows["user"] == "u0").sum()
    assert scores[:30].sum() == pytest.approx(1, abs=1e-4)
    assert (scores[30:] < 0).all()
    assert scores[30:].nunique() > 60


def test_a_graph_larger_than_a_region_is_ranked_as_well(toy, monkeypatch):
    whole = run_experiment(configure("AutoSGDE"))[0]["test_result"]["recall@10"]
    monkeypatch.setattr(regions, "MAX_EDGES", 1500)
    monkeypatch.setattr(regions, "MAX_ITEMS", 80)
    result, trainer = run_experiment(configure("AutoSGDE"))
    assert len(trainer.model.centres) > 4
    assert result["test_result"]["recall@10"] > whole - 0.08


def test_too_little_data_to_learn_from_still_gives_sensible_lists():
    baskets = {
        "ann": "ab",
        "bob": "abc",
        "cy": "abc",
        "di": "xyz",
        "ed": "xy",
        "flo": "xyz",
        "gus": "x",
    }
    table = pd.DataFrame(
        [(u, i) for u, items in baskets.items() for i in items], columns=["user", "item"]
    )
    recommender = Recommender.fit(table)
    assert not recommender.model.learned
    assert recommender.recommend(["ann", "ed"], k=1)["item"].tolist() == ["c", "z"]


def test_vectors_are_refused_with_the_model_that_has_them(rows):
    with pytest.raises(ValueError, match='model="SGDE"'):
        Recommender.fit(rows[:50]).item_vectors()
