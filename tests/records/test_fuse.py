import numpy as np
import pytest
import torch
from ensemble_boxes import (
    non_maximum_weighted,
    weighted_boxes_fusion,
    weighted_boxes_fusion_1d,
    weighted_boxes_fusion_3d,
)

import boxcull
from benchmarks import scenes
from boxcull import Detections
from boxcull._cpu.strategies import neighbours

RULES = ["avg", "max", "box_and_model_avg", "absent_model_aware_avg"]


def three_models(count, seed=0):
    boxes, scores, labels = scenes.objects(count, per_object=5, classes=3, seed=seed)
    boxes = (boxes.astype(float) - boxes.min()) / np.ptp(boxes.astype(float))
    return [Detections(boxes[i::3], scores[i::3].astype(float), labels[i::3]) for i in range(3)]


@pytest.mark.parametrize("tree_from", [1, 10**9])
@pytest.mark.parametrize("weights", [None, [3, 1, 2]])
@pytest.mark.parametrize("rule", [*RULES, "nmw"])
def test_matches_ensemble_boxes(monkeypatch, rule, weights, tree_from):
    monkeypatch.setattr(neighbours, "TREE_FROM", tree_from)
    sources = three_models(900)
    lists = [[getattr(s, field) for s in sources] for field in ("boxes", "scores", "labels")]
    if rule == "nmw":
        boxes, scores, labels = non_maximum_weighted(*lists, weights)
        fused = boxcull.fuse(sources, method="nmw", weights=weights)
    else:
        boxes, scores, labels = weighted_boxes_fusion(*lists, weights, conf_type=rule)
        fused = boxcull.fuse(sources, weights=weights, score_rule=rule)
    assert (np.diff(fused.scores) <= 0).all()
    ours, theirs = np.argsort(fused.boxes[:, 0]), np.argsort(boxes[:, 0])
    np.testing.assert_allclose(fused.boxes[ours], boxes[theirs], atol=1e-6)
    assert fused.labels[ours].tolist() == labels[theirs].tolist()
    # Ours are capped at the best member's, which unequal weights can make them pass.
    differs = abs(fused.scores[ours] - scores[theirs]) > 1e-6
    assert differs.mean() <= (0.1 if weights and rule == "avg" else 0)
    assert (fused.scores[ours] < scores[theirs])[differs].all()
    assert np.isin(fused.scores[ours][differs], np.concatenate(lists[1])).all()


@pytest.mark.parametrize("tree_from", [1, 10**9])
@pytest.mark.parametrize(
    ("box_format", "axes", "peer"),
    [("interval", 1, weighted_boxes_fusion_1d), ("xyzxyz", 3, weighted_boxes_fusion_3d)],
)
def test_matches_ensemble_boxes_in_one_and_three_dimensions(
    monkeypatch, tree_from, box_format, axes, peer
):
    monkeypatch.setattr(neighbours, "TREE_FROM", tree_from)
    boxes, scores, labels = scenes.spans(300, axes)
    boxes = (boxes.astype(float) - boxes.min()) / np.ptp(boxes.astype(float))
    lists = [[column[i::3] for i in range(3)] for column in (boxes, scores.astype(float), labels)]
    fused = boxcull.fuse([Detections(*m, box_format=box_format) for m in zip(*lists, strict=True)])
    boxes, scores, _ = peer(*lists)
    np.testing.assert_allclose(fused.boxes, boxes, atol=1e-6)
    np.testing.assert_allclose(fused.scores, scores, atol=1e-6)


@pytest.mark.parametrize("method", ["wbf", "nmw"])
def test_a_turned_scene_fuses_as_the_axis_aligned_one_does(method):
    """A third of the boxes have their sides swapped, and each angle is a few half turns off."""
    sources, turn = three_models(1800), np.exp(0.5j)

    def turned(found, quarter_turns=0):
        x, y, *sides = boxcull.convert(found.boxes, "xyxy", "cxcywh").T
        centres, sides = (x + 1j * y) * turn, np.roll(sides, quarter_turns, axis=0)
        angles = np.full(len(x), 0.5 + quarter_turns * np.pi / 2)
        boxes = np.column_stack([centres.real, centres.imag, *sides, angles])
        return found.replace(boxes=boxes, box_format="rotated_rad")

    fused = boxcull.fuse(map(turned, sources, [0, -3, 2]), method=method)
    expected = turned(boxcull.fuse(sources, method=method))
    np.testing.assert_allclose(fused.scores, expected.scores)
    same = boxcull.iou(fused.boxes, expected.boxes, box_format="rotated_rad", paired=True)
    np.testing.assert_allclose(same, 1)


def test_the_score_threshold_is_for_the_input_and_the_cap_for_each_image():
    sources = [m.replace(image_ids=m.labels % 2) for m in three_models(300)]
    expected = boxcull.fuse([m[m.scores > 0.25] for m in sources]).by_image()
    fused = boxcull.fuse(sources, score_threshold=0.25, max_detections=4)
    assert fused.boxes.tolist() == [box for m in expected.values() for box in m.boxes[:4].tolist()]
    assert len(fused) == 8
    assert len(boxcull.fuse(sources, score_threshold=1)) == 0


def test_images_are_fused_apart_and_come_in_order():
    images = {"b": three_models(60, 1), "a": three_models(90, 2)}
    sources = [
        Detections(
            *(
                np.concatenate([getattr(m[i], f) for m in images.values()])
                for f in ("boxes", "scores")
            ),
            image_ids=[name for name, models in images.items() for _ in models[i]],
        )
        for i in range(3)
    ]
    fused = boxcull.fuse(sources)
    apart = [boxcull.fuse(Detections(m.boxes, m.scores) for m in images[name]) for name in "ab"]
    assert fused.image_ids.tolist() == ["a"] * len(apart[0]) + ["b"] * len(apart[1])
    np.testing.assert_array_equal(fused.boxes, np.vstack([one.boxes for one in apart]))


def test_a_model_that_found_nothing_still_counts():
    fused = boxcull.fuse([Detections([], [], []), Detections([[0, 0, 4, 4]], [0.8], ["cat"])])
    assert (fused.scores.tolist(), fused.labels.tolist()) == ([0.4], ["cat"])
    assert len(boxcull.fuse([Detections([]), Detections([])])) == len(boxcull.fuse([])) == 0


@pytest.mark.parametrize("method", ["wbf", "nmw"])
def test_scores_of_zero_give_a_mean(method):
    fused = boxcull.fuse([Detections([[0, 0, 8, 8], [0, 0, 8, 6]], [0, 0])], method=method)
    assert fused.boxes[0].tolist() == pytest.approx([0, 0, 8, 7 if method == "wbf" else 50 / 7])


def test_formats_tensors_and_columns_follow_the_sources():
    first = Detections(torch.tensor([[0.0, 0, 8, 8]]), torch.tensor([0.25]), box_format="cxcywh")
    second = Detections(torch.tensor([[-4.0, -4, 4, 8]]), torch.tensor([0.75]), columns={"id": [7]})
    fused = boxcull.fuse([first, second])
    assert torch.equal(fused.boxes, torch.tensor([[0, 1.5, 8, 11]]))
    assert (fused.box_format, fused.columns["id"].tolist()) == ("cxcywh", [7])


def test_an_empty_first_source_still_sets_the_device_and_format():
    nothing = Detections(torch.zeros(0, 4), torch.zeros(0), box_format="xywh")
    fused = boxcull.fuse([nothing, Detections([[1, 1, 3, 3]], np.float16([0.5]), [7])])
    assert torch.equal(fused.boxes, torch.tensor([[1, 1, 2, 2]]))
    assert (fused.scores.dtype, fused.labels.dtype) == (torch.float16, torch.int64)


ONE = Detections([[0, 0, 1, 1]], [1], [0])


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        (ONE, {}, "put a single one in a list"),
        ([ONE, None], {}, r"sources\[1\] must be a Detections"),
        ([ONE, Detections([[0, 0, 1, 1]], [1])], {}, r"sources\[1\] has no labels"),
        ([ONE, Detections([[0, 0, 1, 1]], [1], ["0"])], {}, "holds both 0 and '0'"),
        ([Detections([[0, 0, 1, 1]])], {}, "has no scores"),
        ([ONE, Detections([[0, 0, 1, 1]], [-1], [0])], {}, r"\[1\].scores: row 0 is negative"),
        ([Detections(np.ones((1, 8)), [1], box_format="quad")], {}, "which have no mean"),
        (
            [Detections([[9, 9, 90, 90]], [1]), Detections([[0.1, 0.1, 0.9, 0.9]], [1])],
            {},
            r"\[1\] is normalized",
        ),
        ([ONE], {"weights": [1, 2]}, "one number for each of 1 sources"),
        ([ONE], {"weights": [0]}, "not all 0"),
        ([ONE], {"score_rule": "mean"}, "score_rule must be one of"),
    ],
)
def test_mistakes(sources, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        boxcull.fuse(sources, **options)


def test_files_that_number_their_classes_differently_are_refused():
    cat, dog = (
        boxcull.Truth([[0, 0, 9, 9]], [0.9], [0], categories={0: {"name": name}})
        for name in ("cat", "dog")
    )
    assert len(boxcull.fuse([cat, cat])) == 1
    with pytest.raises(ValueError, match="number them alike"):
        boxcull.fuse([cat, dog])
