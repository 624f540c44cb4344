"""The saved model: one safetensors file with a version and a checksum. See docs/recommender.md."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ..autosgde.scorer import AutoScorer
from ..data.files import FilePath, replacing, resolved
from ..data.interactions import Interactions, padded_ids
from ..data.summary import Summary
from ..errors import UnknownName
from ..scorers.base import Scorer
from ..scorers.factors import FactorScorer

FORMAT = "recbole-sgde"
VERSION = 3
Quality = dict[str, dict[str, float]]
_SCORERS = {cls.__name__: cls for cls in (FactorScorer, AutoScorer)}


@dataclass(frozen=True)
class Fitted:
    """All that a `Recommender` holds, and its file too.

    Attributes:
        model, settings, protocol: What was fitted, and to predict what.
        rows: What it was fitted on.
        seen: What each user has. After an experiment, that is more than `rows`.
        trending: (items,) scores for people about whom the model knows nothing.
    """

    model: str
    settings: dict[str, Any]
    protocol: str
    scorer: Scorer
    rows: Interactions
    seen: Interactions
    trending: Tensor
    quality: Quality
    summary: Summary | None

    @classmethod
    def described(cls, description: Mapping[str, Any], **parts: Any) -> Self:
        """Return the fit that a file describes, given the parts that its tensors hold."""
        summary = description["summary"] and Summary(**description["summary"])
        named = {key: description[key] for key in ("model", "settings", "protocol", "quality")}
        return cls(**named, summary=summary, **parts)


def save(fitted: Fitted, path: FilePath) -> None:
    """Write a fit in the present format, whole or not at all."""
    from safetensors.torch import save_file

    rows, seen = fitted.rows, fitted.seen
    description = {
        key: getattr(fitted, key) for key in ("model", "settings", "protocol", "quality")
    }
    description |= {
        "summary": fitted.summary and asdict(fitted.summary),
        "scorer": type(fitted.scorer).__name__,
        "user_ids": rows.user_ids[1:].tolist(),
        "item_ids": rows.item_ids[1:].tolist(),
    }
    tensors = rows.columns | {"users": rows.users.int(), "items": rows.items.int()}
    if seen is not rows:
        tensors |= {"seen_users": seen.users.int(), "seen_items": seen.items.int()}
    tensors |= {f"scorer.{name}": array for name, array in fitted.scorer.arrays().items()}
    tensors["trending"] = fitted.trending
    # As a tensor, because safetensors caps its header and ids can be many.
    text = bytearray(json.dumps(description).encode())
    tensors["description"] = torch.frombuffer(text, dtype=torch.uint8)
    # Copies, because safetensors refuses tensors that share memory.
    arrays = {name: array.detach().cpu().contiguous().clone() for name, array in tensors.items()}
    header = {"format": FORMAT, "version": str(VERSION), "sha256": _checksum(arrays)}
    with replacing(path) as draft:
        save_file(arrays, draft, header)


def load(path: FilePath, device: torch.device) -> Fitted:
    """Return the fit in a file of any released format, on `device`."""
    header, arrays = read_file(path)
    if _checksum(arrays) != header.get("sha256"):
        raise ValueError(f"{path} is corrupt: its checksum does not match")
    description = json.loads(arrays.pop("description").numpy().tobytes())
    ids = padded_ids(description["user_ids"]), padded_ids(description["item_ids"])
    users, items = arrays["users"].long(), arrays["items"].long()
    seen = rows = Interactions(users, items, *ids, arrays.get("times"), arrays.get("values"))
    if "seen_users" in arrays:
        seen = Interactions(arrays["seen_users"].long(), arrays["seen_items"].long(), *ids)
    if int(header["version"]) < VERSION:
        from ..plugin.migrations import upgrade_file

        return upgrade_file(description, arrays, rows, seen, device)
    kinds = _SCORERS | {cls.__name__: cls for cls in Scorer.__subclasses__()}
    if description["scorer"] not in kinds:
        raise UnknownName("imported Scorer", description["scorer"], kinds)
    own = {name[7:]: a.to(device) for name, a in arrays.items() if name.startswith("scorer.")}
    scorer = kinds[description["scorer"]].from_arrays(own, rows)
    trending = arrays["trending"].to(device)
    return Fitted.described(description, scorer=scorer, rows=rows, seen=seen, trending=trending)


def read_file(
    path: FilePath, header_only: bool = False
) -> tuple[dict[str, str], dict[str, Tensor]]:
    """Return a model file's header and tensors, or say why it is not one that we can read."""
    if not resolved(path).is_file():
        raise FileNotFoundError(f"there is no model file at {path}")
    try:
        with safe_open(resolved(path), framework="pt") as file:
            header = file.metadata() or {}
            if header.get("format") != FORMAT or not header.get("version", "").isdigit():
                raise ValueError(f"{path} is not a model saved by recbole-sgde")
            if int(header["version"]) > VERSION:
                raise ValueError(
                    f"{path} has the newer format version {header['version']}, and this release "
                    f"reads up to {VERSION}: upgrade recbole-sgde"
                )
            names = [] if header_only else file.keys()
            # Copies, so that the model outlives any later change to the file.
            return header, {name: file.get_tensor(name).clone() for name in names}
    except SafetensorError as error:
        raise ValueError(f"{path} is cut short, corrupt or not a saved model ({error})") from None


def _checksum(arrays: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        array = arrays[name].numpy()
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.reshape(-1).data)
    return digest.hexdigest()
