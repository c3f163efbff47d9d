"""Hypothesis strategies for small scenes that are full of ties and exact boundaries."""

import numpy as np
from hypothesis import strategies as st

METRICS = ["iou", "ios", "giou", "diou", "ciou"]
thresholds = st.sampled_from([0, 0.01, 0.1, 0.2, 0.25, 0.3, 1 / 3, 0.5, 0.6, 0.75, 0.9, 1])


@st.composite
def scenes(draw):
    """Boxes on a small lattice, scaled and moved as far as their precision allows."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    count = draw(st.integers(0, 20) | st.integers(0, 300))
    dtype = draw(st.sampled_from([np.float32, np.float64]))
    extreme = [1e-23, 1e-21, 1e8] if dtype is np.float32 else [1e-162, 1e-160, 1e130]
    scale = draw(st.sampled_from([1, 1, 0.1, *extreme]))
    offset = draw(st.sampled_from([0, -7, 0.3 / np.finfo(dtype).eps]))
    corner = rng.integers(0, draw(st.sampled_from([3, 12, 60])), (count, 2)) + offset
    size = rng.integers(0, draw(st.sampled_from([4, 11, 40])), (count, 2))
    boxes = (np.hstack([corner, corner + size]) * scale).astype(dtype)
    scores = draw(st.sampled_from([rng.random(count), rng.integers(0, 8, count) / 8]))
    return boxes, scores.astype(dtype)


@st.composite
def options(draw, count):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    ids = np.array([-(2**62), -1, 0, 7, 2**62])
    return {
        "labels": draw(
            st.sampled_from([None, rng.choice(ids[1:4], count), rng.choice(ids, count)])
        ),
        "image_ids": draw(st.sampled_from([None, None, rng.choice(ids, count)])),
        "score_threshold": draw(st.sampled_from([None, 0, 0.001, 0.25])),
        "max_detections": draw(st.sampled_from([None, None, 0, 1, 9])),
    }
