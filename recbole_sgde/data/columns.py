"""Which column of a table plays which role, and where the data begins."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

# In lower case, without punctuation. An id column is preferred to a name column.
_NAMES = {
    "user": (
        "userid uid reviewerid customerid visitorid memberid clientid accountid useridx",
        "user customer visitor reviewer member username",
    ),
    "item": (
        "itemid iid movieid isbn asin productid bookid songid trackid artistid articleid gameid "
        "businessid animeid videoid sku stockcode itemidx",
        "item movie product book song track artist article game parentasin",
    ),
    "rating": ("rating ratings bookrating overall stars", "score"),
    "time": ("timestamp unixreviewtime ts", "time datetime date createdat eventtime reviewtime"),
    "title": ("title booktitle movietitle", "name productname itemname"),
}
REQUIRED = {"user", "item", "title"}
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")

Choices = Mapping[str, str | int | None]
"""For each role that is wanted: a column's name, its position from 1, "none", or None to guess."""
Row = Sequence[str | None]


@dataclass(frozen=True)
class Layout:
    positions: dict[str, int]
    names: list[str]
    first_row: int = 0


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", re.sub(r":(token|float)(_seq)?$", "", name.strip()).lower())


def _matches(role: str, choice: str | int | None, names: Sequence[str]) -> list[int]:
    if choice is None:
        tiers = [tier.split() for tier in _NAMES[role]]
    elif str(choice) in names:
        return [at for at, name in enumerate(names) if name == str(choice)]
    else:
        tiers = [[_plain(str(choice))]]
    found = ([at for at, name in enumerate(names) if _plain(name) in tier] for tier in tiers)
    return next(filter(None, found), [])


def _is_position(choice: str | int | None) -> bool:
    return str(choice).isdigit()


def from_names(names: Sequence[str], choices: Choices) -> Layout:
    positions = {}
    for role, choice in choices.items():
        found = _matches(role, choice, names)
        if not found and _is_position(choice) and 0 < int(str(choice)) <= len(names):
            found = [int(str(choice)) - 1]
        if len(found) == 1:
            positions[role] = found[0]
        elif role in REQUIRED or (str(choice).lower() != "none" or (choice is None and found)):
            raise _undecided(role, names)
    if len(set(positions.values())) < len(positions):
        raise ValueError(f"one of the columns {list(names)} is given two roles")
    return Layout(positions, list(names))


def from_rows(rows: Sequence[Row], choices: Choices, has_header: bool | None) -> Layout:
    """Find the header among the first rows of a text file, below any title, or find none."""
    full = [
        (at, [cell or "" for cell in row]) for at, row in enumerate(rows) if sum(map(bool, row)) > 1
    ]
    if not full:
        raise ValueError("it has no row with two columns: set --separator, or close an open quote")
    by_name = {role: choice for role, choice in choices.items() if not _is_position(choice)}
    # A title may mention a user; the header is the row that names the most roles.
    named = [sum(bool(_matches(*pair, row)) for pair in by_name.items()) for _, row in full[:20]]
    at, first = full[named.index(max(named))]
    if has_header is None:
        has_header = bool(max(named)) or _is_header(first, [row for _, row in full[1:]], choices)
    if has_header:
        header = first[: _width(first)]
        return Layout(from_names(header, choices).positions, header, at + 1)

    width = max(_width(row) for _, row in full)
    usual: list[str] = list(choices)
    if "time" in choices and width == 3 and not _looks_like_rating(first[2]):
        usual.remove("rating")
    moved = (
        _is_position(c) and int(str(c)) != usual.index(r) + 1
        for r, c in choices.items()
        if r in usual
    )
    if width > 4 or any(moved):
        usual = []
    by_position = {role: usual.index(role) + 1 for role in usual[:width]}
    chosen = {role: choice or by_position.get(role) for role, choice in choices.items()}
    names = [f"column {number + 1}" for number in range(width)]
    return Layout(from_names(names, chosen).positions, names, at)


def _width(row: Sequence[str]) -> int:
    return max(at for at, cell in enumerate(row) if cell) + 1


def _is_header(first: Sequence[str], later: Sequence[Sequence[str]], choices: Choices) -> bool:
    """A header holds no numbers, and does not come again further down its columns."""
    cells = [cell.strip() for cell in first if cell]
    numbers = any(map(_NUMBER.fullmatch, cells))
    heads_numbers = any(
        later and cell and not _NUMBER.fullmatch(cell.strip())
        for at, cell in enumerate(first)
        if all(_NUMBER.fullmatch(row[at].strip()) for row in later)
    )
    counts_columns = len(cells) > 2 and cells == [str(n) for n in range(len(cells))]  # as pandas
    if heads_numbers and not numbers:
        return True
    if not (heads_numbers or counts_columns):
        if numbers or any(row[at] == first[at] != "" for row in later for at in (0, 1)):
            return False
        if not any(map(_is_position, choices.values())):
            return True  # and the caller lists its unknown names
    raise ValueError(f"cannot tell whether {cells} is a header or data: set --header=True or False")


def _looks_like_rating(cell: str) -> bool:
    return not cell or (bool(_NUMBER.fullmatch(cell.strip())) and len(cell.strip()) < 8)


def _undecided(role: str, names: Sequence[str]) -> ValueError:
    return ValueError(
        f"cannot tell which of the columns {list(names)} is the {role}: "
        f"give its name or position as --{role}_column"
    )
