"""What `Recommender` needs RecBole for: fitting a table, opening a checkpoint, and scoring rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from recbole.config import Config

from ..data import splitting
from ..data.feedback import counted_rows, likes, merge_pairs, successes
from ..data.files import FilePath
from ..data.interactions import Interactions
from ..data.log import LOG_OPTIONS, READ_OPTIONS, read_log
from ..data.reader import ReadOptions, Source, read_interactions
from ..data.summary import Summary
from ..distributed.group import SINGLE_PROCESS, current_group, using_group
from ..errors import UnknownName
from ..linalg.devices import chosen_device
from ..models.base import GraphRecommender
from ..plugin.checkpoints import dataset_of, load_checkpoint, model_of
from ..plugin.config import RunConfig
from ..plugin.dataset import InteractionDataset, split_seed
from ..plugin.loaders import rows_of
from ..plugin.metrics import needs_only_lists
from ..progress import stage
from ..scorers.popularity import recent_popularity
from ..serving.saved import Fitted, Quality
from .quality import measure_quality
from .run import ROW_KEYS, new_trainer

_SCORING = {"metrics": ["NDCG", "Recall", "Hit"], "topk": [10], "valid_metric": "NDCG@10"}
_PROTOCOLS = ("future", "next-item", "none")
_MOST_USERS = 10_000  # more would cost much of a whole ranking, and say little more
_FEWEST_USERS = 10  # whose held-out rows can choose a protocol, or a number of epochs


def fit_config(model: str | type, options: Mapping[str, Any]) -> RunConfig:
    """Return the configuration of a fit on a table, or say what is wrong with its settings."""
    settings = {key: value for key, value in options.items() if key not in LOG_OPTIONS}
    about_rows = ROW_KEYS - {"seed", "split_seed", "protocol", "repeats", *_SCORING}
    if given := sorted(settings.keys() & about_rows):
        raise ValueError(f"fit takes the whole table and cannot use {given[0]}: filter it first")
    if settings.get("protocol") not in (None, *_PROTOCOLS):
        raise UnknownName("protocol of fit", settings["protocol"], _PROTOCOLS)
    scoring = {} if settings.keys() & _SCORING.keys() else _SCORING
    try:
        config = RunConfig(model, "table", settings={**scoring, **settings})
    except UnknownName as error:
        usable = [key for key in error.known if key not in about_rows and not key.isupper()]
        known = [*usable, *LOG_OPTIONS] if error.kind == "setting" else error.known
        raise UnknownName(error.kind, error.name, known) from None
    _require_ours(config)
    if not needs_only_lists(config):
        raise ValueError(f"fit reports top-k metrics, not {config['metrics']}")
    return config


def fit_table(data: Source, model: str | type, options: dict[str, Any], progress: bool) -> Fitted:
    """Do the work of `Recommender.fit`, which describes the arguments."""
    config = fit_config(model, options)  # a typo stops the fit before the table is read
    repeats = config["repeatable"]
    stage("Reading")
    log, summary = read_log(data, options, repeats, config.model_class.reads_events)
    protocol = _protocol(log, options.get("protocol"), repeats)
    config = fit_config(model, options | {"protocol": protocol})

    whole, (known, hits) = _training_part(config, log), _validation_split(config, log)
    train = _training_part(config, known) if len(hits) else whole
    stage("Fitting")
    trainer, valid, quality = new_trainer(config, train), None, {}
    if trainer.trains and len(hits.users.unique()) >= _FEWEST_USERS:
        valid = InteractionDataset.view_of(config, hits)
        valid.earlier, valid.drawn_from = [InteractionDataset.view_of(config, known)], whole
    else:
        trainer.epochs = config.external_config_dict.get("epochs", trainer.model.default_epochs)
    trainer.choose_epochs(train, valid, show_progress=progress)
    if len(hits):
        quality = measure_quality(config, config["model"], trainer.model.scorer, known, hits)
        stage("Fitting on all rows")
        trainer.refit(whole, progress)

    fitted = trainer.model
    if current_group() != SINGLE_PROCESS:  # each process has had only its own users
        with using_group(SINGLE_PROCESS):
            fitted = fitted.build(config, whole, fitted.state_dict()).eval()
    summary = replace(summary, uncovered_users=int((~fitted.scorer.coverage()[0][1:]).sum()))
    reading = {
        key: options[key]
        for key in (*READ_OPTIONS, "items_options")
        if options.get(key) is not None
    }
    return replace(_fitted(config, fitted, log, quality, summary), reading=reading)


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
    later = read_interactions(data, ReadOptions(**options), keep="all")[0]
    later = replace(later.recoded(known.user_ids, known.item_ids), feedback=known.feedback)
    where = {"use_gpu": device.type == "cuda", "gpu_id": device.index or 0}
    config = fit_config("SGDE", where | {"repeats": fitted.repeats})
    hits = _hits(later, known, fitted.repeats)
    if quality := measure_quality(config, fitted.model, fitted.scorer, known, hits):
        return quality
    raise ValueError("no row has a user whom the model knows, and is new, liked and a success")


def _training_part(config: Config, log: Interactions) -> InteractionDataset:
    """Return what the model is fitted on: every row, or one for each pair that was liked."""
    if not config.model_class.reads_events:
        log = merge_pairs(likes(log), "first" if config["protocol"] else "last")[0]
    return InteractionDataset.view_of(config, log)


def _validation_split(config: Config, log: Interactions) -> tuple[Interactions, Interactions]:
    """Return the rows to fit on first, and the hits that measure that fit, which may be none."""
    if config["eval_step"]:
        repeats, seed = config["repeatable"], split_seed(config)
        held = splitting.validation_rows(log, config["protocol"], seed, repeats)
        if len(likes(known := log.take(~held))):
            hits = _hits(log.take(held), known, repeats)
            users = hits.users.unique()
            users = users[known.users.bincount(minlength=log.shape[0])[users] > 0]
            order = torch.randperm(len(users), generator=torch.Generator().manual_seed(seed))
            return known, hits.take(~torch.isin(hits.users, users[order[_MOST_USERS:]]))
    return log, log.take(slice(0))


def _hits(later: Interactions, known: Interactions, repeats: bool) -> Interactions:
    """Return the later rows that a list should hold: liked successes, and unless `repeats` new."""
    later = likes(later)
    return later.take(successes(later) & (repeats | ~later.has_pair_in(known)))


def _protocol(log: Interactions, asked: str | None, repeats: bool) -> str:
    if asked == "future" and log.times is None:
        raise ValueError("protocol=future needs times: name their column with --time_column")
    if asked or log.times is None:
        return asked or "none"
    is_late = splitting.held_rows(log, splitting.latest_rows, "future", repeats)
    if not is_late.any():
        return "none"
    return "future" if splitting.returning_users(log, is_late) >= _FEWEST_USERS else "next-item"


def _require_ours(config: Config) -> None:
    if not issubclass(config.model_class, GraphRecommender):
        raise ValueError(f"a Recommender needs one of this package's models, not {config['model']}")
    if not config.model_class.scorer_agrees():
        raise ValueError(f"{config['model']} changes full_sort_predict, so it needs its own scorer")


def _fitted(
    config: Config,
    model: GraphRecommender,
    seen: Interactions,
    quality: Quality,
    summary: Summary | None,
) -> Fitted:
    return Fitted(
        model=config["model"],
        settings={**model.settings.model_dump(), "seed": model.seed},
        protocol=config["protocol"] or "none",
        scorer=model.scorer,
        rows=model.rows,
        seen=seen,
        trending=recent_popularity(counted_rows(seen, config["repeatable"])).to(config["device"]),
        quality=quality,
        summary=summary,
        repeats=bool(config["repeats"]),
    )
