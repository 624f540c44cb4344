"""One model on one dataset: the pipeline behind every command."""

import importlib.metadata
import inspect
import json
import platform
import re
import time
from collections.abc import Mapping
from logging import getLogger
from typing import Any

from recbole.config import Config
from recbole.data import create_dataset
from recbole.utils import get_trainer, init_seed
from recbole.utils.argument_list import dataset_arguments

from ..plugin import properties
from ..plugin.config import RunConfig
from ..plugin.trainer import FastTrainer, trainer_over

_NOT_SETTINGS = {
    "team",
    "restoring",
    "refitted",
    "data_root",
    "MODEL_TYPE",
    "MODEL_INPUT_TYPE",
    "eval_type",
}
_NO_EFFECT = {"data_path", "checkpoint_dir", "show_progress", "state"}
ROW_KEYS = {
    *dataset_arguments,
    *("dataset", "data_path", "encoding", "protocol", "seed", "eval_args", "repeatable"),
    *("metrics", "topk", "valid_metric"),
}
"""The settings that say which rows a model sees and how it is scored."""


def require_same_rows(settings: Mapping[str, Any], where: str) -> None:
    if shared := sorted(ROW_KEYS & settings.keys()):
        raise ValueError(f"{where} cannot set {shared[0]}: all runs share their rows and scoring")


def fair_config(model: str | type, dataset: str, settings: Mapping[str, Any]) -> RunConfig:
    """As for a single run, but RecBole's usual baselines start from sound settings."""
    name = model if isinstance(model, str) else model.__name__
    return RunConfig(
        model, dataset, settings=properties.read("baselines").get(name, {}) | dict(settings)
    )


def identity(config: Config) -> dict[str, Any]:
    """What a run's result depends on besides the data, a user's own model code included."""
    settings = {key: value for key, value in settings_of(config).items() if key not in _NO_EFFECT}
    own_code = [
        (name, _fingerprint(member))
        for cls in config.model_class.__mro__
        if not cls.__module__.startswith(("recbole.", "recbole_sgde.", "torch.", "builtins"))
        for name, member in vars(cls).items()
        if callable(member) or not name.startswith("__")
    ]
    return settings | {"versions": versions(), "code": repr(own_code)}


def _fingerprint(member: Any) -> Any:
    """What a class's member does, without line numbers or addresses."""
    for wrapped in ("fget", "func", "__func__", "__wrapped__"):  # properties, static methods
        member = getattr(member, wrapped, member)
    if inspect.isfunction(member):
        outer = inspect.getclosurevars(member)
        values = {**outer.globals, **outer.nonlocals}.items()
        constants = {name: value for name, value in values if isinstance(value, int | float | str)}
        return _fingerprint(member.__code__), member.__defaults__, sorted(constants.items())
    if inspect.iscode(member):
        return member.co_code, member.co_names, [_fingerprint(part) for part in member.co_consts]
    return re.sub(r" at 0x\w+", "", repr(member))


def new_trainer(config: Config, train: Any) -> FastTrainer:
    """A fresh model on the training part, inside its trainer."""
    start = time.perf_counter()
    model = config.model_class(config, train).to(config["device"])
    built = time.perf_counter() - start
    trainer = trainer_over(get_trainer(config["MODEL_TYPE"], config["model"]))(config, model)
    trainer.seconds["model"] = built
    return trainer


def run_experiment(
    config: Config, saved: bool = False, verbose: bool = False
) -> tuple[dict[str, Any], FastTrainer]:
    """RecBole's result dictionary, with the settings, versions and stage times, and the trainer."""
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
    trainer = new_trainer(config, train)
    progress = verbose and config["show_progress"]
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
        "processes": trainer.team.size,
        "settings": settings_of(config),
        "versions": versions(),
    }
    return result, trainer


def settings_of(config: Config) -> dict[str, Any]:
    """Every setting, as JSON would hold it."""
    kept = {
        key: value for key, value in config.final_config_dict.items() if key not in _NOT_SETTINGS
    }
    return json.loads(json.dumps(kept, default=str))


def versions() -> dict[str, str]:
    from .. import __version__

    libraries = {
        name: importlib.metadata.version(name)
        for name in ("recbole", "torch", "numpy", "scipy", "pandas")
    }
    return {"recbole-sgde": __version__, "python": platform.python_version(), **libraries}
