import inspect
import itertools

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torchvision import ops as peer

from benchmarks import scenes
from boxcull.compat import torchvision as ours
from tests.boundaries import TWENTIETHS, lattice, pair_at

AXIS_ALIGNED, ROTATED = ["xyxy", "xywh", "cxcywh"], ["xywhr", "cxcywhr", "xyxyxyxy"]
FLOATS = [torch.float32, torch.float64]


def same(found, expected):
    assert_close(found, expected, rtol=0, atol=0)


def boxes_in(fmt, count=24, dtype=torch.float32):
    if fmt in AXIS_ALIGNED:
        boxes = peer.box_convert(torch.tensor(scenes.objects(count).boxes), "xyxy", fmt)
    else:
        boxes = peer.box_convert(torch.tensor(scenes.rotated(count).boxes), "cxcywhr", fmt)
    return boxes.to(dtype)


def scene(seed, dtype=torch.float32, **options):
    boxes, scores, labels = map(torch.tensor, lattice(seed, **options))
    return boxes.to(dtype), scores.to(dtype), labels


@pytest.mark.parametrize("name", ours.__all__)
def test_the_signatures_are_the_peers(name):
    assert inspect.signature(getattr(ours, name)) == inspect.signature(getattr(peer, name))


@pytest.mark.parametrize("dtype", FLOATS)
def test_an_overlap_at_the_threshold(dtype):
    scores, counts = torch.tensor([0.9, 0.8], dtype=dtype), set()
    for threshold in TWENTIETHS:
        boxes = torch.tensor(pair_at(threshold), dtype=dtype)
        same(ours.nms(boxes, scores, threshold), expected := peer.nms(boxes, scores, threshold))
        counts.add(len(expected))
    assert counts == ({1, 2} if dtype is torch.float32 else {2})


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("flipped", [False, True])
def test_ties_flips_and_any_threshold(dtype, flipped):
    for seed, threshold in enumerate([0, *TWENTIETHS, 1, 1.5, np.inf, np.float32(0.6)]):
        boxes, scores, labels = scene(seed, dtype)
        if flipped:
            boxes[::3], boxes[::7] = boxes[::3][:, [2, 1, 0, 3]], boxes[::7][:, [2, 3, 0, 1]]
        given = boxes.clone()
        same(ours.nms(boxes, scores, threshold), peer.nms(boxes, scores, threshold))
        arguments = boxes, scores, labels, threshold
        same(ours.batched_nms(*arguments), peer.batched_nms(*arguments))
        same(boxes, given)


@pytest.mark.parametrize("threshold", [-1e-60, -0.5, -np.inf])
def test_a_negative_threshold_leaves_the_best_box(threshold):
    same(ours.nms(*scene(0)[:2], threshold), peer.nms(*scene(0)[:2], threshold))
    many = *scene(0, count=1200, tied=False), threshold  # Where the peer keeps classes apart.
    same(ours.batched_nms(*many), peer.batched_nms(*many))


def test_scores_masked_with_infinity():
    boxes, scores, _ = scene(0)
    scores[::2], scores[5] = -torch.inf, torch.inf
    same(ours.nms(boxes, scores, 0.5), peer.nms(boxes, scores, 0.5))


def test_real_detections(recorded):
    for image in recorded("coco/yolov8n")[::6]:
        boxes, scores, labels = map(torch.tensor, image)
        same(ours.nms(boxes, scores, 0.6), peer.nms(boxes, scores, 0.6))
        rows = [(labels == label).nonzero()[:, 0] for label in labels.unique()]
        expected = torch.cat([some[peer.nms(boxes[some], scores[some], 0.6)] for some in rows])
        same(ours.batched_nms(boxes, scores, labels, 0.6).sort()[0], expected.sort()[0])
        same(ours.box_iou(boxes[:200], boxes), peer.box_iou(boxes[:200], boxes))


def test_classes_stay_apart_at_negative_coordinates():
    arguments = torch.tensor([[0.0, 0, 9, 9], [-10, -10, -1, -1]]), torch.ones(2), torch.arange(2)
    assert peer.batched_nms(*arguments, 0.5).tolist() == [0]
    assert ours.batched_nms(*arguments, 0.5).tolist() == [0, 1]


def test_nothing_in_and_nothing_out():
    boxes, scores, labels = scene(0, count=0)
    same(ours.nms(boxes, scores, 0.5), peer.nms(boxes, scores, 0.5))
    same(ours.batched_nms(boxes, scores, labels, 0.5), peer.batched_nms(boxes, scores, labels, 0.5))
    for fmt in AXIS_ALIGNED + ROTATED:
        some, other = boxes_in(fmt), "xywh" if fmt in AXIS_ALIGNED else "xywhr"
        same(ours.box_iou(some[:0], some, fmt), peer.box_iou(some[:0], some, fmt))
        same(ours.box_convert(some[:0], fmt, other), peer.box_convert(some[:0], fmt, other))


def test_calls_from_the_peers_own_tests():
    empty = torch.empty((0,), dtype=torch.int64)
    same(ours.batched_nms(empty, None, None, None), peer.batched_nms(empty, None, None, None))
    for fmt in AXIS_ALIGNED + ROTATED:
        boxes = boxes_in(fmt).to("meta")
        found = ours.box_iou(boxes, boxes[:3], fmt)
        assert (found.shape, found.dtype, found.is_meta) == ((24, 3), torch.float32, True)


@pytest.mark.parametrize("bad", [torch.nan, -torch.inf])
def test_a_box_that_is_not_finite_is_refused(bad):
    boxes, scores, _ = scene(0)
    boxes[3, 2] = bad
    for call in lambda: ours.nms(boxes, scores, 0.5), lambda: ours.box_iou(boxes, boxes):
        with pytest.raises(ValueError, match="row 3 is not finite"):
            call()


@pytest.mark.parametrize("fmt", AXIS_ALIGNED)
@pytest.mark.parametrize("dtype", [*FLOATS, torch.float16, torch.int32, torch.int64])
def test_axis_aligned_iou(fmt, dtype):
    boxes = boxes_in(fmt).div(2).round().mul(2).to(dtype)
    boxes[5, 2] = -boxes[5, 2] - 6
    batch = boxes.view(2, 3, 4, 4)
    for a, b in [(boxes, boxes[:9]), (boxes[0], boxes), (batch, batch[0]), (boxes, boxes.float())]:
        assert_close(ours.box_iou(a, b, fmt), peer.box_iou(a, b, fmt))


def test_batches_of_large_matrices():
    batch = boxes_in("xyxy", 420).view(2, 3, 70, 4)
    for others in batch.flip(0), batch[:, :1], batch[:1]:
        same(ours.box_iou(batch, others), peer.box_iou(batch, others))


def test_boxes_without_area_overlap_by_0_and_give_a_finite_gradient():
    points = torch.ones(2, 4, requires_grad=True)
    same(ours.box_iou(points.detach(), points.detach()), torch.zeros(2, 2))
    ours.box_iou(points, points).sum().backward()
    same(points.grad, torch.zeros(2, 4))


@pytest.mark.parametrize("fmt", ROTATED)
@pytest.mark.parametrize("dtype", FLOATS)
def test_rotated_iou(fmt, dtype):
    a, b = boxes_in(fmt, dtype=dtype).split(12)
    assert_close(ours.box_iou(a, b, fmt), peer.box_iou(a, b, fmt), rtol=0, atol=1e-4)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        ours.box_iou(a, b.requires_grad_(), fmt).sum().backward()


PAIRS = [*itertools.product(AXIS_ALIGNED, repeat=2), *itertools.product(ROTATED, repeat=2)]


@pytest.mark.parametrize(("src", "dst"), PAIRS)
def test_convert(src, dst):
    for dtype in [*FLOATS, torch.float16, torch.int64]:
        boxes = boxes_in(src, dtype=dtype)
        error = (
            1e-4 if dtype in FLOATS else 0 if src in AXIS_ALIGNED and dtype is torch.int64 else 1
        )
        flipped = boxes * (-1 if src in AXIS_ALIGNED else 1)
        for some in boxes, boxes[0], boxes.view(2, 12, -1), boxes[::2], flipped:
            found = ours.box_convert(some, src, dst)
            assert_close(found, peer.box_convert(some, src, dst), rtol=0, atol=error)
            assert found.data_ptr() != some.data_ptr()


def gradient(work, boxes):
    result = work(boxes := boxes.clone().requires_grad_())
    return torch.autograd.grad(result, boxes, torch.arange(result.numel()).view_as(result) % 7.0)


@pytest.mark.parametrize(("src", "dst"), PAIRS)
def test_gradients(src, dst):
    boxes = boxes_in(src, dtype=torch.float64)
    works = [lambda module, b: module.box_convert(b, src, dst)]
    if src in AXIS_ALIGNED:
        works += [lambda module, b: module.box_iou(boxes[:9], b[9:], src)]
    for work in works:
        assert_close(*(gradient(lambda b: work(m, b), boxes) for m in (ours, peer)))  # noqa: B023


def test_formats_that_the_peer_refuses():
    with pytest.raises(NotImplementedError, match=r"boxcull\.convert"):
        ours.box_convert(torch.ones(1, 4), "xyxy", "xywhr")
    with pytest.raises(ValueError, match="did you mean 'xyxy'"):
        ours.box_iou(torch.ones(1, 4), torch.ones(1, 4), "XYXY")
    with pytest.raises(ValueError, match=r"shape \(\.\.\., 4\)"):
        ours.box_convert(torch.ones(4, 6), "xyxy", "xywh")
