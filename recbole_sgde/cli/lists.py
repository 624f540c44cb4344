"""What the commands that list items share: flags for rules, and the output."""

import os
import re
from argparse import Namespace
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from ..data.writing import check_format, write_frames
from ..serving.conditions import written_caps, written_where
from ..serving.recommender import Recommender
from .arguments import read_options, split_ids
from .guards import protect

_TITLES = ("title", "name", "product_name", "item_name", "description")


def check_output(options: Namespace, *inputs: str | None, ids: Iterable[list[str] | None]) -> None:
    """Refuse an output that cannot be written, or that is a file which the command reads."""
    if options.output:
        check_format(options.output)
        texts = [text for own in (*ids, options.allow, options.deny) for text in own or ()]
        files = [text[1:] for text in texts if text.startswith("@")]
        tables = (options.allow_table, options.deny_table, options.items)
        protect(options.output, options.model_file, *tables, *inputs, *files)


def rules_of(options: Namespace, rec: Recommender) -> dict[str, Any]:
    """Return the flags that are rules, as keywords of a call for lists."""
    known = set(rec.items)
    rules: dict[str, Any] = {}
    for flag in ("allow", "deny"):
        if table := getattr(options, f"{flag}_table"):
            rules[flag] = _by_owner(table, options)
        elif getattr(options, flag) is not None:
            rules[flag] = ids_of(options, flag, known)
    attributes = options.attributes
    if attributes is None and not options.items:
        by_lower = {name.lower(): name for name in rec.attributes}
        attributes = [by_lower[name] for name in _TITLES if name in by_lower][:1]
    where, caps = written_where(options.where), written_caps(options.max_per)
    return rules | {"where": where, "max_per": caps, "attributes": attributes}


def ids_of(options: Namespace, flag: str, known: Container[str]) -> list[str]:
    """Return a flag's ids, with those in the file for `@FILE`. A known id is never a file."""
    ids = []
    for text in getattr(options, flag):
        # An unknown user may well be called @name.
        is_file = text.startswith("@") and (flag != "users" or os.path.isfile(text[1:]))
        if text not in known and is_file:
            ids += split_ids(Path(text[1:]).expanduser().read_text(encoding="utf-8-sig"))
        elif text not in known and os.path.isfile(text):
            raise ValueError(f"--{flag}={text} names a file: to read ids from it, write @{text}")
        else:
            ids.append(text)
    return ids


def deliver(frames: Iterable[pd.DataFrame], options: Namespace) -> None:
    """Write the lists to `--output`, or print them."""
    if options.items:
        from ..data.reader import ReadOptions, read_titles

        reading = ReadOptions(**read_options(options))
        titles = read_titles(options.items, reading, options.title_column)
        frames = (f.assign(title=[titles.get(item, "") for item in f["item"]]) for f in frames)
    if options.output:
        print(f"Wrote {write_frames(frames, options.output):,} rows to {options.output}")
    else:
        for frame in frames:
            _print(frame)


def _by_owner(path: str, options: Namespace) -> dict[str, list[str]]:
    from ..data.reader import ReadOptions, read_interactions

    rows = read_interactions(path, ReadOptions(encoding=options.encoding), keep="all")[0]
    lists: dict[str, list[str]] = {}
    pairs = zip(rows.user_ids[rows.users.numpy()], rows.item_ids[rows.items.numpy()], strict=True)
    for owner, item in pairs:
        lists.setdefault(owner, []).append(item)
    return lists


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
