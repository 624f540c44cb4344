"""Everything that touches RecBole's internals."""

from recbole.evaluator import register as metric_tables

from ..models import MODELS
from .config import attach_to_config
from .launch import attach_to_nproc
from .loaders import attach_loaders
from .metrics import CappedRecall
from .registry import register
from .repairs import repair_recbole


def install() -> None:
    """Repair RecBole, and register our models, property files, loaders and metric."""
    repair_recbole()
    attach_to_config()
    attach_loaders()
    attach_to_nproc()
    metric_tables.metrics_dict["cappedrecall"] = CappedRecall
    metric_tables.metric_information["cappedrecall"] = CappedRecall.metric_need
    metric_tables.metric_types["cappedrecall"] = CappedRecall.metric_type
    for model in MODELS:
        register(model)
