import bz2
import gzip
import lzma
import zipfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from recbole_sgde.data.table import ReadOptions, read_table, read_titles

ROWS = [
    ("007", "NA", 4.5),
    ("7", "1e5", 3.0),
    ("José", "9223372036854775809", 2.0),
    ("7", "#1", 1.0),
]
HEADER = "userId,movieId,rating\n"
BODY = "".join(f"{user},{item},{rating}\n" for user, item, rating in ROWS)
CLEAN = HEADER + BODY


def rows_of(source, **options):
    table = read_table(source, ReadOptions(**options))
    return list(
        zip(table.user_ids[table.users], table.item_ids[table.items], table.ratings, strict=True)
    )


def saved(content, name="table.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", " "),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN + ",,\n",
        CLEAN + HEADER,
        "Ratings by user\n\n" + CLEAN,
        "Ratings by user,,\n,,\n" + CLEAN,
        "Exported,today\nBy,me\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        BODY,
        BODY.replace(",", "::"),
        '"User-ID","ISBN","Book-Rating"\n' + BODY,
        "REVIEWERID,asin,overall\n" + BODY,
        "user_id:token\titem_id:token\trating:float\n" + BODY.replace(",", "\t"),
    ],
)
def test_files_as_people_save_them(content):
    assert rows_of(saved(content)) == ROWS


def test_compressed_parquet_and_json_lines():
    for suffix, compress in {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}.items():
        assert rows_of(saved(compress(CLEAN.encode()), f"table.csv.{suffix}")) == ROWS
    with zipfile.ZipFile("table.zip", "w") as archive:
        archive.writestr("inner.csv", CLEAN)
    frame = pd.DataFrame(ROWS, columns=["user", "item", "rating"])
    duckdb.from_df(frame).write_parquet("table.parquet")
    frame.to_json("table.jsonl.gz", orient="records", lines=True)
    for source in (
        "table.zip",
        "table.parquet",
        "table.jsonl.gz",
        frame,
        saved(CLEAN, "odd [*]'.csv"),
    ):
        assert rows_of(source) == ROWS


def test_json_ids_keep_their_spelling():
    lines = (
        '{"user": 9223372036854775809, "item": "2020-01-01T00:00:00Z", "rating": 1}\n'
        '{"user": "a", "item": "2020-01-02T00:00:00Z", "rating": 2}\n'
    )
    assert rows_of(saved(lines, "t.jsonl")) == [
        ("9223372036854775809", "2020-01-01T00:00:00Z", 1),
        ("a", "2020-01-02T00:00:00Z", 2),
    ]


def test_frames_and_matrices_give_text_ids():
    frame = pd.DataFrame({"user": [1, None, 2], "item": [2**62 + 1, 5, 6], "rating": [1, 2, 3]})
    assert rows_of(frame) == [("1", str(2**62 + 1), 1), ("2", "6", 3)]
    assert rows_of(scipy.sparse.csr_array([[0, 2], [3, 0]])) == [("0", "1", 2), ("1", "0", 3)]
    with pytest.raises(ValueError, match="lost digits"):
        rows_of(frame.astype(float))


def test_flags_name_the_columns():
    name = saved("who,what,stars given\n" + BODY)
    with pytest.raises(ValueError, match=r"\['who', 'what', 'stars given'\].*--user_column"):
        rows_of(name)
    assert rows_of(name, user_column="WHO", item_column=2, rating_column="stars given") == ROWS


def test_positions_keep_the_other_columns_and_never_take_a_header_for_data():
    assert rows_of(saved(BODY), user_column=1, item_column=2) == ROWS
    name, by_position = (
        saved("cust,prod\nann,jazz\nbob,rock\n"),
        {"user_column": 1, "item_column": 2},
    )
    with pytest.raises(ValueError, match="--header"):
        rows_of(name, **by_position)
    assert read_table(name, ReadOptions(**by_position, header=True)).user_ids.tolist() == [
        "ann",
        "bob",
    ]


def test_free_text_may_span_lines_and_a_title_may_be_blank():
    assert rows_of(saved('user,item,rating,note\na,b,1,"one,\ntwo, three"\n')) == [("a", "b", 1)]
    assert read_titles(saved("item,title\na,A\nb,\n"), ReadOptions(), None) == {"a": "A"}


def test_an_encoding_is_named_not_guessed():
    for encoding in ("cp1252", "utf-16"):
        name = saved(CLEAN.encode(encoding))
        with pytest.raises(ValueError, match="--encoding"):
            rows_of(name)
        assert rows_of(name, encoding=encoding) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ('user\titem\tnote\n1\ta\t"good\n2\tb\tok\n3\tc\t12"\n4\td\tx\n', "stray quote"),
        (HEADER + '1,"a,4\n2,b",3\n', "stray quote"),
        ("Export, 2024\n1,2,5\n2,3,4\n", "--header"),
        ("0,1,2\n5,6,1\n", "--header"),
        (HEADER, "no row has both"),
        ("just some words\n", "cannot tell"),
        ("user_id,customer_id,item\n1,2,3\n", "is the user"),
        (CLEAN + "a,b,great\n", "'great' is not a number"),
        ("user;item;rating\na;b;1,250\n", "thousands"),
        (HEADER + "a,b,4,5\n" + BODY, "more cells than the header"),
        (HEADER + BODY * 2000 + "a,b,4,5\n", "8002"),
        (CLEAN + 'a,"b,4\n' + BODY, "quote"),
        (HEADER + BODY * 2000 + 'a,"b,4\n' + BODY, "quote"),
    ],
    ids=range(14),
)
def test_what_cannot_be_read_is_named(content, message):
    with pytest.raises(ValueError, match=f"table.csv.*{message}"):
        rows_of(saved(content))


def test_a_short_row_loses_no_other_row():
    assert rows_of(saved(HEADER + "x\n" + BODY + "y\n")) == ROWS


@pytest.mark.parametrize(
    "layout",
    [
        "%Y-%m-%d",
        "%Y-%m-%dT%H:%M:%SZ",
        "%d/%m/%Y",
        "%m/%d/%Y %I:%M %p",
        "%d.%m.%y",
        "%b %d, %Y",
        "%d %B %Y",
        "%Y/%m/%d",
    ],
)
def test_date_spellings(layout):
    dates = pd.to_datetime(["2024-02-01", "2024-01-25"])
    frame = pd.DataFrame({"user": "a", "item": ["x", "y"], "date": dates.strftime(layout)})
    frame.to_csv("table.csv", index=False)
    assert read_table("table.csv", with_times=True).times.tolist() == [1706745600, 1706140800]


def test_an_ambiguous_date_needs_a_format():
    name = saved("user,item,date\na,x,01/02/2024\n")
    with pytest.raises(ValueError, match=r"01/02/2024.*--date_format"):
        read_table(name, with_times=True)
    assert read_table(name, ReadOptions(date_format="%d/%m/%Y"), with_times=True).times == [
        1706745600
    ]


def test_the_summary_accounts_for_every_row():
    table = read_table(saved("user,item,rating,time\na,x,1,9\na,x,5,3\n,y,1,1\nb,,1,1\nb,x,,1\n"))
    np.testing.assert_array_equal(table.ratings, [1, np.nan])
    assert (table.summary.read, table.summary.merged, table.summary.kept) == (5, 1, 2)
    assert table.summary.left_out == {"without a user": 1, "without an item": 1}


def test_titles_from_a_movielens_file():
    name = saved('1::Léon, The (1994)::Crime\n2::"Up"::Kids|Fun\n'.encode("latin-1"), "movies.dat")
    assert read_titles(name, ReadOptions(encoding="latin-1"), None) == {
        "1": "Léon, The (1994)",
        "2": '"Up"',
    }
