"""Spectral graph recommenders for RecBole. Importing this package registers them."""

from .experiments.compare import compare
from .experiments.tune import tune
from .linalg.ranking import top_k
from .linalg.svd import truncated_svd
from .models import CSGDE, GCNE, GDE, RSGDE, SGDE, AutoSGDE
from .plugin import install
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

install()
