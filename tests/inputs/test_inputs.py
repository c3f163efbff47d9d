"""Every kind of array gives the same answer, and every mistake names itself."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import boxcull
from benchmarks import scenes
from boxcull._inputs.lists import read_list
from boxcull._ops import suppression

BOXES = [[0, 0, 10, 10], [1, 0, 11, 10], [0, 1, 10, 11], [20, 20, 30, 30]]
SCORES = [2, 4, 3, 1]


def read_only(values):
    array = np.array(values, np.float32)
    array.flags.writeable = False
    return array


def unaligned(values):
    array = np.array(values, np.float32)
    return np.frombuffer(b"x" + array.tobytes(), np.float32, offset=1).reshape(array.shape)


class Series:
    """Like Polars', whose dtype is not NumPy's."""

    dtype = "Float32"

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return np.float32(self.values)


NUMPY_KINDS = {
    "foreign": Series,
    "list": list,
    "tuple": tuple,
    "float16": np.float16,
    "uint8": np.uint8,
    "int64": np.int64,
    "long double": np.longdouble,
    "big-endian": lambda values: np.array(values, ">f4"),
    "objects": lambda values: np.array(values, object),
    "column-major": lambda values: np.asfortranarray(values, np.float32),
    "strided": lambda values: np.float32(values).repeat(2, axis=-1)[..., ::2],
    "backwards": lambda values: np.float64(values[::-1])[::-1],
    "nothing masked": np.ma.masked_invalid,
    "read-only": read_only,
    "unaligned": unaligned,
}
TENSOR_KINDS = {
    "int64": torch.tensor,
    "float16": lambda values: torch.tensor(values).half(),
    "bfloat16": lambda values: torch.tensor(values).bfloat16(),
    "strided": lambda values: torch.tensor(values).float().repeat_interleave(2, -1)[..., ::2],
    "parameter": lambda values: torch.nn.Parameter(torch.tensor(values).float()),
}


@pytest.mark.parametrize(
    ("make", "result_type"),
    [pytest.param(make, np.ndarray, id=name) for name, make in NUMPY_KINDS.items()]
    + [
        pytest.param(make, torch.Tensor, id=f"tensor {name}") for name, make in TENSOR_KINDS.items()
    ],
)
def test_any_array_goes_in(make, result_type):
    boxes, scores, labels = make(BOXES), make(SCORES), make([5, 5, 6, 5])
    keep = boxcull.nms(boxes, scores, labels=labels, image_ids=make([1, 1, 1, 0]))
    assert type(keep) is result_type
    assert keep.tolist() == [3, 1, 2]
    keep, final = boxcull.soft_nms(boxes, scores, labels=labels)
    assert type(keep) is type(final) is result_type
    assert keep.tolist() == [1, 2, 3, 0]
    with torch.no_grad():
        assert boxcull.iou(boxes, boxes)[0, 1].item() == pytest.approx(9 / 11)
    assert boxcull.convert(boxes, "xyxy", "xywh")[1].tolist() == [1, 0, 10, 10]


def test_inputs_are_not_modified(strategy):
    scene = scenes.objects(2000, classes=3)
    boxes, scores, labels = copies = [column.copy() for column in scene]
    boxcull.nms(boxes, scores, labels=labels)
    boxcull.soft_nms(boxes, scores, image_ids=labels)
    assert all((copy == column).all() for copy, column in zip(copies, scene, strict=True))


@pytest.mark.parametrize("make", [list, np.float32, torch.tensor])
def test_empty_in_empty_out(make):
    nothing = make([])
    assert boxcull.nms(nothing, nothing, labels=nothing, image_ids=nothing).shape == (0,)
    assert [part.shape for part in boxcull.soft_nms(nothing, nothing)] == [(0,), (0,)]
    assert boxcull.iou(nothing, make(BOXES)).shape == (0, 4)
    assert boxcull.iou(make(BOXES), nothing).shape == (4, 0)
    assert boxcull.iou(nothing, nothing, paired=True).shape == (0,)
    assert boxcull.convert(nothing, "xywh", "xyxy").shape == (0, 4)


@pytest.mark.parametrize(
    "ids",
    [
        [2**70 + 1, -1, 2**70, 2**70 + 1],
        [2**63 + 1, -1, 2**63, 2**63 + 1],
        np.uint64([2**64 - 1, 0, 2**63, 2**64 - 1]),
        [np.uint64(2**60 + 1), np.int64(1), np.int64(2**60), np.uint64(2**60 + 1)],
        np.int8([127, -128, 0, 127]),
        [1e30, -1e30, 0.0, 1e30],
        np.float16([3, 1, 2, 3]),
        ["é", "", "a", "é"],
        np.array(["c", "a", "b", "c"]),
        np.array(["c", "a", "b", "c"], object),
        list(torch.tensor([3, 1, 2, 3])),
    ],
    ids=str,
)
def test_labels_and_image_ids_are_any_integers_or_strings(ids):
    boxes, scores = [[0, 0, 1, 1]] * 4, [4, 2, 3, 1]
    assert boxcull.nms(boxes, scores, labels=ids).tolist() == [0, 2, 1]
    assert boxcull.nms(boxes, scores, image_ids=ids).tolist() == [1, 2, 0]


def with_row(row):
    return [*BOXES[:2], row, row]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"boxes": with_row([5, 0, 1, 9])}, "boxes: row 2 has x2 < x1; are these xywh boxes"),
        ({"boxes": with_row([5, 0, 1, 9]), "box_format": "yxyx"}, "row 2 has y2 < y1"),
        ({"boxes": with_row([5, 0, 3, 9]), "box_format": "xyxy_inclusive"}, r"x2 \+ 1 < x1"),
        ({"boxes": with_row([1e9, 0, -1e-9, 1]), "box_format": "xywh"}, "row 2 .* negative width"),
        ({"boxes": with_row([0, 0, 1, -1]), "box_format": "cxcywh"}, "row 2 .* negative height"),
        ({"boxes": with_row([0, 0, np.inf, 1])}, "boxes: row 2 is not finite"),
        ({"boxes": np.float32(with_row([0, 0, 1e30, 1]))}, "row 2 reaches past .* float64"),
        ({"boxes": with_row([0, 0, 1])}, "boxes has rows of different lengths: row 2 has 3"),
        ({"boxes": np.zeros((4, 6))}, r"shape \(N, 4\), not \(4, 6\)"),
        ({"boxes": np.zeros((1, 4, 4))}, "image_ids"),
        ({"boxes": BOXES[0]}, "single box"),
        ({"boxes": np.ma.masked_equal(BOXES, 0)}, "boxes has masked entries"),
        ({"boxes": np.array(BOXES, str)}, "boxes must hold real numbers"),
        ({"boxes": None}, "boxes must be an array"),
        ({"scores": [1, np.nan, 1, 1]}, "scores: row 1 is not finite"),
        ({"scores": [1, 1, 1, -np.inf]}, "scores: row 3 is not finite"),
        ({"scores": [1, 2**60, 1, 1]}, "scores: row 1 is an integer too large"),
        ({"scores": np.ones(4, complex)}, "scores must hold real numbers"),
        ({"scores": np.ones((4, 1))}, r"scores must have shape \(4,\), not \(4, 1\); flatten"),
        ({"labels": [0, 1]}, "labels has 2 entries for 4 boxes"),
        ({"labels": [0, 1, 0.5, 1]}, "labels: row 2 is 0.5, not an integer"),
        ({"labels": np.array([0, np.nan, 1, 1])}, "labels: row 1 is nan"),
        ({"labels": [0, None, 1, 1]}, "labels: row 1 is None"),
        ({"image_ids": [1, "1", 2, 2]}, "image_ids holds both 1 and '1'"),
        ({"labels": [b"a", "a", "a", "a"]}, "labels holds both b'a' and 'a'"),
        ({"max_detections": torch.tensor(2.0)}, "max_detections must be an integer"),
        ({"iou_threshold": 50}, "iou_threshold must lie between 0 and 1.* pass 0.5"),
        ({"iou_threshold": np.nan}, "iou_threshold must"),
        ({"iou_threshold": "0.5"}, "iou_threshold must be a number"),
        ({"iou_threshold": np.zeros(4)}, "iou_threshold must be one number"),
        ({"score_threshold": np.nan}, "score_threshold must be a number"),
        ({"max_detections": -1}, "max_detections must be 0 or more"),
        ({"max_detections": 2.5}, "max_detections must be an integer"),
        ({"box_format": "XYXY"}, "box_format must be one of .* did you mean 'xyxy'"),
        ({"metric": None}, "metric must be one of"),
    ],
)
@pytest.mark.parametrize("call", ["nms", "soft_nms"])
@pytest.mark.filterwarnings("ignore:.*decay ignores")
def test_bad_input_names_the_argument_the_row_and_the_fix(call, changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(boxcull, call)(**{"boxes": BOXES, "scores": SCORES} | changes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: boxcull.soft_nms(BOXES, [1, -1, 1, 1]), "scores: row 1 is negative"),
        (lambda: boxcull.soft_nms(BOXES, SCORES, sigma=0), "sigma must be positive"),
        (lambda: boxcull.soft_nms(BOXES, SCORES, decay="gauss"), "did you mean 'gaussian'"),
        (lambda: boxcull.iou(BOXES, with_row([5, 0, 1, 9])), "b: row 2 has x2 < x1"),
        (lambda: boxcull.iou(with_row([0, 0, np.nan, 1]), []), "a: row 2 is not finite"),
        (lambda: boxcull.iou(BOXES, BOXES[:1], paired=True), "a has 4 and b has 1"),
        (lambda: boxcull.convert(with_row([0, 0, -1, 1]), "xywh", "xyxy"), "negative width"),
        (lambda: boxcull.convert(BOXES, "xyxy", "ltrb"), "dst must be one of"),
    ],
)
def test_bad_input_to_the_other_calls(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "options", [{}, {"max_detections": 1}, {"image_ids": np.arange(70_000) % 9}]
)
def test_a_bad_row_is_found_wherever_it_hides(options):
    boxes, scores, labels = scenes.objects(70_000, classes=50)
    row = scores.argmin()
    boxes[row, 3] = np.nan
    with pytest.raises(ValueError, match=f"row {row} is not finite"):
        boxcull.nms(boxes, scores, labels=labels, **options)


@pytest.mark.parametrize("box_format", ["xyxy", "xywh"])
def test_boxes_below_the_score_threshold_are_not_inspected(box_format):
    boxes = [[0, 0, np.nan, 1], [0, 0, 1, 1]]
    assert boxcull.nms(boxes, [0.1, 0.9], score_threshold=0.5, box_format=box_format).tolist() == [
        1
    ]


numbers = st.floats() | st.integers() | st.integers(-9, 9).map(np.int32) | st.just(np.float32(0.1))


@given(st.lists(numbers) | st.lists(st.tuples(numbers, numbers) | st.lists(numbers, max_size=2)))
def test_lists_are_read_exactly_or_left_to_numpy(values):
    is_ragged = len({len(row) if isinstance(row, list | tuple) else -1 for row in values}) > 1
    flat = [v for row in values for v in (row if isinstance(row, list | tuple) else [row])]
    integers = [v for v in flat if isinstance(v, int | np.integer)]
    fits = {
        np.float64: all(abs(v) < 2**53 for v in integers),
        np.int64: len(integers) == len(flat) and all(-(2**63) <= v < 2**63 for v in integers),
    }
    for dtype, is_exact in fits.items():
        found = read_list(values, np.dtype(dtype))
        if is_ragged or not is_exact or (values and not flat):
            assert found is None
        else:
            np.testing.assert_array_equal(found, np.array(values, dtype), strict=True)


@pytest.mark.parametrize("odd", [True, None, "1", [1], range(1), np.ones(1), 1j])
def test_lists_of_anything_else_are_left_to_numpy(odd):
    assert read_list([1.0, odd], np.dtype(float)) is None
    assert read_list([[1.0, 1.0], [1.0, odd]], np.dtype(float)) is None


def test_ids_may_mix_numbers_and_text():
    assert boxcull.nms(BOXES, SCORES, image_ids=["yard", 17, 17, 3]).tolist() == [3, 1, 0]


def test_a_repeated_call_plans_once(monkeypatch):
    made = []
    make_plan = suppression._make_plan
    monkeypatch.setattr(suppression, "_make_plan", lambda *a: made.append(a) or make_plan(*a))
    for _ in range(3):
        assert boxcull.nms(BOXES, SCORES, 0.123456).tolist() == [1, 3]
    assert len(made) == 1


def test_float32_boxes_on_a_map_keep_their_size():
    boxes = np.float32([[500_000, 4_600_000, 0.4, 0.4]] * 2)
    assert boxcull.nms(boxes, np.float32([1, 2]), box_format="cxcywh").tolist() == [1]
    overlaps = boxcull.iou(boxes, np.vstack([boxes[:1], boxes[:1] * 0]), box_format="cxcywh")
    np.testing.assert_array_equal(overlaps, np.float32([[1, 0]] * 2), strict=True)


def test_torchvisions_tag_must_agree_with_the_format():
    from torchvision.tv_tensors import BoundingBoxes

    boxes = BoundingBoxes([[5, 5, 9, 9], [0, 0, 9, 9]], format="XYWH", canvas_size=(20, 20))
    with pytest.raises(boxcull.InputError, match="tagged XYWH") as caught:
        boxcull.nms(boxes, [0.9, 0.8], 0.15)
    assert boxcull.nms(boxes, [0.9, 0.8], 0.15, **dict(caught.value.options)).tolist() == [0, 1]


@pytest.mark.parametrize("options", [{"iou_threshold": 0.3}, {"decay": "linear", "sigma": 0.5}])
def test_an_option_that_the_decay_does_not_use_gets_a_warning(options):
    with pytest.warns(UserWarning, match="decay ignores") as caught:
        boxcull.soft_nms(BOXES, SCORES, **options)
    assert caught[0].filename == __file__


def test_a_record_is_pointed_to_its_own_method():
    with pytest.raises(TypeError, match=r"detections\.nms"):
        boxcull.nms(boxcull.Detections(BOXES, SCORES), 0.5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_score_of_zero_goes_whether_or_not_subnormals_are_flushed(dtype):
    boxes, scores = np.array(BOXES[2:], dtype), np.array([0, 1], dtype)
    try:
        for flush in False, True:
            torch.set_flush_denormal(flush)
            assert boxcull.nms(boxes, scores, score_threshold=0).tolist() == [1]
    finally:
        torch.set_flush_denormal(False)


def test_remembered_options_hide_no_change_and_no_fault():
    boxes, scores = np.float32([[0, 0, 4, 4], [0, 0, 4, 3]]), np.float32([2, 1])
    threshold = torch.tensor(0.5)
    assert len(boxcull.nms(boxes, scores, threshold)) == 1
    assert len(boxcull.nms(boxes, scores, threshold.fill_(0.9))) == 2
    assert len(boxcull.nms(boxes, scores, 1, max_detections=1)) == 1
    for options in {"iou_threshold": True, "max_detections": 1}, {"max_detections": 1.5}:
        with pytest.raises(TypeError):
            boxcull.nms(boxes, scores, **{"iou_threshold": 1} | options)
