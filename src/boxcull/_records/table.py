"""One or more records as checked NumPy columns, and the way back to a record."""

import dataclasses
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from boxcull import _cpu
from boxcull._formats import FORMATS, UPRIGHT, XYXY
from boxcull._inputs.arrays import Array, ArrayLike, as_numpy, beside, first_tensor, is_tensor
from boxcull._inputs.boxes import as_boxes
from boxcull._inputs.faults import raise_for_boxes, raise_for_scores
from boxcull._inputs.groups import as_group_ids
from boxcull._inputs.scores import as_scores
from boxcull._records.detections import Detections


class Table(NamedTuple):
    record: Detections  # All the rows, as the caller gave them, but for the boxes.
    corners: Array
    scores: Array
    labels: Array | None
    image_ids: Array | None
    sources: Array  # The place in the list of each row's record.
    tensor: Any  # One that is on the device for the result, or None.

    def grouped(self, rank_by: Array) -> tuple[Array, Array]:
        """The rows by image and label and then by falling `rank_by`; and where each group stops."""
        ids = [column for column in (self.labels, self.image_ids) if column is not None]
        order = _cpu.falling_order(rank_by)
        for column in ids:
            order = order[_cpu.falling_order(column[order])]
        is_last = np.zeros(len(order), bool)
        is_last[-1:] = True
        for column in ids:
            is_last[:-1] |= np.diff(column[order]) != 0
        return order, np.flatnonzero(is_last) + 1

    def result(self, rows: Array, corners: Array, scores: Array | None = None) -> Detections:
        """Those rows with new boxes, and perhaps scores, by image and then by falling score."""
        order = np.argsort(rows)
        order = order[_cpu.falling_order((self.scores[rows] if scores is None else scores)[order])]
        if self.image_ids is not None:
            order = order[_cpu.falling_order(~self.image_ids[rows[order]])]
        layout = FORMATS[self.record.box_format]
        changes = {"boxes": _cpu.convert(corners.take(order, axis=0), XYXY, layout)[0]}
        if scores is not None:
            changes["scores"] = scores[order]
        on_device = {field: beside(self.tensor, values) for field, values in changes.items()}
        return dataclasses.replace(self.record[rows[order]], **on_device)


def as_list(name: str, records: Iterable[Detections]) -> dict[str, Detections]:
    """The records, each under the name that errors call it by."""
    if isinstance(records, Detections):
        raise TypeError(f"{name} must be a list of Detections; put a single one in a list")
    return {f"{name}[{place}]": record for place, record in enumerate(records)}


def as_table(records: dict[str, Detections], *, weighing: bool) -> Table:
    """`weighing` says that scores will serve as weights, and so must not be negative."""
    for name, record in records.items():
        if not isinstance(record, Detections):
            raise TypeError(f"{name} must be a Detections, not {type(record).__name__}")
        if FORMATS[record.box_format] not in UPRIGHT:
            raise ValueError(
                f"{name} must hold upright boxes, not {record.box_format!r}; convert it"
            )
    # A record without rows has no say in which fields there are, or in their types.
    present = {name: record for name, record in records.items() if len(record)}
    present = present or dict(list(records.items())[:1]) or {"": Detections([])}
    first = next(iter(present.values()))

    checked = [_checked(name, record, weighing) for name, record in present.items()]
    corners, scores = (np.concatenate(parts) for parts in zip(*checked, strict=True))
    keys = dict.fromkeys(key for record in present.values() for key in record.columns)
    joined = Detections(
        corners,
        _joined_field(present, "scores") if len(first) else first.scores,
        _joined_field(present, "labels"),
        _joined_field(present, "image_ids"),
        box_format=first.box_format,
        columns={key: _joined_column(present.values(), key) for key in keys},
    )
    labels, image_ids = (
        None if values is None else as_group_ids(field, values, len(joined)).astype(np.int64)
        for field, values in (("labels", joined.labels), ("image_ids", joined.image_ids))
    )
    sources = np.repeat(np.arange(len(records)), [len(record) for record in records.values()])
    tensor = first_tensor(first.boxes, first.scores)
    return Table(joined, corners, scores, labels, image_ids, sources, tensor)


def _checked(name: str, record: Detections, weighing: bool) -> tuple[Array, Array]:
    layout = FORMATS[record.box_format]
    rows = as_boxes(f"{name}.boxes", record.boxes, layout)
    corners, valid = _cpu.convert(rows, layout, XYXY)
    if not valid:
        raise_for_boxes(f"{name}.boxes", rows, layout, corners)
    if record.scores is None and len(record):
        raise ValueError(f"{name} has no scores; give it some, such as ones")
    scores = as_scores([] if record.scores is None else record.scores, len(rows))
    if len(scores) and not (0 <= scores.min() <= scores.max() < np.inf):
        raise_for_scores(scores, name=f"{name}.scores", negative_is_bad=weighing)
    return corners, scores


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
    if len({tuple(part.shape[1:]) for part in parts}) > 1:
        raise ValueError(f"{name} must be in every record, with rows of one shape")
    if all(is_tensor(part) for part in parts):
        return sys.modules["torch"].cat([part.to(parts[0].device) for part in parts])
    arrays = [as_numpy(name, part) for part in parts]
    kinds = {array.dtype.kind for array in arrays}
    # NumPy would turn numbers beside text into text, and round signed beside unsigned integers.
    is_mixed = len(kinds) > 1 and (kinds - set("biuf") or any(a.dtype == np.uint64 for a in arrays))
    return np.concatenate(arrays, dtype=object if is_mixed else None)
