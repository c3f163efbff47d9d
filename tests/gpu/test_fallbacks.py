"""What the kernels do not take goes to the CPU, which gives the result or the error."""

import math
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import boxcull
from benchmarks import scenes
from boxcull import _gpu
from boxcull._shapes import FORMATS
from tests.gpu.samples import piles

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
        lambda: boxcull.convert(boxes, box_format, "yxyx"),
    ):
        with pytest.raises(ValueError, match=f"row 1 {complaint}"):
            call()
    assert boxcull.nms(boxes, scores, box_format=box_format, score_threshold=0.5).tolist() == [0]
    assert served == [False] * 4 + [True]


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


def test_a_chain_too_long_for_the_sweep(put, served, set_rounds, monkeypatch):
    set_rounds(1)
    count = 20_000
    if not torch.cuda.is_available():
        count = 30
        monkeypatch.setattr("boxcull._gpu.sweep._MOST_PAIRS", 20**2)
    boxes, scores, _ = scenes.flood("a chain", count)
    expected = list(range(0, count, 3))
    assert boxcull.nms(put(boxes), put(scores)).tolist() == expected
    assert boxcull.nms(put(boxes), put(scores), max_detections=4).tolist() == expected[:4]
    assert served == [False, True]


def test_cases_without_a_kernel_return_on_the_device(put, served, monkeypatch):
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
        lambda boxes, scores: boxcull.nms(boxes[:9], scores[:9]),
        lambda boxes, scores: boxcull.iou(boxes[:3], boxes[:3]),
        lambda boxes, scores: boxcull.convert(boxes[:9], "xyxy", "xywh"),
    ]
    monkeypatch.setattr(_gpu, "_FEWEST", 10)
    for call in calls:
        result = call(boxes, scores)
        assert result.device == boxes.device
        np.testing.assert_array_equal(result.cpu(), call(*arrays))
    assert served == [False] * len(calls)


def _no_compiler():
    raise RuntimeError("Failed to find C compiler")


def _triton(version="3.6.0", get_current_target=object):
    driver = SimpleNamespace(active=SimpleNamespace(get_current_target=get_current_target))
    return SimpleNamespace(__version__=version, runtime=SimpleNamespace(driver=driver))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, True),
        ({"box_format": "cxcywh"}, True),
        ({"triton": _triton("3.10.0+git1234")}, True),
        ({"box_format": "quad"}, False),
        ({"is_cuda": False}, False),
        ({"hip": "6.4"}, False),
        ({"capability": (7, 5)}, False),
        ({"triton": None}, False),
        ({"triton": _triton("3.5.1")}, False),
        ({"triton": _triton(get_current_target=_no_compiler)}, False),
    ],
)
def test_who_is_served(monkeypatch, change, expected):
    given = change.get
    monkeypatch.setitem(sys.modules, "triton", given("triton", _triton()))
    monkeypatch.setattr(torch.version, "hip", given("hip"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: given("capability", (8, 0)))
    monkeypatch.setattr(_gpu, "_runs_triton", _gpu._runs_triton.__wrapped__)
    tensor = SimpleNamespace(is_cuda=given("is_cuda", True), get_device=lambda: 0)
    assert _gpu.serves(tensor, FORMATS[given("box_format", "xyxy")]) is expected


def test_importing_the_backend_loads_no_framework():
    code = "import sys, boxcull._gpu; print({'torch', 'triton'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
