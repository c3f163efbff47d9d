import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

import boxcull
from benchmarks import scenes
from tests import examples
from tests.reference import suppression as reference


def torchvision_nms(image, threshold):
    """Label by label, since its own way with labels shifts the coordinates."""
    keep = []
    for label in np.unique(image.labels):
        rows = np.flatnonzero(image.labels == label)
        boxes, scores = torch.from_numpy(image.boxes[rows]), torch.from_numpy(image.scores[rows])
        keep.append(rows[torchvision.ops.nms(boxes, scores, float(np.float32(threshold))).numpy()])
    keep = np.sort(np.concatenate(keep))
    return keep[np.argsort(-image.scores[keep], kind="stable")]


@pytest.mark.parametrize("metric", examples.METRICS)
@given(examples.scenes(), examples.thresholds, st.data())
def test_matches_the_reference(strategy, metric, scene, threshold, data):
    boxes, scores = scene
    options = data.draw(examples.options(len(boxes)))
    keep = boxcull.nms(boxes, scores, threshold, metric=metric, **options)
    assert keep.dtype == np.int64
    measure = reference.by_metric(boxes, metric)
    assert keep.tolist() == reference.nms(measure, scores, threshold, **options)


@given(examples.scenes(), examples.thresholds)
def test_survivors_survive_again(scene, threshold):
    boxes, scores = scene
    keep = boxcull.nms(boxes, scores, threshold)
    assert boxcull.nms(boxes[keep], scores[keep], threshold).tolist() == list(range(len(keep)))


@pytest.mark.parametrize("name", scenes.COCO)
@pytest.mark.parametrize("threshold", [0, 0.05, 0.3, 0.45, 0.6, 0.7, 0.9, 1])
def test_matches_torchvision_on_every_real_image(recorded, name, threshold):
    for image in recorded(name):
        keep = boxcull.nms(image.boxes, image.scores, threshold, labels=image.labels)
        np.testing.assert_array_equal(keep, torchvision_nms(image, threshold))


def test_matches_torchvision_on_real_crowds(recorded):
    for image in recorded("crowd/faces_centerface") + recorded("crowd/faces_ultralight")[:1]:
        keep = boxcull.nms(image.boxes, image.scores, 0.4)
        np.testing.assert_array_equal(keep, torchvision_nms(image, 0.4))


@pytest.mark.parametrize("name", scenes.FLOODS)
def test_matches_torchvision_on_floods(strategy, name):
    image = scenes.flood(name, 2000)
    for threshold in 0, 0.1, 0.3, 0.5, 0.7, 0.95:
        keep = boxcull.nms(image.boxes, image.scores, threshold)
        np.testing.assert_array_equal(keep, torchvision_nms(image, threshold))


@pytest.mark.parametrize("name", ["densely packed", "one dense clump"])
def test_crowded_cells_are_refined_without_changing_the_answer(name):
    image = scenes.flood(name, 12_000)
    keep = boxcull.nms(image.boxes, image.scores, 0.8)
    np.testing.assert_array_equal(keep, torchvision_nms(image, 0.8))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("threshold", [0.1, 0.3, 0.5, 0.7, 0.9])
def test_the_furthest_victims_are_found(strategy, dtype, threshold):
    """Pairs just over the threshold, in each of the ways that stretch an index's bounds."""
    t, crossing = threshold * 1.0001, (1 + 1 / (threshold * 1.0001)) / 2
    slide, side = (1 - t) / (1 + t), t**-0.5
    victims = np.array(
        [
            [0, 0, 1 / t, 1],
            [0, 1 - 1 / t, 1, 1],
            [0, 0, t, 1],
            [0, 0, side, side],
            [slide, 0, 1 + slide, 1],
            [0, 0, crossing, 1 / crossing],
        ]
    )
    rng = np.random.default_rng(0)
    count = 3000
    pairs = np.stack([np.tile([0, 0, 1, 1], (count, 1)), victims[np.arange(count) % 6]])
    sizes, shifts = 2 ** rng.uniform(-8, 8, (count, 2)), rng.uniform(-50, 50, (count, 2))
    boxes = ((pairs + np.tile(shifts, 2)) * np.tile(sizes, 2)).reshape(-1, 4).astype(dtype)
    scores = np.repeat([0.9, 0.8], count).astype(dtype)
    keep = boxcull.nms(boxes, scores, threshold)
    assert (keep >= count).sum() < count / 20
    expected = torchvision.ops.nms(
        torch.tensor(boxes), torch.tensor(scores), float(dtype(threshold))
    )
    assert keep.tolist() == expected.tolist()


def test_a_threshold_tensor_is_read_anew_on_each_call():
    boxes, scores, _ = scenes.objects(100)
    floor = torch.tensor(0.0)
    assert len(boxcull.nms(boxes, scores, score_threshold=floor)) > 0
    assert len(boxcull.nms(boxes, scores, score_threshold=floor.fill_(1))) == 0


def test_scores_keep_their_own_precision_and_sign():
    boxes = np.float32([[0, 0, 1, 1]]) + np.arange(9, dtype=np.float32)[:, None] * 2
    scores = np.array([1, 1 + 1e-15, -0.0, 0.0, -1e300, 1e-310, -1e-310, 1e300, 1 + 3e-15])
    assert boxcull.nms(boxes, scores).tolist() == [7, 8, 1, 0, 5, 2, 3, 6, 4]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_score_threshold_is_rounded_to_the_scores_precision(dtype):
    for threshold in 0.1, 0.3, 0.7:
        scores = np.array([threshold, np.nextafter(dtype(threshold), dtype(1))], dtype)
        keep = boxcull.nms([[0, 0, 1, 1], [2, 2, 3, 3]], scores, score_threshold=threshold)
        assert keep.tolist() == [1]


@pytest.mark.parametrize("scene", [scenes.objects(30_000, classes=5), scenes.objects(30_000, 3000)])
@pytest.mark.parametrize("limit", [1, 20, 300])
def test_stopping_early_gives_the_head_of_the_full_result(scene, limit):
    boxes, scores, labels = scene
    scores = scores.round(3)
    full = boxcull.nms(boxes, scores, labels=labels)
    head = boxcull.nms(boxes, scores, labels=labels, max_detections=limit)
    assert head.tolist() == full[:limit].tolist()
    full = boxcull.soft_nms(boxes, scores, labels=labels)
    head = boxcull.soft_nms(boxes, scores, labels=labels, max_detections=limit)
    for some, everything in zip(head, full, strict=True):
        assert some.tolist() == everything[:limit].tolist()
