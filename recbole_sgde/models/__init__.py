"""One file for each model."""

from .autosgde import AutoSGDE
from .base import FactorRecommender, GraphRecommender
from .csgde import CSGDE
from .gcne import GCNE
from .gde import GDE
from .rsgde import RSGDE
from .sgde import SGDE

MODELS = (SGDE, RSGDE, CSGDE, GDE, GCNE, AutoSGDE)

__all__ = [
    "CSGDE",
    "GCNE",
    "GDE",
    "MODELS",
    "RSGDE",
    "SGDE",
    "AutoSGDE",
    "FactorRecommender",
    "GraphRecommender",
]
