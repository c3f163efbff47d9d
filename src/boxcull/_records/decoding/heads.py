"""The tables of layouts and tasks, and the ways in which an output of some shape can be read."""

import functools
import math
from typing import NamedTuple

import numpy as np

from boxcull._records.decoding.grids import cell_counts, is_anchor_count, square_input, yolox_cells
from boxcull._records.letterbox import Size

# What a row's first four channels are.
CENTRES, CORNERS, GRID_OFFSETS = range(3)
# What follows them: class scores; objectness and class scores; or one score and a class index.
CLASS_SCORES, OBJECTNESS, CLASS_INDEX = range(3)

COCO_KEYPOINTS = 17, 3
USUAL_COEFFICIENTS = 32
_NO_CELLS = np.empty((0, 3), np.float32)


class Task(NamedTuple):
    box_format: str
    metric: str  # The overlap that users' thresholds were chosen for.
    extras: str  # What ends each row.


TASKS = {
    "detect": Task("xyxy", "iou", ""),
    "obb": Task("rotated_rad", "probiou", " + 1 angle"),
    "pose": Task("xyxy", "iou", " + keypoints"),
    "segment": Task("xyxy", "iou", " + mask coefficients"),
}


class Layout(NamedTuple):
    """A family of model heads. Decoding, the checks and their hints all follow from this record."""

    versions: tuple[int, ...]  # Of YOLO, for a caller who names the model.
    models: str
    boxes: int
    scoring: int
    tasks: tuple[str, ...] = (*TASKS,)
    channels_first: bool = False  # Such heads are also exported transposed.
    resize: str = "center"
    checks_grid: bool = False  # Whether it has exactly one anchor for each cell of the input.

    @property
    def first_class(self) -> int:
        return 4 if self.scoring == CLASS_SCORES else 5

    def shape(self, task: str) -> str:
        anchors, channels = "anchors", f"{self.first_class} + classes"
        if self.scoring == CLASS_INDEX:
            anchors, channels = "rows", "6"
        channels += TASKS[task].extras
        axes = (channels, anchors) if self.channels_first else (anchors, channels)
        return f"(batch, {', '.join(axes)})"


_YOLOX = Layout(
    (), "YOLOX", GRID_OFFSETS, OBJECTNESS, ("detect",), resize="top_left", checks_grid=True
)
LAYOUTS = {
    "v8": Layout((8, 9, 11, 12), "YOLOv8, v9, 11, 12", CENTRES, CLASS_SCORES, channels_first=True),
    "end2end": Layout((10, 26), "YOLOv10, 26", CORNERS, CLASS_INDEX),
    "yolox": _YOLOX,
    "yolox_decoded": _YOLOX._replace(boxes=CENTRES),
    "v5": Layout((5, 6, 7), "YOLOv5, v6, v7", CENTRES, OBJECTNESS, ("detect", "pose", "segment")),
}


def layouts_with(field: str, value: int) -> tuple[str, ...]:
    return tuple(name for name, layout in LAYOUTS.items() if getattr(layout, field) == value)


class Claim(NamedTuple):
    """What the caller says about an output, under the names of the arguments."""

    layout: str
    task: str
    normalized: bool
    num_classes: int | None
    keypoint_shape: tuple[int, int] | None
    input_hw: Size | None


class Head:
    """One reading of an output: which axis is which, and what each channel holds.

    Readings are cached, so all that follows from one is worked out here.
    """

    def __init__(
        self,
        claim: Claim,
        channels_first: bool,
        shape: tuple[int, int],
        extras: int,
        keypoint_shape: tuple[int, int] | None,
        input_hw: Size | None,
    ) -> None:
        layout = LAYOUTS[claim.layout]
        self.channels_first = channels_first
        self.channels, self.anchors = shape if channels_first else shape[::-1]
        self.input_hw = input_hw  # As given or, where decoding needs it, as the shapes imply.

        self.is_rotated = claim.task == "obb"
        self.boxes = CENTRES if self.is_rotated else layout.boxes
        height, width = input_hw if claim.normalized and input_hw else (1, 1)
        self.unit = float(width), float(height)  # The input's pixels in one unit of x and of y.
        self.cells = _NO_CELLS
        if input_hw and self.boxes == GRID_OFFSETS:
            self.cells = yolox_cells(input_hw, self.anchors)

        self.scoring = layout.scoring
        self.extras, self.first_extra = extras, self.channels - extras
        is_indexed = self.scoring == CLASS_INDEX
        self.classes = None if is_indexed else self.first_extra - layout.first_class
        # No score is greater than the greatest of channels 4 to this.
        self.last_deciding = self.first_extra - 1 if self.scoring == CLASS_SCORES else 4
        self.keypoint_shape = keypoint_shape
        self.per_keypoint = keypoint_shape[1] if keypoint_shape else 0


@functools.lru_cache(maxsize=256)
def readings(
    claim: Claim, shape: tuple[int, int], prototypes: tuple[int, int, int] | None
) -> tuple[Head, ...] | str:
    """The readings that suit the shapes, likeliest first, or else why there are none.

    `shape` is that of one image's head, and `prototypes` their (count, height, width).
    """
    layout, heads = LAYOUTS[claim.layout], []
    for channels_first in _orientations(layout, *shape, claim.input_hw):
        channels, anchors = shape if channels_first else shape[::-1]
        input_hw = claim.input_hw or _implied_input(layout, anchors, prototypes)
        if layout.checks_grid and input_hw and anchors not in cell_counts(input_hw):
            return "at that input_hw" if claim.input_hw else "with a square input; pass input_hw"
        after_box = channels - layout.first_class
        for extras, keypoint_shape in _endings(claim, after_box, prototypes):
            classes = after_box - extras
            if classes == 1 if layout.scoring == CLASS_INDEX else _is_allowed(claim, classes):
                heads.append(Head(claim, channels_first, shape, extras, keypoint_shape, input_hw))
    if heads:
        return tuple(heads)
    given = {"num_classes": claim.num_classes, "keypoint_shape": claim.keypoint_shape}
    return " and ".join(f"with {name}={value}" for name, value in given.items() if value)


def _is_allowed(claim: Claim, classes: int) -> bool:
    return classes > 0 and claim.num_classes in (None, classes)


def _orientations(
    layout: Layout, first: int, second: int, input_hw: Size | None
) -> tuple[bool, ...]:
    """Whether the channels may come first, likeliest first.

    The longer axis is usually the anchors. Where both could be, a pyramid's count decides.
    """
    if not layout.channels_first:
        return () if second > max(first, 256) and is_anchor_count(second) else (False,)
    if first <= second:  # A small input may have fewer anchors than the model has classes.
        return (True, False) if input_hw and first in cell_counts(input_hw) else (True,)
    if first <= 256:
        return (False, True) if first > 100 and is_anchor_count(first) else (True, False)
    if is_anchor_count(first) != (second > 256 and is_anchor_count(second)):
        return (not is_anchor_count(first),)
    return False, True


def _endings(
    claim: Claim, after_box: int, prototypes: tuple[int, int, int] | None
) -> list[tuple[int, tuple[int, int] | None]]:
    """How many channels may follow the classes, and their shape if they are keypoints."""
    if claim.task == "segment":
        return [(prototypes[0] if prototypes else USUAL_COEFFICIENTS, None)]
    if claim.task != "pose":
        return [(int(claim.task == "obb"), None)]
    shapes = [claim.keypoint_shape] if claim.keypoint_shape else []
    if not shapes:
        is_indexed = LAYOUTS[claim.layout].scoring == CLASS_INDEX
        rest = after_box - (1 if is_indexed else claim.num_classes or 1)
        shapes = keypoint_shapes(rest)
        if not claim.normalized:
            shapes += [COCO_KEYPOINTS] * (COCO_KEYPOINTS not in shapes)
        elif len(shapes) > 1 or not (is_indexed or claim.num_classes or COCO_KEYPOINTS in shapes):
            return []  # Values from 0 to 1 cannot tell a coordinate from a score.
    return [(math.prod(shape), shape) for shape in shapes]


def keypoint_shapes(channels: int) -> list[tuple[int, int]]:
    return [(channels // each, each) for each in (3, 2) if channels > 0 and channels % each == 0]


def _implied_input(
    layout: Layout, anchors: int, prototypes: tuple[int, int, int] | None
) -> Size | None:
    if prototypes:
        sizes = [(prototypes[1] * stride, prototypes[2] * stride) for stride in (4, 2, 8)]
        fitting = (s for s in sizes for cells in cell_counts(s) if anchors in (cells, 3 * cells))
        return next(fitting, sizes[0])
    return square_input(anchors) if layout.boxes == GRID_OFFSETS else None
