"""The metrics of top-K lists, by RecBole's own metric classes, summed over the processes."""

import inspect
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
import torch
from recbole.config import Config
from recbole.evaluator import Evaluator
from recbole.evaluator.base_metric import TopkMetric
from recbole.evaluator.collector import DataStruct
from recbole.evaluator.register import metric_information, metric_types, metrics_dict
from torch import Tensor
from torch.nn.functional import pad

from ..data.feedback import hidden_rows
from ..data.interactions import Interactions
from ..distributed.group import current_group
from .repairs import data_struct
from .stock import is_stock_run

Metrics = dict[str, float]
_FROM_LISTS = {"rec.topk", "rec.items", "data.num_items", "data.count_items"}
_LOOP_OVER_USERS = {"map", "mrr", "ndcg"}


class CappedRecall(TopkMetric):
    """Hits in the top k, over the most that there could be: min(k, the user's test items)."""

    def calculate_metric(self, dataobject: DataStruct) -> Metrics:
        return self.topk_result("cappedrecall", self.metric_info(*self.used_info(dataobject)))

    def metric_info(self, pos_index: np.ndarray, pos_len: np.ndarray) -> np.ndarray:
        ranks = np.arange(1, pos_index.shape[1] + 1)
        return pos_index.cumsum(axis=1) / np.minimum(pos_len[:, None], ranks)


def attach_metrics() -> None:
    """Add `CappedRecall` to RecBole's metrics."""
    metrics_dict["cappedrecall"] = CappedRecall
    metric_information["cappedrecall"] = CappedRecall.metric_need
    metric_types["cappedrecall"] = CappedRecall.metric_type


def precise_evaluator(config: Config) -> Evaluator:
    """Return an evaluator that keeps every digit, so that early stopping sees all progress."""
    digits = {"tail_ratio": config["tail_ratio"], "metric_decimal_place": 15}
    return Evaluator(config if is_stock_run(config) else config.final_config_dict | digits)


def rounded(config: Config, result: Metrics) -> Metrics:
    """Return a result of `precise_evaluator` as it is shown."""
    if is_stock_run(config):
        return result
    return {name: round(float(v), config["metric_decimal_place"]) for name, v in result.items()}


def needs_only_lists(config: Config) -> bool:
    """Return whether top-K lists are enough for all the metrics."""
    return _needs(config) <= _FROM_LISTS


def _needs(config: Config) -> set[str]:
    return {need for metric in config["metrics"] for need in metric_information[metric.lower()]}


class ListMetrics:
    """Scores a list for each of `users` against held-out rows.

    Args:
        config: Gives the metrics, `topk`, `repeatable` and the device.
        known: The rows before the held-out ones.
        held_out: In the same codes. It may add users and items to them.
        whom: All users with held-out rows, or only those with or without a known row.

    Attributes:
        users: (n,) codes, among this process's users.
        seen, relevant: (n, items) matrices of the items to leave out and to find.
        items, hits: (n, k), of the lists that were scored last.
    """

    def __init__(
        self,
        config: Config,
        known: Interactions,
        held_out: Interactions,
        whom: Literal["all", "returning", "new"] = "all",
    ) -> None:
        self.config, self.group, self.k = config, current_group(), max(config["topk"])
        self.n_items, self.counted, self.whom = known.shape[1], known.items, whom
        self.knowable = (
            known.described_items().index_fill_(0, known.items, True).to(config["device"])
        )
        known, held_out = (
            rows.shard(self.group.rank, self.group.size)
            for rows in (replace(known, user_ids=held_out.user_ids), held_out)
        )
        seen = hidden_rows(known, config["repeatable"]).to_csr(config["device"])
        relevant = held_out.to_csr(config["device"])
        is_scored = relevant.lengths > 0
        if whom != "all":
            has_rows = known.users.bincount(minlength=len(is_scored)).to(config["device"]) > 0
            is_scored &= has_rows == (whom == "returning")
        self.users = is_scored.nonzero().squeeze(1)
        self.n_users = sum(self.group.all_gather_object(len(self.users)))
        self.relevant, self.seen = relevant[self.users], seen[self.users]
        self.items = self.hits = torch.empty(0)

    def score(self, items: Tensor) -> Metrics:
        """Return the metrics of (n, k) lists, which may be short or end in -1."""
        self.items = pad(items, (0, self.k - items.shape[1])).clamp(min=0)  # 0 is padding
        rows = torch.arange(len(items), device=items.device)[:, None]
        self.hits = self.relevant.contains(rows, self.items)
        if self.whom != "all":  # an item that no model could know is a miss, even if listed
            self.hits &= self.knowable[self.items]
        outcomes = torch.cat([self.hits.int(), self.relevant.lengths.int()[:, None]], dim=1).cpu()
        entries: dict[str, object] = {}
        if "rec.items" in _needs(self.config):  # coverage is no mean, so all lists must meet
            outcomes = torch.cat(self.group.all_gather_object(outcomes))
            counts = self.counted.bincount().tolist()
            entries = {
                "rec.items": torch.cat(self.group.all_gather_object(self.items.cpu())),
                "data.num_items": self.n_items,
                "data.count_items": {i: counts[i] for i in pd.unique(self.counted.numpy())},
            }
        own = _evaluate(self.config, outcomes, entries) if len(outcomes) else {}
        shares = [part for part in self.group.all_gather_object((len(outcomes), own)) if part[0]]
        total = sum(count for count, _ in shares)
        means = shares[0][1]
        means.update({name: sum(n / total * part[name] for n, part in shares) for name in means})
        return means

    def per_user(self, metric: str) -> np.ndarray | None:
        """Return all processes' users' values of a metric such as ndcg@10, if it is their mean."""
        name, _, k = metric.partition("@")
        if metric_information[name] != ["rec.topk"]:
            return None
        measure = precise_evaluator(self.config).metric_class[name].metric_info
        arguments = [
            torch.cat(self.group.all_gather_object(part.cpu())).numpy()
            for part in (self.hits, self.relevant.lengths)
        ]
        return measure(*arguments[: len(inspect.signature(measure).parameters)])[:, int(k) - 1]


def _evaluate(config: Config, outcomes: Tensor, entries: dict[str, object]) -> Metrics:
    # Some of RecBole's metrics loop over users in Python, so they see each outcome only once.
    evaluator, array = precise_evaluator(config), outcomes.numpy()
    keys = pd.DataFrame(np.packbits(array[:, :-1], axis=1)).assign(relevant=array[:, -1])
    kinds = keys.groupby(list(keys), sort=False).ngroup().to_numpy()
    examples = np.unique(kinds, return_index=True)[1]
    for name in _LOOP_OVER_USERS & evaluator.metric_class.keys():
        metric = evaluator.metric_class[name]
        metric.metric_info = lambda *arrays, for_each=metric.metric_info: for_each(
            *(array[examples] for array in arrays)
        )[kinds]
    return evaluator.evaluate(data_struct(entries | {"rec.topk": outcomes}))
