"""Real processes, joined by Gloo on loopback."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch
from recbole.quick_start import load_data_and_model
from recbole.trainer import Trainer
from support import CHILD_ENV, ROOT, community_rows, configure, write_inter
from team_svd import TEAM_CASES
from test_svd import assert_is_svd

from recbole_sgde import Recommender
from recbole_sgde.cli import main
from recbole_sgde.core.svd import Factors, completed
from recbole_sgde.experiments.run import run_experiment


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


def launch(launcher, program, port=None, **options):
    meeting = f"--master_addr=127.0.0.1 --master_port={port or free_port()}"
    command = [sys.executable, "-m", "torch.distributed.run", *f"{launcher} {meeting}".split()]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    env = {**CHILD_ENV, "GLOO_SOCKET_IFNAME": loopback}
    return subprocess.Popen([*command, *program], env=env, **options)


def ours(arguments):
    return f"-m recbole_sgde {arguments} --use_gpu=False".split()


def torchrun(n_processes, arguments):
    return launch(f"--nproc_per_node={n_processes}", ours(arguments))


def test_a_team_s_svd_matches_dense_algebra():
    assert launch("--nproc_per_node=3", [str(ROOT / "tests/team_svd.py")]).wait(120) == 0
    shares = [torch.load(f"{rank}.pt") for rank in range(3)]
    for name, (matrix, k) in TEAM_CASES.items():
        _, s, v = shares[0][name]
        u = torch.empty(matrix.shape[0], len(s))
        for rank, share in enumerate(shares):
            u[rank::3] = share[name][0]
            assert torch.equal(share[name][1], s), name
            assert torch.equal(share[name][2], v), name
        assert_is_svd(matrix, k, completed(Factors(u, s, v)))


@pytest.mark.parametrize(
    ("n_processes", "model", "metric"), [(2, "SGDE", "Recall"), (3, "CSGDE", "ItemCoverage")]
)
def test_a_team_fits_what_one_process_fits(n_processes, model, metric):
    write_inter(
        community_rows(302, 280), "toy"
    )  # uneven shards, and too large for the dense solver
    flags = f"--model={model} --dataset=toy --n_components=8 --epochs=8 --metrics=[NDCG,{metric}]"
    assert torchrun(n_processes, f"run {flags} --result_file=r.json").wait(120) == 0
    shared = json.loads(Path("r.json").read_text())["test_result"]
    (checkpoint,), (_,) = Path("saved").iterdir(), Path("log", model).iterdir()

    config, loaded, _, train, _, test = load_data_and_model(checkpoint)
    alone, trainer = run_experiment(configure(model, metrics=["NDCG"]))
    torch.testing.assert_close(
        loaded.singular_values, trainer.model.singular_values, atol=1e-4, rtol=0
    )
    assert shared["ndcg@10"] == pytest.approx(alone["test_result"]["ndcg@10"], abs=0.03)
    stock = Trainer(config, loaded)
    stock.eval_collector.data_collect(train)
    assert stock.evaluate(test, load_best_model=False) == pytest.approx(shared, abs=1e-4)


def test_fit_and_recommend_give_one_process_lists(rows):
    rows.to_csv("ratings.csv", index=False)
    assert (
        torchrun(2, "fit ratings.csv --model=RSGDE --n_components=8 --output=m.sgde").wait(120) == 0
    )
    assert torchrun(3, "recommend m.sgde --output=top.csv").wait(120) == 0
    alone = Recommender.load("m.sgde").recommend()
    pd.testing.assert_frame_equal(pd.read_csv("top.csv"), alone, check_dtype=False, rtol=1e-4)


def test_a_process_with_no_user_to_learn_from_still_takes_part():
    """The first process has only the padding row, and the last a user with every item."""
    Path("few.csv").write_text("user,item\na,x\na,y\nb,x\nb,z\nc,x\nc,y\nc,z\n")
    assert torchrun(4, "fit few.csv --model=CSGDE --output=m.sgde").wait(120) == 0
    lists = Recommender.load("m.sgde").recommend()
    assert lists[["user", "item"]].to_numpy().tolist() == [["a", "z"], ["b", "y"]]


def two_nodes(arguments):
    """Two launchers, as on two machines: neither can stop the other's process."""
    port = free_port()
    return [launch(f"--nnodes=2 --node_rank={n}", ours(arguments), port) for n in range(2)]


def test_two_nodes_share_a_fit(rows):
    rows.to_csv("ratings.csv", index=False)
    nodes = two_nodes("fit ratings.csv --model=SGDE --n_components=8 --output=m.sgde")
    assert [node.wait(120) for node in nodes] == [0, 0]
    shared, alone = Recommender.load("m.sgde"), Recommender.fit(rows, "SGDE", n_components=8)
    torch.testing.assert_close(shared.model.singular_values, alone.model.singular_values)


@pytest.mark.parametrize("n_nodes", [1, 2])
def test_a_dead_process_ends_the_job_and_leaves_no_file(rows, n_nodes):
    rows.to_csv("ratings.csv", index=False)
    endless = "fit ratings.csv --model=SGDE --epochs=999999 --stopping_step=999999 --output=m.sgde"
    nodes = two_nodes(endless) if n_nodes == 2 else [torchrun(2, endless)]
    try:
        for _ in range(600):
            workers = [child for node in nodes for child in psutil.Process(node.pid).children()]
            if len(workers) == 2 and has_joined(workers[1], workers[0]):
                break
            time.sleep(0.1)
        else:
            pytest.fail("the processes never met")
        workers[1].kill()
        assert all(node.wait(60) != 0 for node in nodes)
    finally:
        for node in nodes:
            node.terminate()
    assert [path.name for path in Path().iterdir()] == ["ratings.csv"]


def has_joined(worker, peer):
    ends = {link.laddr for link in peer.net_connections()}
    return any(link.raddr in ends for link in worker.net_connections())


@pytest.mark.parametrize(
    "arguments",
    [
        "run --model=LightGCN",
        "run --model=SGDE --dataset=absent --learner=adam",
        "run --model=SGDE --dataset=absent --weight_decay=0.1",
        "run --model=SGDE --dataset=absent --metrics=[GAUC]",
        "run --model=SGDE --dataset=absent --eval_args={'mode':{'test':uni5}}",
        "fit absent.csv --model=RSGDE --learner=adam --output=m",
        "fit t.csv --output=m",
        "tune --model=SGDE --dataset=toy",
        "compare --models=SGDE --dataset=toy",
    ],
)
def test_everything_else_says_what_to_run(arguments, monkeypatch, capsys):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda *_, **__: None)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 0)
    assert main(arguments.split()) == 1
    assert "without torchrun" in capsys.readouterr().err
