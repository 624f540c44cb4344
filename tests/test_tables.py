"""Delimited files: their dialects, their headers, and the count of their rows."""

import dataclasses
import json

import pytest
from table_support import listed, rows_of, saved, summary_of

from recbole_sgde.data.reader import ReadOptions, Summary, read_interactions, read_titles

ROWS = [
    ("007", "NA", 4.5),
    ("7", "1e5", 3.0),
    ("José", "9223372036854775809", 2.0),
    ("7", "#1", 1.0),
]
HEADER = "userId,movieId,rating\n"
BODY = "".join(f"{user},{item},{rating}\n" for user, item, rating in ROWS)
CLEAN = HEADER + BODY
LONG = HEADER + BODY * 3000  # more than the first lines that show the header
PAIR = {"user_column": 1, "item_column": 2}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", "::"),
        CLEAN.replace(",", " "),
        CLEAN.replace(",", "   ").replace("\n", " \n  "),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 2),
        HEADER + BODY.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", ",\n"),
        "\n\n" + CLEAN,
        CLEAN + ",,\n",
        CLEAN + HEADER,
        CLEAN + "Total,,10.5\n",
        HEADER + "x\n" + BODY + "y\n",
        HEADER + '"x, y"\n\n' + BODY + "  \n",
        "Ratings by user\n\n" + CLEAN,
        "Ratings by user,,\n,,\n" + CLEAN,
        '"Ratings,\nby user"\n' + CLEAN,
        "Exported,today\nBy,me\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        '"User-ID","ISBN","Book-Rating"\n' + BODY,
        "REVIEWERID,asin,overall\n" + BODY,
        "user_id:token\titem_id:token\trating:float\n" + BODY.replace(",", "\t"),
    ],
)
def test_files_as_people_save_them(content):
    assert rows_of(saved(content)) == ROWS


@pytest.mark.parametrize(
    ("content", "last"),
    [
        ('user;item;review\n1;a;"fine\nor not; who knows"\n2;b;x\n', ("2", "b")),
        ('user,item,review\n1,a,"one\ntwo, three, four"\n2,b,x\n', ("2", "b")),
        ('user\titem\n1\t"Weird" Al\n2\t"Low"\n3\t"7 inch\n', ("3", '"7 inch')),
        ('user,item\n1,a\n2,"Weird" Al\n', ("2", '"Weird" Al')),
        ('user,item\n1,"A\\B"\n2,"""C\\D"""\n', ("2", '"C\\D"')),
        ('"user";"item"\n' + '"1";"a"\n' * 9000 + '"2";"\\"b\\\\\\""\n', ("2", '"b\\"')),
        ("user,item\nshop::1,a\nshop::2,b\n", ("shop::2", "b")),
        ("user item\n" + "1 a\n" * 20000 + "2    b\n", ("2", "b")),
        ('"user" "item"\n1 "a b"\n', ("1", "a b")),
        ("user-id,game-title,value,\n1,Go,0.5,1\n2,Chess,2,\n", ("2", "Chess")),
    ],
    ids=range(10),
)
def test_quotes_and_separators_inside_cells(content, last):
    rows, summary = read_interactions(saved(content), keep="all")
    assert listed(rows)[-1] == last
    assert not summary.left_out


def test_quoting_can_be_named():
    name = saved('user,item\n1,"a\n2,b"\n')
    assert rows_of(name, quoting="none") == [("1", '"a'), ("2", 'b"')]
    assert rows_of(name, quoting="double") == [("1", "a\n2,b")]
    with pytest.raises(ValueError, match="--quoting is"):
        rows_of(name, quoting="single")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (HEADER, "no rows"),
        (HEADER + "a,,1\n", "no row with both"),
        ("just some words\n", "cannot tell"),
        ('user\titem\tnote\n1\ta\t"good\n2\tb\tok\n3\tc\t12"\n4\td\tx\n', "stray quote"),
        (HEADER + '1,"a,4\n2,b",3\n', "stray quote"),
        ('user, item\n1, "a\n2, b"\n', "stray quote"),
        (CLEAN + 'a,"b,4\n' + BODY, "quote"),
        (LONG + 'a,"b,4\n' + BODY, "quote"),
        ('user,item,note\n1,a,"x\ny"\n2,b,"open\n3,c,z\n', "quote"),
        ('user,item\n1,"a \\"b\\""\n2,"C\\D"\n3,"CD"\n', "--quoting"),
        (HEADER + "a,b,4,5\n" + BODY, "more cells than the header"),
        (LONG + "a,b,4,5\n", "line 12002"),
        ("user  item  rating\n1   4.5\n", "cells"),
        ('user   item\n1  "a b"\n22 "c"\n', "cells"),
        (CLEAN + "a,b,great\n", "'great' is not a number"),
        (CLEAN + "a,b,inf\n", "'inf' is not a number"),
        ("user;item;rating\na;b;1,250\n", "thousands"),
        ("user,item\n1,9.78044E+12\n1,5\n", "lost digits"),
        ("user,item\n9007199254740992.0,1\n", "lost digits"),
        (LONG.encode() + b"\xe9,a,1\n", "--encoding"),
    ],
    ids=range(21),
)
def test_what_cannot_be_read_is_named(content, message):
    with pytest.raises(ValueError, match=f"^table.csv.*{message}"):
        rows_of(saved(content))


def test_an_encoding_is_named_not_guessed():
    for encoding in ("cp1252", "utf-16"):
        name = saved(CLEAN.encode(encoding))
        with pytest.raises(ValueError, match=f"--encoding={encoding}"):
            rows_of(name)
        assert rows_of(name, encoding=encoding) == ROWS


@pytest.mark.parametrize(
    ("header", "user", "item"),
    [
        ("t_dat,customer_id,article_id,price", "customer_id", "article_id"),
        ("InvoiceNo,StockCode,Description,CustomerID", "CustomerID", "StockCode"),
        ("SessionId,ItemId,a,b", "SessionId", "ItemId"),
        ("session_id,user_id,item_id,item_name", "user_id", "item_id"),
        ("user_id,user_name,track_id,artist", "user_id", "track_id"),
        ("reviewerID,reviewerName,asin,parent_asin", "reviewerID", "asin"),
        ("user,movie,movie_id,movie_title", "user", "movie_id"),
    ],
)
def test_usual_names_are_recognised(header, user, item):
    columns = summary_of(saved(header + "\n1,2,3,4\n")).columns
    assert (columns["user"], columns["item"]) == (user, item)


@pytest.mark.parametrize(
    ("header", "role"),
    [
        ("user_id,customer_id,item", "user"),
        ("user,account_id,item", "user"),
        ("user,song,artist_id", "item"),
        ("user,artist_id,track_name", "item"),
        ("user,item,item", "item"),
    ],
)
def test_two_columns_that_fit_one_role_are_refused(header, role):
    with pytest.raises(ValueError, match=f"is the {role}.*--{role}_column"):
        rows_of(saved(header + "\n1,2,3\n"))


def test_flags_name_the_columns():
    name = saved("who,what,stars given\n" + BODY)
    with pytest.raises(ValueError, match=r"\['who', 'what', 'stars given'\].*--user_column"):
        rows_of(name)
    assert rows_of(name, user_column="WHO", item_column=2, rating_column="stars given") == ROWS
    assert rows_of(saved(CLEAN), rating_column="none") == [row[:2] for row in ROWS]
    assert rows_of(saved("Export\nuser,thing\n1,a\n"), item_column=2) == [("1", "a")]


@pytest.mark.parametrize("separator", ["::", "\t", ",", " "])
@pytest.mark.parametrize("width", [2, 3, 4])
def test_a_file_like_movielens_needs_no_header(separator, width):
    rows = [("4", "0017", 5, 9e8), ("4", "8", 3, 9e8 + 1), ("2", "8", 1, 1e9)]
    text = "".join(separator.join([u, i, str(r), f"{t:.0f}"][:width]) + "\n" for u, i, r, t in rows)
    assert rows_of(saved(text)) == [row[:width] for row in rows]


@pytest.mark.parametrize(
    "content",
    [
        "B01,AX9,5.0,1400000000\nB01,AY3,4.0,1400000001\n",  # the item first
        "3,2014-04-07T10:51:09Z,214,0\n3,2014-04-07T10:54:09Z,215,0\n",  # a time second
        "8:\n55,3,2005-09-06\n56,5,2005-05-13\n9:\n55,4,2005-01-01\n",  # a block for each item
        "55,3,2005-09-06\n55,5,2005-05-13\n",
        "55,3,1400000000\n55,5,1400000001\n",
        "0,7,20\n1,7,21\n2,8,20\n",  # a row counter
        "".join(f"{n * 7 % 50},{n % 3},{n % 5}\n" for n in range(50)),  # a shuffled one
        "7,20,1,3\n7,21,1,4\n",
        ",0,1\n0,7,20\n1,7,21\n",
        "0,1,2\n5,6,1\n",
        "Export, 2024\n1,2,5\n2,3,4\n",
        "0 5 6\n1 5\n2 " + " ".join(map(str, range(500))) + "\n",
        "7,Heat\n7,Up\n",
        BODY,
    ],
    ids=range(14),
)
def test_any_other_file_without_a_header_is_ambiguous(content):
    with pytest.raises(ValueError, match=r"first row is \[.*--user_column.*--header") as error:
        rows_of(saved(content))
    assert len(str(error.value)) < 400


def test_positions_keep_the_other_columns_and_never_take_a_header_for_data():
    assert rows_of(saved(BODY), **PAIR) == ROWS
    assert rows_of(saved("B1,A9,5,1400000000\n"), user_column=2, item_column=1) == [
        ("A9", "B1", 5, 14e8)
    ]
    assert rows_of(saved("a,b,1400000000\n"), **PAIR) == [("a", "b", 14e8)]
    assert len(rows_of(saved("ann,x,NA\nann,y,4\n"), **PAIR)) == 2
    with pytest.raises(ValueError, match="--header"):
        rows_of(saved("ann,B07\nbob,15\nbob,16\n"), **PAIR)
    assert rows_of(saved("who,what,mark\nann,x,4\n"), **PAIR) == [("ann", "x")]
    name = saved("cust,prod\nann,jazz\nbob,rock\n")
    with pytest.raises(ValueError, match="--header"):
        rows_of(name, **PAIR)
    assert rows_of(name, **PAIR, header=True) == [("ann", "jazz"), ("bob", "rock")]


@pytest.mark.parametrize("options", [{"header": False}, PAIR])
def test_a_cell_that_reads_like_a_columns_name_drops_no_row(options):
    rows = [("5", "Up"), ("5", "Date"), ("6", "Movie"), ("6", "Up")]
    assert rows_of(saved("".join(f"{u},{i}\n" for u, i in rows)), **options) == rows


@pytest.mark.parametrize("separator", [" ", "\t", ","])
def test_adjacency_lists(separator):
    name = saved("0 3 1 2 \r\n1\r\n\r\n2 1\r\n".replace(" ", separator), "train.txt")
    assert rows_of(name, adjacency=True) == [("0", "3"), ("0", "1"), ("0", "2"), ("2", "1")]
    assert summary_of(name, adjacency=True).left_out == {"without an item": 1}


def test_whole_numbers_lose_their_point_and_na_among_them_is_missing():
    name = saved("user,item\n4.0,1e+05\nNA,2\n4,nan\n05,2.00\nuser,item\nTotal,\n")
    assert rows_of(name) == [("4", "100000"), ("05", "2")]
    assert summary_of(name).left_out == {
        "without a user": 1,
        "without an item": 2,
        "repeating the header": 1,
    }
    assert rows_of(saved("user,item\nNA,1.0\nEU,1.10\n")) == [("NA", "1.0"), ("EU", "1.10")]


def test_ids_that_differ_in_few_bytes_stay_apart():
    ids = [f"shop{a:04}-id-{b:04}" for a in range(40) for b in range(40)]
    ids += ["\0a", "a", "a\0", "~", "~~~~~~~~", "12345678", "123456789", "éa", "aé"]
    text = "user,item\n" + "".join(f"u,{item}\n" for item in ids)
    assert rows_of(saved(text)) == [("u", item) for item in ids]


def test_which_repeat_stands():
    name = saved("user,item,rating,time\na,x,1,9\nb,y,2,5\na,x,3,4\nb,y,4,5\n")
    assert rows_of(name) == [("a", "x", 1, 9), ("b", "y", 4, 5)]
    assert rows_of(name, "first") == [("b", "y", 2, 5), ("a", "x", 3, 4)]
    assert len(rows_of(name, "all")) == 4
    assert read_interactions(name, keep="first")[0].user_ids.tolist() == ["[PAD]", "b", "a"]


def test_the_summary_accounts_for_every_row():
    text = "z,z,1,1\nuser,item,rating,time\na,x,1,9\na,x,5,3\n,y,1,1\nb,,bad,1\nb,7 8 9,,\n"
    assert rows_of(saved(text)) == [("a", "x", 1, 9), ("b", "7 8 9", None, None)]
    summary = summary_of(saved(text))
    assert (summary.read, summary.merged, summary.kept) == (6, 1, 2)
    assert summary.left_out == {"above the header": 1, "without a user": 1, "without an item": 1}
    assert all(part in str(summary) for part in ("'a'", "'7 8 9'", "1 have no time"))
    assert Summary(**json.loads(json.dumps(dataclasses.asdict(summary)))) == summary
    assert "Kept 2" in str(Summary({"user": "u"}, 3, 1, {}, 2, 2))


def test_titles():
    name = saved('1::Léon, The (1994)::Crime\n2::"Up"::Kids|Fun\n'.encode("latin-1"), "movies.dat")
    assert read_titles(name, ReadOptions(encoding="latin-1"), None) == {
        "1": "Léon, The (1994)",
        "2": '"Up"',
    }
    assert read_titles(saved("item,title\n1.0,A\n2.0,\n"), ReadOptions(), None) == {"1": "A"}
    assert read_titles(saved("id,label\nk,A\n"), ReadOptions(item_column="id"), "label") == {
        "k": "A"
    }
