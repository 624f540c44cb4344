"""RecBole's dataset with faster loading, merged repeats, protocols and fixed splits."""

import hashlib
import warnings
from collections.abc import Sequence
from logging import getLogger
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType
from torch import Tensor

from ..core.sampling import hold_out
from ..core.svd import Factors
from ..data.named import fetch_dataset
from ..data.table import latest_of_repeats
from . import splitting
from .atomic_files import read_atomic_file
from .splitting import TEST, TRAIN, VALID

# Columns that travel with the rows through RecBole's filters, out of reach of its rescaling.
_PART, _RATING, _TIME, _ROW = "_part", "_rating", "_time", "_row"


class InteractionDataset(Dataset):
    """`build()` returns training, validation and test parts that never share a pair."""

    ratings: Tensor | None = None
    """Each row's rating as the file has it, whatever `load_col` and `normalize_all` say."""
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
            parts = splitting.fifth_trains(users)
        elif protocol == "gcne-paper":
            parts = splitting.last_two_held(users)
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

    def _load_data(self, token: str, dataset_path: str) -> None:
        # RecBole points ml-100k at its bundled copy, but a folder that the user has wins.
        own = Path(self.config["data_root"], token)
        folder = own if token != "ml-100k" or any(own.glob("*.inter")) else Path(dataset_path)
        if not any(folder.glob("*.inter")):
            fetch_dataset(token, folder)
        super()._load_data(token, str(folder))

    def _inter_files(self, token: str, folder: Path) -> dict[int, Path]:
        suffixes = self.config["benchmark_filename"]
        if suffixes is None:
            if (folder / f"{token}.inter").exists() or not (
                folder / f"{token}.train.inter"
            ).exists():
                return {TRAIN: folder / f"{token}.inter"}
            has_valid = (folder / f"{token}.valid.inter").exists()
            suffixes = ["train", "valid", "test"] if has_valid else ["train", "test"]
        suffixes = list(dict.fromkeys(suffixes))  # [train, test, test] must not select on test
        if len(suffixes) not in (2, 3):
            raise ValueError(f"benchmark_filename takes two or three parts, not {suffixes}")
        parts = (TRAIN, TEST) if len(suffixes) == 2 else (TRAIN, VALID, TEST)
        return {p: folder / f"{token}.{s}.inter" for p, s in zip(parts, suffixes, strict=True)}

    def _load_inter_feat(self, token: str, dataset_path: str) -> None:
        files = self._inter_files(token, Path(dataset_path))
        frames = [self._read_rows(path) for path in files.values()]
        if len(frames) > 1:
            for part, frame in zip(files, frames, strict=True):
                frame[_PART] = np.int8(part)
            for name in (self.uid_field, self.iid_field):  # or concat would make them strings
                shared = pd.api.types.union_categoricals([frame[name] for frame in frames]).dtype
                for frame in frames:
                    frame[name] = frame[name].astype(shared)
        self.inter_feat = pd.concat(frames, ignore_index=True, copy=False)
        self.benchmark_filename_list = None  # so that RecBole's filters apply to fixed splits too

    def _read_rows(self, path: Path) -> pd.DataFrame:
        rows, types = read_atomic_file(
            path, self.config["field_separator"], self.config["encoding"]
        )
        ids = [self.uid_field, self.iid_field]
        for field in ids:
            if types.get(field) != FeatureType.TOKEN:
                raise ValueError(f"{path} has no column {field}:token, only {', '.join(types)}")
        load, unload = self._get_load_and_unload_col(FeatureSource.INTERACTION)
        wanted = [
            n for n in types if n in ids or (n in (load or types) and n not in (unload or ()))
        ]
        frame = pd.DataFrame({name: rows[name] for name in wanted}, copy=False)
        for name in wanted:
            self.set_field_property(name, types[name], FeatureSource.INTERACTION, 1)
            if types[name] == FeatureType.FLOAT:
                self.field2bucketnum[name] = 2
        if sequences := [name for name in wanted if types[name].value.endswith("seq")]:
            frame[sequences] = self._load_feat(str(path), FeatureSource.INTERACTION)[sequences]
        for hidden, field in ((_RATING, self.config["RATING_FIELD"]), (_TIME, self.time_field)):
            if types.get(field) == FeatureType.FLOAT:
                if np.isinf(rows[field]).any():
                    raise ValueError(f"{path} has an infinite {field}")
                frame[hidden] = rows[field]
        nameless = frame[self.uid_field].isna() | frame[self.iid_field].isna()
        if nameless.all():
            raise ValueError(f"{path} has no row with both a user and an item")
        if nameless.any():
            self.logger.warning(f"{path}: left out {nameless.sum()} rows without a user or an item")
            frame = frame[~nameless].copy()
        return frame

    def _filter_inter_by_user_or_item(self) -> None:
        if self.user_feat is not None or self.item_feat is not None:  # else it only copies the rows
            super()._filter_inter_by_user_or_item()

    def _remove_duplication(self) -> None:
        rows = self.inter_feat
        users, items = (
            rows[field].cat.codes.to_numpy() for field in (self.uid_field, self.iid_field)
        )
        if latest_of_repeats(users, items, []).all():
            return
        keeps_first = self.config["rm_dup_inter"] == "first"
        recency = rows[_TIME].fillna(-np.inf).to_numpy() if _TIME in rows else np.zeros(len(rows))
        priorities = [np.arange(len(rows)), recency]
        priorities = [-values for values in priorities] if keeps_first else priorities
        if _PART in rows:
            priorities.append(-rows[_PART].to_numpy())
        keep = latest_of_repeats(users, items, priorities)
        message = f"merged {(~keep).sum()} repeated rows"
        if _PART in rows:
            distinct = len(rows.drop_duplicates([self.uid_field, self.iid_field, _PART]))
            message += f"; {distinct - keep.sum()} pairs left a later file for an earlier one"
        self.logger.warning(message)
        self.inter_feat = rows[keep].copy()

    def _filter_by_inter_num(self) -> None:
        intervals = {str(self.config[f"{side}_inter_num_interval"]) for side in ("user", "item")}
        if intervals - {"None", "[0,inf)"}:  # RecBole counts every row in Python even for these
            super()._filter_by_inter_num()

    def _reset_index(self) -> None:
        """The last of RecBole's filtering steps: the travelling columns get off here."""
        super()._reset_index()
        rows = self.inter_feat
        self.fixed_parts, self.times, ratings = (
            torch.tensor(rows.pop(name).to_numpy()) if name in rows else None
            for name in (_PART, _TIME, _RATING)
        )
        self.ratings = None if ratings is None else ratings.float()
        if self.config["threshold"] and "labeled" not in self.config["eval_args"]["mode"].values():
            self.logger.warning("threshold labels rows but drops none; val_interval drops them")

    def _remap(self, remap_list: list[Any]) -> None:
        if len(remap_list) != 1 or remap_list[0][0][remap_list[0][1]].dtype != "category":
            super()._remap(remap_list)
            return
        ((rows, field, _),) = remap_list
        codes, tokens = rows[field].array.factorize()
        rows[field] = codes + 1
        self.field2id_token[field] = ids = np.array(["[PAD]", *np.asarray(tokens)], dtype=object)
        self.field2token_id[field] = dict(zip(ids, range(len(ids)), strict=True))

    def _fill_nan(self) -> None:
        with (
            pd.option_context("mode.chained_assignment", None),
            warnings.catch_warnings(action="ignore", category=FutureWarning),
        ):
            super()._fill_nan()

    def _data_processing(self) -> None:
        super()._data_processing()
        digest = hashlib.sha256()
        for field in (self.uid_field, self.iid_field):
            digest.update(np.ascontiguousarray(self.inter_feat[field], dtype=np.int64).data)
            digest.update("\n".join(self.field2id_token[field].tolist()).encode())
        for column in (self.fixed_parts, self.times, self.ratings):
            digest.update(b"" if column is None else column.numpy().data)
        if self.config["restoring"] and self.config["data_digest"] != digest.hexdigest():
            raise ValueError(f"{self.dataset_name} has changed since the checkpoint was trained")
        self.config["data_digest"] = digest.hexdigest()
