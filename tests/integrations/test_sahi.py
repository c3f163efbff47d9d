import itertools

import pytest
from sahi.postprocess import backends, combine
from sahi.prediction import ObjectPrediction

from benchmarks import scenes
from benchmarks.detectors import sahi_predictions
from tests.boundaries import lattice
from tests.integrations.test_torchvision import both

STEPS = [combine.NMSPostprocess, combine.GreedyNMMPostprocess, combine.NMMPostprocess]

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")  # Theirs divides 0 by 0.


@pytest.fixture(autouse=True, scope="module")
def _without_compiling_their_kernels():
    backends.set_postprocess_backend("numpy")
    yield
    backends.set_postprocess_backend("auto")


def run(step, predictions):
    return [
        (p.bbox.to_xyxy(), p.score.value, p.category, p.mask and p.mask.segmentation)
        for p in step(list(predictions))
    ]


@pytest.mark.parametrize("step", STEPS)
def test_a_step_answers_as_before(step, calls):
    images = [lattice(0), lattice(1, count=1), scenes.objects(200, classes=3), lattice(2, count=0)]
    images = [sahi_predictions(*image) for image in images]
    cases = list(itertools.product([0, 0.25, 0.3, 0.5, 1], ["IOU", "IOS"], [False, True]))
    found, expected = both(lambda: [run(step(*case), image) for case in cases for image in images])
    assert found == expected
    assert bool(calls) == (step is not combine.NMMPostprocess)


@pytest.mark.parametrize("step", STEPS[:2])
def test_real_candidates_come_out_as_before(step, recorded):
    images = [sahi_predictions(*image) for image in recorded("coco/yolox_nano")[::25]]
    found, expected = both(lambda: [run(step(0.5, "IOS", False), image) for image in images])
    assert found == expected


def test_masks_are_united_as_before():
    triangles = [[[x, 0, x + 20, 0, x, 20]] for x in (0, 4, 50)]
    predictions = [
        ObjectPrediction(None, 1, segmentation=ring, score=0.5, full_shape=[99, 99])
        for ring in triangles
    ]
    found, expected = both(lambda: run(combine.GreedyNMMPostprocess(), predictions))
    assert found == expected
    assert len(found) == 2
