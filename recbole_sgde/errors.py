"""Errors that several layers raise or recognise."""

import difflib
from collections.abc import Iterable


class UnknownName(ValueError):
    """Says that no `kind` has that name, and offers the nearest of the known ones."""

    def __init__(self, kind: str, name: str, known: Iterable[str]) -> None:
        self.kind, self.name, self.known = kind, name, list(known)
        super().__init__(kind, name, self.known)

    def __str__(self) -> str:
        by_lower = {option.lower(): option for option in self.known}
        nearest = difflib.get_close_matches(str(self.name).lower(), by_lower, n=1, cutoff=0.7)
        nearest += [option for option in by_lower if option.startswith(str(self.name).lower())]
        hint = f"; did you mean {by_lower[nearest[0]]}?" if nearest else ""
        return f"there is no {self.kind} named {self.name}{hint}"


class EmptyTable(ValueError):
    """A table has its columns, but no rows."""


def ran_out_of_memory(error: BaseException) -> bool:
    """Return whether an error says so. torch's is a RuntimeError, on either device."""
    in_words = "out of memory" in str(error) or "can't allocate memory" in str(error)
    return in_words or isinstance(error, MemoryError)
