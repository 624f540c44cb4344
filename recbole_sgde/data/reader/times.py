"""Seconds since 1970 out of timestamps, numbers and written dates."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ..ids import id_text
from .values import BLANKS

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_UNIT_FROM = (1e11, 1e14, 1e17)  # 1973 in ms, us and ns; as the unit before, the year 5138
_EXCEL_1970, _EXCEL_2064 = 25569, 60000
_PLACEHOLDER = re.compile(
    r"(000[01]|9999)([-/.]\d\d?[-/.]|(0000|0101|1231)$)|\d\d?[-/.]\d\d?[-/.](000[01]|9999)\b"
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.]+(Z|[-+][\d:]+)?)?|\d{8}T\d{6}Z?")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE]\+?\d+)?")
_CLOCK = re.compile(
    r"(?<!\d)([01]?\d|2[0-4]):([0-5]\d)(?::([0-6]\d(?:[.,]\d+)?))?\s*(?:([AP])\.?M\.?)?\s*"
    r"(?:Z|UTC|GMT)?(?:([-+])(\d\d?):?(\d\d)?(?: \(.*\))?)?",
    re.IGNORECASE,
)
_FILLER = re.compile(r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th|t)\b|\bat\b")
_PLAIN_FORMATS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y")
_ORDERS = (("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"), ("%y %m %d",))


def parse_times(column: pd.Series, name: str, date_format: str | None) -> np.ndarray:
    """Return float64 seconds since 1970, with NaN for a blank. Small numbers stay as they are.

    Args:
        column: Timestamps, numbers or text. What names no zone is in UTC.
        name: The column's name, which tells a spreadsheet's day numbers from other numbers.
        date_format: As in `ReadOptions`.
    """
    if column.dtype.kind == "M":
        return _seconds(column)
    is_unit = date_format in (None, "excel", *_PER_SECOND)
    if is_unit and pd.api.types.is_numeric_dtype(column):
        return _from_numbers(column.to_numpy(float, na_value=np.nan), name, date_format)
    seconds = np.full(len(column), np.nan)
    first = str(column.get(column.first_valid_index()))
    if not date_format and _ISO.fullmatch(first) and (iso := guess_datetime_format(first)):
        seconds = _by_format(column, iso)  # the usual case, with no Python for each row
    rest = np.isnan(seconds)
    codes, values = pd.factorize(column[rest])
    cells = enumerate(id_text(value).strip() for value in values)
    known = {at: t for at, t in cells if t.lower() not in BLANKS and not _PLACEHOLDER.match(t)}
    texts, parsed = pd.Series(known, dtype=object), np.full(len(values) + 1, np.nan)
    if texts.empty:
        return seconds
    if not is_unit:
        parsed[texts.index] = _require(_by_format(texts, str(date_format)), texts)
    elif rest.all() and _NUMBER.fullmatch(texts.iloc[0]):
        numbers = pd.to_numeric(texts.str.replace(",", "."), errors="coerce").to_numpy(float)
        parsed[texts.index] = _from_numbers(_require(numbers, texts), name, date_format)
    else:
        parsed[texts.index] = _from_dates(texts)
    seconds[rest] = parsed[codes]
    return seconds


def parse_clock(column: pd.Series) -> np.ndarray:
    """Return times of day as seconds since midnight in UTC, with 0 for a blank."""
    codes, values = pd.factorize(column)
    seconds = np.zeros(len(values) + 1)
    for at, text in enumerate(str(value).strip() for value in values):
        if clock := _CLOCK.fullmatch(text):
            seconds[at] = _since_midnight(clock)
        elif text.lower() not in BLANKS:
            raise ValueError(f"beside a date, {text[:60]!r} is no time of day: set --time_column")
    return seconds[codes]


def _seconds(stamps: pd.Series) -> np.ndarray:
    """Convert timestamps. Those of the years 1 and 9999 stand for "unknown"."""
    micros = pd.DatetimeIndex(stamps).as_unit("us").asi8
    return np.where((micros > -6e16) & (micros < 2.5e17), micros / 1e6, np.nan)


def _by_format(texts: pd.Series, date_format: str) -> np.ndarray:
    texts = texts.mask(texts.isin(["now", "today"]))  # pandas reads these under any format
    return _seconds(pd.to_datetime(texts, format=date_format, utc=True, errors="coerce"))


def _require(seconds: np.ndarray, cells: pd.Series) -> np.ndarray:
    if (bad := ~np.isfinite(seconds)).any():
        raise _unreadable(f"cannot read the time {str(cells.iloc[bad.argmax()])[:60]!r}")
    return seconds


def _unreadable(cause: str, example: str = "") -> ValueError:
    return ValueError(f"{cause}: set --date_format{example}, or --time_column=none")


def _from_numbers(numbers: np.ndarray, name: str, unit: str | None) -> np.ndarray:
    if np.isinf(numbers).any():
        raise _unreadable("a time is infinite")
    known = numbers[numbers > 0]  # 0 and -1 say nothing of the unit
    if unit is None and len(known):
        low, high = known.min(), known.max()
        if layout := _compact_format(known):
            dates = pd.Series(numbers).where((numbers > 0) & (numbers != 99991231))
            return parse_times(dates, name, layout)
        if low > 1e6 and high < 32e6 and (np.abs(known % 10000 - 2020) < 50).all():
            raise _unreadable(f"the time {low:08.0f} looks like a date", ", as in %d%m%Y")
        smallest, largest = (list(_PER_SECOND)[at] for at in np.digitize([low, high], _UNIT_FROM))
        if smallest != largest:
            raise _unreadable(
                f"the times {low:.0f} and {high:.0f} seem to be in different units",
                " to s, ms, us or ns",
            )
        unit = largest
        if _EXCEL_1970 < low <= high < _EXCEL_2064 and len(known) == np.isfinite(numbers).sum():
            if "date" not in name.lower():
                raise _unreadable(f"the time {low} may be a spreadsheet's date", " to excel or s")
            unit = "excel"
    if unit == "excel":
        return ((numbers - _EXCEL_1970) * 86400).round(3)
    return numbers / _PER_SECOND[unit or "s"]


def _compact_format(numbers: np.ndarray) -> str | None:
    """Return the format of numbers that are dates such as 20240131, perhaps with a time of day."""
    digits = len(str(int(numbers[0])))
    if digits not in (8, 10, 12, 14) or numbers.min() < 19 * 10 ** (digits - 2):
        return None
    days = numbers // 10 ** (digits - 8)
    month, day = days // 100 % 100, days % 100
    valid = (days < 2100_00_00) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    needed = 0.5 if digits in (8, 14) else 1  # the others could be epochs
    return "%Y%m%d%H%M%S"[: digits - 2] if valid.mean() >= needed else None


def _from_dates(texts: pd.Series) -> np.ndarray:
    """Read written dates in the one order of day, month and year that fits them all."""
    clocks = [_CLOCK.search(text) for text in texts]
    dates = [
        f"{text[: clock.start()]} {text[clock.end() :]}" if clock else text
        for text, clock in zip(texts, clocks, strict=True)
    ]
    codes, days = pd.factorize(np.array(dates, dtype=object))
    readings = [np.array([_midnight(day, order) for day in days])[codes] for order in _ORDERS]
    readings.sort(key=lambda reading: np.isnan(reading).sum())
    best = _require(readings[0], texts)
    for other in readings[1:]:
        if not np.isnan(other).any() and (differ := other != best).any():
            cause = f"the date {texts.iloc[differ.argmax()]!r} could be in more than one order"
            raise _unreadable(cause, ", as in %d/%m/%Y")
    return best + [_since_midnight(clock) if clock else 0 for clock in clocks]


def _midnight(date: str, order: tuple[str, ...]) -> float:
    words = re.findall(r"[^\W\d_]+|\d+", _FILLER.sub(" ", date.lower()))
    text = " ".join(word[:3] if word.isalpha() else word for word in words)
    dotted = "." in date and order == _ORDERS[-1]  # with dots, a short year comes last
    for layout in _PLAIN_FORMATS + (() if dotted else order):
        with suppress(ValueError):
            return datetime.strptime(text, layout).replace(tzinfo=UTC).timestamp()
    return np.nan


def _since_midnight(clock: re.Match[str]) -> float:
    hour, minute, second, half, sign, zone_hours, zone_minutes = clock.groups("")
    hours = int(hour) % 12 + 12 * (half in "Pp") if half else int(hour)
    offset = int(sign + zone_hours) * 60 + int(sign + (zone_minutes or "0")) if sign else 0
    return (hours * 60 + int(minute) - offset) * 60 + float(second.replace(",", ".") or 0)
