import numpy as np
import pytest
import torch
from shapely import affinity, box

from benchmarks import scenes
from boxcull.compat import mmcv as ours
from tests.compat import record_mmcv


def test_the_answers_are_those_recorded_from_mmcv():
    with pytest.warns(UserWarning, match="call batched_nms") as caught:
        found = dict(record_mmcv.answers(ours))
    assert len(caught) == 1
    with np.load(record_mmcv.ANSWERS) as expected:
        assert list(found) == list(expected)
        for key, values in found.items():
            np.testing.assert_allclose(values, expected[key], 1e-5, 1e-5, err_msg=key, strict=True)


def test_nms3d_compares_the_birds_eye_view():
    """mmcv has it only for CUDA, so Shapely is the reference."""
    rng = np.random.default_rng(0)
    boxes = rng.random((60, 7)) * [12, 12, 99, 5, 2, 1, 7] + [0, 0, 0, 2, 1, 1, 0]
    scores, expected = rng.random(60), []
    outlines = [
        affinity.rotate(box(x - dx / 2, y - dy / 2, x + dx / 2, y + dy / 2), yaw, use_radians=True)
        for x, y, _, dx, dy, _, yaw in boxes
    ]
    for i in np.argsort(-scores):
        pairs = [(outlines[i], outlines[kept]) for kept in expected]
        if all((a & b).area / (a | b).area <= 0.2 for a, b in pairs):
            expected.append(i)
    assert 10 < len(expected) < 50
    assert ours.nms3d(torch.tensor(boxes), torch.tensor(scores), 0.2).tolist() == expected


def test_no_boxes():
    nothing = torch.empty(0, 5), torch.empty(0)
    assert ours.nms_rotated(*nothing, 0.5) == (nothing[0], None)
    dets, keep = ours.batched_nms(torch.empty(0, 4), *[nothing[1]] * 2, {"iou_threshold": 0.5})
    assert (dets.shape, keep.shape) == ((0, 5), (0,))


def test_dets_keep_their_gradient_and_the_config_is_not_changed():
    boxes, scores, labels = map(torch.tensor, scenes.objects(30))
    config = {"type": ours.nms, "iou_threshold": 0.5}
    assert ours.batched_nms(boxes.requires_grad_(), scores, labels, config)[0].requires_grad
    assert len(config) == 2


def test_an_unknown_type_or_key_is_refused():
    arguments = tuple(map(torch.tensor, scenes.objects(30)))
    with pytest.raises(ValueError, match="not 'nms_quadri'"):
        ours.batched_nms(*arguments, {"type": "nms_quadri"})
    with pytest.raises(TypeError, match="iou_thr"):
        ours.batched_nms(*arguments, {"iou_thr": 0.5})
