import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given

import boxcull
from benchmarks import scenes
from tests import examples
from tests.reference.overlap import overlap


@pytest.mark.parametrize("metric", examples.METRICS)
@given(examples.scenes())
def test_matches_the_reference_to_the_bit(metric, scene):
    boxes, _ = scene
    a, b = boxes[: len(boxes) // 3], boxes[len(boxes) // 3 :]
    expected = overlap(a, b, metric)
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(boxcull.iou(a, b, metric=metric), expected, strict=True)
    np.testing.assert_array_equal(boxcull.iou(b, a, metric=metric), expected.T)
    paired = boxcull.iou(a, b[: len(a)], metric=metric, paired=True)
    np.testing.assert_array_equal(paired, expected.diagonal(), strict=True)


@pytest.mark.parametrize(
    ("metric", "peer", "tolerance"),
    [
        ("iou", torchvision.ops.box_iou, 0),
        ("giou", torchvision.ops.generalized_box_iou, 1e-6),
        ("diou", torchvision.ops.distance_box_iou, 1e-6),
        ("ciou", torchvision.ops.complete_box_iou, 1e-6),
    ],
)
def test_matches_torchvision(metric, peer, tolerance):
    boxes = torch.tensor(scenes.objects(203).boxes)
    a, b = boxes[:70], boxes[70:]
    torch.testing.assert_close(boxcull.iou(a, b, metric=metric), peer(a, b), rtol=0, atol=tolerance)


@pytest.mark.parametrize("metric", examples.METRICS)
@pytest.mark.parametrize("largest", [np.float32(1e18), np.float64(1e150)])
def test_the_largest_boxes_do_not_overflow(metric, largest):
    unit = np.array([[-1, -1, 1, 1], [-1, -1, 1, 0], [1, 1, 1, 1]], largest.dtype)
    expected = boxcull.iou(unit, unit, metric=metric)
    found = boxcull.iou(unit * largest, unit * largest, metric=metric)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("columns", [1, 7, 1024, 1025, 2051])
def test_wide_and_narrow_matrices(columns):
    boxes = scenes.objects(2051, per_object=500).boxes
    a, b = boxes[:9], boxes[-columns:]
    np.testing.assert_array_equal(boxcull.iou(a, b), overlap(a, b))


def test_mixed_precisions_meet_in_float64():
    found = boxcull.iou(np.float32([[0, 0, 3, 1]]), [[0, 0, 1, 1]])
    assert found.tolist() == [[1 / 3]]


def test_a_matrix_too_large_for_memory_is_refused_with_its_size():
    boxes = np.broadcast_to(np.float32([0, 0, 1, 1]), (5_000_000, 4))
    with pytest.raises(MemoryError, match=r"5,000,000 x 5,000,000 boxes would take 100,000\.0 GB"):
        boxcull.iou(boxes, boxes)


def test_shapes_without_a_gradient_refuse_to_drop_one():
    boxes = torch.tensor([[0.0, 1]], requires_grad=True)
    with pytest.raises(ValueError, match=r"b requires grad.*b\.detach\(\)"):
        boxcull.iou(boxes.detach(), boxes, box_format="interval")
    with torch.no_grad():
        assert boxcull.iou(boxes, boxes, box_format="interval").item() == 1
