"""Every change that makes RecBole run on today's libraries. Each one looks for its fault first."""

import contextlib
import importlib
import inspect
import os
import sys
import warnings
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse
import torch
from recbole.config import Config
from recbole.evaluator.collector import Collector, DataStruct


def repair_recbole() -> None:
    repair_ray_import()
    repair_numpy_aliases()
    repair_dok_update()
    repair_collector()
    repair_device_choice()
    for name in ("recbole.trainer.trainer", "recbole.quick_start.quick_start"):
        repair_checkpoint_loading(importlib.import_module(name))


def repair_model(model_class: type) -> None:
    """Repairs that wait until a model is asked for, because importing RecBole's models is slow."""
    module = model_class.__module__
    if module == "recbole.model.general_recommender.pop":
        repair_pop(model_class)
    elif module.startswith("recbole.") and "torch.load(" in inspect.getsource(sys.modules[module]):
        repair_checkpoint_loading(sys.modules[module])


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
        Config.compatibility_settings = lambda self: None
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
    struct = DataStruct()
    for key, value in entries.items():
        struct.set(key, value)
    return struct


def chosen_device(settings: Any) -> torch.device:
    """`gpu_id` counts among the devices that the process can see."""
    first = str(settings["gpu_id"]).split(",")[0].strip("([ ])")
    if not (settings["use_gpu"] and first.isdigit() and torch.cuda.is_available()):
        return torch.device("cpu")
    if int(first) >= torch.cuda.device_count():
        raise ValueError(f"gpu_id={first}, but {torch.cuda.device_count()} GPUs are visible")
    return torch.device("cuda", int(first))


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
            settings.update(single_spec=True, local_rank=0, device=chosen_device(settings))

    Config._init_device = init_device


def load_checkpoint(file: str | os.PathLike[str], map_location: Any = "cpu") -> dict[str, Any]:
    """Open one of RecBole's checkpoints, which are pickles, for use on this machine."""
    checkpoint = torch.load(file, map_location=map_location, weights_only=False)
    if isinstance(checkpoint, dict) and isinstance(config := checkpoint.get("config"), Config):
        config["restoring"] = True
        with contextlib.suppress(ValueError):  # saved on a GPU that this machine lacks
            config["device"] = torch.device("cpu")
            config["device"] = chosen_device(config)
    return checkpoint


class _TorchForCheckpoints:
    """The name `torch` in one RecBole module. For everyone else, safe loading stays on."""

    load = staticmethod(load_checkpoint)

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


def repair_checkpoint_loading(module: ModuleType) -> None:
    """Checkpoints hold a pickled `Config`, which torch refuses by default since 2.6."""
    if "weights_only" in inspect.getsource(module):
        return
    function = vars(module).get("load_data_and_model")
    if vars(module).get("torch") is torch:
        vars(module)["torch"] = _TorchForCheckpoints()
    elif function and function.__builtins__["__import__"] is __import__:
        # This function imports torch inside its body, so it gets an import of its own.
        def import_for_function(name: str, *args: Any) -> Any:
            return _TorchForCheckpoints() if name == "torch" else __import__(name, *args)

        outer = vars(module)["__builtins__"]  # a function takes its builtins when it is made
        vars(module)["__builtins__"] = {**outer, "__import__": import_for_function}
        repaired = type(function)(function.__code__, vars(module))
        vars(module)["__builtins__"] = outer
        for holder in (module, sys.modules["recbole.quick_start"]):
            vars(holder)["load_data_and_model"] = repaired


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
