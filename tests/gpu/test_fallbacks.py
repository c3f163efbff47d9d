"""What the kernels do not take goes to the CPU, which gives the result or the error."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch

import boxcull
from benchmarks import scenes
from boxcull import _gpu
from boxcull._rules import Hard
from tests.gpu.samples import host, piles

GOOD = [0.0, 0, 4, 4]


@pytest.mark.parametrize(
    ("box", "box_format", "complaint"),
    [
        ([0, 0, math.nan, 4], "xyxy", "is not finite"),
        ([0, 5, 4, 4], "xyxy", "has y2 < y1"),
        ([0, 0, 2e18, 4], "xyxy", "reaches past"),
        ([0, 0, 2e18, 4], "xywh", "reaches past"),
        ([1e17, 0, -1, 4], "xywh", "has a negative width"),
        ([1e10, 0, 1e10 - 1024, 4], "xyxy_inclusive", r"has x2 \+ 1 < x1"),
    ],
)
def test_a_bad_box_gets_the_usual_error(put, served, set_rounds, box, box_format, complaint):
    set_rounds(0)
    boxes, scores = put([GOOD, box]), put([0.9, 0.1])
    for call in (
        lambda: boxcull.nms(boxes, scores, box_format=box_format),
        lambda: boxcull.iou(boxes, boxes[:1], box_format=box_format),
        lambda: boxcull.iou(boxes[:1], boxes, box_format=box_format),
    ):
        with pytest.raises(ValueError, match=f"row 1 {complaint}"):
            call()
    assert boxcull.nms(boxes, scores, box_format=box_format, score_threshold=0.5).tolist() == [0]
    assert served == [False] * 3 + [True]


@pytest.mark.parametrize(
    ("scores", "labels", "complaint"),
    [
        ([1, math.nan], [0, 0], "scores: row 1 is not finite"),
        ([1, math.inf], [0, 0], "scores: row 1 is not finite"),
        ([1, -0.5], [0, 0], "scores: row 1 is negative"),
        ([1.0], [0, 0], "scores has 1 entries"),
        ([1, 0.5], [0, 0.5], "labels: row 1 is 0.5"),
        ([1, 0.5], [0, math.inf], "labels: row 1 is inf"),
        ([1, 0.5], [0], "labels has 1 entries"),
    ],
)
def test_other_bad_input_gets_the_usual_error(put, set_rounds, scores, labels, complaint):
    set_rounds(0)
    with pytest.raises(ValueError, match=complaint):
        boxcull.soft_nms(put([GOOD, GOOD]), put(scores), labels=put(labels))


def test_bad_shapes_get_the_usual_error(put):
    boxes = put([GOOD, GOOD])
    with pytest.raises(ValueError, match="needs equal lengths"):
        boxcull.iou(boxes, boxes[:1], paired=True)
    with pytest.raises(ValueError, match="is it transposed"):
        boxcull.convert(boxes.T, "xyxy", "xywh")
    with pytest.raises(TypeError, match="must hold real numbers"):
        boxcull.iou(boxes.bool(), boxes)


@pytest.mark.parametrize("name", ["labels", "image_ids"])
def test_groups_that_share_a_code_stay_apart(put, served, set_rounds, name):
    set_rounds(0)
    picks = boxcull.nms(put([GOOD, GOOD]), put([0.9, 0.1]), **{name: put([0, 134_217_689])})
    assert (served, picks.tolist()) == ([False], [0, 1])


def test_a_long_chain_goes_to_the_cpu_at_the_first_look(put, served, launches, monkeypatch):
    monkeypatch.setenv("BOXCULL_GPU", "auto")
    monkeypatch.setitem(_gpu._RULES, Hard, _gpu._RULES[Hard]._replace(fewest_boxes=1))
    boxes, scores, _ = scenes.flood("a chain", 300)
    expected = list(range(0, 300, 3))
    assert boxcull.nms(put(boxes), put(scores)).tolist() == expected
    assert launches == ["run_round"] * 3
    assert boxcull.nms(put(boxes), put(scores), max_detections=4).tolist() == expected[:4]
    assert served == [False, True]


@pytest.mark.parametrize("box_format", ["xywh", "cxcywh"])
def test_sizes_that_float32_corners_would_lose(put, served, set_rounds, box_format):
    """One such box makes the CPU widen them all, even if its score is below the threshold."""
    set_rounds(0)
    boxes = np.array([[5e6, 5e6, 0.1, 0.1]] * 2 + [[0.1, 0.2, 3.3, 4.4]], np.float32)
    scores, options = put([0.2, 0.1, 0.9]), {"box_format": box_format}
    assert boxcull.nms(put(boxes), scores, **options).tolist() == [2, 0]
    assert boxcull.nms(put(boxes), scores, score_threshold=0.5, **options).tolist() == [2]
    found = host(boxcull.iou(put(boxes), put(boxes), **options))
    np.testing.assert_array_equal(found, boxcull.iou(boxes, boxes, **options), strict=True)
    assert found[0, 1] == 1
    assert served == [False] * 3


@pytest.mark.parametrize("mode", ["always", "off"])
def test_a_torchvision_tag_is_checked(put, served, set_rounds, monkeypatch, mode):
    tv_tensors = pytest.importorskip("torchvision.tv_tensors")
    monkeypatch.setenv("BOXCULL_GPU", mode)
    set_rounds(0)
    plain, scores = put([GOOD, GOOD]), put([0.1, 0.9])
    tagged = tv_tensors.BoundingBoxes(plain, format="XYWH", canvas_size=(9, 9))
    for call in (
        lambda: boxcull.nms(tagged, scores),
        lambda: boxcull.iou(plain, tagged),
        lambda: boxcull.convert(tagged, "xyxy", "cxcywh"),
    ):
        with pytest.raises(ValueError, match="is tagged XYWH"):
            call()
    served.clear()
    assert boxcull.nms(tagged, scores, box_format="xywh").tolist() == [1]
    assert type(boxcull.convert(tagged, "xywh", "xyxy")) is torch.Tensor
    assert type(boxcull.iou(tagged, tagged, box_format="xywh")) is torch.Tensor
    assert served == [mode == "always"] * 3


def test_only_what_is_listed_is_served(put, served, monkeypatch):
    boxes, scores = map(put, piles(9))
    for table in ("_FORMATS", "_METRICS", "_RULES"):
        with monkeypatch.context() as patch:
            patch.setattr(_gpu, table, {})
            assert boxcull.nms(boxes, scores).tolist() == boxcull.nms(*piles(9)).tolist()
    assert served == [False] * 3


def test_cases_without_a_kernel_return_on_the_device(put, served):
    arrays = piles(20)
    boxes, scores = map(put, arrays)
    calls = [
        lambda boxes, scores: boxcull.nms(boxes, scores, metric="ciou"),
        lambda boxes, scores: boxcull.iou(boxes, boxes, metric="ciou"),
        lambda boxes, scores: boxcull.matrix_nms(boxes, scores)[1],
        lambda boxes, scores: boxcull.iou(boxes, arrays[0]),
        lambda boxes, scores: boxcull.nms(boxes, arrays[1]),
        lambda boxes, scores: boxcull.nms(arrays[0], scores),
        lambda boxes, scores: boxcull.nms(boxes, (scores > 0.5) * 1),
        lambda boxes, scores: boxcull.nms(boxes[:0], scores[:0]),
        lambda boxes, scores: boxcull.nms(boxes[:, ::2], scores, box_format="interval"),
        lambda boxes, scores: boxcull.convert(boxes, "xyxy", "quad"),
    ]
    for call in calls:
        result = call(boxes, scores)
        assert result.device == boxes.device
        np.testing.assert_array_equal(result.cpu(), call(*arrays))
    assert served == [False] * len(calls)


def test_importing_the_backend_loads_no_framework():
    code = "import sys, boxcull._gpu; print({'torch', 'triton'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
