"""Which column plays which role, by its name."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

Choices = Mapping[str, str | int | None]
"""For each role that is wanted: a column's name, its position from 1, "none", or None to find."""

REQUIRED = ("user", "item", "title")
ATTRIBUTES = "attributes"
"""Among choices, it asks for every other column too. Its value is a likely name of the items'."""
_SECONDARY = ("quantity", "event")  # a table is usable without them, so a guess is never refused
_USERS = "user|customer|visitor|reviewer|member|client|account"
_ITEMS = "item|movie|product|book|song|track|artist|article|game|business|anime|video"
_EVENTS = "event|review|rating|invoice|order|purchase|transaction"
# Patterns of names in lower case without punctuation, the surest first.
_NAMES = {
    "user": (f"({_USERS})idx?|uid", f"({_USERS})", f"({_USERS})name", "session(?:id)?", "query"),
    "item": (
        f"({_ITEMS})idx?|iid|isbn|asin|sku|stockcode",
        f"({_ITEMS})",
        "parentasin",
        f"({_ITEMS})(?:name|title)",
    ),
    "rating": ("ratings?|bookrating|overall|stars", "score"),
    "time": (
        "timestamp|unixreviewtime|ts",
        "time|datetime|date|createdat|eventtime|reviewtime",
        f"(?:{_EVENTS})(?:date|time|datetime|timestamp)|tdat",
    ),
    "quantity": (
        "quantity|qty|units",
        "plays|playcount|listencount|hours|hoursplayed|playtime|playtimeforever",
        "count",
    ),
    "event": ("event|eventtype|eventname", "(?:action|behaviou?r|interaction|activity)(?:type)?"),
    "title": ("title|booktitle|movietitle", "name|productname|itemname"),
}


class Layout(NamedTuple):
    """The names of all columns, and the position from 0 of the one that plays each role."""

    names: list[str]
    positions: dict[str, int]

    @property
    def chosen(self) -> dict[str, str]:
        """The name of the column that plays each role."""
        return {role: self.names[at] for role, at in self.positions.items()}


def is_position(choice: str | int | None) -> bool:
    """Return whether a choice gives a column by its number."""
    return str(choice).isdecimal()


def show(cells: Sequence[str]) -> str:
    """Return a row, cut short enough for a message."""
    text = str([cell[:30] for cell in cells])
    return text if len(text) < 160 else text[:160] + " ...]"


@lru_cache(maxsize=1024)
def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", re.sub(r":(token|float)(_seq)?$", "", name.strip()).lower())


def candidates(role: str, choice: str | int | None, names: Sequence[str]) -> list[int]:
    """Return the positions of the columns whose names fit a role, or the user's choice for it."""
    plain = list(map(_plain, names))
    if choice is not None:
        exact = [at for at, name in enumerate(names) if name == str(choice)]
        return exact or [at for at, name in enumerate(plain) if name == _plain(str(choice)) != ""]
    fits = [
        (rank, at, match[1] if match.lastindex else None)
        for rank, pattern in enumerate(_NAMES[role])
        for at, name in enumerate(plain)
        if (match := re.fullmatch(pattern, name))
    ]
    if not fits:
        return []
    best, _, thing = fits[0]
    # track_id wins over track, artist and item_name, but artist_id does not win over track.
    return [
        at
        for rank, at, other in fits
        if rank == best
        or (
            (thing not in (None, role) and other not in (None, thing, "artist"))
            and plain[at] != f"{role}name"
        )
    ]


def from_names(names: Sequence[str], choices: Choices) -> Layout:
    """Give each role its column. A time of day beside a date gets the role "clock".

    Raises:
        ValueError: If no column fits a required or chosen role, or several fit one role.
    """
    if ATTRIBUTES in choices:
        return _with_attributes(names, choices)
    positions: dict[str, int] = {}
    for role, choice in choices.items():
        if str(choice).lower() == "none" and choice is not None and role not in REQUIRED:
            continue
        found = candidates(role, choice, names)
        if choice is None and role in _SECONDARY:
            taken = {*positions.values(), *_chosen_positions(names, choices)}
            found = [at for at in found if at not in taken][:1]
        if not found and is_position(choice) and 0 < int(str(choice)) <= len(names):
            found = [int(str(choice)) - 1]
        endings = {_plain(names[at])[-4:]: at for at in found}
        if role == "time" and len(found) == 2 and set(endings) == {"date", "time"}:
            positions["time"], positions["clock"] = endings["date"], endings["time"]
        elif len(found) == 1:
            positions[role] = found[0]
        elif found or choice is not None or role in REQUIRED:
            among = [names[at] for at in found] or names
            raise ValueError(
                f"cannot tell which of the columns {show(among)} is the {role}: "
                f"give its name or position as --{role}_column"
            )
    if len(set(positions.values())) < len(positions):
        raise ValueError(f"one of the columns {show(names)} is given two roles")
    return Layout(list(names), positions)


def _chosen_positions(names: Sequence[str], choices: Choices) -> list[int]:
    given = {role: choice for role, choice in choices.items() if choice is not None}
    return [at for role, choice in given.items() for at in candidates(role, choice, names)]


def could_be_ids(name: str) -> bool:
    """Return whether a catalogue's column has a name that items' ids often have."""
    return bool(re.fullmatch(f"id|{_NAMES['item'][0]}", _plain(name)))


def id_choice(names: Sequence[str], choices: Choices) -> str | int | None:
    """Return the choice for a catalogue's ids: the user's, or a likely name that it has."""
    likely = (choices[ATTRIBUTES], *sorted(filter(could_be_ids, names), key=len, reverse=True))
    return choices["item"] or next((n for n in likely if n and candidates("item", n, names)), None)


def _with_attributes(names: Sequence[str], choices: Choices) -> Layout:
    """Give the ids their column, and each other column with a name a role of its own."""
    positions = from_names(names, {"item": id_choice(names, choices)}).positions
    for at, name in enumerate(names):
        if at != positions["item"] and name and not re.match(r"Unnamed: \d|__index_level", name):
            role = f"x{name.encode().hex()}"  # safe in SQL, and the same in every file
            if positions.setdefault(role, at) != at:
                raise ValueError(f"two of its columns are called {name[:60]!r}")
    return Layout(list(names), positions)
