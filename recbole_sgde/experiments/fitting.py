"""The three ways to a fitted model: from a table, from a saved file, from a checkpoint."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from recbole.data import create_dataset

from ..data.files import FilePath
from ..data.table import Summary, Table
from ..distributed.group import SINGLE_PROCESS
from ..experiments.run import ROW_KEYS, new_trainer
from ..linalg.ranking import ItemIndex
from ..linalg.sparse import Csr
from ..models import GraphRecommender
from ..plugin.config import RunConfig
from ..plugin.dataset import InteractionDataset
from ..plugin.evaluation import ListEvaluation, scores_by_lists
from ..plugin.loaders import graph_of
from ..plugin.repairs import chosen_device, load_checkpoint
from ..serving.saved import read_model, write_model

Quality = dict[str, dict[str, float]]
_SCORING = {"metrics": ["NDCG", "Recall"], "topk": [10], "valid_metric": "NDCG@10"}
_DATASET_NAME = "table"
_EPOCHS_WITHOUT_VALIDATION = 10


@dataclass(frozen=True)
class Fitted:
    model: GraphRecommender
    rows: InteractionDataset
    """What the model was fitted on."""
    seen: Csr
    """What each of this process's users has. After an experiment, that is more than `rows`."""
    quality: Quality
    summary: Summary | None


def _config(model: str | type, settings: dict[str, Any]) -> RunConfig:
    config = RunConfig(model, _DATASET_NAME, settings=settings)
    _require_ours(config.model_class)
    return config


def _require_ours(model_class: type) -> None:
    if not issubclass(model_class, GraphRecommender):
        raise ValueError(
            f"a Recommender needs one of this package's models, not {model_class.__name__}"
        )


def fit_table(table: Table, model: str | type, settings: dict[str, Any], progress: bool) -> Fitted:
    if about_rows := sorted(settings.keys() & (ROW_KEYS - {"seed", *_SCORING})):
        raise ValueError(
            f"fit takes the whole table and cannot use {about_rows[0]}: filter it first"
        )
    scoring = {} if settings.keys() & _SCORING.keys() else _SCORING
    config = _config(model, scoring | settings)
    rows = InteractionDataset.from_codes(
        config,
        torch.from_numpy(table.users + 1),
        torch.from_numpy(table.items + 1),
        table.user_ids,
        table.item_ids,
        None if table.ratings is None else torch.from_numpy(table.ratings).float(),
    )
    train, valid = rows.with_validation() if config["eval_step"] else (rows, None)
    if valid and not scores_by_lists(config, valid):
        raise ValueError(f"fit reports top-k metrics, not {config['metrics']}")
    if not valid and "epochs" not in settings:
        config["epochs"] = _EPOCHS_WITHOUT_VALIDATION
    trainer = new_trainer(config, train)
    _, measured = trainer.fit(train, valid, verbose=False, saved=False, show_progress=progress)
    quality = {}
    if measured and valid:
        quality = {
            config["model"]: measured,
            "Popularity": _popularity_quality(config, train, valid),
        }
    return Fitted(trainer.model, trainer.rows, trainer.model.graph, quality, table.summary)


def _popularity_quality(
    config: RunConfig, train: InteractionDataset, valid: InteractionDataset
) -> dict[str, float]:
    evaluation = ListEvaluation(config, valid)
    counts = train.items.bincount(minlength=train.item_num).to(config["device"])
    _, items = rank_by_popularity(counts, evaluation.k, evaluation.seen, counts > 0)
    return {name: round(value, 4) for name, value in evaluation.score(items).items()}


def rank_by_popularity(
    counts: torch.Tensor, k: int, exclude: Csr, allowed: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    everyone = torch.ones(exclude.shape[0], 1, device=counts.device)
    return ItemIndex(counts.float()[:, None], allowed).search(everyone, k, exclude)


def save(fitted: Fitted, path: FilePath) -> None:
    model, rows, seen = fitted.model, fitted.rows, fitted.seen
    if not model.team.is_main:
        return
    description = {
        "model": type(model).__name__,
        "settings": {**model.settings.model_dump(), "seed": model.seed},
        "user_ids": rows.field2id_token[rows.uid_field][1:].tolist(),
        "item_ids": rows.field2id_token[rows.iid_field][1:].tolist(),
        "quality": fitted.quality,
        "summary": fitted.summary and asdict(fitted.summary),
    }
    tensors = {f"state.{name}": value for name, value in model.whole_state(rows).items()}
    tensors |= {"users": rows.users.int(), "items": rows.items.int()}
    if rows.ratings is not None:
        tensors["ratings"] = rows.ratings
    if seen.nnz > len(rows):
        tensors |= {"seen_users": seen.rows.int(), "seen_items": seen.indices.int()}
    write_model(path, description, tensors)


def _require_device_only(settings: dict[str, Any]) -> None:
    if other := sorted(settings.keys() - {"use_gpu", "gpu_id", "team"}):
        raise ValueError(f"a fitted model takes use_gpu and gpu_id, not {other[0]}")


def load(path: FilePath, settings: dict[str, Any]) -> Fitted:
    _require_device_only(settings)
    description, tensors = read_model(path)
    team = settings.get("team", SINGLE_PROCESS)
    team.require_same({"their model file": description["sha256"]})
    config = _config(
        description["model"], {**description["settings"], **settings, "restoring": True}
    )
    rows = InteractionDataset.from_codes(
        config,
        tensors["users"].long(),
        tensors["items"].long(),
        description["user_ids"],
        description["item_ids"],
        tensors.get("ratings"),
    )
    state = {name[6:]: value for name, value in tensors.items() if name.startswith("state.")}
    model = _restored(config, rows, state)
    seen = model.graph
    if "seen_users" in tensors:
        pairs = team.own_rows(tensors["seen_users"].long(), tensors["seen_items"].long())
        users, items = (ids.to(model.device) for ids in pairs)
        seen = Csr.from_pairs(team.local(users), items, seen.shape)
    summary = description["summary"] and Summary(**description["summary"])
    return Fitted(model, rows, seen, description["quality"], summary)


def from_checkpoint(
    path: FilePath, exclude_test_rows: bool, data_path: FilePath | None, settings: dict[str, Any]
) -> Fitted:
    _require_device_only(settings)
    checkpoint = load_checkpoint(path)
    config = checkpoint["config"]
    _require_ours(config.model_class)
    if settings:
        config.final_config_dict.update(settings)
        config["device"] = chosen_device(config)
    if data_path is not None:
        config["data_root"] = str(data_path)
    parts = create_dataset(config).build()
    model = _restored(config, parts[0], checkpoint["state_dict"])
    seen = graph_of(parts if exclude_test_rows else parts[:2], parts[0], model.device)
    measured = checkpoint.get("best_valid_result")
    return Fitted(model, parts[0], seen, {config["model"]: measured} if measured else {}, None)


def _restored(
    config: Any, rows: InteractionDataset, state: dict[str, torch.Tensor]
) -> GraphRecommender:
    model = config.model_class(config, rows).to(config["device"])
    model.load_state_dict(state)
    return model.eval()
