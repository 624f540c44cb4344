"""Any model's top-K lists for one part of a split."""

from collections.abc import Callable
from functools import cached_property

import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import GeneralRecommender
from torch import Tensor

from ..data.splitting import TIME_PROTOCOLS
from ..linalg.dense import chunk_size
from ..linalg.sampling import UnseenItems
from ..linalg.selection import best_columns
from ..models.base import GraphRecommender
from .dataset import InteractionDataset, split_seed
from .loaders import rows_of
from .metrics import ListMetrics, Metrics, needs_only_lists

# RecBole's models that a test shows to score many users at once as they score one.
SCORE_IN_BULK = {"BPR", "EASE", "ItemKNN", "LightGCN", "NGCF", "Pop", "SGL"}
_SCORES_AT_ONCE = 1 << 21
ScoreAll = Callable[[Interaction], Tensor]


def scores_by_lists(config: Config, part: Dataset) -> bool:
    """Return whether `ListEvaluation` serves a part. Anything else is left to RecBole."""
    is_ours = bool(getattr(part, "earlier", ())) and config["single_spec"]
    return is_ours and mode_suits_lists(config, _mode(config, part))


def mode_suits_lists(config: Config, mode: str) -> bool:
    """Return whether `ListEvaluation` serves one of RecBole's evaluation modes."""
    sampled = config["protocol"] == "gcne-paper" and mode.startswith("uni")
    return (mode == "full" or sampled) and needs_only_lists(config)


def _mode(config: Config, part: InteractionDataset) -> str:
    return config["eval_args"]["mode"]["valid" if len(part.earlier) == 1 else "test"]


class ListEvaluation(ListMetrics):
    """Ranks and scores a part's users, and keeps what does not change between epochs."""

    def __init__(self, config: Config, part: InteractionDataset) -> None:
        whom = "returning" if config["protocol"] in TIME_PROTOCOLS else "all"
        super().__init__(config, rows_of(part.earlier), part.held_out, whom)  # type: ignore[arg-type]
        self.part = part
        self.counted = (part.earlier[-1].drawn_from or part.earlier[0]).rows.items

    @torch.no_grad()
    def run(self, model: GeneralRecommender, score_all: ScoreAll) -> Metrics:
        """Return the metrics. `score_all` gives the dense scores of a model without a Scorer."""
        if _mode(self.config, self.part) != "full":
            return self.score(self._rank_candidates(model))
        if isinstance(model, GraphRecommender) and model.scorer_agrees():
            return self.score(model.scorer.rank(self.users, self.k, self.seen)[1])
        return self.score(self._rank_densely(model, score_all))

    def _rank_densely(self, model: GeneralRecommender, score_all: ScoreAll) -> Tensor:
        at_once = chunk_size(_SCORES_AT_ONCE, self.users.device) if _scores_in_bulk(model) else 0
        step = max(1, max(at_once, self.config["eval_batch_size"]) // self.n_items)
        k = min(self.k, self.n_items)
        lists = [self.users.new_zeros(0, k)]
        for at in range(0, len(self.users), step):
            users = Interaction({self.part.uid_field: self.users[at : at + step].cpu()})
            scores = _checked(score_all(self.part.join(users)).to(self.users.device))
            seen = self.seen.row_range(at, at + step)
            scores[seen.rows, seen.indices] = -torch.inf
            values, columns = best_columns(scores, k + 1)
            # Equal scores take the order that RecBole's own evaluation gives them.
            tied = (values[:, 1:] == values[:, :-1]).any(1).nonzero().squeeze(1)
            columns[tied, :k] = scores[tied].topk(k).indices
            lists.append(columns[:, :k])
        return torch.cat(lists)

    @cached_property
    def candidates(self) -> Tensor:
        """Each user's fixed negatives, then their held-out item: last, so that it loses ties."""
        if (self.relevant.lengths > 1).any():
            raise ValueError("gcne-paper scores one held-out item a user, but this split has more")
        part = self.part
        generator = torch.Generator().manual_seed(split_seed(self.config) + len(part.earlier))
        unseen = UnseenItems(rows_of([*part.earlier, part]).to_csr())
        users, count = part.rows.users.unique(), int(_mode(self.config, part).removeprefix("uni"))
        negatives = users.new_zeros(part.user_num, count)
        negatives[users] = unseen.draw_distinct(users, count, generator)
        own = negatives[self.group.share].to(self.users.device)[self.users]
        return torch.cat([own, self.relevant.indices[:, None]], dim=1)

    def _rank_candidates(self, model: GeneralRecommender) -> Tensor:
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


def _scores_in_bulk(model: GeneralRecommender) -> bool:
    is_tested = type(model).__name__ in SCORE_IN_BULK and model.__module__.startswith("recbole.")
    return is_tested or isinstance(model, GraphRecommender)


def _checked(scores: Tensor) -> Tensor:
    if scores.numel() and scores.max().isnan():
        raise ValueError("the model gives NaN scores, which would rank first")
    return scores
