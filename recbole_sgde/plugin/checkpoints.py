"""RecBole's checkpoints: written whole, with the origin of their rows, and opened on those rows."""

import sys
from logging import getLogger
from pathlib import Path
from typing import Any

import recbole.data.dataset
import torch
import wrapt
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.data.dataloader import AbstractDataLoader
from recbole.data.dataset import Dataset
from recbole.model.abstract_recommender import AbstractRecommender
from recbole.utils import init_logger, init_seed

from ..data.files import FilePath, replacing
from ..models.base import GraphRecommender
from . import migrations
from .dataset import InteractionDataset, Origin, origins

Checkpoint = dict[str, Any]
_LOADING_MODULES = (
    "trainer.trainer",
    *(f"model.general_recommender.{name}" for name in ("neumf", "ract", "convncf", "nais")),
    "model.context_aware_recommender.kd_dagfm",
    "model.sequential_recommender.s3rec",
)


def save_checkpoint(checkpoint: Checkpoint, file: FilePath, **options: Any) -> None:
    """Write a checkpoint atomically, adding the origin of its rows if our dataset loaded them."""
    if isinstance(config := checkpoint.get("config"), Config) and config in origins:
        checkpoint = {"origin": origins[config], **checkpoint}
    with replacing(file) as draft, draft.open("wb") as stream:
        torch.save(checkpoint, stream, **options)


def load_checkpoint(file: FilePath, map_location: object = None, **_: object) -> Checkpoint:
    """Open a checkpoint, which is a pickle. What was saved on an absent GPU comes to the CPU."""
    checkpoint = torch.load(file, map_location or _to_cpu_if_absent, weights_only=False)  # type: ignore[arg-type]
    config = checkpoint.get("config") if isinstance(checkpoint, dict) else None
    if isinstance(config, Config) and _is_absent(config["device"]):
        config["device"] = torch.device("cpu")
    return checkpoint


def _is_absent(device: torch.device) -> bool:
    return device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()


def _to_cpu_if_absent(storage: object, location: str) -> object:
    return storage if _is_absent(torch.device(location)) else None


def require_same_rows(checkpoint: Checkpoint, own: Origin | None) -> None:
    """Raise unless a checkpoint was trained on the rows of `own`, as far as that can be told."""
    saved = checkpoint.get("origin")
    if own is None or migrations.is_older(checkpoint):
        return
    if saved is None and own["merged"]:
        raise ValueError(
            f"the checkpoint was trained with {own['merged']} repeated rows, which are merged "
            "here, so its split differs: load_data_and_model gives its own rows"
        )
    if saved is not None and (saved["data"], saved["train"]) != (own["data"], own["train"]):
        raise ValueError("the checkpoint was trained on other data, or another split or seed")


def dataset_of(checkpoint: Checkpoint, data_path: FilePath | None = None) -> Dataset:
    """Load a checkpoint's dataset as it was loaded for training, from `data_path` if given."""
    config, saved = checkpoint["config"], checkpoint.get("origin")
    if data_path is not None:
        config["data_path"] = str(Path(data_path, config["dataset"]))
    elif saved and Path(saved["folder"]).is_dir():
        config["data_path"] = saved["folder"]
    if migrations.is_older(checkpoint):
        return migrations.OlderDataset(config)
    attached = getattr(recbole.data.dataset, config["model"] + "Dataset", None)
    if saved is None:
        return Dataset(config) if attached is InteractionDataset else create_dataset(config)
    dataset = create_dataset(config)
    if dataset.viewed.fingerprint != saved["data"]:
        raise ValueError(f"{config['dataset']} has changed since the checkpoint was trained")
    return dataset


def model_of(checkpoint: Checkpoint, train: Dataset) -> AbstractRecommender:
    """Return a checkpoint's model, given its training part."""
    config = checkpoint["config"]
    require_same_rows(checkpoint, origins.get(config))
    if issubclass(config.model_class, GraphRecommender):
        model = config.model_class.build(config, train, checkpoint["state_dict"])
    else:
        model = config.model_class(config, train).to(config["device"])
        model.load_state_dict(checkpoint["state_dict"])
    model.load_other_parameter(checkpoint.get("other_parameter"))
    return model


def load_data_and_model(
    model_file: FilePath,
) -> tuple[Config, AbstractRecommender, Dataset, *tuple[AbstractDataLoader, ...]]:
    """Do what RecBole's function of this name does, on the checkpoint's own rows."""
    checkpoint = load_checkpoint(model_file)
    config = checkpoint["config"]
    init_seed(config["seed"], config["reproducibility"])
    init_logger(config)
    getLogger().info(config)
    dataset = dataset_of(checkpoint)
    getLogger().info(dataset)
    loaders = data_preparation(config, dataset)
    init_seed(config["seed"], config["reproducibility"])
    return config, model_of(checkpoint, loaders[0]._dataset), dataset, *loaders


class _TorchForCheckpoints:
    """The name `torch` in one RecBole module. For everyone else, safe loading stays on."""

    load, save = staticmethod(load_checkpoint), staticmethod(save_checkpoint)

    def __getattr__(self, name: str) -> object:
        return getattr(torch, name)


def attach_checkpoints() -> None:
    """Make RecBole's own calls use the functions above: since 2.6, torch refuses its pickles."""
    for name in _LOADING_MODULES:
        wrapt.register_post_import_hook(
            lambda module: setattr(module, "torch", _TorchForCheckpoints()), f"recbole.{name}"
        )
    # The function itself changes, because a program may have imported it already.
    stock = sys.modules["recbole.quick_start"].load_data_and_model
    stock.__code__ = (lambda model_file, *, load: load(model_file)).__code__
    stock.__kwdefaults__ = {"load": load_data_and_model}
