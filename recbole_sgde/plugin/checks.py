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
from recbole.evaluator.register import metrics_dict

from ..models import MODELS
from ..models.settings import Settings

_RUN_KEYS = {"model", "dataset", "protocol", "encoding", "team", "restoring", "config_files"}
_Interval = Annotated[str, BeforeValidator(str), Field(pattern=r"^([\[(].+,.+[\])]|None)$")]


class RunSettings(Settings):
    """RecBole's own keys, where a wrong value would otherwise fail late or not at all."""

    seed: Annotated[int, Field(ge=0, lt=2**32)]
    use_gpu: Annotated[bool, Field(strict=True)]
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
        """RecBole would ignore any other key, and rank in full."""
        if isinstance(plan.get("mode"), dict) and plan["mode"].keys() - {"valid", "test"}:
            raise ValueError(
                "mode takes the keys valid and test, as in {valid: full, test: uni100}"
            )
        return plan


def unknown(kind: str, name: str, known: Iterable[str]) -> ValueError:
    """An error that offers the nearest known name."""
    by_lower = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower, n=1, cutoff=0.5)
    hint = f"; did you mean {by_lower[nearest[0]]}?" if nearest else ""
    return ValueError(f"there is no {kind} named {name}{hint}")


def check_keys(
    given: Iterable[str], defaults: Iterable[str], model_class: Any, strict: bool
) -> None:
    """Unless strict, only a near miss is refused: a program may keep its own keys in a config."""
    own = {*defaults, *_RUN_KEYS}
    if hasattr(model_class, "settings_class"):
        own |= set(model_class.settings_class.model_fields)
    elif model_class.__module__.startswith("recbole."):
        source = inspect.getsource(sys.modules[model_class.__module__])
        own |= set(re.findall(r"""config\[["'](\w+)["']\]""", source))
    for key in sorted(set(given) - own, key=str):
        if key in _keys_of_any_model():
            getLogger().warning(f"{model_class.__name__} does not use the setting {key}")
        elif strict or difflib.get_close_matches(str(key), own, cutoff=0.85):
            raise unknown("setting", key, own)


def settle_metrics(settings: dict[str, Any], chosen_by_user: bool) -> None:
    """Make `valid_metric` one of the metrics computed, before an epoch is spent."""
    metrics = [metric.lower() for metric in settings["metrics"]]
    for metric in settings["metrics"]:
        if metric.lower() not in metrics_dict:
            raise unknown("metric", metric, (cls.__name__ for cls in metrics_dict.values()))
    name, _, k = settings["valid_metric"].lower().partition("@")
    cutoffs = [str(cutoff) for cutoff in settings["topk"]]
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
    """One settings file often serves several models."""
    files = (Path(recbole.__file__).parent / "properties" / "model").glob("*.yaml")
    keys = {key for file in files for key in re.findall(r"^(\w+):", file.read_text("utf-8"), re.M)}
    return keys.union(*(model.settings_class.model_fields for model in MODELS))
