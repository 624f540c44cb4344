"""Ids are held as text, whatever type they came in."""

from decimal import Decimal
from numbers import Integral, Real
from typing import Any


def id_text(value: Any) -> str:
    """Return an id as text. A whole number has no decimal point, whatever its type.

    Raises:
        ValueError: For a float too large to tell from its neighbours.
    """
    if isinstance(value, str | Integral):
        return str(value)
    if isinstance(value, Decimal) and value.is_finite() and value == int(value):
        return str(int(value))
    if isinstance(value, Real) and float(value).is_integer():
        one = type(value)(1)  # type: ignore[call-arg]  # NumPy 1 would widen a float32
        if value + one == value or value - one == value:
            raise ValueError(f"the id {value} is a float that has lost digits: pass ids as text")
        return str(int(float(value)))
    return str(value)
