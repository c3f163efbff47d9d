"""`warm_up`."""

import itertools
from collections.abc import Iterable

import numpy as np

from boxcull import _cpu
from boxcull._conversion import convert
from boxcull._overlap import iou
from boxcull._suppression import nms, soft_nms


def warm_up(*, metrics: Iterable[str] = ("iou",)) -> None:
    """Compile the CPU kernels now, so that no later call has to.

    They are cached on disk for later processes on the same kind of processor. Once they are, this
    only loads them.

    Parameters
    ----------
    metrics : names, as in `iou`
        The metrics that the program will use.
    """
    _cpu.compile_batch_kernels()
    for dtype, metric in itertools.product((np.float32, np.float64), metrics):
        boxes = convert(np.ones((1, 4), dtype), "xywh", "xyxy")
        iou(boxes, boxes, metric=metric)
        for scores in np.ones(1, np.float32), np.ones(1, np.float64):
            for threshold in 0.0, 0.5:  # These take different strategies.
                nms(boxes, scores, threshold, metric=metric)
            for decay in "gaussian", "linear":
                soft_nms(boxes, scores, decay=decay, metric=metric)
