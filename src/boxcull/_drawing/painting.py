"""Boxes, outlines, masks and skeletons on an image."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageDraw

from boxcull._inputs.arrays import Array
from boxcull._shapes.masks import Masks

Point = tuple[float, float]

_RIM = "#101010"
_MOST_WITH_RIM = 20  # Among more, the rims of thin lines would hide the picture.
_PLAIN, _FINE = 16, 48  # For `_thinned`. A mask's edge and its box must not blur into one.
_OPACITY = 110  # Of 255, for the inside of a mask or a polygon.


class Pose(NamedTuple):
    points: list[list[float]]  # Only the visible ones.
    limbs: list[list[list[float]]]  # The two ends of each.


class Mark(NamedTuple):
    """One row of a record, in the image's pixels."""

    colour: str
    is_bold: bool
    name: str
    figures: list[str]
    box: list[float] | None = None  # xyxy.
    rings: Sequence[Array] = ()  # (K, 2) each.
    is_filled: bool = False  # Whether to tint what the rings enclose.
    mask: tuple[Masks, int] | None = None
    pose: Pose | None = None


class Anchor(NamedTuple):
    """What shows of a mark, for its caption to touch."""

    points: list[Point]
    is_box: bool = False


def paint(picture: Image.Image, marks: list[Mark], scale: float, width: int) -> list[Anchor]:
    """The first mark lies on top. All masks lie over all outlines, and skeletons over both."""
    pen, anchors = ImageDraw.Draw(picture), [Anchor([])] * len(marks)
    bottom_up = list(enumerate(marks))[::-1]
    for i, mark in bottom_up:
        # Around a mask or a skeleton, the box is only a thin frame.
        is_frame = mark.mask is not None or mark.pose is not None
        stroke = width if mark.is_bold and not is_frame else (width + 1) // 2
        has_rim = not is_frame and (mark.is_bold or len(marks) <= _MOST_WITH_RIM)
        if mark.box is not None:
            if corners := _clipped_box([side * scale for side in mark.box], picture.size):
                stroke = _thinned(stroke, corners, _FINE if is_frame else _PLAIN)
                _box(pen, corners, mark.colour, stroke, has_rim)
                anchors[i] = Anchor(corners, is_box=True)
        elif rings := [r for ring in mark.rings if (r := _clipped(ring * scale, picture.size))]:
            if mark.is_filled and mark.is_bold:
                _fill(picture, rings, mark.colour)
            for ring in rings:
                _line(pen, [*ring, *ring[:2]], mark.colour, _thinned(stroke, ring), has_rim)
            anchors[i] = Anchor([point for ring in rings for point in ring])
        if mark.is_bold and not is_frame and _is_point(anchors[i].points):
            pen.circle(anchors[i].points[0], width + 1, mark.colour, _RIM)
    for i, mark in bottom_up:
        if mark.mask is not None:
            shown = _mask(picture, mark, *mark.mask, scale, (width + 1) // 2)
            anchors[i] = anchors[i] if anchors[i].points else Anchor(shown)
    for i, mark in bottom_up:
        if mark.pose is not None:
            shown = _skeleton(picture, mark, mark.pose, scale, width)
            anchors[i] = anchors[i] if anchors[i].points else Anchor(shown)
    return anchors


def bounds_of(points: list[Point]) -> tuple[float, float, float, float]:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def _is_point(points: list[Point]) -> bool:
    """Whether an outline would be too small to see, as that of a circle with no radius is."""
    if not points:
        return False
    left, top, right, bottom = bounds_of(points)
    return right - left < 1 and bottom - top < 1


def _thinned(width: int, points: list[Point], parts: int = _PLAIN) -> int:
    """At most one of so many parts of the shape's width plus its height, to leave it hollow."""
    left, top, right, bottom = bounds_of(points)
    return max(min(width, round(right - left + bottom - top) // parts), 1)


def _strokes(colour: str, width: int, has_rim: bool) -> list[tuple[str, int]]:
    """Each colour, and how far it reaches beyond the line. A black rim shows on any background."""
    return [(_RIM, (width + 3) // 4), (colour, 0)][not has_rim :]


def _box(
    pen: ImageDraw.ImageDraw, corners: list[Point], colour: str, width: int, has_rim: bool
) -> None:
    left, top, right, bottom = bounds_of(corners)
    right, bottom = max(right - 1, left), max(bottom - 1, top)  # The last pixels inside.
    for ink, rim in _strokes(colour, width, has_rim):
        box = left - rim, top - rim, right + rim, bottom + rim
        pen.rectangle(box, outline=ink, width=width + 2 * rim)


def _line(
    pen: ImageDraw.ImageDraw, points: list[Point], colour: str, width: int, has_rim: bool
) -> None:
    # Pillow draws slanting lines of even width too thin, and round joints slowly.
    for ink, rim in _strokes(colour, width, has_rim):
        pen.line(points, ink, (width | 1) + 2 * rim, "curve" if width > 5 else None)


def _fill(picture: Image.Image, rings: list[list[Point]], colour: str) -> None:
    """By the even-odd rule, which leaves holes clear."""
    left, top, right, bottom = map(int, bounds_of([point for ring in rings for point in ring]))
    inside = Image.new("1", (right - left + 1, bottom - top + 1))
    for ring in rings:
        one = Image.new("1", inside.size)
        ImageDraw.Draw(one).polygon([(x - left, y - top) for x, y in [*ring, ring[0]]], 1)
        inside = ImageChops.logical_xor(inside, one)
    picture.paste(colour, (left, top), Image.fromarray(np.asarray(inside) * np.uint8(_OPACITY)))


def _mask(
    picture: Image.Image, mark: Mark, masks: Masks, row: int, scale: float, width: int
) -> list[Point]:
    """Tints the mask's crop, with a solid edge. Returns its topmost and other extreme pixels."""
    if not masks.areas[row]:
        return []
    left, top, right, bottom = (round(side * scale) for side in masks.boxes[row].tolist())
    size = max(right - left, 1), max(bottom - top, 1)
    resampling = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.BOX
    crop = Image.fromarray(masks.crop(row) * np.uint8(255)).resize(size, resampling)
    inside = core = np.asarray(crop) > 0
    for _ in range(_thinned(width, [(0, 0), size], _FINE)):  # Binary erosion.
        padded = np.pad(core, 1)
        core = core & padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
    opacity = np.where(core, np.uint8(_OPACITY * mark.is_bold), inside * np.uint8(255))
    picture.paste(mark.colour, (left, top), Image.fromarray(opacity))

    ys, xs = (inside & ~core).nonzero()
    is_shown = (xs + left < picture.width) & (ys + top < picture.height)
    xs, ys = xs[is_shown] + left, ys[is_shown] + top
    extremes = [ys.argmin(), xs.argmin(), xs.argmax(), ys.argmax()] if len(xs) else []
    return [(float(xs[i]), float(ys[i])) for i in extremes]


def _skeleton(
    picture: Image.Image, mark: Mark, pose: Pose, scale: float, width: int
) -> list[Point]:
    """Returns the keypoints that lie in the picture."""
    pen, points = ImageDraw.Draw(picture), [(x * scale, y * scale) for x, y in pose.points]
    if not points:
        return []
    width = _thinned(width if mark.is_bold else 1, points)
    for limb in pose.limbs:
        if ends := _clipped(np.array(limb) * scale, picture.size):
            _line(pen, ends, mark.colour, width - 1, has_rim=False)
    shown = [(x, y) for x, y in points if 0 <= x <= picture.width and 0 <= y <= picture.height]
    for point in shown:
        pen.circle(point, width + 1, mark.colour, _RIM)
    return shown


def _clipped_box(box: list[float], size: tuple[int, int]) -> list[Point]:
    left, top = max(box[0], 0), max(box[1], 0)
    right, bottom = min(box[2], size[0]), min(box[3], size[1])
    if left > right or top > bottom:
        return []
    return [(round(left), round(top)), (round(right), round(bottom))]


def _clipped(ring: Array, size: tuple[int, int]) -> list[Point]:
    """Sutherland-Hodgman clipping to the picture."""
    points = [(x, y) for x, y in ring.tolist()]
    for axis, side, inward in (0, 0, 1), (1, 0, 1), (0, size[0] - 1, -1), (1, size[1] - 1, -1):
        if all((point[axis] - side) * inward >= 0 for point in points):
            continue
        uncut, points = points, []
        for start, end in zip(uncut, [*uncut[1:], uncut[0]], strict=True):
            depth, end_depth = (start[axis] - side) * inward, (end[axis] - side) * inward
            if depth >= 0:
                points.append(start)
            if (depth >= 0) != (end_depth >= 0):
                share = depth / (depth - end_depth)
                along = start[1 - axis] + share * (end[1 - axis] - start[1 - axis])
                points.append((along, side) if axis else (side, along))
    return points
