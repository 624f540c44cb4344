"""Run a job in another process, so that a crash, a hang or a full memory ends only that job."""

import math
import os
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, wait
from typing import Any

import psutil

from ..linalg.dense import ran_out_of_memory

_RESERVE = 0.03  # of the machine's memory: stop the job before the system stops something else


class JobFailed(Exception):
    def __init__(self, status: str, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Worker:
    """One process that serves job after job, and is replaced when a job takes it down."""

    def __init__(self, time_limit: float | None = None, memory_limit: float | None = None) -> None:
        """Limits are for each job, in seconds and gigabytes."""
        self.time_limit, self.memory_limit = time_limit or math.inf, memory_limit or math.inf
        self.executor: Any = None

    def run(self, job: Callable[..., Any], *arguments: Any) -> Any:
        import loky  # unlike multiprocessing, it can send classes from a script or a notebook

        if self.executor is None:
            self.executor = loky.ProcessPoolExecutor(1, env={"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"})
        try:
            process = psutil.Process(self.executor.submit(_process_id).result())
            future, start = self.executor.submit(job, *arguments), time.monotonic()
            while not wait([future], timeout=0.1).done:
                self._check_limits(process, time.monotonic() - start)
            return future.result()
        except JobFailed:
            self.close()
            raise
        except (BrokenExecutor, psutil.NoSuchProcess) as error:
            self.close()
            killed = "SIGKILL" in str(error)
            raise JobFailed("out of memory" if killed else "crashed", "its process died") from None
        except ImportError as error:
            raise JobFailed("missing package", f"it needs the package {error.name}") from None
        except Exception as error:
            full = ran_out_of_memory(error)
            reason = f"{type(error).__name__}: {' '.join(str(error).split())}"
            raise JobFailed("out of memory" if full else "failed", reason) from None

    def close(self) -> None:
        if self.executor is not None:
            self.executor.shutdown(kill_workers=True)
            self.executor = None

    def _check_limits(self, process: psutil.Process, elapsed: float) -> None:
        if elapsed > self.time_limit:
            raise JobFailed("timed out", f"it passed the time limit of {self.time_limit:g} s")
        used, machine = process.memory_info().rss / 2**30, psutil.virtual_memory()
        if used > self.memory_limit or machine.available < _RESERVE * machine.total:
            raise JobFailed("out of memory", f"it was stopped at {used:.1f} GB")


def _process_id() -> int:
    """Sending this function also makes the worker import the package, outside any job's time."""
    return os.getpid()
