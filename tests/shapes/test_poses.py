import numpy as np
import pytest
import torch

import boxcull
from benchmarks import shape_scenes
from boxcull import InputError, Poses
from tests.reference import suppression as reference
from tests.reference.shapes import oks

KEYPOINTS, SCORES, _ = shape_scenes.poses(300)
KEYPOINTS = KEYPOINTS.astype(float)


def overlaps(a, b):
    return boxcull.iou(a, b, box_format="pose")


@pytest.mark.parametrize(
    "options",
    [{}, {"min_confidence": 0.8}, {"areas": np.arange(1, 301) * 50.0, "sigmas": np.full(17, 0.2)}],
)
def test_oks_and_nms_match_the_definition(options):
    poses, expected = Poses(KEYPOINTS, **options), oks(KEYPOINTS, **options)
    np.testing.assert_allclose(overlaps(poses, poses), expected, rtol=1e-9, atol=1e-300)
    for threshold in 0, 0.01, 0.5, 0.9:
        keep = boxcull.nms(poses, SCORES, threshold, box_format="pose")
        assert keep.tolist() == reference.nms(expected.__getitem__, SCORES, threshold)


def test_real_candidates():
    images = shape_scenes.recorded("pose/candidates", "keypoints") or pytest.skip("no real poses")
    for keypoints, scores, _ in images:
        expected = oks(keypoints)
        np.testing.assert_allclose(overlaps(keypoints, keypoints), expected, atol=1e-7)
        keep = boxcull.nms(keypoints.astype(float), scores, 0.9, box_format="pose")
        assert keep.tolist() == reference.nms(expected.__getitem__, scores, 0.9)


@pytest.mark.parametrize("placeholder", [0, np.nan])
def test_missing_points_count_for_nothing(placeholder):
    padded = np.concatenate([KEYPOINTS, np.tile([placeholder, placeholder, 0], (300, 2, 1))], 1)
    padded, plain = Poses(padded, sigmas=0.1, min_confidence=0), Poses(padded[:, :17], sigmas=0.1)
    assert (overlaps(padded, padded) == overlaps(plain, plain)).all()


def test_poses_without_area_or_shared_points():
    poses = Poses([[[3, 3, 1], [0, 0, 0]]] * 2 + [[[0, 0, 0], [3, 3, 1]]], None, 0.1, 0)
    assert overlaps(poses, poses).tolist() == [[1, 1, 0], [1, 1, 0], [0, 0, 1]]
    assert boxcull.nms(poses, [3, 2, 1], box_format="pose").tolist() == [0, 2]


def test_tensors_and_mixed_forms():
    expected = overlaps(KEYPOINTS[:5], KEYPOINTS)
    assert (overlaps(torch.tensor(KEYPOINTS[:5, :, :2]), KEYPOINTS).numpy() == expected).all()
    np.testing.assert_allclose(overlaps(KEYPOINTS[:5].tolist(), KEYPOINTS), expected, atol=1e-7)


def test_what_oks_cannot_know_is_refused():
    with pytest.raises(InputError, match="5 points need their sigmas"):
        overlaps(KEYPOINTS[:, :5], KEYPOINTS[:, :5])
    with pytest.raises(InputError, match="differ in their number of points"):
        overlaps(KEYPOINTS, KEYPOINTS[:, :5])
    with pytest.raises(InputError, match="differ in their sigmas"):
        overlaps(Poses(KEYPOINTS, sigmas=0.1), Poses(KEYPOINTS, sigmas=0.2))
    with pytest.raises(InputError, match="needs a confidence"):
        Poses(KEYPOINTS[..., :2], min_confidence=0.3)
    with pytest.raises(InputError, match="row 1 has an area that is negative"):
        overlaps(Poses(KEYPOINTS[:2], [1, -1]), KEYPOINTS)
