"""The values of a partition's columns, as the kernels take them."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_list_like

from boxcull._cpu.shapes.protocol import Shapes
from boxcull._errors import InputError, Option
from boxcull._inputs.arrays import Array
from boxcull._inputs.ids import as_group_ids, nfc
from boxcull._inputs.scores import as_scores, lowest_passing, precision_of
from boxcull._io.outlines import read_outlines
from boxcull._ops.conversion import convert
from boxcull._ops.nms_settings import Settings
from boxcull._records.headings.mapping import ColumnMap
from boxcull.distributed._frames import ROW, Part


def marks_empty_image(part: Part, columns: ColumnMap) -> Array:
    """Which rows only say that an image has no detections, by the rule for files.

    Such a row's box is blank, all zeros or all -1. It has no score, or a filler and no label.
    """
    scores = as_scores(part[columns.score].to_numpy(), len(part))
    is_marker: Array = np.isnan(scores)
    if columns.label is not None and (is_low := scores <= 0).any():
        labels = part[columns.label][is_low]
        is_marker[is_low] = labels.isna() | labels.astype(object).isin([""])
    if is_marker.any():
        rows = zip(*(part[name][is_marker].tolist() for name in columns.box), strict=True)
        is_marker[is_marker] = list(map(_is_no_box, rows))
    return is_marker


def _is_no_box(cells: Sequence[Any]) -> bool:
    if len(cells) == 1 and is_list_like(cells[0]):
        cells = [*cells[0].values()] if isinstance(cells[0], Mapping) else cells[0]
    if any(map(is_list_like, cells)):
        return False
    values = {0 if pd.isna(cell) else cell for cell in cells}
    return values <= {0, ""} or values == {-1}


@dataclasses.dataclass(frozen=True)
class Columns:
    """Reads the partitions of one frame, for one suppression."""

    of: ColumnMap
    settings: Settings
    needs_float64: bool = False  # In some partition, and so for one answer in all of them.

    @property
    def threshold(self) -> float:
        return self.settings.rule.threshold

    @property
    def names(self) -> list[Any]:
        return [*self.of.box, self.of.score, *self._grouping, ROW]

    @property
    def _grouping(self) -> list[Any]:
        return [*self.of.image, *[self.of.label] * (self.of.label is not None)]

    def boxes(self, part: Part) -> Any:
        box_format, names = self.settings.box_format, self.of.box
        if len(names) > 1:
            # Column by column, since pandas turns a table of nullable numbers into objects.
            values = np.column_stack([part[name].to_numpy() for name in names])
            if not box_format.columns:
                values = values.reshape(len(part), len(names) // 2, 2)
        elif box_format.columns:
            values = _numbers(part[names[0]], self.of.keys, box_format.columns)
        else:
            values = _ragged(part[names[0]], box_format.name)
        boxes = box_format.read("boxes", values)
        if self.of.unrotated:
            boxes = np.hstack([convert(boxes[:, :4], self.of.unrotated, "cxcywh"), boxes[:, 4:]])
        return boxes.astype(np.float64) if self.needs_float64 else boxes

    def shapes(self, part: Part) -> Shapes:
        box_format, metric = self.settings.box_format, self.settings.metric
        return box_format.to_shapes(self.boxes(part), metric, self.threshold)

    def reach(self, part: Part) -> Array:
        """An xyxy box for each shape. One suppresses another only if these intersect."""
        box_format, metric = self.settings.box_format, self.settings.metric
        return box_format.reach(self.boxes(part), metric, self.threshold)

    def check_images(self, part: Part) -> None:
        """For masks that met only in a shuffle, so that their rows can no longer be named."""
        if self.of.box_format == "mask":
            try:
                self.settings.box_format.check_images(self.boxes(part), self.image_ids(part))
            except InputError:
                problem = "masks of one image differ in size; resize them, or name the images with "
                raise InputError(problem, Option("image_column")) from None

    def is_widened(self, boxes: Any) -> bool:
        """Whether float32 corners would lose the size of one of these boxes."""
        box_format = self.settings.box_format
        if not box_format.is_axis_aligned:
            return False
        return bool(box_format.to_shapes(boxes, self.settings.metric).bounds.dtype != boxes.dtype)

    def scores(self, part: Part) -> Array:
        return as_scores(part[self.of.score].to_numpy(), len(part))

    def candidates(self, part: Part) -> Part:
        """The detections that pass the score threshold."""
        scores = self.scores(part)
        precision = precision_of(part[self.of.score].to_numpy(), scores)
        passes = scores >= lowest_passing(self.settings.score_threshold, precision)
        return part[passes & ~marks_empty_image(part, self.of)]

    def labels(self, part: Part) -> Array | None:
        return None if self.of.label is None else _ranks("labels", part[self.of.label])

    def image_ids(self, part: Part) -> Array | None:
        """Several columns order the images by the first, and then by the next."""
        ranks = [_ranks("image_ids", part[name]) for name in self.of.image]
        if len(ranks) < 2:
            return ranks[0] if ranks else None
        ids: Array = pd.DataFrame(dict(enumerate(ranks))).groupby([*range(len(ranks))]).ngroup()
        return np.asarray(ids, np.int64)

    def image_at(self, part: Part, position: int) -> tuple[Any, ...]:
        return tuple(nfc(part[name].iloc[position]) for name in self.of.image)

    def groups(self, part: Part) -> Array:
        """A hash of the image and label, alike in every partition whatever types they have there.

        It only keeps a group together: two that collide are still told apart by their ids.
        """
        hashes = np.zeros(len(part), np.uint64)
        for name in self._grouping:
            codes, distinct = _factorized(part[name])
            words = [
                str(nfc(x) if isinstance(x, str | bytes) else int(x)) for x in distinct.tolist()
            ]
            hashes = pd.util.hash_array(hashes ^ pd.util.hash_array(np.array(words, object))[codes])
        return hashes


def _factorized(ids: pd.Series) -> tuple[Array, Array]:
    """Each row's code, and the distinct ids. A time, such as a frame's, becomes text."""
    codes, distinct = pd.factorize(ids)
    if distinct.dtype.kind == "M":
        return np.asarray(codes), np.array([time.isoformat() for time in distinct], object)
    return np.asarray(codes), distinct.to_numpy()


def _ranks(name: str, ids: pd.Series) -> Array:
    """Integers that are equal and ordered as `ids` are. Python sees only the distinct ones."""
    if ids.hasnans:
        row = int(ids.isna().argmax())
        raise InputError("is missing; drop such rows first", argument=name, row=row)
    try:
        codes, distinct = _factorized(ids)
        return np.take(as_group_ids(name, distinct, len(distinct)), codes)
    except (TypeError, ValueError):
        pass  # The whole column gives an error with the right row.
    return as_group_ids(name, ids.to_numpy(object), len(ids))


def _numbers(cells: pd.Series, keys: Sequence[str], count: int) -> Array:
    """From a column of lists, or of mappings with those `keys`."""
    if not len(cells):
        return np.empty((0, count))
    values = pa.chunked_array(pa.array(cells, from_pandas=True))
    if keys and pa.types.is_struct(values.type):
        sides = [pc.struct_field(values, key) for key in keys]
    elif hasattr(values.type, "value_field"):  # Any of Arrow's lists.
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        if (is_odd := lengths != count).any():
            row = int(is_odd.argmax())
            raise InputError(f"has {lengths[row]} numbers, not {count}", argument="boxes", row=row)
        sides = [pc.list_element(values, side) for side in range(count)]
    else:
        raise InputError(
            f"on Dask, {cells.name!r} must hold lists or mappings, not {values.type}; Dask makes "
            "text of Python objects unless its 'dataframe.convert-string' is False"
        )
    return np.column_stack([side.to_numpy() for side in sides])


def _ragged(cells: pd.Series, box_format: str) -> Any:
    values = list(map(_plain, cells.tolist()))
    if box_format == "polygon":
        return read_outlines(values)
    return list(map(_pose, itertools.count(), values)) if box_format == "pose" else values


def _plain(cell: Any) -> Any:
    """pandas reads Parquet's nested lists as arrays of objects, and a blank may be NA."""
    if isinstance(cell, np.ndarray) and cell.dtype == object:
        return pa.array(cell).to_pylist()
    return None if cell is pd.NA else cell


def _pose(row: int, cell: Any) -> Array:
    """From a list of points, or from COCO's flat list of x, y and visibility."""
    try:
        pose = np.array(cell, np.float64)
        return pose if pose.ndim == 2 else pose.reshape(-1, 3)
    except (TypeError, ValueError):
        problem = "has no keypoints of x, y and visibility"
        raise InputError(problem, argument="boxes", row=row) from None
