"""The simulated GPU refuses what CUDA refuses, and allows what it allows."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import torch

from recbole_sgde import truncated_svd
from recbole_sgde.linalg import sparse, svd

pytestmark = pytest.mark.usefixtures("simulated")

FAULTS = {
    "sum": (lambda here, there: there + here, "two devices"),
    "list": (lambda here, there: torch.cat([there, here]), "two devices"),
    "view": (lambda here, there: there[1:].view(-1, 1) * here[1:], "two devices"),
    "tuple": (lambda here, there: there.sort().indices + here, "two devices"),
    "out": (lambda here, there: torch.add(there, 1, out=here), "two devices"),
    "host scalar in place": (lambda here, there: here.sum().add_(there.sum()), "two devices"),
    "scatter": (lambda here, there: there.__setitem__(there, here), "two devices"),
    "layer": (lambda here, there: torch.nn.Embedding(4, 2)(there), "two devices"),
    "index": (lambda here, there: here[there], "indices should be"),
    "numpy": (lambda here, there: there.numpy(), "to numpy"),
    "asarray": (lambda here, there: np.asarray(there), "to numpy"),
    "second GPU": (lambda here, there: here.to("cuda:1"), "ordinal"),
    "host generator": (lambda here, there: there.random_(generator=torch.Generator()), "generator"),
    "device generator": (
        lambda here, there: torch.rand(2, generator=torch.Generator("cuda")),
        "generator",
    ),
}
# What runs, whether its result is on the device, and its waits and copies.
ALLOWED = {
    "arithmetic": (lambda here, there: (there * 2).cumsum(0), True, 0, 0),
    "host scalar": (lambda here, there: there * here.sum(), True, 0, 0),
    "like": (lambda here, there: torch.zeros_like(there, device="cpu"), False, 0, 0),
    "cast": (lambda here, there: there.to(torch.float64), True, 0, 0),
    "up": (lambda here, there: here.to(there), True, 0, 1),
    "from numpy": (lambda here, there: torch.as_tensor(here.numpy(), device="cuda"), True, 0, 1),
    "constant": (lambda here, there: there.new_tensor([1]), True, 0, 1),
    "host index": (lambda here, there: there[here], True, 0, 1),
    "down": (lambda here, there: there.cpu(), False, 1, 0),
    "copy down": (lambda here, there: here.copy_(there), False, 1, 0),
    "number": (lambda here, there: here + int(there.max()), False, 1, 0),
    "mask": (lambda here, there: there[there > 1], True, 1, 0),
    "unknown size": (lambda here, there: there.repeat_interleave(there), True, 1, 0),
    "known size": (lambda here, there: there.repeat_interleave(there, output_size=6), True, 0, 0),
    "deep copy": (lambda here, there: copy.deepcopy(there), True, 0, 0),
    "sparse": (lambda here, there: torch.eye(4).to_sparse().cuda() @ there.float(), True, 0, 1),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught(fault):
    action, message = FAULTS[fault]
    with pytest.raises((RuntimeError, TypeError), match=message):
        action(torch.arange(4), torch.arange(4, device="cuda"))


@pytest.mark.parametrize("case", ALLOWED)
def test_results_land_on_the_right_device_and_transfers_are_counted(case, simulated):
    action, *expected = ALLOWED[case]
    here, there = torch.arange(4), torch.arange(4, device="cuda")
    result = action(here, there)
    assert [result.is_cuda, simulated.waits.total(), simulated.copies.total()] == expected
    assert (str(here.device), str(there.device)) == ("cpu", "cuda:0")


@pytest.mark.parametrize(
    ("module", "name", "planted", "message"),
    [
        (sparse, "stable_order", lambda keys: torch.tensor(keys.numpy().argsort()), "to numpy"),
        (sparse, "offsets", lambda n: torch.cat([torch.zeros(1), n.cumsum(0)]), "two devices"),
        (svd, "interleave_rows", lambda used: torch.arange(len(used))[used], "indices should"),
        (torch, "Generator", lambda device: torch.default_generator, "two devices"),
    ],
)
def test_a_fault_planted_in_the_svd_is_caught(module, name, planted, message, monkeypatch):
    matrix = scipy.sparse.random(400, 300, 0.05, random_state=0)
    assert truncated_svd(matrix, 4).u.is_cuda
    with monkeypatch.context() as patch, pytest.raises((RuntimeError, TypeError), match=message):
        patch.setattr(module, name, planted)
        truncated_svd(matrix, 4)


def test_a_file_remembers_its_devices_unless_they_are_mapped(monkeypatch):
    torch.save([torch.ones(2), torch.ones(2, device="cuda")], "both.pt")
    for location, expected in ((None, [False, True]), ("cpu", [False] * 2), ("cuda", [True] * 2)):
        assert [part.is_cuda for part in torch.load("both.pt", location)] == expected
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="CUDA device"):
        patch.setattr(torch.cuda, "is_available", lambda: False)
        torch.load("both.pt")


@pytest.mark.parametrize("learner", ["SGD", "Adam", "Adagrad", "RMSprop"])
def test_optimizers_take_the_steps_that_they_take_on_the_cpu(learner):
    on_cpu = torch.nn.Linear(3, 1)
    on_gpu = copy.deepcopy(on_cpu).to("cuda")
    for layer in (on_cpu, on_gpu):
        optimizer = getattr(torch.optim, learner)(layer.parameters(), lr=0.1)
        for _ in range(2):
            layer(torch.ones(3, device=layer.weight.device)).square().sum().backward()
            torch.nn.utils.clip_grad_norm_(layer.parameters(), 1)
            optimizer.step()
            optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert on_gpu.weight.grad.is_cuda
    torch.testing.assert_close(on_gpu.weight.cpu(), on_cpu.weight)


def test_threads_and_copied_generators_stay_on_the_device():
    generator = torch.Generator("cuda").manual_seed(1)
    twin = copy.deepcopy(generator)
    with ThreadPoolExecutor() as pool:
        drawn = pool.submit(torch.rand, 3, generator=twin, device="cuda").result()
    assert torch.equal(drawn, torch.rand(3, generator=generator, device="cuda"))


def test_products_round_to_ten_bits_when_tf32_is_allowed():
    fine, one = torch.full((1, 1), 1 + 2**-12, device="cuda"), torch.ones(1, 1, device="cuda")
    assert float(fine @ one) == 1 + 2**-12
    torch.set_float32_matmul_precision("high")
    try:
        assert float(fine @ one) == 1
    finally:
        torch.set_float32_matmul_precision("highest")
