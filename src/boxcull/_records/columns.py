"""One or more records as checked NumPy columns, and the way back to a record."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from boxcull._errors import InputError
from boxcull._inputs.arrays import (
    FLOAT64,
    Array,
    ArrayLike,
    cast_to,
    is_tensor,
    take,
    to_device_of,
)
from boxcull._inputs.bad_rows import raise_for_scores
from boxcull._inputs.ids import as_group_ids
from boxcull._inputs.scores import as_scores, precision_of
from boxcull._ops.grouping import by_image_then_score
from boxcull._records.detections import Detections
from boxcull._records.joining import join, records_with_rows
from boxcull._shapes import FORMATS
from boxcull._shapes.base import BoxFormat, Rows

_XYXY = FORMATS["xyxy"]
_EMPTY = Detections([])


class Columns(NamedTuple):
    record: Detections  # All the rows, in the caller's own types.
    box_format: BoxFormat  # That of `shapes`: the record's, but xyxy for any axis-aligned one.
    shapes: Rows  # In float64.
    dtype: Any  # What the shapes came in; None for those that are not rows of numbers.
    scores: Array
    ids: list[Array]  # The labels and the image ids as int64, if there are any.
    tensor: Any  # One that is on the device for the result, or None.

    def ranked(self, rows: Array, scores: Array) -> Array:
        """The order of a result with those rows and scores. The lower row wins a tie."""
        order = rows.argsort(kind="stable")
        images = None if self.record.image_ids is None else self.ids[-1][rows[order]]
        return order[by_image_then_score(scores[order], images)]

    def result(
        self, rows: Array, shapes: Rows, scores: Array | None = None, **fields: Any
    ) -> Detections:
        """Those rows of the record, with new shapes, and perhaps new scores and other fields."""
        record, tensor = self.record, self.tensor
        if record.box_format != self.box_format.name:
            shapes = _XYXY.convert_to(FORMATS[record.box_format], "boxes", shapes)
        if self.dtype is not None:
            shapes = to_device_of(tensor, shapes.astype(self.dtype, copy=False))
        if scores is not None:
            precision = precision_of(record.scores, self.scores)
            fields["scores"] = cast_to(to_device_of(tensor, scores), precision)
        fields["boxes"] = shapes
        for name in record._row_fields:
            if name not in fields and (values := getattr(record, name)) is not None:
                fields[name] = _to_device(tensor, take(values, rows))
        columns = {key: take(values, rows) for key, values in record.columns.items()}
        return record._with(columns=columns, **fields)


def _to_device(tensor: Any, values: ArrayLike) -> ArrayLike:
    """Text, masks and the like stay on the host."""
    if tensor is None or type(values) is not ndarray:
        return values
    is_numeric = values.dtype.kind in "biuf" and values.dtype.isnative
    return to_device_of(tensor, values) if is_numeric else values


def as_columns(records: dict[str, Detections], *, weighing: bool) -> Columns:
    """`weighing` says that scores will serve as weights, and so must not be negative."""
    every = list(records.values()) or [_EMPTY]
    present = records_with_rows(records or {"": _EMPTY})
    box_format = FORMATS[next(iter(present.values())).box_format]
    if box_format.is_axis_aligned and FORMATS[every[0].box_format].is_axis_aligned:
        box_format = FORMATS[every[0].box_format]
    try:
        record = join(present, _EMPTY, box_format.name)
        shapes, dtype = _checked_shapes("boxes", record)
        scores = _checked_scores("scores", record, weighing)
    except InputError:  # Checking each in turn is slower, but names the one at fault.
        for name, part in present.items():
            _checked_shapes(f"{name}.boxes", part)
            _checked_scores(f"{name}.scores", part, weighing)
        raise
    given = record._present(("labels", "image_ids"))
    ids = [as_group_ids(name, values, len(scores)) for name, values in given]
    working = _XYXY if box_format.is_axis_aligned else box_format
    return Columns(record, working, shapes, dtype, scores, ids, _first_tensor(every))


def _checked_shapes(name: str, record: Detections) -> tuple[Rows, Any]:
    box_format = FORMATS[record.box_format]
    rows = box_format.read(name, record.boxes)
    box_format.checked_bounds(name, rows)
    if not box_format.columns:
        return rows, None
    # Widened first: float32 corners cannot hold the size of a small box far from the origin.
    shapes = rows.astype(FLOAT64, order="C")
    if box_format.is_axis_aligned and box_format is not _XYXY:
        shapes = box_format.checked_bounds(name, shapes)
    return shapes, rows.dtype


def _checked_scores(name: str, record: Detections, weighing: bool) -> Array:
    count = len(record.boxes)
    if record.scores is None and count:
        owner = name.removesuffix(".scores")
        raise InputError("has no scores; give it some, such as ones", argument=owner)
    scores = as_scores([] if record.scores is None else record.scores, count)
    if count and not (scores[scores.argmin()] >= 0 and scores[scores.argmax()] < np.inf):
        raise_for_scores(scores, name=name, negative_is_bad=weighing)
    return scores


def _first_tensor(records: list[Detections]) -> ArrayLike:
    for record in records:
        for values in record.boxes, record.scores:
            if type(values) is not ndarray and is_tensor(values):
                return values
    return None
