"""`from_yolo`."""

import functools
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from boxcull._errors import InputError, Option
from boxcull._inputs.arrays import Array, ArrayLike, to_device_of
from boxcull._inputs.options import as_limit, choose
from boxcull._ops.suppression import nms
from boxcull._records.decoding import head_reader, heads
from boxcull._records.decoding.candidates import Candidates, kept
from boxcull._records.decoding.heads import LAYOUTS, TASKS, Claim
from boxcull._records.decoding.masks import decode_masks
from boxcull._records.decoding.outputs import as_outputs
from boxcull._records.decoding.thresholds import USUAL_THRESHOLD, Thresholds, as_thresholds
from boxcull._records.detections import Detections
from boxcull._records.letterbox import RESIZES, as_sizes, letterbox

_USUAL_IOU = 0.7
_IMMUTABLE = frozenset({bool, float, int, str, tuple, type(None)})
# Filling in a copy spares the checks of fields that are right by construction.
_EMPTY = {name: Detections([], box_format=task.box_format) for name, task in TASKS.items()}


def from_yolo(
    raw: Any,
    layout: str,
    *,
    task: str = "detect",
    score_threshold: Any = USUAL_THRESHOLD,
    classes: Iterable[int] | None = None,
    multi_label: bool = False,
    iou_threshold: float | str | None = "auto",
    metric: str | None = None,
    class_agnostic: bool = False,
    max_detections: int | None = 300,
    input_hw: ArrayLike | None = None,
    image_hw: ArrayLike | None = None,
    resize: str | None = None,
    num_classes: int | None = None,
    keypoint_shape: tuple[int, int] | None = None,
    normalized: bool = False,
    quantization: Any = None,
) -> Detections:
    """Turn a YOLO network's raw output into final detections.

    An output that does not fit the options is refused, with the options that do fit it.

    Parameters
    ----------
    raw : array or tensor, or a runtime's list or dict of outputs
        Its scores must be probabilities, as exported models give them. "segment" needs the head
        and the prototypes, whose channels may come first or last.
    layout : {"v5", "v8", "end2end", "yolox", "yolox_decoded"}
        "v5" is (batch, anchors, 5 + classes). So are "yolox", whose boxes are still relative to
        its grid, and "yolox_decoded". "v8", which also serves YOLOv9, YOLO11 and YOLO12, is
        (batch, 4 + classes, anchors) or its transpose. "end2end", for YOLOv10 and YOLO26, is
        (batch, rows, 6): a box, a score and a class.
    task : {"detect", "segment", "pose", "obb"}
        Whether nothing, mask coefficients, keypoints or an angle ends each row.
    score_threshold : float from 0 to 1, or one for each class
        A candidate's score, objectness times class where there are both, must be strictly greater.
        A mapping from class to threshold leaves other classes at 0.25.
    classes : class indices, optional
        Keep only the candidates of these classes, before suppression and the cap.
    multi_label : bool
        Make a candidate of every class that passes at an anchor, not only of the best.
    iou_threshold : float from 0 to 1, "auto" or None
        "auto" is 0.7, except that "end2end" is suppressed only if `metric` or `class_agnostic`
        asks for it. None suppresses nothing and caps nothing: it returns all the candidates.
    metric : str, optional
        As in `nms`. By default "probiou" for "obb", and otherwise "iou".
    class_agnostic : bool
        Let boxes of different classes suppress each other.
    max_detections : int or None
        For each image, after suppression.
    input_hw, image_hw : (height, width), or one for each image, optional
        The sizes of the network's input and of the image. With both, results are mapped back to
        the image and, unless rotated, clipped to it. "yolox" takes its input to be square unless
        told, and "segment" takes it from the prototypes.
    resize : {"center", "top_left", "stretch"}, optional
        How the image was fitted to the input. By default it was letterboxed: at the top left
        for YOLOX, otherwise in the centre.
    num_classes : int, optional
        Checked against the head. It settles what the head's shape and values leave open.
    keypoint_shape : (K, 2 or 3), optional
        Needed for "pose" only if the keypoints are not COCO's 17, and the model has several classes
        or is normalized.
    normalized : bool
        Whether boxes and keypoints are fractions of the input, as in TFLite exports.
    quantization : (scale, zero_point), or a list of one for each output, optional
        For outputs of 8- or 16-bit integers.

    Returns
    -------
    Detections
        float32 boxes and scores, class indices as labels and places in the batch as image ids, by
        image and then by falling score. Boxes are "xyxy", or "rotated_rad" for "obb". "segment"
        adds `masks`, and "pose" `keypoints`. All but masks are tensors on the device of `raw` if
        that is one.

    Examples
    --------
    >>> raw = np.zeros((1, 84, 8400), np.float32)
    >>> raw[0, :4, 0], raw[0, 4 + 16, 0] = (320, 320, 100, 50), 0.9
    >>> found = from_yolo(raw, "v8", input_hw=(640, 640), image_hw=(720, 1280))
    >>> found.boxes, found.labels
    (array([[540., 310., 740., 410.]], dtype=float32), array([16]))
    """
    described = layout, task, normalized, num_classes, keypoint_shape, input_hw, resize
    chosen = score_threshold, classes, iou_threshold, metric, class_agnostic, max_detections
    claim, fit, thresholds, iou, metric, limit = _cached(_plan, described + chosen)
    outputs = as_outputs(raw, quantization, claim)
    batch, tensor = len(outputs.head.values), outputs.tensor

    found = head_reader.decode(outputs, claim, thresholds, bool(multi_label))
    head, count = found.head, len(found.scores)
    if len(thresholds.each) > 1 or claim.num_classes:
        _check_classes(found, claim, thresholds)
    keep = nms(
        found.boxes,
        found.scores,
        iou,
        labels=None if class_agnostic else found.ids[0, :count],
        image_ids=found.ids[1, :count] if batch > 1 else None,
        box_format=TASKS[task].box_format,
        metric=metric,
        max_detections=limit,
    )

    inputs = head.input_hw if input_hw is None else input_hw
    letterboxes = _cached(_letterboxes, (fit, resize, task, inputs, image_hw, batch))
    moved_by = None if image_hw is None else letterboxes
    boxes, scores, labels, image_ids, extras = kept(found, keep, moved_by)
    fields: dict[str, Any]
    fields = {"boxes": boxes, "scores": scores, "labels": labels, "image_ids": image_ids}
    if head.keypoint_shape:
        fields["keypoints"] = extras.reshape(len(keep), *head.keypoint_shape)
    if tensor is not None:
        fields = {name: to_device_of(tensor, values) for name, values in fields.items()}
    if outputs.prototypes and head.input_hw:
        placed = boxes, image_ids, head.input_hw, letterboxes
        fields["masks"] = decode_masks(outputs.prototypes, extras, *placed)
    fields["columns"] = {}
    return _EMPTY[task]._with(**fields)


def _check_classes(found: Candidates, claim: Claim, thresholds: Thresholds) -> None:
    """An end-to-end head does not say how many classes there are, but its rows name some."""
    if known := found.head.classes or claim.num_classes:
        thresholds.check(known)
    if not found.head.classes and (count := known or thresholds.listed):
        highest = round(float(found.rows[:, 5].max(initial=0)))
        if highest >= count:
            problem = f"gives {count} classes, but the head names class {highest}"
            raise InputError(problem, argument="num_classes" if known else "score_threshold")


def _cached(function: Any, arguments: tuple[Any, ...]) -> Any:
    """Checking the options again would be a tenth of a call. A list or an array is no key."""
    if _IMMUTABLE.issuperset(map(type, arguments)):
        try:
            return function(*arguments)
        except TypeError:  # A tuple holds lists. Any other cause is raised again below.
            pass
    return function.__wrapped__(*arguments)


@functools.lru_cache(maxsize=64, typed=True)
def _plan(
    layout: str,
    task: str,
    normalized: bool,
    num_classes: Any,
    keypoint_shape: Any,
    input_hw: Any,
    resize: str | None,
    score_threshold: Any,
    classes: Any,
    iou_threshold: Any,
    metric: str | None,
    class_agnostic: bool,
    max_detections: int | None,
) -> tuple[Claim, str, Thresholds, float, str, int | None]:
    """The claim, the resize, the score thresholds, and the threshold, metric and cap of `nms`."""
    claim = _as_claim(layout, task, normalized, num_classes, keypoint_shape, input_hw)
    fit = LAYOUTS[layout].resize if resize is None else choose("resize", resize, RESIZES)
    as_limit("max_detections", max_detections)
    if iou_threshold is None:
        iou_threshold, max_detections = 1.0, None
    elif isinstance(iou_threshold, str) and iou_threshold == "auto":
        is_final = LAYOUTS[layout].scoring == heads.CLASS_INDEX and not (class_agnostic or metric)
        iou_threshold = 1.0 if is_final else _USUAL_IOU
    thresholds = as_thresholds(score_threshold, classes)
    return claim, fit, thresholds, iou_threshold, metric or TASKS[task].metric, max_detections


def _as_claim(
    layout: str, task: str, normalized: bool, classes: Any, keypoint_shape: Any, input_hw: Any
) -> Claim:
    chosen = _as_layout(layout)
    if task not in chosen.tasks:
        choose("task", task, TASKS)
        offered = " or ".join(map(repr, chosen.tasks))
        raise InputError(f"must be {offered} for layout {layout!r}, not {task!r}", argument="task")
    if normalized and chosen.boxes == heads.GRID_OFFSETS:
        problem = "is not for boxes that are offsets from a grid; pass "
        raise InputError(problem, Option("layout", "yolox_decoded"), argument="normalized")
    if classes is not None and not (classes := as_limit("num_classes", classes)):
        raise InputError("must be 1 or more", argument="num_classes")
    if keypoint_shape is not None:
        if task != "pose":
            raise InputError("needs ", Option("task", "pose"), argument="keypoint_shape")
        shape = np.ravel(keypoint_shape).tolist()
        if len(shape) != 2 or shape[1] not in (2, 3) or not as_limit("keypoint_shape", shape[0]):
            problem = f"must be (keypoints, 2 or 3), not {keypoint_shape}"
            raise InputError(problem, argument="keypoint_shape")
        keypoint_shape = tuple(shape)
    if input_hw is not None:
        sizes = as_sizes("input_hw", input_hw)
        # Inputs of several sizes can only have been padded to the largest.
        input_hw = (max(h for h, _ in sizes), max(w for _, w in sizes)) if sizes else None
        is_shared = normalized or task == "segment" or chosen.checks_grid
        if is_shared and len(set(sizes)) > 1:
            raise InputError("must be the same for all of a batch", argument="input_hw")
    elif normalized and task == "obb":
        raise InputError("is needed to give normalized boxes their shape", argument="input_hw")
    return Claim(layout, task, bool(normalized), classes, keypoint_shape, input_hw)


def _as_layout(layout: str) -> heads.Layout:
    if isinstance(layout, str) and layout not in LAYOUTS:
        version = re.match(r"(?:yolo)?[-_ ]?v?(\d+)", layout.lower())
        for name, meant in LAYOUTS.items():
            if version and int(version[1]) in meant.versions:
                problem = f"{layout!r} names a model, not a layout; pass "
                raise InputError(problem, Option("layout", name), argument="layout")
    return choose("layout", layout, LAYOUTS)


@functools.lru_cache(maxsize=64)
def _letterboxes(
    fit: str, resize: str | None, task: str, input_hw: Any, image_hw: Any, batch: int
) -> Array | None:
    """A row for each image. With no `image_hw`, the input is the image."""
    wants_undoing = resize is not None or image_hw is not None
    if wants_undoing and (input_hw is None or image_hw is None):
        raise InputError("to undo the resize, pass both input_hw and image_hw")
    if input_hw is None:
        return None
    inputs = as_sizes("input_hw", input_hw, batch)
    images = inputs if image_hw is None else as_sizes("image_hw", image_hw, batch)
    pairs = zip(inputs, images, strict=True)
    rows = [letterbox(fit, *pair, exact=task == "segment") for pair in pairs]
    return np.array(rows, float).reshape(-1, 6)


def compile_kernels() -> None:
    """Reach every variant of this package's kernels, for `warm_up`."""
    segment = functools.partial(from_yolo, layout="v8", task="segment", normalized=True)
    for dtype, quantization in (np.float32, None), (np.float16, None), (np.uint8, [(0.1, 0)] * 2):
        for shape in (1, 2, 4, 4), (1, 4, 4, 2):
            raw = [np.ones((1, 7, 1), dtype), np.ones(shape, dtype)]
            segment(raw, quantization=quantization, score_threshold=0)
    from_yolo(np.ones((1, 6, 1), np.float32), "v8", task="obb", normalized=True, input_hw=(9, 9))
    for layout, coordinate in ("yolox", -1), ("yolox_decoded", 99):  # The checks of `input_hw`.
        head = np.tile(np.array([coordinate] * 4 + [0, 0], np.float32), (1, 336, 1))
        from_yolo(head, layout, input_hw=(128, 128))
