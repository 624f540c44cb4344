"""A project of RecBole's own models does with the plugin what it does without."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.utils import get_trainer, init_seed
from stock_runs import CASES
from support import CHILD_ENV, ROOT, community_rows, write_inter

STEPS = [
    [("train", "with", "ours"), ("train", "without", "theirs")],
    [("reload", "with", "ours"), ("reload", "without", "theirs")],
    [("reload", "without", "ours"), ("reload", "with", "theirs")],
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("stock"), community_rows(80, 60)
    rows["timestamp"] -= 1.6e9  # RecBole orders by float32
    with contextlib.chdir(folder):
        write_inter(rows, "toy")
        write_inter(pd.concat([rows, rows[::2].assign(timestamp=rows["timestamp"] + 5)]), "repeats")
    for together in STEPS:
        commands = ([sys.executable, ROOT / "tests/stock_runs.py", *step] for step in together)
        jobs = [subprocess.Popen(command, cwd=folder, env=CHILD_ENV) for command in commands]
        assert [job.wait() for job in jobs] == [0, 0]
    return folder


def outcome(folder, step, case):
    return json.loads((folder / f"{'-'.join(step)}.json").read_text())[case]


@pytest.mark.parametrize("case", CASES)
def test_rows_metrics_logs_and_checkpoints_are_the_same(folder, case):
    ours, theirs = (outcome(folder, step, case) for step in STEPS[0])
    assert any("train loss" in line or "train_loss" in line for line in theirs["log"])
    for key in theirs:
        assert ours[key] == theirs[key], key


@pytest.mark.parametrize("case", CASES)
def test_either_checkpoint_reloads_in_a_new_process_with_or_without_the_plugin(folder, case):
    first, *others = (outcome(folder, step, case) for step in STEPS[1] + STEPS[2])
    assert first["rows"] == outcome(folder, STEPS[0][1], case)["rows"]
    assert others == [first] * 3


def trainer_and_loaders(folder, **settings):
    settings = {"dataset": "toy", "epochs": 3, "data_path": str(folder / "dataset"), **settings}
    config = Config("BPR", config_dict=settings)
    init_seed(config["seed"], True)
    loaders = data_preparation(config, create_dataset(config))
    model = config.model_class(config, loaders[0].dataset)
    return get_trainer(config["MODEL_TYPE"], "BPR")(config, model), loaders


def test_a_checkpoint_made_without_the_plugin_is_evaluated_and_resumed(folder):
    path = next(Path(folder, "theirs/plain/saved").iterdir())
    trainer, (train, valid, test) = trainer_and_loaders(folder)
    assert trainer.evaluate(test, model_file=path) == outcome(folder, STEPS[1][1], "plain")["test"]
    Path("copy.pth").write_bytes(path.read_bytes())
    trainer.resume_checkpoint("copy.pth")
    trainer.fit(train, valid)
    assert min(trainer.train_loss_dict) == trainer.start_epoch > 0


def test_such_a_checkpoint_is_not_scored_on_rows_that_were_merged_since(folder):
    path = next(Path(folder, "theirs/repeatable/saved").iterdir())
    trainer, (_, _, test) = trainer_and_loaders(folder, dataset="repeats")
    with pytest.raises(ValueError, match="repeated rows"):
        trainer.evaluate(test, model_file=path)
