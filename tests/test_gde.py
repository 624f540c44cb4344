import pytest
import torch
from support import built, configure, dense_normalised, random_graph

from recbole_sgde.linalg.graph import normalised, roughest

pytestmark = pytest.mark.usefixtures("toy")


def dense_filter(gram, n_smooth, n_rough, beta):
    used = gram.diagonal() > 0
    values, vectors = torch.linalg.eigh(gram[used][:, used])
    kept = [*range(n_rough), *range(len(values) - n_smooth, len(values))]
    basis = torch.zeros(len(gram), len(kept), dtype=torch.float64)
    basis[used] = vectors[:, kept]
    return basis * (beta * values[kept]).exp() @ basis.T


def free_embedding(side):
    return (side.basis @ side.coefficients).detach().double()


@pytest.mark.parametrize("loss_type", ["bpr", "adaptive"])
def test_loss_and_step_equal_the_dense_equations(loss_type):
    model = built("GDE", smooth_ratio=0.05, rough_ratio=0, dropout_prob=0, loss_type=loss_type)
    graph, sides = dense_normalised(model.graph), (model.user_embedding, model.item_embedding)
    filters = dense_filter(graph @ graph.T, 10, 0, 2), dense_filter(graph.T @ graph, 6, 0, 2)
    free = [free_embedding(side).requires_grad_() for side in sides]
    batch = next(model.batches(30))
    u = (filters[0] @ free[0])[batch["user_id"]]
    i, j = ((filters[1] @ free[1])[batch[key]] for key in ("item_id", "neg_item_id"))
    negative = (u * j).sum(1)
    if loss_type == "adaptive":
        negative = negative * (1 - torch.log10(1 - negative.sigmoid().clamp(max=0.99))).detach()
    exact = (
        -((u * i).sum(1) - negative).sigmoid().log().sum() + 0.01 * (u**2 + i**2 + j**2).sum()
    ) / 30

    loss = model.calculate_loss(batch)
    (exact + loss).backward()
    assert loss.item() == pytest.approx(exact.item(), rel=1e-4)
    for side, embedding in zip(sides, free, strict=True):
        step = (side.basis @ side.coefficients.grad).double()
        torch.testing.assert_close(step, embedding.grad, atol=1e-5, rtol=1e-3)


def test_rough_features_join_the_filter():
    model = built("GDE", smooth_ratio=0.05, rough_ratio=0.03)
    graph, side = dense_normalised(model.graph), model.item_embedding
    exact = dense_filter(graph.T @ graph, 6, 3, 2) @ free_embedding(side)
    torch.testing.assert_close(side().double(), exact, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("shape", [(400, 700), (700, 400)])
def test_roughest_values_of_a_graph_too_large_for_the_dense_solver(shape):
    graph = random_graph(*shape, 0.03, seed=0)
    gram = dense_normalised(graph) @ dense_normalised(graph).T
    values, vectors = (part.double() for part in roughest(normalised(graph), 5, seed=0))
    torch.testing.assert_close(values, torch.linalg.eigvalsh(gram)[:5], atol=1e-4, rtol=0)
    assert (gram @ vectors - vectors * values).norm(dim=0).max() < 2e-4


def test_noise_has_the_mean_and_variance_of_dropout():
    side = built("GDE", dropout_prob=0.3, embedding_size=4).item_embedding
    filtered = (side.basis * side.weights.T @ side.basis.T).double()[1:]
    embedding, nodes = free_embedding(side), torch.arange(1, len(side.basis))
    draws = []
    for _ in range(4000):
        side.probe_spread()
        draws.append(side.with_dropout(nodes).detach().double())
    variance, mean = torch.var_mean(torch.stack(draws), dim=0)

    exact_variance = 0.3 * 0.7 * filtered**2 @ embedding**2
    assert ((mean - 0.7 * filtered @ embedding).abs() < 5 * (exact_variance / 4000).sqrt()).all()
    torch.testing.assert_close(variance, exact_variance, rtol=0.25, atol=0)
    assert (variance / exact_variance).mean() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("average_steps", [True, False])
def test_scores_use_the_running_average_and_training_goes_on_from_the_last_step(average_steps):
    model = built("GDE", average_steps=average_steps)
    side, batch = model.item_embedding, next(model.batches(30))
    for value in (7.0, 1.0, 8.0):
        model.calculate_loss(batch)
        side.coefficients.data.fill_(value)
    # Step t weighs (t + 1)(t + 2)(t + 3)(t + 4).
    expected = (24 * 7 + 120 * 1 + 360 * 8) / (24 + 120 + 360) if average_steps else 8
    saved = model.eval().state_dict()["item_embedding.coefficients"]
    torch.testing.assert_close(saved, torch.full_like(saved, expected))
    assert (model.train().item_embedding.coefficients == 8).all()


def test_a_rate_given_alone_is_one_for_sgd():
    given = [{}, {"learning_rate": 2.0}, {"learning_rate": 0.01, "learner": "adam"}]
    assert configure("GDE", momentum=0.5)["learner"] == "sgd"
    assert [configure("GDE", **keys)["learner"] for keys in given] == ["adam", "sgd", "adam"]


def test_features_that_cannot_fit_are_refused(monkeypatch):
    monkeypatch.setattr("recbole_sgde.models.gde.svd_bytes", lambda *_: 2**50)
    with pytest.raises(MemoryError, match="lower smooth_ratio"):
        built("GDE")
