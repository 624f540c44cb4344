"""The recommend command. It loads no RecBole."""

import os
import re
from argparse import Namespace
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from ..data.writing import check_format, write_frames
from ..distributed.group import current_group
from ..distributed.launch import is_main_process, join_processes, process_count
from ..serving import saved
from ..serving.recommender import ROWS_AT_ONCE, Recommender
from .arguments import Settings, split_ids
from .guards import protect


def recommend(options: Namespace, settings: Settings) -> None:
    """Print or write lists from a saved model."""
    if options.output:
        check_format(options.output)
        protect(options.output, options.model_file, options.items, options.sessions)
    frames = _lists(options)
    if options.items:
        from ..data.reader import ReadOptions, read_titles

        reading = ReadOptions(item_column=options.item_column, encoding=options.encoding)
        titles = read_titles(options.items, reading, options.title_column)
        frames = (f.assign(title=[titles.get(item, "") for item in f["item"]]) for f in frames)
    try:
        if is_main_process() and options.output:
            print(f"Wrote {write_frames(frames, options.output):,} rows to {options.output}")
        elif is_main_process():
            for frame in frames:
                _print(frame)
    except BrokenPipeError:
        if process_count() == 1:
            raise
    deque(frames, maxlen=0)  # ranking needs every process, whether or not it uses the lists


def _lists(options: Namespace) -> Iterator[pd.DataFrame]:
    # The processes part after the last chunk, so none waits while the file is written.
    with join_processes(vars(options)) as own:
        group, header = current_group(), saved.read_file(options.model_file, header_only=True)[0]
        group.require_same({"their model file": header.get("sha256")})
        rec = Recommender.load(options.model_file, use_gpu=options.use_gpu, **own)
        allow, deny, history = (
            _ids(getattr(options, flag), rec.items, flag) for flag in ("allow", "deny", "history")
        )
        if options.sessions or history is not None:
            given = Path(options.sessions) if options.sessions else history
            yield rec.recommend_for(given, options.k, allow=allow, deny=deny)
            return
        users, known = _ids(options.users, rec.users, "users"), set(rec.users)
        users = rec.users if users is None else users
        if options.unknown == "error" and (strangers := [u for u in users if u not in known]):
            rec.recommend(strangers)  # so that every process raises, before any list is written
        n_chunks = 1 + len(users) * max(1, min(options.k, len(rec.items))) // ROWS_AT_ONCE
        for chunk in np.array_split(np.array(users, dtype=object), n_chunks):
            part = np.array_split(chunk, group.size)[group.rank]
            frame = rec.recommend(part, options.k, allow=allow, deny=deny, unknown=options.unknown)
            yield pd.concat(group.all_gather_object(frame), ignore_index=True)


def _ids(given: list[str] | None, known: list[str], flag: str) -> list[str] | None:
    """Return a flag's ids, with those in the file for `@FILE`. A known id is never a file."""
    if given is None:
        return None
    ids, is_known = [], set(known).__contains__
    for text in given:
        # An unknown user may well be called @name.
        is_file = text.startswith("@") and (flag != "users" or os.path.isfile(text[1:]))
        if not is_known(text) and is_file:
            ids += split_ids(Path(text[1:]).expanduser().read_text(encoding="utf-8-sig"))
        elif not is_known(text) and os.path.isfile(text):
            raise ValueError(f"--{flag}={text} names a file: to read ids from it, write @{text}")
        else:
            ids.append(text)
    return ids


def _print(frame: pd.DataFrame) -> None:
    """Print aligned columns. tabulate would take minutes over every user's list."""
    columns = []
    for name, values in frame.items():
        if values.dtype == object:  # control characters in an id must not drive the terminal
            cells = [
                text if text.isprintable() else re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)
                for text in values
            ]
        else:
            cells = [format(value, ".4f" if name == "score" else "d") for value in values.tolist()]
        cells.insert(0, str(name))
        width, align = max(map(len, cells)), str.ljust if values.dtype == object else str.rjust
        columns.append([align(cell, width) for cell in cells])
    print("\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True)))
