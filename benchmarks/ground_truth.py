"""Candidates with their truth, and pycocotools' verdict on them, for benchmarks and tests."""

import contextlib
import io

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import boxcull
from benchmarks import scenes


def recorded(name):
    """One detector's candidates from `coco/` and their truth, or None if they are absent."""
    path = scenes.DATA / f"{name}.npz"
    if not path.exists():
        return None
    with np.load(path) as data:
        candidates = boxcull.Detections(
            *(data[k] for k in ("boxes", "scores", "labels", "image_ids"))
        )
    return candidates, boxcull.read(scenes.DATA / "coco/instances.json")


def generated(images=24, per_object=8, seed=0):
    """A detector's view of a few classes, with crowds, strays and many ties, on whole pixels."""
    rng = np.random.default_rng(seed)
    count = 6 * images
    sizes = rng.lognormal(3.7, 0.8, (count, 1)) * rng.lognormal(0, 0.2, (count, 2))
    things = np.hstack([rng.uniform(0, 150, (count, 2)), sizes + 2]).round()
    labels, image_ids = rng.choice([1, 2, 5], count), 10 + 3 * rng.integers(images, size=count)
    owner = rng.integers(count, size=count * per_object)
    miss = rng.exponential(0.1, (len(owner), 1))
    boxes = things[owner] + miss * rng.normal(size=(len(owner), 4)) * np.tile(sizes[owner], 2)
    scores = (rng.uniform(0.3, 1, len(owner)) * np.exp(-4 * miss[:, 0])).round(2)
    guesses = np.where(rng.random(len(owner)) < 0.1, rng.choice([1, 9], len(owner)), labels[owner])
    candidates = boxcull.Detections(
        abs(boxes.round()), scores, guesses, image_ids[owner], box_format="xywh"
    )
    return candidates, boxcull.Truth(
        things,
        labels=labels,
        image_ids=image_ids,
        box_format="xywh",
        iscrowd=rng.random(count) < 0.1,
        area=things[:, 2] * things[:, 3] * rng.uniform(0.4, 1, count),
        images={10 + 3 * i: {"file_name": f"val/photo.{i:03}.jpg"} for i in range(images + 1)},
        categories={1: {"name": "ant"}, 2: {"name": "bee"}, 5: {"name": "cat"}, 9: {"name": "dog"}},
    )


def nothing_to_gain(images, seed):
    """Pairs of candidates with one score, on which every IoU threshold has the same expected F1.

    The first of a pair is an object, and the second is one with chance p. Keeping a share q of the
    seconds gives F1 = 2(1 + qp) / (2 + q + p), which does not depend on q where p = √2 - 1.
    """
    rng = np.random.default_rng(seed)
    count = 4 * images
    overlaps = rng.uniform(0.05, 0.95, count)
    starts = 10.0 * np.arange(count)
    starts = np.r_[starts, starts + (1 - overlaps) / (1 + overlaps)]
    boxes = np.column_stack([starts, 0 * starts, starts + 1, 0 * starts + 1])
    image_ids = np.tile(np.arange(count) // 4, 2)
    candidates = boxcull.Detections(boxes, np.ones(2 * count), image_ids=image_ids)
    return candidates, candidates[np.r_[np.ones(count, bool), rng.random(count) < 2**0.5 - 1]]


def as_coco(truth):
    """A `Truth` of xywh boxes with integer ids. An annotation's id is its row, plus one."""
    fields = "bbox", "category_id", "image_id", "iscrowd", "area"
    columns = truth.boxes, truth.labels, truth.image_ids, truth.iscrowd, truth.area
    rows = zip(*(column.tolist() for column in columns), strict=True)
    coco = COCO()
    coco.dataset = {
        "images": [{"id": key} for key in truth.images],
        "categories": [{"id": key} for key in truth.categories],
        "annotations": [dict(zip(fields, r, strict=True), id=i) for i, r in enumerate(rows, 1)],
    }
    with contextlib.redirect_stdout(io.StringIO()):
        coco.createIndex()
    return coco


def pycocotools(detections, coco, **params):
    """A finished `COCOeval`, in which a detection's id is its row, plus one."""
    boxes = boxcull.convert(detections.boxes.astype(float), detections.box_format, "xywh")
    rows = np.column_stack([detections.image_ids, boxes, detections.scores, detections.labels])
    with contextlib.redirect_stdout(io.StringIO()):
        run = COCOeval(coco, coco.loadRes(rows), "bbox")
        vars(run.params).update(params)
        run.evaluate()
        run.accumulate()
        if not params:
            run.summarize()
    return run
