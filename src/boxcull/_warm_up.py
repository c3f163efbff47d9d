"""`warm_up`."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from boxcull._evaluation.coco_matching import claim
from boxcull._inputs.options import choose
from boxcull._ops.conversion import convert
from boxcull._ops.explanation import explain
from boxcull._ops.overlap import iou
from boxcull._ops.suppression import matrix_nms, nms, soft_nms
from boxcull._records.decoding.yolo import from_yolo
from boxcull._records.detections import Detections
from boxcull._records.fusion.box_fusion import fuse
from boxcull._records.fusion.merging import merge
from boxcull._records.tiles.tile_merging import merge_tiles
from boxcull._rules import METRICS
from boxcull._shapes import FORMATS

_PRECISIONS = np.float32, np.float64


def warm_up(*, box_formats: Iterable[str] = ("xyxy",), metrics: Iterable[str] = ("iou",)) -> None:
    """Compile the CPU kernels now, so that no later call has to.

    They are cached on disk for later processes on the same kind of processor. Once they are, this
    only loads them.

    Parameters
    ----------
    box_formats, metrics : names, as in `iou`
        Those that the program will use, in every pairing that exists.
        The five axis-aligned formats and "interval" share kernels.
    """
    if isinstance(box_formats, str) or isinstance(metrics, str):
        raise TypeError("box_formats and metrics take lists of names; put a single one in a list")
    layouts = {name: choose("box_format", name, FORMATS) for name in box_formats}
    metrics = list({name: choose("metric", name, METRICS) for name in metrics})
    jobs = [job for job in itertools.product(layouts, metrics) if job[1] in layouts[job[0]].metrics]
    nms([[0.0] * 4], [0.0], labels=[0], image_ids=np.zeros(1))  # Lists, and floats as ids.
    _warm_up_records(metrics)
    for (box_format, metric), dtype in itertools.product(jobs, _PRECISIONS):
        n = 1
        convert(np.ones((1, 4), dtype), "xywh", "xyxy")
        boxes = layouts[box_format].examples(n, dtype)
        options: dict[str, Any] = {"box_format": box_format, "metric": metric}
        iou(boxes, boxes, **options)
        iou(boxes, boxes, paired=True, **options)
        for scores in (np.ones(n, precision) for precision in _PRECISIONS):
            for threshold in 0.0, 0.5:  # These take different strategies.
                nms(boxes, scores, threshold, **options)
            explain(boxes[:1], scores[:1], **options)
            for decay in "gaussian", "linear":
                soft_nms(boxes, scores, decay=decay, **options)
            matrix_nms(boxes, scores, **options)


def _warm_up_records(metrics: list[str]) -> None:
    """These also compile the sorts that cut large calls into batches."""
    flags = np.zeros(1, bool)
    claim(np.ones((1, 4)), flags, flags, np.array([1]), np.ones(1))  # That of `evaluate`.
    for dtype in np.float16, np.float32:
        from_yolo(np.ones((1, 5, 1), dtype), "v8", input_hw=(1, 1), image_hw=(1, 1))
    for precision, metric in itertools.product(_PRECISIONS, metrics):
        record = Detections(np.ones((1, 4), precision), np.ones(1, precision), [0])
        merge(record, metric=metric)
        fuse([record])
        merge_tiles([record], [[0, 0]])
