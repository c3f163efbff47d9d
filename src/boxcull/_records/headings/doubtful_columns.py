"""A column of distinct values under an unknown heading, which may number the rows or name images.

It passes wherever both readings give one answer.
"""

from typing import Any

import numpy as np

from boxcull._inputs.arrays import Array
from boxcull._ops.overlap import iou
from boxcull._records.headings.image_columns import may_be_image
from boxcull._records.headings.keys import HEAD, ColumnValues
from boxcull._records.headings.mapping import ColumnMap
from boxcull._shapes import FORMATS


def check_rows_are_apart(columns: ColumnMap, sample: ColumnValues, shapes: Any) -> None:
    """Refuses a doubtful column if one row could suppress another that differs in it.

    `shapes` starts with those of the sample's rows. Only they are compared.
    """
    if not columns.doubtful or columns.score is None:
        return
    box_format = FORMATS[columns.box_format]
    bounds = box_format.checked_bounds("boxes", box_format.read("boxes", shapes[:HEAD]))
    could_suppress = iou(bounds, bounds) > 0
    for name in filter(None, (*columns.image, columns.label)):
        could_suppress &= _are_equal(sample, name)
    for name in columns.doubtful:
        if (could_suppress & ~_are_equal(sample, name)).any():
            raise may_be_image(name, columns.image)


def _are_equal(sample: ColumnValues, name: str) -> Array:
    """For each pair of rows."""
    _, codes = np.unique(list(map(str, sample.head(name))), return_inverse=True)
    are_equal: Array = codes[:, None] == codes
    return are_equal
