"""Ids, ratings and times out of the cells that hold them."""

import numbers
import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

_BLANKS = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"}


def id_text(value: Any) -> str:
    """An id as we hold it. A column of integers with a gap in it reaches us as floats."""
    if isinstance(value, str):
        return value
    if (
        isinstance(value, numbers.Real)
        and not isinstance(value, numbers.Integral)
        and float(value).is_integer()
    ):
        if value + 1 == value or value - 1 == value:
            raise ValueError(f"the id {value!r} is a float that has lost digits: pass ids as text")
        return str(int(float(value)))
    return str(value)


def encode_ids(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """A code for each cell, -1 for a blank, and the text of each code."""
    codes, distinct = pd.factorize(column)
    texts = np.array([id_text(value) or None for value in np.asarray(distinct)], dtype=object)
    merged, ids = pd.factorize(texts)  # 7 and "7" are one id
    return np.append(merged, -1)[codes], ids


def parse_ratings(column: pd.Series) -> np.ndarray:
    """Floats, and NaN for a blank."""
    codes, distinct = pd.factorize(column)
    return np.array([*map(_rating, distinct), np.nan])[codes]


def _rating(cell: Any) -> float:
    text = str(cell).strip()
    if text.lower() in _BLANKS:
        return np.nan
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"the rating {text!r} could have a decimal or a thousands comma")
    try:
        rating = float(
            text.replace(",", ".").replace("\N{MINUS SIGN}", "-") if isinstance(cell, str) else cell
        )
    except (TypeError, ValueError):
        rating = np.inf
    if np.isinf(rating):
        raise ValueError(
            f"the rating {text!r} is not a number; --rating_column=none ignores ratings"
        )
    return rating


def parse_times(column: pd.Series, date_format: str | None) -> np.ndarray:
    """Numbers as they are, dates as seconds since 1970 (UTC unless they say), NaN for a blank."""
    if pd.api.types.is_numeric_dtype(column) and not date_format:
        return column.to_numpy(dtype=float, na_value=np.nan)
    if pd.api.types.is_datetime64_any_dtype(column):
        return _seconds(pd.to_datetime(column, utc=True))
    codes, distinct = pd.factorize(column)
    texts = pd.Series([" ".join(id_text(cell).split()) for cell in distinct], dtype=object)
    filled = ~texts.str.lower().isin(_BLANKS).to_numpy()
    seconds = np.full(len(texts) + 1, np.nan)
    if filled.any():
        seconds[:-1][filled] = _read_dates(texts[filled], date_format)
    return seconds[codes]


def _read_dates(texts: pd.Series, date_format: str | None) -> np.ndarray:
    def read(layout: str | None, dayfirst: bool = False) -> np.ndarray:
        return _seconds(
            pd.to_datetime(texts, format=layout, dayfirst=dayfirst, utc=True, errors="coerce")
        )

    first = texts.iloc[0]
    with warnings.catch_warnings(action="ignore"):
        if date_format:
            readings = [read(date_format)]
        elif re.fullmatch(r"-?\d+([.,]\d+)?", first):
            readings = [pd.to_numeric(texts.str.replace(",", "."), errors="coerce").to_numpy(float)]
        elif re.match(r"\d{4}\D", first):  # the year first is always followed by the month
            iso = read("ISO8601")
            readings = [read("mixed") if np.isnan(iso).any() else iso]
        else:
            layouts = {guess_datetime_format(first, dayfirst=order) for order in (False, True)}
            readings = [read(layout) for layout in layouts if layout]
            if all(np.isnan(reading).any() for reading in readings):
                # Read cell by cell, each takes whichever order works; the first number tells.
                parts = texts.str.extract(r"^(\d\d?)[./-](\d\d?)[./-]").astype(float)
                orders = [day for day in (False, True) if not (parts[int(day)] > 12).any()]
                readings = [read("mixed", dayfirst) for dayfirst in orders] or readings
    whole = [reading for reading in readings if not np.isnan(reading).any()]
    if not whole:
        bad = texts.iloc[int(np.isnan(readings[0]).argmax())] if readings else first
        raise ValueError(f"cannot read the time {bad!r}: set --date_format, or --time_column=none")
    if (differ := whole[0] != whole[-1]).any():
        raise ValueError(
            f"the date {texts.iloc[int(differ.argmax())]!r} could have its day or its month first: "
            "set --date_format, as in %d/%m/%Y"
        )
    return whole[0]


def _seconds(times: pd.Series) -> np.ndarray:
    return (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
