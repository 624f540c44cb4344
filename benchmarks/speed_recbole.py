"""Loading, training and evaluation against RecBole's own dataset, Trainer and evaluator."""

import contextlib
import logging
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from recbole.data import create_dataset, data_preparation
from recbole.data.dataset import Dataset
from recbole.trainer import Trainer
from recbole.utils import init_seed

from recbole_sgde import tune
from recbole_sgde.experiments.run import new_trainer, run_experiment
from recbole_sgde.plugin.loaders import as_loader

from .commands import run_command
from .common import RACE, Cost, measure, race
from .graphs import configure, whole_split

Rows = list[list[str]]


def stock_loaders(config: Any) -> Any:
    """On RecBole's dataset, `data_preparation` is RecBole's own."""
    init_seed(config["seed"], True)
    return data_preparation(config, Dataset(config))


def stock_trainer(config: Any, model: Any) -> Trainer:
    with contextlib.chdir(tempfile.mkdtemp()):  # it makes folders
        return Trainer(config, model)


def stock_epoch(config: Any, rows: Any) -> Cost:
    loader = as_loader(config, rows)
    loader._sampler.used_ids[1]  # RecBole builds these sets while loading, not in the epoch
    trainer = stock_trainer(config, config.model_class(config, rows).to(config["device"]))
    return measure(lambda: trainer._train_epoch(loader, 0))


def own_epoch(config: Any, rows: Any, repeats: int = 3) -> Cost:
    trainer = new_trainer(config, rows)
    trainer._checked_epoch(rows, 0)
    return measure(lambda: trainer._checked_epoch(rows, 1), repeats)


def loading(options: Any, dataset: str) -> Rows:
    config = configure("SGDE", dataset, options)
    ours = measure(lambda: data_preparation(config, create_dataset(config)) and None, 3)
    return [race(f"`{dataset}`", ours, measure(lambda: stock_loaders(config)))]


def evaluation(options: Any, dataset: str) -> Rows:
    config = configure("SGDE", dataset, options, epochs=3)
    trainer = run_experiment(config)[1]
    test = trainer.evaluation.part

    def evaluate_afresh() -> Any:
        trainer.model.train().eval()  # drops its scorer
        trainer.evaluation = None
        return trainer.evaluate(test, load_best_model=False)

    ours, peers = measure(evaluate_afresh, 5), {}
    stock_test = stock_loaders(config)[2]
    for users in (1, 32, 128, 512):
        config["eval_batch_size"] = 4096 if users == 1 else users * test.item_num
        loader = type(stock_test)(config, stock_test.dataset, stock_test._sampler)
        stock = stock_trainer(config, trainer.model)
        peers[users] = measure(lambda s=stock, data=loader: s.evaluate(data, load_best_model=False))
        assert abs(peers[users].result["ndcg@10"] - ours.result["ndcg@10"]) < 2e-4
    best = min(peers, key=lambda users: peers[users].seconds)
    return [
        race(f"`{dataset}`, RecBole's default batch", ours, peers[1]),
        race(f"`{dataset}`, its best batch ({best} users)", ours, peers[best]),
    ]


def epoch(options: Any, model: str, dataset: str) -> Rows:
    config = configure(model, dataset, options)
    rows, _ = whole_split(config)
    return [race(f"{model}, `{dataset}`", own_epoch(config, rows), stock_epoch(config, rows))]


def gcne_epoch(options: Any, dataset: str) -> Rows:
    same = {"n_layers": 3, "train_batch_size": 2048}
    ours, theirs = (configure(name, dataset, options, **same) for name in ("GCNE", "LightGCN"))
    rows, _ = whole_split(ours)
    case = f"A GCNE epoch, `{dataset}`"
    return [race(case, own_epoch(ours, rows), stock_epoch(theirs, rows), "LightGCN")]


def gde_epoch(options: Any, dataset: str) -> Rows:
    """Times do not depend on the basis's values, so a random one saves the SVD."""
    config = configure("GDE", dataset, options, smooth_ratio=0.1, learning_rate=1e-6)
    rows, _ = whole_split(config)
    with patch.object(config.model_class, "saved_state", True):
        trainer = new_trainer(config, rows)
    for side in trainer.model.children():
        side.basis.normal_(0, len(side.basis) ** -0.5)
    trainer._checked_epoch(rows, 0)
    ours = measure(lambda: trainer._checked_epoch(rows, 1))

    sizes, device = (rows.user_num, rows.item_num, rows.item_num), config["device"]
    free = [torch.randn(size, 64, device=device, requires_grad=True) for size in sizes]
    filters = [torch.rand(256, size, device=device) for size in sizes]  # one batch's rows of L

    def dense_batch() -> None:
        u, i, j = (
            torch.nn.functional.dropout(rows, 0.1) @ e
            for rows, e in zip(filters, free, strict=True)
        )
        torch.nn.functional.softplus((u * (j - i)).sum(1)).mean().backward()

    dense = measure(dense_batch, 7)
    peer = dense._replace(seconds=dense.seconds * len(rows) / 256)
    return [race(f"A GDE epoch, `{dataset}`", ours, peer, "dense form, from 7 batches")]


def lightgcn_accuracy(options: Any, dataset: str) -> Rows:
    """Both sides stop on validation rows. LightGCN's clock stops at its best epoch."""
    from .baselines import tuned_settings

    config = configure("LightGCN", dataset, options, **tuned_settings(dataset)["LightGCN"])
    train, valid, test = create_dataset(config).build()
    peer = new_trainer(config, train)
    cost = measure(lambda: peer.choose_epochs(train, valid))
    per_epoch = peer.seconds["train"] / len(peer.train_loss_dict)
    cost = cost._replace(seconds=peer.seconds["model"] + per_epoch * peer.best_epochs)

    config = configure("SGDE", dataset, options)
    probe = new_trainer(config, train)
    probe.choose_epochs(train, valid)
    config["epochs"] = next(
        (n for n, score in probe.curve if score >= peer.best_valid_score), probe.best_epochs
    )

    def fit() -> Any:
        trainer = new_trainer(config, train)
        trainer.choose_epochs(train)
        return trainer

    ours = measure(fit, 3)
    scores = [t.evaluate(test, load_best_model=False)["ndcg@20"] for t in (ours.result, peer)]
    case = (
        f"SGDE ({config['epochs']} epochs, NDCG@20 {scores[0]:.3f}) to LightGCN's best, `{dataset}`"
    )
    return [race(case, ours, cost, f"({peer.best_epochs} epochs, {scores[1]:.3f})")]


def stock_run(data_path: str, dataset: str, protocol: str) -> None:
    """`run_recbole`'s steps on RecBole's own classes. Its split needs validation rows."""
    from recbole_sgde.plugin.config import RunConfig

    logging.disable()
    config = RunConfig("SGDE", dataset, settings={"data_path": data_path, "protocol": protocol})
    if protocol == "sgde-paper":
        config["eval_args"]["split"] = {"RS": [0.19, 0.01, 0.8]}
    train, valid, test = stock_loaders(config)
    trainer = Trainer(config, config.model_class(config, train.dataset).to(config["device"]))
    trainer.fit(train, valid)
    trainer.evaluate(test)


def whole_command(options: Any, dataset: str, protocol: str) -> Rows:
    data_path = str(Path(options.data_path).resolve())
    flags = [f"--dataset={dataset}", f"--data_path={data_path}", f"--protocol={protocol}"]
    ours = run_command("-m", "recbole_sgde", "run", *flags)
    arguments = (data_path, dataset, protocol)
    call = f"from benchmarks.speed_recbole import stock_run; stock_run{arguments!r}"
    return [
        race(
            f"`run --dataset={dataset} --protocol={protocol}`",
            ours,
            run_command("-c", call),
        )
    ]


def tuning(options: Any, dataset: str) -> Rows:
    """The separate runs are those of every fifth trial, scaled up."""
    flags = [f"--dataset={dataset}", f"--data_path={Path(options.data_path).resolve()}"]
    with tempfile.TemporaryDirectory() as folder:
        output = f"{folder}/best.yaml"
        search = ["tune", "--model=SGDE", "--trials=40", f"--output={output}"]
        ours = run_command("-m", "recbole_sgde", *search, *flags)
        where = {"data_path": options.data_path}
        trials = tune("SGDE", dataset, 40, output=output, config_dict=where).trials  # resumes
    start, peak = time.perf_counter(), 0.0
    for trial in (
        trials.dropna(subset="score")[::5].filter(regex="^(?!score|error)").to_dict("records")
    ):
        settings = [f"--{key}={value}" for key, value in trial.items()]
        peak = max(peak, run_command("-m", "recbole_sgde", "run", *flags, *settings).gigabytes)
    peer = Cost((time.perf_counter() - start) * 5, peak, None)
    return [race(f"`tune`, 40 SGDE trials, `{dataset}`", ours, peer, "40 separate runs")]


PARTS = {
    "loading": (RACE, loading, [("gowalla",), ("ml-1m",), ("synthetic-100k",)]),
    "evaluation": (RACE, evaluation, [("gowalla",)]),
    "epoch": (
        RACE,
        epoch,
        [(m, d) for d in ("gowalla-paper", "ml-1m-paper") for m in ("SGDE", "RSGDE", "CSGDE")],
    ),
    "gcne": (RACE, gcne_epoch, [("ml-latest-small",)]),
    "gde": (RACE, gde_epoch, [("gowalla-paper",)]),
    "lightgcn": (RACE, lightgcn_accuracy, [("ml-1m-paper",)]),
    "command": (RACE, whole_command, [("gowalla", "sgde-paper")]),
    "tuning": (RACE, tuning, [("ml-1m-paper",)]),
}
