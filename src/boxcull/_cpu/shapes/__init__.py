"""What the engine knows of a shape: an axis-aligned box around it, and its overlap with another."""

from boxcull._cpu.compiler import Array
from boxcull._cpu.conversion import convert
from boxcull._cpu.shapes.boxes import Boxes, measured
from boxcull._cpu.shapes.protocol import Shapes
from boxcull._formats import XYXY
from boxcull._rules import IOU

_new = tuple.__new__  # Makes a named tuple at half the usual cost.


def as_shapes(rows: Array, box_format: int, metric: int) -> Shapes:
    """A bad row gets bad bounds, which the kernels notice if that row matters."""
    if box_format != XYXY or not rows.flags.c_contiguous:
        rows, _ = convert(rows, box_format, XYXY)
    return _new(Boxes, (rows,)) if metric == IOU else measured(rows, metric)
