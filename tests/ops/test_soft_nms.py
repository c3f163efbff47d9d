import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import boxcull
from benchmarks import scenes
from tests import examples
from tests.reference.suppression import by_metric, check_soft_nms

both_decays = pytest.mark.parametrize("decay", ["gaussian", "linear"])

# These pass the options of both decays, to show that the unused one changes nothing.
pytestmark = pytest.mark.filterwarnings("ignore:.*decay ignores")


@both_decays
@given(examples.scenes(), st.sampled_from(examples.METRICS), examples.thresholds, st.data())
def test_replays_correctly(strategy, decay, scene, metric, threshold, data):
    boxes, scores = scene
    options = data.draw(examples.options(len(boxes)))
    options |= {"decay": decay, "iou_threshold": threshold}
    options["sigma"] = data.draw(st.sampled_from([0.05, 0.5, 4]))
    result = boxcull.soft_nms(boxes, scores, metric=metric, **options)
    check_soft_nms(result, by_metric(boxes, metric), scores, **options)


@both_decays
@pytest.mark.parametrize("name", scenes.FLOODS)
def test_replays_correctly_on_floods(decay, name):
    boxes, scores, _ = scenes.flood(name, 1600)
    result = boxcull.soft_nms(boxes, scores, decay=decay)
    check_soft_nms(result, by_metric(boxes), scores, decay)


@both_decays
@pytest.mark.parametrize("name", scenes.COCO)
def test_replays_correctly_on_real_images(recorded, decay, name):
    for boxes, scores, labels in recorded(name)[::12]:
        result = boxcull.soft_nms(boxes, scores, labels=labels, decay=decay)
        check_soft_nms(result, by_metric(boxes), scores, decay, labels=labels)


@both_decays
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_undecayed_scores_come_back_unchanged(strategy, decay, dtype):
    boxes = dtype([[0, 0, 1, 1]]) + np.arange(500, dtype=dtype)[:, None]
    scores = np.random.default_rng(0).lognormal(0, 9, 500).astype(dtype)
    scores[:3] = 0, 1, np.nextafter(dtype(1), dtype(2))
    keep, final = boxcull.soft_nms(boxes, scores, decay=decay, score_threshold=None)
    assert keep.tolist() == np.argsort(-scores).tolist()
    assert final.tolist() == scores[keep].tolist()


def test_a_decayed_score_ties_by_index(strategy):
    boxes = [[9, 9, 10, 10], [0, 0, 2, 1], [0, 0, 2, 2], [5, 5, 6, 6]]
    keep, final = boxcull.soft_nms(boxes, [0.25, 0.5, 1, 0.25], decay="linear")
    assert (keep.tolist(), final.tolist()) == ([2, 0, 1, 3], [1, 0.25, 0.25, 0.25])


@pytest.mark.parametrize("call", [boxcull.soft_nms, boxcull.matrix_nms])
def test_one_pile_of_boxes_gives_what_it_does_beside_a_far_box(call):
    """Alone, the pile is swept by brute force. With a far box first, it is indexed."""
    rng = np.random.default_rng(0)
    boxes = np.float32([100, 100, 300, 260]) + rng.normal(0, 12, (2000, 4)).astype(np.float32)
    scores = rng.random(2000, np.float32)
    keep, final = call(boxes[1:], scores[1:], score_threshold=None)
    boxes[0], scores[0] = (900, 900, 999, 999), 2
    with_far, its_final = call(boxes, scores, score_threshold=None)
    assert (keep + 1).tolist() == with_far[1:].tolist()
    assert final.tolist() == its_final[1:].tolist()


def test_a_tiny_sigma_is_hard_suppression_at_zero():
    boxes, scores, _ = scenes.objects(300)
    keep, _ = boxcull.soft_nms(boxes, scores, sigma=5e-324)
    assert keep.tolist() == boxcull.nms(boxes, scores, 0).tolist()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_scores_return_in_their_own_precision_and_above_the_threshold(dtype):
    boxes, scores, _ = scenes.objects(3000)
    scores = torch.tensor(scores).to(dtype)
    keep, final = boxcull.soft_nms(torch.tensor(boxes).double(), scores, score_threshold=0.01)
    assert final.dtype == dtype
    assert final[0] == scores[keep[0]] == scores.max()
    assert (final > torch.tensor(0.01, dtype=dtype)).all()
