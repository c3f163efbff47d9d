"""One or more records as checked NumPy columns, and the way back to a record."""

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from boxcull._inputs.arrays import (
    Array,
    ArrayLike,
    as_numpy,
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
from boxcull._shapes import FORMATS


class Columns(NamedTuple):
    corners: Array
    scores: Array
    labels: Array | None
    image_ids: Array | None
    sources: Array  # The place in the list of each row's record.
    given: dict[str, Any]  # The scores, labels and image ids, in the caller's own types.
    columns: dict[str, Any]
    box_format: str
    tensor: Any  # One that is on the device for the result, or None.

    @property
    def ids(self) -> list[Array]:
        return [column for column in (self.labels, self.image_ids) if column is not None]

    def result(self, rows: Array, corners: Array, scores: Array | None = None) -> Detections:
        """Those rows with new boxes, and perhaps scores, by image and then by falling score."""
        order = rows.argsort(kind="stable")
        images = None if self.image_ids is None else self.image_ids[rows[order]]
        ranks = (self.scores[rows] if scores is None else scores)[order]
        order = order[by_image_then_score(ranks, images)]
        rows, boxes = rows[order], corners.take(order, axis=0)
        if self.box_format != "xyxy":
            boxes = FORMATS["xyxy"].convert_to(FORMATS[self.box_format], "boxes", boxes)
        fields = {field: self._of_rows(old, rows) for field, old in self.given.items()}
        if scores is not None:
            precision = precision_of(self.given["scores"], self.scores)
            fields["scores"] = cast_to(to_device_of(self.tensor, scores[order]), precision)
        columns = {key: take(values, rows) for key, values in self.columns.items()}
        boxes = to_device_of(self.tensor, boxes)
        return Detections(boxes, **fields, box_format=self.box_format, columns=columns)

    def _of_rows(self, values: ArrayLike, rows: Array) -> ArrayLike:
        if values is None or is_tensor(values):
            return values if values is None else take(values, rows)
        is_numeric = values.dtype.kind in "biuf" and values.dtype.isnative
        return to_device_of(self.tensor if is_numeric else None, values[rows])


def as_list(name: str, records: Iterable[Detections]) -> dict[str, Detections]:
    """The records, each under the name that errors call it by."""
    if isinstance(records, Detections) or not isinstance(records, Iterable):
        raise TypeError(f"{name} must be a list of Detections; put a single one in a list")
    return {f"{name}[{place}]": record for place, record in enumerate(records)}


def as_columns(records: dict[str, Detections], *, weighing: bool) -> Columns:
    """`weighing` says that scores will serve as weights, and so must not be negative."""
    for name, record in records.items():
        if not isinstance(record, Detections):
            raise TypeError(f"{name} must be a Detections, not {type(record).__name__}")
        if not FORMATS[record.box_format].is_axis_aligned:
            raise ValueError(
                f"{name} must hold axis-aligned boxes, not {record.box_format!r}; convert it"
            )
    # A record without rows has no say in which fields there are, or in their types.
    present = {name: record for name, record in records.items() if len(record)}
    every = list(records.values()) or [Detections([])]
    present = present or {"": max(every, key=lambda record: record.labels is not None)}

    checked = [_read(name, record) for name, record in present.items()]
    corners, scores = (np.concatenate(parts) for parts in zip(*checked, strict=True))
    if len(scores) and not (scores[scores.argmin()] >= 0 and scores[scores.argmax()] < np.inf):
        for name, (_, some) in zip(present, checked, strict=True):
            raise_for_scores(some, name=f"{name}.scores", negative_is_bad=weighing)
    given = {field: _joined_field(present, field) for field in ("scores", "labels", "image_ids")}
    labels, image_ids = (
        None if given[field] is None else as_group_ids(field, given[field], len(scores))
        for field in ("labels", "image_ids")
    )
    keys = dict.fromkeys(key for record in present.values() for key in record.columns)
    columns = {key: _joined_column(present.values(), key) for key in keys}
    sources = np.arange(len(records)).repeat([len(record) for record in records.values()])
    tensor = next(
        (v for record in every for v in (record.boxes, record.scores) if is_tensor(v)), None
    )
    return Columns(
        corners, scores, labels, image_ids, sources, given, columns, every[0].box_format, tensor
    )


def _read(name: str, record: Detections) -> tuple[Array, Array]:
    box_format = FORMATS[record.box_format]
    rows = box_format.read(f"{name}.boxes", record.boxes)
    corners = box_format.checked_bounds(f"{name}.boxes", rows)
    if record.scores is None and len(record):
        raise ValueError(f"{name} has no scores; give it some, such as ones")
    return corners, as_scores([] if record.scores is None else record.scores, len(rows))


def _joined_field(records: dict[str, Detections], field: str) -> ArrayLike:
    parts = {name: getattr(record, field) for name, record in records.items()}
    lacking = [name for name, part in parts.items() if part is None]
    if len(lacking) == len(parts):
        return None
    if lacking:
        raise ValueError(f"{lacking[0]} has no {field}, but others do; give them to all or none")
    return _concatenated(field, list(parts.values()))


def _joined_column(records: Iterable[Detections], key: str) -> ArrayLike:
    """None stands in where a record lacks the column."""
    parts = [record.columns.get(key, np.full(len(record), None)) for record in records]
    return _concatenated(f"columns[{key!r}]", parts)


def _concatenated(name: str, parts: list[ArrayLike]) -> ArrayLike:
    if all(
        type(part) is np.ndarray and part.ndim == 1 and part.dtype is parts[0].dtype
        for part in parts
    ):
        return np.concatenate(parts)
    if len({tuple(part.shape[1:]) for part in parts}) > 1:
        raise ValueError(f"{name} must be in every record, with rows of one shape")
    if all(is_tensor(part) and part.dtype == parts[0].dtype for part in parts):
        return sys.modules["torch"].cat([part.to(parts[0].device) for part in parts])
    arrays = [as_numpy(name, part) for part in parts]
    kinds = {array.dtype.kind for array in arrays}
    # NumPy would turn numbers beside text into text, and round signed beside unsigned integers.
    is_mixed = len(kinds) > 1 and (kinds - set("biuf") or any(a.dtype == np.uint64 for a in arrays))
    return np.concatenate(arrays, dtype=object if is_mixed else None)
