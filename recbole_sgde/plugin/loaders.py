"""RecBole's samplers and loaders, without the Python sets that only some models need."""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import TypeAlias

import numpy as np
import recbole.data.utils as data_utils
from recbole.config import Config
from recbole.data.dataloader import AbstractDataLoader, FullSortEvalDataLoader
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.sampler import RepeatableSampler, Sampler

from ..data.interactions import Interactions
from .dataset import InteractionDataset, origins
from .stock import is_stock_run

PHASES = ["train", "valid", "test"]
Data: TypeAlias = AbstractDataLoader | Dataset
"""One of RecBole's loaders, or the part of a dataset that it would load."""


def rows_of(parts: Sequence[InteractionDataset]) -> Interactions:
    """Return the rows of one or more parts of a dataset."""
    return reduce(Interactions.append, (part.rows for part in parts))


def _items_by_user(rows: Interactions) -> np.ndarray:
    graph, lists = rows.to_csr(), np.empty(rows.shape[0], dtype=object)
    for user, items in enumerate(graph.indices.split(graph.lengths.tolist())):
        lists[user] = items
    return lists


class _UsedItems:
    """Each user's set of items, built when a sampler first asks."""

    def __init__(self, parts: list[InteractionDataset]) -> None:
        self.parts = parts

    @cached_property
    def sets(self) -> np.ndarray:
        rows = rows_of(self.parts)
        sets = [set(items.tolist()) for items in _items_by_user(rows)]
        for user, items in zip(rows.user_ids, sets, strict=True):
            if len(items) + 1 == rows.shape[1]:
                raise ValueError(f"user {user} has every item, so RecBole cannot sample negatives")
        return np.array(sets)

    def __len__(self) -> int:
        return len(self.sets)

    def __getitem__(self, users: object) -> np.ndarray:
        return self.sets[users]  # type: ignore[call-overload]


class LazySampler(Sampler):
    """RecBole's sampler, which builds its sets of items only when it samples."""

    def get_used_ids(self) -> dict[str, _UsedItems]:
        return {phase: _UsedItems(self.datasets[: n + 1]) for n, phase in enumerate(self.phases)}


class LazyFullSortLoader(FullSortEvalDataLoader):
    """Also knows the history of users without rows in this part, for `full_sort_topk`."""

    def __init__(
        self, config: Config, dataset: InteractionDataset, sampler: Sampler, shuffle: bool = False
    ) -> None:
        self.uid_field, self.iid_field = dataset.uid_field, dataset.iid_field
        self.is_sequential = False
        if is_stock_run(config):
            dataset.sort(by=self.uid_field)
        counts = dataset.rows.users.bincount(minlength=dataset.user_num)
        self.uid2items_num, self.uid_list = counts.numpy(), counts.nonzero().squeeze(1)
        self.user_df = dataset.join(Interaction({self.uid_field: self.uid_list}))
        self.sample_size = len(self.uid_list)
        AbstractDataLoader.__init__(self, config, dataset, sampler, shuffle=False)

    @cached_property
    def uid2positive_item(self) -> np.ndarray:
        return _items_by_user(self._dataset.rows)

    @cached_property
    def uid2history_item(self) -> np.ndarray:
        earlier = rows_of(self._dataset.earlier)
        return _items_by_user(earlier.take(slice(0)) if self.config["repeatable"] else earlier)


def is_untouched(data: Data) -> bool:
    """Return whether a loader can only be what its part says: nobody has had its lists to edit."""
    is_ours = type(data) is LazyFullSortLoader
    return is_ours and not {"uid2positive_item", "uid2history_item"} & vars(data).keys()


def _sampler(
    config: Config, whole: Dataset, parts: list[InteractionDataset], phase: str
) -> Sampler | None:
    distribution = config[f"{phase}_neg_sample_args"]["distribution"]
    if distribution == "none":
        return None
    alpha = config["train_neg_sample_args"]["alpha"]
    alpha = 1.0 if alpha == "none" else alpha
    if not is_stock_run(config):  # RecBole would count popularity on test rows too
        whole, parts = parts[0], parts[: PHASES.index(phase) + 1]
    if config["repeatable"]:
        return RepeatableSampler(PHASES, whole, distribution, alpha).set_phase(phase)
    return LazySampler(PHASES[: len(parts)], parts, distribution, alpha).set_phase(phase)


def part_of(data: Data) -> Dataset:
    """Return the dataset behind a loader. A part stands for itself."""
    return data._dataset if isinstance(data, AbstractDataLoader) else data


def as_loader(config: Config, data: Data) -> AbstractDataLoader:
    """Return the loader that `data_preparation` would give for a part. A loader stays."""
    if isinstance(data, AbstractDataLoader):
        return data
    parts = [*data.earlier, data]
    phase = PHASES[len(parts) - 1]
    sampler, shuffle = _sampler(config, parts[0], parts, phase), phase == "train"
    return data_utils.get_dataloader(config, phase)(
        config, data, sampler, shuffle=shuffle and config["shuffle"]
    )


def attach_loaders() -> None:
    """Wrap the steps of `data_preparation` that make samplers and loaders: it has no hook."""
    create_samplers, get_dataloader = data_utils.create_samplers, data_utils.get_dataloader
    load_cached = data_utils.load_split_dataloaders

    def create_lazy_samplers(
        config: Config, dataset: Dataset, parts: list[Dataset]
    ) -> Sequence[Sampler | None]:
        if not isinstance(dataset, InteractionDataset):
            return create_samplers(config, dataset, parts)
        return [_sampler(config, dataset, parts, phase) for phase in PHASES]

    def get_lazy_dataloader(config: Config, phase: str) -> Callable[..., AbstractDataLoader]:
        stock = get_dataloader(config, phase)

        def make(config: Config, dataset: Dataset, sampler: Sampler, shuffle: bool = False) -> Data:
            lazy = stock is FullSortEvalDataLoader or not len(dataset)
            chosen = LazyFullSortLoader if lazy and len(getattr(dataset, "earlier", ())) else stock
            return chosen(config, dataset, sampler, shuffle=shuffle)

        return make if config in origins and phase != "train" else stock

    data_utils.create_samplers = create_lazy_samplers
    data_utils.get_dataloader = get_lazy_dataloader
    data_utils.load_split_dataloaders = lambda config: (
        None if config in origins else load_cached(config)
    )
