"""`draw`."""

import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

from PIL import Image

from boxcull._drawing import views
from boxcull._drawing.captions import add_captions, load_font, with_legend
from boxcull._drawing.choosing import rows_of_image
from boxcull._drawing.images import as_photo
from boxcull._drawing.painting import paint
from boxcull._inputs.options import as_fraction, as_positive
from boxcull._records.detections import Detections
from boxcull._records.truth import Truth

_TINY, _ENLARGED = 200, 400  # Longer sides, in pixels.
_SMALLEST_FONT = 10
_MOST_PIXELS = 1 << 30


def draw(
    image: Any,
    detections: Detections,
    *,
    keep: Any = None,
    truth: Detections | None = None,
    iou_threshold: float = 0.5,
    image_id: Any = None,
    names: Mapping[Any, str] | Iterable[str] | None = None,
    captions: bool = True,
    scale: float | None = None,
    font: str | os.PathLike[str] | None = None,
    font_size: float | None = None,
) -> Image.Image:
    """Draw boxes on a copy of an image, each in its label's colour.

    The better scores lie on top. A caption that would cover another is moved, or left out.

    Parameters
    ----------
    image : path, Pillow image, array or tensor
        Grey, RGB or RGBA of any depth, with the channels first or last. A file is turned upright
        by its EXIF orientation; anything else is taken as its pixels lie.
    detections : Detections or Truth
        Axis-aligned or rotated boxes, quads or masks, in the image's pixels.
    keep : indices, a boolean mask, or the result of `explain`, optional
        Show these against the rest. With `truth`, judge only these.
    truth : Truth or Detections of axis-aligned boxes, optional
        Show which detections are true and false, with their IoU, and which objects were missed.
    iou_threshold : float from 0 to 1
        The least overlap of a true detection, as in `evaluate`.
    image_id : optional
        The image to draw, from records of several: its id, or its file name in the truth.
    names : list of str, or mapping from labels to str, optional
        What to call integer labels. By default, what a `Truth` calls them.
    captions : bool
    scale : float, optional
        How much to enlarge the image. By default 1, but one under 200 pixels grows to 400 or more.
    font, font_size : the path of a font and its size in pixels, optional
        By default DejaVu Sans, at a size that follows the picture's. Lines follow the font.

    Returns
    -------
    PIL.Image.Image
        RGB. With `keep` or `truth`, a legend is added below.

    Examples
    --------
    >>> found = Detections([[20, 30, 150, 120], [25, 30, 155, 125]], [0.9, 0.8], ["cat", "cat"])
    >>> draw(Image.new("L", (320, 240)), found).size
    (320, 240)
    """
    if not (isinstance(detections, Detections) and isinstance(truth, Detections | None)):
        name = "truth" if isinstance(detections, Detections) else "detections"
        raise TypeError(f"{name} must be a Detections, as in Detections(boxes, scores, labels)")
    layers = _layers(detections, keep, truth, as_fraction("iou_threshold", iou_threshold), image_id)
    called = _as_names(names, detections, truth)
    marks = [mark for layer in layers for mark in views.marks_of(layer, called)]

    photo = as_photo(image)
    if detections.box_format == "mask" and marks and detections.boxes.shape[:0:-1] != photo.size:
        raise ValueError(
            f"detections has masks of {tuple(detections.boxes.shape[1:])}, but the image is "
            f"{photo.size[::-1]}; resize one"
        )
    picture, scale = _scaled(photo, scale)
    if font_size is None:
        font_size = _font_size(picture, sum(mark.is_bold for mark in marks))
    elif as_positive("font_size", font_size) > max(picture.size):
        raise ValueError(f"font_size is {font_size:g} pixels, which is larger than the picture")
    letters = load_font(math.ceil(font_size), font)

    outlines = paint(picture, marks, scale, max(round(letters.size / 6), 2))
    if captions:
        add_captions(picture, marks, outlines, letters)
    legend = {f"{s.title}: {len(s.shapes):,}": s.colour for s in layers if s.colour}
    return with_legend(picture, legend, letters) if legend else picture


def _layers(
    detections: Detections, keep: Any, truth: Detections | None, threshold: float, image_id: Any
) -> list[views.Layer]:
    rows, true_rows = rows_of_image(detections, truth, image_id)
    if keep is not None:
        fates = views.as_fates(keep, len(detections))
        if truth is None:
            return views.by_fate(detections, rows, fates, keep)
        rows = rows[fates[rows] == "kept"]
    if truth is None:
        return [views.Layer(detections[rows])]
    return views.against_truth(detections[rows], truth[true_rows], threshold)


def _as_names(names: Any, *records: Detections | None) -> views.Names:
    if isinstance(names, str | os.PathLike):
        raise TypeError(f"names must be a list or a mapping, not {names!r}")
    if names is not None:
        return names if isinstance(names, Mapping) else dict(enumerate(names))
    listed = [record.categories for record in records if isinstance(record, Truth)]
    return {k: entry["name"] for some in listed for k, entry in some.items() if "name" in entry}


def _font_size(picture: Image.Image, boxes: int) -> float:
    """Readable when the whole picture is in view, and down to half that in a busy one."""
    roomy = math.sqrt(picture.width * picture.height) / 34
    return max(roomy * min(max(math.sqrt(8 / max(boxes, 1)), 0.5), 1), _SMALLEST_FONT)


def _scaled(photo: Image.Image, scale: float | None) -> tuple[Image.Image, float]:
    if scale is None:
        scale = math.ceil(_ENLARGED / max(photo.size)) if max(photo.size) < _TINY else 1
    if as_positive("scale", scale) == 1:
        return photo, 1
    width, height = (max(round(side * scale), 1) for side in photo.size)
    if width * height > _MOST_PIXELS:
        raise ValueError(f"scale is too large: the picture would be {width:,} by {height:,}")
    # Enlarged pixels stay square, so that one can see which of them a box takes in.
    resampling = Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.LANCZOS
    return photo.resize((width, height), resampling), scale
