"""Top-K lists for one part of a split, scored by RecBole's own metric classes."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.config import Config
from recbole.data.interaction import Interaction
from recbole.evaluator import Evaluator
from recbole.evaluator.register import metric_information, metrics_dict
from torch import Tensor
from torch.nn.functional import pad

from ..distributed.group import SINGLE_PROCESS
from ..linalg.dense import chunk_size
from ..linalg.sampling import UnseenItems
from ..linalg.selection import best_columns
from ..linalg.sparse import Csr
from ..models import GraphRecommender
from .dataset import InteractionDataset
from .loaders import graph_of
from .repairs import data_struct

# RecBole's models that a test shows to score many users at once as they score one.
SCORE_IN_BULK = {"BPR", "EASE", "ItemKNN", "LightGCN", "NGCF", "Pop", "SGL"}
_FROM_LISTS = {"rec.topk", "rec.items", "data.num_items", "data.count_items"}
_LOOP_OVER_USERS = {"map", "mrr", "ndcg"}
_SCORES_AT_ONCE = 1 << 21


def unrounded(config: Config) -> dict[str, Any]:
    """Settings for metric classes that keep every digit, so that early stopping sees progress."""
    return {
        **config.final_config_dict,
        "tail_ratio": config["tail_ratio"],
        "metric_decimal_place": 15,
    }


def scores_by_lists(config: Config, part: Any) -> bool:
    """Whether `ListEvaluation` serves this part. Anything else is left to RecBole's evaluator."""
    return isinstance(part, InteractionDataset) and mode_suits_lists(config, _mode(config, part))


def mode_suits_lists(config: Config, mode: str) -> bool:
    sampled = config["protocol"] == "gcne-paper" and mode.startswith("uni")
    return (mode == "full" or sampled) and _needs(config) <= _FROM_LISTS


def _mode(config: Config, part: InteractionDataset) -> str:
    return config["eval_args"]["mode"]["valid" if len(part.earlier) == 1 else "test"]


def _needs(config: Config) -> set[str]:
    return {need for metric in config["metrics"] for need in metric_information[metric.lower()]}


class ListEvaluation:
    """Holds what does not change between epochs. In a team, each process ranks its own users."""

    def __init__(self, config: Config, part: InteractionDataset) -> None:
        self.config, self.part, self.team = config, part, config["team"] or SINGLE_PROCESS
        self.k, device = max(config["topk"]), config["device"]
        relevant = graph_of([part], part, device, self.team)
        seen = graph_of(() if config["repeatable"] else part.earlier, part, device, self.team)
        rows = relevant.lengths.nonzero().squeeze(1)
        self.users = torch.arange(part.user_num, device=device)[self.team.share][rows]
        self.relevant, self.seen = relevant[rows], seen[rows]
        self.items = self.hits = torch.empty(0)

    @torch.no_grad()
    def run(self, model: Any, score_all: Callable[[Interaction], Tensor]) -> dict[str, float]:
        """Unrounded metrics. `score_all` gives the dense scores of a model that cannot rank."""
        if _mode(self.config, self.part) != "full":
            items = self._rank_candidates(model)
        elif _ranks_itself(model):
            items = model.rank(self.users, self.k, self.seen)[1]
        else:
            items = self._rank_densely(model, score_all)
        return self.score(items)

    def score(self, items: Tensor) -> dict[str, float]:
        """Unrounded metrics of a list for each of `users`."""
        self.items = pad(items, (0, self.k - items.shape[1])).clamp(min=0)  # 0 is padding
        rows = torch.arange(len(items), device=items.device)[:, None]
        self.hits = self.relevant.contains(rows, self.items)
        return self._metrics()

    def per_user(self, metric: str) -> np.ndarray | None:
        """Each user's value of a metric such as ndcg@10, if it is a mean over users."""
        name, _, k = metric.partition("@")
        if metric_information[name] != ["rec.topk"]:
            return None
        measure = metrics_dict[name](unrounded(self.config)).metric_info
        arguments = (self.hits.cpu().numpy(), self.relevant.lengths.cpu().numpy())
        return measure(*arguments[: len(inspect.signature(measure).parameters)])[:, int(k) - 1]

    def _metrics(self) -> dict[str, float]:
        outcome = torch.cat([self.hits.int(), self.relevant.lengths.int()[:, None]], dim=1).cpu()
        entries: dict[str, Any] = {"rec.topk": outcome}
        if "rec.items" in _needs(self.config):  # coverage is no mean, so all lists must meet
            counts = self._training_counts()
            entries = {
                "rec.topk": torch.cat(self.team.all_gather_object(outcome)),
                "rec.items": torch.cat(self.team.all_gather_object(self.items.cpu())),
                "data.num_items": self.part.item_num,
                "data.count_items": {item: count for item, count in counts if count},
            }
        n_users = len(entries["rec.topk"])
        own = _evaluate(self.config, entries) if n_users else {}
        shares = [share for share in self.team.all_gather_object((n_users, own)) if share[0]]
        total = sum(count for count, _ in shares)
        return {
            name: sum(count / total * float(means[name]) for count, means in shares)
            for name in shares[0][1]
        }

    def _training_counts(self) -> list[tuple[int, int]]:
        train, *later = self.part.earlier
        items = torch.cat([train.items, *(p.items for p in later if p.drawn_from_training)])
        counts = items.bincount()
        return [(item, int(counts[item])) for item in dict.fromkeys(items.tolist())]

    def _rank_densely(self, model: Any, score_all: Callable[[Interaction], Tensor]) -> Tensor:
        bulk = _scores_in_bulk(model)
        at_once = chunk_size(_SCORES_AT_ONCE, self.users.device) if bulk else 0
        step = max(1, max(at_once, self.config["eval_batch_size"]) // self.part.item_num)
        lists = [self.users.new_zeros(0, min(self.k, self.part.item_num))]
        for at in range(0, len(self.users), step):
            users = Interaction({self.part.uid_field: self.users[at : at + step].cpu()})
            scores = _checked(score_all(self.part.join(users)).to(self.users.device))
            seen = self.seen.row_range(at, at + step)
            scores[seen.rows, seen.indices] = -torch.inf
            values, columns = best_columns(scores, self.k)
            lists.append(columns.masked_fill(values == -torch.inf, 0))
        return torch.cat(lists)

    @cached_property
    def candidates(self) -> Tensor:
        """Each user's fixed negatives, then their held-out item: last, so that it loses ties."""
        if (self.relevant.lengths > 1).any():
            raise ValueError("gcne-paper scores one held-out item a user, but this split has more")
        part = self.part
        generator = torch.Generator().manual_seed(self.config["seed"] + len(part.earlier))
        known: Csr = graph_of([*part.earlier, part], part)
        users = part.users.unique()
        count = int(_mode(self.config, part).removeprefix("uni"))
        negatives = UnseenItems(known).draw_distinct(users, count, generator)[self.team.owns(users)]
        return torch.cat([negatives.to(self.users.device), self.relevant.indices[:, None]], dim=1)

    def _rank_candidates(self, model: Any) -> Tensor:
        part, candidates = self.part, self.candidates
        bulk = _scores_in_bulk(model)
        step = max(1, max(bulk << 16, self.config["eval_batch_size"]) // candidates.shape[1])
        lists = []
        for users, items in zip(self.users.split(step), candidates.split(step), strict=True):
            pairs = {
                part.uid_field: users.repeat_interleave(items.shape[1]),
                part.iid_field: items.flatten(),
            }
            batch = part.join(Interaction(pairs).cpu()).to(users.device)
            scores = _checked(model.predict(batch).to(users.device).view(items.shape))
            order = scores.masked_fill(items == 0, -torch.inf).argsort(descending=True, stable=True)
            lists.append(items.gather(1, order[:, : self.k]))
        return torch.cat(lists)


def _evaluate(config: Config, entries: dict[str, Any]) -> dict[str, float]:
    """Some of RecBole's metrics loop over users in Python, so show them each outcome only once."""
    evaluator, outcomes = Evaluator(unrounded(config)), entries["rec.topk"].numpy()
    keys = pd.DataFrame(np.packbits(outcomes[:, :-1], axis=1)).assign(relevant=outcomes[:, -1])
    kinds = keys.groupby(list(keys), sort=False).ngroup().to_numpy()
    examples = np.unique(kinds, return_index=True)[1]
    for name in _LOOP_OVER_USERS & evaluator.metric_class.keys():
        metric = evaluator.metric_class[name]
        metric.metric_info = lambda *arrays, for_each=metric.metric_info: for_each(
            *(array[examples] for array in arrays)
        )[kinds]
    return evaluator.evaluate(data_struct(entries))


def _scores_in_bulk(model: Any) -> bool:
    return type(model).__name__ in SCORE_IN_BULK or isinstance(model, GraphRecommender)


def _ranks_itself(model: Any) -> bool:
    """A subclass that changes the scores but not the ranking is ranked by its scores."""
    for ancestor in type(model).__mro__:
        if "rank" in vars(ancestor) or "rank_histories" in vars(ancestor):
            return isinstance(model, GraphRecommender)
        if "full_sort_predict" in vars(ancestor):
            break
    return False


def _checked(scores: Tensor) -> Tensor:
    if scores.numel() and scores.max().isnan():
        raise ValueError("the model gives NaN scores, which would rank first")
    return scores
