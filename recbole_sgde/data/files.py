"""Writing a file so that it is either whole or absent."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

FilePath = str | os.PathLike[str]


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """A draft beside `path`, which takes its place if the block ends without an error."""
    target = Path(path)
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder, where a file should go")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{secrets.token_hex(4)}-{target.name}")
    try:
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: FilePath, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
