"""RecBole's samplers and loaders, without the Python sets that only some models need."""

from functools import cached_property
from typing import Any

import numpy as np
import recbole.data.utils as data_utils
import torch
from recbole.config import Config
from recbole.data.dataloader import AbstractDataLoader, FullSortEvalDataLoader
from recbole.data.interaction import Interaction
from recbole.sampler import RepeatableSampler, Sampler

from ..distributed.group import SINGLE_PROCESS, ProcessGroup
from ..linalg.sparse import Csr
from .dataset import InteractionDataset

PHASES = ["train", "valid", "test"]


def graph_of(
    parts: Any, like: InteractionDataset, device: Any = "cpu", team: ProcessGroup = SINGLE_PROCESS
) -> Csr:
    """The rows of some parts, or of none, as one matrix of the process's users x items."""
    users = torch.cat([like.users[:0], *(part.users for part in parts)])
    items = torch.cat([like.items[:0], *(part.items for part in parts)])
    users, items = (ids.to(device) for ids in team.own_rows(users, items))
    return Csr.from_pairs(team.local(users), items, (team.count(like.user_num), like.item_num))


def _items_by_user(graph: Csr) -> np.ndarray:
    lists = np.empty(graph.shape[0], dtype=object)
    for user, items in enumerate(graph.indices.split(graph.lengths.tolist())):
        lists[user] = items
    return lists


class _UsedItems:
    """Each user's set of items, built when a sampler first asks."""

    def __init__(self, parts: list[InteractionDataset]) -> None:
        self.parts = parts

    @cached_property
    def sets(self) -> np.ndarray:
        graph = graph_of(self.parts, self.parts[0])
        if graph.lengths.max() + 1 == graph.n_columns:
            user = self.parts[0].id2token(self.parts[0].uid_field, int(graph.lengths.argmax()))
            raise ValueError(f"user {user} has every item, so RecBole cannot sample negatives")
        return np.array([set(items.tolist()) for items in _items_by_user(graph)])

    def __getitem__(self, users: Any) -> Any:
        return self.sets[users]


class LazySampler(Sampler):
    def get_used_ids(self) -> dict[str, _UsedItems]:
        return {phase: _UsedItems(self.datasets[: n + 1]) for n, phase in enumerate(self.phases)}


class LazyFullSortLoader(FullSortEvalDataLoader):
    """Also knows the history of users without rows in this part, for `full_sort_topk`."""

    def __init__(self, config: Config, dataset: Any, sampler: Any, shuffle: bool = False) -> None:
        self.uid_field, self.iid_field, self.is_sequential = (
            dataset.uid_field,
            dataset.iid_field,
            False,
        )
        counts = dataset.users.bincount(minlength=dataset.user_num)
        self.uid2items_num, self.uid_list = counts.numpy(), counts.nonzero().squeeze(1)
        self.user_df = dataset.join(Interaction({self.uid_field: self.uid_list}))
        self.sample_size = len(self.uid_list)
        AbstractDataLoader.__init__(self, config, dataset, sampler, shuffle=False)

    @cached_property
    def uid2positive_item(self) -> np.ndarray:
        return _items_by_user(graph_of([self._dataset], self._dataset))

    @cached_property
    def uid2history_item(self) -> np.ndarray:
        hidden = () if self.config["repeatable"] else self._dataset.earlier
        return _items_by_user(graph_of(hidden, self._dataset))


def _sampler(config: Config, parts: list[InteractionDataset], phase: str) -> Any:
    plan = config[f"{phase}_neg_sample_args"]
    if plan["distribution"] == "none":
        return None
    arguments = (plan["distribution"], config["train_neg_sample_args"]["alpha"])
    arguments = (arguments[0], 1.0) if arguments[1] == "none" else arguments
    if config["repeatable"]:
        return RepeatableSampler(PHASES, parts[0], *arguments).set_phase(phase)
    # Popularity is counted on the parts up to this one, so test rows steer no draw before test.
    known = parts[: PHASES.index(phase) + 1]
    return LazySampler(PHASES[: len(known)], known, *arguments).set_phase(phase)


def loader_for(config: Config, part: InteractionDataset) -> Any:
    """The loader that `data_preparation` would give for one part."""
    parts = [*part.earlier, part]
    phase = PHASES[len(parts) - 1]
    loader_class = data_utils.get_dataloader(config, phase)
    shuffle = phase == "train" and config["shuffle"]
    return loader_class(config, part, _sampler(config, parts, phase), shuffle=shuffle)


def part_of(data: Any) -> Any:
    """The rows behind a loader. A part stands for itself."""
    return data._dataset if isinstance(data, AbstractDataLoader) else data


def as_loader(config: Config, data: Any) -> Any:
    return data if isinstance(data, AbstractDataLoader) else loader_for(config, data)


def attach_loaders() -> None:
    """RecBole has no hook for these, so wrap the two steps of `data_preparation` that make them."""
    create_samplers, get_dataloader = data_utils.create_samplers, data_utils.get_dataloader
    load_cached = data_utils.load_split_dataloaders

    def create_lazy_samplers(config: Config, dataset: Any, parts: list[Any]) -> Any:
        if not isinstance(dataset, InteractionDataset):
            return create_samplers(config, dataset, parts)
        return tuple(_sampler(config, parts, phase) for phase in PHASES)

    def get_lazy_dataloader(config: Config, phase: str) -> Any:
        stock = get_dataloader(config, phase)
        if "data_digest" not in config or phase == "train":  # only our dataset sets that key
            return stock

        def make(config: Config, part: Any, sampler: Any, shuffle: bool = False) -> Any:
            lazy = stock is FullSortEvalDataLoader or not len(part)
            chosen = LazyFullSortLoader if lazy and isinstance(part, InteractionDataset) else stock
            return chosen(config, part, sampler, shuffle=shuffle)

        return make

    data_utils.create_samplers = create_lazy_samplers
    data_utils.get_dataloader = get_lazy_dataloader
    data_utils.load_split_dataloaders = lambda config: (
        None if "data_digest" in config else load_cached(config)
    )
