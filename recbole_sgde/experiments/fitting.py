"""What `Recommender` needs RecBole for: fitting a table, opening a checkpoint, and scoring rows."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import torch
from recbole.config import Config

from ..data import splitting
from ..data.files import FilePath
from ..data.interactions import Interactions
from ..data.reader import ReadOptions, Source, read_interactions
from ..data.summary import Summary
from ..distributed.group import SINGLE_PROCESS, current_group, using_group
from ..errors import UnknownName
from ..linalg.devices import chosen_device
from ..models.base import GraphRecommender
from ..plugin.checkpoints import dataset_of, load_checkpoint, model_of
from ..plugin.config import RunConfig
from ..plugin.dataset import InteractionDataset
from ..plugin.loaders import rows_of
from ..plugin.metrics import needs_only_lists
from ..scorers.popularity import recent_popularity
from ..serving.saved import Fitted, Quality
from .quality import measure_quality
from .run import ROW_KEYS, new_trainer

_SCORING = {"metrics": ["NDCG", "Recall", "Hit"], "topk": [10], "valid_metric": "NDCG@10"}
_PROTOCOLS = ("future", "next-item", "none")
_READ_OPTIONS = [field.name for field in fields(ReadOptions)]
_FEWEST_RETURNING_USERS = 10


def fit_config(model: str | type, settings: Mapping[str, Any]) -> RunConfig:
    """Return the configuration of a fit on a table, or say what is wrong with its settings."""
    about_rows = ROW_KEYS - {"seed", "split_seed", "protocol", *_SCORING}
    if given := sorted(settings.keys() & about_rows):
        raise ValueError(f"fit takes the whole table and cannot use {given[0]}: filter it first")
    if settings.get("protocol") not in (None, *_PROTOCOLS):
        raise UnknownName("protocol of fit", settings["protocol"], _PROTOCOLS)
    scoring = {} if settings.keys() & _SCORING.keys() else _SCORING
    try:
        config = RunConfig(model, "table", settings={**scoring, **settings})
    except UnknownName as error:
        usable = [key for key in error.known if key not in about_rows and not key.isupper()]
        known = [*usable, *_READ_OPTIONS] if error.kind == "setting" else error.known
        raise UnknownName(error.kind, error.name, known) from None
    _require_ours(config)
    if not needs_only_lists(config):
        raise ValueError(f"fit reports top-k metrics, not {config['metrics']}")
    return config


def fit_table(data: Source, model: str | type, options: dict[str, Any], progress: bool) -> Fitted:
    """Do the work of `Recommender.fit`, which describes the arguments."""
    settings = {key: value for key, value in options.items() if key not in _READ_OPTIONS}
    fit_config(model, settings)  # a typo stops the fit before the table is read
    reading = ReadOptions(**{key: options[key] for key in options.keys() - settings.keys()})
    rows, summary, protocol = _distinct_rows(data, reading, settings.get("protocol"))
    config = fit_config(model, settings | {"protocol": protocol})

    whole = InteractionDataset.view_of(config, rows)
    train, valid = whole.with_validation() if config["eval_step"] else (whole, None)
    trainer, quality = new_trainer(config, train if valid else whole), {}
    if valid:
        trainer.choose_epochs(train, valid if trainer.trains else None, show_progress=progress)
        scorer = trainer.model.scorer
        quality = measure_quality(config, config["model"], scorer, train.rows, valid.rows)
        trainer.refit(whole, progress)
    else:
        trainer.epochs = settings.get("epochs", trainer.model.default_epochs)
        trainer.choose_epochs(whole, show_progress=progress)

    fitted = trainer.model
    if current_group() != SINGLE_PROCESS:  # each process has had only its own users
        with using_group(SINGLE_PROCESS):
            fitted = fitted.build(config, whole, fitted.state_dict()).eval()
    summary = replace(summary, uncovered_users=int((~fitted.scorer.coverage()[0][1:]).sum()))
    return _fitted(config, fitted, rows, quality, summary)


def from_checkpoint(
    path: FilePath,
    exclude_test_rows: bool,
    data_path: FilePath | None,
    use_gpu: bool | None,
    gpu_id: int | str | None,
) -> Fitted:
    """Do the work of `Recommender.from_checkpoint`, which describes the arguments."""
    checkpoint = load_checkpoint(path, "cpu")
    config = checkpoint["config"]
    _require_ours(config)
    if gpu_id is None:  # the experiment's GPU may be absent here
        gpu_id = config["device"].index or 0
    config["device"] = chosen_device(config["use_gpu"] if use_gpu is None else use_gpu, gpu_id)
    parts = dataset_of(checkpoint, data_path).build()
    model = model_of(checkpoint, parts[0]).eval()
    seen = rows_of(parts if exclude_test_rows else parts[:2])
    measured = checkpoint.get("best_valid_result")
    return _fitted(config, model, seen, {config["model"]: measured} if measured else {}, None)


def evaluate_table(fitted: Fitted, data: Source, options: dict[str, Any]) -> Quality:
    """Do the work of `Recommender.evaluate`, which describes the arguments."""
    known, device = fitted.seen, fitted.scorer.graph.device
    later = read_interactions(data, ReadOptions(**options))[0]
    later = later.recoded(known.user_ids, known.item_ids)
    is_seen = torch.isin(*(rows.items.add(rows.users, alpha=1 << 32) for rows in (later, known)))
    config = fit_config("SGDE", {"use_gpu": device.type == "cuda", "gpu_id": device.index or 0})
    if quality := measure_quality(config, fitted.model, fitted.scorer, known, later.take(~is_seen)):
        return quality
    raise ValueError("no row has a user whom the model knows, and an item that is new to them")


def _distinct_rows(
    data: Source, reading: ReadOptions, protocol: str | None
) -> tuple[Interactions, Summary, str]:
    """Return one row for each pair of a table, their summary, and the protocol that suits them."""
    events, summary = read_interactions(data, reading, keep="all")
    if protocol == "future" and events.times is None:
        raise ValueError("protocol=future needs times: name their column with --time_column")
    rows = latest = events.take(events.distinct_mask())
    if len(rows) < len(events):
        rows = events.take(events.distinct_mask("first"))
    protocol = protocol or _default_protocol(rows)
    if protocol == "none":
        rows = latest
    elif rows is not latest and latest.values is not None:  # the first time, but the last verdict
        places = [part.items.add(part.users, alpha=1 << 32).argsort() for part in (rows, latest)]
        rows = replace(rows, values=latest.values[places[1][places[0].argsort()]])
    untimed = 0 if rows.times is None else int(rows.times.isnan().sum())
    summary = replace(summary, merged=len(events) - len(rows), missing_times=untimed)
    return rows.compact() if summary.merged else rows, summary, protocol


def _default_protocol(rows: Interactions) -> str:
    if rows.times is None or not (is_late := splitting.latest_rows(rows)).any():
        return "none"
    returning = torch.isin(rows.users[is_late].unique(), rows.users[~is_late]).sum()
    return "future" if returning >= _FEWEST_RETURNING_USERS else "next-item"


def _require_ours(config: Config) -> None:
    if not issubclass(config.model_class, GraphRecommender):
        raise ValueError(f"a Recommender needs one of this package's models, not {config['model']}")


def _fitted(
    config: Config,
    model: GraphRecommender,
    seen: Interactions,
    quality: Quality,
    summary: Summary | None,
) -> Fitted:
    if not model.scorer_agrees():
        raise ValueError(f"{config['model']} changes full_sort_predict, so it needs its own scorer")
    return Fitted(
        model=config["model"],
        settings={**model.settings.model_dump(), "seed": model.seed},
        protocol=config["protocol"] or "none",
        scorer=model.scorer,
        rows=model.rows,
        seen=seen,
        trending=recent_popularity(seen).to(config["device"]),
        quality=quality,
        summary=summary,
    )
