"""Columns out of DuckDB, with no Python object for each row."""

import glob
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Cursor


class QueryError(ValueError):
    """DuckDB refused the input."""


@cache
def _database(process: int) -> "Cursor":
    """Return this process's database. To open one costs as much as to read 100,000 rows."""
    import duckdb

    return duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})


@contextmanager
def connect() -> Iterator["Cursor"]:
    """Yield a connection of its own, and turn DuckDB's errors into Python's."""
    import duckdb

    with _database(os.getpid()).cursor() as cursor:
        try:
            cursor.execute("SET enable_progress_bar = false")
            yield cursor
        except (duckdb.Error, RuntimeError) as error:
            cursor.interrupt()
            if isinstance(error.__context__, KeyboardInterrupt | SystemExit):
                raise error.__context__ from None
            if isinstance(error, duckdb.OutOfMemoryException):
                raise MemoryError("the table does not fit in memory: use fewer rows") from None
            if isinstance(error, duckdb.Error):
                raise QueryError(str(error).split("\n\nLINE")[0]) from None
            raise


def literal(text: str) -> str:
    """Return text as an SQL string."""
    return "'" + text.replace("'", "''") + "'"


def file_arguments(path: Path) -> str:
    """Return arguments for DuckDB's readers that mean this file: no pattern, address or column."""
    return f"{literal(glob.escape(str(path.absolute())))}, hive_partitioning = false"


def fetch(
    cursor: "Cursor", source: str, columns: Mapping[str, str], numeric: Collection[str] = ()
) -> dict[str, pd.Series]:
    """Scan a source once, and return some of its columns in its order.

    Args:
        cursor: From `connect`.
        source: SQL that can follow FROM.
        columns: The SQL of each column, by a key of the caller's.
        numeric: The keys whose text becomes floats if all of it can. Other text is categorical.
    """
    import duckdb

    chosen = ", ".join(f"{sql} AS c{at}" for at, sql in enumerate(columns.values()))
    cursor.execute(f"CREATE TEMP TABLE cells AS SELECT {chosen} FROM {source}")
    table, fetched = cursor.table("cells"), {}
    for key, name, kind in zip(columns, table.columns, table.types, strict=True):
        sql = name
        if kind.id.startswith(("timestamp", "date")):
            sql = f"make_timestamp(epoch_us({name}))"  # in UTC
        elif kind.id == "decimal":
            sql = f"if({name} = trunc({name}), {name}::HUGEINT::VARCHAR, {name}::VARCHAR)"
        elif kind.id in ("hugeint", "uhugeint", "uuid", "blob", "time", "enum"):
            sql = f"{name}::VARCHAR"
        elif kind.id == "varchar" and key not in numeric:
            fetched[key] = _categorical(cursor, name)
        elif kind.id == "varchar":
            with suppress(duckdb.ConversionException):
                fetched[key] = table.project(f"{name}::DOUBLE").df().iloc[:, 0]
        if key not in fetched:
            fetched[key] = table.project(sql).df().iloc[:, 0]
    return fetched


def _categorical(cursor: "Cursor", name: str) -> pd.Series:
    """Fetch the rows as hashes, so that only the distinct texts become Python strings."""
    known = cursor.sql(
        f"SELECT hash(text) AS key, text FROM (SELECT DISTINCT {name} AS text FROM cells) "
        "WHERE text IS NOT NULL"
    ).fetchnumpy()
    keys = pd.Index(known["key"])
    if not keys.is_unique:
        return cursor.sql(f"SELECT {name} FROM cells").df().iloc[:, 0].astype("category")
    hashes = cursor.sql(f"SELECT hash({name}) AS key FROM cells").fetchnumpy()["key"]
    return pd.Series(pd.Categorical.from_codes(keys.get_indexer(hashes), known["text"]))
