import json

import numpy as np
import pytest
import torch

import boxcull
from benchmarks import scenes
from boxcull._records.decoding import yolo
from tests.reference.suppression import by_metric, nms

MODELS = {"v5": "yolov5n", "v8": "yolov8n", "yolox": "yolox_nano"}
every_layout = pytest.mark.parametrize("layout", MODELS)


def make_head(layout, input_hw, boxes, probabilities, rng):
    """One image's head, with each cxcywh box and its row of class scores at a random anchor."""
    cells = [
        (x, y, stride)
        for stride in (8, 16, 32)
        for y in range(input_hw[0] // stride)
        for x in range(input_hw[1] // stride)
    ] * (3 if layout == "v5" else 1)
    rows = np.zeros((len(cells), 5 + probabilities.shape[1]), np.float32)
    at = np.sort(rng.choice(len(cells), len(boxes), replace=False))
    if layout == "yolox":
        cell = np.array(cells)[at]
        boxes = boxes / cell[:, 2:]
        boxes = np.hstack([boxes[:, :2] - cell[:, :2], np.log(boxes[:, 2:])])
    objectness = 1 if layout == "v8" else probabilities.max(axis=1, keepdims=True) ** 0.5
    rows[at, :4], rows[at, 4:5], rows[at, 5:] = boxes, objectness, probabilities / objectness
    return np.delete(rows, 4, axis=1).T if layout == "v8" else rows


@every_layout
def test_real_heads_give_the_recorded_candidates(recorded, layout):
    model = MODELS[layout]
    recorded(f"coco/{model}")
    rows = dict(np.load(scenes.DATA / "coco" / f"{model}.npz"))
    categories = json.loads((scenes.DATA / "coco" / "instances.json").read_text())["categories"]
    category_ids = np.sort([category["id"] for category in categories])
    assert scenes.raw_heads(model)
    for head in scenes.raw_heads(model):
        side, (height, width) = 416 if layout == "yolox" else 640, head["image_hw"]
        found = boxcull.from_yolo(
            head["output"],
            layout,
            score_threshold=0.001,
            iou_threshold=None,
            multi_label=True,
            input_hw=(side, side),
            image_hw=head["image_hw"],
        )
        mine = rows["image_ids"] == head["image_id"]
        assert len(found) == pytest.approx(mine.sum(), rel=0.005)
        for row in np.flatnonzero(mine & (rows["scores"] > 0.002))[::5]:
            box = rows["boxes"][row].clip(0, [width, height, width, height])
            matches = category_ids[found.labels] == rows["labels"][row]
            matches &= abs(found.scores / rows["scores"][row] - 1) < 0.002
            assert abs(found.boxes[matches] - box).max(axis=1).min() < 0.5


@every_layout
@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("class_agnostic", [False, True])
def test_a_batch_is_filtered_and_suppressed(layout, multi_label, class_agnostic):
    rng = np.random.default_rng(0)
    raw, corners, scores, labels, ids = [], [], [], [], []
    for image, count in enumerate([90, 0, 40]):
        boxes = scenes.objects(count, seed=image).boxes
        probabilities = rng.random((count, 11)) ** 8
        centred = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
        raw.append(make_head(layout, (96, 160), centred, probabilities, rng))
        is_best = probabilities == probabilities.max(axis=1, keepdims=True)
        row, label = np.nonzero((probabilities > 0.25) & (multi_label | is_best))
        corners += boxes[row].tolist()
        scores += probabilities[row, label].tolist()
        labels, ids = labels + label.tolist(), ids + [image] * len(row)
    corners, scores, labels, ids = map(np.array, (corners, scores, labels, ids))
    keep = nms(by_metric(corners), scores, 0.7, None if class_agnostic else labels, ids, None, 30)

    options = {"multi_label": multi_label, "class_agnostic": class_agnostic}
    found = boxcull.from_yolo(
        np.stack(raw), layout, max_detections=30, input_hw=(96, 160), **options
    )
    assert found.image_ids.tolist() == ids[keep].tolist()
    assert found.labels.tolist() == labels[keep].tolist()
    np.testing.assert_allclose(found.scores, scores[keep], rtol=1e-6)
    np.testing.assert_allclose(found.boxes, corners[keep], atol=1e-3)


@every_layout
@pytest.mark.parametrize(
    ("resize", "scales", "pads"),
    [  # 333 x 777 becomes 137 x 320, and 501 x 199 becomes 256 x 102, in an input of 256 x 320.
        ("center", [[320 / 777] * 2, [256 / 501] * 2], [[0, 59], [109, 0]]),
        ("top_left", [[320 / 777] * 2, [256 / 501] * 2], [[0, 0], [0, 0]]),
        ("stretch", [[320 / 777, 256 / 333], [320 / 199, 256 / 501]], [[0, 0], [0, 0]]),
    ],
)
def test_the_resize_is_undone_for_odd_sizes(layout, resize, scales, pads):
    photo = np.array([[50, 60, 20, 30], [190, 325, 40, 40]], float)
    raw = [
        make_head(
            layout,
            (256, 320),
            photo * np.tile(scale, 2) + [*pad, 0, 0],
            np.array([[0.9], [0.8]]),
            np.random.default_rng(0),
        )
        for scale, pad in zip(scales, pads, strict=True)
    ]
    is_usual = resize == ("top_left" if layout == "yolox" else "center")
    found = boxcull.from_yolo(
        np.stack(raw),
        layout,
        input_hw=(256, 320),
        image_hw=[(333, 777), (501, 199)],
        resize=None if is_usual else resize,
    )
    expected = [[40, 45, 60, 75], [170, 305, 210, 333], [40, 45, 60, 75], [170, 305, 199, 345]]
    np.testing.assert_allclose(found.boxes, expected, atol=1e-3)


@every_layout
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_tensors_and_the_filter_for_other_devices(monkeypatch, layout, dtype):
    rng = np.random.default_rng(0)
    head = make_head(layout, (64, 64), rng.uniform(9, 50, (30, 4)), rng.random((30, 3)) ** 3, rng)
    raw = torch.tensor(head[None]).to(dtype).requires_grad_()
    expected = boxcull.from_yolo(raw.detach().float().numpy(), layout)
    on_host = boxcull.from_yolo(raw, layout)
    as_head = yolo._as_head
    monkeypatch.setattr(yolo, "_as_head", lambda *given, on_device: as_head(*given, on_device=True))
    for found in on_host, boxcull.from_yolo(raw, layout):
        assert len(found) > 5
        assert torch.equal(found.boxes, torch.tensor(expected.boxes))
        assert torch.equal(found.labels, torch.tensor(expected.labels))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_score_must_be_strictly_above_the_threshold(dtype):
    raw = np.ones((1, 5, 2), dtype)
    raw[0, 4] = 0.25, np.nextafter(dtype(0.25), dtype(1))
    assert boxcull.from_yolo(raw, "v8", iou_threshold=None).scores.tolist() == [raw[0, 4, 1]]


@pytest.mark.parametrize("anchors", [25200, 25500, 4200, 2535])
def test_v5_heads_of_two_three_and_four_levels(anchors):
    assert len(boxcull.from_yolo(with_value((1, anchors, 85), (0, 0), 0.9), "v5")) == 1


def with_value(shape, index, value):
    raw = np.zeros(shape, np.float32)
    raw[index] = value
    return raw


@pytest.mark.parametrize(
    ("raw", "layout", "options", "message"),
    [
        (np.zeros((1, 84, 8400)), "v5", {}, "looks like layout 'v8'"),
        (np.zeros((1, 25200, 85)), "v8", {}, "looks like layout 'v5'"),
        (np.zeros((1, 25200, 85)), "yolox", {}, "looks like layout 'v5'"),
        (np.zeros((1, 3549, 85)), "v5", {}, "looks like layout 'yolox'"),
        (np.zeros((1, 8400, 84)), "v8", {}, "'v8' transposed"),
        (np.zeros((1, 5040, 85)), "yolox", {}, "pass input_hw"),
        ((np.zeros((1, 84, 8400)), []), "v8", {}, "pass its first"),
        (np.zeros((1, 84, 8400)), "v8", {"image_hw": (5, 5)}, "both input_hw and image_hw"),
        (np.zeros((1, 84, 8400)), "v8", {"input_hw": (5, 5, 3)}, r"must be \(height, width\)"),
        (with_value((2, 6, 9), (1, 5, 7), -np.nan), "v8", {}, "anchor 7 of image 1 is not finite"),
        (with_value((1, 6, 9), (0, 5, 7), -3), "v8", {}, "score -3; is that a logit"),
        (with_value((1, 9, 6), (0, 7), [0, 0, -1, 1, 1, 1]), "v5", {}, "negative or enormous"),
    ],
)
def test_a_head_that_does_not_fit_is_refused(raw, layout, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        boxcull.from_yolo(raw, layout, **options)
