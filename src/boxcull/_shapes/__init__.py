"""The table of box formats. Each file here holds one kind of shape: its format and its kernels."""

import math

from boxcull._geometry import CXCYWH, XYWH, XYXY, XYXY_INCLUSIVE, YXYX
from boxcull._inputs.options import choose
from boxcull._shapes.axis_aligned import AxisAlignedFormat
from boxcull._shapes.base import BoxFormat
from boxcull._shapes.circles import CircleFormat
from boxcull._shapes.cuboids import CuboidFormat
from boxcull._shapes.intervals import IntervalFormat
from boxcull._shapes.masks import MaskFormat
from boxcull._shapes.polygons import PolygonFormat
from boxcull._shapes.poses import PoseFormat
from boxcull._shapes.prisms import PrismFormat
from boxcull._shapes.rotated import QuadFormat, RotatedFormat

__all__ = ["FORMATS", "BoxFormat", "as_format"]

FORMATS: dict[str, BoxFormat] = {
    box_format.name: box_format
    for box_format in (
        AxisAlignedFormat("xyxy", "x1 y1 x2 y2", XYXY),
        AxisAlignedFormat("yxyx", "y1 x1 y2 x2", YXYX),
        AxisAlignedFormat("xyxy_inclusive", "x1 y1 x2 y2", XYXY_INCLUSIVE),
        AxisAlignedFormat("xywh", "x1 y1 w h", XYWH),
        AxisAlignedFormat("cxcywh", "cx cy w h", CXCYWH),
        RotatedFormat("rotated_deg", "cx cy w h angle_deg_cw", math.pi / 180),
        RotatedFormat("rotated_rad", "cx cy w h angle_rad_cw", 1.0),
        RotatedFormat("cxcywhr", "cx cy w h angle_deg_ccw", -math.pi / 180),
        QuadFormat("quad", "x1 y1 x2 y2 x3 y3 x4 y4"),
        IntervalFormat("interval", "start end"),
        CuboidFormat("xyzxyz", "x1 y1 z1 x2 y2 z2"),
        PrismFormat("rotated_3d", "cx cy cz length width height yaw"),
        CircleFormat("circle", "cx cy r"),
        PolygonFormat("polygon"),
        MaskFormat("mask"),
        PoseFormat("pose"),
    )
}


def as_format(box_format: str, argument: str = "box_format") -> BoxFormat:
    return choose(argument, box_format, FORMATS)
