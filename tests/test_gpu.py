"""On a real GPU or the simulated one, to the tolerances that docs/performance.md states."""

import numpy as np
import pytest
import scipy.sparse
import torch
from support import QUICK, configure, split

from recbole_sgde import Recommender, top_k, truncated_svd
from recbole_sgde.experiments.run import new_trainer, run_experiment

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]


def test_svd_and_ranking_agree_with_the_cpu():
    matrix = scipy.sparse.random(3000, 2000, 0.01, random_state=0, format="csr")
    on_gpu, on_cpu = (truncated_svd(matrix, 40, device=device) for device in ("cuda", "cpu"))
    assert on_gpu.u.is_cuda
    torch.testing.assert_close(on_gpu.s.cpu(), on_cpu.s, rtol=1e-4, atol=0)
    scores = [
        top_k(on_cpu.u.to(device), on_cpu.v.to(device), 20, matrix)[0].cpu()
        for device in ("cuda", "cpu")
    ]
    torch.testing.assert_close(*scores, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", QUICK)
def test_training_reaches_the_cpus_accuracy(name, toy):
    (on_gpu, trainer), (on_cpu, _) = (
        run_experiment(configure(name, use_gpu=gpu), saved=True) for gpu in (True, False)
    )
    assert trainer.model.graph.device.type == "cuda"
    assert on_gpu["test_result"]["ndcg@10"] == pytest.approx(
        on_cpu["test_result"]["ndcg@10"], abs=0.05
    )


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.parametrize("fit_on_gpu", [True, False])
def test_a_model_saved_on_one_device_loads_on_the_other(name, fit_on_gpu, rows):
    fitted = Recommender.fit(rows, name, use_gpu=fit_on_gpu, **QUICK[name])
    fitted.save("model.sgde")
    loaded = Recommender.load("model.sgde", use_gpu=not fit_on_gpu)
    np.testing.assert_allclose(
        loaded.recommend()["score"], fitted.recommend()["score"], rtol=1e-3, atol=1e-4
    )


@pytest.mark.parametrize("name", ["SGDE", "CSGDE", "GDE", "GCNE"])
def test_an_epoch_under_adam_meets_the_host_no_more_for_more_batches(name, toy, simulated):
    def meetings(batch_size):
        config, train, _, _ = split(name, learner="adam", train_batch_size=batch_size)
        trainer = new_trainer(config, train)
        trainer._checked_epoch(train, 0)
        simulated.reset()
        trainer._checked_epoch(train, 1)
        return simulated.waits, simulated.copies

    assert meetings(100) == meetings(1000)
