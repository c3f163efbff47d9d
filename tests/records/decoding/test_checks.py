"""A head under the wrong options gives the right answer, or a refusal whose hint gives it."""

import itertools

import numpy as np
import pytest

from benchmarks import scenes
from benchmarks.heads import recorded_heads
from boxcull import InputError, from_yolo
from tests.records.decoding.made import EVERY_KIND, Scene


def hints(error):
    """Each set of options that the message offers."""
    alternatives = itertools.groupby(error.args, lambda part: part == "; or ")
    return [
        dict(p for p in parts if not isinstance(p, str))
        for is_or, parts in alternatives
        if not is_or
    ]


def check_every_claim(raw, right, **options):
    expected = from_yolo(raw, **right, **options)
    assert len(expected)
    for layout, task in EVERY_KIND:
        claim = {"layout": layout, "task": task}
        try:
            results = [from_yolo(raw, **claim, **options)]
        except InputError as error:
            results = [from_yolo(raw, **claim | hint, **options) for hint in hints(error)]
        for found in results:
            assert found.labels.tolist() == expected.labels.tolist()
            np.testing.assert_allclose(found.boxes, expected.boxes)
            assert (found.keypoints is None) == (expected.keypoints is None)


@pytest.mark.parametrize(("layout", "task"), EVERY_KIND)
@pytest.mark.parametrize("classes", [1, 2, 80])
def test_made_heads_under_every_claim(layout, task, classes):
    scene = Scene(layout, task, classes, input_hw=(160, 128))
    right, sizes = {"layout": layout, "task": task}, {"input_hw": scene.input_hw}
    check_every_claim(scene.raw, right, **sizes)
    if layout == "v8":
        check_every_claim([scene.raw[0].swapaxes(1, 2), *scene.raw[1:]], right, **sizes)
    if layout != "yolox" and (task != "pose" or classes == 1):
        check_every_claim(scene.normalized(), right | {"normalized": True}, **sizes)


@pytest.mark.parametrize(
    ("model", "layout", "task"),
    [
        ("yolov5n", "v5", "detect"),
        ("yolov8n", "v8", "detect"),
        ("yolox_nano", "yolox", "detect"),
        ("yolov8n_seg", "v8", "segment"),
        ("yolov8n_pose", "v8", "pose"),
        ("yolo26n_obb_dense", "v8", "obb"),
        ("yolo26n_obb", "end2end", "obb"),
        ("yolo26n", "end2end", "detect"),
    ],
)
def test_real_heads_under_every_claim(model, layout, task):
    plain = [[head["output"].astype(np.float32)] for head in scenes.raw_heads(model)]
    for raw in (
        plain or [h["raw"] for h in recorded_heads(model)] or pytest.skip("no recorded heads")
    ):
        check_every_claim(raw, {"layout": layout, "task": task})
        if layout == "v8":
            check_every_claim([raw[0].swapaxes(1, 2), *raw[1:]], {"layout": layout, "task": task})


def padded(shape, *rows):
    """Zeros, but for the first channels of the first anchors."""
    raw = np.zeros(shape, np.float32)
    for anchor, row in zip(raw[0].T if shape[1] < shape[2] else raw[0], rows, strict=False):
        anchor[: len(row)] = row
    return raw


BOX = 320, 320, 100, 50
FINISHED = (100, 120, 200, 220, 0.9, 0), (300, 300, 400, 380, 0.8, 1)
POSES = (0.5, 0.5, 0.2, 0.4, 0.75, 0.5, 0.4, 0.9), (0.8, 0.8, 0.1, 0.1, 0.01, 0.8, 0.7, 0.02)


@pytest.mark.parametrize(
    ("raw", "layout", "options", "hint"),
    [
        (padded((1, 8400, 85), (320, 320, 20, 24, 0.9, 0.9)), "yolox", {}, "yolox_decoded"),
        (padded((1, 8400, 85), (*BOX, 0.9, 0.9)), "v8", {}, "yolox_decoded"),
        (padded((1, 3549, 85), (0.5, 0.5, 2.5, 1.8, 0.9, 0.9)), "v5", {}, "yolox"),
        (padded((1, 300, 6), *FINISHED), "v8", {}, "end2end"),
        (padded((1, 100, 6), *FINISHED), "v8", {}, "end2end"),
        (
            padded((1, 300, 6), *FINISHED),
            "v5",
            {"num_classes": 1},
            {"layout": "end2end", "num_classes": None},
        ),
        (padded((1, 300, 6), FINISHED[0]), "v5", {}, "end2end"),
        (padded((1, 8400, 84), (*BOX, 0.75)), "yolox", {}, "v8"),
        (padded((1, 5880, 84), (*BOX, 0.75)), "v5", {}, "v8"),
        (padded((1, 5040, 84), (*BOX, 0, 0, 0.75)), "v5", {}, "v8"),
        (np.zeros((1, 84, 8400)), "v5", {}, "v8"),
        (padded((1, 116, 8400), (*BOX, 0.75, *[0] * 79, -0.4)), "v8", {}, {"task": "segment"}),
        (padded((1, 56, 8400), (*BOX, 0.75, 300, 310, 0.9)), "v8", {}, {"task": "pose"}),
        (padded((1, 20, 21504), (*BOX, 0.75, *[0] * 14, 1.2)), "v8", {}, {"task": "obb"}),
        (padded((1, 56, 8400), *POSES), "v8", {}, {"task": "pose", "normalized": True}),
        (padded((1, 84, 8400), POSES[0][:5]), "v8", {"input_hw": (9, 9)}, {"normalized": True}),
        (padded((1, 84, 8400), (*BOX, 0.75)), "v8", {"normalized": True}, {"normalized": False}),
        (padded((1, 84, 8400), (*BOX, 0.75)), "v8", {"num_classes": 3}, {"num_classes": 80}),
        (
            Scene("v8", "pose", 4, keypoint_shape=(16, 3)).raw,
            "v8",
            {"task": "pose"},
            {"keypoint_shape": (16, 3)},
        ),
        (padded((1, 84, 8400), (*BOX, 0.75)), "v8", {"task": "pose"}, {"task": "detect"}),
        (padded((1, 84, 8400)), "yolo11", {}, "v8"),
        (padded((1, 300, 6)), "YOLOv10n", {}, "end2end"),
    ],
)
def test_the_option_that_fits_is_named(raw, layout, options, hint):
    with pytest.raises(InputError) as caught:
        from_yolo(raw, layout, **options)
    assert hints(caught.value)[0] == ({"layout": hint} if isinstance(hint, str) else hint)
    assert "logit" not in str(caught.value)


def with_value(shape, index, value):
    raw = np.zeros(shape, np.float32)
    raw[index] = value
    return raw


PLAIN, SEGMENT = Scene("v8", "detect", input_hw=(128, 256)).raw[0], Scene("v8", "segment").raw
BYTES = [np.zeros(part.shape, np.int8) for part in SEGMENT]


@pytest.mark.parametrize(
    ("raw", "options", "message"),
    [
        (np.zeros((1, 5040, 85)), {"layout": "yolox"}, "pass input_hw"),
        (np.zeros((1, 8400, 85)), {"layout": "yolox", "task": "pose"}, "must be 'detect' for"),
        (PLAIN, {"task": "seg"}, "did you mean 'segment'"),
        (PLAIN, {"image_hw": (5, 5)}, "both input_hw and image_hw"),
        (PLAIN, {"input_hw": (5, 5, 3)}, r"must be \(height, width\).*shape\[:2\]"),
        (PLAIN, {"input_hw": (256, 128)}, r"256 high and 128 wide; it fits input_hw=\(128, 256"),
        (Scene("v5", "detect").raw, {"layout": "v5", "input_hw": (256, 320)}, "check input_hw"),
        (np.zeros((1, 25200, 85)), {"layout": "yolox"}, "layout='v5'"),
        (padded((1, 9, 6), (*BOX, 0.9, 2)), {"layout": "end2end"}, "box_format='cxcywh'"),
        (padded((1, 6, 21), (*BOX, 0.9, 45)), {"task": "obb"}, "no angle in radians"),
        (PLAIN, {"classes": [3]}, "class 3, but the model's are 0 to 2"),
        (PLAIN, {"classes": ["cat"]}, "by their indices, not 'cat'"),
        (PLAIN, {"score_threshold": [0.5, 0.5]}, "2 entries for 3 classes"),
        (PLAIN, {"score_threshold": {0: 25}}, "for 25%, pass 0.25"),
        (PLAIN, {"keypoint_shape": (17, 3)}, "needs task='pose'"),
        (PLAIN, {"quantization": (0.1, 0)}, "is for outputs of 8- or 16-bit integers"),
        ([PLAIN, PLAIN], {}, "must hold one head"),
        (SEGMENT[0], {"task": "segment"}, r"raw=\[head, prototypes\]"),
        (SEGMENT, {"task": "segment", "input_hw": (160, 128)}, "do not cover input_hw"),
        ([SEGMENT[0], SEGMENT[1] * np.inf], {"task": "segment"}, "prototypes that are not finite"),
        ([SEGMENT[0], SEGMENT[1][:0]], {"task": "segment"}, "prototypes for each image"),
        (BYTES[0], {}, r"holds int8; pass the runtime's \(scale, zero_point\)"),
        (BYTES[0], {"quantization": (2.5, -128)}, "round every score away"),
        (BYTES, {"task": "segment", "quantization": (0.01, 0)}, "for each of 2 outputs"),
        (padded((1, 68, 84), POSES[0]), {"task": "pose", "normalized": True}, "keypoint_shape"),
        (with_value((2, 6, 9), (1, 5, 7), -np.nan), {}, "anchor 7 of image 1 is not finite"),
        (with_value((1, 6, 9), (0, 5, 7), -3), {}, "score -3; is that a logit"),
        (Scene("v5", "detect", input_hw=(96, 96)).raw[0].swapaxes(1, 2), {}, "swap the last two"),
        (
            padded((1, 5, 9), *[(*BOX, 0.5)] * 8, (9, 9, -np.inf, 9, 0.5)),
            {},
            "anchor 8 .* not finite",
        ),
        (PLAIN * 12 - 9, {}, "is that a logit"),
        (padded((1, 9, 6), (0, 0, -1, 1, 1, 1)), {"layout": "v5"}, "negative"),
    ],
)
def test_other_refusals(raw, options, message):
    with pytest.raises(InputError, match=message):
        from_yolo(raw, **{"layout": "v8"} | options)


@pytest.mark.parametrize("classes", [1, 7, 8, 9, 16, 21])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, -0.5, 1.5])
def test_a_bad_score_is_seen_in_every_class(classes, value):
    for channel in range(4, 4 + classes):
        with pytest.raises(InputError, match="anchor 70 of image 0"):
            from_yolo(with_value((1, 4 + classes, 84), (0, channel, 70), value), "v8")


def test_num_classes_settles_a_doubt():
    raw = padded((1, 8400, 6), (*BOX, 0.9, 0.8))  # Two classes at once, or objectness and one.
    with pytest.raises(InputError, match="pass num_classes"):
        from_yolo(raw, "v8")
    assert from_yolo(raw, "v8", num_classes=2, multi_label=True).labels.tolist() == [0, 1]


@pytest.mark.parametrize("classes", [1, 80])
def test_yolov6_writes_one_for_every_objectness(classes):
    scene = Scene("v8", "detect", classes, input_hw=(160, 128))
    raw = np.insert(scene.raw[0], 4, 1, axis=1).swapaxes(1, 2).copy()
    scene.check(from_yolo(raw, "v5"))
    check_every_claim(raw, {"layout": "v5"}, input_hw=scene.input_hw)
    raw[..., 5:] *= 0.01
    assert len(from_yolo(raw, "v5")) == 0


def test_the_background_of_many_classes_is_not_taken_for_objectness():
    scene = Scene("v8", "detect", 600, input_hw=(192, 256))  # As many anchors as v5 has at 128.
    scene.check(from_yolo(scene.raw, "v8"))
    check_every_claim(scene.raw[0].swapaxes(1, 2), {"layout": "v8"}, input_hw=scene.input_hw)


@pytest.mark.parametrize("task", ["detect", "segment"])
def test_a_transposed_head_with_more_classes_than_anchors(task):
    scene = Scene("v8", task, 200, input_hw=(96, 96))
    raw = [scene.raw[0].swapaxes(1, 2), *scene.raw[1:]]
    scene.check(from_yolo(raw, "v8", task=task, input_hw=scene.input_hw))


@pytest.mark.parametrize("options", [{"num_classes": 2}, {"score_threshold": [0.3, 0.3]}])
def test_end_to_end_labels_are_checked_against_the_number_of_classes(options):
    assert len(from_yolo(Scene("end2end", "detect", 2).raw, "end2end", **options)) == 5
    with pytest.raises(InputError, match="gives 2 classes, but the head names class 2"):
        from_yolo(Scene("end2end", "detect", 3).raw, "end2end", **options)


@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb"])
@pytest.mark.parametrize(
    ("box", "score", "label", "extra"),
    [(0, 0, -1, 0), (-1, -1, -1, -1), (0, -1, -1, 0), (0, -1, 0, 0), (-1, 0, 0, 0), (9, 0, -1, 0)],
)
def test_end_to_end_rows_may_be_padded_with_minus_one(task, box, score, label, extra):
    scene = Scene("end2end", task)
    head = scene.raw[0]
    head[0, 5:] = [*[box] * 4, score, label, *[extra] * (head.shape[2] - 6)]
    scene.check(from_yolo(scene.raw, "end2end", task=task))
    check_every_claim(scene.raw, {"layout": "end2end", "task": task})
    head[0, :5] = head[0, 5]
    assert len(from_yolo(scene.raw, "end2end", task=task, score_threshold=0)) == 0


def test_v5_may_have_four_anchors_for_each_cell():
    scene = Scene("v5", "detect")
    head = scene.raw[0]
    background = head[:, head[0, :, 4] < 0.1][:, : head.shape[1] // 3]
    scene.check(from_yolo(np.hstack([head, background]), "v5", input_hw=scene.input_hw))
