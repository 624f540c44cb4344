import pandas as pd
import pytest
import torch
from support import QUICK, built, configure, dense, dense_normalised, random_graph, split

from recbole_sgde import Recommender
from recbole_sgde.autosgde import items, regions
from recbole_sgde.autosgde.pairs import describe
from recbole_sgde.experiments.run import new_trainer, run_experiment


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


@pytest.mark.parametrize("density", [0.01, 0.2])
def test_companions_are_the_items_with_the_highest_cosines(density, monkeypatch):
    monkeypatch.setattr(items, "_PAIRS_AT_ONCE", 1 << 12)
    graph = random_graph(300, 150, density, seed=0)
    facts = items.item_facts(graph, torch.ones(150, 1))
    shared = (dense(graph).T @ dense(graph)).fill_diagonal_(0)
    cosines, companions = shared / (dense(graph).sum(0) + 2).sqrt(), facts.companions.long()
    torch.testing.assert_close(facts.shared_users.double(), shared.gather(1, companions))
    torch.testing.assert_close(
        cosines.gather(1, companions), cosines.topk(items.N_COMPANIONS).values, rtol=1e-3, atol=0
    )


def test_companion_and_audience_features_are_their_dense_forms(toy):
    model = built("AutoSGDE")
    panel, _, lists, _ = next(model._scored(model.graph[torch.tensor([5, 9])]))
    features, has = describe(model.bank, lists), dense(model.graph)
    shared = torch.zeros(121, 121).scatter_(1, model.companions.long(), model.shared_users).double()
    degrees = has.sum(0)
    for row, (history, candidates) in enumerate(
        zip(dense(panel.histories) > 0, lists.items, strict=True)
    ):
        links = shared[history][:, candidates]
        share = links / (degrees[history, None] + 2)
        square = share * links / (degrees[candidates] + 2)
        pools = [share.amax(0) + 1e-3, square.amax(0) + 1e-5, square.sum(0) + 1e-5]
        exact = torch.stack([*pools, links.amax(0) + 1, (links > 0).sum(0) + 1]).log()
        torch.testing.assert_close(features["companions"][:, row], exact.float())
        activity = (has.sum(1).log1p() @ has / degrees)[candidates]
        torch.testing.assert_close(features["audience"][0, row], activity.float())


def test_one_network_alone_weighs_the_companions(toy):
    model = built("AutoSGDE")
    lists = next(model._scored(model.graph[torch.tensor([5])]))[2]
    names = [name for name, group in describe(model.bank, lists).items() for _ in group]
    for network, ignored in enumerate([[], ["companions"] * 5, ["companions"] * 5]):
        rows = zip(names, model.reranker.weight0[network], strict=True)
        assert [name for name, weights in rows if not weights.any()] == ignored


def test_a_refit_keeps_the_networks_and_sees_every_row(toy):
    config, rows, _, _ = split("AutoSGDE")
    train, valid = rows.with_validation()
    trainer = new_trainer(config, train)
    taught = trainer.model.reranker.weight0.clone()
    trainer.fit(train, valid, verbose=False, saved=False)
    afresh = config.model_class(config, rows)
    assert torch.equal(trainer.model.reranker.weight0, taught)
    assert not torch.equal(afresh.reranker.weight0, taught)
    assert torch.equal(trainer.model.shared_users, afresh.shared_users)
    torch.testing.assert_close(trainer.model.fine_values, afresh.fine_values)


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
