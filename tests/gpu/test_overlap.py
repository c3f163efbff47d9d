"""`iou` and `convert` give the CPU's numbers to the last bit."""

import itertools

import numpy as np
import pytest
import torch

import boxcull
from benchmarks import scenes
from boxcull._geometry import CXCYWH, XYXY, YXYX
from boxcull._gpu import tensors
from tests.gpu.samples import FORMATS, METRICS, host, piles
from tests.reference.overlap import overlap


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("dtype", "tiny"), [(np.float32, 1e-22), (np.float64, 1e-161)])
def test_matrix(put, served, metric, dtype, tiny):
    ordinary = scenes.objects(60).boxes.astype(dtype) / dtype(3)
    boxes = np.vstack([ordinary, piles(50, dtype)[0], piles(50, dtype, tiny)[0]])
    found = host(boxcull.iou(put(boxes)[::5], put(boxes), metric=metric))
    assert served == [True]
    np.testing.assert_array_equal(found, overlap(boxes[::5], boxes, metric), strict=True)
    np.testing.assert_array_equal(found, boxcull.iou(boxes[::5], boxes, metric=metric))


def test_paired_in_another_format_and_mixed_precision(put, served):
    a, b = piles(scale=0.1)[0] + 1, piles(dtype=np.float64, seed=1)[0]
    a, b = np.abs(a), np.abs(b)
    options = {"box_format": "cxcywh", "paired": True}
    found = host(boxcull.iou(put(a), put(b), **options))
    assert served == [True]
    np.testing.assert_array_equal(found, boxcull.iou(a, b, **options), strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int16])
def test_convert(put, served, dtype):
    for src, dst in itertools.product(FORMATS, repeat=2):
        boxes = boxcull.convert(scenes.objects(50).boxes, "xyxy", src).astype(dtype)
        found = host(boxcull.convert(put(boxes), src, dst))
        np.testing.assert_array_equal(found, boxcull.convert(boxes, src, dst), strict=True)
    assert served == [True] * len(FORMATS) ** 2


def test_convert_keeps_gradients(put, served):
    boxes = put([[1.0, 2, 3, 4]]).requires_grad_()
    (gradient,) = torch.autograd.grad(boxcull.convert(boxes, "xywh", "xyxy").sum(), boxes)
    assert served == [True]
    assert gradient.tolist() == [[2, 2, 1, 1]]


@pytest.mark.parametrize("src", FORMATS)
def test_convert_turns_a_box_of_negative_size_into_nan(put, served, src):
    boxes = put([[1.0, 2, 3, 4], [1, 2, 3, -4], [1e17, 2, -3, 4]])
    for dst in FORMATS:
        assert boxcull.convert(boxes, src, dst).isnan().sum(1).tolist() == [0, 4, 4]
    assert served == [True] * len(FORMATS)
    assert not boxes.isnan().any()


def test_convert_never_waits():
    """A meta tensor has no values, so reading one back would raise."""
    for src, dst in itertools.product([XYXY, YXYX, CXCYWH], repeat=2):
        assert tensors.convert(torch.empty(9, 4, device="meta"), src, dst).shape == (9, 4)
