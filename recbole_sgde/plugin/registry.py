"""Make RecBole find our models, and give its general recommenders our dataset and trainer."""

import functools
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from typing import TypeVar

import recbole.data.dataset
import recbole.trainer
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import get_model

from ..errors import UnknownName
from ..models.autosgde import AutoSGDE
from ..models.base import GraphRecommender
from ..models.csgde import CSGDE
from ..models.gcne import GCNE
from ..models.gde import GDE
from ..models.rsgde import RSGDE
from ..models.sgde import SGDE
from .dataset import InteractionDataset
from .trainer import trainer_over

M = TypeVar("M", bound=type)

MODELS = (SGDE, RSGDE, CSGDE, GDE, GCNE, AutoSGDE)
_GENERAL = "recbole.model.general_recommender."
_registered: dict[str, type] = {}


def register(model_class: M) -> M:
    """Let RecBole and our commands find a `GeneralRecommender` by name. Works as a decorator.

    Args:
        model_class: Its name must not be that of one of RecBole's models.

    Returns:
        The same class.
    """
    name = model_class.__name__
    if not issubclass(model_class, GeneralRecommender):
        raise TypeError(f"{name} is not a GeneralRecommender")
    if name.lower() in map(str.lower, recbole_models()):
        raise ValueError(f"RecBole already has a model named {name}")
    module = module_from_spec(ModuleSpec(_GENERAL + name.lower(), loader=None))
    setattr(module, name, model_class)
    sys.modules[module.__name__] = module
    _registered[name] = model_class
    _attach(name)
    return model_class


def adopt(model_class: type, always: bool = False) -> bool:
    """Return whether a model runs on our dataset and trainer; if so, set it up."""
    name = model_class.__name__
    if model_class.__module__.startswith(_GENERAL):
        _attach(name)
        return True
    wanted = always or issubclass(model_class, GraphRecommender)
    if (
        wanted
        and issubclass(model_class, GeneralRecommender)
        and _registered.get(name) is not model_class
    ):
        register(model_class)
    return _registered.get(name) is model_class


def model_names() -> list[str]:
    """Return the names of all models."""
    return [*_registered, *recbole_models()]


@functools.cache
def recbole_models() -> list[str]:
    """Return the names of RecBole's own models, read without importing them."""
    folder = Path(recbole.__file__).parent / "properties" / "model"
    return [*(file.stem for file in folder.glob("*.yaml")), "Random"]


def find_model(name: str) -> type:
    """Return the class of a registered model, or of one of RecBole's."""
    try:
        return _registered.get(name) or get_model(name)
    except (ImportError, AttributeError, ValueError):
        if name in recbole_models():
            raise
        # RecBole answers a mistyped name with an import error from an unrelated package.
        raise UnknownName("model", name, model_names()) from None


def attach_models() -> None:
    """Register our models, and set up RecBole's before any is asked for: a reload never asks."""
    for model in MODELS:
        register(model)
    folder = Path(recbole.__file__).parent / "model" / "general_recommender"
    for name in recbole_models():
        if (folder / f"{name.lower()}.py").exists():
            _attach(name)


def _attach(name: str) -> None:
    """Give a model our dataset and trainer, unless the user has attached their own."""
    vars(recbole.data.dataset).setdefault(name + "Dataset", InteractionDataset)
    trainer = getattr(recbole.trainer, name + "Trainer", recbole.trainer.Trainer)
    if trainer.__module__ == "recbole.trainer.trainer":
        setattr(recbole.trainer, name + "Trainer", trainer_over(trainer))
