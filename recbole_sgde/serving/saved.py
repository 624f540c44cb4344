"""The saved model: one safetensors file with a version and a checksum. See docs/recommender.md."""

import hashlib
import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..data.files import FilePath, replacing

FORMAT = "recbole-sgde"
VERSION = 2


def write_model(path: FilePath, description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    from safetensors.torch import save_file

    arrays = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    # As a tensor, because safetensors caps its header and ids can be many.
    text = bytearray(json.dumps(description).encode())
    arrays["description"] = torch.frombuffer(text, dtype=torch.uint8)
    header = {"format": FORMAT, "version": str(VERSION), "sha256": _checksum(arrays)}
    with replacing(path) as draft:
        draft.touch()
        mode = draft.stat().st_mode  # safetensors would make the file private to its owner
        save_file(arrays, draft, header)
        draft.chmod(mode)


def read_model(path: FilePath) -> tuple[dict[str, Any], dict[str, Tensor]]:
    from safetensors import SafetensorError, safe_open

    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no model file at {path}")
    try:
        with safe_open(path, framework="pt") as file:
            header = file.metadata() or {}
            if header.get("format") != FORMAT or not header.get("version", "").isdigit():
                raise ValueError(f"{path} is not a model saved by recbole-sgde")
            if int(header["version"]) > VERSION:
                raise ValueError(
                    f"{path} has the newer format version {header['version']}, and this release "
                    f"reads up to {VERSION}: upgrade recbole-sgde"
                )
            # Copies, so that the model outlives any later change to the file.
            arrays = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"{path} is cut short, corrupt or not a saved model ({error})") from None
    if _checksum(arrays) != header.get("sha256"):
        raise ValueError(f"{path} is corrupt: its checksum does not match")
    description = json.loads(arrays.pop("description").numpy().tobytes())
    return description | {"sha256": header["sha256"]}, arrays


def _checksum(arrays: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        array = arrays[name].numpy()
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.reshape(-1).data)
    return digest.hexdigest()
