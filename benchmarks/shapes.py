"""Rotated boxes, masks, intervals and 3-D boxes."""

import warnings
from functools import partial

import cv2
import numpy as np
import powerboxes
import supervision
import torch
import torchvision
from pycocotools import mask as coco

import boxcull
from benchmarks import peers, scenes
from benchmarks.everyday import add_nms
from benchmarks.timing import Table, duration, heading, race, row


def _ours(box_format):
    def prepare(image, threshold):
        return partial(boxcull.nms, image.boxes, image.scores, threshold, box_format=box_format)

    return prepare


def _opencv_rotated(image, threshold):
    boxes = [((x, y), (w, h), angle) for x, y, w, h, angle in image.boxes.tolist()]
    return partial(cv2.dnn.NMSBoxesRotated, boxes, image.scores, 0, threshold)


def _powerboxes_rotated(function):
    adapter = peers.powerboxes_adapter(function)
    return lambda image, t: adapter(image._replace(boxes=image.boxes.astype(float)), t)


def rotated():
    adapters = {
        "powerboxes": _powerboxes_rotated(powerboxes.rotated_nms),
        "powerboxes R-tree": _powerboxes_rotated(powerboxes.rtree_rotated_nms),
    }
    table = Table("Rotated `nms` at IoU 0.5", ["OpenCV", *adapters])
    for count in 30, 1000, 20_000:
        image = scenes.rotated(count)
        # OpenCV counts any containment as an IoU of 1, so its answer is not compared.
        unchecked = {"OpenCV": _opencv_rotated(image, 0.5)}
        add_nms(table, f"{count:,} boxes", [image], 0.5, adapters, _ours("rotated_deg"), unchecked)

    table = Table("Rotated `iou`, 1,000 x 1,000", ["torchvision", "powerboxes"])
    scattered = scenes.rotated(2000).boxes
    for work, boxes in [
        ("scattered, float32", scattered),
        ("scattered, float64", scattered.astype(float)),
        ("all overlapping, float32", scattered * np.float32([0.03, 0.03, 1, 1, 1])),
    ]:
        ours = partial(boxcull.iou, *np.split(boxes, 2), box_format="rotated_deg")
        tensors = torch.tensor(boxes * np.float32([1, 1, 1, 1, -1])).chunk(2)
        a, b = np.split(boxes.astype(float), 2)  # powerboxes takes only float64.
        contenders = {
            "torchvision": partial(torchvision.ops.box_iou, *tensors, fmt="cxcywhr"),
            "powerboxes": partial(powerboxes.rotated_iou_distance, a, b),
        }
        for theirs in contenders["torchvision"]().numpy(), 1 - contenders["powerboxes"]():
            np.testing.assert_array_less(np.mean(abs(theirs - ours()) > 1e-3), 1e-4)
        table.add(work, ours, contenders)


def _supervision(image, threshold):
    rows = np.column_stack([supervision.mask_to_xyxy(image.boxes), image.scores])
    suppress = partial(supervision.mask_non_max_suppression, rows, image.boxes, threshold)
    return lambda: np.flatnonzero(suppress())


def _pycocotools(image, threshold):
    """It gets the column-major bytes that it wants; the encoding is part of the call."""
    pixels = np.asfortranarray(image.boxes.transpose(1, 2, 0), np.uint8)

    def call():
        runs = coco.encode(pixels)
        over = coco.iou(runs, runs, [False] * len(runs)) > threshold
        keep, dead = [], np.zeros(len(runs), bool)
        for i in np.argsort(-image.scores):
            if not dead[i]:
                keep.append(i)
                dead |= over[i]
        return keep

    return call


def masks():
    adapters = {"supervision": _supervision, "pycocotools": _pycocotools}
    table = Table("Mask `nms` at IoU 0.5", adapters)
    with warnings.catch_warnings(action="ignore"):
        image = scenes.blobs(300, 640, 640)
        add_nms(table, "300 masks of 640 x 640", [image], 0.5, adapters, _ours("mask"))


def spans():
    heading("`nms` on 100,000 spans at IoU 0.5", "Format", "Time", "Against 2-D")
    formats = {"xyxy": 2, "interval": 1, "xyzxyz": 3}
    calls = {name: _ours(name)(scenes.spans(100_000, axes), 0.5) for name, axes in formats.items()}
    for call in calls.values():
        call()
    times = race(calls)
    for name, seconds in times.items():
        row(f"`{name}`", duration(seconds), f"{seconds / times['xyxy']:.1f}x")
