"""Outlines and masks on an image."""

from typing import NamedTuple

from PIL import Image, ImageDraw

from boxcull._inputs.arrays import Array

Point = tuple[float, float]

_RIM = "#101010"
_MOST_WITH_RIM = 20  # Among more, the rims of thin lines would hide the picture.
_MASK_OPACITY = 110  # Of 255.


class Mark(NamedTuple):
    outline: list[float]  # An xyxy box, or four corners.
    mask: Array | None
    colour: str
    is_bold: bool
    name: str
    figures: str


def paint(picture: Image.Image, marks: list[Mark], scale: float, width: int) -> list[list[Point]]:
    """Paint the first mark topmost. Returns the corners of what shows of each, if anything does."""
    pen, shown = ImageDraw.Draw(picture), []
    for mark in marks[::-1]:
        if mark.mask is not None:
            _tint(picture, mark, scale)
    for mark in marks[::-1]:
        numbers = [value * scale for value in mark.outline]
        corners = (_box_within if len(numbers) == 4 else _polygon_within)(numbers, picture.size)
        shown.append(corners)
        if corners:
            has_rim = mark.is_bold or len(marks) <= _MOST_WITH_RIM
            _outline(pen, mark, corners, width if mark.is_bold else (width + 1) // 2, has_rim)
    return shown[::-1]


def bounds_of(corners: list[Point]) -> tuple[float, float, float, float]:
    xs, ys = zip(*corners, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def _outline(
    pen: ImageDraw.ImageDraw, mark: Mark, corners: list[Point], width: int, has_rim: bool
) -> None:
    """No thicker than leaves a small box hollow. A black rim shows on any background."""
    left, top, right, bottom = bounds_of(corners)
    width = max(min(width, round(right - left + bottom - top) // 16), 1)
    right, bottom = max(right - 1, left), max(bottom - 1, top)  # The last pixels inside.
    strokes = [(_RIM, (width + 3) // 4), (mark.colour, 0)]
    for colour, rim in strokes if has_rim else strokes[1:]:
        if len(mark.outline) == 4:
            box = left - rim, top - rim, right + rim, bottom + rim
            pen.rectangle(box, outline=colour, width=width + 2 * rim)
        else:  # Pillow draws slanting lines of even width too thin, and round joints slowly.
            joint = "curve" if width > 5 else None
            pen.line([*corners, *corners[:2]], colour, (width | 1) + 2 * rim, joint)


def _box_within(box: list[float], size: tuple[int, int]) -> list[Point]:
    left, top = max(box[0], 0), max(box[1], 0)
    right, bottom = min(box[2], size[0]), min(box[3], size[1])
    if left > right or top > bottom:
        return []
    return [(round(left), round(top)), (round(right), round(bottom))]


def _polygon_within(numbers: list[float], size: tuple[int, int]) -> list[Point]:
    """Sutherland-Hodgman clipping to the picture."""
    corners = list(zip(numbers[::2], numbers[1::2], strict=True))
    for axis, side, inward in (0, 0, 1), (1, 0, 1), (0, size[0] - 1, -1), (1, size[1] - 1, -1):
        if all((corner[axis] - side) * inward >= 0 for corner in corners):
            continue
        uncut, corners = corners, []
        for start, end in zip(uncut, [*uncut[1:], uncut[0]], strict=True):
            depth, end_depth = (start[axis] - side) * inward, (end[axis] - side) * inward
            if depth >= 0:
                corners.append(start)
            if (depth >= 0) != (end_depth >= 0):
                share = depth / (depth - end_depth)
                along = start[1 - axis] + share * (end[1 - axis] - start[1 - axis])
                corners.append((along, side) if axis else (side, along))
    return corners


def _tint(picture: Image.Image, mark: Mark, scale: float) -> None:
    assert mark.mask is not None
    x1, y1, x2, y2 = map(int, mark.outline)
    left, top, right, bottom = (round(value * scale) for value in mark.outline)
    if right > left and bottom > top:
        stencil = Image.fromarray((mark.mask[y1:y2, x1:x2] != 0).astype("uint8") * _MASK_OPACITY)
        stencil = stencil.resize((right - left, bottom - top), Image.Resampling.NEAREST)
        picture.paste(mark.colour, (left, top), stencil)
