"""A short way through `nms`, `soft_nms`, `matrix_nms`, `iou` and `convert` for small inputs.

On a few dozen boxes, the general way spends most of its time in Python. Here all that follows from
the options and the dtypes is worked out once and remembered. Each function returns None for
whatever is large, unusual or bad, and that goes the general way.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import asarray, ascontiguousarray, empty, ndarray

from boxcull import _cpu
from boxcull._formats import COLUMNS, FORMATS, UPRIGHT, XYXY
from boxcull._inputs.arrays import FLOAT64, INT64, Array, ArrayLike, as_floats, beside, is_tensor
from boxcull._inputs.boxes import OFFERED
from boxcull._inputs.groups import as_group_ids
from boxcull._inputs.scores import in_precision, lowest_passing
from boxcull._inputs.settings import Settings
from boxcull._rules import CIOU, IOU, Hard

_MOST_BOXES = 8192  # Beyond it, batches and early stopping start to matter more.
_MOST_PAIRS = 1 << 24
_CANNOT_CHANGE = int, float, str, type(None), np.number  # A tensor could, once remembered.
_FEW = _cpu.FEW


def suppress(
    boxes: ArrayLike,
    scores: ArrayLike,
    labels: ArrayLike | None,
    image_ids: ArrayLike | None,
    parse: Callable[..., Settings],
    options: tuple[Any, ...],
) -> Any:
    if type(boxes) is not ndarray or type(scores) is not ndarray:
        if labels is not None and type(labels) is not list:  # As floats, a list could be rounded.
            labels = labels if (array := _as_array(labels)) is None else array
        return _as_arrays(suppress, boxes, scores, labels, image_ids, parse, options)
    try:
        size, columns = boxes.shape
        run, wanted, precision, held, make, finish = _suppressor(
            boxes.dtype, scores.dtype, size < _FEW, parse, *options
        )
    except (TypeError, ValueError):
        return None
    if columns != wanted or size > _MOST_BOXES or scores.ndim != 1 or len(scores) != size:
        return None
    if labels is not None:
        labels = ascontiguousarray(as_group_ids("labels", labels, size), INT64)
    stops = None
    if image_ids is not None:
        edges = _cpu.edges_of_runs(as_group_ids("image_ids", image_ids, size))
        if edges is None:
            return None
        stops = edges[1:]
    shapes = make(boxes) if make else (ascontiguousarray(boxes, precision),)
    result = run(shapes, ascontiguousarray(scores, held), labels, stops)
    return finish(*result) if finish and result else result


@functools.lru_cache(maxsize=256, typed=True)
def _suppressor(
    box_type: Any, score_type: Any, few: bool, parse: Callable[..., Settings], *options: Any
) -> Any:
    if score_type.kind != "f" or score_type.itemsize > 8 or not score_type.isnative:
        return None
    if not all(isinstance(option, _CANNOT_CHANGE) for option in options):
        return None
    rule, layout, measure, floor, limit = parse(*options)
    columns, precision, make, like = _shape_maker(box_type, layout, measure, alone=True)
    held, lowest = np.result_type(score_type, precision), lowest_passing(floor, score_type)
    finish = None
    if type(rule) is not Hard and held != score_type:
        finish = functools.partial(in_precision, precision=score_type, lowest=lowest)
    run = _cpu.prepare(rule, like, held, lowest, limit, few=few)
    return run, columns, precision, held, make, finish


def overlaps(a: ArrayLike, b: ArrayLike, box_format: str, metric: str) -> Any:
    if type(a) is not ndarray or type(b) is not ndarray:
        return _as_arrays(overlaps, a, b, box_format, metric)
    try:
        (rows, columns), (others, other_columns) = a.shape, b.shape
        fill, wanted, precision, make = _measurer(a.dtype, b.dtype, box_format, metric)
    except (TypeError, ValueError, KeyError):
        return None
    if not columns == other_columns == wanted or rows * others > _MOST_PAIRS:
        return None
    out = empty((rows, others), precision)
    if make:
        return out if fill(make(a), make(b), out) else None
    valid = fill((ascontiguousarray(a, precision),), (ascontiguousarray(b, precision),), out)
    return out if valid else None


@functools.cache
def _measurer(a_type: Any, b_type: Any, box_format: str, metric: str) -> Any:
    layout, measure = OFFERED[box_format, metric]
    common = np.result_type(_precision(a_type), _precision(b_type))
    columns, precision, make, like = _shape_maker(common, layout, measure, alone=False)
    return _cpu.matrix_filler(like, measure), columns, precision, make


def convert(boxes: ArrayLike, src: str, dst: str) -> Any:
    if type(boxes) is not ndarray:
        array = _as_array(boxes)
        out = None if array is None else convert(array, src, dst)
        return out if out is None or type(boxes) is list else beside(boxes, out)
    try:
        shape, (run, source, target, precision) = boxes.shape, _converter(boxes.dtype, src, dst)
    except (TypeError, KeyError):
        return None
    if len(shape) != 2 or shape[1] != 4:
        return None
    if boxes.dtype is precision:
        out = empty(shape, precision)
    else:
        out = boxes = boxes.astype(precision, order="C")
    return out if run(boxes, source, target, out) else None


@functools.cache
def _converter(box_type: Any, src: str, dst: str) -> Any:
    source, target, precision = FORMATS[src], FORMATS[dst], _precision(box_type)
    return (
        (_cpu.converter(precision), source, target, precision)
        if {source, target} <= UPRIGHT
        else None
    )


def _shape_maker(box_type: Any, layout: int, measure: int, *, alone: bool) -> tuple[Any, ...]:
    """The columns, the precision, a function from rows to shapes, and some such shapes.

    A kernel takes a bare tuple for a named one, so xyxy boxes under IoU need no function.
    """
    if layout not in COLUMNS:
        raise TypeError("masks go the general way")
    precision = _precision(box_type)

    def make(rows: Array) -> Any:
        return _cpu.as_shapes(asarray(rows, precision), layout, measure, alone)

    like = make(empty((0, COLUMNS[layout])))
    others = like[1:]

    def make_upright(rows: Array) -> tuple[Any, ...]:
        if layout == XYXY:
            return ascontiguousarray(rows, precision), *others
        return _cpu.convert(asarray(rows, precision), layout, XYXY)[0], *others

    quickest = make_upright if layout in UPRIGHT and measure != CIOU else make
    return COLUMNS[layout], precision, None if (layout, measure) == (XYXY, IOU) else quickest, like


def _precision(box_type: Any) -> Any:
    if box_type.kind not in "fiu":
        raise TypeError("other types go the general way")
    return as_floats("boxes", empty(0, box_type)).dtype


def _as_arrays(function: Callable[..., Any], a: ArrayLike, b: ArrayLike, *rest: Any) -> Any:
    first = _as_array(a)
    second = None if first is None else _as_array(b)
    if second is None or (result := function(first, second, *rest)) is None:
        return None
    # Whichever is neither an array nor a list is a tensor; `is_tensor` would take longer.
    tensor = a if a is not first and type(a) is not list else b
    if tensor is second or type(tensor) is list:
        return result
    if type(result) is ndarray:
        return beside(tensor, result)
    picks, final = result
    return beside(tensor, picks), None if final is None else beside(tensor, final)


def _as_array(value: ArrayLike) -> Array | None:
    """From a short list of numbers, or a small tensor on the host without a gradient."""
    if type(value) is list:
        return _cpu.read_list(value, FLOAT64) if len(value) <= _MOST_BOXES else None
    if type(value) is ndarray:
        return value
    if is_tensor(value) and value.is_cpu:
        try:
            return value.numpy()  # type: ignore[no-any-return]
        except (TypeError, RuntimeError):
            pass
    return None
