"""The dataset of every general recommender, and its split into three parts."""

from collections.abc import Sequence
from logging import getLogger
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType
from torch import Tensor

from ..data import splitting
from ..data.splitting import TEST, TRAIN, VALID
from ..linalg.sampling import hold_out
from ..linalg.svd import Factors
from .loading import MergedDataset

_RATING, _ROW = "_rating", "_row"  # columns that follow rows through RecBole's own methods


class InteractionDataset(MergedDataset):
    """`build()` returns training, validation and test parts that never share a pair."""

    earlier: Sequence["InteractionDataset"] = ()
    """The parts before this one, whose items are hidden when this one is ranked."""
    drawn_from_training = False
    """Whether this validation part goes back into training once it has chosen the epochs."""

    spectra: dict[float, Factors] | None = None
    """Where models that are tuned on these rows keep their SVDs for each other."""

    @classmethod
    def from_codes(
        cls,
        config: Config,
        users: Tensor,
        items: Tensor,
        user_ids: Sequence[str] | np.ndarray,
        item_ids: Sequence[str] | np.ndarray,
        ratings: Tensor | None = None,
    ) -> Self:
        """Distinct pairs that are already in memory. Code c stands for `ids[c - 1]`."""
        self = cls.__new__(cls)
        self.config, self.dataset_name, self.logger = config, config["dataset"], getLogger()
        self._get_preset()
        self._get_field_from_config()
        self.user_feat = self.item_feat = None
        self.inter_feat = Interaction({self.uid_field: users, self.iid_field: items})
        self.ratings = ratings
        for field, ids, source in (
            (self.uid_field, user_ids, FeatureSource.USER_ID),
            (self.iid_field, item_ids, FeatureSource.ITEM_ID),
        ):
            self.set_field_property(field, FeatureType.TOKEN, source, 1)
            self.field2id_token[field] = np.concatenate([["[PAD]"], np.asarray(ids, dtype=object)])
        return self

    @property
    def users(self) -> Tensor:
        return self.inter_feat[self.uid_field]

    @property
    def items(self) -> Tensor:
        return self.inter_feat[self.iid_field]

    def build(self) -> list[Self]:
        if isinstance(self.inter_feat, pd.DataFrame):
            self._change_feat_format()
        generator = torch.Generator().manual_seed(self.config["seed"])
        train, valid, test = self._split_rows(generator)
        self._drop_unused_col()
        if not len(train):
            raise ValueError("the split leaves no training rows")
        parts = [self.take(train), self.take(valid), self.take(test)]
        if not len(valid) and self.config["eval_step"] > 0 and not self.config["refitted"]:
            parts[TRAIN], parts[VALID] = parts[TRAIN].with_validation()
        parts[VALID].earlier, parts[TEST].earlier = parts[:VALID], parts[:TEST]
        return parts

    def with_validation(self) -> tuple[Self, Self]:
        """These rows less a twentieth, and that twentieth."""
        generator = torch.Generator().manual_seed(self.config["seed"])
        held = hold_out(self.users, splitting.VALIDATION_SHARE, generator)
        train, valid = self.take(~held), self.take(held)
        valid.earlier, valid.drawn_from_training = [train], True
        return train, valid

    def take(self, rows: Tensor) -> Self:
        columns = self.inter_feat.interaction
        part = self.copy(Interaction({name: values[rows] for name, values in columns.items()}))
        part.ratings = None if self.ratings is None else self.ratings[rows]
        return part

    def followed_by(self, other: Self) -> Self:
        names = self.inter_feat.columns
        whole = self.copy(
            Interaction({n: torch.cat([self.inter_feat[n], other.inter_feat[n]]) for n in names})
        )
        if self.ratings is not None and other.ratings is not None:
            whole.ratings = torch.cat([self.ratings, other.ratings])
        return whole

    def sort(self, by: Any, ascending: Any = True) -> None:
        """RecBole's evaluation loaders sort a part in place, and the ratings must follow."""
        if self.ratings is not None:
            self.inter_feat[_RATING] = self.ratings
        super().sort(by, ascending)
        self.ratings = self.inter_feat.interaction.pop(_RATING, None)

    @property
    def avg_actions_of_users(self) -> float:
        return len(self) / int(np.count_nonzero(np.bincount(self.inter_feat[self.uid_field])))

    @property
    def avg_actions_of_items(self) -> float:
        return len(self) / int(np.count_nonzero(np.bincount(self.inter_feat[self.iid_field])))

    def _split_rows(self, generator: torch.Generator) -> list[Tensor]:
        protocol, plan = self.config["protocol"], self.config["eval_args"]
        if self.fixed_parts is not None:
            return [(self.fixed_parts == part).nonzero().squeeze(1) for part in range(3)]
        order = self._row_order(generator)
        users = self.users[order]
        if not isinstance(plan["split"], dict) or len(plan["split"]) != 1:
            raise ValueError(f"eval_args.split should read like {{RS: [8, 1, 1]}}: {plan['split']}")
        ((method, argument),) = plan["split"].items()
        if method == "RS" and not (
            isinstance(argument, list)
            and len(argument) == 3
            and all(isinstance(ratio, int | float) for ratio in argument)
            and min(argument) >= 0 < argument[0]
        ):
            raise ValueError(
                f"RS takes three ratios, for training, validation and test: {argument}"
            )
        if protocol == "sgde-paper":
            parts = splitting.split_20_80(users)
        elif protocol == "gcne-paper":
            parts = splitting.leave_two_out(users)
        elif method == "RS" and plan["group_by"] == "user":
            parts = splitting.by_ratio(users, argument)
        else:
            return self._split_by_recbole(order)
        grouped = splitting.in_recbole_order(users)
        order, parts = order[grouped], parts.byte()[grouped]
        return [order[parts == part] for part in range(3)]

    def _row_order(self, generator: torch.Generator) -> Tensor:
        ordering = self.config["eval_args"]["order"]
        if ordering not in ("RO", "TO"):
            raise ValueError(f"eval_args.order is RO or TO, not {ordering}")
        if ordering == "TO" and self.times is not None:
            return self.times.nan_to_num(nan=-np.inf).argsort(stable=True)
        if ordering == "TO" and self.config["protocol"] is None:
            raise ValueError(f"order TO needs the column {self.time_field}, which is missing")
        return torch.randperm(len(self), generator=generator)

    def _split_by_recbole(self, order: Tensor) -> list[Tensor]:
        """The rarer splits stay RecBole's own: it splits the row numbers, in our order."""
        numbered = self.take(order)
        numbered.inter_feat[_ROW] = order
        for step in ("_change_feat_format", "_drop_unused_col", "shuffle", "sort"):
            setattr(numbered, step, lambda **_: None)
        return [part.inter_feat[_ROW] for part in Dataset.build(numbered)]
