"""Captions that stay on their shapes, inside the picture and off each other; and the legend."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from boxcull._drawing.painting import Anchor, Mark, Point, bounds_of
from boxcull._errors import InputError
from boxcull._inputs.arrays import Array
from boxcull._inputs.ids import nfc

Font = ImageFont.FreeTypeFont

_MOST_COVERED = 0.2  # The share of the picture that captions may hide.
_MOST_TRIED = 1000
_ALWAYS_WRITTEN = 8  # So many captions may hide a small box, if they have nowhere else to go.
_LONGEST_NAME = 60
_MOST_STEPS_DOWN = 4


def load_font(size: int, path: str | os.PathLike[str] | None = None) -> Font:
    """By default DejaVu Sans, which has the accents and alphabets that Pillow's own font lacks."""
    path = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf") if path is None else path
    try:
        return ImageFont.truetype(path, size)
    except OSError as error:
        problem = f"must be a TrueType or OpenType file, not {str(path)!r}"
        raise InputError(problem, argument="font") from error


class _Occupancy:
    """An occupancy grid over a picture, of square cells."""

    def __init__(self, picture: Image.Image, cell: int) -> None:
        self._cell = cell
        self._cells = np.zeros((picture.height // cell + 1, picture.width // cell + 1), bool)

    def under(self, *box: float) -> Array:
        left, top, right, bottom = (int(side) // self._cell for side in box)
        return self._cells[top:bottom, left:right]


def add_captions(
    picture: Image.Image, marks: list[Mark], anchors: list[Anchor], font: Font
) -> None:
    """In the order given. One that would hide another, or in a busy picture a box, is left out."""
    pen, margin, leading = ImageDraw.Draw(picture), font.size / 4, math.ceil(font.size * 1.25)
    written, small_boxes = (_Occupancy(picture, max(leading // 12, 1)) for _ in range(2))
    wanted = [(m, a) for m, a in zip(marks, anchors, strict=True) if a.points]
    wanted = [(mark, anchor) for mark, anchor in wanted if mark.name or mark.figures]
    for _, anchor in wanted:
        left, top, right, bottom = bounds_of(anchor.points)
        if min(right - left, bottom - top) < 3 * leading:
            small_boxes.under(left, top, right, bottom)[:] = True

    room = _MOST_COVERED * picture.width * picture.height
    for rank, (mark, anchor) in enumerate(wanted[:_MOST_TRIED]):
        free = []
        for lines in _wordings(mark, anchor, font, picture.width - 2 * margin):
            size = math.ceil(max(map(font.getlength, lines)) + 2 * margin), leading * len(lines)
            places = (_within(picture, *at, *size) for at in _places(anchor, *size, leading))
            free += [(lines, box) for box in places if not written.under(*box).any()]
        clear = [(lines, box) for lines, box in free if small_boxes.under(*box).mean() < 0.1]
        if choices := clear or (free if rank < _ALWAYS_WRITTEN else []):
            lines, (left, top, right, bottom) = choices[0]
            written.under(left, top, right, bottom)[:] = True
            pen.rectangle((left, top, right - 1, bottom - 1), mark.colour)
            for i, line in enumerate(lines):
                pen.text((left + margin, top + (i + 0.5) * leading), line, "black", font, "lm")
            if (room := room - (right - left) * (bottom - top)) < 0:
                return


def with_legend(picture: Image.Image, entries: dict[str, str], font: Font) -> Image.Image:
    """With a strip below it, in which each text stands beside its colour."""
    size = font.size
    places: list[Point] = []
    x, y = size / 2, picture.height + size
    widths = [1.3 * size + font.getlength(text) for text in entries]
    across = max(picture.width, math.ceil(max(widths) + size))
    for width in widths:
        if x + width > across:
            x, y = size / 2, y + 1.5 * size
        places.append((x, y))
        x += width + size
    framed = Image.new("RGB", (across, round(y + size)), "#202020")
    framed.paste(picture)
    pen = ImageDraw.Draw(framed)
    for (x, y), (text, colour) in zip(places, entries.items(), strict=True):
        pen.rectangle((x, y - 0.4 * size, x + 0.8 * size, y + 0.4 * size), colour)
        pen.text((x + 1.3 * size, y), text, "white", font, "lm")
    return framed


def _wordings(mark: Mark, anchor: Anchor, font: Font, widest: float) -> list[list[str]]:
    """The lines that a caption may have, the fullest first. It wraps if wider than its shape."""
    whole = _fitted(mark.name, ", ".join(mark.figures), font, widest)
    left, _, right, _ = bounds_of(anchor.points)
    if len(mark.figures) < 2 or font.getlength(whole) <= right - left:
        return [[whole]] if whole else []
    first = _fitted(mark.name, mark.figures[0], font, widest)
    return [[first, *mark.figures[1:]], [first]]


def _fitted(name: str, figures: str, font: Font, width: float) -> str:
    """One line, with the name cut short until it fits."""
    name = "".join(c if c.isprintable() else " " for c in nfc(name[: 2 * _LONGEST_NAME]))
    for length in range(min(len(name), _LONGEST_NAME), 0, -1):
        text = f"{name[:length]}{'…' * (length < len(name))} {figures}".strip()
        if font.getlength(text) <= width:
            return text
    return figures


def _within(picture: Image.Image, x: float, y: float, width: int, height: int) -> tuple[int, ...]:
    left = max(min(round(x), picture.width - width), 0)
    top = max(min(round(y), picture.height - height), 0)
    return left, top, left + width, top + height


def _places(anchor: Anchor, width: int, height: int, leading: int) -> Iterator[Point]:
    """Top left corners for a caption, the usual one first.

    It is never below or beside its box, where it would read as a neighbour's.
    """
    if anchor.is_box:
        left, top, _, bottom = bounds_of(anchor.points)
        yield left, top - height
        inside = range(int(top), int(bottom) - height + 1, leading)
        yield from ((left, y) for y in inside[:_MOST_STEPS_DOWN])
    else:
        x, y = min(anchor.points, key=lambda point: point[::-1])
        yield from [(x - width / 2, y - height), (x, y - height), (x - width / 2, y)]
