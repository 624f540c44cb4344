"""Cells out of a delimited file. DuckDB parses strictly, so a wrong dialect fails on any line."""

import mmap
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from .database import QueryError, fetch, file_arguments, literal, run
from .options import Quoting
from .plain import plain_file

_QUOTES = {"double": ('"', '"'), "backslash": ('"', "\\"), "none": ("", "")}
_DOUBT = "a stray quote"
_WHOLE_LINE = "\x1f"  # a separator that text does not hold


@dataclass(frozen=True)
class Delimited:
    """A plain file whose rows have up to `width` cells, below `skip` rows that are no data."""

    path: Path
    separator: str
    width: int
    skip: int = 0

    def contains(self, *texts: str) -> bool:
        """Return whether any of some texts is anywhere in the file."""
        with (
            self.path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            return any(content.find(text.encode()) >= 0 for text in texts)

    def read(
        self, positions: Mapping[str, int], numeric: Collection[str], quotings: Sequence[Quoting]
    ) -> dict[str, pd.Series]:
        """Return columns, as `fetch` does, under the first quoting that fits the whole file.

        Where there is a choice of quotings, cells that look like a wrong one count against it.
        """
        columns = {key: f"c{at}" for key, at in positions.items()}
        errors: list[str] = []
        for quoting in quotings:
            if errors and quoting == "backslash" and self._has_plain_backslash():
                continue
            # DuckDB can pad short rows, or let cells span lines, but cannot safely do both.
            for pad in (True, False):
                where = self._guard(quoting, pad, positions.values()) if len(quotings) > 1 else ""
                try:
                    return self._fetch(quoting, pad, where, columns, numeric)
                except QueryError as error:
                    if "does not support null_padding" not in str(error):
                        errors.append(str(error))
                        break
            if _DOUBT in errors[-1]:
                break
        raise _explained(errors[0])

    def read_aligned(
        self, positions: Mapping[str, int], numeric: Collection[str]
    ) -> dict[str, pd.Series]:
        """Return columns that runs of spaces separate."""
        # Two spaces are an empty cell only where that gives the row its width.
        cells = f"string_split(c0, ' ') AS cells, {_words(' ')} AS words"
        fault = "error('the row ' || c0[:60] || ' has another number of cells than the first')"
        row = (
            f"CASE WHEN len(cells) = {self.width} THEN cells "
            f"WHEN len(words) IN (0, 1, {self.width}) THEN words ELSE {fault} END"
        )
        columns = {key: f"nullif(row[{at + 1}], '')" for key, at in positions.items()}
        return self._lines(f", LATERAL (SELECT {cells}, {row} AS row)", columns, numeric)

    def read_adjacency(self) -> dict[str, pd.Series]:
        """Return the user and item columns of lines that hold a user and then their items."""
        words = _words(self.separator)
        columns = {
            "user": f"{words}[1]",
            "item": f"unnest(list_resize({words}[2:], greatest(len({words}) - 1, 1)))",
        }
        return self._lines("", columns, ())

    def _lines(
        self, rest: str, columns: Mapping[str, str], numeric: Collection[str]
    ) -> dict[str, pd.Series]:
        lines = replace(self, separator=_WHOLE_LINE, width=1)
        return lines._fetch("none", True, f"{rest} WHERE c0 IS NOT NULL", columns, numeric)

    def _fetch(
        self,
        quoting: Quoting,
        pad: bool,
        rest: str,
        columns: Mapping[str, str],
        numeric: Collection[str],
    ) -> dict[str, pd.Series]:
        quote, escape = map(literal, _QUOTES[quoting])
        types = ", ".join(f"c{at}: 'VARCHAR'" for at in range(self.width))
        chosen = ", ".join(f'{sql} AS "{key}"' for key, sql in columns.items())
        dialect = (
            f"auto_detect = false, header = false, compression = 'none', skip = {self.skip}, "
            f"delim = {literal(self.separator)}, quote = {quote}, escape = {escape}, "
            f"null_padding = {pad}, columns = {{{types}}}"
        )

        def scan(path: Path) -> dict[str, pd.Series]:
            query = f"SELECT {chosen} FROM read_csv({file_arguments(path)}, {dialect}) {rest}"
            return run(lambda cursor: fetch(cursor.sql(query), numeric))

        try:
            return scan(self.path)
        except QueryError as error:
            if "invalid state" not in str(error) or not self.contains("\r"):
                raise
        with plain_file(self.path, rewrite=True) as copy:  # it mixes two kinds of line end
            return scan(copy)

    def _has_plain_backslash(self) -> bool:
        """Return whether a backslash escapes nothing. As an escape it would be lost."""
        with self.path.open("rb") as file:
            return any(b"\\" in line.replace(b"\\\\", b"").replace(b'\\"', b"") for line in file)

    def _guard(self, quoting: Quoting, pad: bool, used: Collection[int]) -> str:
        """Return a WHERE clause that fails on a cell which shows that the quoting is wrong."""
        separator, doubts = literal(self.separator), []
        for at in range(self.width):
            if quoting == "none" and self.separator != "\t":  # in TSV a quote is often just text
                doubts.append(f"""c{at} LIKE '"%' AND (c{at} LIKE '%"' OR c{at} NOT LIKE '"%"%')""")
            elif not pad:
                # Between two stray quotes lie whole rows. In prose a space follows a comma.
                lines = f"string_split_regex(c{at}, '[\\r\\n]+')"
                doubts.append(
                    f"contains(c{at}, {separator}) AND len(string_split(c{at}, {separator})) - 1 = "
                    f"(len({lines}) - 1) * {self.width - 1} "
                    f"AND len(string_split({lines}[-1], {separator})) = {at + 1} "
                    f"AND ({at in used} OR NOT contains(c{at}, {separator} || ' '))"
                )
        fault = f"error(concat('{_DOUBT} in the row of ', c0[:40]))"
        return f"WHERE if({' OR '.join(doubts)}, {fault}, true)" if doubts else ""


def _words(separator: str) -> str:
    spaced = f"replace(replace(c0, chr(9), ' '), {literal(separator)}, ' ')"
    return f"string_split_regex(trim({spaced}), ' +')"


def _explained(text: str) -> ValueError:
    """Return DuckDB's complaint in this program's terms."""
    line = re.search(r"Line: (\d+)", text)
    where = f"line {line[1]}" if line else "a line"
    advice = "mend it, or set --quoting to double, backslash or none"
    if counts := re.search(r"Number of Columns: (\d+) Found: (\d+)", text):
        more = "more" if int(counts[2]) > int(counts[1]) else "fewer"
        return ValueError(f"{where} is malformed: it has {more} cells than the header")
    if stray := re.search(_DOUBT + ".*", text):
        return ValueError(f"{stray[0]} swallows the rows after it: {advice}")
    if "unterminated quote" in text or "invalid state" in text:
        return ValueError(f"{where} has a stray quote: {advice}")
    return (
        ValueError(text.split("Possible")[0]) if "Invalid unicode" not in text else UnicodeError()
    )
