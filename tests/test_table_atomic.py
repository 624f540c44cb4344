"""RecBole's atomic files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from table_support import listed, saved

from recbole_sgde.data.reader import read_atomic, read_interactions, write_inter

FIELDS = {"user": "user_id", "item": "item_id", "rating": "rating", "time": "timestamp"}
HEADER = b"user_id:token\titem_id:token\n"


def read(content, separator="\t", encoding=None, wanted=lambda name: True):
    return read_atomic(Path(saved(content, "toy.inter")), separator, encoding, FIELDS, wanted)


def test_ids_stay_as_written_in_a_windows_file():
    ids = ["NA", "null", "007", "7", "7.0", "1e5", "é", "nan", " 7 ", "a much longer id"]
    text = HEADER + "".join(f"{i}\t{i}\n" for i in ids).encode()
    file = read(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n"))
    assert listed(file.rows) == list(zip(ids, ids, strict=True))


@pytest.mark.parametrize("separator", ["\t", ",", " ", "::"])
@pytest.mark.parametrize("cells", [['"a"', '"b""c"', 'd"e', "1.0", "f\\g"], ["1.0", "2.0"]])
def test_ids_are_those_that_recboles_call_of_pandas_reads(separator, cells):
    lines = ["user_id:token\titem_id:token", *(f"{cell}\t{cell}" for cell in cells)]
    file = read("\n".join(lines).replace("\t", separator), separator)
    expected = pd.read_csv("toy.inter", delimiter=separator, dtype=str, engine="python")
    assert listed(file.rows) == list(expected.itertuples(index=False, name=None))


def test_a_space_before_a_quote_is_part_of_the_id():
    assert listed(read(HEADER + b'1\t "a"\n').rows) == [("1", ' "a"')]


def test_other_fields_are_aligned_with_the_rows():
    text = (
        "tags:token_seq\titem_id:token\tuser_id:token\trating:float\ttimestamp:float\tshop:token\n"
        "a b\tx\t1\t0.1\t1700000000001\t07\n"
        "c\t\t1\t2\t5\t08\n"
        "\tx\t1\tnull\t20240131\n"
    )
    file = read(text, wanted=lambda name: name != "timestamp")
    assert listed(file.rows) == [
        ("1", "x", np.float32(0.1), 1.7e12 + 1),
        ("1", "x", None, 20240131),
    ]
    assert list(file.types.items())[:2] == [("tags", "token_seq"), ("item_id", "token")]
    assert list(file.columns) == ["tags", "rating", "shop"]
    assert file.columns["tags"].tolist() == ["a b", None]
    assert file.columns["shop"].tolist() == ["07", None]
    np.testing.assert_array_equal(file.columns["rating"], [0.1, np.nan])
    assert (file.summary.read, file.summary.left_out) == (3, {"without an item": 1})


def test_a_rating_that_is_a_token_is_no_rating():
    assert read(b"user_id:token\titem_id:token\trating:token\n1\t2\tgood\n").rows.values is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (HEADER + b'1\t"5\n2\t6\n3\t7"\n', "stray quote"),
        (HEADER + b'1\t"5\n2\t6\n', "stray quote"),
        (HEADER, "no rows"),
        (b"user,item\n1,2\n", "header"),
        (b"who:token\titem_id:token\n1\t2\n", "no column user_id"),
        (HEADER + b"1\t2\n1\t2\t3\n", "line 3"),
        (HEADER + b"1\t2\t3\n", "malformed"),
        (HEADER + b"1,2\n", "no row with both"),
        (b"user_id:token\titem_id:token\trating:float\n1\t2\tgood\n", "good"),
        (b"user_id:token\titem_id:token\trating:float\n1\t2\tinf\n", "infinite rating"),
        (HEADER + b"\xe9\t2\n", "--encoding"),
    ],
)
def test_a_broken_file_is_named_with_the_cause(content, message):
    with pytest.raises(ValueError, match=f"toy.inter.*{message}"):
        read(content)


def test_encodings():
    assert listed(read(HEADER + b"\xe9\t2\n", encoding="latin-1").rows) == [("é", "2")]
    with pytest.raises(ValueError, match="unknown encoding"):
        read(HEADER, encoding="foo")


def test_what_is_written_is_read_back():
    ids = ["007", "NA", 'tab\there "quoted"', "é", " x ", '"', "1.0", ' "y"']
    frame = pd.DataFrame({"user": ids, "item": ids, "rating": 0.1, "time": 1.7e9 + 0.001})
    frame.loc[0, ["rating", "time"]] = np.nan
    rows = read_interactions(frame)[0]
    write_inter(rows, Path("out.inter"))
    assert read(Path("out.inter").read_bytes()).rows.fingerprint == rows.fingerprint


@pytest.mark.parametrize("text", ["a\nb", "a\rb", "a\0"])
def test_what_could_not_be_read_back_is_not_written(text):
    rows = read_interactions(pd.DataFrame({"user": ["u"], "item": [text]}))[0]
    with pytest.raises(ValueError, match="cannot hold"):
        write_inter(rows, Path("out.inter"))
    assert not Path("out.inter").exists()
