"""Whole commands, from the start of Python."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from .common import Cost

_LOOPBACK = "127.0.0.1"


def run_command(*arguments: str) -> Cost:
    """Run Python in an empty folder. The memory is that of the largest process it starts."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        start, peak = time.perf_counter(), 0
        job = psutil.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=_environment(),
            stdout=output,
            stderr=subprocess.STDOUT,
        )
        while job.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, *(p.memory_info().rss for p in (job, *job.children())))
            time.sleep(0.03)
        seconds = time.perf_counter() - start
        output.seek(0)
        if job.returncode:
            raise RuntimeError(f"{arguments} failed: {output.read()[-2000:]}")
        return Cost(seconds, peak / 2**30, output.read())


def torchrun(n_processes: int, folder: str, *arguments: str) -> None:
    """Single-threaded CPU processes on loopback. A memory watcher would take their cores."""
    with socket.socket() as free:
        free.bind((_LOOPBACK, 0))
        port = free.getsockname()[1]
    launcher = f"--nproc_per_node={n_processes} --master_addr={_LOOPBACK} --master_port={port}"
    single = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    job = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launcher.split(), *arguments],
        cwd=folder,
        env=_environment(GLOO_SOCKET_IFNAME=loopback_interface(), **single),
        capture_output=True,
        text=True,
    )
    if job.returncode:
        raise RuntimeError(f"{arguments} failed: {job.stderr[-4000:]}")


def loopback_interface() -> str:
    return next(name for _, name in socket.if_nameindex() if name.startswith("lo"))


def _environment(**added: str) -> dict[str, str]:
    return {**os.environ, "PYTHONPATH": str(Path(__file__).parent.parent), **added}
