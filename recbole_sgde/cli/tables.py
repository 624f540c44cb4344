"""The import, fit and recommend commands."""

import re
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path

import pandas as pd
from tabulate import tabulate

from ..data.table import ReadOptions, read_table, read_titles, write_inter
from ..data.writing import check_format, write_frames
from ..plugin.config import RunConfig, given_settings, split_sections
from ..plugin.launch import is_main_process, joined_team, process_count
from ..serving.recommender import Recommender
from .experiments import Settings, protect, require_one_process


def _read_options(options: Namespace) -> Settings:
    return {field.name: getattr(options, field.name, None) for field in fields(ReadOptions)}


def _refuse_settings(settings: Settings) -> None:
    if settings:
        raise ValueError(f"this command has no flag --{next(iter(settings))} (see --help)")


def import_table(options: Namespace, settings: Settings) -> None:
    require_one_process("import")
    _refuse_settings(settings)
    name = options.dataset
    if Path(name).name != name or name in ("", ".."):
        raise ValueError(
            f"--dataset is a name, not a path like {name!r}; the folder is --data_path"
        )
    target = Path(options.data_path, name, f"{name}.inter")
    if any(target.parent.glob("*.inter")) and not options.overwrite:
        raise FileExistsError(f"{target.parent} already holds a dataset; --overwrite replaces it")
    table = read_table(options.table, ReadOptions(**_read_options(options)), with_times=True)
    write_inter(table, target)
    print(f"{table.summary}\nWrote {target}")


def fit(options: Namespace, settings: Settings) -> None:
    protect(options.output, options.table, *options.config_files)
    model = options.model or split_sections(options.config_files, settings)[0].get(
        "model", "AutoSGDE"
    )
    given = given_settings(model, options.config_files, settings)
    given.pop("model", None)
    with joined_team(given | _read_options(options) | {"model": model}) as team:
        config = RunConfig(model, "table", settings=given | team)  # a typo stops before the reading
        progress = config["show_progress"] and is_main_process()
        recommender = Recommender.fit(
            options.table, model, progress=progress, **_read_options(options) | given | team
        )
    recommender.save(options.output)
    print(recommender.summary, end="\n\n")
    quality = [
        {"On held-out rows": name, **metrics} for name, metrics in recommender.quality.items()
    ]
    print(tabulate(quality, "keys", floatfmt=".4f") or "No rows were held out to measure quality.")
    print(f"\nFitted {model} on all rows, and saved it as {options.output}")


def recommend(options: Namespace, settings: Settings) -> None:
    _refuse_settings(settings)
    if options.users is not None and options.history is not None:
        raise ValueError("give --users or --history, not both")
    if options.output:
        check_format(options.output)
        protect(options.output, options.model_file, options.items)
    titles = options.items and read_titles(
        options.items, ReadOptions(**_read_options(options)), options.title_column
    )
    frames = _lists(options)
    if options.items:
        frames = (
            frame.assign(title=[titles.get(i, "") for i in frame["item"]]) for frame in frames
        )
    if not is_main_process():
        _exhaust(frames)
    elif options.output:
        print(f"Wrote {write_frames(frames, options.output):,} rows to {options.output}")
    else:
        try:
            for frame in frames:
                _print(frame)
        except BrokenPipeError:
            if process_count() > 1:
                _exhaust(frames)
            raise


def _lists(options: Namespace) -> Iterator[pd.DataFrame]:
    """The processes part after the last chunk, so none waits while the file is written."""
    limits = {"k": options.k, "allow": options.allow, "deny": options.deny}
    with joined_team(vars(options)) as team:
        recommender = Recommender.load(options.model_file, use_gpu=options.use_gpu, **team)
        if options.history is None:
            yield from recommender.recommend_in_chunks(
                options.users, unknown=options.unknown, **limits
            )
        else:
            yield recommender.recommend_for(options.history, **limits)


def _exhaust(frames: Iterator[pd.DataFrame]) -> None:
    """Ranking needs every process, whether or not it has a use for the lists."""
    for _ in frames:
        pass


def _print(frame: pd.DataFrame) -> None:
    """tabulate would take minutes over every user's list."""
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
