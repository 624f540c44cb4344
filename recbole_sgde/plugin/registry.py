"""Make RecBole find our models, and give its general recommenders our dataset and trainer."""

import functools
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any, TypeVar

import recbole.data.dataset
import recbole.trainer
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import get_model

from ..models import GraphRecommender
from .checks import unknown
from .dataset import InteractionDataset
from .trainer import trainer_over

M = TypeVar("M", bound=type)

_GENERAL = "recbole.model.general_recommender."
_registered: dict[str, type] = {}


def register(model_class: M) -> M:
    """Let RecBole and our commands find a `GeneralRecommender` by name. Works as a decorator."""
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
    """Whether a model runs on our dataset and trainer; if so, make sure that it is set up."""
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
    return [*_registered, *recbole_models()]


@functools.cache
def recbole_models() -> list[str]:
    """The names of RecBole's own models, read without importing them."""
    folder = Path(recbole.__file__).parent / "properties" / "model"
    return [*(file.stem for file in folder.glob("*.yaml")), "Random"]


def find_model(name: str) -> Any:
    """RecBole answers a mistyped name with an import error from an unrelated package."""
    if name in _registered:
        return _registered[name]
    if name in recbole_models() or _GENERAL + name.lower() in sys.modules:
        try:
            return get_model(name)
        except AttributeError:  # the wrong letter case
            pass
    raise unknown("model", name, model_names())


def _attach(name: str) -> None:
    """A dataset or trainer that the user has attached for this model stays."""
    vars(recbole.data.dataset).setdefault(name + "Dataset", InteractionDataset)
    trainer = getattr(recbole.trainer, name + "Trainer", recbole.trainer.Trainer)
    if trainer.__module__ == "recbole.trainer.trainer":
        setattr(recbole.trainer, name + "Trainer", trainer_over(trainer))
