"""Inputs with many boxes and few picks, since the interpreter's time goes by the picks."""

import os

import numpy as np
import torch

from benchmarks.gpu_check import EMULATING

IS_EMULATED = EMULATING in os.environ
IS_INTERPRETED = not IS_EMULATED and not torch.cuda.is_available()

METRICS = ["iou", "ios", "giou", "diou"]

FORMATS = ["xyxy", "yxyx", "xyxy_inclusive", "xywh", "cxcywh"]


def piles(count=150, dtype=np.float32, scale=1.0, seed=0):
    """Touching piles on a lattice, with tied scores, boxes without area and exact overlaps."""
    rng = np.random.default_rng(seed)
    corner = rng.integers(-1, 1, (count, 2)) * 8 + rng.integers(0, 2, (count, 2))
    size = rng.choice([6, 8, 12], (count, 1)) + rng.integers(0, 2, (count, 2))
    size[: count // 50] = 0
    boxes = np.hstack([corner, corner + size]) * scale
    return boxes.astype(dtype), (rng.integers(0, 16, count) / 16).astype(dtype)


def ids(choices, count=150, seed=1):
    return np.random.default_rng(seed).choice(choices, count)


def host(tensor):
    return tensor.cpu().numpy()
