"""Every time becomes the right instant, or a message."""

from datetime import UTC, date, datetime, timedelta, timezone

import duckdb
import pandas as pd
import pytest
from table_support import rows_of, saved, summary_of

MOMENTS = [datetime(2023, 2, 1, 15, 4, tzinfo=UTC), datetime(2023, 1, 25, 0, 30, tzinfo=UTC)]
SECONDS = [moment.timestamp() for moment in MOMENTS]
DAYS = [1675209600, 1674604800]


def times_of(cells, name="time", **options):
    """The times of these cells, which must be the same from a frame and from its file."""
    frame = pd.DataFrame({"user": "a", "item": range(len(cells)), name: cells})
    frame.to_csv("table.csv", index=False)
    from_file = rows_of("table.csv", **options)
    assert rows_of(frame, **options) == from_file
    return [row[2] for row in from_file]


@pytest.mark.parametrize(
    "layout",
    ["%Y-%m-%d", "%d/%m/%Y", "%d.%m.%y", "%m/%d/%y", "%b %d, %Y", "%d %B %Y", "%Y/%m/%d", "%Y%m%d",
     "%d-%b-%y", "%m %d, %Y", "%A, %B %dth, %Y"],
)  # fmt: skip
def test_date_spellings(layout):
    assert times_of([moment.strftime(layout) for moment in MOMENTS]) == DAYS


@pytest.mark.parametrize(
    "layout",
    ["%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.%f UTC", "%m/%d/%Y %I:%M %p", "%Y%m%d%H%M%S",
     "%Y%m%d%H%M", "%Y%m%dT%H%M%SZ"],
)  # fmt: skip
def test_times_of_day(layout):
    assert times_of([moment.strftime(layout) for moment in MOMENTS]) == SECONDS


@pytest.mark.parametrize("hours", [5.5, -3.5])
@pytest.mark.parametrize(
    "layout",
    ["%Y-%m-%dT%H:%M:%S%z", "%a %b %d %Y %H:%M:%S GMT%z (Some Time)", "%a %b %d %H:%M:%S %z %Y",
     "%d/%b/%Y:%H:%M:%S %z", "%Y-%m-%d %H:%M %Z"],
)  # fmt: skip
def test_offsets(layout, hours):
    zone = timezone(timedelta(hours=hours))
    assert times_of([moment.astimezone(zone).strftime(layout) for moment in MOMENTS]) == SECONDS


def test_spellings_may_be_mixed():
    cells = ["2023-02-01T17:04:00+02:00", "2023-01-25 00:30:00", "1 Feb 2023"]
    assert times_of(cells) == [*SECONDS, DAYS[0]]


@pytest.mark.parametrize("scale", [1, 10**3, 10**6, 10**9])
def test_epochs_in_any_unit(scale):
    assert times_of([int(seconds) * scale for seconds in SECONDS]) == SECONDS


def test_small_numbers_stay():
    assert times_of([0, 3, 45000, 2.5]) == [0, 3, 45000, 2.5]
    assert times_of(["1,5", "-"]) == [1.5, None]


def test_spreadsheet_days():
    assert times_of([44958, 44951], "date") == times_of([44958, 44951], date_format="excel") == DAYS
    assert times_of([44958, 44951], date_format="s") == [44958, 44951]


def test_typed_times():
    assert times_of(MOMENTS) == SECONDS
    assert times_of([moment.replace(tzinfo=None) for moment in MOMENTS]) == SECONDS
    assert times_of([MOMENTS[0], MOMENTS[1].astimezone(timezone(timedelta(hours=2)))]) == SECONDS
    assert times_of([date(2023, 2, 1), date.max, None]) == [DAYS[0], None, None]
    for kind in ("DATE", "TIMESTAMP", "TIMESTAMP_NS", "TIMESTAMP_MS", "TIMESTAMP_S"):
        relation = duckdb.sql(f"SELECT 1 AS user, 2 AS item, '2023-02-01'::{kind} AS time")
        assert rows_of(relation) == [("1", "2", DAYS[0])]
    connection = duckdb.connect()
    connection.execute("SET TimeZone = 'Asia/Tokyo'")
    cells = "unnest(['2023-02-01 09:00:00', '9999-12-31', NULL]::TIMESTAMPTZ[])"
    relation = connection.sql(f"SELECT 1 AS user, 2 AS item, {cells} AS time")
    assert [row[2] for row in rows_of(relation, "all")] == [DAYS[0], None, None]


@pytest.mark.parametrize(
    "cells",
    [
        ["0000-00-00", "2023-02-01", "9999-12-31 23:59:59"],
        ["0001-01-01", "2023-02-01", "NULL"],
        ["00/00/0000", "1 Feb 2023", "12/31/9999"],
        [0, 20230201, 99991231],
    ],
)
def test_placeholders_are_missing_times(cells):
    assert times_of(cells) == [None, DAYS[0], None]
    assert summary_of("table.csv").missing_times == 2


@pytest.mark.parametrize("header", ["date,time", "InvoiceDate,InvoiceTime"])
def test_a_date_and_a_time_of_day_are_one_time(header):
    text = f"user,item,{header}\na,x,2023-02-01,3:04 PM\na,y,2023-01-25,00:30:00\n"
    assert [row[2] for row in rows_of(saved(text))] == SECONDS
    with pytest.raises(ValueError, match="--time_column"):
        rows_of(saved(text + "a,z,2023-01-25,17\n"))


@pytest.mark.parametrize(
    "cells",
    [
        ["01/02/2023"],
        ["23-02-01", "23-01-25"],
        ["25/01/2023", "01/25/2023"],
        ["2023-02-01 10:00:00 EST"],
        ["2023-02-01", "2023-02-30"],
        ["2023-02-01", "today"],
        ["2023-02-01", "17"],
        ["10:30"],
        ["March 3"],
        [1675209600000, 1674604800],
        [20230201, 20230231],
        [25012023, 1022023],
        [44958.5],
        [5, float("inf")],
    ],
    ids=str,
)
def test_an_unclear_time_names_the_flags(cells):
    with pytest.raises(ValueError, match=r"--date_format.*--time_column=none"):
        times_of(cells)
    assert len(rows_of("table.csv", time_column="none")) == len(cells)


def test_a_format_settles_it():
    assert times_of(["01/02/2023"], date_format="%d/%m/%Y") == DAYS[:1]
    assert times_of(["01022023"], date_format="%d%m%Y") == DAYS[:1]
    assert times_of([5000, 1675209600000], date_format="ms") == [5, DAYS[0]]
