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
from support import CHILD_ENV, community_rows, configure, write_inter

from recbole_sgde import Recommender
from recbole_sgde.cli import main
from recbole_sgde.experiments.run import run_experiment


def torchrun(n_processes, arguments):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launcher = (
        f"-m torch.distributed.run --nproc_per_node={n_processes} "
        f"--master_addr=127.0.0.1 --master_port={port}"
    )
    command = [sys.executable, *f"{launcher} -m recbole_sgde {arguments} --use_gpu=False".split()]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    return subprocess.Popen(command, env={**CHILD_ENV, "GLOO_SOCKET_IFNAME": loopback})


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


def test_a_dead_process_ends_the_job_and_leaves_no_file(rows):
    rows.to_csv("ratings.csv", index=False)
    job = torchrun(
        2, "fit ratings.csv --model=SGDE --epochs=1000000 --stopping_step=1000000 --output=m.sgde"
    )
    try:
        for _ in range(600):
            workers = psutil.Process(job.pid).children()
            if len(workers) == 2 and len(workers[1].net_connections()) > 2:
                break
            time.sleep(0.1)
        workers[1].kill()
        assert job.wait(60) != 0
    finally:
        job.terminate()
    assert [path.name for path in Path().iterdir()] == ["ratings.csv"]


@pytest.mark.parametrize(
    "arguments",
    [
        "run --model=LightGCN",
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
