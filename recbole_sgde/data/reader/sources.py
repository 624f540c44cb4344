"""Any source as a table of the columns that play a role."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeAlias, get_args, runtime_checkable
from urllib.parse import unquote

import numpy as np
import pandas as pd
import scipy.sparse

from ..files import FilePath
from . import header
from .database import connect, fetch, file_arguments, literal
from .delimited import Delimited
from .options import Quoting, ReadOptions
from .plain import first_lines, naming, plain_file
from .roles import Choices, Layout, from_names


@runtime_checkable
class ArrowStream(Protocol):
    """A Polars or Arrow table, or a DuckDB relation."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Source: TypeAlias = (
    FilePath
    | Sequence[FilePath]
    | pd.DataFrame
    | ArrowStream
    | scipy.sparse.spmatrix
    | scipy.sparse.sparray
)


@dataclass(frozen=True)
class Table:
    """Cells as the source has them.

    Attributes:
        cells, names: A column and its name in the source, by role.
        untyped: Whether the cells are from delimited text, where a number looks like any text.
        skipped: How many full rows stood above the header.
    """

    cells: dict[str, pd.Series]
    names: dict[str, str]
    untyped: bool = False
    skipped: int = 0


def load(source: Source, choices: Choices, options: ReadOptions) -> Table:
    """Return the columns of a source that play the roles in `choices`."""
    if isinstance(source, str | os.PathLike):
        source = [source]
    if isinstance(source, list | tuple) and all(isinstance(p, str | os.PathLike) for p in source):
        paths = [Path(path).expanduser() for path in source]
        return _joined([part for path in paths for part in _load_path(path, choices, options)])
    if scipy.sparse.issparse(source):
        entries = scipy.sparse.coo_matrix(source)
        pairs = {"user": entries.row, "item": entries.col, "rating": entries.data}
        source = pd.DataFrame(pairs)[entries.data != 0]  # a stored zero is no entry
        choices = dict.fromkeys(choices)
    if isinstance(source, pd.DataFrame):
        layout = from_names([str(name) for name in source.columns], choices)
        return _typed({role: source.iloc[:, at] for role, at in layout.positions.items()}, layout)
    if hasattr(source, "collect_schema") and hasattr(source, "collect"):  # a Polars LazyFrame
        source = source.collect()
    if not isinstance(source, ArrowStream):
        raise TypeError(
            "expected paths, a pandas, Polars or Arrow table, a DuckDB relation or a SciPy sparse "
            f"matrix, not {type(source).__name__}"
        )
    return _load_query("stream", choices, options, source.__arrow_c_stream__())


def _numeric(options: ReadOptions) -> Collection[str]:
    return ("rating",) if options.date_format else ("rating", "time")


def _names(layout: Layout) -> dict[str, str]:
    return {role: layout.names[at] for role, at in layout.positions.items()}


def _joined(parts: Sequence[Table]) -> Table:
    if not parts:
        raise ValueError("no file was given")
    if len(parts) == 1:
        return parts[0]
    frames = [pd.DataFrame(part.cells) for part in parts]
    whole = pd.concat([frame for frame in frames if len(frame)] or frames, ignore_index=True)
    names = {role: name for part in parts[::-1] for role, name in part.names.items()}
    untyped, skipped = any(part.untyped for part in parts), sum(part.skipped for part in parts)
    return Table(dict(whole.items()), {role: names[role] for role in whole}, untyped, skipped)


def _load_path(path: Path, choices: Choices, options: ReadOptions) -> list[Table]:
    if not path.is_dir():
        return [_load_file(path, choices, options, {})]
    tables = []
    for part in sorted(path.rglob("*")):
        steps = part.relative_to(path).parts
        hidden = any(step.startswith((".", "_")) for step in steps)
        if part.is_file() and part.suffix.lower() in (".parquet", ".pq", "") and not hidden:
            partition = dict(unquote(step).split("=", 1) for step in steps[:-1] if "=" in step)
            tables.append(_load_file(part, choices, options, partition))
    if not tables:
        raise ValueError(f"{path} is a folder without Parquet files: name the files to read")
    return tables


def _load_file(
    path: Path, choices: Choices, options: ReadOptions, partition: Mapping[str, str]
) -> Table:
    """Read a file in the format that its first bytes show."""
    with naming(path), plain_file(path, options.encoding) as plain:
        if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise ValueError("it is a workbook: save the sheet as CSV")
        with plain.open("rb") as file:
            is_parquet = file.read(5) == b"PAR1\x15" or path.suffix.lower() in (".parquet", ".pq")
        if is_parquet:
            added = "".join(
                f", nullif({literal(value)}, '__HIVE_DEFAULT_PARTITION__') AS {literal(name)}"
                for name, value in partition.items()
            )
            query = f"(SELECT *{added} FROM read_parquet({file_arguments(plain)}))"
            return _load_query(query, choices, options)
        lines = first_lines(plain)
        start = "".join("".join(lines[:50]).split())
        if start.startswith(('{"', '[{"')) or path.suffix.lower() in (".jsonl", ".ndjson"):
            return _load_json(plain, choices, options)
        return _load_delimited(plain, lines, choices, options)


def _load_query(query: str, choices: Choices, options: ReadOptions, stream: Any = None) -> Table:
    with connect() as cursor:
        if stream is not None:
            cursor.register(query, stream)
        layout = from_names(cursor.sql(f"FROM {query}").columns, choices)
        chosen = ", ".join(f'#{at + 1} AS "{role}"' for role, at in layout.positions.items())
        cursor.execute(f"CREATE TEMP TABLE cells AS SELECT {chosen} FROM {query}")  # one pass
        return _typed(fetch(cursor.table("cells"), _numeric(options)), layout)


def _load_json(path: Path, choices: Choices, options: ReadOptions) -> Table:
    """Read cells as JSON text, so that DuckDB guesses no type, and decode the distinct ones."""
    arguments = (
        f"{file_arguments(path)}, compression = 'uncompressed', records = true, format = 'auto'"
    )
    every_key = "sample_size = -1, maximum_depth = 1, field_appearance_threshold = 0"
    with connect() as cursor:
        keys = cursor.sql(f"DESCRIBE FROM read_json({arguments}, {every_key})").fetchall()
        layout = from_names([key for key, *_ in keys], choices)
        types = ", ".join(
            f"{literal(name)}: '{'VARCHAR' if role == 'time' else 'JSON'}'"
            for role, name in _names(layout).items()
        )
        chosen = ", ".join(f'#{at + 1}::VARCHAR AS "{r}"' for at, r in enumerate(layout.positions))
        query = f"SELECT {chosen} FROM read_json({arguments}, columns = {{{types}}})"
        cursor.execute(f"CREATE TEMP TABLE cells AS {query}")
        cells = fetch(cursor.table("cells"), {"time"} & {*_numeric(options)})
    for role in cells.keys() - {"time"}:
        values = json.loads(f"[{','.join(text or 'null' for text in cells[role].cat.categories)}]")
        cells[role] = pd.Series(values, dtype=object).take(cells[role].cat.codes)
    return _typed(cells, layout)


def _typed(cells: Mapping[str, pd.Series], layout: Layout) -> Table:
    """Return a table with a row for each element of a list."""
    cells = {role: column.reset_index(drop=True) for role, column in cells.items()}
    lists = [
        role for role, column in cells.items() if _holds(column, (list, tuple, set, np.ndarray))
    ]
    if lists:
        cells = dict(pd.DataFrame(cells).explode(lists, ignore_index=True).items())
    for role, column in cells.items():
        if _holds(column, (dict, list, np.ndarray)):
            raise ValueError(
                f"the column {_names(layout)[role]!r} holds nested values: save a record for each "
                "row, as pandas does with to_json(orient='records', lines=True)"
            )
    return Table(cells, _names(layout))


def _holds(column: pd.Series, kinds: tuple[type, ...]) -> bool:
    return (
        column.dtype.kind == "O"
        and column.dtype != "category"
        and any(issubclass(kind, kinds) for kind in set(map(type, column)))
    )


def _load_delimited(
    path: Path, lines: Sequence[str], choices: Choices, options: ReadOptions
) -> Table:
    if options.quoting not in (None, *get_args(Quoting)):
        raise ValueError(f"--quoting is double, backslash or none, not {options.quoting!r}")
    separator = (options.separator or header.find_separator(lines, choices)).replace(r"\t", "\t")
    if options.adjacency:
        cells = Delimited(path, separator, 1, int(bool(options.header))).read_adjacency()
        return Table(cells, {"user": "column 1", "item": "the other columns"}, untyped=True)
    rows = header.split(lines[:1000], separator)
    layout, skip = header.find_layout(rows, choices, options.header)
    file = Delimited(path, separator, len(layout.names), skip)
    quotings: Sequence[Quoting] = get_args(Quoting)
    if options.quoting:
        quotings = [options.quoting]
    elif len(separator) > 1 or not file.contains('"'):
        quotings = ["none"]
    elif lines[max(skip - 1, 0)].startswith('"'):
        quotings = ["double", "backslash"]
    if separator == " " and quotings == ["none"]:
        cells = file.read_aligned(layout.positions, _numeric(options))
    else:
        cells = file.read(layout.positions, _numeric(options), quotings)
    skipped = sum(len(row) >= file.width and all(row) for row in rows[: max(skip - 1, 0)])
    return Table(cells, _names(layout), untyped=True, skipped=skipped)
