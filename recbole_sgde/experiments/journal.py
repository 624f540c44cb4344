"""The file in which a search keeps its trials, and which survives being cut short."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from ..data.files import FilePath


@contextmanager
def open_journal(output: FilePath | None) -> Iterator[JournalStorage | None]:
    """The storage in `OUTPUT.trials`, for this search alone. None where there is no output."""
    if output is None:
        yield None
        return
    path = Path(f"{os.path.expanduser(output)}.trials")
    path.parent.mkdir(parents=True, exist_ok=True)
    # The system frees this lock when its process dies. Optuna's own would stay behind.
    lock = FileLock(path.with_suffix(".lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise ValueError(f"another search is writing {path}: choose another output") from None
    try:
        _drop_damaged_end(path)
        yield JournalStorage(JournalFileBackend(str(path), lock))  # type: ignore[arg-type]
    finally:
        lock.release()


def _drop_damaged_end(path: Path) -> None:
    """Cut the journal at its first broken line. Later lines would refer to what that one held."""
    with path.open("a+b") as file:
        file.seek(0)
        whole = 0
        with suppress(ValueError):
            for line in file:
                if not (line.endswith(b"\n") and json.loads(line)):
                    break
                whole += len(line)
        file.truncate(whole)
