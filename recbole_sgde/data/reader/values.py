"""Ids and numbers out of the cells that hold them."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..ids import id_text

BLANKS = {"", "-", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"}
_WHOLE = re.compile(r"(-?\d+)(?:[.,]0{1,2}|\.0{4,})?")  # 1.000 may be a thousand
_EXPONENT = re.compile(r"\d(\.\d+[eE]\+?|[eE]\+)\d\d?")
_ROUNDED_FROM = 1e11  # spreadsheets cut longer numbers down to 1.23457E+11


def distinct(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return a code for each cell, -1 for a missing one, and the value of each code."""
    if column.dtype == "category":
        return column.cat.codes.to_numpy(np.intp), np.asarray(column.cat.categories)
    codes, values = pd.factorize(column)
    return codes, np.asarray(values)


def whole_numbers(texts: Sequence[str]) -> Sequence[str]:
    """Return ids that are all whole numbers as digits, with "" for NA; others as they are."""
    if "".join(texts).isdecimal():
        return texts
    numbers = []
    for text in texts:
        if whole := _WHOLE.fullmatch(text):
            numbers.append(whole[1])
        elif _EXPONENT.fullmatch(text) and float(text).is_integer():
            numbers.append(str(int(float(text))))
        elif text.lower() in BLANKS:
            numbers.append("")
        else:
            return texts
    for text, number in zip(texts, numbers, strict=True):
        limit = _ROUNDED_FROM if "e" in text.lower() else 2**53
        if number and number != text and abs(int(number)) >= limit:
            raise ValueError(f"the id {text} is a float that has lost digits: save ids as text")
    return numbers if any(numbers) else texts


def texts_of(values: np.ndarray, strip: bool) -> list[str]:
    """Return ids as text, without the spaces around them if `strip`."""
    texts = [value if type(value) is str else id_text(value) for value in values]
    return list(map(str.strip, texts)) if strip else texts


def parse_numbers(column: pd.Series, role: str) -> np.ndarray:
    """Return float32 ratings or quantities, with NaN for a blank."""
    if pd.api.types.is_numeric_dtype(column):
        numbers = column.to_numpy(float, na_value=np.nan)
    else:
        codes, values = distinct(column)
        used = np.bincount(codes + 1, minlength=len(values) + 1)[1:] > 0
        parsed = [_number(v, role) if use else np.nan for v, use in zip(values, used, strict=True)]
        numbers = np.array([*parsed, np.nan])[codes]
    if (huge := np.abs(numbers) > np.finfo(np.float32).max).any():
        raise _no_number(str(numbers[huge][0]), role)
    return numbers.astype(np.float32)


def _number(cell: Any, role: str) -> float:
    text = str(cell).strip()
    if text.lower() in BLANKS:
        return np.nan
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"the {role} {text!r} could have a decimal or a thousands comma")
    try:
        return float(
            text.replace(",", ".").replace("\N{MINUS SIGN}", "-") if isinstance(cell, str) else cell
        )
    except (TypeError, ValueError):
        raise _no_number(text, role) from None


def _no_number(text: str, role: str) -> ValueError:
    return ValueError(
        f"the {role} {text[:60]!r} is not a number; --{role}_column=none ignores the column"
    )
