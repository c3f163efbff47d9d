"""1-D intervals, which the kernels take as boxes of height 1."""

import numpy as np

from boxcull._cpu.shapes.protocol import Shapes
from boxcull._inputs.arrays import Array
from boxcull._inputs.bad_rows import Problems
from boxcull._shapes import FORMATS
from boxcull._shapes.base import BoxFormat


class IntervalFormat(BoxFormat):
    def to_shapes(self, rows: Array, metric: int, threshold: float | None = None) -> Shapes:
        corners = np.ones((len(rows), 4), rows.dtype)
        corners[:, 0], corners[:, 1], corners[:, 2] = rows[:, 0], 0, rows[:, 1]
        return FORMATS["xyxy"].to_shapes(corners, metric)

    def problems(self, columns: Array, bounds: Array) -> Problems:
        return {"ends before it starts; is its second number a length?": columns[1] < columns[0]}
