"""What makes RecBole run on today's libraries. Each repair's docstring names its fault."""

import functools
import importlib
import inspect
import re
import sys
import warnings
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse
import torch
import wrapt
from recbole.config import Config
from recbole.evaluator.collector import Collector, DataStruct
from recbole.trainer import HyperTuning

from ..linalg.devices import chosen_device


def repair_recbole() -> None:
    """Apply every repair. Those of slow imports wait for the import."""
    repair_ray_import()
    repair_numpy_aliases()
    repair_dok_update()
    repair_collector()
    repair_device_choice()
    repair_nproc()
    repair_grid_search()
    wrapt.register_post_import_hook(
        lambda module: repair_pop(module.Pop), "recbole.model.general_recommender.pop"
    )


def repair_ray_import() -> None:
    """quick_start imports ray for one optional call, and the ray that it pins no longer loads."""
    try:
        with warnings.catch_warnings(action="ignore"):
            importlib.import_module("ray.tune")
    except (ImportError, AttributeError):
        stand_in = ModuleType("ray")
        vars(stand_in)["tune"] = SimpleNamespace(report=lambda **metrics: None)
        real = sys.modules.get("ray")
        sys.modules["ray"] = stand_in
        try:
            importlib.import_module("recbole.quick_start")
        finally:
            del sys.modules["ray"]
            if real is not None:
                sys.modules["ray"] = real


def repair_numpy_aliases() -> None:
    """`Config` copies aliases that NumPy 2 dropped. RecBole itself uses only `np.float`."""
    if not hasattr(np, "float_"):
        original = Config.compatibility_settings  # a program may yet supply them itself
        Config.compatibility_settings = lambda self: hasattr(np, "float_") and original(self)
    vars(np).setdefault("float", np.float64)  # a reloaded checkpoint never runs Config()


def repair_dok_update() -> None:
    """The graph models fill their adjacency through a private method that SciPy removed."""
    if not hasattr(scipy.sparse.dok_matrix, "_update"):
        scipy.sparse.dok_matrix._update = lambda self, entries: self._dict.update(entries)


def repair_collector() -> None:
    """1.2.1 calls `.cpu()` on the plain counts that coverage and popularity metrics need."""
    try:
        Collector.get_data_struct(SimpleNamespace(data_struct=data_struct({"data.num_items": 1})))
    except AttributeError:
        original = Collector.get_data_struct

        def get_data_struct(self: Collector) -> DataStruct:
            held = self.data_struct._data_dict
            counts = {key: held.pop(key) for key in list(held) if not torch.is_tensor(held[key])}
            collected = original(self)
            held.update(counts)
            collected._data_dict.update(counts)
            return collected

        Collector.get_data_struct = get_data_struct


def data_struct(entries: dict[str, Any]) -> DataStruct:
    """Return entries in the container that RecBole's metrics read."""
    struct = DataStruct()
    for key, value in entries.items():
        struct.set(key, value)
    return struct


def repair_device_choice() -> None:
    """`Config` ignores `use_gpu`, and overwrites CUDA_VISIBLE_DEVICES."""
    original: Callable[[Config], None] = Config._init_device
    if "use_gpu" in inspect.getsource(original):
        return

    def init_device(self: Config) -> None:
        """Obeys use_gpu."""
        settings = self.final_config_dict
        if "local_rank" in settings:  # RecBole's own launcher
            original(self)
        else:
            device = chosen_device(settings["use_gpu"], settings["gpu_id"])
            gpu_id = ",".join(re.findall(r"\d+", str(settings["gpu_id"])))
            settings.update(gpu_id=gpu_id, single_spec=True, local_rank=0, device=device)

    Config._init_device = init_device


def repair_nproc() -> None:
    """The processes that `nproc` starts lack these repairs."""
    # The launcher pickles its target by name. As ours, it brings the plugin along.
    run_recboles = importlib.import_module("recbole.quick_start").run_recboles
    run_recboles.__module__ = __name__
    globals()[run_recboles.__name__] = run_recboles


def repair_grid_search() -> None:
    """`HyperTuning`'s grid stops after ten points without a gain, and fails on newer hyperopt."""
    original = HyperTuning.__init__

    @functools.wraps(original)
    def init(self: HyperTuning, *args: Any, **options: Any) -> None:
        original(self, *args, **options)
        given = inspect.signature(original).bind(self, *args, **options).arguments
        if given.get("algo", "exhaustive") == "exhaustive":
            if "early_stop" not in given:
                self.early_stop_fn = None
            if "default_rng" in inspect.getsource(importlib.import_module("hyperopt.rand")):
                self.algo = _untried_point

    if not hasattr(original, "__wrapped__"):
        HyperTuning.__init__ = init


def _untried_point(new_ids: list[int], domain: Any, trials: Any, seed: int) -> list[Any]:
    from hyperopt import rand

    tried = [trial["misc"]["vals"] for trial in trials.trials]
    attempts = range(seed, seed + 100 * (len(tried) + 1))
    points = (rand.suggest(new_ids, domain, trials, attempt) for attempt in attempts)
    return next((point for point in points if point[0]["misc"]["vals"] not in tried), [])


def repair_pop(pop: Any) -> None:
    """Pop counts an item once a batch, and counts sampled negatives too."""
    probe = SimpleNamespace(ITEM_ID="item", item_cnt=torch.zeros(1, 1), device="cpu")
    pop.calculate_loss(probe, {"item": torch.tensor([0, 0])})
    if probe.item_cnt.item() != 1:
        return
    original = pop.__init__

    def init_with_counts(self: Any, config: Config, dataset: Any) -> None:
        original(self, config, dataset)
        counts = dataset.inter_feat[self.ITEM_ID].bincount(minlength=self.n_items)
        self.item_cnt = counts[:, None].to(self.device)
        self.max_cnt = self.item_cnt.amax(0)

    pop.__init__ = init_with_counts
    pop.calculate_loss = lambda self, interaction: torch.zeros(1, requires_grad=True)
