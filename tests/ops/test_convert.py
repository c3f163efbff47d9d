import itertools

import numpy as np
import pytest
import torch
import torchvision

import boxcull
from benchmarks import scenes

ONE_BOX = {
    "xyxy": [10, 20, 40, 70],
    "yxyx": [20, 10, 70, 40],
    "xywh": [10, 20, 30, 50],
    "cxcywh": [25, 45, 30, 50],
    "xyxy_inclusive": [10, 20, 39, 69],
}


@pytest.mark.parametrize(("src", "dst"), list(itertools.product(ONE_BOX, repeat=2)))
def test_converts_between_every_pair(src, dst):
    assert boxcull.convert([ONE_BOX[src]], src, dst).tolist() == [ONE_BOX[dst]]
    tracked = torch.tensor([ONE_BOX[src]], dtype=torch.float64, requires_grad=True)
    assert boxcull.convert(tracked, src, dst).tolist() == [ONE_BOX[dst]]
    assert torch.autograd.gradcheck(lambda boxes: boxcull.convert(boxes, src, dst), tracked)


@pytest.mark.parametrize("other", ["xywh", "cxcywh"])
def test_rounds_as_torchvision_does(other):
    corners = torch.tensor(scenes.objects(500).boxes)
    there = boxcull.convert(corners, "xyxy", other)
    assert torch.equal(there, torchvision.ops.box_convert(corners, "xyxy", other))
    back = boxcull.convert(there, other, "xyxy")
    assert torch.equal(back, torchvision.ops.box_convert(there, other, "xyxy"))


def test_the_same_format_gives_a_copy():
    boxes = np.float32([[0, 0, 1, 1]])
    assert not np.shares_memory(boxcull.convert(boxes, "xyxy", "xyxy"), boxes)


def test_sizes_pass_between_size_formats_unrounded():
    assert boxcull.convert([[1e9, 1e9, 0.1, 0.3]], "xywh", "cxcywh")[0, 2:].tolist() == [0.1, 0.3]


@pytest.mark.parametrize("box_format", ONE_BOX)
def test_every_call_takes_every_format(box_format):
    corners, scores, _ = scenes.objects(200)
    corners = corners.round()
    boxes = boxcull.convert(corners, "xyxy", box_format)
    options = {"box_format": box_format}
    assert (boxcull.iou(boxes, boxes, **options) == boxcull.iou(corners, corners)).all()
    assert (boxcull.nms(boxes, scores, **options) == boxcull.nms(corners, scores)).all()
    assert (
        boxcull.soft_nms(boxes, scores, **options)[1] == boxcull.soft_nms(corners, scores)[1]
    ).all()
