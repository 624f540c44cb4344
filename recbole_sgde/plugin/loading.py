"""From `.inter` files to distinct, numbered rows, faster than RecBole and with its filters."""

import hashlib
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.data.dataset import Dataset
from recbole.utils import FeatureSource, FeatureType
from torch import Tensor

from ..data.named import fetch_dataset
from ..data.splitting import TEST, TRAIN, VALID
from ..data.table import latest_of_repeats
from .atomic_files import read_atomic_file

# Columns that travel with the rows through RecBole's filters, out of reach of its rescaling.
_PART, _RATING, _TIME = "_part", "_rating", "_time"


class MergedDataset(Dataset):
    """A dataset in which no pair repeats. Each tensor below has an entry for each row."""

    ratings: Tensor | None = None
    """As the file has them, whatever `load_col` and `normalize_all` say."""
    times: Tensor | None = None
    """In float64, where RecBole keeps float32."""
    fixed_parts: Tensor | None = None
    """For a fixed split, the part whose file holds the row."""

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
