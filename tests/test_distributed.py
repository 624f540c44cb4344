"""Real processes, joined by Gloo on loopback."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch
from group_svd import GROUP_CASES
from recbole.quick_start import load_data_and_model
from recbole.trainer import Trainer
from support import CHILD_ENV, ROOT, community_rows, configure, write_inter
from test_svd import assert_is_svd

from recbole_sgde import Recommender
from recbole_sgde.cli import main
from recbole_sgde.experiments.run import run_experiment
from recbole_sgde.linalg.svd import Factors, completed

HEARD = {"stderr": subprocess.PIPE, "text": True}


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


def launch(launcher, program, port=None, env=None, **options):
    meeting = f"--master_addr=127.0.0.1 --master_port={port or free_port()}"
    command = [sys.executable, "-m", "torch.distributed.run", *f"{launcher} {meeting}".split()]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    env = {**CHILD_ENV, "GLOO_SOCKET_IFNAME": loopback, **(env or {})}
    return subprocess.Popen([*command, *program], env=env, **options)


def ours(arguments):
    return f"-m recbole_sgde {arguments} --use_gpu=False".split()


def torchrun(n_processes, arguments):
    return launch(f"--nproc_per_node={n_processes}", ours(arguments))


def test_a_shared_svd_matches_dense_algebra():
    assert launch("--nproc_per_node=3", [str(ROOT / "tests/group_svd.py")]).wait(120) == 0
    shares = [torch.load(f"{rank}.pt") for rank in range(3)]
    for name, (matrix, k) in GROUP_CASES.items():
        _, s, v = shares[0][name]
        u = torch.empty(matrix.shape[0], len(s))
        for rank, share in enumerate(shares):
            u[rank::3] = share[name][0]
            assert torch.equal(share[name][1], s), name
            assert torch.equal(share[name][2], v), name
        assert_is_svd(matrix, k, completed(Factors(u, s, v)))


@pytest.mark.parametrize(
    ("n_processes", "model", "metric", "settings"),
    [
        (2, "SGDE", "Recall", {}),
        (3, "CSGDE", "ItemCoverage", {}),
        (3, "CSGDE", "Recall", {"train_batch_size": 9000, "beta": 4}),  # the rate is at its cap
    ],
)
def test_several_processes_fit_what_one_process_fits(n_processes, model, metric, settings):
    write_inter(
        community_rows(302, 280), "toy"
    )  # uneven shards, and too large for the dense solver
    flags = f"--model={model} --dataset=toy --n_components=8 --epochs=8 --metrics=[NDCG,{metric}]"
    flags += "".join(f" --{key}={value}" for key, value in settings.items())
    assert torchrun(n_processes, f"run {flags} --result_file=r.json").wait(120) == 0
    shared = json.loads(Path("r.json").read_text())["test_result"]
    (checkpoint,), (_,) = Path("saved").iterdir(), Path("log", model).iterdir()

    config, loaded, _, train, _, test = load_data_and_model(checkpoint)
    alone, trainer = run_experiment(configure(model, metrics=["NDCG"], **settings))
    assert config["learning_rate"] == pytest.approx(trainer.learning_rate, rel=1e-3)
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


def test_several_processes_serve_strangers_and_hide_what_a_checkpoint_s_users_have(toy):
    result, _ = run_experiment(configure("SGDE"), saved=True)
    alone = Recommender.from_checkpoint(result["checkpoint"], exclude_test_rows=True)
    alone.save("m.sgde")
    users = ["u1", "nobody", *alone.users[:7]]
    flags = f"--users={','.join(users)} --unknown=popular --k=30 --output=top.csv"
    assert torchrun(2, f"recommend m.sgde {flags}").wait(120) == 0
    expected = alone.recommend(users, 30, unknown="popular")
    pd.testing.assert_frame_equal(pd.read_csv("top.csv"), expected, check_dtype=False, rtol=1e-4)


def test_a_process_with_no_user_to_learn_from_still_takes_part():
    """The first process has only the padding row, and the last a user with every item."""
    Path("few.csv").write_text("user,item\na,x\na,y\nb,x\nb,z\nc,x\nc,y\nc,z\n")
    assert torchrun(4, "fit few.csv --model=CSGDE --output=m.sgde").wait(120) == 0
    lists = Recommender.load("m.sgde").recommend()
    assert lists[["user", "item"]].to_numpy().tolist() == [["a", "z"], ["b", "y"]]


def two_nodes(arguments, **options):
    """Two launchers, as on two machines: neither can stop the other's process."""
    port = free_port()
    return [launch(f"--nnodes=2 --node_rank={n}", ours(arguments), port, **options) for n in (0, 1)]


def test_two_nodes_share_a_fit(rows):
    rows.to_csv("ratings.csv", index=False)
    nodes = two_nodes("fit ratings.csv --model=SGDE --n_components=8 --output=m.sgde")
    assert [node.wait(120) for node in nodes] == [0, 0]
    shared, alone = Recommender.load("m.sgde"), Recommender.fit(rows, "SGDE", n_components=8)
    assert shared.users == alone.users
    assert shared.quality["SGDE"]["users"] == alone.quality["SGDE"]["users"]
    assert shared.quality["Popularity"] == alone.quality["Popularity"]
    assert shared.quality["SGDE"] == pytest.approx(alone.quality["SGDE"], abs=0.05)


@pytest.mark.parametrize(
    ("arguments", "difference"),
    [
        ("fit shuffled.csv --model=SGDE --output=out", "their data"),
        ("fit same.csv --model=SGDE --output=out --config_files=own.yaml", "alpha"),
        ("recommend own.sgde --output=out.csv", "their model file"),
    ],
)
def test_nodes_with_unlike_inputs_say_so(rows, arguments, difference):
    port, nodes = free_port(), []
    for n in (0, 1):
        folder = Path(f"node{n}")
        folder.mkdir()
        rows.to_csv(folder / "same.csv", index=False)
        rows.sample(frac=1, random_state=n).to_csv(folder / "shuffled.csv", index=False)
        (folder / "own.yaml").write_text(f"alpha: {n}")
        Recommender.fit(rows, "SGDE", seed=n, epochs=1).save(folder / "own.sgde")
        nodes.append(
            launch(f"--nnodes=2 --node_rank={n}", ours(arguments), port, cwd=folder, **HEARD)
        )
    for node in nodes:
        assert f"error: the processes differ in {difference}:" in node.communicate(timeout=60)[1]
        assert node.returncode != 0
    assert not [*Path().glob("*/*out*")]


ENDLESS = "fit ratings.csv --model=SGDE --epochs=999999 --stopping_step=999999 --output=m.sgde"


@contextmanager
def running(nodes):
    """The two workers, once they are connected to each other."""
    workers = []
    try:
        for _ in range(600):
            workers = [child for node in nodes for child in psutil.Process(node.pid).children()]
            ends = {link.laddr for worker in workers for link in worker.net_connections()}
            if any(link.raddr in ends for worker in workers for link in worker.net_connections()):
                break
            time.sleep(0.1)
        else:
            pytest.fail("the processes never met")
        time.sleep(1)
        yield workers
    finally:
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.kill()
        for node in nodes:
            node.terminate()


def test_a_dead_process_ends_the_job_and_leaves_no_file(rows):
    rows.to_csv("ratings.csv", index=False)
    job = torchrun(2, ENDLESS)
    with running([job]) as workers:
        workers[1].kill()
        assert job.wait(60) != 0
    assert [path.name for path in Path().iterdir()] == ["ratings.csv"]


@pytest.mark.parametrize(("mishap", "timeout"), [("kill", "300"), ("suspend", "8")])
def test_a_dead_or_silent_node_ends_the_other(rows, mishap, timeout):
    rows.to_csv("ratings.csv", index=False)
    nodes = two_nodes(ENDLESS, env={"RECBOLE_SGDE_TIMEOUT": timeout}, **HEARD)
    with running(nodes) as workers:
        getattr(workers[1], mishap)()
        assert "error: another process stopped" in nodes[0].communicate(timeout=60)[1]
    assert nodes[0].returncode != 0
    assert [path.name for path in Path().iterdir()] == ["ratings.csv"]


def test_recbole_s_launcher_says_what_to_run_even_from_a_notebook():
    call = "import recbole_sgde, recbole.quick_start as q; q.run('SGDE', 'ml-100k', nproc=2)"
    job = subprocess.run([sys.executable, "-c", call], env=CHILD_ENV, timeout=120, **HEARD)
    assert "torchrun --nproc_per_node=N" in job.stderr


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
    monkeypatch.setattr(torch.distributed, "all_gather_object", lambda *_: None)
    assert main(arguments.split()) == 1
    assert "without torchrun" in capsys.readouterr().err


def test_a_rank_without_a_group_still_writes(rows, monkeypatch):
    Recommender.fit(rows, "SGDE", epochs=1).save("m.sgde")
    monkeypatch.setenv("RANK", "3")
    assert main(["recommend", "m.sgde", "--users=u1", "--k=4", "--output=top.csv"]) == 0
    assert len(pd.read_csv("top.csv")) == 4
