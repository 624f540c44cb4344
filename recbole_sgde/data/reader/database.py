"""Columns out of DuckDB, with no Python object for each row."""

import glob
import os
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Cursor
    from duckdb import DuckDBPyRelation as Relation

Columns = dict[str, pd.Series]
T = TypeVar("T")
_AS_TEXT = ("hugeint", "uhugeint", "uuid", "blob", "time", "enum")
_TIMESTAMPS = ("date", "timestamp", "timestamp_s", "timestamp_ns", "timestamp with time zone")
_CONVERSIONS = {
    # So that no row needs a Python string: short text as its bytes, other text as a negative hash.
    # DuckDB's hash barely mixes every eighth byte, so a shifted copy is hashed too.
    "key": "CASE WHEN strlen({0}) <= 8 AND {0} BETWEEN ' ' AND '~' THEN encode({0})::BIT::BIGINT "
    "WHEN {0} != '' THEN -1 - (hash({0}, 'four' || {0}) >> 1)::BIGINT ELSE 0 END",
    "number": "coalesce(try_cast({0} AS DOUBLE), if({0} NOT IN ('NA', ''), 'inf', 'nan')::DOUBLE)",
    "decimal": "if({0} = trunc({0}), {0}::HUGEINT::VARCHAR, {0}::VARCHAR)",
    **dict.fromkeys(_AS_TEXT, "{0}::VARCHAR"),
    **dict.fromkeys(_TIMESTAMPS, "make_timestamp(epoch_us({0}))"),
}


class QueryError(ValueError):
    """DuckDB refused the input."""


@cache
def _database(process: int) -> "Cursor":
    """Return this process's database. To open one costs as much as to read 100,000 rows."""
    import duckdb

    return duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})


def run(job: Callable[["Cursor"], T]) -> T:
    """Return what a job makes of a connection of its own, with DuckDB's errors as Python's."""
    import duckdb

    # In the main thread DuckDB would turn a signal's exception into a RuntimeError.
    with _database(os.getpid()).cursor() as cursor, ThreadPoolExecutor(1) as pool:
        future = pool.submit(lambda: job(cursor.execute("SET enable_progress_bar = false")))
        try:
            return future.result()
        except duckdb.OutOfMemoryException:
            raise MemoryError("the table does not fit in memory: use fewer rows") from None
        except duckdb.Error as error:
            raise QueryError(str(error).split("\n\nLINE")[0]) from None
        finally:
            while wait([future], timeout=0.01).not_done:
                cursor.interrupt()


def literal(text: str) -> str:
    """Return text as an SQL string."""
    return "'" + text.replace("'", "''") + "'"


def file_arguments(path: Path) -> str:
    """Return arguments for DuckDB's readers that mean this file: no pattern, address or column."""
    return f"{literal(glob.escape(str(path.absolute())))}, hive_partitioning = false"


def fetch(query: "Relation", numeric: Collection[str] = ()) -> Columns:
    """Return the columns of a query, which is run again if it has long text.

    Text becomes floats in the `numeric` columns, if all of it can, and categories in the others,
    with "" for a blank.
    """
    kinds = {name: str(kind.id) for name, kind in zip(query.columns, query.types, strict=True)}
    texts = [name for name, kind in kinds.items() if kind == "varchar"]
    kinds |= {name: "number" if name in numeric else "key" for name in texts}
    converted = (_CONVERSIONS.get(kinds[name], "{0}").format(f'"{name}"') for name in kinds)
    result = query.project(", ".join(f"{sql} AS c{at}" for at, sql in enumerate(converted)))
    arrays = result.fetchnumpy() if len(texts) == len(kinds) else result.df()  # df() keeps NULLs
    columns = {name: pd.Series(arrays[f"c{at}"], copy=False) for at, name in enumerate(kinds)}
    columns |= _categories(query, {name: columns[name] for name in texts if name not in numeric})
    for name in texts:
        if name in numeric and np.isinf(columns[name]).any():
            columns[name] = query.project(f'"{name}"').df()[name]
    return columns


def _categories(query: "Relation", keys: Columns) -> Columns:
    """Return the texts that keys stand for."""
    spelled: dict[int, str] = {}
    if hashed := ", ".join(f'"{name}"' for name in keys if keys[name].min() < 0):
        distinct = query.project(f"unnest([{hashed}]) AS text").distinct().filter("text != ''")
        pairs = distinct.project(_CONVERSIONS["key"].format("text") + ", text").fetchall()
        spelled = dict(pairs)
        if len(spelled) < len(pairs):
            raise ValueError("two of its ids have the same 63-bit hash: pass it as a DataFrame")

    def spell(column: pd.Series) -> pd.Series:
        # Without a hint pandas makes a hash table for every row, which leaves the cache.
        codes, used = pd.factorize(column.to_numpy(), size_hint=1)
        texts = [
            spelled.get(key) or key.to_bytes(8).lstrip(b"\0").decode() for key in used.tolist()
        ]
        return pd.Series(pd.Categorical.from_codes(codes, texts, validate=False))

    with ThreadPoolExecutor() as pool:
        return dict(zip(keys, pool.map(spell, keys.values()), strict=True))
