"""Every call on arrays, through every way in, on scenes that nothing was tuned to.

Here a peer is handed what boxcull is, and converts it within its time.
"""

from functools import partial

import cv2
import lsnms
import numpy as np
import powerboxes
import torch
import torchvision

import boxcull
from benchmarks import peers, scenes
from benchmarks.timing import duration, heading, race, row


def _strided(values):
    """As columns of a wider table."""
    table = np.column_stack([values, values])
    return table[:, 0] if values.ndim == 1 else table[:, : values.shape[1]]


# How boxes and scores arrive. Scores are not made integers.
WAYS = {
    "float32": lambda values: values,
    "float64": lambda values: values.astype(np.float64),
    "float16": lambda values: values.astype(np.float16),
    "int64": lambda values: values.astype(np.int64 if values.ndim == 2 else np.float64),
    "strided": _strided,
    "tensor": torch.from_numpy,
    "list": np.ndarray.tolist,
}


def _array(values, dtype=None):
    """The cheapest form that a compiled peer accepts."""
    values = np.ascontiguousarray(values, dtype)
    return values.astype(np.float32) if values.dtype == np.float16 else values


def _tensor(values):
    if type(values) is torch.Tensor:
        return values
    values = _array(values)
    return torch.from_numpy(values if values.dtype.kind == "f" else values.astype(np.float64))


def _nms(boxes, scores, labels):
    def by_powerboxes():
        return powerboxes.nms(_array(boxes), _array(scores, float), 0.5, 0.0)

    return partial(boxcull.nms, boxes, scores, 0.5), {
        "powerboxes": by_powerboxes if len(boxes) < 5000 else None,
        "lsnms": lambda: lsnms.nms(_array(boxes), _array(scores), 0.5, 0.0),
    }


def _nms_with_labels(boxes, scores, labels):
    def by_opencv():
        classes = _array(labels, np.int32)
        sizes = peers.xywh(_array(boxes))
        return cv2.dnn.NMSBoxesBatched(sizes, _array(scores, np.float32), classes, 0, 0.5)

    def by_powerboxes():
        suppress = partial(powerboxes.nms, iou_threshold=0.5, score_threshold=0.0)
        return peers.label_by_label(
            suppress, _array(boxes), _array(scores, float), _array(labels)
        )()

    return partial(boxcull.nms, boxes, scores, 0.5, labels=labels), {
        "OpenCV": by_opencv if len(boxes) < 5000 else None,
        "powerboxes": by_powerboxes,
        "lsnms": lambda: lsnms.nms(
            _array(boxes), _array(scores), 0.5, 0.0, class_ids=_array(labels)
        ),
    }


def _nms_of_four_images(boxes, scores, labels):
    ids = np.arange(len(scores)) * 4 // len(scores)
    return partial(boxcull.nms, boxes, scores, labels=labels, image_ids=ids), {}


def _soft_nms(boxes, scores, labels):
    def by_opencv():
        sizes = peers.xywh(_array(boxes)).astype(np.int32)
        return cv2.dnn.softNMSBoxes(sizes, _array(scores, np.float32), 0.001, 0.3)

    return partial(boxcull.soft_nms, boxes, scores), {"OpenCV": by_opencv}


def _rotated_nms(boxes, scores, labels):
    def by(function):
        return lambda: function(_array(boxes, float), _array(scores, float), 0.5, 0.0)

    return partial(boxcull.nms, boxes, scores, 0.5, box_format="rotated_deg"), {
        "powerboxes": by(powerboxes.rotated_nms),
        "powerboxes R-tree": by(powerboxes.rtree_rotated_nms),
    }


def _iou(boxes, scores, labels):
    return partial(boxcull.iou, boxes, boxes), {
        "powerboxes": lambda: powerboxes.iou_distance(_array(boxes), _array(boxes)),
    }


def _giou(boxes, scores, labels):
    return partial(boxcull.iou, boxes, boxes, metric="giou"), {
        "powerboxes": lambda: powerboxes.giou_distance(_array(boxes), _array(boxes)),
    }


def _convert(boxes, scores, labels):
    return partial(boxcull.convert, boxes, "xyxy", "cxcywh"), {
        "powerboxes": lambda: powerboxes.box_convert(_array(boxes), "xyxy", "cxcywh"),
        "torchvision": lambda: torchvision.ops.box_convert(_tensor(boxes), "xyxy", "cxcywh"),
    }


def _without_peer(call):
    return lambda boxes, scores, labels: (partial(call, boxes, scores, labels=labels), {})


def _on_a_record(call):
    def run(boxes, scores, labels):
        return call(boxcull.Detections(boxes, scores, labels))

    return _without_peer(run)


JOBS = {
    "`nms`": (_nms, [10, 100, 50_000]),
    "`nms`, labels": (_nms_with_labels, [10, 100, 50_000]),
    "`soft_nms`": (_soft_nms, [10, 2000]),
    "rotated `nms`": (_rotated_nms, [30, 2000]),
    "`iou`": (_iou, [10, 100, 1000]),
    "GIoU": (_giou, [10, 1000]),
    "`convert`": (_convert, [10, 50_000]),
    "`nms`, labels and image ids": (_nms_of_four_images, [10, 50_000]),
    "`matrix_nms`": (_without_peer(boxcull.matrix_nms), [10, 50_000]),
    "`explain`": (_without_peer(boxcull.explain), [10, 50_000]),
    "`merge`": (_on_a_record(boxcull.merge), [10, 50_000]),
    "`fuse`": (_on_a_record(lambda record: boxcull.fuse([record, record])), [10, 50_000]),
}


def _cell(ours, contenders):
    contenders = {name: work for name, work in contenders.items() if work}
    ours()
    times = race({"boxcull": ours, **contenders})
    own = times.pop("boxcull")
    return duration(own) + (f", **{min(times.values()) / own:.1f}x**" if times else "")


def wide():
    heading("Every way in: boxcull's time, and its speed-up", "Call", "Boxes", *WAYS)
    for title, (job, sizes) in JOBS.items():
        for size in sizes:
            boxes, scores, labels = scenes.objects(size, per_object=4, classes=5, seed=77)
            if job is _rotated_nms:
                boxes, scores, labels = scenes.rotated(size, seed=77)
            cells = []
            for name, way in WAYS.items():
                ids = way(labels) if name in ("tensor", "list") else labels
                cells.append(_cell(*job(way(boxes), way(scores), ids)))
            row(title, f"{size:,}", *cells)
