import pandas as pd
import pytest
import torch
from support import built, dense, dense_normalised, split, write_inter

from recbole_sgde import Recommender
from recbole_sgde.models.gcne import rating_weights


def adjacency(model):
    graph = dense_normalised(model.graph)
    return torch.block_diag(graph, graph.T).roll(model.n_users, dims=1)


@pytest.mark.parametrize("require_pow", [False, True])
def test_equal_ratings_give_recboles_lightgcn(rows, require_pow):
    write_inter(rows.assign(rating=4.0), "toy")
    settings = {"n_layers": 3, "reg_weight": 0.1, "require_pow": require_pow}
    ours, theirs = built("GCNE", **settings), built("LightGCN", **settings)
    ours.embedding.data = theirs.get_ego_embeddings().detach().clone()
    torch.testing.assert_close(ours(), theirs.forward())

    batch = next(ours.batches(256))
    losses = [model.calculate_loss(batch).sum() for model in (ours, theirs)]
    sum(losses).backward()
    torch.testing.assert_close(*losses)
    gradient = torch.cat([theirs.user_embedding.weight.grad, theirs.item_embedding.weight.grad])
    torch.testing.assert_close(ours.embedding.grad, gradient, atol=1e-7, rtol=1e-4)


@pytest.mark.parametrize("propagation", ["light", "ngcf"])
def test_layers_follow_the_equations_on_the_ratings(toy, rows, propagation):
    config, train, _, _ = split("GCNE", propagation=propagation)
    model = config.model_class(config, train)
    user, item = int(train.rows.users[0]), int(train.rows.items[0])
    names = (train.id2token("user_id", user), train.id2token("item_id", item))
    assert dense(model.graph)[user, item] == rows.set_index(["user", "item"])["rating"][names]

    laplacian, layers = adjacency(model), [model.embedding.double()]
    for depth in range(2):
        own, mixed = layers[-1], laplacian @ layers[-1]
        if propagation == "ngcf":
            first, second = model.transforms[depth].double()
            mixed = torch.nn.functional.leaky_relu(
                (mixed + own) @ first + (mixed * own) @ second, 0.2
            )
        layers.append(mixed)
    torch.testing.assert_close(torch.cat(model()).double(), sum(layers) / 3, atol=1e-6, rtol=1e-4)


def test_zero_blank_and_negative_ratings_keep_their_edges():
    assert rating_weights(torch.tensor([2, 6, 0, torch.nan, -3])).tolist() == [2, 6, 4, 4, 2]
    assert rating_weights(torch.tensor([0.0, -1.0])).tolist() == [1, 1]


def test_ml_100k_keeps_its_stars():
    assert built("GCNE", dataset="ml-100k").graph.values.unique().tolist() == [1, 2, 3, 4, 5]


def test_says_when_there_are_no_ratings(rows, caplog):
    write_inter(rows[["user", "item"]], "toy")
    assert built("GCNE").graph.values.unique().tolist() == [1]
    assert "no rating column" in caplog.text


def test_popular_items_are_counted_whatever_their_ratings():
    table = pd.DataFrame({"user": [*"abcde"], "item": [*"xxxyy"], "rating": [1, 1, 1, 5, 5]})
    popular = Recommender.fit(table, "GCNE", epochs=1).recommend_for([])
    assert popular[["item", "score"]].to_numpy().tolist() == [["x", 3], ["y", 2]]
