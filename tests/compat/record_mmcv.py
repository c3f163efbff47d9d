"""The calls on which the mmcv drop-in is compared with mmcv, which pip cannot easily install.

To record its answers again, run this file with a Python that has it, such as conda-forge's.
"""

import itertools
from pathlib import Path

import numpy as np
import torch

ANSWERS = Path(__file__).with_name("mmcv_answers.npz")


def _inputs():
    """Made without a random generator, so that every version of NumPy gives the same."""
    steps = np.arange(1, 41)[:, None]
    noise = steps**2 * np.sqrt([2, 3, 5, 7, 11, 13, 17]) % 1
    corners = np.floor(noise[:, :2] * 8)
    whole = np.hstack([corners, corners + 1 + np.floor(noise[:, 2:4] * 6)])
    rotated = noise[:, :5] * [20, 20, 15, 15, 6] + [0, 0, 4, 4, -3]
    scores, labels = noise[:, 5], (noise[:, 6] * 3).astype(np.int64)
    return *(torch.tensor(x).float() for x in (whole, rotated, scores)), torch.tensor(labels)


def calls():
    """The name of the function, and its arguments."""
    boxes, rotated, scores, labels = _inputs()
    flipped = torch.where(labels[:, None] == 0, boxes[:, [2, 1, 0, 3]] - torch.eye(4)[2] / 7, boxes)
    for threshold, offset in itertools.product([0, 0.2, 0.25, 0.5, 0.6, 1], [0, 1]):
        yield "nms", (boxes, scores, threshold, offset)
        for method in "naive", "linear", "gaussian":
            yield "soft_nms", (boxes, scores, threshold, 0.3, 0.05, method, offset)
    yield "nms", (boxes.numpy(), scores.numpy(), 0.5, 0, float(scores[3]), 9)
    yield "nms", (flipped, scores - 0.5, 0.3)
    yield "nms", (boxes[:0], scores[:0], 0.5)
    yield "soft_nms", (boxes.numpy(), scores.numpy())
    yield "soft_nms", (flipped, scores)
    yield "soft_nms", (boxes, scores, 0.3, 0.5, 2.0)
    yield "soft_nms", (boxes, scores, 1.0, 0.5, float(scores[3]))
    yield "soft_nms", (boxes[:0], scores[:0])

    for config in (
        None,
        {"iou_threshold": 0.25},
        {"type": "nms", "iou_threshold": 0.2, "class_agnostic": True},
        {"type": "nms", "iou_threshold": 0.2, "split_thr": 5, "max_num": 7},
        {"type": "soft_nms", "iou_threshold": 0.2, "min_score": 0.05},
        {"type": "soft_nms", "method": "gaussian", "split_thr": 5, "max_num": 30},
    ):
        yield "batched_nms", (boxes, scores, labels, config)
    yield "batched_nms", (rotated, scores, labels, {"type": "nms_rotated", "iou_threshold": 0.2})

    for clockwise in True, False:
        for threshold in 0, 0.1, 0.4:
            yield "nms_rotated", (rotated, scores, threshold, None, clockwise)
        for mode, aligned in itertools.product(["iou", "iof"], [False, True]):
            yield "box_iou_rotated", (rotated[:8], rotated[8:16], mode, aligned, clockwise)
    nested = torch.tensor([[0.0, 0, 8, 8, 0], [0, 0, 8, 4, 0]])
    yield "nms_rotated", (nested, scores[:2], 0.5)
    yield "nms_rotated", (rotated, scores, 0.2, labels)
    yield "box_iou_rotated", (rotated[:0], rotated)


def answers(ops):
    for number, (name, arguments) in enumerate(calls()):
        result = getattr(ops, name)(*arguments)
        for part, values in enumerate(result if isinstance(result, tuple) else [result]):
            yield f"{name} {number} {part} {type(values).__name__}", np.asarray(values)


if __name__ == "__main__":
    import mmcv.ops

    np.savez_compressed(ANSWERS, **dict(answers(mmcv.ops)))
