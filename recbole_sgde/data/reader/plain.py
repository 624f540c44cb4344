"""Files as DuckDB can parse them, and errors that name them."""

import bz2
import codecs
import gzip
import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import IO, Any

import torch

from ...errors import EmptyTable
from ...linalg.memory import require_memory

_MEMORY_PER_FILE_BYTE = 2  # a floor: no table loads in less, and files of bare ids take ten
_BROKEN_ARCHIVE = (EOFError, OSError, zipfile.BadZipFile, lzma.LZMAError, zlib.error)


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not re.match("__MACOSX|.*/$", name)]
        if len(members) != 1:
            raise ValueError(f"it holds {len(members)} files: unpack the one to read")
        return archive.open(members[0])


_UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip,
}


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Turn any fault of the input into one short line that names it."""
    try:
        yield
    except (ValueError, *_BROKEN_ARCHIVE) as error:
        if isinstance(error, OSError) and error.errno:  # the system's, such as a missing file
            raise
        cause = " ".join(str(error).split())[:600]
        if isinstance(error, UnicodeError):
            cause = "its encoding is another: name it, as in --encoding=cp1252 or --encoding=utf-16"
        kind = EmptyTable if isinstance(error, EmptyTable) else ValueError
        raise kind(f"{path}: {cause}") from None


@contextmanager
def plain_file(path: Path, encoding: str | None = None, rewrite: bool = False) -> Iterator[Path]:
    """Yield the file itself if it is uncompressed UTF-8, and else a temporary copy that is.

    Args:
        path: A file or a pipe.
        encoding: That of its text.
        rewrite: Copy it in any case, with one kind of line end and no byte-order mark.
    """
    try:
        recode = rewrite or codecs.lookup(encoding or "utf-8").name not in ("utf-8", "utf-8-sig")
    except LookupError as error:
        raise ValueError(error) from None
    unpack = _UNPACKERS.get(path.suffix.lower())
    odd_name = "\\" in path.absolute().as_posix()  # DuckDB's patterns split at a backslash
    with ExitStack() as stack:
        plain = path
        if recode or unpack or odd_name or not path.is_file():
            content: Any = stack.enter_context(unpack(path) if unpack else path.open("rb"))
            plain = Path(stack.enter_context(tempfile.TemporaryDirectory()), "table")
            if recode:
                content = TextIOWrapper(content, encoding or "utf-8-sig")
            with (
                plain.open("w", encoding="utf-8", newline="")
                if recode
                else plain.open("wb") as copy
            ):
                shutil.copyfileobj(content, copy)
        needed = _MEMORY_PER_FILE_BYTE * plain.stat().st_size
        require_memory(needed, torch.device("cpu"), f"reading {path}", "use fewer rows or columns")
        yield plain


def first_lines(path: Path) -> list[str]:
    """Return the lines that begin in the first 64 kB of a plain file."""
    with path.open(encoding="utf-8-sig") as text:
        lines = (text.read(1 << 16) + text.readline(1 << 15)).split("\n")
    if not any(map(str.strip, lines)):
        raise ValueError("it is empty")
    return lines
