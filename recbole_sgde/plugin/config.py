"""Our layers of settings inside RecBole's `Config`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from recbole.config import Config

from ..data.files import FilePath
from ..models import MODELS, GraphRecommender
from . import properties, registry
from .checks import RunSettings, check_keys, settle_metrics, unknown
from .launch import require_shareable
from .repairs import repair_model

Files = FilePath | Sequence[FilePath]


class RunConfig(Config):
    """A `Config` that ignores `sys.argv`, evaluates no strings and refuses unknown keys."""

    def __init__(
        self,
        model: str | type | None,
        dataset: str | None,
        files: Files = (),
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        files = _listed(files)
        common, _ = split_sections(files, settings)
        model, dataset = model or common.get("model"), dataset or common.get("dataset")
        if not (model and dataset):
            raise ValueError("name a model and a dataset, as in --model=SGDE --dataset=ml-100k")
        given = given_settings(model, files, settings)
        model_class = registry.find_model(model) if isinstance(model, str) else model
        super().__init__(model_class, str(dataset), config_dict=given)
        if self["team"]:
            require_shareable(self)

    def _load_cmd_line(self) -> dict[str, Any]:
        return {}

    def _convert_config_dict(self, config_dict: dict[str, Any]) -> dict[str, Any]:
        return config_dict


def given_settings(
    model: str | type, files: Files, settings: Mapping[str, Any] | None
) -> dict[str, Any]:
    """The user's files, then their dictionary. In each, the model's own section wins."""
    name = model if isinstance(model, str) else model.__name__
    layers = (
        split_sections((), layer) for layer in (*map(read_settings, _listed(files)), settings)
    )
    return merged(
        *(part for common, sections in layers for part in (common, sections.get(name, {})))
    )


def split_sections(
    files: Files, settings: Mapping[str, Any] | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings for every model, and the sections under the names of models."""
    given = merged(*map(read_settings, _listed(files)), settings or {})
    names = [
        key
        for key, value in given.items()
        if isinstance(value, dict) and key in registry.model_names()
    ]
    sections = {name: given.pop(name) for name in names}
    return given, sections


def _listed(files: Files) -> list[FilePath]:
    return [files] if isinstance(files, str | os.PathLike) else list(files)


def read_settings(file: FilePath) -> dict[str, Any]:
    try:
        # RecBole's loader also reads 1e-3 as a number.
        settings = yaml.load(Path(file).read_bytes(), Config._build_yaml_loader(None)) or {}
    except yaml.YAMLError as error:
        raise ValueError(f"{file} is not valid YAML: {error}") from None
    if not isinstance(settings, dict):
        raise ValueError(f"{file} must hold lines of the form `key: value`")
    return settings


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. Setting one of `eval_args` keeps the others."""
    result: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            nested = key in ("eval_args", "train_neg_sample_args") and isinstance(value, dict)
            result[key] = {**(result.get(key) or {}), **value} if nested else value
    return result


def attach_to_config() -> None:
    """Wrap two steps of `Config` itself, because `run_recbole` would not see a subclass."""
    find, finalise = Config._get_model_and_dataset, Config._get_final_config_dict

    def get_model_and_dataset(self: Config, model: Any, dataset: Any) -> Any:
        name = model or self.external_config_dict.get("model")
        if isinstance(name, str):
            model = registry.find_model(name)
        return find(self, model, dataset)

    def get_final_config_dict(self: Config) -> dict[str, Any]:
        repair_model(self.model_class)
        if registry.adopt(self.model_class, always=isinstance(self, RunConfig)):
            return _layered_settings(self)
        if self.external_config_dict.get("protocol") or isinstance(self, RunConfig):
            raise ValueError(
                f"{self.model} is not one of RecBole's general recommenders or a registered model"
            )
        return finalise(self)

    Config._get_model_and_dataset = get_model_and_dataset
    Config._get_final_config_dict = get_final_config_dict


def _layered_settings(config: Config) -> dict[str, Any]:
    model_class, dataset = config.model_class, config.dataset
    written = merged(config.file_config_dict, config.variable_config_dict)
    given = merged(written, config.cmd_config_dict)
    if "local_rank" in given:
        raise ValueError(
            "RecBole's nproc launcher cannot run with recbole_sgde. For SGDE, RSGDE and CSGDE use "
            "`torchrun --nproc_per_node=N -m recbole_sgde run`; run other models in one process"
        )
    protocol = _protocol(given, dataset)
    defaults = merged(
        config.internal_config_dict,
        properties.for_model(model_class, dataset, protocol),
        properties.read(f"protocol/{protocol}"),
    )
    # sys.argv may belong to another program, so only what was written for this run is checked.
    built_in = model_class in MODELS or model_class.__module__.startswith("recbole.")
    if isinstance(config, RunConfig) or issubclass(model_class, GraphRecommender):
        check_keys(
            written, defaults, model_class, strict=built_in and isinstance(config, RunConfig)
        )

    settings = merged(defaults, given, {"protocol": protocol})
    for key in ("topk", "metrics"):
        value = settings[key]
        settings[key] = list(value) if isinstance(value, list | tuple) else [value]
    if isinstance(settings["data_path"], os.PathLike):
        settings["data_path"] = os.fspath(settings["data_path"])
    if settings["learner"] == defaults["learner"] == "auto":  # the papers' rates are for SGD
        meant_for_sgd = settings["learning_rate"] != "auto" or "momentum" in given
        settings["learner"] = "sgd" if meant_for_sgd else "adam"
    RunSettings.read(settings)
    settle_metrics(settings, chosen_by_user="valid_metric" in given)
    if issubclass(model_class, GraphRecommender):
        model_class.settings_class.read(settings)
        if not isinstance(settings["train_neg_sample_args"], dict):
            raise ValueError(f"{config.model} needs negatives, so train_neg_sample_args must stay")
    elif settings["learning_rate"] == "auto":
        raise ValueError(f"{config.model} has no automatic learning_rate: give a number")
    # RecBole's caches outlive a change to the file, and loading is no slower without them.
    settings.update(save_dataset=False, save_dataloaders=False, dataset_save_path=None)
    settings["data_root"] = settings["data_path"]  # RecBole overwrites data_path for ml-100k
    return settings


def _protocol(given: dict[str, Any], dataset: str) -> str | None:
    protocol = given.get("protocol")
    if protocol is None:
        return "sgde-paper" if dataset.endswith(("-paper", "-lightgcn")) else None
    if protocol == "none":
        return None
    if protocol not in properties.names("protocol"):
        raise unknown("protocol", protocol, properties.names("protocol"))
    if "split" in (given.get("eval_args") or {}):
        raise ValueError(f"protocol={protocol} sets the split, so eval_args.split cannot")
    return protocol
