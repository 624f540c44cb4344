"""Cells out of a delimited file. DuckDB parses strictly, so a wrong dialect fails on any line."""

import math
import mmap
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from .database import Columns, QueryError, fetch, file_arguments, literal, run
from .options import Quoting
from .plain import plain_file

_QUOTES = {"double": ('"', '"'), "backslash": ('"', "\\"), "none": ("", "")}
_STRAY = "a stray quote in the row of "
_WHOLE_LINE = "\x1f"  # a separator that text does not hold


@dataclass(frozen=True)
class Delimited:
    """A plain file whose rows have up to `width` cells, below `skip` rows that are no data.

    Its methods return columns as `fetch` does, those named in `numeric` as floats.
    """

    path: Path
    separator: str
    width: int
    skip: int
    numeric: Collection[str] = ()

    def contains(self, text: str) -> bool:
        """Return whether a text is anywhere in the file."""
        with (
            self.path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as m,
        ):
            return m.find(text.encode()) >= 0

    def read(self, positions: Mapping[str, int], quotings: Sequence[Quoting]) -> Columns:
        """Return the columns at some positions, under the first quoting that fits the whole file.

        Where there is a choice of quotings, cells that look like a wrong one count against it.
        """
        columns, errors = {key: f"c{at}" for key, at in positions.items()}, []
        for quoting in quotings:
            if quoting == "backslash" != quotings[0] and self._has_plain_backslash():
                continue
            where = self._guard(quoting, positions.values()) if len(quotings) > 1 else ""
            try:
                return self._scan(columns, quoting, where, pad=quoting == "none")
            except QueryError as error:
                errors.append(str(error))
            if _STRAY in errors[-1]:
                break
            if _cells_found(errors[-1]) < self.width:
                # While it pads short rows, DuckDB overlooks an open quote. So count the lines.
                with suppress(QueryError):
                    cells = self._scan(columns, quoting, "", pad=True)
                    if {len(self._lines({"line": "0"})["line"])} == set(map(len, cells.values())):
                        return cells
        raise self._explained(errors[0])

    def read_aligned(self, positions: Mapping[str, int]) -> Columns:
        """Return columns that runs of spaces separate."""
        # Two spaces are an empty cell only where that gives the row its width.
        cells, words = "string_split(c0, ' ')", self._words()
        row = (
            f"CASE WHEN len({cells}) = {self.width} THEN {cells} "
            f"WHEN len({words}) IN (1, {self.width}) THEN {words} "
            "ELSE error('the row ' || c0[:60] || ' has more or fewer cells than the first') END"
        )
        return self._lines({key: f"({row})[{at + 1}]" for key, at in positions.items()})

    def read_adjacency(self) -> Columns:
        """Return the user and item columns of lines that hold a user and then their items."""
        words = self._words()
        items = f"if(len({words}) > 1, {words}[2:], [''])"
        return self._lines({"user": f"{words}[1]", "item": f"unnest({items})"})

    def _words(self) -> str:
        return f"string_split_regex(trim(replace(c0, {literal(self.separator)}, ' ')), '\\s+')"

    def _lines(self, columns: Mapping[str, str]) -> Columns:
        lines = replace(self, separator=_WHOLE_LINE, width=1)
        return lines._scan(columns, "none", "WHERE c0 IS NOT NULL", pad=True)

    def _scan(self, columns: Mapping[str, str], quoting: Quoting, where: str, pad: bool) -> Columns:
        quote, escape = map(literal, _QUOTES[quoting])
        types = ", ".join(f"c{at}: 'VARCHAR'" for at in range(self.width))
        chosen = ", ".join(f'{sql} AS "{key}"' for key, sql in columns.items())
        query = (
            f"SELECT {chosen} FROM read_csv({file_arguments(self.path)}, auto_detect = false, "
            f"header = false, skip = {self.skip}, columns = {{{types}}}, null_padding = {pad}, "
            f"delim = {literal(self.separator)}, quote = {quote}, escape = {escape}, "
            f"compression = 'none') {where}"
        )
        try:
            return run(lambda cursor: fetch(cursor.sql(query), self.numeric))
        except QueryError as error:
            if "invalid state" not in str(error) or not self.contains("\r"):
                raise
        with plain_file(self.path, rewrite=True) as copy:  # it mixes two kinds of line end
            return replace(self, path=copy)._scan(columns, quoting, where, pad)

    def _has_plain_backslash(self) -> bool:
        """Return whether a backslash escapes nothing. As an escape it would be lost."""
        with self.path.open("rb") as file:
            return any(b"\\" in line.replace(b"\\\\", b"").replace(b'\\"', b"") for line in file)

    def _guard(self, quoting: Quoting, used: Collection[int]) -> str:
        """Return a WHERE clause that fails on a cell which shows that the quoting is wrong."""
        separator, doubts = literal(self.separator), ["false"]
        for at in range(self.width):
            if quoting != "none":
                # Between two stray quotes lie whole rows. In prose a space follows a comma.
                lines = f"string_split_regex(c{at}, '[\\r\\n]+')"
                doubts.append(
                    f"if(contains(c{at}, {separator}) "
                    f"AND ({at in used} OR NOT contains(c{at}, {separator} || ' ')), "
                    f"len(string_split(c{at}, {separator})) - 1 "
                    f"= (len({lines}) - 1) * {self.width - 1} "
                    f"AND len(string_split({lines}[-1], {separator})) = {at + 1}, false)"
                )
            elif self.separator != "\t":  # in TSV a quote is often just text
                doubts.append(f"""c{at} LIKE '"%' AND (c{at} LIKE '%"' OR c{at} NOT LIKE '"%"%')""")
        return f"WHERE if({' OR '.join(doubts)}, error(concat('{_STRAY}', c0[:40])), true)"

    def _explained(self, error: str) -> ValueError:
        """Return DuckDB's complaint in this program's terms."""
        line = re.search(r"Line: (\d+)", error)
        where = f"line {line[1]}" if line else "a line"
        if (found := _cells_found(error)) < math.inf:
            more = "more" if found > self.width else "fewer"
            cause = f"{where} is malformed, with {more} cells than the header"
        elif stray := re.search(_STRAY + ".*", error):
            cause = f"{stray[0]} swallows the rows after it"
        elif "unterminated quote" in error or "invalid state" in error:
            cause = f"{where} has a stray quote"
        else:
            return (
                UnicodeError()
                if "Invalid unicode" in error
                else ValueError(re.sub("Original Line:.*", "", error).split("Possible")[0])
            )
        return ValueError(f"{cause}: mend it, or set --quoting to double, backslash or none")


def _cells_found(error: str) -> float:
    found = re.search(r"Number of Columns: \d+ Found: (\d+)", error)
    return int(found[1]) if found else math.inf
