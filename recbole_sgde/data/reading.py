"""Columns out of a file, as text. DuckDB does the reading."""

import bz2
import gzip
import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pandas as pd

from . import columns
from .files import FilePath
from .limits import check_file_size

_PREVIEW_ROWS = 200
_SPARE_COLUMNS = 2
_LAST_LINE = "RecBoleSgdeEndOfTable"  # added to the copy, to see that DuckDB reaches it


def _open_zip(path: Path, mode: str, **text: Any) -> IO[Any]:
    members = [
        name for name in zipfile.ZipFile(path).namelist() if not re.match("__MACOSX|.*/$", name)
    ]
    if len(members) != 1:
        raise ValueError(f"it holds {members}: unpack the one to read")
    return zipfile.Path(path, members[0]).open("rb" if "b" in mode else "r", **text)


_OPENERS: dict[str, Callable[..., IO[Any]]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip,
}


@dataclass(frozen=True)
class ReadOptions:
    """A column is given by name or by position from 1; "none" ignores a rating or a time."""

    user_column: str | int | None = None
    item_column: str | int | None = None
    rating_column: str | int | None = None
    time_column: str | int | None = None
    header: bool | None = None
    separator: str | None = None
    encoding: str | None = None
    date_format: str | None = None


class FileColumns:
    """The chosen columns of a file, each fetched when it is asked for."""

    def __init__(self, database: Any, layout: columns.Layout, trims: bool) -> None:
        self.database, self.trims = database, trims
        self.names = {role: layout.names[at] for role, at in layout.positions.items()}

    def __getitem__(self, role: str) -> pd.Series:
        if role == "time":  # nearly all distinct, so a dictionary would not pay
            query = "SELECT count(time) = count(TRY_CAST(time AS DOUBLE)) FROM rows"
            kind = "DOUBLE" if self.database.execute(query).fetchall()[0][0] else "VARCHAR"
            return self.database.execute(f"SELECT time::{kind} FROM rows").df().iloc[:, 0]
        # Only the distinct values become Python strings. The rows arrive as their hashes.
        distinct = f'SELECT DISTINCT "{role}" AS text, hash("{role}") AS key FROM rows'
        known = self.database.execute(distinct).df()
        keys = self.database.execute(f'SELECT hash("{role}") AS key FROM rows').fetchnumpy()["key"]
        merged, texts = pd.factorize(known["text"].str.strip() if self.trims else known["text"])
        codes = merged[pd.Index(known["key"]).get_indexer(keys)]  # raises if two hashes collide
        return pd.Series(pd.Categorical.from_codes(codes, texts))


@contextmanager
def open_columns(
    path: FilePath, choices: columns.Choices, options: ReadOptions
) -> Iterator[FileColumns]:
    """Errors, the caller's too, come out as one line that names the file."""
    import duckdb

    path = Path(path)
    check_file_size(path)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            offline = {"autoinstall_known_extensions": False, "temp_directory": scratch}
            with duckdb.connect(config=offline) as database:  # type: ignore[arg-type]
                database.execute("SET enable_progress_bar = false")
                yield _load(database, path, Path(scratch), choices, options)
    except UnicodeError:
        raise ValueError(
            f"{path} is not {options.encoding or 'UTF-8'} text: name its encoding, "
            "as in --encoding=cp1252 or --encoding=utf-16"
        ) from None
    except duckdb.Error as error:
        cause = str(error).split("Possible")[0].split("The search space")[0]
        cause = re.sub(re.escape(scratch) + r"[^\s\"']*", path.name, cause)
        raise ValueError(f"{path}: {' '.join(cause.split())}") from None
    except (
        ValueError,
        LookupError,
        EOFError,
        zipfile.BadZipFile,
        gzip.BadGzipFile,
        lzma.LZMAError,
        zlib.error,
    ) as error:
        raise ValueError(f"{path}: {error}") from None


def _load(
    database: Any, path: Path, scratch: Path, choices: columns.Choices, options: ReadOptions
) -> FileColumns:
    suffixes = {suffix.lower() for suffix in path.suffixes}
    if suffixes & {".xlsx", ".xls", ".ods"}:
        raise ValueError("it is a workbook: save the sheet as CSV")
    opener = _OPENERS.get(path.suffix.lower(), open)
    # DuckDB reads a plain UTF-8 copy under a name that it cannot take for a pattern or an address.
    copy = scratch / "table"
    if suffixes & {".parquet", ".pq"}:
        with opener(path, "rb") as original, copy.open("wb") as plain:
            shutil.copyfileobj(original, plain)
        relation = database.read_parquet(str(copy))
        return _load_named(database, relation, columns.from_names(relation.columns, choices))

    with opener(path, "rt", encoding=options.encoding or "utf-8-sig") as text:
        start = text.read(1 << 16).lstrip("\ufeff\n")
        if not start.strip():
            raise ValueError("it is empty")
        with copy.open("w", encoding="utf-8", newline="\n") as written:
            has_quotes = False
            for piece in chain([start], iter(lambda: text.read(1 << 20), "")):
                written.write(piece)
                has_quotes |= '"' in piece
    if suffixes & {".json", ".jsonl", ".ndjson"} or start.startswith('{"'):
        layout = columns.from_names(database.read_json(str(copy)).columns, choices)
        as_text = dict.fromkeys(layout.names, "VARCHAR")
        return _load_named(database, database.read_json(str(copy), columns=as_text), layout)
    lines = [line for line in start.split("\n") if line.strip()][:_PREVIEW_ROWS]
    separator = options.separator or _unsniffable_separator(lines[len(lines) // 2 : -1] or lines)
    return _load_delimited(
        database, copy, choices, replace(options, separator=separator), lines, has_quotes
    )


def _unsniffable_separator(lines: list[str]) -> str | None:
    """DuckDB tries commas, semicolons, tabs and bars by itself."""
    if all("::" in line.split(",")[0].split("\t")[0] for line in lines):
        return "::"
    return None if any(re.search(r"[,;|\t]", line) for line in lines) else " "


def _load_named(database: Any, relation: Any, layout: columns.Layout) -> FileColumns:
    chosen = []
    for role, at in layout.positions.items():
        whole = role in columns.REQUIRED and str(relation.types[at]) in ("FLOAT", "DOUBLE")
        text = f"#{at + 1}::VARCHAR"
        chosen.append((rf"regexp_replace({text}, '\.0$', '')" if whole else text) + f' AS "{role}"')
    relation.project(", ".join(chosen)).create("rows")
    return FileColumns(database, layout, trims=False)


def _load_delimited(
    database: Any,
    copy: Path,
    choices: columns.Choices,
    options: ReadOptions,
    lines: list[str],
    has_quotes: bool,
) -> FileColumns:
    given = options.separator
    quote = "" if given == "::" else '"'
    named = {"delim": "\t" if given == r"\t" else given} if given else {}
    sniff = (
        "SELECT Delimiter, Escape, len(Columns) FROM sniff_csv($file, quote = $quote, comment = '',"
        " all_varchar = true, ignore_errors = true" + (", delim = $delim)" if named else ")")
    )
    sample = copy.with_name("sample")
    sample.write_text("\n".join(lines) + "\n", encoding="utf-8")
    found = database.execute(sniff, {"file": str(sample), "quote": quote, **named}).fetchall()
    separator, escape, width = found[0]
    # Read from the first line, padding short rows and with room for long ones, so that the
    # sniffer's guesses about the rest can lose no row.
    width = max(width, *(line.count(separator) + 1 for line in lines)) + _SPARE_COLUMNS
    with copy.open("a", encoding="utf-8", newline="\n") as text:
        text.write(f"\n{_LAST_LINE}\n")
    relation = database.read_csv(
        str(copy),
        auto_detect=False,
        header=False,
        sep=separator,
        quotechar=quote,
        escapechar=escape if escape == "\\" else quote,
        columns={f"cell{number}": "VARCHAR" for number in range(width)},
        null_padding=True,
        parallel=not has_quotes,  # DuckDB cannot pad in parallel where a cell may span lines
    )
    layout = columns.from_rows(relation.limit(_PREVIEW_ROWS).fetchall(), choices, options.header)
    chosen = [f'cell{at} AS "{role}"' for role, at in layout.positions.items()]
    spare = ", ".join(f"cell{at}" for at in range(len(layout.names), width)) or "NULL"
    checks = [f"coalesce({spare}) AS spare", f"cell0 = '{_LAST_LINE}' AS is_last"]
    # Between two stray quotes lie whole rows. Only free text with commas can look like that.
    ids = [f"cell{at}" for role, at in layout.positions.items() if role in ("user", "item")]
    watched = ids if separator in ", " else [f"cell{at}" for at in range(len(layout.names))]
    swallowed = rf"\n.*\Q{separator}\E".replace("'", "''")
    joined = f"concat_ws(chr(0), {', '.join(watched)})"
    checks.append(f"{has_quotes} AND regexp_matches({joined}, '{swallowed}') AS swallows")
    relation.project(", ".join(chosen + checks)).create("rows")
    if not database.execute("DELETE FROM rows WHERE is_last").fetchall()[0][0]:
        raise ValueError("a quote is never closed, and swallows the rest of the file")
    database.execute("DELETE FROM rows WHERE rowid < ?", [layout.first_row])
    for (number,) in database.execute("SELECT rowid + 1 FROM rows WHERE swallows").fetchall():
        raise ValueError(f"a stray quote in row {number} swallows the rows after it")
    overlong = "SELECT rowid + 1, spare FROM rows WHERE trim(spare) != '' ORDER BY rowid LIMIT 1"
    for number, cell in database.execute(overlong).fetchall():
        raise ValueError(f"row {number} has more cells than the header, from {cell!r} on")
    return FileColumns(database, layout, trims=True)
