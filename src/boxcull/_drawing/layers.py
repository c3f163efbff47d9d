"""What to mark: boxes by label, kept against suppressed, or detections against the ground truth."""

import dataclasses
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from boxcull._drawing.painting import Mark
from boxcull._errors import InputError
from boxcull._evaluation.alignment import align
from boxcull._evaluation.matching import claims, match
from boxcull._inputs.arrays import Array, as_numpy
from boxcull._inputs.ids import nfc
from boxcull._ops.conversion import convert
from boxcull._ops.explanation import Explanation
from boxcull._records.detections import Detections
from boxcull._records.truth import Truth
from boxcull._rules import IOU
from boxcull._shapes import FORMATS

Names = Mapping[Any, str]

# All light, so that they carry black text and stand out from their dark rim.
_PALETTE = (
    *("#ffd740", "#ff80ab", "#82b1ff", "#b2ff59", "#b388ff", "#ff9e40", "#64ffda"),
    *("#ff6e6e", "#ffff8d", "#00e5ff", "#ea80fc", "#4cd964", "#ffffff"),
)
_GREEN, _RED, _PINK, _YELLOW = "#3df5b0", "#ff6a55", "#ff5cf0", "#ffe03d"
_WHITE, _GREY = "#ffffff", "#b0b0b0"
_STATUSES = {
    "kept": ("kept", _GREEN),
    "suppressed": ("suppressed", _PINK),
    "dropped": ("dropped", _PINK),
    "over_cap": ("over the cap", _YELLOW),
    "low_score": ("low score", _GREY),
}
_FEW = 10  # Up to so many boxes, the dropped ones have captions too.


class Layer(NamedTuple):
    """Shapes of one kind. An earlier layer lies on top, and has first choice of room for text."""

    shapes: Detections
    colour: str | None = None  # None is each label's own.
    title: str | None = None  # For the legend.
    is_bold: bool = True
    has_captions: bool = True
    overlaps: Array | None = None


def by_status(detections: Detections, rows: Array, status: Array, keep: Any) -> list[Layer]:
    is_measured = isinstance(keep, Explanation) and keep.settings.metric == IOU
    layers = []
    for reason, (title, colour) in _STATUSES.items():
        some, is_kept = rows[status[rows] == reason], reason == "kept"
        if len(some) or is_kept:
            overlaps = as_numpy("overlap", keep.overlap)[some] if is_measured else None
            has_captions = is_kept or len(rows) <= _FEW
            layers.append(Layer(detections[some], colour, title, is_kept, has_captions, overlaps))
    return layers


def as_status(keep: Any, count: int) -> Array:
    """Each box's, as `explain` words them. Indices alone do not tell why a box was dropped."""
    if isinstance(keep, Explanation):
        if len(keep.reason) != count:
            problem = f"explains {len(keep.reason)} boxes, but there are {count}"
            raise InputError(problem, argument="keep")
        return keep.reason
    rows = as_numpy("keep", keep)
    if rows.dtype == bool and rows.shape == (count,):
        rows = np.flatnonzero(rows)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise TypeError(
            f"keep must be indices, a mask of {count} booleans or the result of explain; "
            "of what soft_nms returns, pass the first"
        )
    if (strays := rows[(rows < 0) | (rows >= count)]).size:
        raise InputError(f"has the index {strays[0]}, but there are {count} boxes", argument="keep")
    status = np.full(count, "dropped")
    status[rows.astype(np.int64)] = "kept"
    return status


def against_truth(detections: Detections, truth: Detections, iou_threshold: float) -> list[Layer]:
    """Both hold one image. A false detection shows its best IoU with an object of its label."""
    found, objects = align(_without_image_ids(detections), _without_image_ids(truth), "count")
    m = match(found, objects, iou_threshold)
    overlaps = m.overlap + claims(found, objects, m.is_false, [0.0]).closest

    quiet: dict[str, Any] = {"is_bold": False, "has_captions": False}
    layers = [
        Layer(detections[m.is_true], _GREEN, "true", overlaps=overlaps[m.is_true]),
        Layer(detections[m.is_false], _RED, "false", overlaps=overlaps[m.is_false]),
        Layer(truth[m.is_missed], _YELLOW, "missed"),
        Layer(truth[~m.is_missed & ~objects.iscrowd], _WHITE, "objects found", **quiet),
    ]
    crowds = [
        Layer(detections[m.is_ignored], _GREY, "in a crowd", **quiet),
        Layer(truth[objects.iscrowd], _PALETTE[4], "crowds", **quiet),
    ]
    return layers + [layer for layer in crowds if len(layer.shapes)]


def marks_of(layer: Layer, names: Names) -> list[Mark]:
    """The best score first."""
    shapes, count = layer.shapes, len(layer.shapes)
    if shapes.box_format in ("interval", "xyzxyz"):
        raise ValueError(f"only plane shapes can be drawn, not {shapes.box_format!r}")
    boxes = as_numpy("boxes", shapes.boxes)
    masks = boxes if shapes.box_format == "mask" else [None] * count
    is_axis_aligned = FORMATS[shapes.box_format].is_axis_aligned or shapes.box_format == "mask"
    outlines = convert(boxes, shapes.box_format, "xyxy" if is_axis_aligned else "quad").tolist()
    labels, scores = (
        [None] * count if column is None else as_numpy("column", column).tolist()
        for column in (shapes.labels, shapes.scores)
    )
    labels = [int(v) if isinstance(v, float) and v.is_integer() else v for v in labels]
    colours = {label: layer.colour or _colour_of(label) for label in set(labels)}

    def mark(row: int) -> Mark:
        label, score, name, figures = labels[row], scores[row], "", []
        if layer.has_captions:
            unnamed = "" if label is None else f"#{label}" if isinstance(label, int) else label
            name = str(names.get(label, unnamed))
            figures = [] if score is None else [f"{score:.2f}"]
            if layer.overlaps is not None and layer.overlaps[row] > 0:
                figures.append(f"IoU {layer.overlaps[row]:.2f}")
        text = name, ", ".join(figures)
        return Mark(outlines[row], masks[row], colours[label], layer.is_bold, *text)

    return [mark(row) for row in sorted(range(count), key=lambda row: -(scores[row] or 0))]


def _without_image_ids(record: Detections) -> Detections:
    listing: dict[str, Any] = {"images": None} if isinstance(record, Truth) else {}
    return dataclasses.replace(record, image_ids=None, **listing)


def _colour_of(label: Any) -> str:
    """The same in every picture and process."""
    number = label if isinstance(label, int) else zlib.crc32(ascii(nfc(label)).encode())
    return _PALETTE[0 if label is None else number % len(_PALETTE)]
