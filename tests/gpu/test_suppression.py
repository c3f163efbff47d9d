"""The kernels, through the public calls, against the references and the CPU."""

import math

import numpy as np
import pytest
import torch

import boxcull
from benchmarks import scenes
from boxcull import _gpu
from boxcull._rules import Gaussian
from tests.gpu.samples import FORMATS, host, ids, piles
from tests.reference import suppression as reference

SPARSE = [-(2**62), 2**63 - 1]
GROUPS = {"labels": ids([-1, 7]), "image_ids": ids(SPARSE, seed=2)}
ROUNDS = pytest.mark.parametrize("rounds", [0, 2], ids=["sweep", "rounds"])


def on_device(put, options):
    return {key: put(v) if isinstance(v, np.ndarray) else v for key, v in options.items()}


@ROUNDS
@pytest.mark.parametrize(
    ("metric", "threshold", "dtype", "scale", "options"),
    [
        ("iou", 0.5, np.float32, 1, {}),
        ("iou", 0, np.float32, 0.1, {"score_threshold": 0.25, **GROUPS}),
        ("iou", 1 / 3, np.float64, 1e130, {"max_detections": 5}),
        ("iou", 0.25, np.float32, 1e-23, {"image_ids": ids(SPARSE), "max_detections": 3}),
        ("ios", 0.75, np.float32, 1, {}),
        ("giou", 0.3, np.float32, 0.1, {}),
        ("diou", 0.3, np.float64, 0.1, {}),
    ],
)
def test_nms(put, served, set_rounds, rounds, metric, threshold, dtype, scale, options):
    set_rounds(rounds)
    boxes, scores = piles(dtype=dtype, scale=scale)
    scores -= 0.5
    picks = boxcull.nms(
        put(boxes), put(scores), threshold, metric=metric, **on_device(put, options)
    )
    assert served == [True]
    assert (picks.dtype, picks.device) == (torch.int64, put(boxes).device)
    expected = reference.nms(reference.by_metric(boxes, metric), scores, threshold, **options)
    assert picks.tolist() == expected
    if metric == "iou" and dtype is np.float32:  # Each further case would compile a CPU kernel.
        assert boxcull.nms(boxes, scores, threshold, **options).tolist() == expected


@ROUNDS
@pytest.mark.parametrize(
    ("count", "metric", "dtype", "options"),
    [
        (150, "iou", np.float32, {"sigma": 0.1, "score_threshold": 0.1}),
        (150, "iou", np.float64, {"sigma": 0.3, "max_detections": 3, **GROUPS}),
        (150, "diou", np.float32, {"decay": "linear", "score_threshold": 0.25}),
        (20, "ios", np.float32, {"decay": "linear", "score_threshold": None}),
        (20, "iou", np.float32, {"sigma": 1e-4, "score_threshold": None}),
    ],
)
def test_soft_nms(put, served, set_rounds, rounds, count, metric, dtype, options):
    set_rounds(rounds)
    boxes, scores = piles(count, dtype)
    result = boxcull.soft_nms(put(boxes), put(scores), metric=metric, **on_device(put, options))
    assert served == [True]
    measure = reference.by_metric(boxes, metric)
    reference.check_soft_nms(map(host, result), measure, scores, **options)


def test_an_ordinary_scene_takes_few_launches(put, served, launches):
    boxes, scores, labels = scenes.objects(330, classes=2)
    picks = boxcull.nms(put(boxes), put(scores), labels=put(labels))
    assert served == [True]
    assert len(launches) <= 5
    assert picks.tolist() == reference.nms(reference.by_metric(boxes), scores, 0.5, labels)


def test_rounds_alone_can_settle_a_scene(put, served, launches, monkeypatch):
    monkeypatch.setattr("boxcull._gpu.engine._USUAL_SHARE", 1e9)
    boxes, scores, _ = scenes.flood("a chain", 300)
    assert boxcull.nms(put(boxes), put(scores)).tolist() == list(range(0, 300, 3))
    assert (served, launches) == ([True], ["run_round"] * 6)


def test_the_groups_sizes_choose_the_rounds(put, served, launches, monkeypatch):
    """The same boxes as one image, with and without an id, and as many small images."""
    monkeypatch.setitem(_gpu._RULES, Gaussian, _gpu._RULES[Gaussian]._replace(rounds=1))
    monkeypatch.setattr("boxcull._gpu.engine._STEPS_PER_ROUND", 4)
    boxes, scores, _ = map(put, scenes.flood("a chain", 256))
    counts = []
    for image_ids in (None, [7] * 256, np.arange(256) // 32):
        launches.clear()
        boxcull.soft_nms(boxes, scores, sigma=0.01, score_threshold=0.1, image_ids=image_ids)
        counts.append(launches.count("run_round"))
    assert served == [True] * 3
    assert counts[0] == counts[1] > counts[2]


def test_the_order_of_programs_does_not_matter(put, served, interpreter, set_rounds, monkeypatch):
    set_rounds(2)
    boxes, scores = map(put, piles(dtype=np.float64, scale=0.1))
    options = {"labels": GROUPS["labels"], "decay": "linear", "score_threshold": 0.5}
    run_in_place = interpreter.set_grid_idx
    results = []
    for order in ([0, 1, 2], [2, 1, 0], [1, 2, 0]):
        monkeypatch.setattr(
            interpreter,
            "set_grid_idx",
            lambda x, y, z, order=order: run_in_place(order[x], y, z),
        )
        results.append([part.tolist() for part in boxcull.soft_nms(boxes, scores, **options)])
    assert served == [True] * 3
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_overlap_must_exceed_the_threshold_across_tiles(put, served, set_rounds, dtype):
    """The inner box fills a tile, so the pruning by area is tried right at its bound."""
    set_rounds(2)
    boxes = np.array([[0, 0, 10, 3]] * 64 + [[0, 0, 10, 10]], dtype)
    scores = np.linspace(0, 1, 65, dtype=dtype)
    just_under = float(np.nextafter(dtype(0.3), dtype(0)))
    assert boxcull.nms(put(boxes), put(scores), 0.3).tolist() == [64, 63]
    assert boxcull.nms(put(boxes), put(scores), just_under).tolist() == [64]
    assert served == [True, True]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(put, served, set_rounds, dtype):
    """The areas overflow float16, and the second box decays to just above the threshold."""
    set_rounds(0)
    boxes = put([[0, 0, 512, 512], [0, 0, 512, 256], [0, 600, 8, 608]]).to(dtype)
    scores = put([1, 0.5, 0.75]).to(dtype)
    sigma = 0.25 / math.log(2 / 1.0001)
    picks, final = boxcull.soft_nms(boxes, scores, sigma=sigma, score_threshold=0.25)
    assert served == [True]
    assert (picks.tolist(), final.tolist(), final.dtype) == ([0, 2], [1, 0.75], dtype)


@pytest.mark.parametrize(
    "make_ids",
    [
        lambda put, values: [f"class {value}" for value in values],
        lambda put, values: values[::-1].copy()[::-1],
        lambda put, values: torch.from_numpy(values),
        lambda put, values: put(values).float(),
        lambda put, values: put(values.repeat(2)).short()[::2],
        lambda put, values: put(values.astype(np.uint64) << np.uint64(62)),
    ],
    ids=["strings", "array", "host tensor", "floats", "strided", "uint64"],
)
def test_kinds_of_id(put, served, set_rounds, make_ids):
    set_rounds(0)
    boxes, scores = piles(12)
    values = ids([1, 3], 12)
    picks = boxcull.nms(put(boxes), put(scores), 0, image_ids=make_ids(put, values))
    assert served == [True]
    assert picks.tolist() == boxcull.nms(boxes, scores, 0, image_ids=values).tolist()


def test_strided_integer_boxes_in_another_format_and_scores_with_a_gradient(put, served):
    boxes, scores = piles(20)
    sized = boxcull.convert(boxes, "xyxy", "xywh").astype(np.int32)
    scores = scores.astype(np.float64) + np.arange(20) * 1e-12
    table = put(np.stack([scores, scores], 1)).requires_grad_()
    picks = boxcull.nms(put(sized.T.copy()).T, table[:, 0], 0.2, box_format="xywh")
    assert served == [True]
    assert picks.tolist() == boxcull.nms(sized, scores, 0.2, box_format="xywh").tolist()
    assert (host(table.detach()) == scores[:, None]).all()


def test_zeros_of_either_sign_tie(put, served, set_rounds):
    set_rounds(0)
    assert boxcull.nms(put(np.zeros((3, 4))), put([-0.0, 0.0, -0.0])).tolist() == [0, 1, 2]
    assert served == [True]


@pytest.mark.parametrize(
    "options",
    [{"score_threshold": 1}, {"max_detections": 0}, {"max_detections": 0, "image_ids": [0] * 9}],
)
def test_an_empty_result_is_a_result(put, served, set_rounds, options):
    set_rounds(1)
    picks, final = boxcull.soft_nms(*map(put, piles(9)), **options)
    assert served == [True]
    assert (picks.shape, final.shape) == ((0,), (0,))


@pytest.mark.parametrize("box_format", FORMATS[1:])
def test_other_formats(put, served, box_format):
    corners, scores = piles(20, scale=0.3)
    boxes, options = boxcull.convert(corners, "xyxy", box_format), {"box_format": box_format}
    picks = boxcull.nms(put(boxes), put(scores), **options)
    found = host(boxcull.iou(put(boxes), put(boxes), **options))
    assert served == [True, True]
    assert picks.tolist() == boxcull.nms(boxes, scores, **options).tolist()
    np.testing.assert_array_equal(found, boxcull.iou(boxes, boxes, **options), strict=True)
