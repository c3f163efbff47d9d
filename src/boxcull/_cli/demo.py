"""The shipped sample, and its survivors as a table and a picture."""

from pathlib import Path

from PIL import Image, ImageDraw
from rich.table import Table

import boxcull
from boxcull._drawing.captions import load_font
from boxcull._inputs.arrays import Array
from boxcull._records.detections import Detections

PHOTO = Path(__file__).parent / "sample" / "coffee.jpg"

_HEADING_HEIGHT = 36
_GAP = 8


def load() -> Detections:
    return boxcull.read(PHOTO.with_suffix(".csv"))


def table(found: Detections, keep: Array) -> Table:
    shown = Table("label", title=f"{len(keep)} of {len(found)} boxes survive")
    for heading in "score", "x1", "y1", "x2", "y2":
        shown.add_column(heading, justify="right")
    assert found.labels is not None
    assert found.scores is not None
    for row in keep:
        corners = (f"{value:.1f}" for value in found.boxes[row])
        shown.add_row(found.labels[row], f"{found.scores[row]:.3f}", *corners)
    return shown


def before_and_after(found: Detections, keep: Array) -> Image.Image:
    return side_by_side(
        {
            f"Before: {len(found)} boxes": boxcull.draw(PHOTO, found, captions=False),
            f"After: {len(keep)} boxes": boxcull.draw(PHOTO, found[keep], font_size=16),
        }
    )


def side_by_side(panels: dict[str, Image.Image]) -> Image.Image:
    """Pictures of one size, each under its heading."""
    width, height = next(iter(panels.values())).size
    size = len(panels) * (width + _GAP) - _GAP, height + _HEADING_HEIGHT
    picture = Image.new("RGB", size, "white")
    for place, (heading, panel) in enumerate(panels.items()):
        left = place * (width + _GAP)
        picture.paste(panel, (left, _HEADING_HEIGHT))
        ImageDraw.Draw(picture).text((left + 4, 6), heading, "black", load_font(19))
    return picture
