"""What a user may say about a table."""

from dataclasses import dataclass
from typing import Literal

Quoting = Literal["double", "backslash", "none"]


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table. Whatever is None is found from the table, if that is safe.

    Attributes:
        user_column, item_column: A name, or a position from 1.
        rating_column, time_column, quantity_column, event_column: Likewise; "none" ignores the
            column.
        header: Whether a delimited file has a header.
        separator: What stands between its cells.
        encoding: That of a text file, if not UTF-8.
        date_format: A `strptime` format, or the unit of numbers: s, ms, us, ns or excel.
        quoting: How a quote is written inside a quoted cell: "double" or "backslash". With
            "none", quotes are ordinary characters.
        adjacency: Whether each line is a user and then all their items, as LightGCN writes.
    """

    user_column: str | int | None = None
    item_column: str | int | None = None
    rating_column: str | int | None = None
    time_column: str | int | None = None
    quantity_column: str | int | None = None
    event_column: str | int | None = None
    header: bool | None = None
    separator: str | None = None
    encoding: str | None = None
    date_format: str | None = None
    quoting: Quoting | None = None
    adjacency: bool | None = None
