"""The record that keeps boxes and their data together."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from boxcull._inputs.arrays import (
    ArrayLike,
    as_floats,
    as_numpy,
    check_one_per_box,
    is_tensor,
    take,
)
from boxcull._inputs.ids import as_id_array
from boxcull._shapes import as_format


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class Detections:
    """Boxes with their scores, labels, image ids and any other data, row for row.

    Arrays and tensors are held as they are, not copied; anything else becomes a NumPy array. Sizes
    are checked here, and values by the calls that use them.

    Parameters
    ----------
    boxes : array or tensor of N shapes
    scores : N numbers, optional
    labels, image_ids : N integers or strings, optional
    box_format : str
        As in `iou`.
    columns : mapping from names to arrays of N rows, optional
        Carried along by indexing, `fuse`, `merge` and `merge_tiles`.

    Examples
    --------
    >>> found = Detections([[0, 0, 4, 4], [1, 1, 5, 5]], [0.2, 0.9], columns={"track": [7, 8]})
    >>> len(found), found[found.scores > 0.5].columns
    (2, {'track': array([8])})
    """

    boxes: ArrayLike
    scores: ArrayLike | None
    labels: ArrayLike | None
    image_ids: ArrayLike | None
    box_format: str
    columns: Mapping[str, ArrayLike]

    def __init__(
        self,
        boxes: ArrayLike,
        scores: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        image_ids: ArrayLike | None = None,
        *,
        box_format: str = "xyxy",
        columns: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        boxes = as_format(box_format).hold("boxes", boxes)
        fields = {
            "scores": _held("scores", scores, as_floats),
            "labels": _held("labels", labels, as_id_array),
            "image_ids": _held("image_ids", image_ids, as_id_array),
        }
        count = len(boxes)
        for name, values in fields.items():
            if values is not None and values.shape != (count,):
                check_one_per_box(name, values, count)
        if columns is not None and not isinstance(columns, Mapping):
            raise TypeError(f"columns must map names to arrays, not be a {type(columns).__name__}")
        columns = {key: _column(key, values, count) for key, values in (columns or {}).items()}
        self.__dict__.update(fields, boxes=boxes, box_format=box_format, columns=columns)

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: Any) -> "Detections":
        """The rows that indices, a boolean mask or a slice select. An integer selects one row."""
        rows = as_positions(index, len(self))

        def pick(values: ArrayLike) -> ArrayLike:
            return None if values is None else take(values, rows)

        return Detections(
            *map(pick, (self.boxes, self.scores, self.labels, self.image_ids)),
            box_format=self.box_format,
            columns={key: pick(values) for key, values in self.columns.items()},
        )


def _held(name: str, value: ArrayLike, read: Callable[[str, ArrayLike], ArrayLike]) -> ArrayLike:
    is_ready = value is None or type(value) is np.ndarray or is_tensor(value)
    return value if is_ready else read(name, value)


def _column(key: str, values: ArrayLike, count: int) -> ArrayLike:
    try:
        values = _held(f"columns[{key!r}]", values, as_id_array)
    except ValueError:
        if not isinstance(values, list | tuple):
            raise
        values = np.fromiter(values, object)  # Rows of different lengths, such as polygons.
    if np.shape(values)[:1] != (count,):
        raise ValueError(f"columns[{key!r}] must have {count} rows, not shape {np.shape(values)}")
    return values


def as_positions(index: Any, count: int) -> Any:
    if isinstance(index, slice):
        return np.arange(*index.indices(count))
    rows = as_numpy("index", index)
    if rows.dtype == bool and rows.shape == (count,):
        return np.flatnonzero(rows)
    if rows.ndim > 1 or (rows.size and rows.dtype.kind not in "iu") or isinstance(index, tuple):
        raise TypeError(f"index Detections with integers, a slice or a mask of {count} booleans")
    return rows.astype(np.int64).reshape(-1)
