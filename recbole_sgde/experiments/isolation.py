"""Run a job in another process, so that a crash, a hang or a full memory ends only that job."""

import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, wait
from contextlib import suppress
from importlib import import_module
from typing import Any

import psutil
from tqdm import tqdm

from ..errors import ran_out_of_memory
from ..linalg.memory import host_memory

_RESERVE = 0.03  # of all memory: stop the job before the system stops something else


class JobFailed(Exception):
    """A job did not finish. `status` says how, in a word or two."""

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
            self.executor = loky.ProcessPoolExecutor(
                1,
                initializer=_start_worker,
                initargs=(os.getpid(),),
                env={"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"},
            )
        try:
            process = psutil.Process(self.executor.submit(os.getpid).result())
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
        used, memory = process.memory_info().rss / 2**30, host_memory()
        if used > self.memory_limit or memory.available < _RESERVE * memory.total:
            raise JobFailed("out of memory", f"it was stopped at {used:.1f} GB")


def _start_worker(parent_id: int) -> None:
    """Prepare the worker, outside any job's time."""
    tqdm.set_lock(threading.RLock())  # its own lock is a semaphore, which a killed worker leaks
    threading.Thread(target=_exit_with, args=(parent_id,), daemon=True).start()
    import_module(".compare", __package__)


def _exit_with(parent_id: int) -> None:
    """End this process once its parent is dead: one that gets SIGKILL cannot see to that."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_id)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(1)
