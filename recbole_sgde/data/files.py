"""Writing a file so that it is either whole or absent."""

import errno
import os
import shutil
import signal
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

FilePath = str | os.PathLike[str]

_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


def resolved(path: FilePath) -> Path:
    """The absolute path, with `~` expanded and symbolic links followed."""
    return Path(os.path.realpath(os.path.expanduser(path)))


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a draft's path, and move the draft to `path` if the block ends without an error.

    A file that was there keeps its mode, and a symbolic link is written through. A device, a pipe
    or this process's own output receives the draft's bytes, and is never replaced.

    Raises:
        OSError: In one line that names `path`, whichever library ran out of room.
    """
    given, target = Path(os.path.expanduser(path)), resolved(path)
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder, where a file should go")
    with _naming_output(path):
        stream = _stream(given)
        if stream is None:
            target.parent.mkdir(parents=True, exist_ok=True)
        # Only its owner can enter this folder, whatever mode a library gives the draft.
        beside = target.parent if stream is None else None
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=beside) as folder:
            draft = Path(folder, given.name)
            draft.touch()
            fresh = draft.stat()  # what the umask and the folder give a new file
            draft.unlink()
            yield draft
            if stream is None:
                _copy_access(target.stat() if target.exists() else fresh, draft)
                draft.replace(target)
            else:
                print(end="", flush=True)  # what was printed before comes first
                with (
                    open(stream, "wb", closefd=stream is given) as sink,
                    draft.open("rb") as source,
                ):
                    shutil.copyfileobj(source, sink)


def write_text(path: FilePath, text: str) -> None:
    """Replace a file with UTF-8 text."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


@contextmanager
def keeping_interrupts() -> Iterator[None]:
    """Raise what a SIGINT or SIGTERM handler raised, which DuckDB turns into a RuntimeError."""
    in_main = threading.current_thread() is threading.main_thread()  # no other runs handlers
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    handlers = {int(n): handler for n in numbers if callable(handler := signal.getsignal(n))}
    raised: list[BaseException] = []

    def record(number: int, frame: FrameType | None) -> None:
        try:
            handlers[number](number, frame)
        except BaseException as interrupt:
            raised.append(interrupt)
            raise

    try:
        for number in handlers:
            signal.signal(number, record)
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if raised:
            raise raised[0] from None


def _stream(path: Path) -> Path | int | None:
    """The descriptor or special file that `path` leads to. None for an ordinary or a new file."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    for descriptor in (1, 2):  # /dev/stdout may lead to a file that the shell appends to
        with suppress(OSError):
            if os.path.samestat(status, os.fstat(descriptor)):
                return descriptor
    return None if stat.S_ISREG(status.st_mode) else path


def _copy_access(status: os.stat_result, draft: Path) -> None:
    """Give a draft a file's mode, and its group and owner as far as this process may."""
    with suppress(OSError, AttributeError):  # Windows has no chown
        os.chown(draft, -1, status.st_gid)
        os.chown(draft, status.st_uid, -1)
    if draft.stat().st_mode != status.st_mode:  # some mounts refuse any chmod
        draft.chmod(stat.S_IMODE(status.st_mode))


@contextmanager
def _naming_output(path: FilePath) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # DuckDB, safetensors and torch each report a full disk with an error of their own.
        reasons = [reason for reason in _NO_ROOM if reason in f"{error} {error.__context__}"]
        if isinstance(error, OSError) and error.errno:
            raise type(error)(f"cannot write {path}: {error.strerror}") from error
        if reasons:
            raise OSError(f"cannot write {path}: {reasons[0]}") from error
        raise
