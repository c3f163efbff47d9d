"""What overlap does to a score, and how overlap is measured. Every backend takes these."""

import math
from typing import NamedTuple

_ROUNDING = 2.0**-54  # A factor this near to 1 is 1.


class Hard(NamedTuple):
    """Drop a box whose overlap with a kept one is above `threshold`."""

    threshold: float


class Linear(NamedTuple):
    """Multiply the score by `1 - overlap` where the overlap is above `threshold`."""

    threshold: float


class Gaussian(NamedTuple):
    """Multiply the score by `exp(-overlap² * steepness)`. Any overlap above 0 counts."""

    steepness: float
    threshold: float = 0.0


class Matrix(NamedTuple):
    """Decay each score once, by the better box that decays it most. Any overlap above 0 counts."""

    linear: bool
    steepness: float
    threshold: float = 0.0


Rule = Hard | Linear | Gaussian | Matrix


def least_overlap(rule: Rule) -> float:
    """No overlap up to this changes a float64 result. OKS and ProbIoU need it to bound a search."""
    if isinstance(rule, Hard):
        return rule.threshold
    if isinstance(rule, Linear) or (isinstance(rule, Matrix) and rule.linear):
        return max(rule.threshold, _ROUNDING)
    return min(math.sqrt(_ROUNDING / rule.steepness), 1.0)


IOU, IOS, GIOU, DIOU, CIOU, PROBIOU, OKS = range(7)
METRIC_TITLES = "IoU", "IoS", "GIoU", "DIoU", "CIoU", "ProbIoU", "OKS"  # By code.
METRICS = {title.lower(): code for code, title in enumerate(METRIC_TITLES)}
