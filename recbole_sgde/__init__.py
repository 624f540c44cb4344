"""Spectral graph recommenders for RecBole. Importing this package registers them."""

from .core.ranking import top_k
from .core.svd import truncated_svd
from .experiments.compare import compare
from .experiments.tune import tune
from .models import CSGDE, GCNE, GDE, RSGDE, SGDE, AutoSGDE
from .plugin import install
from .plugin.registry import register
from .recommender import Recommender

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

install()
