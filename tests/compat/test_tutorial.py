import numpy as np
import pytest
import torch
import torchvision

from benchmarks import scenes
from boxcull.compat.tutorial import intersection_over_union, non_max_suppression, soft_nms_pytorch
from tests.reference.overlap import overlap


def test_iou_is_row_by_row_over_leading_dimensions():
    corners = torch.tensor(scenes.objects(60, per_object=30).boxes)
    a, b = corners[:30], corners[30:]
    expected = torchvision.ops.box_iou(a, b)
    found = intersection_over_union(a.view(2, 3, 5, 4), b.view(2, 3, 5, 4), "corners")
    assert torch.equal(found, expected.diagonal().view(2, 3, 5, 1))
    a, b = (torchvision.ops.box_convert(boxes, "xyxy", "cxcywh") for boxes in (a, b))
    torch.testing.assert_close(intersection_over_union(a[0], b), expected[0, :, None])


def test_a_flipped_box_overlaps_nothing():
    assert intersection_over_union([4, 4, 0, 0], [0, 0, 4, 4], "corners").tolist() == [0]
    assert intersection_over_union([2, 2, -4, -4], [2, 2, -4, -4]).tolist() == [0]
    rows = [[0, 0.9, 2, 2, -4, 4], [0, 0.8, 2, 2, 4, 4]]
    assert non_max_suppression(rows, 0.5, 0) == rows


@pytest.mark.parametrize(("box_format", "fmt"), [("corners", "xyxy"), ("midpoint", "cxcywh")])
def test_iou_carries_a_gradient_into_a_loss(box_format, fmt):
    corners = torch.tensor(scenes.objects(60, per_object=30).boxes)
    a, b = torchvision.ops.box_convert(corners, "xyxy", fmt).split(30)
    a.requires_grad_()
    found = intersection_over_union(a.view(5, 6, 4), b.view(5, 6, 4), box_format)
    expected = torchvision.ops.box_iou(a, b, fmt).diagonal().view(5, 6, 1)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), a) for x in (found, expected)))


@pytest.mark.parametrize("iou_threshold", [0, 0.2, 0.25, 1 / 3, 0.5, 1])
def test_nms_suppresses_at_the_threshold_itself(iou_threshold):
    rng = np.random.default_rng(0)
    corner, size = rng.integers(0, 4, (2, 150, 2))
    boxes = np.hstack([corner, corner + size]).astype(float)
    rows = [[i % 3, i % 8 / 8, *box] for i, box in enumerate(boxes.tolist())]
    overlaps, expected = overlap(boxes, boxes), []
    for i in sorted(range(len(rows)), key=lambda i: -rows[i][1]):
        neighbours = [k for k in expected if rows[k][0] == rows[i][0]]
        if rows[i][1] > 0.25 and (overlaps[i, neighbours] < iou_threshold).all():
            expected.append(i)
    found = non_max_suppression(rows, iou_threshold, 0.25, "corners")
    assert [id(row) for row in found] == [id(rows[i]) for i in expected]


def test_nms_of_nothing():
    assert non_max_suppression([], 0.5, 0.5) == []


def test_soft_nms_counts_both_end_pixels_and_leaves_the_scores_alone():
    # With +1 sides the first two have an IoU of 1/2, so 0.8 decays to 0.8 exp(-0.5) = 0.4852.
    dets = torch.tensor([[0.0, 0, 1, 0], [0, 0, 1, 1], [5, 5, 6, 6]])
    scores = torch.tensor([0.8, 0.9, 0.5])
    keep = soft_nms_pytorch(dets, scores, thresh=0.485)
    assert keep.dtype == torch.int32
    assert keep.tolist() == [1, 2, 0]
    assert soft_nms_pytorch(dets, scores, thresh=0.486).tolist() == [1, 2]
    assert torch.equal(scores, torch.tensor([0.8, 0.9, 0.5]))


def test_a_box_that_is_not_finite_is_named():
    with pytest.raises(ValueError, match="boxes_labels: row 1 is not finite"):
        intersection_over_union([1, 1, 1, 1], [[1, 1, -1, 1], [np.inf] * 4])
