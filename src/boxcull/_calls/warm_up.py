"""`warm_up`."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from boxcull import _cpu
from boxcull._calls.conversion import convert
from boxcull._calls.overlap import iou
from boxcull._calls.suppression import matrix_nms, nms, soft_nms
from boxcull._formats import COLUMNS, MASK
from boxcull._inputs.boxes import format_and_metric

_PRECISIONS = np.float32, np.float64


def warm_up(*, box_formats: Iterable[str] = ("xyxy",), metrics: Iterable[str] = ("iou",)) -> None:
    """Compile the CPU kernels now, so that no later call has to.

    They are cached on disk for later processes on the same kind of processor. Once they are, this
    only loads them.

    Parameters
    ----------
    box_formats, metrics : names, as in `iou`
        Those that the program will use. The five upright formats and "interval" share kernels.
    """
    if isinstance(box_formats, str) or isinstance(metrics, str):
        raise TypeError("box_formats and metrics take lists of names; put a single one in a list")
    jobs = [(job, format_and_metric(*job)[0]) for job in itertools.product(box_formats, metrics)]
    _cpu.compile_batch_kernels()
    for ((box_format, metric), layout), dtype in itertools.product(jobs, _PRECISIONS):
        convert(np.ones((1, 4), dtype), "xywh", "xyxy")
        boxes = np.ones((1, 1, 1), bool) if layout == MASK else np.ones((1, COLUMNS[layout]), dtype)
        options: dict[str, Any] = {"box_format": box_format, "metric": metric}
        iou(boxes, boxes, **options)
        iou(boxes, boxes, paired=True, **options)
        for scores in (np.ones(1, precision) for precision in _PRECISIONS):
            for threshold in 0.0, 0.5:  # These take different strategies.
                nms(boxes, scores, threshold, **options)
            for decay in "gaussian", "linear":
                soft_nms(boxes, scores, decay=decay, **options)
            matrix_nms(boxes, scores, **options)
