import itertools

import numpy as np
import pytest
import supervision as sv

from benchmarks import scenes
from tests.boundaries import TWENTIETHS, lattice, pair_at
from tests.integrations.test_torchvision import both


def record(boxes, scores, labels, dtype=np.float32):
    boxes, scores = np.array(boxes, dtype), np.array(scores, np.float32)
    return sv.Detections(boxes, None, scores, np.array(labels), data={"row": np.arange(len(boxes))})


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_with_nms_answers_as_before(dtype, calls):
    cases = [(record(pair_at(t), [0.9, 0.8], [0, 0], dtype), t) for t in TWENTIETHS]
    cases += [(record(*lattice(seed), dtype), t) for seed, t in enumerate([0, *TWENTIETHS, 1])]
    cases = list(itertools.product(cases, [False, True], ["IOU", sv.OverlapMetric.IOS]))
    found, expected = both(lambda: [d.with_nms(t, *options) for (d, t), *options in cases])
    assert found == expected
    assert len(calls) == len(cases)


@pytest.mark.parametrize("options", [{}, {"class_agnostic": True, "overlap_metric": "IOS"}])
@pytest.mark.parametrize("score_threshold", [None, 0.05])
def test_with_soft_nms_answers_as_before(options, score_threshold, calls):
    detections = record(*scenes.objects(400, classes=3))
    detections.confidence[::50] = 0
    found, expected = both(
        lambda: detections.with_soft_nms(0.3, score_threshold=score_threshold, **options)
    )
    assert calls == [400]
    assert found.confidence.dtype == expected.confidence.dtype
    np.testing.assert_array_equal(found["row"], expected["row"])
    np.testing.assert_allclose(found.confidence, expected.confidence, rtol=1e-5, atol=1e-30)


def test_real_candidates_are_kept_as_before(recorded):
    images = [record(*image) for image in recorded("coco/yolov8n")[::8]]
    found, expected = both(lambda: [image.with_nms(0.6) for image in images])
    assert found == expected


def test_odd_input_keeps_their_answer_or_error():
    boxes, scores, labels = lattice(0)
    flipped, negative = record(boxes[:, ::-1], scores, labels), record(boxes, -scores, labels)

    def work():
        with pytest.raises(ValueError, match="closed range"):
            flipped.with_nms(1.5)
        with pytest.raises(ValueError, match="greater than 0"):
            flipped.with_soft_nms(0)
        return flipped.with_nms(), negative.with_soft_nms()

    found, expected = both(work)
    assert found == expected
