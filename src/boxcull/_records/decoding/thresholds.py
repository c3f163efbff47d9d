"""`score_threshold` and `classes`, as the least score that passes in each class."""

import functools
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from boxcull._errors import InputError, Option
from boxcull._inputs.arrays import FLOAT32, Array
from boxcull._inputs.options import as_fraction
from boxcull._inputs.scores import lowest_passing

# Quantized models stray a little outside 0 to 1; logits and coordinates stray far.
LEAST_SCORE, MOST_SCORE = -0.05, 1.05
USUAL_THRESHOLD = 0.25

_MOST_CLASSES = 1 << 24  # float32 cannot number more.


class Thresholds(NamedTuple):
    """The least score that passes, for each class. The last serves all later classes."""

    each: Array
    least: float
    listed: int | None = None  # How many there were, if they came as a list.

    def check(self, classes: int) -> None:
        if self.listed not in (None, classes):
            problem = f"has {self.listed} entries for {classes} classes"
            raise InputError(problem, argument="score_threshold")
        if self.listed is None and len(self.each) - 1 > classes:
            highest = len(self.each) - 2
            problem = f" name class {highest}, but the model's are 0 to {classes - 1}"
            raise InputError(Option("classes"), " or ", Option("score_threshold"), problem)


def as_thresholds(threshold: Any, classes: Any, precision: Any = FLOAT32) -> Thresholds:
    """From one threshold, a list of one for each class, or a mapping from class to threshold."""
    if type(threshold) is float and classes is None:
        return _one_threshold(threshold, precision)
    usual, listed = USUAL_THRESHOLD, None
    if not isinstance(threshold, Mapping):
        if np.ndim(threshold):
            threshold, listed = dict(enumerate(threshold)), len(threshold)
        else:
            usual, threshold = threshold, {}
    if classes is not None:
        is_many = isinstance(classes, Iterable) and not isinstance(classes, str)
        classes = _as_classes("classes", classes if is_many else [classes])
    named = _as_classes("score_threshold", threshold)

    held = np.float64 if precision.itemsize == 8 else np.float32

    def least_score(value: Any) -> float:
        """Never subnormal, as it is cached, and a processor may come to read that as 0."""
        lowest = lowest_passing(as_fraction("score_threshold", value), precision)
        return max(lowest, float(np.finfo(held).smallest_normal))

    each = np.full(max([*named, *(classes or ())], default=-1) + 2, least_score(usual), held)
    each[named] = [least_score(value) for value in threshold.values()]
    if listed is not None:
        if len(each) - 1 > listed:
            Thresholds(each, 0).check(listed)
        each[listed:] = np.inf
    if classes is not None:
        each[~np.isin(np.arange(len(each)), classes)] = np.inf
    return Thresholds(each, min(float(each.min()), MOST_SCORE), listed)


@functools.lru_cache(maxsize=64)
def _one_threshold(threshold: float, precision: Any) -> Thresholds:
    return as_thresholds(np.float64(threshold), None, precision)


def _as_classes(name: str, values: Any) -> list[int]:
    classes = values.tolist() if hasattr(values, "tolist") else list(values)
    for value in classes:
        is_index = isinstance(value, numbers.Integral) and not isinstance(value, bool)
        if not (is_index and 0 <= value < _MOST_CLASSES):
            raise InputError(f"must name classes by their indices, not {value!r}", argument=name)
    return classes
