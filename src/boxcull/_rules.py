"""What overlap does to a score, and how overlap is measured. Every backend takes these."""

from typing import NamedTuple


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

IOU, IOS, GIOU, DIOU, CIOU, PROBIOU, OKS = range(7)
METRIC_TITLES = "IoU", "IoS", "GIoU", "DIoU", "CIoU", "ProbIoU", "OKS"  # By code.
METRICS = {title.lower(): code for code, title in enumerate(METRIC_TITLES)}
