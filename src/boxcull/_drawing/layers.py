"""What to mark: shapes by label, kept against suppressed, or detections against ground truth."""

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from boxcull._drawing.painting import Mark, Pose
from boxcull._errors import InputError
from boxcull._evaluation.alignment import match_image
from boxcull._inputs.arrays import Array, as_numpy
from boxcull._inputs.ids import nfc
from boxcull._ops.conversion import convert
from boxcull._ops.explanation import Explanation
from boxcull._records.detections import Detections
from boxcull._records.lookup import as_integer
from boxcull._rules import IOU
from boxcull._shapes import FORMATS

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

# COCO's person: nose, then left and right of eye, ear, shoulder, elbow, wrist, hip, knee and ankle.
_COCO_KEYPOINTS = 17
_COCO_SKELETON = [
    *((0, 1), (0, 2), (1, 2), (1, 3), (2, 4), (3, 5), (4, 6)),
    *((5, 6), (5, 7), (6, 8), (7, 9), (8, 10), (5, 11), (6, 12)),
    *((11, 12), (11, 13), (12, 14), (13, 15), (14, 16)),
]
_MIN_CONFIDENCE = 0.3  # Models place the keypoints that they cannot see, but doubt them.

_FROM_ABOVE = "to see them from above, draw boxes[:, {}] as {!r}, in the image's pixels"
_NOT_IN_THE_PLANE = {
    "interval": "they have one axis, and an image has two",
    "xyzxyz": _FROM_ABOVE.format([0, 1, 3, 4], "xyxy"),
    "rotated_3d": _FROM_ABOVE.format([0, 1, 3, 4, 6], "rotated_rad"),
}


class Layer(NamedTuple):
    """Rows of one status. An earlier layer lies on top, and has first choice of room for text."""

    rows: Detections
    colour: str | None = None  # None is each label's own.
    title: str | None = None  # For the legend.
    is_bold: bool = True
    has_captions: bool = True
    overlaps: Array | None = None


class Style(NamedTuple):
    """What `draw` was told about every layer."""

    names: Mapping[Any, str]
    skeleton: Any
    iou_type: str | None
    shows_all_fields: bool  # Boxes, masks and keypoints; or only the shapes of `iou_type`.
    image_hw: tuple[int, int]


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


def against_truth(
    found: Detections, truth: Detections, threshold: float, iou_type: str | None, only_errors: bool
) -> list[Layer]:
    """Both hold one image. A false positive shows its best overlap with an object of its label."""
    m, closest = match_image(found, truth, threshold, iou_type=iou_type)
    errors = [
        Layer(found[m.is_false], _RED, "false positives", overlaps=closest[m.is_false]),
        Layer(truth[m.is_missed], _YELLOW, "missed"),
    ]
    if only_errors:
        return errors
    quiet: dict[str, Any] = {"is_bold": False, "has_captions": False}
    ignored = [
        Layer(found[m.is_ignored], _GREY, "ignored", **quiet),
        Layer(truth[~m.is_object], _PALETTE[4], "ignored regions", **quiet),
    ]
    return [
        Layer(found[m.is_true], _GREEN, "true positives", overlaps=m.overlap[m.is_true]),
        *errors,
        Layer(truth[m.is_object & ~m.is_missed], _WHITE, "objects found", **quiet),
        *(layer for layer in ignored if len(layer.rows)),
    ]


def marks_of(layer: Layer, style: Style) -> list[Mark]:
    """The best score first."""
    record, count = layer.rows, len(layer.rows)
    shapes, box_format = record.shapes(style.iou_type)
    if not count:
        return []
    fields = _fields(shapes, box_format, style)
    for name, kind in ("masks", "mask"), ("keypoints", "pose"):
        if style.shows_all_fields and getattr(record, name) is not None:
            fields |= _fields(getattr(record, name), kind, style)

    labels, scores = (
        [None] * count if column is None else as_numpy("column", column).tolist()
        for column in (record.labels, record.scores)
    )
    labels = list(map(_plain_label, labels))
    colours = {label: layer.colour or _colour_of(label) for label in set(labels)}
    metric = "OKS" if box_format == "pose" else "IoU"

    def mark(row: int) -> Mark:
        label, score, name, figures = labels[row], scores[row], "", []
        if layer.has_captions:
            unnamed = "" if label is None else f"#{label}" if type(label) is int else label
            name = str(style.names.get(as_integer(label), unnamed))
            figures = [] if score is None else [f"{score:.2f}"]
            if layer.overlaps is not None and layer.overlaps[row] > 0:
                figures.append(f"{metric} {layer.overlaps[row]:.2f}")
        own = {field: values[row] for field, values in fields.items()}
        return Mark(colours[label], layer.is_bold, name, figures, **own)

    return [mark(row) for row in sorted(range(count), key=lambda row: -(scores[row] or 0))]


def _plain_label(label: Any) -> Any:
    if isinstance(label, bytes):
        return label.decode(errors="replace")
    return as_integer(label) if isinstance(label, float) else label


def _fields(shapes: Any, name: str, style: Style) -> dict[str, list[Any]]:
    """The fields of `Mark` that show shapes of one box format, each with a value for every row."""
    if name in _NOT_IN_THE_PLANE:
        raise InputError(f"{name!r} shapes cannot be drawn; {_NOT_IN_THE_PLANE[name]}")
    rows = FORMATS[name].read("boxes", shapes)
    if name == "mask":
        _check_size(rows, style.image_hw)
        return {"mask": [(rows, row) for row in range(len(rows))]}
    if name == "pose":
        return {"pose": _poses(rows, style.skeleton)}
    if FORMATS[name].is_axis_aligned:
        return {"box": convert(rows, name, "xyxy").tolist()}
    FORMATS[name].checked_bounds("boxes", rows)
    outlines = FORMATS[name].outlines(rows)
    rings = [outlines.rings(row) for row in range(len(rows))]
    return {"rings": rings, "is_filled": [name == "polygon"] * len(rows)}


def _check_size(masks: Any, image_hw: tuple[int, int]) -> None:
    differs = (masks.image_hw != image_hw).any(axis=1)
    if masks._is_sized and differs.any():
        size = tuple(masks.image_hw[differs.argmax()].tolist())
        raise InputError(
            f"the masks are of {size}, but the image is {image_hw}; resize one, "
            "as Detections.to_image does for a network's output"
        )


def _poses(poses: Any, skeleton: Any) -> list[Pose]:
    keypoints = as_numpy("keypoints", poses.keypoints)
    count = keypoints.shape[1]
    if skeleton is None:
        skeleton = _COCO_SKELETON if count == _COCO_KEYPOINTS else []
    limbs = as_numpy("skeleton", skeleton) if len(skeleton) else np.empty((0, 2), int)
    if limbs.shape[1:] != (2,) or limbs.dtype.kind not in "iu" or (limbs // count != 0).any():
        problem = f"must be pairs of keypoint indices, from 0 to {count - 1}"
        raise InputError(problem, argument="skeleton")

    visible: Any = np.isfinite(keypoints[..., :2]).all(axis=2)
    if keypoints.shape[2] == 3:
        least = _MIN_CONFIDENCE if poses.min_confidence is None else poses.min_confidence
        visible &= keypoints[..., 2] > least
    return [
        Pose(points[seen].tolist(), points[limbs[seen[limbs].all(axis=1)]].tolist())
        for points, seen in zip(keypoints[..., :2], visible, strict=True)
    ]


def _colour_of(label: Any) -> str:
    """The same in every picture and process."""
    number = label if isinstance(label, int) else zlib.crc32(ascii(nfc(label)).encode())
    return _PALETTE[0 if label is None else number % len(_PALETTE)]
