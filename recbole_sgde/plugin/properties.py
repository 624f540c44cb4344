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
    """Return the contents of `properties/NAME.yaml`; empty where there is no such file."""
    return copy.deepcopy(_parsed(ROOT / f"{name}.yaml"))


def names(folder: str) -> list[str]:
    """Return the names of the files in one folder of `properties/`."""
    return sorted(path.stem for path in (ROOT / folder).glob("*.yaml"))


def layers(model_class: type, dataset: str, protocol: str | None) -> dict[str, dict[str, Any]]:
    """Return a run's settings by property file, weakest first. A subclass has its ancestors'."""
    lineage = [
        cls.__name__ for cls in model_class.__mro__ if cls.__module__.startswith("recbole_sgde.")
    ]
    found = {f"model/{name}": read(f"model/{name}") for name in reversed(lineage)}
    file = read(f"dataset/{dataset}")
    sections = file.get("protocols", {}).get(protocol, file.get("models", {}))
    if isinstance(sections, str):  # the name of the fixed split that this protocol imitates
        dataset, sections = sections, read(f"dataset/{sections}")["models"]
    found[f"dataset/{dataset}"] = sections.get(lineage[0], {}) if lineage else {}
    found[f"protocol/{protocol}"] = read(f"protocol/{protocol}")
    return {f"properties/{name}.yaml": settings for name, settings in found.items() if settings}
