"""Joining the other processes that torchrun started."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch.distributed

from .group import ProcessGroup, using_group

_SILENCE_VARIABLE, _SILENCE_SECONDS = "RECBOLE_SGDE_TIMEOUT", "300"


def process_count() -> int:
    """Return the number of processes that the launcher started."""
    return int(os.environ.get("WORLD_SIZE", "1")) if "RANK" in os.environ else 1


def is_main_process() -> bool:
    """Return whether this is the process that logs and writes."""
    return process_count() == 1 or os.environ["RANK"] == "0"


@contextmanager
def join_processes(given: Mapping[str, object]) -> Iterator[dict[str, Any]]:
    """Make the launcher's processes the current group. Inside, a slow write keeps all waiting.

    Args:
        given: What the user asked for, which must be the same in every process.

    Yields:
        The settings that are this process's own. A single process has none.
    """
    if process_count() == 1:
        yield {}
        return
    on_gpu = given.get("use_gpu", True) and torch.cuda.is_available()
    gpu_id = int(os.environ.get("LOCAL_RANK", "0"))
    if on_gpu:
        if gpu_id >= torch.cuda.device_count():
            raise ValueError(
                "more processes than GPUs: lower --nproc_per_node, or set --use_gpu=False"
            )
        torch.cuda.set_device(gpu_id)
    if not is_main_process():
        logging.disable()
        warnings.simplefilter("ignore")
    with _batch_scheduling():
        torch.distributed.init_process_group("nccl" if on_gpu else "gloo", timeout=_silence_limit())
    group = ProcessGroup(torch.distributed.get_rank(), process_count())
    try:
        group.require_same(given)
        with using_group(group):
            yield {"gpu_id": gpu_id}
        torch.distributed.barrier()
    except RuntimeError as error:
        # Gloo's errors have no class of their own.
        if not (isinstance(error, torch.distributed.DistError) or "gloo/transport" in str(error)):
            raise
        raise ConnectionError(
            f"another process stopped, or was silent for longer than {_SILENCE_VARIABLE} allows: "
            f"see its output ({error})"
        ) from None
    torch.distributed.destroy_process_group()


def _silence_limit() -> timedelta:
    seconds = os.environ.get(_SILENCE_VARIABLE, _SILENCE_SECONDS)
    if not (seconds.isdecimal() and int(seconds)):
        raise ValueError(f"{_SILENCE_VARIABLE} is a positive number of seconds, not {seconds!r}")
    return timedelta(seconds=int(seconds))


@contextmanager
def _batch_scheduling() -> Iterator[None]:
    """Threads started inside do not take a core from a running thread when they wake.

    Gloo's socket thread spins on a lock that a sender holds. With every core busy it would push
    that sender aside and spin for a whole time slice, which triples the cost of a small sum.
    """
    with ExitStack() as stack:
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
            with suppress(OSError):  # some sandboxes know only the default policy
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield
