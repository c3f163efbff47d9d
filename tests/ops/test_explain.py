import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import boxcull
from benchmarks import scenes
from tests import examples
from tests.reference import suppression as reference


def check(fates, measure, scores, threshold, options):
    """Judges each box's fate by the definition."""
    assert fates.keep.tolist() == reference.nms(measure, scores, threshold, **options)
    survivors = reference.nms(measure, scores, threshold, **options | {"max_detections": None})
    groups = [ids for key in ("labels", "image_ids") if (ids := options.get(key)) is not None]
    floor = options.get("score_threshold")
    rows = {k: measure(k) for k in survivors}
    for box, score in enumerate(scores):
        expected = "kept" if box in fates.keep else "over_cap", -1, 0
        if floor is not None and not score > scores.dtype.type(floor):
            expected = "low_score", -1, 0
        elif box not in rows:
            better = next(
                k
                for k, row in rows.items()
                if row[box] > row.dtype.type(threshold) and all(g[k] == g[box] for g in groups)
            )
            expected = "suppressed", better, rows[better][box]
        assert (fates.reason[box], fates.suppressed_by[box], fates.overlap[box]) == expected


@given(examples.scenes(), examples.thresholds, st.sampled_from(["iou", "ios", "diou"]), st.data())
def test_every_fate_follows_the_definition(scene, threshold, metric, data):
    boxes, scores = scene
    options = data.draw(examples.options(len(boxes)))
    fates = boxcull.explain(boxes, scores, threshold, metric=metric, **options)
    check(fates, reference.by_metric(boxes, metric), scores, threshold, options)


@pytest.mark.parametrize(
    ("box_format", "scene"),
    [
        ("xyxy", scenes.objects(1500)),
        ("rotated_deg", scenes.rotated(700)),
        ("xyzxyz", scenes.spans(700, 3)),
    ],
)
def test_groups_large_enough_for_a_tree(box_format, scene):
    boxes, scores, _ = scene
    fates = boxcull.explain(boxes, scores, 0.3, box_format=box_format)
    check(fates, boxcull.iou(boxes, boxes, box_format=box_format).__getitem__, scores, 0.3, {})


def test_it_prints_a_sentence_for_each_fate():
    boxes = [[0, 0, 10000, 1], [0, 0, 5001, 1], [0, 5, 1, 6], [0, 8, 1, 9]]
    fates = boxcull.explain(boxes, [0.9, 0.8, 0.7, 0.1], score_threshold=0.1, max_detections=1)
    assert str(fates).splitlines() == [
        "Box 0, with score 0.9, is kept.",
        "Box 1, with score 0.8, is suppressed by box 0, with score 0.9: "
        "their IoU of 0.5001 is above 0.5.",
        "Box 2, with score 0.7, survives, but is over the cap of 1.",
        "Box 3, with score 0.1, is not above the score threshold of 0.1.",
    ]
    assert repr(fates) == "Explanation(kept=1, over_cap=1, suppressed=1, low_score=1)"


def test_tensors_names_and_a_bad_box_below_the_threshold():
    boxes = torch.tensor([[0, 0, 4, 4], [0, 0, 4, 3], [0, 0, 4, 3], [9, 9, 0, np.nan]])
    scores = torch.tensor([0.5, 0.9, 0.8, 0.0], dtype=torch.float16)
    fates = boxcull.explain(boxes, scores, labels=["a", "a", "b", "a"], score_threshold=0.1)
    assert torch.equal(fates.suppressed_by, torch.tensor([1, -1, -1, -1]))
    assert torch.equal(fates.overlap, torch.tensor([0.75, 0, 0, 0]))
    with pytest.raises(ValueError, match="row 3 is not finite"):
        boxcull.explain(boxes, scores)
