"""Refuse a configuration that RecBole would accept and then misread, or trip over later."""

import difflib
import functools
import inspect
import re
import sys
from collections.abc import Iterable
from logging import getLogger
from pathlib import Path
from typing import Annotated, Any, Literal

import recbole
from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    field_validator,
)
from recbole.config import Config
from recbole.evaluator.register import metrics_dict

from ..data.splitting import TIME_PROTOCOLS
from ..errors import UnknownName
from ..models.settings import Settings
from ..models.sgde import SGDE
from .evaluation import mode_suits_lists
from .registry import MODELS

_RUN_KEYS = {"model", "dataset", "protocol", "encoding", "split_seed", "repeats", "config_files"}
_Interval = Annotated[str, BeforeValidator(str), Field(pattern=r"^([\[(].+,.+[\])]|None)$")]


class RunSettings(Settings):
    """RecBole's own keys, where a wrong value would otherwise fail late or not at all."""

    seed: Annotated[int, Field(ge=0, lt=2**32)]
    split_seed: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    use_gpu: Annotated[bool, Field(strict=True)]
    repeats: Annotated[bool, Field(strict=True)] = False
    epochs: Annotated[int, Field(ge=0, strict=True)]
    train_batch_size: Annotated[int, Field(gt=0, strict=True)]
    eval_batch_size: PositiveInt
    eval_step: NonNegativeInt
    stopping_step: NonNegativeInt
    weight_decay: NonNegativeFloat
    learning_rate: NonNegativeFloat | Literal["auto"]
    learner: Annotated[
        Literal["adam", "adamw", "sgd", "adagrad", "rmsprop", "sparse_adam"],
        BeforeValidator(lambda name: str(name).lower()),
    ]
    topk: Annotated[list[PositiveInt], Field(min_length=1)]
    metrics: Annotated[list[str], Field(min_length=1)]
    valid_metric: str
    data_path: str
    gpu_id: Annotated[str, BeforeValidator(str), Field(pattern=r"^[\d,()\[\] ]*$")]
    metric_decimal_place: NonNegativeInt
    embedding_size: PositiveInt | None = None
    clip_grad_norm: dict[str, float] | None
    rm_dup_inter: Literal["first", "last"] | None
    val_interval: dict[str, Any] | None
    user_inter_num_interval: _Interval | None
    item_inter_num_interval: _Interval | None
    eval_args: dict[Literal["split", "group_by", "order", "mode"], Any]
    train_neg_sample_args: (
        dict[Literal["distribution", "sample_num", "alpha", "dynamic", "candidate_num"], Any]
        | Literal["None"]
        | None
    )

    @field_validator("eval_args")
    @classmethod
    def _modes_name_their_parts(cls, plan: dict[str, Any]) -> dict[str, Any]:
        # RecBole would ignore any other key, and rank in full.
        if isinstance(plan.get("mode"), dict) and plan["mode"].keys() - {"valid", "test"}:
            raise ValueError(
                "mode takes the keys valid and test, as in {valid: full, test: uni100}"
            )
        return plan


def as_list(value: Any) -> list[Any]:
    """Return a setting that may be one value or several as a list."""
    return list(value) if isinstance(value, list | tuple) else [value]


def model_keys(model_class: Any) -> list[str]:
    """Return the settings that a model is known to read."""
    if hasattr(model_class, "settings_class"):
        return list(model_class.settings_class.model_fields)
    if not model_class.__module__.startswith("recbole."):
        return []
    source = inspect.getsource(sys.modules[model_class.__module__])
    return [key for key in re.findall(r"""config\[["'](\w+)["']\]""", source) if key != "device"]


def check_keys(
    given: Iterable[str], defaults: Iterable[str], model_class: Any, strict: bool
) -> None:
    """Refuse unknown keys; unless strict, only near misses, as a program may have its own."""
    own = {*defaults, *_RUN_KEYS, *model_keys(model_class)}
    for key in sorted(set(given) - own, key=str):
        if key in _keys_of_any_model():
            getLogger().warning(f"{model_class.__name__} does not use the setting {key}")
        elif strict or difflib.get_close_matches(str(key), own, cutoff=0.85):
            raise UnknownName("setting", key, own)


def settle_metrics(settings: dict[str, Any], chosen_by_user: bool) -> None:
    """Make `valid_metric` one of the metrics computed, before an epoch is spent."""
    metrics = [metric.lower() for metric in as_list(settings["metrics"])]
    for metric in as_list(settings["metrics"]):
        if metric.lower() not in metrics_dict:
            raise UnknownName("metric", metric, (cls.__name__ for cls in metrics_dict.values()))
    name, _, k = settings["valid_metric"].lower().partition("@")
    cutoffs = [str(cutoff) for cutoff in as_list(settings["topk"])]
    if name in metrics and (k in cutoffs if _has_cutoff(name) else not k):
        return
    if chosen_by_user:
        raise ValueError(
            f"valid_metric={settings['valid_metric']} is not computed with "
            f"metrics={settings['metrics']} and topk={settings['topk']}"
        )
    name = name if name in metrics else metrics[0]
    cutoff = k if k in cutoffs else cutoffs[0]
    settings["valid_metric"] = f"{name}@{cutoff}" if _has_cutoff(name) else name


def _has_cutoff(metric: str) -> bool:
    return bool({"rec.topk", "rec.items"} & set(metrics_dict[metric].metric_need))


@functools.cache
def _keys_of_any_model() -> set[str]:
    """Return the keys of all models, since one settings file often serves several."""
    files = (Path(recbole.__file__).parent / "properties" / "model").glob("*.yaml")
    keys = {key for file in files for key in re.findall(r"^(\w+):", file.read_text("utf-8"), re.M)}
    return keys.union(*(model.settings_class.model_fields for model in MODELS))


def require_shareable(config: Config) -> None:
    """Refuse what several processes cannot do, before any data is read."""
    model_class = config.model_class
    if not issubclass(model_class, SGDE):
        raise ValueError(
            f"{config['model']} runs in one process: start it without torchrun, "
            "or fit SGDE, RSGDE or CSGDE instead"
        )
    settings = model_class.settings_class.read(config)
    if settings.learn_projection and not model_class.has_written_gradient(settings):
        raise ValueError(
            "several processes train only by plain SGD on SGDE's loss, with one uniform negative "
            "and no weight_decay or clip_grad_norm: run without torchrun"
        )
    if not _suits_lists(config):
        raise ValueError(
            "several processes report only top-k metrics, on full ranking or under gcne-paper: "
            "run without torchrun"
        )


def require_lists_for_time_protocols(config: Config) -> None:
    """Refuse what would leave scoring to RecBole's evaluator, which skips unknown items."""
    if config["protocol"] in TIME_PROTOCOLS and not (
        _suits_lists(config) and config["eval_args"]["order"] == "TO"
    ):
        raise ValueError(
            f"protocol={config['protocol']} orders rows by time and ranks all items: it takes only "
            "top-k metrics, and no other order or mode"
        )


def _suits_lists(config: Config) -> bool:
    return all(mode_suits_lists(config, mode) for mode in config["eval_args"]["mode"].values())
