"""Which runs are left as RecBole would run them."""

from recbole.config import Config

from ..models.base import GraphRecommender


class OwnConfig(Config):
    """The configuration of one of our commands or functions."""


def is_stock_run(config: Config) -> bool:
    """Return whether a run uses no model, command or protocol of ours.

    Such a run keeps RecBole's settings, random draws, training loop, logs and checkpoints.
    """
    ours = isinstance(config, OwnConfig) or issubclass(config.model_class, GraphRecommender)
    return not (ours or config["protocol"] not in (None, "none"))
