import subprocess
import sys

import cv2
import numpy as np
import pytest
from cv2 import dnn as peer

import boxcull
from benchmarks import scenes
from boxcull.compat import opencv as ours
from tests.boundaries import TWENTIETHS, lattice, pair_at


def agree(name, *arguments, **options):
    """Compare values and types, and return the indices."""
    found, expected = (getattr(module, name)(*arguments, **options) for module in (ours, peer))
    if name == "softNMSBoxes":
        assert type(found[0]) is type(expected[0])
        np.testing.assert_allclose(found[0], expected[0], rtol=1e-4, atol=1e-30, strict=True)
        found, expected = found[1], expected[1]
    assert type(found) is type(expected)
    np.testing.assert_array_equal(found, expected, strict=True)
    return list(found)


def xywh(boxes):
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def as_tuples(rows):
    return [((x, y), (width, height), angle) for x, y, width, height, angle in rows.tolist()]


def test_an_overlap_at_the_threshold():
    suppressed = set()
    for threshold in TWENTIETHS:
        boxes, rest = xywh(pair_at(threshold)), ([0.9, 0.8], 0, threshold)
        for given in boxes.tolist(), boxes.astype(np.float32), boxes.astype(np.float64):
            if len(agree("NMSBoxes", given, *rest)) == 1:
                suppressed.add(threshold)
        agree("softNMSBoxes", boxes.tolist(), *rest, method=ours.SOFT_NMSMETHOD_SOFTNMS_LINEAR)
        rotated_boxes = boxcull.convert(boxes, "xywh", "rotated_deg")
        agree("NMSBoxesRotated", as_tuples(rotated_boxes), *rest)
    assert suppressed == {0.05, 0.1, 0.35}


@pytest.mark.parametrize("top_k", [0, -1, 1, 50, 999])
@pytest.mark.parametrize("eta", [1, 2, 0.98, 0.5])
def test_ties_top_k_and_eta(top_k, eta):
    for seed, threshold in enumerate([0, *TWENTIETHS, 1, 1.5]):
        boxes, scores, labels = lattice(seed)
        boxes, options = xywh(boxes).tolist(), {"eta": eta, "top_k": top_k}
        agree("NMSBoxes", boxes, scores.tolist(), seed % 7 / 8, threshold, **options)
        agree("NMSBoxesBatched", boxes, scores, labels.tolist(), -1, threshold, **options)


def test_scores_are_float32():
    twins = [[0, 0, 4, 4]] * 2
    assert agree("NMSBoxes", twins, [0.5, 0.5 + 1e-12], 0, 0.5) == [0]
    assert agree("NMSBoxes", twins, [0.1 + 1e-12, 0.1], 0.1, 0.5) == []
    assert agree("softNMSBoxes", twins, [0.1 - 1e-12, 0.0], 0.1, 0.5) == [0]
    assert agree("softNMSBoxes", twins, [0.5, 0.5], 0, 0.5, method=1, sigma=0) == [0, 1]


def test_the_lists_that_people_pass():
    boxes, scores, labels = lattice(0)
    boxes = xywh(boxes)
    for given in [list(boxes), tuple(map(tuple, boxes.tolist())), [[*row] for row in boxes * 0.5]]:
        agree("NMSBoxes", given, list(scores.astype(np.float32)), np.float32(0.2), np.float32(0.4))
        agree(
            "NMSBoxesBatched",
            bboxes=given,
            scores=scores,
            class_ids=list(labels),
            score_threshold=0.8,
            nms_threshold=0.4,
        )


def test_flipped_boxes_overlap_nothing():
    boxes, scores = [[0, 0, 10, 10], [10, 0, -5, 10], [1, 0, 10, 10]], [0.9, 0.8, 0.7]
    assert agree("NMSBoxes", boxes, scores, 0, 0.3) == [0, 1]
    assert agree("NMSBoxes", boxes, scores, 0, 0.6, 0.9) == [0, 1]
    assert agree("softNMSBoxes", boxes, scores, 0, 0.3) == [0, 1, 2]
    rotated_boxes = [((5, 5), (4, 4), 0), ((5, 5), (-4, 4), 0)]
    assert agree("NMSBoxesRotated", rotated_boxes, scores[:2], 0, 0.3) == [0, 1]


def test_the_peers_faults_are_not_copied():
    points = [[0, 0, 0, 0], [50, 50, 0, 0]], [0.9, 0.8], 0, 0.5
    assert (len(peer.NMSBoxes(*points)), len(ours.NMSBoxes(*points))) == (1, 2)
    apart = [[0, 0, 9, 9], [-10, -10, 9, 9]], [0.9, 0.8], [0, 1], 0, 0.5
    assert (len(peer.NMSBoxesBatched(*apart)), len(ours.NMSBoxesBatched(*apart))) == (1, 2)
    huge = [[0, 0, 40000, 40000], [50000, 0, 40000, 40000]], [1, 1], 0, 0.5
    assert peer.softNMSBoxes(*huge)[0][1] < 1 == ours.softNMSBoxes(*huge)[0][1]


def test_real_detections(recorded):
    for boxes, scores, labels in recorded("coco/yolov8n")[::8]:
        boxes = xywh(boxes + 200)
        agree("NMSBoxes", boxes, scores, 0.01, 0.45)
        agree("NMSBoxes", boxes.tolist(), scores.tolist(), 0.05, 0.7, 0.99, 300)
        agree("NMSBoxesBatched", boxes, scores, labels, 0, 0.6)
        whole = np.ceil(boxes).astype(int).tolist()
        for method in 1, 2:
            agree("softNMSBoxes", whole, scores, 0.01, 0.3, 50, method=method)


@pytest.mark.parametrize("method", [1, 2])
@pytest.mark.parametrize("top_k", [0, 7])
def test_soft_nms(method, top_k):
    for seed, threshold in enumerate([0, 0.1, 0.35, 0.5, 1, 1.5]):
        boxes, scores, _ = lattice(seed, 40, tied=False)
        agree("softNMSBoxes", xywh(boxes).tolist(), scores, 0.05, threshold, top_k, 0.3, method)
    assert agree("softNMSBoxes", [[0, 0, 4, 4], [0, 0, 4, 3]], [0.5, 0.5], 0, 0.3) == [0, 1]


@pytest.mark.parametrize("eta", [1, 0.99])
def test_rotated_boxes_in_clusters_and_nests(eta):
    for seed, threshold in enumerate([0, 0.1, 0.3, 0.5, 0.7, 1, 1.5] * 2):
        boxes, scores, _ = scenes.rotated(300, seed)
        boxes[:, 2:4] *= np.random.default_rng(seed).choice([0.2, 1, 1, 3], (300, 1))
        scores = scores.round(1) + 0.1
        arguments = scores, seed % 2 * 0.15, threshold, eta, seed % 3 * 120
        keep = agree("NMSBoxesRotated", as_tuples(boxes), *arguments)
        for given in boxes, boxes.tolist(), [cv2.RotatedRect(*box) for box in as_tuples(boxes)]:
            assert ours.NMSBoxesRotated(given, *arguments).tolist() == keep


def test_a_rotated_box_inside_another_is_suppressed_unless_it_touches():
    outer, inside, touching = ((0, 0), (20, 8), 0), ((1, 1), (4, 2), 30), ((9, 0), (2, 2), 0)
    assert agree("NMSBoxesRotated", [outer, inside, touching], [3, 2, 1], 0, 0.5) == [0, 2]
    assert agree("NMSBoxesRotated", [outer, inside, touching], [2, 3, 1], 0, 0.5) == [1, 2]


@pytest.mark.parametrize("eta", [1, 0.9])
def test_rotated_boxes_on_whole_pixels_at_quarter_turns(eta):
    rng = np.random.default_rng(0)
    for _ in range(100):
        boxes = rng.integers([0, 0, 1, 1, 0], [20, 20, 16, 16, 2], (30, 5)) * [1, 1, 1, 1, 90]
        agree("NMSBoxesRotated", as_tuples(boxes), rng.random(30), 0.1, 0.7137, eta)


def test_a_long_chain_of_rotated_boxes_that_nest():
    """Each small box lies inside both its large neighbours, so each fate hangs on the last."""
    links = [(0, 12, 5), (4.5, 2, 2)]
    chain = [((9.0 * i + x, 0), (w, h), 0) for i in range(600) for x, w, h in links]
    scores = np.linspace(1, 0.5, len(chain))
    assert agree("NMSBoxesRotated", chain, scores, 0, 0.5) == list(range(0, 1200, 2))


@pytest.mark.parametrize("angle", range(0, 180, 7))
def test_rotated_boxes_with_edges_in_common_do_not_nest(angle):
    boxes = [((50, 70), (20, 8), angle), ((50, 70), (4, 8), angle)]
    assert ours.NMSBoxesRotated(boxes, [2, 1], 0, 0.5).tolist() == [0, 1]


@pytest.mark.parametrize("eta", [1, 0.9])
def test_a_bad_rotated_row_is_named(eta):
    boxes = np.array([[0, 0, 4, 2, 0], [9, 9, 4, 2, 0], [9, 9, 4, 2, np.nan]])
    assert ours.NMSBoxesRotated(boxes, [1, np.inf, 0], 0, 0.7, eta).tolist() == [1, 0]
    for scores, message in [
        ([1, 2, 3], "bboxes: row 2 is not finite"),
        ([1, np.nan, 0], "scores: row 1 is (NaN|not finite)"),
        ([1, 2], "scores has 2 entries for 3 boxes"),
    ]:
        with pytest.raises(ValueError, match=message):
            ours.NMSBoxesRotated(boxes, scores, 0, 0.7, eta)


def test_real_rotated_boxes(recorded):
    recorded("coco/yolov8n")
    with np.load(scenes.DATA / "rotated" / "coco_min_area_rects.npz") as data:
        boxes = data["rboxes"][:400].repeat(2, axis=0)
    rng = np.random.default_rng(0)
    boxes = boxes[boxes[:, 2:4].min(axis=1) > 3]
    boxes = boxes + rng.normal(0, 0.5, boxes.shape)
    agree("NMSBoxesRotated", as_tuples(boxes), rng.random(len(boxes)), 0.1, 0.4)


@pytest.mark.parametrize("eta", [1, 0.9])
def test_nothing_in_or_nothing_left(eta):
    for boxes, scores in ([], []), (np.zeros((0, 4)), np.zeros(0)), ([[0, 0, 1, 1]], [0.1]):
        agree("NMSBoxes", boxes, scores, 0.5, 0.6, eta)
        agree("NMSBoxesBatched", boxes, scores, [0] * len(scores), 0.5, 0.6, eta)
        agree("softNMSBoxes", list(boxes), scores, 0.5, 0.6)
    agree("NMSBoxesRotated", [], [], 0.5, 0.6, eta)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0, 0, 1, 1]], [1], 0, -0.5), "nms_threshold must be 0 or more"),
        (([[0, 0, 1, 1]], [1], 0, 0.5, 0), "eta must be positive"),
        (([[0, 0, 1, 1]], [1, 1], 0, 0.5), "2 entries for 1 boxes"),
        (([[0, 0, 1, 1]] * 2, [1, np.nan], 0, 0.9, 0.9), "scores: row 1"),
        (([[0, 0, 1, 1]] * 99 + [[np.nan] * 4], [0] * 99 + [1], 0, 0.5), "row 99 is not finite"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        ours.NMSBoxes(*arguments)


@pytest.mark.parametrize("integer", [np.uint8, np.uint64, np.int8])
def test_top_k_may_be_any_integer(integer):
    boxes, scores, _ = scenes.objects(300)
    assert agree("NMSBoxes", xywh(boxes), scores.round(1), 0, 0.5, top_k=integer(100))


def test_the_constants_are_the_peers():
    for name in ours.__all__:
        assert callable(getattr(ours, name)) or getattr(ours, name) == getattr(peer, name)


def test_no_peer_is_imported():
    code = "import sys, boxcull.compat.opencv, boxcull.compat.ensemble_boxes; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"cv2", "ensemble_boxes", "torch"} & set(loaded)
