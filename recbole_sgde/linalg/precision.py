"""Products in full float32, whatever `torch.set_float32_matmul_precision` allows."""

import contextlib
import threading
from collections.abc import Callable

import torch

# torch 2.9 added a setting for each backend beside the general one.
_BACKENDS = [
    backend.matmul
    for backend in (torch.backends.cuda, torch.backends.mkldnn)
    if hasattr(getattr(backend, "matmul", None), "fp32_precision")
]


class _FullPrecision(contextlib.ContextDecorator):
    """The setting is the whole process's, so the last thread to leave restores it."""

    def __init__(self) -> None:
        self.lock, self.depth = threading.Lock(), 0
        self.restore: Callable[[], None] | None = None

    def __enter__(self) -> None:
        with self.lock:
            if not self.depth:
                self.restore = _raise_precision()
            self.depth += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.depth -= 1
            if not self.depth and self.restore:
                self.restore()


def _raise_precision() -> Callable[[], None] | None:
    """Switch to full float32, and return what switches back if anything changed."""
    general, own = "highest", [backend.fp32_precision for backend in _BACKENDS]
    with contextlib.suppress(RuntimeError):  # torch gives no answer where the settings disagree
        general = torch.get_float32_matmul_precision()
    if general == "highest" and {*own} <= {"none", "ieee"}:
        return None

    def restore() -> None:
        torch.set_float32_matmul_precision(general)
        for backend, precision in zip(_BACKENDS, own, strict=True):
            backend.fp32_precision = precision

    torch.set_float32_matmul_precision("highest")
    return restore


full_precision = _FullPrecision()
"""A decorator and context manager. TF32 keeps three digits: too few to converge, or to rank."""
