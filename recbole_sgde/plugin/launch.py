"""Joining the other processes that torchrun started."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch.distributed

from ..core.team import Team

_SILENCE_LIMIT = timedelta(minutes=5)


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", "1")) if "RANK" in os.environ else 1


@contextmanager
def joined_team(settings: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The settings that put a model in the team. There are none for a single process."""
    if process_count() == 1:
        yield {}
        return
    on_gpu = settings.get("use_gpu", True) and torch.cuda.is_available()
    gpu_id = int(os.environ.get("LOCAL_RANK", "0"))
    if on_gpu:
        if gpu_id >= torch.cuda.device_count():
            raise ValueError(
                "more processes than GPUs: lower --nproc_per_node, or set --use_gpu=False"
            )
        torch.cuda.set_device(gpu_id)
    else:
        _stop_preempting()
    torch.distributed.init_process_group("nccl" if on_gpu else "gloo", timeout=_SILENCE_LIMIT)
    yield {"team": Team(torch.distributed.get_rank(), process_count()), "gpu_id": gpu_id}
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def _stop_preempting() -> None:
    """Make this thread, and those that it starts, wait for a core when they wake.

    Gloo's socket thread spins on a lock that a sender holds. With every core busy it would push
    that sender aside and spin for a whole time slice, which triples the cost of a small sum.
    """
    if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
        with suppress(OSError):  # some sandboxes know only the default policy
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
