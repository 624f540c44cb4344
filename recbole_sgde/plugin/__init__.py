"""Everything that touches RecBole's internals. Importing it attaches the plugin."""

from .checkpoints import attach_checkpoints
from .config import attach_to_config
from .loaders import attach_loaders
from .metrics import attach_metrics
from .migrations import attach_migrations
from .registry import attach_models
from .repairs import repair_recbole
from .trainer import attach_to_trainer

repair_recbole()
attach_checkpoints()
attach_migrations()
attach_to_config()
attach_to_trainer()
attach_loaders()
attach_metrics()
attach_models()
