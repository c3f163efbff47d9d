"""Thresholds, counts and names."""

import difflib
import math
import numbers
import operator
from collections.abc import Mapping
from typing import Any, TypeVar

from boxcull._errors import InputError

Choice = TypeVar("Choice")

NO_LIMIT = 1 << 62


def choose(name: str, value: str, choices: Mapping[str, Choice]) -> Choice:
    try:
        return choices[value]
    except (KeyError, TypeError):
        close = difflib.get_close_matches(str(value).lower(), list(map(str, choices)), n=1)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        listed = ", ".join(map(repr, choices))
        raise InputError(f"must be one of {listed}, not {value!r}{hint}", argument=name) from None


def as_number(name: str, value: Any) -> float:
    if type(value) is not float:
        if isinstance(value, bool | str) or not hasattr(value, "__float__"):
            raise TypeError(f"{name} must be a number, not {value!r}")
        if getattr(value, "ndim", 0):
            raise TypeError(f"{name} must be one number, not an array of {tuple(value.shape)}")
        value = float(value)
    if math.isnan(value):
        raise InputError("must be a number, not NaN", argument=name)
    return float(value)


def as_fraction(name: str, value: Any) -> float:
    number = value if type(value) is float else as_number(name, value)
    if not 0 <= number <= 1:
        hint = f"; for {number:g}%, pass {number / 100:g}" if 1 < number <= 100 else ""
        raise InputError(f"must lie between 0 and 1, not {number:g}{hint}", argument=name)
    return number


def as_positive(name: str, value: Any) -> float:
    number = as_number(name, value)
    if not 0 < number < math.inf:
        raise InputError(f"must be positive and finite, not {number:g}", argument=name)
    return number


def as_limit(name: str, value: Any) -> int:
    if value is None:
        return NO_LIMIT
    try:
        is_whole = isinstance(value, numbers.Real) and float(value).is_integer()
        limit = int(value) if is_whole else operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer or None, not {value!r}") from None
    if limit < 0:
        raise InputError(f"must be 0 or more, not {limit}; pass None for no limit", argument=name)
    return min(limit, NO_LIMIT)
