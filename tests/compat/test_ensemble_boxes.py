import copy
import inspect

import ensemble_boxes as peer
import numpy as np
import pytest

import boxcull
from benchmarks import scenes
from boxcull.compat import ensemble_boxes as ours
from tests.boundaries import TWENTIETHS, pair_at

FUSIONS = ["weighted_boxes_fusion", "non_maximum_weighted"]
CONF_TYPES = ["avg", "max", "box_and_model_avg", "absent_model_aware_avg"]


def agree(name, *given, **options):
    """Compare values, order and types. The peer writes into its arguments; we must not."""
    before = copy.deepcopy(given)
    found = getattr(ours, name)(*given, **options)
    np.testing.assert_equal(given, before)
    expected = getattr(peer, name)(*before, **options)
    assert [array.dtype for array in found] == [array.dtype for array in expected]
    decayed = name == "soft_nms" and options.get("method") != 3
    for column in (0, 2) if decayed else (0, 1, 2):
        np.testing.assert_allclose(found[column], expected[column], atol=2e-6, strict=True)
    return found


def models(seed=0, dtype=np.float64):
    """Three models' boxes in [0, 1], scores and labels."""
    boxes, scores, labels = scenes.objects(90, per_object=5, classes=3, seed=seed)
    boxes = (boxes - boxes.min()) / np.ptp(boxes)
    columns = boxes.astype(dtype), (scores / 2).astype(dtype), labels
    return [np.split(column, [20, 55]) for column in columns]


def as_lists(given):
    return [[part.tolist() for part in column] for column in given]


@pytest.mark.parametrize("name", ours.__all__)
def test_the_arguments_are_the_peers(name):
    found, expected = (inspect.signature(getattr(m, name)).parameters for m in (ours, peer))
    assert [(k, v.default) for k, v in found.items()] == [
        (k, v.default) for k, v in expected.items()
    ]


@pytest.mark.parametrize("name", ours.__all__)
@pytest.mark.parametrize("weights", [None, [2, 1, 0.5]])
@pytest.mark.parametrize("iou_thr", [-0.5, 0, 0.55, 1, 1.5])
def test_lists_and_arrays(name, weights, iou_thr):
    for given in models(), models(1, np.float32), as_lists(models(2)):
        agree(name, *given, weights=weights, iou_thr=iou_thr)


@pytest.mark.parametrize("conf_type", CONF_TYPES)
@pytest.mark.parametrize("allows_overflow", [False, True])
def test_the_score_rules(conf_type, allows_overflow):
    options = {"conf_type": conf_type, "allows_overflow": allows_overflow, "skip_box_thr": 0.01}
    agree("weighted_boxes_fusion", *models(), weights=[3, 1, 2], **options)


def test_fusion_lifts_no_score_above_1_unless_allowed():
    given = [[[0, 0, 1, 1]] * 2, []], [[0.95, 0.9], []], [[0, 0], []], [4, 1]
    assert peer.weighted_boxes_fusion(*given)[1] == pytest.approx([1.48])
    assert ours.weighted_boxes_fusion(*given)[1].tolist() == [1]
    assert agree("weighted_boxes_fusion", *given, allows_overflow=True)[1] > 1


@pytest.mark.parametrize("method", [1, 2, 3])
@pytest.mark.parametrize("iou_thr", [-1, 0.3, 2])
def test_soft_nms(method, iou_thr):
    agree("soft_nms", *models(), method=method, iou_thr=iou_thr, sigma=0.2, thresh=0.02)


def test_soft_nms_returns_decayed_scores():
    given = [[[0, 0, 1, 1]], [[0, 0, 1, 0.5]]], [[0.9], [0.8]], [[0], [0]]
    assert agree("soft_nms", *given)[1] == pytest.approx([0.9, 0.8 * np.exp(-0.5)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_overlap_at_the_threshold(dtype):
    for threshold in TWENTIETHS:
        given = [(pair_at(threshold) / 32).astype(dtype)], [np.array([0.9, 0.8], dtype)], [[0, 0]]
        for name in "nms", *FUSIONS:
            assert len(agree(name, *given, iou_thr=threshold)[0]) == 2
        assert len(agree("soft_nms", *given, method=1, iou_thr=threshold, thresh=0.79)[0]) == 2


def test_a_score_at_the_threshold():
    for scores in [[0.1]], [np.float32([0.1])], [[np.float32(0.1)]]:
        given = [[[0, 0, 0.5, 1]]], scores, [[0]]
        assert len(agree("weighted_boxes_fusion", *given, skip_box_thr=0.1)[0]) == 1
        assert len(agree("soft_nms", *given, thresh=0.1)[0]) == 0


@pytest.mark.parametrize("name", ours.__all__)
def test_a_tie_between_two_models(name):
    agree(name, [[[0, 0, 0.5, 1]], [[0, 0, 0.6, 1]]], [[0.5], [0.5]], [[1], [1]])


@pytest.mark.parametrize("name", ours.__all__)
def test_flipped_outlying_and_empty_boxes(name):
    boxes, scores, labels = models()
    boxes[0] = boxes[0][:, [2, 1, 0, 3]]
    boxes[1] = boxes[1] * 1.4 - 0.2
    boxes[2][3, 2] = boxes[2][3, 0]
    with pytest.warns(UserWarning) as caught:  # noqa: PT030 - The peer has warnings of its own.
        agree(name, boxes, scores, labels)
    assert "without area" in str(caught[0].message)
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ours.__all__)
def test_real_detections(name, recorded):
    rng = np.random.default_rng(0)
    for images in list(zip(*map(recorded, scenes.COCO), strict=True))[::25]:
        best = [i.where(boxcull.nms(*i[:2], 0.65, labels=i.labels)[:100]) for i in images]
        # The peer's sort orders ties as it likes.
        untied = [i.scores * rng.uniform(0.9, 1, len(i.scores)) for i in best]
        agree(name, [i.boxes / 640 for i in best], untied, [i.labels for i in best])


@pytest.mark.parametrize("name", ours.__all__)
def test_models_that_found_nothing(name):
    for given in ([], [], []), ([[], []], [[], []], [[], []]):
        assert [array.shape for array in getattr(ours, name)(*given)] == [(0, 4), (0,), (0,)]
    boxes, _, labels = getattr(ours, name)([[], [[0, 0, 1, 1]]], [[], [0.5]], [[], [3]])
    assert (boxes.tolist(), labels.tolist()) == ([[0, 0, 1, 1]], [3])
    if name in FUSIONS:
        agree(name, [[], []], [[], []], [[], []])
        agree(name, [[], [[0, 0, 1, 1]]], [[], [0.5]], [[], [3]])


def test_nms_takes_text_labels():
    given = [[[0, 0, 1, 1]] * 3], [[0.9, 0.8, 0.7]], [["dog", "cat", "dog"]]
    assert ours.nms(*given)[2].tolist() == ["cat", "dog"]


@pytest.mark.parametrize("name", FUSIONS)
def test_no_fused_box_is_nan(name):
    boxes = [[[0, 0, 0.5, 1]], [[0.5, 0, 1, 1]]]
    found = getattr(ours, name)(boxes, [[0], [0.5]], [[0], [0]], weights=[1, 0])
    assert (found[0].tolist(), found[1].tolist()) == (boxes[0], [0])


@pytest.mark.parametrize("name", ours.__all__)
@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (([[[10, 10, 90, 90]]], [[1]], [[0]]), {}, "divide them by the image's width"),
        (([[], [[0, 0, 1, 1]]], [[], [1, 1]], [[], [0]]), {}, r"scores(_list)?\[1\] has 2 entries"),
        (([[], [[0, 0, np.nan, 1]]], [[], [1]], [[], [0]]), {}, r"\[1\]: row 0 is not finite"),
        (([[[0, 0, 1, 1]]], [[np.nan]], [[0]]), {}, r"scores(_list)?\[0\]: row 0 is not finite"),
        (([[[0, 0, 1, 1]]], [[1]], []), {}, "one entry for each model"),
        (([[[0, 0, 1, 1]]], [[1]], [[0]]), {"weights": [1, 2]}, "weights must have one number"),
    ],
)
def test_bad_input(name, given, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(ours, name)(*given, **options)


@pytest.mark.parametrize("name", FUSIONS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("least", [0.1, 0.7, np.float64(0.7)])
def test_a_score_at_the_threshold_in_its_own_models_precision(name, dtype, least):
    boxes, scores = [[[0, 0, 0.5, 0.5]], [[0.5, 0.5, 1, 1]]], [np.array([least], dtype), [0.9]]
    found, expected = (
        getattr(module, name)(boxes, scores, [[1], [1]], skip_box_thr=least)[0]
        for module in (ours, peer)
    )
    np.testing.assert_allclose(found, expected, atol=1e-3, strict=True)


@pytest.mark.parametrize("method", [4, "linear"])
def test_an_unknown_method_is_named(method):
    with pytest.raises(ValueError, match=f"method must be one of 1, 2, 3, not {method!r}"):
        ours.soft_nms(*models(), method=method)
