"""The separator, the header and the roles of a delimited file, from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence

from .roles import (
    ATTRIBUTES,
    REQUIRED,
    Choices,
    Layout,
    candidates,
    from_names,
    id_choice,
    is_position,
    show,
)
from .values import BLANKS

Rows = Sequence[Sequence[str]]

_SEPARATORS = ("\t", ",", ";", "|", "::", " ")
_TITLE_ROWS = 30
_NUMBER = r"[-+]?\d+([.,]\d+)?"
_ID = r"\d+(\.0+)?|\d{9}X"  # an ISBN may end in X
_RATING = r"[-+]?\d{1,6}([.,]\d+)?"
_TIME = r"\d{8,}(\.\d+)?|\d+([-/.])\w+\2\d+.*|.*\d:\d\d.*"


def split(lines: Sequence[str], separator: str) -> list[list[str]]:
    """Return the cells of some lines, without the spaces around them."""
    if len(separator) > 1:
        return [[cell.strip() for cell in line.split(separator)] for line in lines]
    ended = ((line.strip() if separator == " " else line) + "\n" for line in lines)
    rows = csv.reader(ended, delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in rows]


def find_separator(lines: Sequence[str], choices: Choices) -> str:
    """Return the separator that gives a header with known names, or else the most even rows."""

    def merit(separator: str) -> tuple[float, ...]:
        rows = [row for row in split(lines[:200], separator) if any(row)]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        width, count = max(widths.items(), key=lambda pair: pair[1], default=(0, 0))
        named = max((_roles_named(row, choices) for row in rows[:_TITLE_ROWS]), default=0)
        common = separator != " " and 2 * widths.total() > len(rows)
        return named, common, count / max(len(rows), 1), separator == "\t", width

    return max(_SEPARATORS, key=merit)


def find_layout(rows: Rows, choices: Choices, header: bool | None) -> tuple[Layout, int]:
    """Return the columns' names and roles, and how many rows come before the data."""
    filled = [at for at, row in enumerate(rows) if sum(map(bool, row)) > 1]
    if not filled:
        raise ValueError("it has no row with two columns: set --separator, or close an open quote")
    at = max(filled[:_TITLE_ROWS], key=lambda at: _roles_named(rows[at], choices))
    later = [rows[other] for other in filled if other > at]
    if header or (
        header is None and (_roles_named(rows[at], choices) or _is_header(rows[at], later, choices))
    ):
        return from_names(rows[at], choices), at + 1
    return _by_position([row for row in rows if any(row)], choices, header is False), 0


def _roles_named(row: Sequence[str], choices: Choices) -> int:
    """Count the roles that a row names. A single such word may be data, as in `2,Time`."""
    if len(row) < 2 or not any(map(str.isalpha, "".join(row)[:200])):
        return 0
    if ATTRIBUTES in choices:  # a catalogue's only role is the id
        choice = id_choice(row, choices)
        return min(1, len(candidates("item", None if is_position(choice) else choice, row)))
    count = sum(
        bool(candidates(role, None if is_position(choice) else choice, row))
        for role, choice in choices.items()
    )
    return count if count > 1 else 0


def _is_header(first: Sequence[str], later: Rows, choices: Choices) -> bool:
    """Tell a header of unknown names from data: it has no numbers, and does not come again."""
    is_number = [bool(re.fullmatch(f"{_NUMBER}|{_ID}", cell)) for cell in first]
    heads_numbers = any(
        cell.lower() not in BLANKS and not is_number[at] and _mostly(_NUMBER, later, at)
        for at, cell in enumerate(first)
    )
    labels = list(first[not first[0] :])
    counts_columns = len(first) > 2 and labels == [str(n) for n in range(len(labels))]  # as pandas
    if heads_numbers and not re.search(r"\d", "".join(first)):
        return True
    if not (heads_numbers or counts_columns):
        if any(is_number) or any(row[at] == first[at] for row in later for at in (0, 1)):
            return False
        if not any(map(is_position, choices.values())):
            return True  # and its unknown names are refused
    raise _ambiguous(first, choices, "cannot tell whether its first row is a header")


def _mostly(pattern: str, rows: Rows, at: int) -> bool:
    cells = [row[at] for row in rows if len(row) > at and row[at].lower() not in BLANKS]
    return sum(bool(re.fullmatch(pattern, cell)) for cell in cells) > 0.9 * len(cells)


def _by_position(rows: Rows, choices: Choices, told: bool) -> Layout:
    """Give roles to the columns of a file without a header, as far as their cells bear it out."""
    width = max(at + 1 for row in rows for at, cell in enumerate(row) if cell)
    names = [f"column {at + 1}" for at in range(width)]
    pair = [role for role in choices if role in REQUIRED]
    if ATTRIBUTES in choices:
        return from_names(names, {**choices, "item": choices["item"] or 1})
    given = {int(str(choice)) for choice in choices.values() if is_position(choice)}
    usual: dict[str, int] = {}
    if not all(choices[role] for role in pair):
        usual = dict(zip(pair, (1, 2), strict=True))
        moved = any(str(choices[role] or usual[role]) != str(usual[role]) for role in pair)
        sure = "title" in pair or (told and width == 2) or _like_movielens(rows, width, choices)
        if moved or not sure:
            raise _ambiguous(rows[0], choices, "it has no header to say which column is which")
    if width <= 4 and {str(choices[role] or usual[role]) for role in pair} == {"1", "2"}:
        for role, pattern, position in (("rating", _RATING, 3), ("time", _TIME, width)):
            if position > 2 and position not in given and _mostly(pattern, rows, position - 1):
                usual[role] = position
    chosen = {role: choice or usual.get(role) for role, choice in choices.items()}
    return from_names(names, chosen)


def _like_movielens(rows: Rows, width: int, choices: Choices) -> bool:
    """Return whether rows are two whole numbers, the first no counter, a rating and a time."""
    if width > 4 or any(len(row) < width for row in rows):
        return False
    users = [row[0] for row in rows]
    if width > 2 and len(set(users)) == len(users) > 1:
        start = int(users[0]) if users[0].isdecimal() else 0
        if len(users) > 20 or users == [str(start + n) for n in range(len(users))]:
            return False
    patterns = {"user": _ID, "item": _ID, "rating": _RATING, "time": _TIME}
    return all(
        choices[role] is not None or _mostly(pattern, rows, at)
        for at, (role, pattern) in enumerate(list(patterns.items())[:width])
    )


def _ambiguous(first: Sequence[str], choices: Choices, cause: str) -> ValueError:
    flags = ", ".join(f"--{role}_column" for role in list(choices)[:4] if role != ATTRIBUTES)
    lists = "; if a line is a user and all their items, --adjacency=True" * ("user" in choices)
    return ValueError(
        f"{cause}: the first row is {show(first)}. Give positions from 1 as {flags}, "
        f"with --header=True or False{lists}"
    )
