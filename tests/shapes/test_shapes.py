"""The shapes that have no file of their own; and every kind of shape under every rule."""

import numpy as np
import pytest
import torch

import boxcull
from benchmarks import scenes, shape_scenes
from boxcull._rules import IOU
from boxcull._shapes import FORMATS
from tests.reference import suppression as reference
from tests.reference.shapes import (
    circle_overlap,
    mask_overlap,
    prism_overlap,
    probiou,
    span_overlap,
)

SCENES = {
    "rotated_deg": scenes.rotated(700),
    "interval": scenes.spans(700, 1),
    "xyzxyz": scenes.spans(700, 3),
    "mask": scenes.blobs(700, 50, 150),
    "quad": shape_scenes.text_lines(700, "quad"),
    "rotated_3d": shape_scenes.vehicles(700),
    "circle": shape_scenes.circles(700),
    "polygon": shape_scenes.nuclei(700),
    "pose": shape_scenes.poses(700),
}
# Each dtype would compile every kernel again.
for name in SCENES.keys() - {"mask", "interval"}:
    SCENES[name] = SCENES[name]._replace(boxes=SCENES[name].boxes.astype(float))
MEASURES = [
    (name, metric)
    for name in SCENES
    for metric in ("iou", "ios", "probiou")
    if metric in FORMATS[name].metrics
]
both_metrics = pytest.mark.parametrize("metric", ["iou", "ios"])
# pycocotools' Cython code predates NumPy 2's `copy` keyword.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


@both_metrics
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("box_format", ["interval", "xyzxyz"])
def test_spans_match_the_definition_to_the_bit(box_format, dtype, metric):
    boxes = SCENES[box_format].boxes.astype(dtype)
    boxes[::3] = boxes[::3].round(-2)  # Many lose their size, or coincide.
    found = boxcull.iou(boxes[:99], boxes, box_format=box_format, metric=metric)
    np.testing.assert_array_equal(found, span_overlap(boxes[:99], boxes, metric), strict=True)


@both_metrics
@pytest.mark.parametrize("width", [1, 63, 64, 65, 200])
def test_masks_match_pycocotools(width, metric):
    masks = scenes.blobs(40, 30, width).boxes
    masks[0], masks[1], masks[2] = True, False, np.random.default_rng(0).random((30, width)) < 0.5
    found = boxcull.iou(masks[:25], masks, box_format="mask", metric=metric)
    np.testing.assert_array_equal(found, mask_overlap(masks[:25], masks, metric), strict=True)


@both_metrics
def test_boxes_with_yaw_match_shapely(metric):
    rng = np.random.default_rng(0)
    a, b = rng.uniform([0, 0, 0, 1, 1, 1, -4], [3, 3, 3, 5, 2, 3, 4], (2, 2000, 7))
    options = {"box_format": "rotated_3d", "metric": metric, "paired": True}
    np.testing.assert_allclose(boxcull.iou(a, b, **options), prism_overlap(a, b, metric), atol=1e-9)
    assert (boxcull.iou(a, a, **options) == 1).all()
    assert boxcull.iou([[0, 0, 0, 4, 2, 2, 1]], [[0, 0, 2, 4, 2, 2, 1]], **options) == 0


@both_metrics
def test_circles_match_the_law_of_cosines(metric):
    a, b = np.random.default_rng(0).uniform([0, 0, 0.1], [5, 5, 4], (2, 5000, 3))
    options = {"box_format": "circle", "metric": metric, "paired": True}
    np.testing.assert_allclose(
        boxcull.iou(a, b, **options), circle_overlap(a, b, metric), atol=1e-9
    )
    assert (boxcull.iou(a, a, **options) == 1).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_circles_meet_exactly_within_twice_the_radius(dtype):
    just_inside = np.nextafter(dtype(5), dtype(0))
    points = np.array([[0, 0, 2.5], [3, 4, 2.5], [-just_inside, 0, 2.5]], dtype)
    meets = boxcull.iou(points[:1], points, box_format="circle") > 0
    assert meets.tolist() == [[True, False, True]]


@pytest.mark.parametrize("box_format", ["rotated_deg", "quad"])
def test_parallel_lines_get_tight_bounds_and_the_same_answer(box_format):
    lines, scores, _ = shape_scenes.text_lines(1500, box_format, page=300)
    lines, known = lines.astype(float), FORMATS[box_format]
    turned, plain = known.to_shapes(lines, IOU, 0).bounds, known.reach(lines, IOU, 0)
    assert FORMATS["xyxy"].areas(turned).sum() < FORMATS["xyxy"].areas(plain).sum() / 100
    overlaps = boxcull.iou(lines, lines, box_format=box_format)
    for threshold in 0, 0.5:
        keep = boxcull.nms(lines, scores, threshold, box_format=box_format)
        assert keep.tolist() == reference.nms(overlaps.__getitem__, scores, threshold)


def test_a_scene_too_large_for_the_cache_equals_its_parts():
    circles, scores, _ = SCENES["circle"]
    places = np.arange(50).repeat(700)
    circles, scores = (
        np.tile(circles, (50, 1)) + np.outer(places, [1024, 0, 0]),
        np.tile(scores, 50),
    )
    apart = boxcull.nms(circles, scores, box_format="circle", labels=places)
    assert boxcull.nms(circles, scores, box_format="circle").tolist() == apart.tolist()


def test_probiou_matches_its_definition():
    boxes = boxcull.convert(SCENES["rotated_deg"].boxes.astype(float), "rotated_deg", "rotated_rad")
    found = boxcull.iou(boxes[:200], boxes, box_format="rotated_rad", metric="probiou")
    np.testing.assert_allclose(found, probiou(boxes[:200], boxes), atol=1e-7)
    assert (found.diagonal() == 1).all()
    assert boxcull.iou(*[[[1, 1, 0, 5, 0]]] * 2, box_format="rotated_rad", metric="probiou") == 0


@pytest.mark.parametrize(
    ("src", "rows", "dst", "expected"),
    [
        ("circle", [[5, 6, 2]], "xyxy", [[3, 4, 7, 8]]),
        ("circle", [[5, 6, 2]], "rotated_deg", [[5, 6, 4, 4, 0]]),
        ("xywh", [[0, 0, 6, 8]], "circle", [[3, 4, 5]]),
        ("xyxy", [[0, 1, 2, 3]], "polygon", [[[0, 1], [2, 1], [2, 3], [0, 3]]]),
        ("rotated_3d", [[0, 0, 1, 4, 2, 6, np.pi / 2]], "xyzxyz", [[-1, -2, -2, 1, 2, 4]]),
        ("rotated_3d", [[1, 2, 3, 4, 5, 6, 0.7]], "rotated_rad", [[1, 2, 4, 5, 0.7]]),
        ("xyzxyz", [[0, 0, 0, 2, 4, 6]], "rotated_3d", [[1, 2, 3, 2, 4, 6, 0]]),
        ("pose", [[[1, 9], [4, 2], [3, 3]]], "xyxy", [[1, 2, 4, 9]]),
        ("polygon", [[[1, 9], [4, 2], [3, 3]], []], "xyxy", [[1, 2, 4, 9], [0, 0, 0, 0]]),
    ],
)
def test_conversions(src, rows, dst, expected):
    np.testing.assert_allclose(boxcull.convert(rows, src, dst), expected, atol=1e-12)


@pytest.mark.parametrize("name", ["rotated_deg", "quad", "circle", "polygon", "pose", "mask"])
def test_moving_a_shape_moves_its_box(name):
    box_format, shifts = FORMATS[name], np.arange(40).reshape(20, 2)
    rows = box_format.read("boxes", SCENES[name].boxes[:20])
    moved = box_format.transformed("boxes", rows, 2, shifts)
    expected = boxcull.convert(rows, name, "xyxy") * 2 + np.tile(shifts, 2)
    np.testing.assert_allclose(boxcull.convert(moved, name, "xyxy"), expected, atol=1e-3)
    both = box_format.read("boxes", box_format.concatenate("boxes", [rows, moved]))
    np.testing.assert_allclose(*box_format.areas(both).reshape(2, 20) * [[4], [1]], rtol=1e-4)


def test_masks_in_any_layout_and_their_bounds():
    masks = np.zeros((2, 5, 70), bool)
    masks[0, 1:3, 60:67] = True
    for given in masks, np.asfortranarray(masks), masks * np.uint8(255), torch.tensor(masks):
        assert boxcull.convert(given, "mask", "xyxy").tolist() == [[60, 1, 67, 3], [0, 0, 0, 0]]


@pytest.mark.parametrize(("box_format", "metric"), MEASURES)
def test_every_shape_under_every_rule(strategy, box_format, metric):
    boxes, scores, _ = SCENES[box_format]
    options = {"box_format": box_format, "metric": metric}
    overlaps = boxcull.iou(boxes, boxes, **options)
    labels, ids = np.arange(700) % 5 // 4, np.arange(700) % 7 // 6
    groups = {"labels": labels, "image_ids": ids}
    for threshold in 0, 0.2, 0.6:
        keep = boxcull.nms(boxes, scores, threshold, **options, **groups)
        assert keep.tolist() == reference.nms(overlaps.__getitem__, scores, threshold, **groups)
    result = boxcull.soft_nms(boxes, scores, **options, **groups)
    reference.check_soft_nms(result, overlaps.__getitem__, scores, **groups)
    for decay in "gaussian", "linear":
        keep, final = boxcull.matrix_nms(boxes, scores, decay=decay, **options, **groups)
        expected = reference.matrix_nms_scores(overlaps, scores, decay, 0.5, labels + 2 * ids)
        assert sorted(keep) == np.flatnonzero(expected > 0.001).tolist()
        np.testing.assert_allclose(final, expected[keep], rtol=1e-6)


@pytest.mark.parametrize("axis", range(3))
def test_3d_boxes_strung_along_any_axis(axis):
    intervals, scores, _ = scenes.spans(5000, 1)
    boxes = np.tile(np.float32([0, 0, 0, 1, 1, 1]), (5000, 1))
    boxes[:, [axis, axis + 3]] = intervals
    expected = boxcull.nms(intervals, scores, box_format="interval")
    assert boxcull.nms(boxes, scores, box_format="xyzxyz").tolist() == expected.tolist()


@pytest.mark.parametrize("threshold", [0.1, 0.5])
def test_3d_boxes_of_every_depth(strategy, threshold):
    rng = np.random.default_rng(0)
    sizes = np.column_stack([rng.uniform(8, 9, (1500, 2)), 2 ** rng.uniform(-9, 9, 1500)])
    low = rng.uniform(-6, 6, (1500, 3)) * sizes * [1, 1, 0.2]
    boxes, scores = np.float32(np.hstack([low, low + sizes])), np.float32(rng.random(1500))
    keep = boxcull.nms(boxes, scores, threshold, box_format="xyzxyz").tolist()
    assert keep == reference.nms(span_overlap(boxes, boxes).__getitem__, scores, threshold)


@pytest.mark.parametrize("box_format", SCENES)
def test_empty_in_empty_out(box_format):
    boxes, scores, _ = SCENES[box_format]
    assert boxcull.nms(boxes[:0], scores[:0], box_format=box_format).shape == (0,)
    assert boxcull.iou([], boxes[:3], box_format=box_format).shape == (0, 3)


SQUARE = [0, 0, 4, 0, 4, 4, 0, 4]


@pytest.mark.parametrize(
    ("box_format", "rows", "message"),
    [
        ("quad", [SQUARE, [0, 0, 4, 0, 1, 1, 0, 4]], "row 1 is concave or crosses itself"),
        ("quad", [SQUARE, [0, 0, 4, 0, 0, 4, 4, 4]], "row 1 is concave or crosses itself"),
        ("quad", [SQUARE, [0, 0, 4, 0, 4, np.nan, 0, 4]], "row 1 is not finite"),
        ("quad", [SQUARE, [0, 0, 1e200, 0, 0, 0, 0, 0]], "row 1 reaches past"),
        ("quad", [[0, 0, 1, 1]] * 2, r"\(N, 8\) or \(N, 4, 2\), not \(2, 4\)"),
        ("rotated_deg", [[0, 0, 1, 1, 0], [0, 0, 1, -1, 0]], "row 1 has a negative height"),
        ("rotated_rad", [[0, 0, 1, 1, 0], [0, 0, 0, 0, np.inf]], "row 1 is not finite"),
        ("cxcywhr", [[0, 0, 1, 1, 0], [0, 0, 1e200, 1, 0]], "row 1 reaches past"),
        ("interval", [[0, 1], [3, 2]], "row 1 ends before it starts"),
        ("xyzxyz", [[0, 0, 0, 1, 1, 1], [0, 0, 2, 1, 1, 1]], "row 1 has z2 < z1"),
        ("xyzxyz", [[0, 0, 0, 1, 1, 1], [0, 0, 0, 1, 1, 1e101]], r"row 1 reaches past 1e\+100"),
        ("circle", [[0, 0, 1], [0, 0, -1e-30]], "row 1 has a negative radius"),
        ("circle", [[0, 0, 1], [0, np.inf, 1]], "row 1 is not finite"),
        ("rotated_3d", [[1] * 7, [1, 1, 1, 1, 1, -1, 0]], "row 1 has a negative side"),
        ("rotated_3d", [[1] * 7, [1, 1, np.nan, 1, 1, 1, 0]], "row 1 is not finite"),
        ("rotated_3d", [[1] * 7, [1, 1, 1, 1, 1, 1e120, 0]], "row 1 reaches past"),
        ("polygon", [SQUARE, [0, 0, 4, 0, 4, np.nan]], "row 1 is not finite"),
        ("polygon", [SQUARE, [0, 0, 1e200, 0, 4, 4]], "row 1 reaches past"),
        ("polygon", [SQUARE, SQUARE * 2], "row 1 crosses itself"),
        ("polygon", [SQUARE, [0, 0, 4, 4]], "row 1 is not a polygon"),
        ("polygon", [SQUARE, [np.ones((4, 2)), np.ones((3, 2))]], "row 1 is not a polygon"),
        ("polygon", np.ones((5, 2)), "put a single one in a list"),
        ("pose", np.ones((2, 17, 2)) * [[[1]], [[np.nan]]], "row 1 is not finite"),
        ("pose", np.ones((17, 3)), "put a single pose in a list"),
        ("mask", np.zeros((2, 3, 3)), "must be booleans"),
        ("mask", np.zeros((2, 3), bool), r"\(N, H, W\)"),
    ],
)
def test_bad_shapes_are_refused_by_row(box_format, rows, message):
    target = "xyxy" if box_format == "mask" else box_format
    with pytest.raises((ValueError, TypeError), match=message):
        boxcull.iou(rows, rows, box_format=box_format)
    with pytest.raises((ValueError, TypeError), match=message):
        boxcull.convert(rows, box_format, target)


def test_requests_without_a_meaning():
    with pytest.raises(ValueError, match="is a Masks, not 'xyxy'; pass box_format='mask'"):
        boxcull.nms(boxcull.Masks.from_dense([]), [])
    with pytest.raises(ValueError, match="'giou' is for axis-aligned boxes"):
        boxcull.iou([], [], box_format="quad", metric="giou")
    with pytest.raises(ValueError, match="'probiou' is for rotated boxes"):
        boxcull.iou([], [], metric="probiou")
    with pytest.raises(ValueError, match="'interval' cannot be rewritten as dst 'xyxy'"):
        boxcull.convert([], "interval", "xyxy")
    with pytest.raises(ValueError, match=r"masks of \(3, 3\), but b of \(3, 4\)"):
        boxcull.iou(np.ones((1, 3, 3), bool), np.ones((1, 3, 4), bool), box_format="mask")
