"""The model in a file that may be replaced."""

import asyncio
import gc
import logging
import shutil
import tempfile
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

from ..serving.recommender import Recommender

_SECONDS_BETWEEN_LOOKS = 0.25
_log = logging.getLogger("uvicorn.error")


class Model(NamedTuple):
    """A `Recommender`, and the ids that it knows."""

    rec: Recommender
    users: Container[str]
    items: Container[str]


class ModelFile:
    """Holds the latest good model of a path.

    Attributes:
        model: It changes only in the event loop, so between batches.
        rejected: Why the file now at the path is not that model, if it is not.
    """

    def __init__(self, path: str, use_gpu: bool) -> None:
        self._path, self._use_gpu = Path(path).expanduser(), use_gpu
        self._version = self._look()
        self.model = self._load()
        self.rejected: str | None = None

    async def follow(self) -> None:
        """Switch to each new file for ever, unless it is bad."""
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            if (version := self._look()) == self._version:
                continue
            self._version = version
            try:
                self.model, self.rejected = await asyncio.to_thread(self._load), None
                _log.info("Now serving %s", self.model.rec.checksum)
            except Exception as error:  # whatever is wrong with it, the old one still works
                self.rejected = str(error)
                _log.error("Kept the old model: %s", error)
            gc.collect()  # or the old model's ids would wait for the next full collection

    def _look(self) -> tuple[int, ...] | None:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _load(self) -> Model:
        # From a copy: a file that is overwritten while it is mapped would kill the process.
        with tempfile.TemporaryDirectory() as folder:
            copy = shutil.copyfile(self._path, Path(folder, self._path.name))
            try:
                rec = Recommender.load(copy, use_gpu=self._use_gpu)
            except ValueError as error:
                raise ValueError(str(error).replace(str(copy), self._path.name)) from None
        users = rec.users
        rec.recommend(users[:1], deny=rec.items[:1])  # so that no request pays for its caches
        return Model(rec, set(users), set(rec.items))
