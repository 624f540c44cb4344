"""Typed formats, frames, several files, odd paths and interruptions."""

import bz2
import gzip
import lzma
import os
import signal
import tempfile
import threading
import zipfile
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from table_support import rows_of, saved, summary_of

from recbole_sgde.data.reader.database import run

ROWS = [("007", "NA", 4.5), ("7", "1.0", 3.0), ("José", "9223372036854775809", 2.0)]
FRAME = pd.DataFrame(ROWS, columns=["user", "item", "rating"])
CSV = "user,item\n1,a\n2,b\n"
PAIRS = [("1", "a"), ("2", "b")]


def parquet(query, name="table.parquet"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    duckdb.sql(query).write_parquet(name)
    return name


def test_compressed_files():
    for suffix, compress in {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}.items():
        packed = compress(CSV.encode())
        assert rows_of(saved(packed, f"table.csv.{suffix}")) == PAIRS
        for broken in (packed[:-9], b"no archive"):
            with pytest.raises(ValueError, match=f"cut.{suffix}"):
                rows_of(saved(broken, f"cut.{suffix}"))
    with zipfile.ZipFile("table.zip", "w") as archive:
        archive.writestr("inner.csv", CSV)
    assert rows_of("table.zip") == PAIRS


def test_typed_text_stays_as_it_is():
    duckdb.from_df(FRAME).write_parquet("table.parquet")
    FRAME.to_json("table.jsonl.gz", orient="records", lines=True)
    FRAME.to_json("table.json", orient="records", indent=2)
    saved(b"\xef\xbb\xbf" + Path("table.json").read_bytes(), "table.json")
    relation = duckdb.from_df(FRAME)
    for source in ("table.parquet", "table.jsonl.gz", "table.json", FRAME, relation):
        assert rows_of(source) == ROWS
    assert rows_of(FRAME.astype("category")[::-1]) == ROWS[::-1]


def test_polars_and_arrow_tables():
    polars, pyarrow = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    columns = FRAME.to_dict("list")
    frame = polars.DataFrame(columns)
    coded = frame.with_columns(polars.col("user").cast(polars.Categorical))
    for source in (frame, frame.lazy(), coded, pyarrow.table(columns)):
        assert rows_of(source) == ROWS
    lists = pyarrow.table({"user": [1], "item": [[8, 9]]})
    for source in (lists, lists.to_pandas(types_mapper=pd.ArrowDtype)):
        assert rows_of(source) == [("1", "8"), ("1", "9")]


def test_frames_and_matrices_give_text_ids():
    frame = pd.DataFrame({"user": [1, None, 2], "item": [2**62 + 1, 5, 6], "rating": [1, 2, 3]})
    assert rows_of(frame) == [("1", str(2**62 + 1), 1), ("2", "6", 3)]
    assert rows_of(pd.DataFrame({"user": [7, "7"], "item": Decimal("3.00")})) == [("7", "3")]
    assert rows_of(scipy.sparse.csr_array([[0, 2], [3, 0]])) == [("0", "1", 2), ("1", "0", 3)]
    with pytest.raises(ValueError, match="lost digits"):
        rows_of(frame.astype(float))
    with pytest.raises(TypeError, match="not dict"):
        rows_of({"user": [1]})


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("31::DECIMAL(38, 10)", "31"),
        ("31::DOUBLE", "31"),
        ("31::FLOAT", "31"),
        (f"{2**62 + 1}::BIGINT", str(2**62 + 1)),
        (f"{2**80 + 1}::DECIMAL(38, 0)", str(2**80 + 1)),
        ("'00000000-0000-0000-0000-00000000002a'::UUID", "00000000-0000-0000-0000-00000000002a"),
    ],
)
def test_typed_ids_beside_a_missing_one(value, text):
    name = parquet(f"FROM (VALUES ({value}, 1, 2.5), (NULL, 2, 1)) t(user, item, rating)")
    assert rows_of(name) == [(text, "1", 2.5)]


def test_float_ids_in_parquet_are_missing_or_refused_as_in_a_frame():
    name = parquet("SELECT unnest([3, 'nan'::DOUBLE]) AS user, 1 AS item")
    assert summary_of(name).left_out == {"without a user": 1}
    for value in (f"{2**53}::DOUBLE", f"{2**24}::FLOAT"):
        with pytest.raises(ValueError, match="lost digits"):
            rows_of(parquet(f"SELECT {value} AS user, 1 AS item"))


def test_json_numbers_go_by_value_and_text_by_spelling():
    lines = (
        '{"user": 5, "item": "2020-01-01T00:00:00Z"}\n{"item": "5.0", "user": 5.0}\n'
        '{"user": "5", "item": 123456789012345678901234567890}\n{"user": null, "item": 1}\n'
        '{"user": 6}\n'
    )
    assert rows_of(saved(lines, "t.jsonl")) == [
        ("5", "2020-01-01T00:00:00Z"),
        ("5", "5.0"),
        ("5", "123456789012345678901234567890"),
    ]


def test_a_json_key_may_first_appear_late():
    lines = '{"user": 1, "item": 1}\n' * 30000 + '{"user": 2, "item": 1, "rating": 4}\n'
    assert rows_of(saved(lines, "t.jsonl")) == [("1", "1", None), ("2", "1", 4)]


def test_a_typed_list_is_a_row_for_each_item():
    lines = '{"user": 1, "item": [8, 9]}\n{"user": 2, "item": []}\n{"user": 3, "item": [9]}\n'
    frame = pd.DataFrame({"user": [1, 2, 3], "item": [[8, 9], [], np.array([9])]})
    name = parquet("FROM (VALUES (1, [8, 9]), (2, [NULL]), (3, [9])) t(user, item)")
    for source in (saved(lines, "t.jsonl"), frame, name):
        assert rows_of(source) == [("1", "8"), ("1", "9"), ("3", "9")]
        assert summary_of(source).left_out == {"without an item": 1}


def test_nested_values_are_refused():
    FRAME.to_json("columns.json")
    for name in ("columns.json", parquet("SELECT {'id': 1} AS user, 2 AS item")):
        with pytest.raises(ValueError, match="'user' holds nested values"):
            rows_of(name)


def test_several_files_are_one_table():
    names = [saved(CSV, "a.csv"), Path(saved("item;user\nb;2\nc;1\n", "b.csv"))]
    names.append(parquet("SELECT 3 AS user, 'a' AS item"))
    assert rows_of(names) == [*PAIRS, ("1", "c"), ("3", "a")]
    assert summary_of(names).merged == 1
    with pytest.raises(ValueError, match=r"^bad.csv"):
        rows_of([*names, saved("user,item\n1,2,3\n", "bad.csv")])


def test_a_folder_of_parquet_parts_with_its_partitions():
    for day in (1, 2):
        parquet(f"SELECT {day} AS user, 'a' AS item", f"item=z/date=1970-01-0{day}/part.parquet")
    saved("", "item=z/_SUCCESS")
    assert rows_of("item=z") == [("1", "a", 0), ("2", "a", 86400)]
    with pytest.raises(ValueError, match="without Parquet"):
        rows_of(Path(saved(CSV, "texts/a.csv")).parent)


@pytest.mark.parametrize(
    "name",
    [
        "t*.csv",
        "t?.csv",
        "a\\t*.csv",
        "a\\b.csv",
        "[t]1.csv",
        "it's.csv",
        "user=7/t.csv",
        "t.json.csv",
        "s3:/t.csv",
    ],
)
def test_a_name_is_only_a_name(name):
    saved("user,item\n9,z\n", "t1.csv")
    assert rows_of(saved(CSV, name)) == PAIRS


def test_home_and_an_odd_temporary_folder(monkeypatch):
    saved(gzip.compress(CSV.encode()), "user=7 [a]/t.csv.gz")
    monkeypatch.setenv("HOME", os.path.abspath("user=7 [a]"))
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("user=7 [a]"))
    assert rows_of("~/t.csv.gz") == PAIRS
    with pytest.raises(FileNotFoundError, match="absent"):
        rows_of("absent*.csv")


def test_a_plain_file_is_not_copied(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "absent")
    assert rows_of(saved(CSV)) == PAIRS


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit])
def test_a_signal_during_a_query_comes_out_as_itself(kind):
    def handler(*_):
        raise kind

    previous = signal.signal(signal.SIGTERM, handler)
    try:
        with pytest.raises(kind):
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGTERM]).start()
            run(lambda cursor: cursor.sql("SELECT sum(hash(range)) FROM range(10000000000)").df())
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert rows_of(saved(CSV)) == PAIRS
