"""Joining the other processes that torchrun started."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch.distributed
from recbole.config import Config

from ..distributed.group import ProcessGroup
from .epochs import descends
from .evaluation import mode_suits_lists

_SILENCE_VARIABLE, _SILENCE_SECONDS = "RECBOLE_SGDE_TIMEOUT", "300"


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", "1")) if "RANK" in os.environ else 1


def is_main_process() -> bool:
    """Whether this is the process that logs and writes."""
    return process_count() == 1 or os.environ["RANK"] == "0"


@contextmanager
def joined_team(given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The settings that put a model in the team. There are none for a single process.

    `given` is what the user asked for. Inside the block, a slow write keeps the others waiting.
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
    with _threads_that_wait_their_turn():
        torch.distributed.init_process_group("nccl" if on_gpu else "gloo", timeout=_silence_limit())
    team = ProcessGroup(torch.distributed.get_rank(), process_count())
    try:
        team.require_same(given)
        yield {"team": team, "gpu_id": gpu_id}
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


def attach_to_nproc() -> None:
    """RecBole's launcher pickles its target by name. As ours, it brings the plugin along."""
    from recbole.quick_start import run_recboles

    run_recboles.__module__ = __name__
    globals()[run_recboles.__name__] = run_recboles


def require_shareable(config: Config) -> None:
    """Refuse what a team cannot do, before any data is read."""
    if not getattr(config.model_class, "shards_users", False):
        raise ValueError(
            f"{config['model']} runs in one process: start it without torchrun, "
            "or fit SGDE, RSGDE or CSGDE instead"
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
