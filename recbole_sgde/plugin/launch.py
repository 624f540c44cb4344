"""Joining the other processes that torchrun started."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch.distributed
from recbole.config import Config

from ..core.team import Team
from .epochs import descends
from .evaluation import mode_suits_lists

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
    with _threads_that_wait_their_turn():
        torch.distributed.init_process_group("nccl" if on_gpu else "gloo", timeout=_SILENCE_LIMIT)
    yield {"team": Team(torch.distributed.get_rank(), process_count()), "gpu_id": gpu_id}
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def require_shareable(config: Config) -> None:
    """Refuse what a team cannot do, before any data is read."""
    if not getattr(config.model_class, "shards_users", False):
        raise ValueError(
            f"{config['model']} runs in one process: start it without torchrun, "
            "or choose --model=SGDE, RSGDE or CSGDE"
        )
    if config["learn_projection"] and not descends(config, config.model_class):
        raise ValueError(
            "several processes train only by plain SGD on SGDE's loss, with one uniform negative "
            "and no weight_decay or clip_grad_norm: run without torchrun"
        )
    if not all(mode_suits_lists(config, mode) for mode in config["eval_args"]["mode"].values()):
        raise ValueError(
            "several processes report only top-k metrics, on full ranking or under gcne-paper: "
            "run without torchrun"
        )


@contextmanager
def _threads_that_wait_their_turn() -> Iterator[None]:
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
