"""The settings that `tune` tries. No grid depends on the truth, so held-out images stay unseen."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from boxcull._errors import InputError
from boxcull._evaluation.settings import METHODS, Settings
from boxcull._inputs.options import choose
from boxcull._shapes import FORMATS


def _each(**values: Iterable[Any]) -> list[dict[str, Any]]:
    return [dict(zip(values, point, strict=True)) for point in itertools.product(*values.values())]


_GRIDS = {
    "hard": _each(iou_threshold=[0.1, 0.2, *(step / 20 for step in range(6, 17)), 0.9]),
    "diou": _each(iou_threshold=[0.1, 0.3, 0.4, 0.5, 0.6, 0.65, 0.7, 0.9]),
    "linear": _each(iou_threshold=[step / 10 for step in range(1, 9)]),
    "gaussian": _each(sigma=[0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0]),
    "vote": _each(iou_threshold=[0.5, 0.6, 0.7], vote_threshold=[0.5, 0.7, 0.8]),
    "weighted_vote": _each(vote_sigma=[0.02, 0.05], iou_threshold=[0.4, 0.5, 0.6]),
    "soft_vote": _each(vote_sigma=[0.02, 0.05], iou_threshold=[0.3, 0.5, 0.6]),
    "boost": _each(iou_threshold=[0.3, 0.4, 0.5, 0.6, 0.7]),
}
_FUSION_THRESHOLDS = 0.55, 0.65, 0.75
_WEIGHTS = 0, 1, 2, 4
_MOST_WEIGHTINGS = 40


def choose_methods(
    methods: Iterable[str] | None, box_format: str, models: int | None, *, can_boost: bool
) -> list[str]:
    """Those that were asked for or, by default, all that suit the candidates."""
    known = [name for name in METHODS if can_boost or name != "boost"]
    suitable = [name for name in known if _suits(name, box_format, models)]
    if methods is None:
        return suitable
    asked = [methods] if isinstance(methods, str) else list(methods)
    offer = ", ".join(map(repr, suitable))
    if not asked:
        raise InputError(f"is empty; name some of {offer}", argument="methods")
    for name in asked:
        choose("methods", name, METHODS)
        if name not in suitable:
            problem = f"has {name!r}, which does not suit this search; it takes {offer}"
            raise InputError(problem, argument="methods")
    return [name for name in suitable if name in asked]


def _suits(name: str, box_format: str, models: int | None) -> bool:
    method = METHODS[name]
    if models is not None or method.call == "fuse":
        return models is not None and method.call == "fuse"
    if method.call == "merge":
        return box_format in ("xywh", "rotated_rad")
    return method.fixed.get("metric", "iou") in FORMATS[box_format].metrics


def grid(method: str, models: int | None) -> list[Settings]:
    if models is None:
        points = _GRIDS[method]
    elif method == "single":
        points = _each(weights=np.eye(models, dtype=int).tolist())
    else:
        points = _each(iou_threshold=_FUSION_THRESHOLDS, weights=_weightings(models))
    return [Settings(method, point) for point in points]


def _weightings(models: int) -> list[list[int]]:
    """Equal weights, each model in the lead, and the other mixes or a sample of them."""
    leads = (1 + 3 * np.eye(models, dtype=int)).tolist()
    draws = np.random.default_rng(0).choice(_WEIGHTS, (20 * _MOST_WEIGHTINGS, models)).tolist()
    mixes = [row for row in [[1] * models, *leads, *draws] if 1 in row and sum(map(bool, row)) > 1]
    first, *others = list(dict.fromkeys(map(tuple, mixes)))[: max(_MOST_WEIGHTINGS, models + 1)]
    return list(map(list, [first, *sorted(others)]))


def varied(settings: Settings) -> dict[str, Any]:
    """The arguments in which a method's settings differ."""
    shared = *METHODS[settings.method].fixed, "max_detections", "iou_type"
    return {name: value for name, value in settings.arguments.items() if name not in shared}
