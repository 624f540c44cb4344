"""Our layers of settings inside RecBole's `Config`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from recbole.config import Config

from ..data.files import FilePath
from ..errors import UnknownName
from ..models.base import GraphRecommender
from ..models.gde import GDE
from ..models.sgde import SGDE
from . import properties, registry
from .checks import (
    RunSettings,
    as_list,
    check_keys,
    model_keys,
    require_lists_for_time_protocols,
    settle_metrics,
)
from .migrations import upgrade_config
from .stock import OwnConfig

Files = FilePath | Sequence[FilePath]
_CACHES = ("save_dataset", "save_dataloaders", "dataset_save_path")


class RunConfig(OwnConfig):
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

    def _load_cmd_line(self) -> dict[str, Any]:
        return {}

    def _convert_config_dict(self, config_dict: dict[str, Any]) -> dict[str, Any]:
        return config_dict


def given_settings(
    model: str | type, files: Files, settings: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Return the user's files under their dictionary. In each, the model's section wins."""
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
    """Return the settings for every model, and the sections under the names of models."""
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
    """Return the settings in a YAML file."""
    try:
        # RecBole's loader also reads 1e-3 as a number.
        settings = (
            yaml.load(Path(file).expanduser().read_bytes(), Config._build_yaml_loader(None)) or {}
        )
    except yaml.YAMLError as error:
        raise ValueError(f"{file} is not valid YAML: {error}") from None
    if not isinstance(settings, dict):
        raise ValueError(f"{file} must hold lines of the form `key: value`")
    return settings


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Return the layers as one. Later ones win, but one key of `eval_args` keeps the others."""
    result: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            nested = key in ("eval_args", "train_neg_sample_args") and isinstance(value, dict)
            result[key] = {**(result.get(key) or {}), **value} if nested else value
    return result


def setting_sources(config: Config, files: Files, flags: Mapping[str, Any]) -> dict[str, str]:
    """Return, for each of the model's settings and each that a file or flag sets, its source."""
    model_class, name = config.model_class, config["model"]
    layers: dict[str, Iterable[str]] = {"RecBole's properties": model_keys(model_class)}
    layers |= properties.layers(model_class, config["dataset"], config["protocol"])
    layers |= {str(file): given_settings(name, file, None) for file in _listed(files)}
    layers["the command line"] = given_settings(name, (), flags)
    return {key: source for source, keys in layers.items() for key in keys if key in config}


def attach_to_config() -> None:
    """Wrap steps of `Config` itself, because `run_recbole` would not see a subclass."""
    find, finalise = Config._get_model_and_dataset, Config._get_final_config_dict
    set_defaults = Config._set_default_parameters

    def get_model_and_dataset(self: Config, model: Any, dataset: Any) -> Any:
        name = model or self.external_config_dict.get("model")
        return find(self, registry.find_model(name) if isinstance(name, str) else model, dataset)

    def get_final_config_dict(self: Config) -> dict[str, Any]:
        given, is_own = self.external_config_dict, isinstance(self, RunConfig)
        if not registry.adopt(self.model_class, always=is_own):
            if is_own or given.get("protocol") in properties.names("protocol"):
                raise ValueError(f"{self.model} is not one of the general recommenders")
            return finalise(self)
        is_ours = is_own or issubclass(self.model_class, GraphRecommender)
        file = Path(given.get("data_path", "dataset"), self.dataset, f"{self.dataset}.inter")
        if is_ours or _protocol(given, "" if file.exists() else self.dataset):
            settings = _layered_settings(self)
        elif (settings := finalise(self))["eval_step"] > 0:
            settle_metrics(settings, chosen_by_user="valid_metric" in given)
        # RecBole's caches outlive a change to the file, and loading is no slower without them.
        settings.update({key: None for key in _CACHES if settings.get(key)})
        return settings

    def set_default_parameters(self: Config) -> None:
        # RecBole points ml-100k at its bundled copy, but a folder that the user has wins.
        own = Path(self["data_path"] or "", self.dataset)
        set_defaults(self)
        if registry.adopt(self.model_class) and own.name == "ml-100k" and any(own.glob("*.inter")):
            self["data_path"] = str(own)
        require_lists_for_time_protocols(self)

    def unpickle(self: Config, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        upgrade_config(self)
        registry.adopt(self.model_class)  # a new process has built no config of this model

    Config._get_model_and_dataset = get_model_and_dataset
    Config._get_final_config_dict = get_final_config_dict
    Config._set_default_parameters = set_default_parameters
    Config.__setstate__ = unpickle


def _layered_settings(config: Config) -> dict[str, Any]:
    model_class, dataset = config.model_class, config.dataset
    written = merged(config.file_config_dict, config.variable_config_dict)
    given = merged(written, config.cmd_config_dict)
    if "local_rank" in given:
        raise ValueError(
            "RecBole's nproc launcher cannot run our models or protocols. For the SGDE family use "
            "`torchrun --nproc_per_node=N -m recbole_sgde run`; run other models in one process"
        )
    protocol = _protocol(given, dataset)
    files = properties.layers(model_class, dataset, protocol)
    defaults = merged(config.internal_config_dict, *files.values())
    # sys.argv may belong to another program, so only what was written for this run is checked.
    declares_keys = "settings_class" in vars(model_class) or model_class.__module__.startswith(
        "recbole."
    )
    if isinstance(config, RunConfig) or issubclass(model_class, GraphRecommender):
        check_keys(
            written, defaults, model_class, strict=declares_keys and isinstance(config, RunConfig)
        )

    settings = merged(defaults, given, {"protocol": protocol})
    settings.update({key: as_list(settings[key]) for key in ("topk", "metrics")})
    for key in ("data_path", "checkpoint_dir"):
        if isinstance(settings[key], str | os.PathLike):
            settings[key] = os.path.expanduser(settings[key])
    if settings["learner"] == defaults["learner"] == "auto":  # the papers' rates are for SGD
        meant_for_sgd = settings["learning_rate"] != "auto" or "momentum" in given
        settings["learner"] = "sgd" if meant_for_sgd else "adam"
    if RunSettings.read(settings).repeats:
        settings["repeatable"] = True
    settle_metrics(settings, chosen_by_user="valid_metric" in given)
    if issubclass(model_class, GraphRecommender):
        model_class.settings_class.read(settings)
        if not isinstance(settings["train_neg_sample_args"], dict):
            raise ValueError(f"{config.model} needs negatives, so train_neg_sample_args must stay")
    if settings["learning_rate"] == "auto" and not issubclass(model_class, SGDE | GDE):
        raise ValueError(f"{config.model} has no automatic learning_rate: give a number")
    return settings


def _protocol(given: Mapping[str, Any], dataset: str) -> str | None:
    protocol = given.get("protocol")
    if protocol is None:
        return "sgde-paper" if dataset.endswith(("-paper", "-lightgcn")) else None
    if protocol == "none":
        return None
    if protocol not in properties.names("protocol"):
        raise UnknownName("protocol", protocol, properties.names("protocol"))
    if "split" in (given.get("eval_args") or {}):
        raise ValueError(f"protocol={protocol} sets the split, so eval_args.split cannot")
    return protocol
