"""Scores, and thresholds in their precision."""

import functools
import math
import sys
from typing import Any

import numpy as np
from numpy import ndarray

from boxcull._inputs.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    ArrayLike,
    as_floats,
    as_numpy,
    cast_to,
    check_one_per_box,
)
from boxcull._inputs.bad_rows import raise_first_problem
from boxcull._inputs.lists import read_list

# Equal to 0 while the processor flushes subnormals, as after `torch.set_flush_denormal(True)`.
SUBNORMAL = math.ulp(0.0)
_FLOAT16 = np.dtype(np.float16)


def as_scores(value: ArrayLike, count: int) -> Array:
    dtype = value.dtype if type(value) is ndarray else None
    if dtype is FLOAT32 or dtype is FLOAT64:
        scores: Array = value
    else:
        scores = value.astype(FLOAT32) if dtype is _FLOAT16 else _as_exact_floats(value)
    if scores.ndim != 1 or len(scores) != count:
        check_one_per_box("scores", scores, count)
    return scores


def _as_exact_floats(value: ArrayLike) -> Array:
    if type(value) is list and (scores := read_list(value, FLOAT64)) is not None:
        return scores
    scores = as_floats("scores", value)
    if scores.dtype is FLOAT64 and scores.ndim == 1 and (too_large := abs(scores) >= 2**53).any():
        given = as_numpy("scores", value)
        if given.dtype.kind != "f":
            problem = "is an integer too large for float64 to rank; pass ranks instead"
            raise_first_problem("scores", given, {problem: too_large})
    return scores


def precision_of(value: ArrayLike, scores: Array) -> Any:
    """The NumPy or torch dtype that `value` keeps its scores in; `scores` may have been widened."""
    given = getattr(value, "dtype", None)
    return given if scores.itemsize == 4 and getattr(given, "itemsize", 4) < 4 else scores.dtype


def lowest_passing(threshold: float | None, precision: Any) -> float:
    """The least score, as kernels hold them, that is above `threshold` rounded to `precision`."""
    return _lowest_passing(threshold, precision, SUBNORMAL > 0)


@functools.lru_cache(maxsize=256)
def _lowest_passing(threshold: float | None, precision: Any, has_subnormals: bool) -> float:
    held = np.float64 if precision.itemsize == 8 else np.float32
    if threshold is None:
        threshold = -math.inf
    with np.errstate(over="ignore"):
        if isinstance(precision, np.dtype):
            rounded = float(precision.type(threshold))
        else:
            rounded = sys.modules["torch"].tensor(threshold, dtype=precision, device="cpu").item()
        if rounded == 0 and not has_subnormals:
            return float(np.finfo(held).smallest_normal)
        return float(np.nextafter(held(rounded), held(math.inf)))


def in_precision(picks: Any, final: Any, precision: Any, lowest: float) -> tuple[Any, Any]:
    """Round decayed scores to the caller's precision; any that land on the threshold are out."""
    if final.itemsize == precision.itemsize:
        return picks, final
    rounded = cast_to(final, precision)
    stays = cast_to(rounded, final.dtype) >= lowest
    return picks[stays], rounded[stays]
