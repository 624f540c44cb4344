"""Any source as a table of the columns that play a role."""

import json
import os
from codecs import BOM_UTF8
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, get_args, runtime_checkable
from urllib.parse import unquote

import numpy as np
import pandas as pd
import scipy.sparse

from ..files import FilePath
from . import header
from .database import fetch, file_arguments, literal, run
from .delimited import Delimited
from .options import Quoting, ReadOptions
from .plain import first_lines, naming, plain_file
from .roles import ATTRIBUTES, Choices, from_names

if TYPE_CHECKING:
    from .database import Cursor

LISTS = {list, tuple, set, np.ndarray, np.ma.MaskedArray}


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
        if ATTRIBUTES in choices and source.index.name not in (None, *source.columns):
            source = source.reset_index()
        layout = from_names([str(name) for name in source.columns], choices)
        cells = {role: source.iloc[:, at] for role, at in layout.positions.items()}
        return Table(cells, layout.chosen)
    if hasattr(source, "collect_schema") and hasattr(source, "collect"):  # a Polars LazyFrame
        source = source.collect()
    if not isinstance(source, ArrowStream):
        raise TypeError(
            "expected paths, a pandas, Polars or Arrow table, a DuckDB relation or a SciPy sparse "
            f"matrix, not {type(source).__name__}"
        )
    return _load_query("stream", choices, options, source)


def _numeric(options: ReadOptions) -> Collection[str]:
    return ("rating", "quantity", *(() if options.date_format else ("time",)))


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
    suffix = path.suffix.lower()
    is_parquet = suffix in (".parquet", ".pq")
    with naming(path), plain_file(path, None if is_parquet else options.encoding) as plain:
        if suffix in (".xlsx", ".xls", ".ods"):
            raise ValueError("it is a workbook: save the sheet as CSV")
        with plain.open("rb") as file:
            magic = file.read(4)
        if is_parquet or magic == b"PAR1":
            added = "".join(
                f", nullif({literal(value)}, '__HIVE_DEFAULT_PARTITION__') AS {literal(name)}"
                for name, value in partition.items()
            )
            query = f"(SELECT *{added} FROM read_parquet({file_arguments(plain)}))"
            return _load_query(query, choices, options)
        lines = first_lines(plain)
        start = "".join("".join(lines[:50]).split())
        if start.startswith(('{"', '[{"')) or suffix in (".jsonl", ".ndjson"):
            with plain_file(plain, rewrite=magic.startswith(BOM_UTF8)) as unmarked:
                return _load_json(unmarked, choices, options)
        return _load_delimited(plain, lines, choices, options)


def _load_query(query: str, choices: Choices, options: ReadOptions, stream: Any = None) -> Table:
    def job(cursor: "Cursor") -> Table:
        if stream is not None:
            cursor.register(query, stream.__arrow_c_stream__())
        layout = from_names(cursor.sql(f"FROM {query}").columns, choices)
        chosen = ", ".join(f'#{at + 1} AS "{role}"' for role, at in layout.positions.items())
        cursor.execute(f"CREATE TEMP TABLE cells AS SELECT {chosen} FROM {query}")  # one pass
        return Table(fetch(cursor.table("cells"), _numeric(options)), layout.chosen)

    return run(job)


def _load_json(path: Path, choices: Choices, options: ReadOptions) -> Table:
    """Read cells as JSON text, so that DuckDB guesses no type, and decode the distinct ones."""
    read = f"read_json({file_arguments(path)}, compression = 'uncompressed', records = true"
    every_key = "sample_size = -1, maximum_depth = 1, field_appearance_threshold = 0"

    def job(cursor: "Cursor") -> Table:
        keys = cursor.execute(f"DESCRIBE FROM {read}, {every_key})").fetchall()
        names = from_names([key for key, *_ in keys], choices).chosen
        types = ", ".join(
            f"{literal(name)}: '{'VARCHAR' if role == 'time' else 'JSON'}'"
            for role, name in names.items()
        )
        chosen = ", ".join(f'#{at + 1}::VARCHAR AS "{role}"' for at, role in enumerate(names))
        query = f"SELECT {chosen} FROM {read}, format = 'auto', columns = {{{types}}})"
        cursor.execute(f"CREATE TEMP TABLE cells AS {query}")
        return Table(fetch(cursor.table("cells"), {"time"} & {*_numeric(options)}), names)

    table = run(job)
    for role in table.cells.keys() - {"time"}:
        texts = table.cells[role].cat
        values = json.loads(f"[{','.join(text or 'null' for text in texts.categories)}]")
        table.cells[role] = pd.Series(values, dtype=object).take(texts.codes)
    return table


def flat(table: Table) -> Table:
    """Return a table with a row for each element of a list, and refuse other nested values."""
    cells = {role: column.reset_index(drop=True) for role, column in table.cells.items()}
    objects = [role for role in cells if cells[role].dtype.kind == "O"]
    kinds = {r: set(map(type, cells[r])) for r in objects if cells[r].dtype != "category"}
    if lists := [role for role in kinds if kinds[role] & LISTS]:
        for role in lists:  # as a list, a masked array has None for its gaps
            cells[role] = cells[role].map(lambda c: c.tolist() if isinstance(c, np.ndarray) else c)
        return flat(replace(table, cells=dict(pd.DataFrame(cells).explode(lists).items())))
    if nested := [table.names[role] for role in kinds if dict in kinds[role]]:
        raise ValueError(
            f"the column {nested[0]!r} holds nested values: save a record for each row, "
            "as pandas does with to_json(orient='records', lines=True)"
        )
    return replace(table, cells=cells)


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
    if ATTRIBUTES in choices and separator == "::" and not skip and len(layout.names) == 3:
        layout = layout._replace(names=["item", "title", "genres"])  # MovieLens' movies.dat
    file = Delimited(path, separator, len(layout.names), skip, _numeric(options))
    quotings: Sequence[Quoting] = get_args(Quoting)
    if options.quoting:
        quotings = [options.quoting]
    elif len(separator) > 1 or not file.contains('"'):
        quotings = ["none"]
    elif lines[max(skip - 1, 0)].startswith('"'):
        quotings = ["double", "backslash"]
    if separator == " " and quotings == ["none"]:
        cells = file.read_aligned(layout.positions)
    else:
        cells = file.read(layout.positions, quotings)
    skipped = sum(len(row) >= file.width and all(row) for row in rows[: max(skip - 1, 0)])
    return Table(cells, layout.chosen, untyped=True, skipped=skipped)
