"""From `.inter` files to numbered rows, through our reader and RecBole's filters."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from recbole.data.dataset import Dataset
from recbole.utils import FeatureSource, FeatureType
from torch import Tensor

from ..data.catalogue import Catalogue
from ..data.interactions import Interactions, Keep, padded_ids
from ..data.named import fetch_dataset
from ..data.reader import catalogue_of, read_atomic
from ..data.splitting import TEST, TIME_PROTOCOLS, TRAIN, VALID

# Columns that travel with the rows through RecBole's filters, out of reach of its rescaling.
_PART, _VALUES, _TIMES = "_part", "_values", "_times"


class LoadedDataset(Dataset):
    """RecBole's dataset as a view of `Interactions`. No pair repeats, unless `repeatable`."""

    viewed: Interactions
    """The rows, with the file's own ratings and times whatever `load_col` and the like say."""
    fixed_parts: Tensor | None = None
    """Each row's part, where files or times have decided it."""
    test_rows: Interactions | None = None
    """Under a protocol by time, all test rows. Those with a new user or item are only here."""

    def _load_data(self, token: str, dataset_path: str) -> None:
        if not any(Path(dataset_path).glob("*.inter")):
            fetch_dataset(token, Path(dataset_path))
        super()._load_data(token, dataset_path)

    def _inter_files(self, token: str, folder: Path) -> dict[int, Path]:
        suffixes = self.config["benchmark_filename"]
        if suffixes is None:
            present = [s for s in ("train", "valid") if (folder / f"{token}.{s}.inter").exists()]
            if (folder / f"{token}.inter").exists() or "train" not in present:
                return {TRAIN: folder / f"{token}.inter"}
            suffixes = [*present, "test"]
        suffixes = list(dict.fromkeys(suffixes))  # [train, test, test] must not select on test
        if len(suffixes) not in (2, 3):
            raise ValueError(f"benchmark_filename takes two or three parts, not {suffixes}")
        parts = (TRAIN, TEST) if len(suffixes) == 2 else (TRAIN, VALID, TEST)
        return {p: folder / f"{token}.{s}.inter" for p, s in zip(parts, suffixes, strict=True)}

    def _load_inter_feat(self, token: str, dataset_path: str) -> None:
        files = self._inter_files(token, Path(dataset_path))
        frames = [self._read_frame(path) for path in files.values()]
        if len(frames) > 1:
            for part, frame in zip(files, frames, strict=True):
                frame[_PART] = np.int8(part)
            for name in (self.uid_field, self.iid_field):  # or concat would make them strings
                shared = pd.api.types.union_categoricals([frame[name] for frame in frames]).dtype
                for frame in frames:
                    frame[name] = frame[name].astype(shared)
        self.inter_feat = pd.concat(frames, ignore_index=True, copy=False)
        self.benchmark_filename_list = None  # so that RecBole's filters apply to fixed splits too

    def _read_frame(self, path: Path) -> pd.DataFrame:
        load, unload = self._get_load_and_unload_col(FeatureSource.INTERACTION)
        fields = {"user": self.uid_field, "item": self.iid_field, "time": self.time_field}
        file = read_atomic(
            path,
            self.config["field_separator"],
            self.config["encoding"],
            fields | {"rating": self.config["RATING_FIELD"]},
            lambda name: (not load or name in load) and name not in (unload or ()),
        )
        if left_out := sum(file.summary.left_out.values()):
            self.logger.warning(f"{path}: left out {left_out} rows without a user or an item")
        rows = file.rows
        loaded = file.columns | {
            self.uid_field: pd.Categorical.from_codes(
                rows.users.numpy() - 1, rows.user_ids[1:], validate=False
            ),
            self.iid_field: pd.Categorical.from_codes(
                rows.items.numpy() - 1, rows.item_ids[1:], validate=False
            ),
        }
        columns = {
            name: self._declare(name, FeatureType(kind), loaded[name])
            for name, kind in file.types.items()
            if name in loaded
        }
        for name, column in ((_TIMES, rows.times), (_VALUES, rows.values)):
            if column is not None:
                columns[name] = column.numpy()
        return pd.DataFrame(columns, copy=False)

    def _declare(self, name: str, kind: FeatureType, cells: np.ndarray) -> np.ndarray | pd.Series:
        """Tell RecBole of a field, and return its cells in the form that RecBole holds them."""
        length = 1
        if kind.value.endswith("seq"):
            cast = float if kind == FeatureType.FLOAT_SEQ else str
            limit = (self.config["seq_len"] or {}).get(name)
            split = (filter(None, (c or "").split(self.config["seq_separator"])) for c in cells)
            cells = pd.Series([np.array([*map(cast, parts)])[:limit] for parts in split])
            length = max(self.field2seqlen.get(name, 0), *map(len, cells))
        self.set_field_property(name, kind, FeatureSource.INTERACTION, length)
        if "float" in kind.value:
            self.field2bucketnum[name] = 2
        return cells

    def _filtered_rows(self) -> Interactions:
        """Return the rows that RecBole's filters have left so far."""
        frame = self.inter_feat
        users, items = (frame[field].array for field in (self.uid_field, self.iid_field))
        return Interactions(
            torch.from_numpy(users.codes + np.int64(1)).long(),
            torch.from_numpy(items.codes + np.int64(1)).long(),
            padded_ids(users.categories.tolist()),
            padded_ids(items.categories.tolist()),
            _tensor(frame.get(_TIMES)),
            _tensor(frame.get(_VALUES)),
        )

    def _filter_nan_user_or_item(self) -> None:
        if self.user_feat is not None or self.item_feat is not None:  # the reader saw to the rows
            super()._filter_nan_user_or_item()

    def _filter_inter_by_user_or_item(self) -> None:
        if self.user_feat is not None or self.item_feat is not None:  # else it only copies the rows
            super()._filter_inter_by_user_or_item()

    def _remove_duplication(self) -> None:
        asked = self.config["rm_dup_inter"]
        if asked and self.time_field in self.inter_feat and _PART not in self.inter_feat:
            super()._remove_duplication()  # it also sorts the rows, which decides the split
        elif asked or not self.config["repeatable"]:
            self._merge_repeats(asked or ("first" if self._splits_by_time else "last"))

    def _merge_repeats(self, keep: Keep) -> None:
        rows, parts = self._filtered_rows(), _tensor(self.inter_feat.get(_PART))
        if (kept := rows.distinct_mask(keep)).all():
            return
        message = ""
        if parts is not None:
            kept = replace(rows, users=3 * rows.users + parts).distinct_mask(keep)
            earliest = replace(rows, times=None).take(kept).distinct_mask("first")
            kept[kept.clone()] = earliest
            message = f"; {(~earliest).sum()} pairs left a later file for an earlier one"
        self.logger.warning(f"merged {(~kept).sum()} repeated rows{message}")
        self.inter_feat = self.inter_feat[kept.numpy()].copy()

    def _filter_by_inter_num(self) -> None:
        intervals = {str(self.config[f"{side}_inter_num_interval"]) for side in ("user", "item")}
        if intervals - {"None", "[0,inf)"}:  # RecBole counts every row in Python even for these
            super()._filter_by_inter_num()

    @property
    def _splits_by_time(self) -> bool:
        return self.config["protocol"] in TIME_PROTOCOLS

    def _set_test_rows_aside(self) -> None:
        """Split before ids are numbered, so that test rows change no code and no shape."""
        frame, rows = self.inter_feat, self._filtered_rows()
        if self.config["protocol"] == "future" and rows.times is None:
            raise ValueError(f"protocol=future needs the column {self.time_field}:float")
        if _PART not in frame:
            frame[_PART] = TIME_PROTOCOLS[self.config["protocol"]](rows).numpy() * np.int8(TEST)
        is_test = torch.tensor(frame[_PART].to_numpy() == TEST)
        past, self.test_rows = rows.take(~is_test), rows.take(is_test)
        is_known = torch.isin(rows.users, past.users) & torch.isin(rows.items, past.items)
        self.inter_feat = pd.concat([frame[~is_test.numpy()], frame[(is_test & is_known).numpy()]])

    def _data_filtering(self) -> None:
        super()._data_filtering()
        if self._splits_by_time:
            self._set_test_rows_aside()
            self._reset_index()
        if self.config["threshold"] and "labeled" not in self.config["eval_args"]["mode"].values():
            warnings.warn("threshold labels rows but drops none; val_interval does", stacklevel=1)

    def _remap(self, remap_list: list[tuple[pd.DataFrame, str, FeatureType]]) -> None:
        if len(remap_list) != 1 or remap_list[0][0][remap_list[0][1]].dtype != "category":
            super()._remap(remap_list)
            return
        ((frame, field, _),) = remap_list
        codes, used = pd.factorize(frame[field].array.codes, size_hint=1)
        self.field2id_token[field] = ids = padded_ids(frame[field].array.categories[used].tolist())
        frame[field] = codes + 1
        self.field2token_id[field] = dict(zip(ids, range(len(ids)), strict=True))

    def _remap_ID_all(self) -> None:
        catalogue = self._catalogue()  # while its cells are still text
        super()._remap_ID_all()
        frame, fields = self.inter_feat, (self.uid_field, self.iid_field)
        users, items = (torch.from_numpy(frame[f].to_numpy(np.int64)) for f in fields)
        user_ids, item_ids = (self.field2id_token[field].astype(object) for field in fields)
        self.fixed_parts, times, values = (
            _tensor(frame.pop(name)) if name in frame else None for name in (_PART, _TIMES, _VALUES)
        )
        self.viewed = Interactions(
            users, items, user_ids, item_ids, times, values, catalogue=catalogue
        )

    def _catalogue(self) -> Catalogue | None:
        """Return the loaded columns of the `.item` file, for a model that reads them."""
        if self.item_feat is None or not getattr(self.config.model_class, "reads_events", False):
            return None
        columns = dict(self.item_feat.items())
        ids = columns.pop(self.iid_field).to_numpy()
        return catalogue_of(ids, columns) if columns else None

    def _fill_nan(self) -> None:
        with (
            pd.option_context("mode.chained_assignment", None),
            warnings.catch_warnings(action="ignore", category=FutureWarning),
        ):
            super()._fill_nan()


def _tensor(column: pd.Series | None) -> Tensor | None:
    return None if column is None else torch.from_numpy(column.to_numpy())
