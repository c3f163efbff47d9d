"""The options of `nms`, `soft_nms` and `matrix_nms`, checked."""

from typing import Any, NamedTuple

from boxcull._errors import warn
from boxcull._inputs.options import as_fraction, as_limit, as_number, as_positive, choose
from boxcull._rules import Gaussian, Hard, Linear, Matrix, Rule
from boxcull._shapes import BoxFormat, as_format

_IS_LINEAR = {"gaussian": False, "linear": True}
_STEEPEST = 1e270  # Keeps sigma times the logarithm of any score finite and apart from 0.


class Settings(NamedTuple):
    rule: Rule
    box_format: BoxFormat
    metric: int
    score_threshold: float | None
    limit: int


def of_nms(iou_threshold: float, *shared: Any) -> Settings:
    return _settings(Hard(as_fraction("iou_threshold", iou_threshold)), *shared)


def of_soft_nms(
    decay: str, sigma: float | None, iou_threshold: float | None, *shared: Any
) -> Settings:
    steepness = _steepness(sigma)
    threshold = 0.3 if iou_threshold is None else as_fraction("iou_threshold", iou_threshold)
    rule = Linear(threshold) if choose("decay", decay, _IS_LINEAR) else Gaussian(steepness)
    return _settings(rule, *shared)


def of_matrix_nms(decay: str, sigma: float | None, *shared: Any) -> Settings:
    return _settings(Matrix(choose("decay", decay, _IS_LINEAR), _steepness(sigma)), *shared)


def warn_of_unused(decay: str, sigma: float | None, iou_threshold: float | None = None) -> None:
    if iou_threshold is not None and decay == "gaussian":
        warn("Gaussian decay ignores iou_threshold; it is for decay='linear'")
    if sigma is not None and decay == "linear":
        warn("linear decay ignores sigma; it is for decay='gaussian'")


def _steepness(sigma: float | None) -> float:
    sigma = 0.5 if sigma is None else as_positive("sigma", sigma)
    return min(max(1 / sigma, 1 / _STEEPEST), _STEEPEST)


def _settings(
    rule: Rule, box_format: str, metric: str, score_threshold: Any, max_detections: Any
) -> Settings:
    chosen = as_format(box_format)
    if score_threshold is not None:
        score_threshold = as_number("score_threshold", score_threshold)
    limit = as_limit("max_detections", max_detections)
    return Settings(rule, chosen, chosen.metric(metric), score_threshold, limit)
