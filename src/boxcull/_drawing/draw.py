"""`draw`."""

import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from PIL import Image

from boxcull._drawing import layers
from boxcull._drawing.captions import add_captions, load_font, with_legend
from boxcull._drawing.images import as_rgb
from boxcull._drawing.painting import Mark, paint
from boxcull._drawing.selection import rows_of_image
from boxcull._errors import InputError, Option
from boxcull._inputs.foreign import wrong_type
from boxcull._inputs.names import NameDict
from boxcull._inputs.options import as_fraction, as_positive, choose
from boxcull._inputs.units import units_differ
from boxcull._io.messages import warn_of_input
from boxcull._records.detections import Detections
from boxcull._records.lookup import as_integer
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
    iou_type: str | None = None,
    only: str | None = None,
    image_id: Any = None,
    names: Mapping[Any, str] | Iterable[str] | None = None,
    skeleton: Any = None,
    captions: bool = True,
    scale: float | None = None,
    font: str | os.PathLike[str] | None = None,
    font_size: float | None = None,
) -> Image.Image:
    """Draw detections on a copy of an image, each in its label's colour.

    The better scores lie on top. A caption that would cover another is moved, or left out.

    Parameters
    ----------
    image : path, Pillow image, array or tensor
        Grey, RGB or RGBA of any depth, with the channels first or last. A file is rotated
        by its EXIF orientation; anything else is taken as its pixels lie.
    detections : Detections or Truth
        Any 2-D shapes in the image's pixels, with their masks and keypoints.
    keep : indices, a boolean mask, or the result of `explain`, optional
        Show these against the rest. With `truth`, evaluate only these.
    truth : Truth or Detections, optional
        Show the true and false positives, with their IoU, and the objects that were missed.
    iou_threshold : float from 0 to 1
        The least overlap of a true positive, as in `evaluate`.
    iou_type : {"bbox", "segm", "keypoints"}, optional
        Draw only the boxes, masks or keypoints, and match those against `truth`. By default all
        are drawn; with `truth`, only the boxes.
    only : {"errors"}, optional
        With `truth`, draw only the false positives and the missed objects.
    image_id : optional
        The image to draw, from records of several: its id, or its file name in the truth.
    names : list of str, or mapping from labels to str, optional
        What to call integer labels. By default, what a `Truth` calls them.
    skeleton : pairs of keypoint indices, optional
        The limbs of a pose. By default COCO's for 17 keypoints, and otherwise none.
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
    if not isinstance(detections, Detections):
        raise wrong_type("detections", "a Detections", detections)
    if not isinstance(truth, Detections | None):
        raise wrong_type("truth", "a Truth or a Detections", truth)
    if only is not None and choose("only", only, {"errors": True}) and truth is None:
        raise InputError(Option("only", only), " needs ", Option("truth"), " to find them")
    iou_threshold = as_fraction("iou_threshold", iou_threshold)

    if truth is None and iou_threshold != 0.5:
        warn_of_input(Option("iou_threshold"), " is ignored without ", Option("truth"))

    original = as_rgb(image)
    image_hw = original.height, original.width
    rows, true_rows = rows_of_image(detections, truth, image_id, image_hw)
    status = None if keep is None else layers.as_status(keep, len(detections))
    if truth is not None:
        found = detections[rows if status is None else rows[status[rows] == "kept"]]
        stack = layers.against_truth(found, truth[true_rows], iou_threshold, iou_type, bool(only))
    elif status is not None:
        stack = layers.by_status(detections, rows, status, keep)
    else:
        stack = [layers.Layer(detections[rows])]

    names = _as_names(names, detections, truth)
    shows_all_fields = iou_type is None and truth is None
    style = layers.Style(names, skeleton, iou_type, shows_all_fields, image_hw)
    marks = [mark for layer in stack for mark in layers.marks_of(layer, style)]
    _check_units(marks, image_hw)
    picture, scale = _scaled(original, scale)
    if font_size is None:
        font_size = _font_size(picture, sum(mark.is_bold for mark in marks))
    elif as_positive("font_size", font_size) > max(picture.size):
        raise InputError(f"is {font_size:g} pixels, larger than the picture", argument="font_size")
    typeface = load_font(math.ceil(font_size), font)

    anchors = paint(picture, marks, scale, max(round(typeface.size / 6), 2))
    if captions:
        add_captions(picture, marks, anchors, typeface)
    legend = {f"{s.title}: {len(s.rows):,}": s.colour for s in stack if s.colour}
    return with_legend(picture, legend, typeface) if legend else picture


def _as_names(names: Any, *records: Detections | None) -> Mapping[Any, str]:
    if isinstance(names, str | os.PathLike):
        raise TypeError(f"names must be a list or a mapping, not {names!r}")
    if names is None:
        listed = [record.categories for record in records if isinstance(record, Truth)]
        names = {
            k: entry["name"] for some in listed for k, entry in some.items() if "name" in entry
        }
    pairs = names.items() if isinstance(names, Mapping) else enumerate(names)
    return NameDict((as_integer(label), name) for label, name in pairs)  # JSON's keys are text.


def _check_units(marks: list[Mark], image_hw: tuple[int, int]) -> None:
    """Normalized shapes would all lie in the first pixel."""
    parts = [part for m in marks for part in (m.box, *m.rings, m.pose and m.pose.points)]
    coordinates = np.concatenate([[], *(part for part in parts if part is not None)], axis=None)
    if units_differ(coordinates, np.array(image_hw)):
        problem = f"must be in pixels, not fractions; use to_image((1, 1), {image_hw}, 'stretch')"
        raise InputError(problem, argument="detections")


def _font_size(picture: Image.Image, boxes: int) -> float:
    """Readable when the whole picture is in view, and down to half that in a busy one."""
    roomy = math.sqrt(picture.width * picture.height) / 34
    return max(roomy * min(max(math.sqrt(8 / max(boxes, 1)), 0.5), 1), _SMALLEST_FONT)


def _scaled(original: Image.Image, scale: float | None) -> tuple[Image.Image, float]:
    if scale is None:
        scale = math.ceil(_ENLARGED / max(original.size)) if max(original.size) < _TINY else 1
    if as_positive("scale", scale) == 1:
        return original, 1
    width, height = (max(round(side * scale), 1) for side in original.size)
    if width * height > _MOST_PIXELS:
        problem = f"is too large: the picture would be {width:,} by {height:,}"
        raise InputError(problem, argument="scale")
    # Enlarged pixels stay square, so that one can see which of them a box takes in.
    resampling = Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.LANCZOS
    return original.resize((width, height), resampling), scale
