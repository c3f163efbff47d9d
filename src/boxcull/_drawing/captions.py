"""Captions that keep inside the picture and off each other, and the legend."""

import math
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from boxcull._drawing.painting import Mark, Point, bounds_of
from boxcull._errors import InputError
from boxcull._inputs.arrays import Array

Font = ImageFont.FreeTypeFont

_MOST_COVERED = 0.2  # The share of the picture that captions may hide.
_MOST_TRIED = 1000
_ALWAYS_WRITTEN = 8  # So many captions may hide a small box, if they have nowhere else to go.
_LONGEST_NAME = 60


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
    picture: Image.Image, marks: list[Mark], outlines: list[list[Point]], font: Font
) -> None:
    """In the order given. One that would hide another, or in a busy picture a box, is left out."""
    pen, margin, height = ImageDraw.Draw(picture), font.size / 4, math.ceil(font.size * 1.25)
    written, small_boxes = (_Occupancy(picture, max(height // 12, 1)) for _ in range(2))
    wanted = [(m, o) for m, o in zip(marks, outlines, strict=True) if o and (m.name or m.figures)]
    del wanted[_MOST_TRIED:]
    for _, corners in wanted:
        left, top, right, bottom = bounds_of(corners)
        if min(right - left, bottom - top) < 3 * height:
            small_boxes.under(left, top, right, bottom)[:] = True

    room = _MOST_COVERED * picture.width * picture.height
    for rank, (mark, corners) in enumerate(wanted):
        text = _fitted(mark, font, picture.width - 2 * margin)
        if not text:
            continue
        width = math.ceil(font.getlength(text) + 2 * margin)
        places = (_within(picture, *at, width, height) for at in _places(corners, width, height))
        free = [box for box in places if not written.under(*box).any()]
        clear = [box for box in free if small_boxes.under(*box).mean() < 0.1]
        if choices := clear or (free if rank < _ALWAYS_WRITTEN else []):
            left, top, right, bottom = choices[0]
            written.under(*choices[0])[:] = True
            pen.rectangle((left, top, right - 1, bottom - 1), mark.colour)
            pen.text((left + margin, top + height / 2), text, "black", font, "lm")
            if (room := room - width * height) < 0:
                return


def with_legend(picture: Image.Image, entries: dict[str, str], font: Font) -> Image.Image:
    """With a strip below it, in which each text stands beside its colour."""
    size = font.size
    places: list[Point] = []
    x, y = size / 2, picture.height + size
    for text in entries:
        width = 1.3 * size + font.getlength(text)
        if places and x + width > picture.width:
            x, y = size / 2, y + 1.5 * size
        places.append((x, y))
        x += width + size
    framed = Image.new("RGB", (picture.width, round(y + size)), "#202020")
    framed.paste(picture)
    pen = ImageDraw.Draw(framed)
    for (x, y), (text, colour) in zip(places, entries.items(), strict=True):
        pen.rectangle((x, y - 0.4 * size, x + 0.8 * size, y + 0.4 * size), colour)
        pen.text((x + 1.3 * size, y), text, "white", font, "lm")
    return framed


def _fitted(mark: Mark, font: Font, width: float) -> str:
    """One line, with the name cut short until it fits."""
    name = unicodedata.normalize("NFC", mark.name[: 2 * _LONGEST_NAME])
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    for length in range(min(len(name), _LONGEST_NAME), 0, -1):
        text = f"{name[:length]}{'…' * (length < len(name))} {mark.figures}".strip()
        if font.getlength(text) <= width:
            return text
    return mark.figures


def _within(picture: Image.Image, x: float, y: float, width: int, height: int) -> tuple[int, ...]:
    left = max(min(round(x), picture.width - width), 0)
    top = max(min(round(y), picture.height - height), 0)
    return left, top, left + width, top + height


def _places(corners: list[Point], width: int, height: int) -> Iterator[Point]:
    """Top left corners for a caption that touches the outline, the usual one first."""
    left, top, right, bottom = bounds_of(corners)
    if len(corners) > 2:
        for x, y in sorted(corners, key=lambda corner: corner[::-1]):
            y -= height * (y < (top + bottom) / 2)
            yield from [(x, y), (x - width, y)]
        return
    for y in top - height, top, bottom, bottom - height:
        yield from [(left, y), (right - width, y)]
