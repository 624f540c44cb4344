"""How well a fit does on held-out rows, beside popularity, with how sure that is."""

import math

import scipy.special
from recbole.config import Config
from torch import Tensor

from ..data.feedback import counted_rows
from ..data.interactions import Interactions
from ..plugin.metrics import ListMetrics, Metrics, rounded
from ..progress import stage
from ..scorers.base import Scorer
from ..scorers.popularity import (
    popular_where,
    popularity,
    rank_by_popularity,
    rank_own_items,
    recent_popularity,
)
from ..serving.saved import Quality

_OWN_HALF_LIFE = 0.2


def measure_quality(
    config: Config, name: str, scorer: Scorer, known: Interactions, held_out: Interactions
) -> Quality:
    """Return the metrics of a scorer's lists, as `Recommender` gives them, and of baselines.

    Args:
        config: Gives the metrics and the device.
        name: The scorer's key in the result.
        scorer: It was fitted without the held-out rows.
        known: The rows before them.
        held_out: In the same codes. Users without a known row are reported apart.
    """
    metrics = ListMetrics(config, known, held_out, "returning")
    if not metrics.n_users:
        return {}
    counted = counted_rows(known, config["repeatable"])
    baselines = {"Popularity": popularity(counted).to(config["device"])}
    if known.times is not None:
        baselines["Recent popularity"] = recent_popularity(counted).to(config["device"])
    *_, trending = baselines.values()

    stage("Measuring quality", len(metrics.users))
    ranked = scorer.rank(metrics.users, metrics.k, metrics.seen)
    uncovered = ~scorer.coverage()[0][metrics.users]
    lists = {name: popular_where(uncovered, ranked, trending, metrics.seen, None)[1]}
    for baseline, counts in baselines.items():
        lists[baseline] = rank_by_popularity(counts, metrics.k, metrics.seen, None)[1]
    if config["repeatable"]:
        own = counted.shard(metrics.group.rank, metrics.group.size)
        half_life = math.inf if known.times is None else _OWN_HALF_LIFE
        lists["Own items"] = rank_own_items(own, metrics.users, metrics.k, half_life)[1]
    quality = {key: _with_interval(config, metrics, items) for key, items in lists.items()}
    of_new_users = new_user_metrics(config, known, held_out, trending)
    quality[name] |= {f"new_{key}": value for key, value in of_new_users.items()}
    return quality


def new_user_metrics(
    config: Config, known: Interactions, held_out: Interactions, trending: Tensor
) -> Metrics:
    """Return the metrics of trending items for held-out users without a history, if any."""
    metrics = ListMetrics(config, known, held_out, "new")
    if not metrics.n_users:
        return {}
    _, items = rank_by_popularity(trending.to(config["device"]), metrics.k, metrics.seen, None)
    return {**rounded(config, metrics.score(items)), "users": metrics.n_users}


def _with_interval(config: Config, metrics: ListMetrics, items: Tensor) -> Metrics:
    """Return the metrics, with a 95% t-interval over users for the one that validates."""
    result, main = metrics.score(items), config["valid_metric"].lower()
    values = metrics.per_user(main)
    if values is not None:
        n, margin = len(values), 1.0
        if n > 1:
            margin = scipy.special.stdtrit(n - 1, 0.975) * values.std(ddof=1) / math.sqrt(n)
        result[f"{main}_low"] = max(0.0, result[main] - margin)
        result[f"{main}_high"] = min(1.0, result[main] + margin)
    return {**rounded(config, result), "users": metrics.n_users}
