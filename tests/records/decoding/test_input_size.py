"""A wrong `input_hw` is refused wherever the head shows it, and a right one never."""

import itertools

import numpy as np
import pytest

from benchmarks import scenes
from benchmarks.heads import recorded_heads
from boxcull import InputError, from_yolo
from tests.records.decoding.made import Scene

USUAL = 8, 16, 32


def pyramid(input_hw, strides=USUAL, per_cell=1, *, by_cell=False):
    """A head of two classes, with a box around each anchor and one object."""
    rng, levels = np.random.default_rng(0), []
    for stride in strides:
        ys, xs = np.indices(np.ceil(np.divide(input_hw, stride)).astype(int)).reshape(2, -1)
        level = np.column_stack([xs + 0.5, ys + 0.5, np.ones((len(xs), 2))]) * stride
        levels.append(level.repeat(per_cell, 0) if by_cell else np.tile(level, (per_cell, 1)))
    boxes = np.vstack(levels)
    boxes[:, :2] += rng.uniform(-1, 1, (len(boxes), 2)) * boxes[:, 2:]
    boxes[:, 2:] *= rng.uniform(2, 8, (len(boxes), 2))
    scores = np.full((len(boxes), 2), 1e-4) if per_cell == 1 else [[1e-4, 0.5, 0.1]] * len(boxes)
    rows = np.hstack([boxes, scores]).astype(np.float32)
    rows[7, 4:6] = 0.9, 0.8 * (per_cell > 1)
    return (rows.T[None].copy(), "v8") if per_cell == 1 else (rows[None], "v5")


def hinted_size(raw, layout, **options):
    with pytest.raises(InputError, match="input_hw") as caught:
        from_yolo(raw, layout, **options)
    return dict(caught.value.options).get("input_hw")


@pytest.mark.parametrize(
    ("strides", "per_cell"),
    [(USUAL, 1), (USUAL, 3), ((8, 16, 32, 64), 3), ((4, 8, 16, 32), 1), ((16, 32), 3)],
)
@pytest.mark.parametrize("true_hw", [(640, 640), (384, 640), (576, 512)])
def test_the_true_size_is_named(strides, per_cell, true_hw):
    (raw, layout), (height, width) = pyramid(true_hw, strides, per_cell), true_hw
    near = itertools.product([height - 32, height - 16, height, height + 1], [width - 32, width])
    same_area = (width, height), (height * 2, width // 2), (height * 4 // 5, width * 5 // 4)
    for wrong in {*near, *same_area, (height * 2, width * 2), (height // 2, width // 2)}:
        for head in raw, raw.repeat(3, axis=0):
            assert wrong == true_hw or hinted_size(head, layout, input_hw=wrong) == true_hw


@pytest.mark.parametrize(
    "strides",
    [
        USUAL,
        (32, 16, 8),
        (8,),
        (8, 32),
        (4, 8, 16),
        (16, 32, 64),
        (8, 16, 32, 64, 128),
        (6, 12, 24),
    ],
)
@pytest.mark.parametrize(("per_cell", "by_cell"), [(1, False), (3, False), (3, True), (4, False)])
def test_unusual_models_pass(strides, per_cell, by_cell):
    for input_hw in (640, 640), (384, 896), (672, 480), (300, 300), (96, 1280), (192, 192):
        raw, layout = pyramid(input_hw, strides, per_cell, by_cell=by_cell)
        assert len(from_yolo(raw, layout, input_hw=input_hw, num_classes=2)) == 1


@pytest.mark.parametrize("wrong", [(608, 608), (608, 640), (672, 672), (1280, 1280), (320, 320)])
def test_anchors_in_another_order_are_still_counted(wrong):
    assert hinted_size(*pyramid((640, 640), USUAL[::-1], 3), input_hw=wrong) is None


@pytest.mark.parametrize("per_cell", [1, 3])
def test_a_right_count_passes_wherever_the_boxes_lie(per_cell):
    raw, layout = pyramid((640, 640), USUAL, per_cell)
    for centre in range(40, 640, 40):
        (raw[0].T if layout == "v8" else raw[0])[:, :2] = centre
        assert len(from_yolo(raw, layout, input_hw=(640, 640))) == 1


def test_filtered_and_padded_heads_pass():
    (raw, layout), rng = pyramid((384, 640)), np.random.default_rng(0)
    for count in 300, 420, 1050, 2100:
        some = raw[..., np.sort(rng.choice(raw.shape[2], count, replace=False))]
        assert len(from_yolo(some, layout, input_hw=(384, 640))) <= 1
    assert (
        len(from_yolo(np.pad(raw, [(0, 0), (0, 0), (0, 3360)]), layout, input_hw=(384, 640))) == 1
    )


def test_a_batch_may_be_padded_to_its_largest_input():
    raw, layout = pyramid((640, 640))
    assert len(from_yolo(raw.repeat(2, axis=0), layout, input_hw=[(384, 640), (640, 480)])) == 2


def test_fractions_show_only_the_aspect_ratio():
    raw, layout = pyramid((384, 640))
    raw[0, :4] /= np.array([[640], [384], [640], [384]])
    for wrong in (640, 640), (640, 384), (352, 640):
        assert hinted_size(raw, layout, input_hw=wrong, normalized=True) == (384, 640)
    assert len(from_yolo(raw, layout, input_hw=(288, 480), normalized=True)) == 1


@pytest.mark.parametrize("wrong", [(120, 150), (96, 120), (160, 200)])
def test_prototypes_show_the_size_of_an_end_to_end_head(wrong):
    hinted_size(Scene("end2end", "segment").raw, "end2end", task="segment", input_hw=wrong)


def test_end_to_end_rows_that_lie_outside_are_refused():
    raw = np.zeros((1, 100, 6), np.float32)
    raw[0, :3] = [[x, 10, x + 30, 50, 0.9, 0] for x in (420, 500, 600)]
    assert len(from_yolo(raw, "end2end", input_hw=(384, 640))) == 3
    hinted_size(raw, "end2end", input_hw=(640, 384))


def test_a_wrong_size_is_not_blamed_on_the_keypoints():
    with pytest.raises(InputError) as caught:
        from_yolo(Scene("v8", "pose").raw, "v8", task="pose", input_hw=(128, 128))
    assert caught.value.options == [("input_hw", (128, 160))]


def test_offsets_show_how_many_columns_there_are():
    rng, levels = np.random.default_rng(0), []
    for stride in USUAL:  # As in a trained network, x changes little from a row to the next.
        xs = rng.normal(0.5, 0.5, 512 // stride) + rng.normal(0, 0.1, (288 // stride, 1))
        levels.append(xs.ravel())
    raw = np.tile(np.float32([0, 0.5, 1, 1, 1e-4, 0.5]), (1, 3024, 1))
    raw[0, :, 0] = np.concatenate(levels)
    assert len(from_yolo(raw, "yolox", input_hw=(288, 512))) == 0
    assert hinted_size(raw, "yolox", input_hw=(512, 288)) == (288, 512)
    assert hinted_size(raw, "yolox") == (288, 512)  # 384 x 384 has as many anchors.


def cropped(rows, side, input_hw):
    """The anchors of a square input's top left corner, which are a head of that size."""
    per_cell, start, parts = len(rows) // (21 * (side // 32) ** 2), 0, []
    for stride in USUAL:
        cells = side // stride
        level = rows[start : (start := start + per_cell * cells**2)]
        level = level.reshape(per_cell, cells, cells, -1)
        parts.append(level[:, : input_hw[0] // stride, : input_hw[1] // stride])
    return np.vstack([part.reshape(-1, rows.shape[1]) for part in parts])[None]


@pytest.mark.parametrize(
    ("model", "layout", "task", "side"),
    [
        ("yolov5n", "v5", "detect", 640),
        ("yolov8n", "v8", "detect", 640),
        ("yolox_nano", "yolox", "detect", 416),
        ("yolov8n_pose", "v8", "pose", 640),
        ("yolo26n_obb_dense", "v8", "obb", 1024),
    ],
)
def test_real_heads(model, layout, task, side):
    plain = [head["output"] for head in scenes.raw_heads(model)]
    for raw in plain or [h["raw"][0] for h in recorded_heads(model)] or pytest.skip("no heads"):
        for size in (side, side), (side - 32, side), (side, 256), (192, 384):
            head = cropped(raw[0].T if layout == "v8" else raw[0], side, size)
            from_yolo(head, layout, task=task, input_hw=size)
            for wrong in {size[::-1], (size[0] - 32, size[1] - 32)} - {size}:
                hint = hinted_size(head, layout, task=task, input_hw=wrong)
                assert hint == size or (layout == "yolox" and wrong != size[::-1])
