"""The options of `nms`, `soft_nms` and `matrix_nms`, checked."""

from typing import Any, NamedTuple

from boxcull._inputs.boxes import format_and_metric
from boxcull._inputs.options import as_fraction, as_limit, as_number, as_positive, choose
from boxcull._rules import Gaussian, Hard, Linear, Matrix, Rule

_IS_LINEAR = {"gaussian": False, "linear": True}
_STEEPEST = 1e270  # Keeps sigma times the logarithm of any score finite and apart from 0.


class Settings(NamedTuple):
    rule: Rule
    box_format: int
    metric: int
    score_threshold: float | None
    limit: int


def of_nms(iou_threshold: float, *shared: Any) -> Settings:
    return _settings(Hard(as_fraction("iou_threshold", iou_threshold)), *shared)


def of_soft_nms(decay: str, sigma: float, iou_threshold: float, *shared: Any) -> Settings:
    steepness, threshold = _steepness(sigma), as_fraction("iou_threshold", iou_threshold)
    rule = Linear(threshold) if choose("decay", decay, _IS_LINEAR) else Gaussian(steepness)
    return _settings(rule, *shared)


def of_matrix_nms(decay: str, sigma: float, *shared: Any) -> Settings:
    return _settings(Matrix(choose("decay", decay, _IS_LINEAR), _steepness(sigma)), *shared)


def _steepness(sigma: float) -> float:
    return min(max(1 / as_positive("sigma", sigma), 1 / _STEEPEST), _STEEPEST)


def _settings(
    rule: Rule, box_format: str, metric: str, score_threshold: Any, max_detections: Any
) -> Settings:
    layout, measure = format_and_metric(box_format, metric)
    floor = None if score_threshold is None else as_number("score_threshold", score_threshold)
    return Settings(rule, layout, measure, floor, as_limit("max_detections", max_detections))
