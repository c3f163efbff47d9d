import numpy as np
import pytest
import torch

from benchmarks.heads import recorded_heads
from boxcull import InputError, from_detr, from_scores


def test_real_detr_heads():
    for head in list(recorded_heads("detr_resnet50")) or pytest.skip("no recorded heads"):
        given = head["logits"], head["pred_boxes"]
        found = from_detr(*given, activation="softmax", image_hw=head["image_hw"])
        order = np.argsort(-head["scores"])
        assert found.labels.tolist() == head["labels"][order].tolist()
        np.testing.assert_allclose(found.scores, head["scores"][order], atol=1e-6)
        np.testing.assert_allclose(found.boxes, head["boxes"][order], atol=1e-3)
        with pytest.raises(InputError, match="activation='softmax'"):
            from_detr(*given, activation="sigmoid")


def queries(classes=7):
    rng = np.random.default_rng(0)
    return rng.normal(-4, 2, (2, 40, classes)).astype("f4"), rng.random((2, 40, 4), "f")


@pytest.mark.parametrize("make", [np.asarray, torch.tensor])
@pytest.mark.parametrize("classes", [1, 7])
def test_sigmoid_takes_the_best_of_all_queries_and_classes(make, classes):
    (logits, boxes), sizes = queries(classes), [(100, 200), (300, 50)]
    options = {"score_threshold": 0.01, "max_detections": 20, "image_hw": sizes}
    found = from_detr(make(logits), make(boxes), activation="sigmoid", **options)
    assert type(found.boxes) is type(make(boxes))
    for image, some in found.by_image().items():
        scores, places = torch.tensor(logits[image]).sigmoid().flatten().topk(20)
        chosen, (height, width) = boxes[image, places // classes], sizes[image]
        corners = np.hstack([chosen[:, :2] - chosen[:, 2:] / 2, chosen[:, :2] + chosen[:, 2:] / 2])
        assert some.labels.tolist() == (places % classes).tolist()
        np.testing.assert_allclose(some.scores, scores, rtol=1e-5)
        np.testing.assert_allclose(some.boxes, corners * ([width, height] * 2), atol=1e-3)


def test_softmax_never_returns_no_object():
    logits, boxes = np.log([[0.1, 0.3, 0.6], [0.1, 0.1, 0.8], [0.5, 0.4, 0.1]]), [[0.5] * 4] * 3
    found = from_detr(logits, boxes, activation="softmax")
    assert found.labels.tolist() == [0, 1]
    assert found.scores == pytest.approx([0.5, 0.3])
    assert len(from_detr(logits, boxes, activation="softmax", classes=[1], max_detections=1)) == 1
    assert len(from_detr(logits[:0], np.zeros((0, 4)), activation="softmax")) == 0


@pytest.mark.parametrize(
    ("change", "activation", "message"),
    [
        (lambda logits, boxes: (boxes, logits), "sigmoid", "in that order"),
        (lambda logits, boxes: (logits, boxes * 640), "sigmoid", "fractions of the image"),
        (lambda logits, boxes: (logits * np.nan, boxes), "sigmoid", "not finite"),
        (lambda logits, boxes: (logits, boxes * np.nan), "sigmoid", r"query \d+ is not finite"),
        (lambda logits, boxes: (1 / (1 + np.exp(-logits)), boxes), "sigmoid", "from_scores"),
        (lambda logits, boxes: (logits, boxes), "softmax", "activation='sigmoid'"),
        (lambda logits, boxes: (logits, boxes), "relu", "must be one of"),
    ],
)
def test_detr_outputs_that_do_not_fit(change, activation, message):
    with pytest.raises(InputError, match=message):
        from_detr(*change(*queries()), activation=activation)


@pytest.mark.parametrize("make", [np.asarray, torch.tensor, np.ndarray.tolist])
@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("box_per_class", [False, True])
def test_from_scores(make, multi_label, box_per_class):
    rng = np.random.default_rng(0)
    scores, boxes = rng.random((2, 30, 4)) ** 4, rng.random((2, 30, 4, 5))
    boxes = boxes if box_per_class else boxes[:, :, 0]
    options = {"box_format": "rotated_rad", "multi_label": multi_label, "score_threshold": {1: 0.5}}
    expected = sorted(
        (
            image,
            -score,
            label,
            (boxes[image, row, label] if box_per_class else boxes[image, row]).tolist(),
        )
        for (image, row, label), score in np.ndenumerate(scores)
        if score > (0.5 if label == 1 else 0.25)
        and (multi_label or score == scores[image, row].max())
    )
    for images in 0, slice(None):
        found = from_scores(make(boxes[images]), make(scores[images]), **options)
        columns = found.image_ids, -found.scores, found.labels, found.boxes
        rows = list(zip(*(column.tolist() for column in columns), strict=True))
        assert rows == [row for row in expected if images or not row[0]]
        assert found.box_format == "rotated_rad"


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_score_equal_to_the_threshold_goes(dtype):
    scores = np.array([[0.1], [0.3], [0.4]], dtype)
    found = from_scores(np.ones((3, 4)), scores, score_threshold=0.3)
    assert (found.scores.tolist(), found.scores.dtype) == (scores[2].tolist(), dtype)
    assert len(from_scores([], []).nms()) == 0


@pytest.mark.parametrize(
    ("boxes", "scores", "message"),
    [
        ([[0, 0, 1, 1]] * 2, [[0.5], [3]], "row 1 has the score 3; if these are logits"),
        ([[0, 0, 1, 1]] * 2, [0.5, 0.5], r"must have shape \(N, C\)"),
        ([[0, 0, 1, 1]] * 2, [[0.5]], r"must have shape \(1, 4\) or \(1, 1, 4\)"),
        ([[0, 0, 1, 1], [9, 9, 2, 2]], [[0.5], [0.9]], "row 1 has x2 < x1"),
    ],
)
def test_scores_that_do_not_fit(boxes, scores, message):
    with pytest.raises(InputError, match=message):
        from_scores(boxes, scores)
