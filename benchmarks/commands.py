"""Timing a whole command, from the start of Python."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from .common import Cost


def run_command(*arguments: str, **environment: str) -> Cost:
    """Run Python in an empty folder. The memory is that of the largest process it starts."""
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent.parent), **environment}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        start, peak = time.perf_counter(), 0
        job = psutil.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=environment,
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
