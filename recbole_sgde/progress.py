"""The stage of a long job and how far it is, on a terminal.

Whoever starts a job enters a `Progress`. The code that does the work calls `stage` and `advance`,
which do nothing outside one.
"""

import sys
import time
from contextvars import ContextVar
from typing import Any

_QUIET_SECONDS = 1.0  # a job that ends sooner shows nothing
_current: ContextVar["Progress | None"] = ContextVar("progress", default=None)


class Progress:
    """One line on standard error, if that is a terminal. It may be entered several times."""

    def __init__(self, shown: bool = True) -> None:
        self.shown = shown and sys.stderr is not None and sys.stderr.isatty()
        self.start = time.monotonic()
        self.bar: Any = None

    def __enter__(self) -> None:
        self._token = _current.set(self if self.shown else None)

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)
        self.clear()

    def clear(self) -> None:
        """Take the line away."""
        if self.bar is not None:
            self.bar.close()
        self.bar = None


def stage(name: str, total: int | None = None, done: int = 0) -> None:
    """Say what the job does next, and how many steps that has."""
    if job := _current.get():
        from tqdm import tqdm

        job.clear()
        delay = max(0, job.start + _QUIET_SECONDS - time.monotonic())
        form = "{desc} [{elapsed}]" if total is None else None
        job.bar = tqdm(
            desc=name, total=total, initial=done, leave=False, delay=delay, bar_format=form
        )


def advance(steps: int = 1) -> None:
    """Count steps of the present stage."""
    if (job := _current.get()) and job.bar is not None:
        job.bar.update(steps)
