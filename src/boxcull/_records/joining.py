"""Concatenates the fields of several records. Each is keyed by the name that errors call it by."""

import operator
import sys
from collections.abc import Iterable, Mapping
from types import NoneType
from typing import Any

import numpy as np

from boxcull._errors import InputError
from boxcull._inputs.arrays import ArrayLike, as_numpy, is_tensor
from boxcull._ops.conversion import convert
from boxcull._shapes import FORMATS

Records = Mapping[str, Any]

# The fields that hold shapes, beside `boxes`, and their formats.
SHAPE_FIELDS = {"masks": "mask", "keypoints": "pose"}


def records_with_rows(records: Records) -> Records:
    """The others have no say in the fields or their types. If none has rows, the fullest serves."""
    if present := {name: record for name, record in records.items() if len(record.boxes)}:
        return present
    return {"": max(records.values(), key=lambda record: len(record._present(record._row_fields)))}


def join(records: Records, like: Any, box_format: str) -> Any:
    """The rows of all, in a record of the kind of `like`. A single record is not copied."""
    parts = list(records.values())
    if len(parts) == 1 and parts[0].box_format == box_format:
        return parts[0]
    fields = {"boxes": join_boxes(records, box_format), "columns": join_columns(parts)}
    for field in like._row_fields[1:]:
        values = list(map(operator.attrgetter(field), parts))
        types = set(map(type, values))
        if NoneType not in types:
            kind = SHAPE_FIELDS.get(field)
            fields[field] = join_shapes(kind, field, values) if kind else concatenate(field, values)
        elif len(types) > 1:
            lacking = next(name for name, part in records.items() if getattr(part, field) is None)
            problem = f"has no {field}, but others do; give them to all or none"
            raise InputError(problem, argument=lacking)
    return like._with(box_format=box_format, **fields)


def join_columns(records: Iterable[Any]) -> dict[str, ArrayLike]:
    """None stands in where a record lacks a column."""
    keys = {key: None for record in records for key in record.columns}
    return {
        key: concatenate(
            f"columns[{key!r}]",
            [r.columns[key] if key in r.columns else np.full(len(r), None) for r in records],
        )
        for key in keys
    }


def join_boxes(records: Records, box_format: str) -> Any:
    """Axis-aligned boxes are converted to `box_format`. Other shapes would lose by that."""
    parts = []
    for name, record in records.items():
        given = record.box_format
        if given == box_format:
            parts.append(record.boxes)
        elif FORMATS[given].is_axis_aligned and FORMATS[box_format].is_axis_aligned:
            parts.append(convert(record.boxes, given, box_format))
        else:
            problem = f"has box_format {given!r}, but the first has {box_format!r}; convert one"
            raise InputError(problem, argument=name)
    return join_shapes(box_format, "boxes", parts)


def join_shapes(box_format: str, name: str, parts: list[Any]) -> Any:
    if (joined := _join_alike(parts)) is not None:
        return joined
    are_arrays = all(isinstance(part, np.ndarray) or is_tensor(part) for part in parts)
    if are_arrays and len({tuple(part.shape[1:]) for part in parts}) == 1:
        return concatenate(name, parts)
    return FORMATS[box_format].concatenate(name, parts)


def _join_alike(parts: list[Any]) -> Any:
    """The usual case: NumPy arrays of one dtype and one shape of row. None for any other."""
    if set(map(type, parts)) != {np.ndarray}:
        return None
    try:
        return np.concatenate(parts, casting="no")
    except (TypeError, ValueError):
        return None


def concatenate(name: str, parts: list[ArrayLike]) -> ArrayLike:
    if (joined := _join_alike(parts)) is not None:
        return joined
    if len({tuple(part.shape[1:]) for part in parts}) > 1:
        raise InputError("must be in every record, with rows of one shape", argument=name)
    if all(is_tensor(part) and part.dtype == parts[0].dtype for part in parts):
        return sys.modules["torch"].cat([part.to(parts[0].device) for part in parts])
    arrays = [as_numpy(name, part) for part in parts]
    kinds = {array.dtype.kind for array in arrays}
    # NumPy would turn numbers beside text into text, and round signed beside unsigned integers.
    is_mixed = len(kinds) > 1 and (kinds - set("biuf") or any(a.dtype == np.uint64 for a in arrays))
    return np.concatenate(arrays, dtype=object if is_mixed else None)
