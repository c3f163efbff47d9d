"""The shipped sample, and its survivors as a table and a picture."""

import csv
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont
from rich.table import Table

_SAMPLE = files("boxcull._cli") / "sample"
_CORNERS = ("x1", "y1", "x2", "y2")
_COLOURS = ("#00e5ff", "#b2ff59", "#ffd740", "#ff80ab", "#b388ff", "#ffffff", "#64ffda")
_HEADING_HEIGHT = 36
_GAP = 8


class Sample(NamedTuple):
    boxes: list[list[float]]
    scores: list[float]
    labels: list[str]


def load() -> Sample:
    rows = list(csv.DictReader((_SAMPLE / "coffee.csv").read_text("utf-8").splitlines()))
    return Sample(
        [[float(row[corner]) for corner in _CORNERS] for row in rows],
        [float(row["score"]) for row in rows],
        [row["label"] for row in rows],
    )


def table(found: Sample, keep: Sequence[int]) -> Table:
    shown = Table("label", title=f"{len(keep)} of {len(found.boxes)} boxes survive")
    for heading in ("score", *_CORNERS):
        shown.add_column(heading, justify="right")
    for row in keep:
        corners = (f"{value:.1f}" for value in found.boxes[row])
        shown.add_row(found.labels[row], f"{found.scores[row]:.3f}", *corners)
    return shown


def before_and_after(found: Sample, keep: Sequence[int]) -> Image.Image:
    with (_SAMPLE / "coffee.jpg").open("rb") as file:
        photo = Image.open(file).convert("RGB")
    panels = {
        "Before": (range(len(found.boxes)), False),
        "After": (keep, True),
    }
    picture = Image.new("RGB", (2 * photo.width + _GAP, photo.height + _HEADING_HEIGHT), "white")
    for place, (title, (rows, named)) in enumerate(panels.items()):
        left = place * (photo.width + _GAP)
        picture.paste(_with_boxes(photo, found, rows, named=named), (left, _HEADING_HEIGHT))
        heading = f"{title}: {len(rows)} boxes"
        ImageDraw.Draw(picture).text((left + 4, 6), heading, "black", ImageFont.load_default(20))
    return picture


def _with_boxes(
    photo: Image.Image, found: Sample, rows: Sequence[int], *, named: bool
) -> Image.Image:
    panel = photo.copy()
    pen, font = ImageDraw.Draw(panel), ImageFont.load_default(16)
    names = sorted(set(found.labels))
    for row in reversed(rows):
        x1, y1, x2, y2 = found.boxes[row]
        corner = (max(x1, 0), max(y1, 0))
        colour = _COLOURS[names.index(found.labels[row]) % len(_COLOURS)]
        far_corner = (min(x2, photo.width - 1), min(y2, photo.height - 1))
        pen.rectangle((corner, far_corner), outline=colour, width=3 if named else 1)
        if named:
            text = f" {found.labels[row]} {found.scores[row]:.2f} "
            right = pen.textbbox(corner, text, font)[2]
            pen.rectangle((corner, (right, corner[1] + 20)), fill=colour)
            pen.text(corner, text, "black", font)
    return panel
