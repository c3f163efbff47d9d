import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import boxcull
from benchmarks import scenes
from tests import examples
from tests.reference.overlap import overlap
from tests.reference.suppression import matrix_nms_scores

# These pass the options of both decays, to show that the unused one changes nothing.
pytestmark = pytest.mark.filterwarnings("ignore:.*decay ignores")


@pytest.mark.parametrize("decay", ["gaussian", "linear"])
@given(examples.scenes(), st.sampled_from([0.1, 0.5]), st.data())
def test_matches_the_full_matrix(strategy, decay, scene, sigma, data):
    boxes, scores = scene
    options = data.draw(examples.options(len(boxes)))
    keep, final = boxcull.matrix_nms(boxes, scores, decay=decay, sigma=sigma, **options)

    labels, ids = (np.zeros(len(boxes)) if c is None else c for c in list(options.values())[:2])
    groups = np.unique(np.column_stack([labels, ids]), axis=0, return_inverse=True)[1].ravel()
    expected = matrix_nms_scores(overlap(boxes, boxes), scores, decay, sigma, groups)
    np.testing.assert_allclose(final, expected[keep], rtol=1e-6, atol=1e-12)
    assert (ids[keep][1:] >= ids[keep][:-1]).all()
    floor = -1 if options["score_threshold"] is None else options["score_threshold"]
    assert (final > floor).all()
    for image in np.unique(ids):
        best = np.sort(expected[ids == image])[::-1][: options["max_detections"]]
        found = final[ids[keep] == image]
        np.testing.assert_allclose(found, best[: len(found)], rtol=1e-6, atol=1e-12)
        assert (best[len(found) :] <= floor + 1e-7).all()


def test_a_cap_counts_decayed_scores_on_a_large_input():
    boxes, scores, _ = scenes.objects(20_000)
    keep, _ = boxcull.matrix_nms(boxes, scores)
    assert boxcull.matrix_nms(boxes, scores, max_detections=50)[0].tolist() == keep[:50].tolist()
