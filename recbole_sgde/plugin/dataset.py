"""The dataset of every general recommender, and its split into three parts."""

from collections.abc import Sequence
from functools import partial
from logging import getLogger
from pathlib import Path
from typing import Self, TypedDict
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType
from torch import Tensor

from ..data import splitting
from ..data.interactions import Interactions
from ..data.splitting import TEST, TRAIN, VALID
from ..linalg.svd import Factors
from ..models.base import interactions_of
from .loading import LoadedDataset
from .stock import is_stock_run

_ROW = "_row"  # a column that follows rows through RecBole's own methods


class Origin(TypedDict):
    """What a checkpoint records of its data. `data` and `train` are fingerprints."""

    folder: str
    data: str
    train: str


origins: WeakKeyDictionary[Config, Origin] = WeakKeyDictionary()
"""What each config has loaded: RecBole's Trainer saves the config, and never sees the dataset."""


def split_seed(config: Config) -> int:
    """Return the seed that decides the rows of each part, and the sampled candidates."""
    return config["seed"] if config["split_seed"] is None else config["split_seed"]


class InteractionDataset(LoadedDataset):
    """`build()` returns training, validation and test parts."""

    earlier: Sequence["InteractionDataset"] = ()
    """The parts before this one, whose items are hidden when this one is ranked."""
    drawn_from: "InteractionDataset | None" = None
    """For validation rows that go back into training once they have chosen the epochs: all rows."""
    spectra: dict[float, Factors] | None = None
    """Where models that are tuned on these rows keep their SVDs for each other."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        folder, data = str(Path(self.dataset_path).resolve()), self.viewed.fingerprint
        origins[config] = Origin(folder=folder, data=data, train=data)

    @classmethod
    def view_of(cls, config: Config, rows: Interactions) -> Self:
        """Return a dataset that shares the columns of rows in memory."""
        self = cls.__new__(cls)
        self.config, self.dataset_name, self.logger = config, config["dataset"], getLogger()
        self._get_preset()
        self._get_field_from_config()
        self.user_feat = self.item_feat = None
        self.set_field_property(self.uid_field, FeatureType.TOKEN, FeatureSource.USER_ID, 1)
        self.set_field_property(self.iid_field, FeatureType.TOKEN, FeatureSource.ITEM_ID, 1)
        self.field2id_token = {self.uid_field: rows.user_ids, self.iid_field: rows.item_ids}
        self._view(rows, {})
        return self

    @property
    def rows(self) -> Interactions:
        """The rows of a dataset that has been built, or of one of its parts."""
        return interactions_of(self)

    @property
    def held_out(self) -> Interactions:
        """The rows that score a model on this part, including any that no model could know."""
        if self.test_rows is None or len(self.earlier) != TEST:
            return self.rows
        return self.test_rows.recoded(self.rows.user_ids, self.rows.item_ids)

    def build(self) -> list[Self]:
        if isinstance(self.inter_feat, pd.DataFrame):
            self._change_feat_format()
            columns = {self.uid_field: self.viewed.users, self.iid_field: self.viewed.items}
            if all(
                torch.equal(self.inter_feat[name], c) for name, c in columns.items()
            ):  # unedited
                self._view(self.viewed, self.inter_feat.interaction)
        train, valid, test = map(self.take, self._split())
        if not len(train):
            raise ValueError("the split leaves no training rows")
        is_unasked = is_stock_run(self.config) and self.fixed_parts is None
        if not len(valid) and self.config["eval_step"] > 0 and not is_unasked:
            train, valid = train.with_validation()
        valid.earlier, test.earlier = [train], [train, valid]
        if self.config in origins:
            origins[self.config]["train"] = train.rows.fingerprint
        return [train, valid, test]

    def with_validation(self) -> tuple[Self, Self]:
        """Return these rows less those that the protocol validates on, and those."""
        protocol, seed = self.config["protocol"], split_seed(self.config)
        held = splitting.validation_rows(self.rows, protocol, seed, self.config["repeatable"])
        train, valid = self.take(~held), self.take(held)
        valid.earlier, valid.drawn_from = [train], self
        return train, valid

    def take(self, rows: Tensor) -> Self:
        """Return the rows that a mask or row numbers pick."""
        part = self.copy(None)
        part._reorder(self, rows)
        return part

    def sort(self, by: str | list[str], ascending: bool | list[bool] = True) -> None:
        numbered = Interaction({**self.inter_feat.interaction, _ROW: torch.arange(len(self))})
        numbered.sort(by, ascending)
        self._reorder(self, numbered[_ROW])

    def shuffle(self) -> None:
        self._reorder(self, torch.randperm(len(self)))

    @property
    def avg_actions_of_users(self) -> float:
        return len(self) / int(np.count_nonzero(np.bincount(self.inter_feat[self.uid_field])))

    @property
    def avg_actions_of_items(self) -> float:
        return len(self) / int(np.count_nonzero(np.bincount(self.inter_feat[self.iid_field])))

    def _view(self, rows: Interactions, others: dict[str, Tensor]) -> None:
        ids = {self.uid_field: rows.users, self.iid_field: rows.items}
        self.viewed, self.inter_feat = rows, Interaction(others | ids)

    def _reorder(self, source: "InteractionDataset", rows: Tensor) -> None:
        ids, columns = (self.uid_field, self.iid_field), source.inter_feat.interaction
        others = {name: c if name in ids else c[rows] for name, c in columns.items()}
        self._view(source.rows.take(rows), others)

    def _split(self) -> list[Tensor]:
        """Return the row numbers of each part."""
        if self.fixed_parts is not None:
            parts = [(self.fixed_parts == p).nonzero().squeeze(1) for p in (TRAIN, VALID, TEST)]
        elif rule := self._rule_for_each_user():
            order = self._row_order()
            parts = splitting.split_each_user(self.rows, order, rule)
        else:
            return self._split_by_recbole(self._row_order())
        self._drop_unused_col()
        return parts

    def _rule_for_each_user(self) -> splitting.Rule | None:
        plan = self.config["eval_args"]
        if not isinstance(plan["split"], dict) or len(plan["split"]) != 1:
            raise ValueError(f"eval_args.split should read like {{RS: [8, 1, 1]}}: {plan['split']}")
        if "RS" in plan["split"] and not (
            isinstance(ratios := plan["split"]["RS"], list)
            and len(ratios) == 3
            and all(isinstance(ratio, int | float) for ratio in ratios)
            and min(ratios) >= 0 < ratios[0]
        ):
            raise ValueError(f"RS takes three ratios, for training, validation and test: {ratios}")
        by_protocol = {"sgde-paper": splitting.split_20_80, "gcne-paper": splitting.leave_two_out}
        if self.config["protocol"] in by_protocol:
            return by_protocol[self.config["protocol"]]
        if "RS" in plan["split"] and plan["group_by"] == "user":
            return partial(splitting.by_ratio, ratios)
        return None

    def _row_order(self) -> Tensor:
        ordering = self.config["eval_args"]["order"]
        if ordering not in ("RO", "TO"):
            raise ValueError(f"eval_args.order is RO or TO, not {ordering}")
        if ordering == "TO" and self.rows.times is not None:
            order = self.rows.known_times().argsort(stable=True)
            loaded = self.inter_feat.interaction.get(self.time_field)
            is_edited = loaded is not None and (loaded[order].diff() < 0).any()
            return loaded.argsort(stable=True) if is_edited and is_stock_run(self.config) else order
        if ordering == "TO" and self.config["protocol"] is None:
            raise ValueError(f"order TO needs the column {self.time_field}, which is missing")
        if is_stock_run(self.config) and self.config["split_seed"] is None:
            self.shuffle()  # as RecBole does: in place, and from the global generator
            return torch.arange(len(self))
        generator = torch.Generator().manual_seed(split_seed(self.config))
        return torch.randperm(len(self), generator=generator)

    def _split_by_recbole(self, order: Tensor) -> list[Tensor]:
        """Leave the rarer splits to RecBole: it splits the row numbers, in our order."""
        rows, columns = self.rows.take(order), {_ROW: order}
        if self.time_field in self.inter_feat:
            columns[self.time_field] = self.inter_feat[self.time_field][order]
        elif rows.times is not None:
            columns[self.time_field] = rows.times.nan_to_num(float(rows.times.nanmean())).float()
        numbered = self.copy(None)
        numbered._view(rows, columns)
        for step in ("_change_feat_format", "_drop_unused_col", "shuffle", "sort"):
            setattr(numbered, step, lambda **_: None)
        self._drop_unused_col()
        return [part.inter_feat[_ROW] for part in Dataset.build(numbered)]
