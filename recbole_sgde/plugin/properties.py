"""Our property files."""

import copy
import functools
from pathlib import Path
from typing import Any

import yaml

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the folder inside the package; a checkout keeps it alongside.
ROOT = next(
    path for path in (_PACKAGE / "properties", _PACKAGE.parent / "properties") if path.is_dir()
)


@functools.cache
def _parsed(path: Path) -> dict[str, Any]:
    return yaml.safe_load(path.read_text(encoding="utf-8")) if path.is_file() else {}


def read(name: str) -> dict[str, Any]:
    """The contents of `properties/NAME.yaml`; empty where there is no such file."""
    return copy.deepcopy(_parsed(ROOT / f"{name}.yaml"))


def names(folder: str) -> list[str]:
    return sorted(path.stem for path in (ROOT / folder).glob("*.yaml"))


def for_model(model_class: type, dataset: str, protocol: str | None) -> dict[str, Any]:
    """Model defaults under the dataset's section. A subclass inherits its nearest ancestor's."""
    lineage = [
        cls.__name__ for cls in model_class.__mro__ if cls.__module__.startswith("recbole_sgde.")
    ]
    settings: dict[str, Any] = {}
    for name in reversed(lineage):
        settings |= read(f"model/{name}")
    file = read(f"dataset/{dataset}")
    sections = file.get("protocols", {}).get(protocol, file.get("models", {}))
    if isinstance(sections, str):  # the name of the fixed split that this protocol imitates
        sections = read(f"dataset/{sections}")["models"]
    return settings | (sections.get(lineage[0], {}) if lineage else {})
