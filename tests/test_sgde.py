import numpy as np
import pandas as pd
import pytest
import torch
from support import built, configure, dense_normalised, write_inter

from recbole_sgde.experiments.run import run_experiment
from recbole_sgde.linalg.descent import descend, second_moment
from recbole_sgde.plugin.config import RunConfig

pytestmark = pytest.mark.usefixtures("toy")


@pytest.mark.parametrize(
    ("weighting", "beta", "weights"),
    [
        ("exp", 2, lambda s: torch.e ** (2 * s)),
        ("power", 0.5, torch.sqrt),
        ("polynomial", 2, lambda s: 1 + s + s * s),
        ("log", 3, lambda s: torch.log(1 + 3 * s)),
        ("inverse", 0.9, lambda s: 1 / (1 - 0.9 * s)),
    ],
)
def test_training_free_scores_are_equation_20(weighting, beta, weights):
    model = built("SGDE", learn_projection=False, weighting=weighting, beta=beta, alpha=2)
    p, sigma, q = torch.linalg.svd(dense_normalised(model.graph, 2))
    users, items = model()
    exact = p[:, :8] * weights(sigma[:8]) ** 2 @ q[:8]
    torch.testing.assert_close((users @ items.T).double(), exact, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(
    ("weighting", "beta"), [("inverse", 5), ("log", -1), ("exp", 200), ("polynomial", 1.5)]
)
def test_a_beta_outside_its_function_is_refused(weighting, beta):
    with pytest.raises(ValueError, match="beta"):
        built("SGDE", weighting=weighting, beta=beta)


def test_loss_is_bpr_with_l2_on_the_embeddings():
    model = built("SGDE", reg_weight=0.3)
    batch = next(model.batches(64))
    users, items = (vectors.double() for vectors in model())
    u, i, j = users[batch["user_id"]], items[batch["item_id"]], items[batch["neg_item_id"]]
    exact = -(u * (i - j)).sum(1).sigmoid().log().sum() + 0.3 * (u**2 + i**2 + j**2).sum()
    assert model.calculate_loss(batch).item() == pytest.approx(exact.item() / 64, rel=1e-5)


@pytest.mark.parametrize(("name", "noise"), [("SGDE", 0), ("CSGDE", 0), ("RSGDE", 0.2)])
def test_written_out_step_is_the_gradient_of_the_loss(name, noise):
    size = 200_000 if noise else 300  # enough for two draws of the noise to agree
    model = built(name, reg_weight=0.05, **({} if name == "SGDE" else {"noise_std": noise}))
    triples = model.sampler.by_user(size)
    nodes, weights = model.comparisons(*triples), torch.tensor(model.term_weights)
    model.comparisons = lambda *_: nodes
    model.calculate_loss(
        dict(zip(("user_id", "item_id", "neg_item_id"), triples, strict=True))
    ).backward()

    moved = model.projection.detach().clone()
    counts = nodes[:, :, 0].flatten().bincount(minlength=len(model.features))
    moment = second_moment(model.features, counts) / size + 3 * noise**2 * torch.eye(8)
    arguments = (nodes.view(3, 1, -1), weights.repeat(size) / size, 0.05 * moment, noise, 1.0)
    descend(moved, model.features, *arguments, model.generator)
    error = (model.projection - moved - model.projection.grad).norm() / model.projection.grad.norm()
    assert error < (0.03 if noise else 1e-4)


def test_steps_taken_together_are_the_steps_taken_one_by_one():
    model = built("SGDE")
    nodes = model.comparisons(*model.sampler.by_user(11 * 500)).reshape(3, 11, 500)
    rest = (torch.full((500,), 1 / 500), 1e-3 * torch.eye(8), 0, 1.0, model.generator)
    together, singly = (model.projection.detach().clone() for _ in range(2))
    descend(together, model.features, nodes, *rest)
    for batch in nodes.split(1, dim=1):
        descend(singly, model.features, batch, *rest)
    torch.testing.assert_close(together, singly)


def test_a_large_epoch_is_drawn_in_stretches_that_add_up(monkeypatch):
    model, drawn = built("SGDE", train_batch_size=100), []
    by_user = model.sampler.by_user
    monkeypatch.setattr("recbole_sgde.models.projection_sgd._TRIPLES_AT_ONCE", 700)
    monkeypatch.setattr(model.sampler, "by_user", lambda n: drawn.append(n) or by_user(n))
    loss = model.epoch_without_autograd(learning_rate=0)
    assert max(drawn) == 700
    assert 0 <= sum(drawn) - model.graph.nnz < 100
    assert loss == pytest.approx(model.calculate_loss(next(model.batches(9999))).item(), rel=0.05)


def test_contrastive_terms_pair_users_with_users_and_items_with_items():
    model = built("CSGDE", user_cl_weight=0.5, item_cl_weight=0.25)
    nodes = model.comparisons(*model.sampler.by_user(500))
    graph = dense_normalised(model.graph)
    assert model.term_weights == [1, 0.5, 0.25]
    assert (graph @ graph.T)[nodes[0, :, 1], nodes[1, :, 1]].all()
    assert (graph.T @ graph)[nodes[0, :, 2] - model.n_users, nodes[1, :, 2] - model.n_users].all()


@pytest.mark.parametrize(
    "settings",
    [
        {"learner": "adam"},
        {"train_neg_sample_args": {"distribution": "popularity"}},
        {"learn_projection": False},
        {"n_components": 5000, "beta": 6},
    ],
)
def test_other_ways_of_training(settings):
    assert run_experiment(configure("SGDE", **settings))[0]["test_result"]["recall@10"] > 0.4


def test_a_large_batch_learns_as_much_in_the_same_epochs():
    def ndcg(batch_size):
        settings = {"train_batch_size": batch_size, "epochs": 10, "eval_step": 0}
        result, _ = run_experiment(RunConfig("SGDE", "ml-100k", settings=settings))
        return result["test_result"]["ndcg@10"]

    assert ndcg(16384) == pytest.approx(ndcg(1024), abs=0.01)


@pytest.mark.parametrize("batch_size", [1024, 10**6])
@pytest.mark.parametrize("name", ["SGDE", "CSGDE"])
def test_the_automatic_rate_does_not_overshoot_on_a_graph_of_hubs(name, batch_size):
    random = np.random.default_rng(0)
    users, items = np.arange(15_000).repeat(6), random.zipf(1.3, 90_000) % 9000
    write_inter(pd.DataFrame({"user": users, "item": items}).drop_duplicates(), "hubs")

    def trained(**rate):
        settings = {"n_components": 32, "beta": 6, "train_batch_size": batch_size, "eval_step": 0}
        _, trainer = run_experiment(configure(name, "hubs", **settings, **rate))
        return trainer.learning_rate, list(trainer.train_loss_dict.values())[-1]

    rate, loss = trained()
    _, cautious_loss = trained(learning_rate=rate / 4)
    assert loss < 1.05 * cautious_loss
