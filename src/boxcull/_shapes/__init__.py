"""The table of box formats. Each file here holds one kind of shape: its format and its kernels."""

import math
from collections.abc import Iterator, Mapping
from importlib import import_module
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from boxcull._geometry import CXCYWH, XYWH, XYXY, XYXY_INCLUSIVE, YXYX
from boxcull._inputs.options import choose
from boxcull._shapes.base import BoxFormat

if TYPE_CHECKING:  # Tools that freeze programs find modules by their import statements.
    from boxcull._shapes import (  # noqa: F401
        axis_aligned,
        circles,
        cuboids,
        intervals,
        masks,
        polygons,
        poses,
        prisms,
        rotated,
    )

__all__ = ["FORMATS", "BoxFormat", "as_format"]

# Each format's class, and the arguments that follow its name: first, the headings of its columns.
_TABLE: dict[str, tuple[Any, ...]] = {
    "xyxy": ("axis_aligned.AxisAlignedFormat", "x1 y1 x2 y2", XYXY),
    "yxyx": ("axis_aligned.AxisAlignedFormat", "y1 x1 y2 x2", YXYX),
    "xyxy_inclusive": ("axis_aligned.AxisAlignedFormat", "x1 y1 x2 y2", XYXY_INCLUSIVE),
    "xywh": ("axis_aligned.AxisAlignedFormat", "x1 y1 w h", XYWH),
    "cxcywh": ("axis_aligned.AxisAlignedFormat", "cx cy w h", CXCYWH),
    "rotated_deg": ("rotated.RotatedFormat", "cx cy w h angle_deg_cw", math.pi / 180),
    "rotated_rad": ("rotated.RotatedFormat", "cx cy w h angle_rad_cw", 1.0),
    "cxcywhr": ("rotated.RotatedFormat", "cx cy w h angle_deg_ccw", -math.pi / 180),
    "quad": ("rotated.QuadFormat", "x1 y1 x2 y2 x3 y3 x4 y4"),
    "interval": ("intervals.IntervalFormat", "start end"),
    "xyzxyz": ("cuboids.CuboidFormat", "x1 y1 z1 x2 y2 z2"),
    "rotated_3d": ("prisms.PrismFormat", "cx cy cz length width height yaw"),
    "circle": ("circles.CircleFormat", "cx cy r"),
    "polygon": ("polygons.PolygonFormat",),
    "mask": ("masks.MaskFormat",),
    "pose": ("poses.PoseFormat",),
}


def _load(name: str) -> bool:
    if name not in vars(_loaded):
        path, *arguments = _TABLE[name]
        module, kind = path.split(".")
        make = getattr(import_module(f"{__name__}.{module}"), kind)
        vars(_loaded).setdefault(name, make(name, *arguments))
    return True


# As `torch.compiler.assume_constant_result` marks it: torch.compile runs it, and does not trace it.
_load._dynamo_marked_constant = True  # type: ignore[attr-defined]
_loaded = SimpleNamespace()


class _Formats(Mapping[str, BoxFormat]):
    """A shape's file is imported on first use, so that plain boxes do not wait for the others."""

    def __getitem__(self, name: str) -> BoxFormat:
        _load(name)
        box_format: BoxFormat = getattr(_loaded, name)
        return box_format

    def __iter__(self) -> Iterator[str]:
        return iter(_TABLE)

    def __len__(self) -> int:
        return len(_TABLE)


FORMATS = _Formats()


def as_format(box_format: str, argument: str = "box_format") -> BoxFormat:
    return choose(argument, box_format, FORMATS)
