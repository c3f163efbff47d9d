import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import boxcull
from benchmarks import scenes
from boxcull import Detections
from boxcull._cpu.strategies import neighbours
from boxcull._records.fusion.unions import unions
from boxcull._shapes import FORMATS
from tests import examples
from tests.reference.overlap import overlap
from tests.reference.suppression import nms


@pytest.mark.parametrize("tree_from", [1, 10**9])
@pytest.mark.parametrize("method", ["vote", "union"])
@given(examples.scenes(), examples.thresholds, st.sampled_from(["iou", "ios"]), st.data())
def test_merging_by_the_definition(monkeypatch, tree_from, method, scene, threshold, metric, data):
    monkeypatch.setattr(neighbours, "TREE_FROM", tree_from)
    boxes, scores = scene
    options = data.draw(examples.options(len(boxes)))
    overlaps = overlap(boxes, boxes, metric)
    keep = nms(overlaps.__getitem__, scores, threshold, **options)
    groups = options.pop("labels"), options.pop("image_ids")
    closeness = threshold
    if method == "vote":
        closeness = options["vote_threshold"] = data.draw(examples.thresholds)
    record = Detections(boxes, scores, *groups, columns={"row": np.arange(len(boxes))})
    merged = boxcull.merge(record, method=method, iou_threshold=threshold, metric=metric, **options)
    assert merged.columns["row"].tolist() == keep
    assert merged.scores.tolist() == scores[keep].tolist()

    available = scores > (-1 if options["score_threshold"] is None else options["score_threshold"])
    for row, box in zip(keep, merged.boxes, strict=True):
        close = available & (overlaps[row] > overlaps.dtype.type(closeness))
        for column in groups:
            close &= True if column is None else column == column[row]
        close[row] = True
        if method == "union":
            assert box.tolist() == [*boxes[close, :2].min(axis=0), *boxes[close, 2:].max(axis=0)]
            available &= ~close
        else:
            weights = scores[close].astype(float) if scores[close].any() else None
            expected = np.average(boxes[close].astype(float), axis=0, weights=weights)
            np.testing.assert_allclose(box, expected, atol=1e-6 * abs(boxes).max())


@pytest.mark.parametrize("decay", [None, "linear", "gaussian"])
def test_weighted_votes_and_boosts_by_the_definition(decay):
    boxes, scores, labels = scenes.objects(300, classes=3)
    boxes, scores = boxes.astype(float), scores.astype(float)
    found = Detections(boxes, scores, labels, columns={"row": np.arange(300)})
    options = {"max_detections": 40} | ({} if decay == "gaussian" else {"iou_threshold": 0.6})
    kept = found.soft_nms(decay=decay, **options) if decay else found.nms(**options)
    options |= {"decay": decay, "vote_threshold": 0.7, "vote_sigma": 0.05}
    plain = boxcull.merge(found, **options)
    assert plain.columns["row"].tolist() == kept.columns["row"].tolist()
    assert plain.scores.tolist() == kept.scores.tolist()

    overlaps, expected = overlap(boxes, boxes) * (labels[:, None] == labels), {}
    for row, score, box in zip(kept.columns["row"], kept.scores, plain.boxes, strict=True):
        weights = scores * np.exp(-((1 - overlaps[row]) ** 2) / 0.05) * (overlaps[row] > 0.7)
        np.testing.assert_allclose(box, np.average(boxes, axis=0, weights=weights))
        support = scores[(overlaps[row] > 0.65) & (scores < scores[row])]
        gain = (1 - scores[row]) * len(support) / (len(support) + 1) * support.max(initial=0)
        expected[row] = (scores[row] + gain) * score / scores[row]
    boosted = boxcull.merge(found, **options, boost_threshold=0.65)
    assert boosted.columns["row"].tolist() == sorted(expected, key=expected.get, reverse=True)
    np.testing.assert_allclose(boosted.scores, sorted(expected.values(), reverse=True))


def _vote(found):
    return boxcull.merge(found, iou_threshold=0.3)


def _fuse(found):
    return boxcull.fuse([found[0], found[1]], iou_threshold=0.3)


@pytest.mark.parametrize(
    ("box_format", "shapes", "mean"),
    [
        ("interval", [[0, 10], [4, 14]], [1, 11]),
        ("circle", [[0, 0, 10], [4, 0, 14]], [1, 0, 11]),
        ("xyzxyz", [[0, 0, 0, 9, 9, 9], [0, 0, 4, 9, 9, 9]], [0, 0, 1, 9, 9, 9]),
        ("rotated_deg", [[0, 0, 40, 10, 30], [4, 0, 14, 44, 124]], [1, 0, 41, 11, 31]),
        ("rotated_deg", [[0, 0, 40, 10, 88], [0, 0, 40, 10, -88]], [0, 0, 40, 10, 89]),
        ("cxcywhr", [[0, 0, 40, 10, 30], [4, 0, 14, 44, -416]], [1, 0, 41, 11, 31]),
        ("rotated_rad", [[0, 0, 9, 9, 0], [0, 0, 9, 9, 0.4 - np.pi / 2]], [0, 0, 9, 9, 0.1]),
        (
            "rotated_3d",
            [[0, 0, 0, 40, 10, 8, 3], [0, 0, 0, 14, 44, 12, 3.04 - np.pi / 2]],
            [0, 0, 0, 41, 11, 9, 3.01],
        ),
    ],
)
def test_the_mean_of_each_shape(box_format, shapes, mean):
    # Each kind of shape compiles each kernel anew, and both kernels take means by the same code.
    for combine in [_fuse] if box_format in ("circle", "xyzxyz", "rotated_3d") else [_fuse, _vote]:
        result = combine(Detections(shapes, [0.75, 0.25], box_format=box_format))
        assert result.box_format == box_format
        np.testing.assert_allclose(result.boxes, [mean], atol=1e-12)


@pytest.mark.parametrize(
    "box_format", ["interval", "circle", "xyzxyz", "rotated_deg", "rotated_3d", "quad", "polygon"]
)
def test_a_union_encloses_its_members(box_format):
    scene, source = scenes.rotated(90), "rotated_deg"
    if box_format in ("interval", "xyzxyz", "rotated_3d"):
        source = box_format.replace("rotated_3d", "xyzxyz")
        scene = scenes.spans(90, 1 if box_format == "interval" else 3)
    shapes = boxcull.convert(scene.boxes.astype(float), source, box_format)
    if box_format == "rotated_3d":
        shapes[:, 6] = np.linspace(0, 1, 90)
    groups, leaders, kind = np.arange(90) % 40, np.arange(40), FORMATS[box_format]
    united = unions(kind, kind.read("", shapes), groups, leaders)
    inside = boxcull.iou(shapes, united[groups], box_format=box_format, metric="ios", paired=True)
    np.testing.assert_allclose(inside, 1)


def test_a_rotated_union_keeps_the_angle_of_the_best_box():
    found = Detections(
        [[0, 0, 40, 10, 90], [0, 5, 10, 40, 0]], [0.9, 0.8], box_format="rotated_deg"
    )
    merged = boxcull.merge(found, method="union")
    np.testing.assert_allclose(merged.boxes, [[0, 2.5, 45, 10, 90]], atol=1e-12)


def test_masks_are_united_and_keypoints_follow_their_rows():
    masks = np.zeros((3, 8, 20), bool)
    masks[0, :, 12:], masks[1, :, :6], masks[2, :, 1:7] = True, True, True
    boxes, points = boxcull.convert(masks, "mask", "xyxy"), np.arange(102).reshape(3, 17, 2)
    found = Detections(boxes, [0.5, 0.6, 0.9], masks=masks, keypoints=points)
    united = [masks[1] | masks[2], masks[0]]
    for iou_type in None, "segm":
        merged = boxcull.merge(found, method="union", iou_type=iou_type)
        np.testing.assert_array_equal(merged.masks.to_dense(), united)
        assert merged.boxes.tolist() == [[0, 0, 7, 8], [12, 0, 20, 8]]
    alone = boxcull.merge(Detections(masks, found.scores, box_format="mask"), method="union")
    np.testing.assert_array_equal(alone.boxes.to_dense(), united)
    for result in boxcull.merge(found), boxcull.fuse([found[:2], found[2]]):
        np.testing.assert_array_equal(result.masks.to_dense(), masks[[2, 0]])
        np.testing.assert_array_equal(result.keypoints, points[[2, 0]])


@pytest.mark.parametrize("combine", [_vote, _fuse, partial(boxcull.merge, method="union")])
def test_a_small_float32_box_on_a_map_keeps_its_size(combine):
    boxes = np.float32([[500_000, 4_600_000, 0.4, 0.4]] * 2)
    result = combine(Detections(boxes, [0.9, 0.8], box_format="cxcywh"))
    np.testing.assert_array_equal(result.boxes, boxes[:1], strict=True)


def test_voting_takes_linear_memory():
    rng = np.random.default_rng(0)
    found = Detections(rng.normal([0, 0, 100, 100], 2, (3000, 4)), rng.random(3000))
    boxcull.merge(found[:9])
    tracemalloc.start()
    merged = boxcull.merge(found, iou_threshold=0.99, vote_threshold=0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(merged) > 2000
    assert peak < 3000 * 500


ONE = Detections([[0, 0, 1, 1]], [2])


@pytest.mark.parametrize(
    ("found", "options", "message"),
    [
        (ONE.boxes, {}, "detections must be a Detections"),
        (Detections([[0, 0, 1, 1]]), {}, "detections has no scores"),
        (Detections([[2, 0, 1, 1]], [1]), {}, "detections.boxes: row 0 has x2 < x1"),
        (Detections(np.ones((1, 2, 2), bool), [1], box_format="mask"), {}, "method='union'"),
        (Detections(np.ones((1, 17, 2)), [1], box_format="pose"), {}, "neither a mean nor a union"),
        (ONE, {"method": "union", "vote_sigma": 0.1}, "vote_sigma is only for method='vote'"),
        (ONE, {"method": "union", "decay": "linear"}, "decay is only for method='vote'"),
        (ONE, {"sigma": 0.1}, "sigma is only for decay='gaussian'"),
        (ONE, {"boost_threshold": 0.8}, "row 0 is above 1"),
        (ONE, {"iou_type": "segm"}, "needs masks"),
    ],
)
def test_mistakes(found, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        boxcull.merge(found, **options)
