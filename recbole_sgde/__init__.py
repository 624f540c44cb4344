"""Spectral graph recommenders for RecBole. Importing this package registers them."""

from .core.ranking import top_k
from .core.svd import truncated_svd
from .models import CSGDE, GCNE, GDE, RSGDE, SGDE
from .plugin import install
from .plugin.registry import register

__version__ = "0.1.0"
__all__ = ["CSGDE", "GCNE", "GDE", "RSGDE", "SGDE", "register", "top_k", "truncated_svd"]

install()
