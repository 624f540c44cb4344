"""Spectral graph recommenders for RecBole.

Importing this package loads neither RecBole nor torch. The models are registered, and RecBole is
repaired, as soon as RecBole is imported, whether that happens before or after.
"""

from importlib import import_module
from typing import TYPE_CHECKING

import wrapt

if TYPE_CHECKING:
    from .experiments.compare import compare
    from .experiments.tune import tune
    from .linalg.ranking import top_k
    from .linalg.svd import truncated_svd
    from .models.autosgde import AutoSGDE
    from .models.csgde import CSGDE
    from .models.gcne import GCNE
    from .models.gde import GDE
    from .models.rsgde import RSGDE
    from .models.sgde import SGDE
    from .plugin.registry import register
    from .serving.recommender import Recommender

__version__ = "0.2.0"
__all__ = [
    "CSGDE",
    "GCNE",
    "GDE",
    "RSGDE",
    "SGDE",
    "AutoSGDE",
    "Recommender",
    "compare",
    "register",
    "top_k",
    "truncated_svd",
    "tune",
]
_MODULES = {
    "Recommender": "serving.recommender",
    "compare": "experiments.compare",
    "register": "plugin.registry",
    "top_k": "linalg.ranking",
    "truncated_svd": "linalg.svd",
    "tune": "experiments.tune",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = _MODULES.get(name, f"models.{name.lower()}")
    return getattr(import_module(f"{__name__}.{module}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]


wrapt.register_post_import_hook(lambda _: import_module(f"{__name__}.plugin"), "recbole")
