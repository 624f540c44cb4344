"""What a run's result depends on besides its data, so that a stale result is never reused."""

import contextlib
import dis
import hashlib
import importlib.metadata
import importlib.util
import inspect
import pickle
import re
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType

import numpy as np
import pandas as pd
from recbole.config import Config
from scipy.sparse import sparray, spmatrix
from torch import Tensor

from .run import settings_of, versions

_NO_EFFECT = {"data_path", "checkpoint_dir", "show_progress", "state"}
_COVERED = {"recbole_sgde", "recbole", "torch"}  # by the package's digest, and by versions
_LIBRARIES = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
_ARRAYS = np.ndarray, pd.DataFrame, pd.Series, sparray, spmatrix  # their repr is cut short
# Where properties, partials, methods and decorators keep a function.
_WRAPPED = ("fget", "func", "args", "keywords", "__func__", "__wrapped__")


def identity(config: Config) -> dict[str, object]:
    """A run's settings and versions, and a digest of this package's code and the model's."""
    settings = {key: value for key, value in settings_of(config).items() if key not in _NO_EFFECT}
    # This process runs the package as it was imported, and a new worker as it is now.
    code = _IMPORTED, _digests("recbole_sgde"), _UserCode(config.model_class).parts
    digest = hashlib.sha256(repr(code).encode()).hexdigest()
    return settings | {"versions": versions(), "code": digest}


class _UserCode:
    """The user's code that a model reaches through its names and its imports.

    A module or package counts with all its source. A script or notebook counts only with what the
    model refers to, so that editing its call of `compare` or `tune` loses no finished work.
    """

    def __init__(self, model_class: type) -> None:
        self.model_packages = {cls.__module__.partition(".")[0] for cls in model_class.__mro__}
        self.is_users = {"__main__": True, **dict.fromkeys(_COVERED, False)}
        self.seen: dict[int, tuple[int, object]] = {}  # holds each value, so that no id recurs
        self.parts: list[object] = []
        self._add(model_class)

    def _add(self, value: object) -> None:
        """Record what a value holds or does, without line numbers or addresses."""
        if isinstance(value, Tensor):
            value = value.detach().to_dense().cpu().double().numpy()
        if isinstance(value, _ARRAYS):
            self.parts.append(hashlib.sha256(pickle.dumps(value)).hexdigest())
        elif isinstance(value, int | float | str | bytes | None):
            self.parts.append(value)
        elif isinstance(value, tuple | set | frozenset):
            self.parts.append(len(value))
            for member in value if isinstance(value, tuple) else sorted(value, key=repr):
                self._add(member)
        elif id(value) in self.seen:
            self.parts.append(self.seen[id(value)][0])
        else:
            self.seen[id(value)] = len(self.seen), value
            self._add(self._contents(value))

    def _contents(self, value: object) -> tuple[object, ...]:
        if isinstance(value, list | Mapping):
            return tuple(value.items() if isinstance(value, Mapping) else value)
        if inspect.ismodule(value):
            return value.__name__, self._add_module(value.__name__)
        if isinstance(value, FunctionType) and self._add_module(value.__globals__.get("__name__")):
            return self._function(value)
        if isinstance(value, type) and self._add_module(value.__module__):
            # What abc and pydantic keep in a class differs from process to process.
            members = [
                (name, member)
                for name, member in vars(value).items()
                if inspect.isfunction(member) or not name.startswith(("__", "_abc_"))
            ]
            return value.__name__, value.__bases__, members, getattr(value, "model_fields", None)
        if self._add_module(type(value).__module__):
            return type(value), object.__getstate__(value)
        wrapped = [getattr(value, name, None) for name in _WRAPPED]
        return re.sub(r" at 0x\w+", "", repr(value)), wrapped

    def _function(self, function: FunctionType) -> tuple[object, ...]:
        codes = [*_nested(function.__code__)]
        self._add_imports(function.__code__)
        steps = [
            (code.co_code, code.co_names, [c for c in code.co_consts if not inspect.iscode(c)])
            for code in codes
        ]
        names = dict.fromkeys(name for code in codes for name in code.co_names)
        used = [function.__globals__[name] for name in names if name in function.__globals__]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # not yet assigned
                used.append(cell.cell_contents)
        # A module that was edited and not reloaded still runs its old functions.
        for module in [*filter(inspect.ismodule, used)]:
            if self._add_module(module.__name__):
                used += [vars(module)[name] for name in names if name in vars(module)]
        return steps, function.__defaults__, function.__kwdefaults__, used

    def _add_module(self, name: str | None) -> bool:
        """Record the user's source, or a library's version. Returns whether it is the user's."""
        package = (name or "__main__").partition(".")[0]
        if package not in self.is_users:
            places = _places(package)
            installed = any(place.is_relative_to(at) for place in places for at in _LIBRARIES)
            if package in sys.stdlib_module_names:  # unless a file of the user's has that name
                library = installed or not places
            else:
                library = installed and package not in self.model_packages
            self.is_users[package] = not library
            if library:
                with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                    self.parts.append(importlib.metadata.version(package))
            else:
                self.parts.append(_digests(package))
                for file in _source_files(package):
                    with contextlib.suppress(SyntaxError, ValueError):  # it cannot be in use
                        self._add_imports(compile(file.read_bytes(), file, "exec"))
        return self.is_users[package]

    def _add_imports(self, outer: CodeType) -> None:
        for code in _nested(outer):
            for step in dis.get_instructions(code):
                if step.opname == "IMPORT_NAME" and step.argval:
                    self._add_module(step.argval)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _nested(inner)


def _places(package: str) -> list[Path]:
    """A top-level module's file or a package's folders, found without importing it."""
    loaded = sys.modules.get(package)
    spec = getattr(loaded, "__spec__", None) if loaded else importlib.util.find_spec(package)
    if spec is not None and spec.submodule_search_locations:
        return [*map(Path, spec.submodule_search_locations)]
    return [Path(spec.origin)] if spec and spec.origin and spec.has_location else []


def _source_files(package: str) -> list[Path]:
    found = (file for place in _places(package) for file in (place, *place.rglob("*.py")))
    return sorted(filter(Path.is_file, found))


def _digests(package: str) -> list[str]:
    return [hashlib.sha256(file.read_bytes()).hexdigest() for file in _source_files(package)]


_IMPORTED = _digests("recbole_sgde")
