"""Opening the checkpoints and saved models of earlier releases. Nothing else knows their forms."""

import hashlib
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from recbole.config import Config
from torch import Tensor

from ..data.interactions import Interactions
from ..models.base import GraphRecommender, State
from ..scorers.popularity import popularity
from ..serving.saved import Fitted
from .dataset import InteractionDataset


def is_older(checkpoint: Mapping[str, Any]) -> bool:
    """Return whether an earlier release's dataset loaded a checkpoint's rows."""
    return "origin" not in checkpoint and "data_digest" in checkpoint["config"]


class OlderDataset(InteractionDataset):
    """Merges rows as the earlier releases did, and refuses changed data by their digest."""

    def _remove_duplication(self) -> None:
        self._merge_repeats(self.config["rm_dup_inter"] or "last")

    def _data_processing(self) -> None:
        super()._data_processing()
        rows, digest = self.viewed, hashlib.sha256()
        for codes, ids in ((rows.users, rows.user_ids), (rows.items, rows.item_ids)):
            digest.update(codes.numpy().tobytes() + "\n".join(ids).encode())
        for column in (self.fixed_parts, rows.times, rows.values):
            digest.update(b"" if column is None else column.numpy().tobytes())
        # Their parser could be off in the last bit of a time with over 15 digits.
        times = rows.known_times().nan_to_num(neginf=0)
        is_exact = ((times.frac() == 0) & (times.abs() < 1e15)).all()
        if is_exact and digest.hexdigest() != self.config["data_digest"]:
            raise ValueError(f"{self.dataset_name} has changed since the checkpoint was trained")


def upgrade_config(config: Config, state: dict[str, Any]) -> None:
    """Unpickle a config. Earlier releases kept internal state among its settings."""
    vars(config).update(state)
    settings = config.final_config_dict
    if "data_root" not in settings:
        return
    folder = Path(settings.pop("data_root"), config["dataset"])
    if any(folder.glob("*.inter")):
        settings["data_path"] = str(folder)
    if settings.pop("refitted", False):
        settings["eval_step"] = 0
    for key in ("team", "restoring"):
        settings.pop(key, None)
    _upgrade_settings(settings)


def upgrade_state(model: GraphRecommender, state: dict[str, Tensor]) -> None:
    """Change an earlier release's state, in place, into one that `model` loads."""
    if (saved := state.pop("data_digest", None)) is None:
        return
    keys = model.rows.items.add(model.rows.users, alpha=model.n_items)
    mixed = (keys * 0x2545F4914F6CDD1D).bitwise_xor_(keys >> 7).mul_(keys.bitwise_or_(1))
    ids = ("\n".join(ids) for ids in (model.rows.user_ids, model.rows.item_ids))
    if bytes(saved.tolist()) != hashlib.sha256(f"{mixed.sum()}{''.join(ids)}".encode()).digest():
        raise ValueError("the checkpoint was trained on other data than this model was given")
    state.pop("user_factors", None)
    if "centres" in state:
        warnings.warn(
            "this AutoSGDE model is from an earlier release, and was fitted again on its own "
            "rows: save it to keep the new fit",
            stacklevel=1,
        )
        state.clear()
        state["placeholder"] = model.placeholder
    state["fingerprint"] = model.fingerprint


def upgrade_file(
    description: dict[str, Any],
    arrays: dict[str, Tensor],
    rows: Interactions,
    seen: Interactions,
    device: torch.device,
) -> Fitted:
    """Return the fit in a file of format 1 or 2, which holds a RecBole model's state."""
    from .config import RunConfig  # it imports the trainer, which imports this module

    settings = description["settings"]
    _upgrade_settings(settings)
    where = {"use_gpu": device.type == "cuda", "gpu_id": device.index or 0}
    config = RunConfig(description["model"], "table", settings=settings | where)
    rated = replace(rows, values=arrays.get("ratings"))
    state = {name[6:]: array for name, array in arrays.items() if name.startswith("state.")}
    model = config.model_class.build(config, InteractionDataset.view_of(config, rated), state)
    return Fitted.described(
        description | {"protocol": "none"},
        scorer=model.eval().scorer,
        rows=rated,
        seen=rated if seen is rows else seen,
        trending=popularity(seen).to(device),
    )


def _upgrade_settings(settings: dict[str, Any]) -> None:
    if "smooth_ratio" in settings:
        settings.setdefault("average_steps", False)


def attach_migrations() -> None:
    """Upgrade configs and states by whichever way they are loaded."""
    load = GraphRecommender.load_state_dict

    def load_state_dict(self: GraphRecommender, state_dict: State, *args: Any, **kw: Any) -> Any:
        state = dict(state_dict)
        upgrade_state(self, state)
        return load(self, state, *args, **kw)

    GraphRecommender.load_state_dict = load_state_dict
    Config.__setstate__ = upgrade_config
