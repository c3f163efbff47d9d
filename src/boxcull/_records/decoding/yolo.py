"""`from_yolo`."""

from typing import Any

import numpy as np

from boxcull._inputs.arrays import (
    FLOAT32,
    Array,
    ArrayLike,
    as_floats,
    as_numpy,
    is_tensor,
    to_device_of,
)
from boxcull._inputs.options import as_fraction, as_limit, choose
from boxcull._inputs.scores import lowest_passing
from boxcull._ops.suppression import nms
from boxcull._records.decoding import heads, kernels
from boxcull._records.detections import Detections

_RESIZES = {name: name for name in ("center", "top_left", "stretch")}
_NO_GRID = np.empty((0, 3), np.float32)


def from_yolo(
    raw: ArrayLike,
    layout: str,
    *,
    score_threshold: float = 0.25,
    iou_threshold: float | None = 0.7,
    multi_label: bool = False,
    class_agnostic: bool = False,
    max_detections: int | None = 300,
    input_hw: ArrayLike | None = None,
    image_hw: ArrayLike | None = None,
    resize: str | None = None,
) -> Detections:
    """Turn a YOLO network's raw output into final detections.

    Parameters
    ----------
    raw : array or tensor
        Its scores must be probabilities, as exported models give them.
    layout : {"v5", "v8", "yolox"}
        "v5" is (batch, anchors, 5 + classes), and so is "yolox", whose boxes are still relative to
        its grid. "v8", which also serves YOLOv9 and YOLO11, is (batch, 4 + classes, anchors).
    score_threshold : float from 0 to 1
        A candidate's score, objectness times class where there are both, must be strictly greater.
    iou_threshold : float from 0 to 1, or None
        None suppresses nothing and caps nothing: it returns all the candidates.
    multi_label : bool
        Make a candidate of every class that passes at an anchor, not only of the best.
    class_agnostic : bool
        Let boxes of different classes suppress each other.
    max_detections : int or None
        For each image, after suppression.
    input_hw, image_hw : (height, width), or one for each image, optional
        The sizes of the network's input and of the image. With both, boxes are mapped back to
        the image and clipped to it. "yolox" takes its input to be square unless told.
    resize : {"center", "top_left", "stretch"}, optional
        How the image was fitted to the input. By default it was letterboxed: at the top left
        for "yolox", otherwise in the centre.

    Returns
    -------
    Detections
        float32 xyxy boxes and scores, class indices as labels and places in the batch as image ids,
        by image and then by falling score. They are tensors on the device of `raw` if that is one.

    Examples
    --------
    >>> raw = np.zeros((1, 84, 8400), np.float32)
    >>> raw[0, :4, 0], raw[0, 4 + 16, 0] = (320, 320, 100, 50), 0.9
    >>> found = from_yolo(raw, "v8", input_hw=(640, 640), image_hw=(720, 1280))
    >>> found.boxes, found.labels
    (array([[540., 310., 740., 410.]], dtype=float32), array([16]))
    """
    usual_resize = choose("layout", layout, heads.USUAL_RESIZE)
    fit = usual_resize if resize is None else choose("resize", resize, _RESIZES)
    lowest = lowest_passing(as_fraction("score_threshold", score_threshold), FLOAT32)
    as_limit("max_detections", max_detections)
    tensor = raw if type(raw) is not np.ndarray and is_tensor(raw) else None
    head = _as_head(raw, layout, on_device=tensor is not None and not tensor.is_cpu)
    shape = tuple(head.shape)

    inputs = None if input_hw is None else heads.as_sizes("input_hw", input_hw, shape[0])
    grid = _NO_GRID
    if layout == "yolox" and shape[0]:
        inputs = inputs or [heads.square_yolox_input(shape[1])] * shape[0]
        grid = heads.yolox_grid(*map(int, inputs[0]))
        if len(grid) != shape[1] or len(set(inputs)) > 1:
            how = (
                ", with a square input; pass input_hw" if input_hw is None else ", at that input_hw"
            )
            raise ValueError(heads.misfit(shape, layout, how))
    if (image_hw is None and resize is not None) or (image_hw is not None and inputs is None):
        raise ValueError("to undo the resize, pass both input_hw and image_hw")

    find = kernels.promising_anchors if type(head) is np.ndarray else _promising_on_device
    places, rows = find(head, layout == "v8", lowest)
    anchors = shape[2 if layout == "v8" else 1]
    found = kernels.decode(rows, places, anchors, layout != "v8", grid, lowest, bool(multi_label))
    if isinstance(found, int):
        raise ValueError(
            _describe_fault(shape, layout, rows[found], *divmod(places[found], anchors))
        )

    boxes, scores, labels, image_ids = found
    keep = nms(
        boxes,
        scores,
        1.0 if iou_threshold is None else iou_threshold,
        labels=None if class_agnostic else labels,
        image_ids=image_ids if shape[0] > 1 else None,
        max_detections=None if iou_threshold is None else max_detections,
    )
    columns = boxes.take(keep, axis=0), scores[keep], labels[keep], image_ids[keep]
    if inputs and image_hw is not None:
        sizes = zip(inputs, heads.as_sizes("image_hw", image_hw, shape[0]), strict=True)
        kernels.to_image(
            columns[0], columns[3], np.array([heads.inverse_letterbox(fit, *s) for s in sizes])
        )
    return Detections(*(columns if tensor is None else [to_device_of(tensor, c) for c in columns]))


def _as_head(raw: ArrayLike, layout: str, *, on_device: bool) -> Any:
    """Three-dimensional, and in half or single precision if it is on the host."""
    if isinstance(raw, list | tuple) and raw and getattr(raw[0], "ndim", 0) == 3:
        raise TypeError("raw is a model's list of outputs; pass its first, raw[0]")
    head = raw.detach() if on_device else as_numpy("raw", raw)
    if not on_device and head.dtype is not FLOAT32 and head.dtype != np.float16:
        with np.errstate(over="ignore"):
            head = as_floats("raw", head).astype(np.float32)
    if head.ndim == 2:
        head = head[None]
    if head.ndim != 3:
        raise ValueError(f"raw must be {heads.LAYOUTS[layout]}, not {tuple(head.shape)}")
    heads.check_shape(tuple(head.shape), layout)
    return head


def _promising_on_device(head: Any, classes_first: bool, lowest: float) -> tuple[Array, Array]:
    """As `kernels.promising_anchors`, so that only those rows cross to the host."""
    by_anchor = head.transpose(1, 2) if classes_first else head
    deciding = by_anchor[..., 4:] if classes_first else by_anchor[..., 4:5]
    least, most = (extreme.float() for extreme in deciding.aminmax(dim=2))
    images, anchors = (~((least >= 0) & (most < lowest))).nonzero(as_tuple=True)
    rows = by_anchor[images, anchors].float().contiguous()
    return as_numpy("raw", images * by_anchor.shape[1] + anchors), as_numpy("raw", rows)


def _describe_fault(
    shape: tuple[int, ...], layout: str, row: Array, image: int, anchor: int
) -> str:
    where = f"anchor {anchor} of image {image}"
    if not np.isfinite(row).all():
        return f"raw: {where} is not finite; did a half-precision model overflow?"
    score = row[4 + abs(row[4:] - 0.5).argmax()]
    if not 0 <= score <= 1:
        return heads.misfit(shape, layout, f": {where} has the score {score:g}; is that a logit?")
    return heads.misfit(shape, layout, f": {where} has a negative or enormous size")
