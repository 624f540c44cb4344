"""One model on one dataset: the pipeline behind every command."""

import importlib.metadata
import json
import platform
import time
from collections.abc import Mapping
from logging import getLogger
from typing import Any

from recbole.config import Config
from recbole.data import create_dataset
from recbole.data.dataset import Dataset
from recbole.utils import get_trainer, init_logger, init_seed
from recbole.utils.argument_list import dataset_arguments

from .. import __version__
from ..data.splitting import TIME_PROTOCOLS
from ..plugin import properties
from ..plugin.config import RunConfig
from ..plugin.loaders import rows_of
from ..plugin.trainer import FastTrainer, trainer_over
from ..progress import Progress
from ..scorers.popularity import recent_popularity
from .quality import new_user_metrics

_NOT_SETTINGS = {"MODEL_TYPE", "MODEL_INPUT_TYPE", "eval_type"}
ROW_KEYS = {
    *dataset_arguments,
    *("dataset", "data_path", "encoding", "protocol", "seed", "split_seed"),
    *("eval_args", "repeatable", "repeats"),
    *("metrics", "topk", "valid_metric"),
}
"""The settings that say which rows a model sees and how it is scored."""


def require_same_rows(settings: Mapping[str, Any], where: str) -> None:
    """Refuse settings that would give one run other rows or scoring than the rest."""
    if shared := sorted(ROW_KEYS & settings.keys()):
        raise ValueError(f"{where} cannot set {shared[0]}: all runs share their rows and scoring")


def fair_config(model: str | type, dataset: str, settings: Mapping[str, Any]) -> RunConfig:
    """Return a run's config, in which RecBole's usual baselines start from sound settings."""
    name = model if isinstance(model, str) else model.__name__
    return RunConfig(
        model, dataset, settings=properties.read("baselines").get(name, {}) | dict(settings)
    )


def new_trainer(config: Config, train: Dataset) -> FastTrainer:
    """Return a fresh model on the training part, inside its trainer."""
    start = time.perf_counter()
    model = config.model_class(config, train).to(config["device"])
    built = time.perf_counter() - start
    trainer = trainer_over(get_trainer(config["MODEL_TYPE"], config["model"]))(config, model)
    trainer.seconds["model"] = built
    return trainer


def run_experiment(
    config: Config, saved: bool = False, verbose: bool = False
) -> tuple[dict[str, Any], FastTrainer]:
    """Load, split, train and test.

    Args:
        config: The model, the dataset and the settings.
        saved: Whether to write a checkpoint.
        verbose: Whether to log, and write to TensorBoard.

    Returns:
        RecBole's result dictionary, with the settings, versions and stage times; and the trainer.
    """
    if verbose:
        init_logger(config)
    start = time.perf_counter()
    dataset = create_dataset(config)
    train, valid, test = dataset.build()
    loading = time.perf_counter() - start
    if verbose:
        getLogger().info(
            f"{config['dataset']}: {dataset.user_num - 1} users, {dataset.item_num - 1} items; "
            f"{len(train)} training, {len(valid)} validation and {len(test)} test rows"
        )
    del dataset

    init_seed(config["seed"], config["reproducibility"])
    progress = verbose and config["show_progress"]
    with Progress(progress):
        trainer = new_trainer(config, train)
    trainer.fit(train, valid, verbose=verbose, saved=saved, show_progress=progress)
    test_result = trainer.evaluate(test, load_best_model=False, show_progress=progress)
    result = {
        "model": config["model"],
        "dataset": config["dataset"],
        "best_valid_score": trainer.best_valid_score if trainer.curve else None,
        "valid_score_bigger": config["valid_metric_bigger"],
        "best_valid_result": trainer.best_valid_result,
        "test_result": test_result,
        "epochs": trainer.best_epochs,
        "curve": trainer.curve,
        "checkpoint": trainer.saved_model_file if saved else None,
        "seconds": {"load": loading, **trainer.seconds, "total": time.perf_counter() - start},
        "settings": settings_of(config) | {"learning_rate": trainer.learning_rate},
        "versions": versions(),
    }
    if config["protocol"] in TIME_PROTOCOLS and trainer.evaluation and test_result:
        known = rows_of(test.earlier)
        result["test_users"] = trainer.evaluation.n_users
        result["new_users"] = new_user_metrics(
            config, known, test.held_out, recent_popularity(known)
        )
    return result, trainer


def settings_of(config: Config) -> dict[str, Any]:
    """Return every setting, as JSON would hold it."""
    kept = {
        key: value for key, value in config.final_config_dict.items() if key not in _NOT_SETTINGS
    }
    return json.loads(json.dumps(kept, default=str))


def versions() -> dict[str, str]:
    """Return the versions of this package, Python and the libraries that results depend on."""
    libraries = {
        name: importlib.metadata.version(name)
        for name in ("recbole", "torch", "numpy", "scipy", "pandas")
    }
    return {"recbole-sgde": __version__, "python": platform.python_version(), **libraries}
