import contextlib
import json

import numpy as np
import pytest
import torch

import boxcull
from benchmarks import scenes
from benchmarks.heads import makers, recorded_heads
from boxcull._records.decoding import heads, outputs
from tests.records.decoding.made import EVERY_KIND, Scene, make_head
from tests.reference.suppression import by_metric, nms

MODELS = {"v5": "yolov5n", "v8": "yolov8n", "yolox": "yolox_nano"}
every_layout = pytest.mark.parametrize("layout", MODELS)
every_kind = pytest.mark.parametrize(("layout", "task"), EVERY_KIND)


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


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_score_must_be_strictly_above_the_threshold(dtype):
    raw = np.ones((1, 5, 2), dtype)
    raw[0, 4] = 0.25, np.nextafter(dtype(0.25), dtype(1))
    assert boxcull.from_yolo(raw, "v8", iou_threshold=None).scores.tolist() == [raw[0, 4, 1]]


@pytest.mark.parametrize("anchors", [25200, 25500, 4200, 2535, 8400])
def test_v5_heads_with_any_number_of_anchors(anchors):
    raw = np.zeros((1, anchors, 85), np.float32)
    raw[0, 0, :6] = 320, 320, 100, 50, 0.9, 0.9
    assert boxcull.from_yolo(raw, "v5").boxes.tolist() == [[270, 295, 370, 345]]


def mask_iou(ours, theirs):
    return (ours & theirs).sum(axis=(1, 2)) / np.maximum((ours | theirs).sum(axis=(1, 2)), 1)


@pytest.mark.parametrize(
    ("model", "layout", "task"),
    [
        ("yolov8n_seg", "v8", "segment"),
        ("yolov8n_pose", "v8", "pose"),
        ("yolo26n_obb_dense", "v8", "obb"),
        ("yolo26n_obb", "end2end", "obb"),
        ("yolo26n", "end2end", "detect"),
    ],
)
def test_real_heads_give_the_makers_results(model, layout, task):
    for head in list(recorded_heads(model)) or pytest.skip("no recorded heads"):
        sizes = {key: head[key] for key in ("input_hw", "image_hw")}
        found = boxcull.from_yolo(head["raw"], layout, task=task, **sizes)
        boxes = head["rboxes" if task == "obb" else "boxes"]
        assert len(found) == pytest.approx(len(boxes), rel=0.01 * (task == "obb"))
        distances = abs(boxes[:, None] - found.boxes).max(axis=2)
        found = found[(distances + (head["labels"][:, None] != found.labels)).argmin(axis=1)]
        assert found.labels.tolist() == head["labels"].tolist()
        assert found.scores.tolist() == head["scores"].tolist()
        np.testing.assert_allclose(found.boxes, boxes, atol=0.01)
        if task == "pose":
            np.testing.assert_allclose(found.keypoints, head["keypoints"], atol=0.01)
        if task == "segment":
            masks = np.unpackbits(head["masks_native"], axis=-1, count=sizes["image_hw"][1])
            assert mask_iou(found.masks.to_dense(), masks > 0).min() > 0.995


@every_kind
@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize(
    ("classes", "input_hw"), [(1, (96, 96)), (2, (224, 128)), (90, (128, 160))]
)
def test_every_kind_of_head(layout, task, background, classes, input_hw):
    scene = Scene(layout, task, classes, input_hw, background=background)
    options = {"task": task, "input_hw": input_hw}
    scene.check(boxcull.from_yolo(scene.raw, layout, **options))
    scene.check(boxcull.from_yolo(scene.raw[::-1], layout, num_classes=classes, **options))
    if layout == "v8":
        turned = scene.raw[0].swapaxes(1, 2)
        for head in turned, turned.copy():
            scene.check(boxcull.from_yolo([head, *scene.raw[1:]], layout, **options))
    if layout != "yolox":
        shape = (17, 3) if task == "pose" else None
        raw = scene.normalized()
        scene.check(
            boxcull.from_yolo(raw, layout, normalized=True, keypoint_shape=shape, **options)
        )


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("like", ["v5", "v8"])
@pytest.mark.parametrize("task", ["detect", "segment", "pose"])
def test_a_new_head_is_one_record(monkeypatch, channels_first, like, task):
    scoring, name = heads.LAYOUTS[like].scoring, f"{like} in corners, {channels_first}"
    layout = heads.Layout((), "", heads.CORNERS, scoring, channels_first=channels_first)
    monkeypatch.setitem(heads.LAYOUTS, name, layout)
    scene = Scene(like, task)
    rows = scene.raw[0][0].T.copy() if like == "v8" else scene.raw[0][0]
    rows[:, :4] = boxcull.convert(rows[:, :4], "cxcywh", "xyxy")
    raw = [(rows.T.copy() if channels_first else rows)[None], *scene.raw[1:]]
    scene.check(boxcull.from_yolo(raw, name, task=task, input_hw=scene.input_hw))


@every_kind
@pytest.mark.parametrize("background", [False, True])
def test_empty_images_and_batches(layout, task, background):
    scene = Scene(layout, task, background=background)
    options = {"task": task, "input_hw": scene.input_hw, "image_hw": (50, 70)}
    for raw in scene.raw, [np.zeros_like(part) for part in scene.raw], [p[:0] for p in scene.raw]:
        found = boxcull.from_yolo(raw, layout, score_threshold=0.95, **options)
        assert found.boxes.shape == (0, 5 if task == "obb" else 4)
        assert task != "segment" or len(found.masks) == 0
        assert task != "pose" or len(found.keypoints) == 0


@every_kind
@pytest.mark.parametrize("resize", ["center", "top_left"])
def test_a_batch_may_mix_image_sizes(layout, task, resize):
    first, second = (Scene(layout, task, seed=seed) for seed in (1, 2))
    raw = [np.concatenate(parts) for parts in zip(first.raw, second.raw, strict=True)]
    sizes, options = [(300, 800), (256, 100)], {"task": task, "input_hw": first.input_hw}
    found = boxcull.from_yolo(raw, layout, image_hw=sizes, resize=resize, **options)
    later = boxcull.from_yolo(raw, layout, **options).to_image(first.input_hw, sizes, resize)
    np.testing.assert_allclose(found.boxes, later.boxes, atol=1e-3)
    if task == "pose":
        np.testing.assert_allclose(found.keypoints, later.keypoints, atol=1e-3)
    for some, scene, size in zip(found.by_image().values(), (first, second), sizes, strict=True):
        alone = boxcull.from_yolo(scene.raw, layout, image_hw=size, resize=resize, **options)
        assert some.boxes.tolist() == alone.boxes.tolist()
        assert task != "segment" or some.masks.to_rle() == alone.masks.to_rle()


@pytest.mark.parametrize("layout", ["v8", "end2end"])
@pytest.mark.parametrize(
    ("classes", "shape", "options"),
    [
        (1, (21, 3), {}),
        (1, (12, 2), {}),
        (1, (8, 3), {}),
        (4, (16, 3), {"num_classes": 4}),
        (3, (4, 2), {"keypoint_shape": [4, 2]}),
    ],
)
def test_other_keypoints(layout, classes, shape, options):
    scene = Scene(layout, "pose", classes, keypoint_shape=shape)
    scene.check(boxcull.from_yolo(scene.raw, layout, task="pose", **options))


@pytest.mark.parametrize(
    ("resize", "image_hw", "rows", "columns"),
    [  # The cells that the image covers.
        ("stretch", (128, 160), (0, 32), (0, 40)),
        ("stretch", (7, 11), (0, 32), (0, 40)),
        ("stretch", (97, 2401), (0, 32), (0, 40)),
        ("center", (300, 500), (4, 28), (0, 40)),
        ("center", (64, 40), (0, 32), (10, 30)),
        ("top_left", (333, 555), (0, 24), (0, 40)),
    ],
)
@pytest.mark.parametrize("count", [32, 5])
def test_masks_are_the_upsampled_prototypes_inside_the_box(resize, image_hw, rows, columns, count):
    scene = Scene("v8", "segment")
    head, prototypes = scene.raw[0][:, : 7 + count], scene.raw[1][:, :count]
    covered = prototypes[..., slice(*rows), slice(*columns)]
    logits = torch.tensor(np.einsum("np,bphw->bnhw", scene.extras[:, :count], covered))
    logits = torch.nn.functional.interpolate(logits, image_hw, mode="bilinear")[0].numpy()
    ys, xs = np.indices(image_hw)
    for maps in prototypes, prototypes.transpose(0, 2, 3, 1).copy():
        options = {"task": "segment", "image_hw": image_hw, "resize": resize}
        found = boxcull.from_yolo([head, maps], "v8", **options)
        x1, y1, x2, y2 = found.boxes.T[..., None, None]
        expected = (logits > 0) & (xs >= x1) & (xs < x2) & (ys >= y1) & (ys < y2)
        assert expected.any()
        assert not ((found.masks.to_dense() != expected) & (abs(logits) > 1e-4)).any()


@pytest.mark.parametrize("image_hw", [(101, 160), (100, 160), (310, 400), (640, 333), (57, 43)])
def test_masks_agree_with_the_makers_where_the_letterbox_cuts_a_cell(image_hw):
    scene = Scene("v8", "segment")
    found = boxcull.from_yolo(scene.raw, "v8", task="segment", image_hw=image_hw)
    theirs = makers(scene.raw, "segment", 3, scene.input_hw, image_hw)()
    found = found[found.masks.areas > 0]  # They drop the others.
    np.testing.assert_allclose(found.boxes, theirs.boxes.xyxy, atol=1e-3)
    assert mask_iou(found.masks.to_dense(), theirs.masks.data.numpy() > 0).min() > 0.999


@pytest.mark.parametrize("input_hw", [(128, 128), (128, 160), (160, 128), (64, 96)])
def test_prototypes_as_wide_as_they_are_many(input_hw):
    head, prototypes = Scene("v8", "segment", input_hw=input_hw).raw
    first, last = (
        boxcull.from_yolo([head, maps], "v8", task="segment", input_hw=input_hw).masks
        for maps in (prototypes, prototypes.transpose(0, 2, 3, 1).copy())
    )
    assert first.areas.sum() > 100
    assert (first.to_dense() != last.to_dense()).sum() < 3


def test_an_image_without_objects_has_no_masks_of_its_size():
    options = {"task": "segment", "score_threshold": 0.95}
    scene, image_hw = Scene("v8", "segment"), (200, 300)
    direct = boxcull.from_yolo(scene.raw, "v8", image_hw=image_hw, **options)
    later = boxcull.from_yolo(scene.raw, "v8", **options).to_image(scene.input_hw, image_hw)
    assert direct.masks.to_dense().shape == later.masks.to_dense().shape == (0, *image_hw)


def test_a_large_image_is_mapped_by_its_rounded_side():
    raw = np.float32([[[0, 106, 640, 533, 0.9, 0]]])  # 2666 rows were resized to 427, not 426.56.
    found = boxcull.from_yolo(raw, "end2end", input_hw=(640, 640), image_hw=(2666, 4000))
    raw[0, 0, 3] -= 1
    nearly = boxcull.from_yolo(raw, "end2end", input_hw=(640, 640), image_hw=(2666, 4000))
    assert found.boxes.tolist() == [[0, 0, 4000, 2666]]
    assert nearly.boxes[0, 3] == pytest.approx(2666 - 2666 / 427, abs=0.01)


def test_a_stretched_oriented_box_keeps_its_area_and_longer_axis():
    raw = np.float32([[[50, 50, 40, 10, 0.9, 0, np.pi / 4], [20, 20, 10, 30, 0.8, 0, 0]]])
    sizes = {"input_hw": (100, 100), "image_hw": (100, 200), "resize": "stretch"}
    length = 40 * 2.5**0.5
    expected = [[100, 50, length, 800 / length, np.arctan(0.5)], [40, 20, 20, 30, 0]]
    found = boxcull.from_yolo(raw, "end2end", task="obb", **sizes)
    np.testing.assert_allclose(found.boxes, expected, atol=1e-4)


def test_oriented_boxes_are_suppressed_on_probiou_unless_told():
    raw = np.zeros((1, 6, 21), np.float32)  # Two squares, which ProbIoU cannot tell apart.
    raw[0, :, :2] = np.transpose([[20, 20, 10, 10, 0.9, 0], [20, 20, 10, 10, 0.8, np.pi / 4]])
    assert len(boxcull.from_yolo(raw, "v8", task="obb", iou_threshold=0.75)) == 1
    assert len(boxcull.from_yolo(raw, "v8", task="obb", iou_threshold=0.75, metric="iou")) == 2


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({}, 3),
        ({"iou_threshold": 0.7}, 2),
        ({"class_agnostic": True}, 1),
        ({"max_detections": 2}, 2),
    ],
)
def test_end_to_end_rows_are_suppressed_only_on_request(options, count):
    raw = np.float32([[10, 10, 50, 50, 0.9 - row / 10, row // 2] for row in range(3)])
    assert len(boxcull.from_yolo(raw, "end2end", **options)) == count


@pytest.mark.parametrize("layout", ["v5", "v8", "end2end"])
@pytest.mark.parametrize(
    "options",
    [
        {"classes": [0]},
        {"classes": 1},
        {"classes": np.array([0, 2]), "score_threshold": 0.55},
        {"classes": []},
        {"score_threshold": {2: 0.95, 0: 0.55}},
        {"score_threshold": [0.55, 0.25, 0.95]},
    ],
)
def test_classes_and_thresholds_apply_before_the_cap(layout, options):
    scene = Scene(
        layout,
        "detect",
    )
    threshold = options.get("score_threshold")
    by_class = dict(enumerate(threshold)) if isinstance(threshold, list) else threshold
    everything = boxcull.from_yolo(scene.raw, layout)
    expected = everything.filter(classes=options.get("classes"), score_threshold=by_class)[:2]
    found = boxcull.from_yolo(scene.raw, layout, max_detections=2, **options)
    assert found.scores.tolist() == expected.scores.tolist()


def quantized(values, dtype):
    limits = np.iinfo(dtype)
    scale = float(values.max() - min(values.min(), 0)) / (limits.max - limits.min - 1)
    zero_point = limits.min + int(np.ceil(-min(values.min(), 0) / scale))
    return (values / scale + zero_point).round().astype(dtype), (scale, zero_point)


@pytest.mark.parametrize(
    ("layout", "task"), [("v5", "detect"), ("v8", "pose"), ("v8", "segment"), ("end2end", "detect")]
)
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_quantized_outputs(monkeypatch, layout, task, dtype):
    scene = Scene(layout, task, classes=1 if task == "pose" else 3)
    raw, pairs = zip(*(quantized(part, dtype) for part in scene.normalized()), strict=True)
    real = [
        (q.astype(np.float32) - zero) * np.float32(s)
        for q, (s, zero) in zip(raw, pairs, strict=True)
    ]
    if layout == "end2end":
        real[0][..., 5] = real[0][..., 5].round()
    options = {"task": task, "normalized": True, "input_hw": scene.input_hw}
    expected = boxcull.from_yolo(real, layout, **options)
    options["quantization"] = pairs if task == "segment" else pairs[0]
    on_host = boxcull.from_yolo(raw, layout, **options)
    monkeypatch.setattr(outputs, "is_on_device", lambda array: True)
    for found in on_host, boxcull.from_yolo(list(map(torch.tensor, raw)), layout, **options):
        scene.check(found, atol=5)
        assert found.boxes.tolist() == expected.boxes.tolist()
        if task == "segment":
            assert (found.masks.to_dense() != expected.masks.to_dense()).sum() < 3


@every_kind
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_tensors_and_the_path_for_other_devices(monkeypatch, layout, task, dtype):
    both = zip(Scene(layout, task).raw, Scene(layout, task, seed=1).raw, strict=True)
    raw = [torch.tensor(np.concatenate(parts)).to(dtype).requires_grad_() for parts in both]
    options = {"task": task, "input_hw": (128, 160), "image_hw": (200, 300)}
    expected = boxcull.from_yolo([part.detach().float().numpy() for part in raw], layout, **options)
    on_host = boxcull.from_yolo(raw, layout, **options)

    moved, numpy = [], torch.Tensor.numpy
    monkeypatch.setattr(outputs, "is_on_device", lambda array: True)
    monkeypatch.setattr(
        torch.Tensor, "numpy", lambda t, **k: moved.append(t.numel()) or numpy(t, **k)
    )
    on_device = boxcull.from_yolo(raw, layout, **options)
    assert 0 < sum(moved) < sum(part.numel() for part in raw) / 4
    for found in on_host, on_device:
        assert len(found) == 10
        assert torch.equal(found.boxes, torch.tensor(expected.boxes))
        assert torch.equal(found.labels, torch.tensor(expected.labels))
        assert task != "pose" or torch.equal(found.keypoints, torch.tensor(expected.keypoints))
        assert task != "segment" or (found.masks.to_dense() != expected.masks.to_dense()).sum() < 3


def test_outputs_as_runtimes_give_them():
    scene, maps = Scene("v8", "segment"), [np.zeros((1, 67, side, side)) for side in (16, 8, 4)]
    head, prototypes = scene.raw
    for raw in (
        {"output1": prototypes, "output0": head},
        ((head, prototypes), {"feats": maps}),
        (head, (maps, head[:, -32:], prototypes)),
        [head, None, prototypes],
        [head[0], prototypes[0]],
    ):
        scene.check(boxcull.from_yolo(raw, "v8", task="segment"))
    scene = Scene("v5", "detect")
    head = scene.raw[0]
    for raw in head[0], [head[0]], head.tolist(), (head, maps), [head, *(m[None] for m in maps)]:
        scene.check(boxcull.from_yolo(raw, "v5"))


def test_arbitrary_arrays_are_decoded_or_refused():
    rng, decoded = np.random.default_rng(0), 0
    for _ in range(400):
        layout, task = EVERY_KIND[rng.integers(len(EVERY_KIND))]
        shape = rng.integers(3), *rng.choice([0, 1, 5, 6, 7, 21, 38, 57, 84], 2)
        head = rng.random(shape) ** rng.choice([0, 1, 20])
        (head[:, :4] if layout == "v8" else head[..., :4])[...] *= rng.choice([1, 60, 1e20])
        raw = [head] + [rng.normal(size=(shape[0], 32, 16, 16))] * (task == "segment")
        with contextlib.suppress(boxcull.InputError):
            found = boxcull.from_yolo(raw, layout, task=task, input_hw=(64, 64), image_hw=(7, 90))
            assert np.isfinite(found.boxes).all()
            decoded += 1
    assert decoded > 20


def test_every_half_precision_number_is_widened_exactly():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(outputs.Output(halves).as_real(halves), halves.astype(np.float32))
