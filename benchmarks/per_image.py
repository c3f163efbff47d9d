"""One call per image on ordinary detector output, and IoU matrices."""

from functools import partial

import numpy as np
import powerboxes
import torch
import torchvision

import boxcull
from benchmarks import peers, scenes
from benchmarks.timing import Table


def all_of(calls):
    calls = list(calls)
    return lambda: [call() for call in calls]


def our_nms(image, threshold):
    return lambda: boxcull.nms(image.boxes, image.scores, threshold, labels=image.labels)


def our_soft_nms(image, decay):
    return lambda: boxcull.soft_nms(image.boxes, image.scores, labels=image.labels, decay=decay)[0]


def without_ties(image):
    scores = np.empty_like(image.scores)
    scores[np.argsort(image.scores, kind="stable")] = np.linspace(0.01, 1, len(scores))
    return image._replace(scores=scores)


def check_agreement(name, ours, theirs):
    """Peers round in their own ways at the threshold, so one box in 200 may differ."""
    differing = sum(len(np.setxor1d(a, np.asarray(b))) for a, b in zip(ours, theirs, strict=True))
    if differing > sum(map(len, ours)) / 200:
        raise SystemExit(f"{name} disagrees with boxcull on {differing} boxes")


def add_nms(table, work, images, setting, adapters, ours=our_nms, unchecked=None):
    """Check the answers, with distinct scores as peers break ties unstably; then race."""
    sample = [without_ties(image) for image in images[::8]]
    expected = [np.asarray(ours(image, setting)()) for image in sample]
    for name, adapter in adapters.items():
        check_agreement(name, expected, [adapter(image, setting)() for image in sample])
    contenders = {
        name: all_of(adapter(image, setting) for image in images)
        for name, adapter in adapters.items()
    }
    contenders |= unchecked or {}
    table.add(work, all_of(ours(image, setting) for image in images), contenders, len(images))


def add_soft_nms(table, work, images, decay):
    rounded = [image._replace(boxes=image.boxes.round()) for image in images]
    rounded = [image.where((image.boxes[:, 2:] > image.boxes[:, :2]).all(1)) for image in rounded]
    add_nms(table, work, rounded, decay, {"OpenCV": peers.opencv_soft_nms}, our_soft_nms)


def nms():
    table = Table("`nms` with labels, per image", peers.NMS)
    for name, images in map(scenes.recorded_or_made, scenes.COCO):
        for threshold in 0.45, 0.7:
            add_nms(table, f"{name}, IoU {threshold}", images, threshold, peers.NMS)


def small():
    def with_tensors(image, threshold):
        return our_nms(scenes.Image(*map(torch.from_numpy, image)), threshold)

    table = Table("`nms` on the boxes above score 0.25, per image", peers.NMS)
    for name, images in map(scenes.recorded_or_made, scenes.COCO):
        images = [i.where(i.scores > 0.25) for i in images if i.scores.max() > 0.25]
        add_nms(table, name, images, 0.45, peers.NMS)
        only = {"torchvision": peers.NMS["torchvision"]}
        add_nms(table, f"{name}, tensors", images, 0.45, only, with_tensors)


def soft():
    table = Table("`soft_nms` with labels, per image", ["OpenCV"])
    for name, images in map(scenes.recorded_or_made, scenes.COCO):
        for decay in "gaussian", "linear":
            add_soft_nms(table, f"{name}, {decay}", images, decay)


def iou():
    table = Table("`iou`, float32", ["torchvision", "powerboxes"])
    boxes = scenes.joined(scenes.recorded_or_made(scenes.COCO[0])[1])[0].boxes
    for size in 30, 300, 2000:
        a, b = boxes[:size], boxes[size : 2 * size]
        contenders = {
            "torchvision": partial(torchvision.ops.box_iou, torch.tensor(a), torch.tensor(b)),
            "powerboxes": partial(powerboxes.iou_distance, a, b),
        }
        np.testing.assert_array_equal(boxcull.iou(a, b), contenders["torchvision"]())
        np.testing.assert_allclose(boxcull.iou(a, b), 1 - contenders["powerboxes"](), atol=1e-5)
        table.add(f"{size} x {size}", partial(boxcull.iou, a, b), contenders)
