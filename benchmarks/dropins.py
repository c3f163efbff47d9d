"""Each drop-in beside its peer, on the very same arguments."""

from functools import partial

import cv2
import ensemble_boxes
import numpy as np
import torch
import torchvision

import boxcull
from benchmarks import scenes
from benchmarks.timing import duration, heading, race, row
from boxcull.compat import ensemble_boxes as our_ensemble_boxes
from boxcull.compat import opencv as our_opencv
from boxcull.compat import torchvision as our_torchvision

SIZES = (5, 30, 300, 3000)


def _scene(count):
    return scenes.objects(count, per_object=5, classes=3)


def _torchvision_calls(count):
    boxes, scores, labels = map(torch.from_numpy, _scene(count))
    rotated_boxes = torch.from_numpy(scenes.rotated(count).boxes)
    batch, tracked = boxes.expand(8, -1, -1), boxes.clone().requires_grad_()
    return {
        "`nms`": (boxes, scores, 0.5),
        "`nms`, float64": (boxes.double(), scores.double(), 0.5),
        "`batched_nms`": (boxes, scores, labels, 0.5),
        "`box_iou`, against up to 100": (boxes, boxes[:100]),
        "`box_iou`, a batch of 8": (batch, batch[:, :100]),
        "`box_iou`, with a gradient": (tracked, boxes[:100]),
        "`box_iou`, rotated": (rotated_boxes, rotated_boxes[:100], "cxcywhr"),
        "`box_convert`": (boxes, "xyxy", "cxcywh"),
        "`box_convert`, with a gradient": (tracked, "xyxy", "cxcywh"),
        "`box_convert`, rotated": (rotated_boxes, "cxcywhr", "xyxyxyxy"),
    }


def _opencv_calls(count):
    corners, scores, labels = _scene(count)
    boxes = boxcull.convert(corners, "xyxy", "xywh")
    whole, listed = boxes.astype(np.int32), scores.tolist()
    rotated_boxes = [
        ((x, y), (w, h), angle) for x, y, w, h, angle in scenes.rotated(count).boxes.tolist()
    ]
    return {
        "`NMSBoxes`, lists": (boxes.tolist(), listed, 0.0, 0.5),
        "`NMSBoxes`, lists, 1 in 10 scoring enough": (boxes.tolist(), listed, 0.73, 0.5),
        "`NMSBoxes`, lists of NumPy's numbers": ([[*box] for box in boxes], [*scores], 0.0, 0.5),
        "`NMSBoxes`, arrays": (boxes, scores, 0.0, 0.5),
        "`NMSBoxes`, arrays, `top_k` 200": (boxes, scores, 0.0, 0.5, 1.0, 200),
        "`NMSBoxes`, arrays, `eta` 0.9 from 0.7": (boxes, scores, 0.0, 0.7, 0.9),
        "`NMSBoxesBatched`, lists": (boxes.tolist(), listed, labels.tolist(), 0.0, 0.5),
        "`NMSBoxesBatched`, arrays": (boxes, scores, labels, 0.0, 0.5),
        "`NMSBoxesRotated`, lists": (rotated_boxes, listed, 0.0, 0.5),
        "`softNMSBoxes`, lists": (whole.tolist(), listed, 0.001, 0.3),
        "`softNMSBoxes`, arrays": (whole, scores, 0.001, 0.3),
    }


def _ensemble_calls(count):
    boxes, scores, labels = _scene(count)
    boxes = (boxes - boxes.min()) / np.ptp(boxes)
    arrays = [np.array_split(column, 3) for column in (boxes, scores, labels)]
    lists = [[part.tolist() for part in column] for column in arrays]
    return {
        f"`{name}`, {kind}": given
        for name in our_ensemble_boxes.__all__
        for kind, given in (("lists", lists), ("arrays", arrays))
    }


def _table(title, ours, peer, calls_of):
    heading(
        f"{title}: the drop-in, the peer, and the speed-up", "Boxes", *map("{:,}".format, SIZES)
    )
    calls = [calls_of(count) for count in SIZES]
    for work in calls[0]:
        name, cells = work.split("`")[1], []
        for arguments in calls:
            pair = {side: partial(getattr(side, name), *arguments[work]) for side in (ours, peer)}
            for warm_up in pair.values():
                warm_up()
            own, other = race(pair).values()
            cells.append(f"{duration(own)}, {duration(other)}, **{other / own:.1f}x**")
        row(work, *cells)


def _iou_loss():
    heading("CIoU as a loss, forward and backward", "Pairs", "boxcull", "torchvision", "Speed-up")
    losses = {
        "boxcull": lambda a, b: 1 - boxcull.iou(a, b, metric="ciou", paired=True),
        "torchvision": torchvision.ops.complete_box_iou_loss,
    }

    def gradient(loss, a, b):
        return torch.autograd.grad(loss(a, b).sum(), a)

    for count in 30, 3000:
        a = torch.from_numpy(_scene(count).boxes).requires_grad_()
        calls = {
            name: partial(gradient, loss, a, a.detach() * 1.01) for name, loss in losses.items()
        }
        torch.testing.assert_close(*(call() for call in calls.values()), rtol=1e-3, atol=1e-4)
        own, other = race(calls).values()
        row(f"{count:,}", duration(own), duration(other), f"**{other / own:.1f}x**")


def dropins():
    torch.set_num_threads(1)
    _table("torchvision", our_torchvision, torchvision.ops, _torchvision_calls)
    _iou_loss()
    _table("OpenCV", our_opencv, cv2.dnn, _opencv_calls)
    _table("ensemble-boxes, three models", our_ensemble_boxes, ensemble_boxes, _ensemble_calls)
