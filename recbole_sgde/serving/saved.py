"""The saved model: one safetensors file with a version and a checksum. See docs/recommender.md."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ..autosgde.scorer import AutoScorer  # noqa: F401  (a file may name it)
from ..data.catalogue import Catalogue
from ..data.files import FilePath, replacing, resolved
from ..data.interactions import COLUMNS, FINER_UNITS_FROM, Feedback, Interactions, padded_ids
from ..data.summary import Growth, Summary
from ..errors import UnknownName
from ..scorers.base import Scorer
from ..scorers.factors import FactorScorer  # noqa: F401

FORMAT = "recbole-sgde"
VERSION = 3
_PLAIN = ("model", "settings", "protocol", "quality")
Quality = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Fitted:
    """All that a `Recommender` holds, and its file too.

    Attributes:
        model, settings, protocol: What was fitted, and to predict what.
        rows: What it was fitted on.
        seen: Every row, in the same codes. Most models are fitted on fewer: each like, once.
        repeats: Whether lists may hold items that the user has.
        reading: The options with which its table was read, which later ones are read with too.
        growth: What updates have added, if any.
        checksum: That of the file that it came from, if it did.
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
    repeats: bool = False
    reading: Mapping[str, Any] = field(default_factory=dict)
    growth: Growth | None = None
    checksum: str | None = None

    @cached_property
    def time_unit(self) -> float:
        """How many of its units make a second. A checkpoint's times may be finer than seconds."""
        latest = float(self.rows.known_times().max())
        return 1000.0 ** sum(latest >= start for start in FINER_UNITS_FROM)

    @classmethod
    def described(cls, description: Mapping[str, Any], **parts: Any) -> Self:
        """Return the fit that a file describes, given the parts that its tensors hold."""
        summary = description["summary"] and Summary(**description["summary"])
        named = {key: description[key] for key in _PLAIN}
        return cls(**named, summary=summary, **parts)


def save(fitted: Fitted, path: FilePath) -> None:
    """Write a fit in the present format, whole or not at all."""
    from safetensors.torch import save_file

    rows, seen = fitted.rows, fitted.seen
    description = {
        **{key: getattr(fitted, key) for key in (*_PLAIN, "repeats", "reading")},
        "summary": fitted.summary and asdict(fitted.summary),
        "growth": fitted.growth and asdict(fitted.growth),
        "scorer": type(fitted.scorer).__name__,
        "user_ids": rows.user_ids[1:].tolist(),
        "item_ids": rows.item_ids[1:].tolist(),
        "event_names": rows.event_names,
        "feedback": rows.feedback and asdict(rows.feedback),
    }
    tensors = _columns(rows, "") | ({} if seen is rows else _columns(seen, "seen_"))
    if catalogue := rows.catalogue:
        description["catalogue"] = {
            "ids": catalogue.ids[1:].tolist(),
            "cells": {name: cells.tolist() for name, cells in catalogue.cells.items()},
            "vectors": list(catalogue.vectors),
        }
        for number, vectors in enumerate(catalogue.vectors.values()):
            tensors[f"catalogue.{number}"] = torch.from_numpy(vectors)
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
    seen = rows = _rows(description, arrays)
    if "seen_users" in arrays:
        seen = replace(rows, **_read_columns(arrays, "seen_"))
    if int(header["version"]) < VERSION:
        from ..plugin.migrations import upgrade_file

        return replace(
            upgrade_file(description, arrays, rows, seen, device), checksum=header["sha256"]
        )
    if description["scorer"] not in Scorer.subclasses:
        raise UnknownName("imported Scorer", description["scorer"], Scorer.subclasses)
    own = {name[7:]: a.to(device) for name, a in arrays.items() if name.startswith("scorer.")}
    scorer = Scorer.subclasses[description["scorer"]].from_arrays(own, rows)
    trending = arrays["trending"].to(device)
    parts = {"scorer": scorer, "rows": rows, "seen": seen, "trending": trending}
    growth = description["growth"] and Growth(**description["growth"])
    plain = {key: description[key] for key in ("repeats", "reading")}
    return Fitted.described(description, growth=growth, checksum=header["sha256"], **plain, **parts)


def _columns(rows: Interactions, prefix: str) -> dict[str, Tensor]:
    narrow = rows.columns | {"users": rows.users.int(), "items": rows.items.int()}
    return {prefix + name: column for name, column in narrow.items()}


def _read_columns(arrays: Mapping[str, Tensor], prefix: str) -> dict[str, Any]:
    codes = {name: arrays[prefix + name].long() for name in ("users", "items")}
    return {name: arrays.get(prefix + name) for name in COLUMNS} | codes


def _rows(description: Mapping[str, Any], arrays: Mapping[str, Tensor]) -> Interactions:
    if catalogue := description.get("catalogue"):
        cells = {name: np.array(texts, dtype=object) for name, texts in catalogue["cells"].items()}
        names = enumerate(catalogue["vectors"])
        vectors = {name: arrays[f"catalogue.{number}"].numpy() for number, name in names}
        catalogue = Catalogue(padded_ids(catalogue["ids"]), cells, vectors)
    feedback = description.get("feedback")
    return Interactions(
        **_read_columns(arrays, ""),
        user_ids=padded_ids(description["user_ids"]),
        item_ids=padded_ids(description["item_ids"]),
        event_names=tuple(description.get("event_names", [""])),
        catalogue=catalogue,
        feedback=feedback and Feedback(**feedback),
    )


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
