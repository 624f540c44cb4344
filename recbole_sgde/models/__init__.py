"""One file for each model."""

from .base import FactorRecommender, GraphRecommender
from .csgde import CSGDE
from .gcne import GCNE
from .gde import GDE
from .rsgde import RSGDE
from .sgde import SGDE

MODELS = (SGDE, RSGDE, CSGDE, GDE, GCNE)

__all__ = ["CSGDE", "GCNE", "GDE", "MODELS", "RSGDE", "SGDE", "FactorRecommender", "GraphRecommender"]
