"""Weighted box fusion and box voting."""

from functools import partial

import numpy as np
from ensemble_boxes import weighted_boxes_fusion

import boxcull
from benchmarks import scenes
from benchmarks.per_image import all_of
from benchmarks.timing import Table, best_time, duration, heading, row


def _best_hundred(image):
    """Normalized, as ensemble-boxes demands."""
    image = image.where(boxcull.nms(*image[:2], 0.65, labels=image.labels, max_detections=100))
    image = image._replace(boxes=(image.boxes / 640).clip(0, 1))
    return image.where((image.boxes[:, 2:] > image.boxes[:, :2]).all(axis=1))


def fuse():
    models = [
        list(map(_best_hundred, scenes.recorded_or_made(name)[1])) for name in scenes.COCO[:3]
    ]
    images = list(zip(*models, strict=True))
    theirs = all_of(partial(weighted_boxes_fusion, *zip(*i, strict=True)) for i in images)
    each = all_of(partial(boxcull.fuse, [boxcull.Detections(*m) for m in i]) for i in images)
    sources = [boxcull.Detections(*table, ids) for table, ids in map(scenes.joined, models)]
    expected = sum(len(scores) for _, scores, _ in theirs())
    np.testing.assert_allclose([sum(map(len, each())), len(boxcull.fuse(sources))], expected, 2e-3)

    table = Table("`fuse` of three detectors' best 100, per image", ["ensemble-boxes"])
    for work, ours in ("a call per image", each), ("one call", partial(boxcull.fuse, sources)):
        table.add(work, ours, {"ensemble-boxes": theirs}, len(images))

    heading("One call on generated boxes of three labels", "Boxes", "`fuse`", "Voting", "Union")
    for count in 10, 1000, 100_000:
        found = boxcull.Detections(*scenes.objects(count, per_object=5, classes=3))
        calls = (
            partial(boxcull.fuse, [found[::2], found[1::2]]),
            partial(boxcull.merge, found),
            partial(boxcull.merge, found, method="union"),
        )
        row(f"{count:,}", *(duration(best_time(call)) for call in calls))
