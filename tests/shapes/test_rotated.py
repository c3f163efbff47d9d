import numpy as np
import pytest
import shapely
import torch
import torchvision

import boxcull
from benchmarks import scenes
from tests.reference.shapes import corners, polygon_overlap

PAIRS = 8000


def slid(boxes, along, across):
    """Moved by those shares of their own width and height."""
    move = (along * boxes[:, 2] + 1j * across * boxes[:, 3]) * np.exp(1j * np.radians(boxes[:, 4]))
    return boxes + np.column_stack([move.real, move.imag, np.zeros((len(boxes), 3))])


def jittered(rng, a):
    b = slid(a, *rng.normal(0, 0.5, (2, len(a))))
    return b * rng.uniform([1, 1, 0.5, 0.5, 0], [1, 1, 2, 2, 2], a.shape)


def sliver_pair(rng, a):
    a = a * [1, 1, 10, 1e-3, 1]
    return a, slid(a, 0.1, 0.3) + rng.normal(0, [0, 0, 0, 0, 1e-3], a.shape)


FAMILIES = {
    "generic": lambda rng, a: (a, jittered(rng, a)),
    "identical": lambda rng, a: (a, a),
    "quarter turn": lambda rng, a: (a, np.add(a[:, [0, 1, 3, 2, 4]], [0, 0, 0, 0, 90])),
    "half turn": lambda rng, a: (a, np.add(a, [0, 0, 0, 0, 180])),
    "a little wider": lambda rng, a: (a, np.add(a, [0, 0, 1, 0, 0])),
    "slid along": lambda rng, a: (a, slid(a, rng.random(len(a)), 0)),
    "touching sides": lambda rng, a: (a, slid(a, rng.random(len(a)), 1)),
    "touching corners": lambda rng, a: (a, slid(a, 1, 1)),
    "nearly equal": lambda rng, a: (a, a + rng.normal(0, 1e-7, a.shape)),
    "contained": lambda rng, a: (a, np.add(a * [1, 1, 0.01, 0.01, 1], [0, 0, 0, 0, 33])),
    "slivers": sliver_pair,
    "normalized": lambda rng, a: np.array([a, jittered(rng, a)]) / [4096, 4096, 4096, 4096, 1],
    "map": lambda rng, a: np.add([a, jittered(rng, a)], [5e5, 4e6, 0, 0, 0]),
}


def some_boxes(rng, count):
    boxes = rng.uniform([0, 0, 8, 8, -180], [1000, 1000, 200, 200, 180], (count, 5))
    boxes[::2] = boxes[::2].round()
    boxes[::8, 4] = rng.choice([0, 45, 90, -90, 180], len(boxes[::8]))
    return boxes


@pytest.mark.parametrize("family", FAMILIES)
def test_within_a_millionth_of_shapely(family):
    rng = np.random.default_rng(0)
    a, b = FAMILIES[family](rng, some_boxes(rng, PAIRS))
    a[::3], b[::3] = np.float32(a[::3]), np.float32(b[::3])
    quads = corners(a), corners(b)
    expected = polygon_overlap(*quads)
    for first, second, box_format, wanted in [
        (a, b, "rotated_deg", expected),
        (np.float32(a[::3]), np.float32(b[::3]), "rotated_deg", expected[::3]),
        (quads[1][:, ::-1], quads[0].reshape(-1, 8), "quad", expected),
    ]:
        found = boxcull.iou(first, second, box_format=box_format, paired=True)
        assert found.dtype == first.dtype
        assert ((found >= 0) & (found <= 1)).all()
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-6)


@pytest.mark.parametrize("metric", ["iou", "ios"])
def test_irregular_quads_and_triangles(metric):
    rng = np.random.default_rng(0)
    turns = np.sort(rng.uniform(0, 2 * np.pi, (70, 4)))
    quads = np.stack([np.cos(turns), np.sin(turns)], -1) * rng.uniform(-9, 9, (70, 1, 2))
    quads += rng.normal(0, 3, (70, 1, 2))
    quads[::5, 1] = quads[::5, 0]
    quads[1::5, 1] = (quads[1::5, 0] + quads[1::5, 2]) / 2
    quads = quads.astype(np.float32)
    found = boxcull.iou(quads, quads, box_format="quad", metric=metric)
    np.testing.assert_allclose(found, polygon_overlap(quads[:, None], quads, metric), atol=2e-5)


def test_apart_is_exactly_zero_and_the_same_is_exactly_one():
    rng = np.random.default_rng(0)
    a = some_boxes(rng, 5000)
    options = {"box_format": "rotated_deg", "paired": True}
    assert (boxcull.iou(a, slid(a, rng.random(5000), 1.001), **options) == 0).all()
    assert (boxcull.iou(a, a, **options) == 1).all()
    assert (boxcull.iou(a, a * [1, 1, 0, 1, 1], **options) == 0).all()


@pytest.mark.parametrize("scale", [1e-100, 1e140])
def test_any_scale(scale):
    boxes = scenes.rotated(60).boxes.astype(float)
    scaled = boxes * [scale, scale, scale, scale, 1]
    expected = boxcull.iou(boxes, boxes, box_format="rotated_deg")
    np.testing.assert_allclose(
        boxcull.iou(scaled, scaled, box_format="rotated_deg"), expected, atol=1e-9
    )


@pytest.mark.parametrize("angle", [0, 90, 180, -90])
def test_quarter_turns_suppress_as_axis_aligned_boxes_do(angle):
    boxes, scores, _ = scenes.objects(600)
    upright = boxcull.convert(boxes.round(-1).astype(float), "xyxy", "cxcywh")
    turned = np.column_stack([upright[:, [0, 1, 3, 2]] if angle % 180 else upright, [angle] * 600])
    for threshold in 0, 0.25, 0.5:
        keep = boxcull.nms(turned, scores, threshold, box_format="rotated_deg")
        assert (
            keep.tolist() == boxcull.nms(upright, scores, threshold, box_format="cxcywh").tolist()
        )


def test_the_three_angle_conventions():
    degrees = scenes.rotated(60).boxes.astype(float)
    expected = boxcull.iou(degrees, degrees, box_format="rotated_deg")
    for box_format, factor in ("rotated_rad", np.pi / 180), ("cxcywhr", -1):
        boxes = degrees * [1, 1, 1, 1, factor]
        np.testing.assert_allclose(boxcull.convert(degrees, "rotated_deg", box_format), boxes)
        found = boxcull.iou(boxes, boxes, box_format=box_format)
        np.testing.assert_allclose(found, expected, atol=1e-12)
    theirs = torchvision.ops.box_convert(torch.tensor(boxes), "cxcywhr", "xyxyxyxy")
    np.testing.assert_allclose(boxcull.convert(boxes, "cxcywhr", "quad"), theirs, atol=1e-9)


def test_conversions_enclose_tightly():
    boxes = some_boxes(np.random.default_rng(0), 200) * [1, 1, 1, 1, 0.99]
    quads = boxcull.convert(boxes, "rotated_deg", "quad")
    np.testing.assert_allclose(quads.reshape(-1, 4, 2), corners(boxes), atol=1e-9)
    np.testing.assert_allclose(boxcull.convert(quads, "quad", "rotated_deg"), boxes, atol=1e-9)
    bounds = shapely.bounds(shapely.polygons(corners(boxes)))
    np.testing.assert_allclose(boxcull.convert(boxes, "rotated_deg", "xyxy"), bounds, atol=1e-9)

    kites = corners(boxes)
    kites[:, 0] = 0.7 * kites[:, 0] + 0.3 * kites[:, 2]
    fitted = boxcull.convert(kites, "quad", "rotated_deg")
    tightest = shapely.area(shapely.minimum_rotated_rectangle(shapely.polygons(kites)))
    np.testing.assert_allclose(fitted[:, 2] * fitted[:, 3], tightest, rtol=2e-4)
    np.testing.assert_allclose(polygon_overlap(corners(fitted), kites, "ios"), 1)

    assert boxcull.convert([[1, 2, 4, 6]], "xywh", "cxcywhr").tolist() == [[3, 5, 4, 6, 0]]
    assert boxcull.convert([[1, 2, 5, 8]], "xyxy", "quad").tolist() == [[1, 2, 5, 2, 5, 8, 1, 8]]


@pytest.mark.parametrize(
    ("row", "src", "dst"),
    [
        ([5, 6, 4, 2, 90], "rotated_deg", "quad"),
        ([5, 6, 4, 2, 0.4], "rotated_rad", "xywh"),
        ([0, 0, 9, 1, 8, 5, 1, 3], "quad", "cxcywhr"),
    ],
)
def test_conversions_keep_gradients(row, src, dst):
    tracked = torch.tensor([row], dtype=torch.float64, requires_grad=True)
    expected = boxcull.convert([row], src, dst)
    np.testing.assert_allclose(boxcull.convert(tracked, src, dst).detach(), expected)
    assert torch.autograd.gradcheck(lambda rows: boxcull.convert(rows, src, dst), tracked)
