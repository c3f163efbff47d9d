"""What the interpreter cannot show: large inputs, races, streams and wide offsets."""

import numpy as np
import pytest
import torch

import boxcull
from benchmarks import scenes
from tests.gpu.samples import IS_EMULATED, IS_INTERPRETED, METRICS, host, piles
from tests.reference import suppression as reference

pytestmark = pytest.mark.skipif(IS_INTERPRETED, reason="needs a CUDA device or the emulator")
needs_a_device = pytest.mark.skipif(IS_EMULATED, reason="needs a CUDA device")

MEDIUM, LARGE, REPEATS = (3_000, 20_000, 2) if IS_EMULATED else (12_000, 200_000, 20)


def batch(images):
    scene, image_ids = scenes.joined(images)
    return scene.boxes, scene.scores, {"labels": scene.labels, "image_ids": image_ids}


@pytest.mark.parametrize("name", scenes.FLOODS)
def test_floods(put, served, name):
    boxes, scores, _ = scenes.flood(name, MEDIUM)
    assert boxcull.nms(put(boxes), put(scores)).tolist() == boxcull.nms(boxes, scores).tolist()
    assert served == [True]


@pytest.mark.parametrize("name", scenes.COCO + scenes.CROWDS)
@pytest.mark.parametrize("threshold", [0.3, 0.7])
def test_detector_output(put, served, name, threshold):
    images = scenes.recorded_or_made(name)[1]
    if IS_EMULATED:
        images = [image.where(slice(LARGE // len(images[:8]))) for image in images[:8]]
    boxes, scores, groups = batch(images)
    if len(images) == 1:
        del groups["image_ids"]
    picks = boxcull.nms(put(boxes), put(scores), threshold, **groups)
    assert picks.tolist() == boxcull.nms(boxes, scores, threshold, **groups).tolist()
    assert served == [True]


@pytest.mark.parametrize("decay", ["gaussian", "linear"])
@pytest.mark.parametrize("images", [1, 3])
def test_soft_nms_is_right_and_the_same_every_time(put, served, decay, images):
    made = [scenes.objects(MEDIUM // images, classes=3, seed=seed) for seed in range(images)]
    boxes, scores, groups = batch(made)
    if images == 1:
        del groups["image_ids"]
    first, *repeats = (
        boxcull.soft_nms(put(boxes), put(scores), decay=decay, **groups) for _ in range(REPEATS)
    )
    assert served == [True] * REPEATS
    reference.check_soft_nms(map(host, first), reference.by_metric(boxes), scores, decay, **groups)
    assert all(all(map(torch.equal, first, again)) for again in repeats)


@needs_a_device
def test_the_current_stream_of_the_tensors_device(served):
    """The last device is not the current one, if there are several."""
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    scene = scenes.objects(LARGE)
    boxes, scores = (torch.from_numpy(column).to(device) for column in scene[:2])
    boxcull.nms(boxes, scores)  # Compiling would outlast the delay.
    late = torch.zeros_like(boxes)
    torch.cuda.synchronize(device)
    with torch.cuda.stream(torch.cuda.Stream(device)):
        torch.cuda._sleep(200_000_000)
        late.copy_(boxes)
        with torch.cuda.device(0):
            picks = boxcull.nms(late, scores)
        assert picks.device == device
        assert picks.tolist() == boxcull.nms(*scene[:2]).tolist()
    assert served == [True, True]


@needs_a_device
def test_a_matrix_of_more_than_two_billion_pairs(put, served):
    if torch.cuda.mem_get_info()[0] < 10e9:
        pytest.skip("needs 10 GB of device memory")
    boxes = scenes.objects(47_000).boxes
    last_rows = host(boxcull.iou(put(boxes), put(boxes))[-20:])
    assert served == [True]
    np.testing.assert_array_equal(last_rows, boxcull.iou(boxes[-20:], boxes))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_kind_of_kernel_passes_its_self_check(put, served, self_checks, metric, dtype):
    boxes, scores = map(put, piles(9, dtype))
    boxcull.nms(boxes, scores, metric=metric)
    for decay in ("linear", "gaussian"):
        boxcull.soft_nms(boxes, scores, decay=decay, metric=metric)
    for paired in (False, True):
        boxcull.iou(boxes, boxes, metric=metric, paired=paired)
    assert served == [True] * 5
