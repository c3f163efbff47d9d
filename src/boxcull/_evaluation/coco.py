"""COCO's summary figures, from hotcoco wherever it can give them."""

from typing import Any

import hotcoco
import numpy as np

from boxcull._evaluation.curves import PROTOCOLS, Curves, in_ranking_order, mean_of
from boxcull._evaluation.matching import Found, Matcher, Objects
from boxcull._evaluation.overlaps import ranges_of
from boxcull._forks import safe_after_fork
from boxcull._inputs.arrays import Array

IOU_TYPES = {"xywh": "bbox", "mask": "segm", "pose": "keypoints", "rotated_rad": "obb"}
_LARGEST = 1e10
_AREAS = {"": (0, _LARGEST), "s": (0, 32**2), "m": (32**2, 96**2), "l": (96**2, _LARGEST)}
# hotcoco takes over 100 kB for each class, and 8 bytes for each pair of one class in one image.
_CLASSES_AT_ONCE = 100
_PAIRS_PER_SHAPE = 300
_FEW_PAIRS = 2_000_000
_ROWS_FOR_ONE_PASS = 2500  # For each class.


def usual_cap(box_format: str) -> int:
    return 20 if box_format == "pose" else 100


def coco_figures(matcher: Matcher, ranks: Array, cap: int) -> tuple[dict[str, float], Array]:
    """The figures by name; and AP by IoU threshold and class, or NaN for one without objects."""
    found, objects = matcher.found, matcher.objects
    is_pose = found.geometry.box_format == "pose"
    areas = {size: span for size, span in _AREAS.items() if not (is_pose and size == "s")}
    caps = [cap] if is_pose else [*(few for few in (1, 10) if few < cap), cap]
    within = (ranks < cap) & found.is_listed
    if suits_hotcoco(objects, objects.groups(found)[within]):
        ap, recall = _from_hotcoco(found._replace(pairs=None), objects, within, areas, caps)
    else:
        ap, recall = _from_curves(matcher, within, areas, [ranks < few for few in caps])

    sizes = list(enumerate(areas))[1:]
    stats = {"AP": ap[..., 0], "AP50": ap[0, :, 0], "AP75": ap[5, :, 0]}
    stats |= {f"AP{size}": ap[..., place] for place, size in sizes}
    if is_pose:
        whole = recall[..., 0, 0]
        stats |= {"AR": whole, "AR50": whole[0], "AR75": whole[5]}
    else:
        stats |= {f"AR{few}": recall[..., 0, place] for place, few in enumerate(caps)}
    stats |= {f"AR{size}": recall[..., place, -1] for place, size in sizes}
    return {name: mean_of(values) for name, values in stats.items()}, ap[..., 0]


def suits_hotcoco(objects: Objects, groups: Array) -> bool:
    """It knows four kinds of shape, and measures every pair in a group, however far apart."""
    if objects.geometry.box_format not in IOU_TYPES:
        return False
    others = objects.groups(objects)
    keys, counts = np.unique(others, return_counts=True)
    if counts.max(initial=0) <= _PAIRS_PER_SHAPE:
        return True
    starts, stops = ranges_of(keys, np.sort(groups))
    pairs = int(counts @ (stops - starts))
    return pairs <= max(_FEW_PAIRS, _PAIRS_PER_SHAPE * (len(groups) + len(others)))


def _from_curves(
    matcher: Matcher, within: Array, areas: dict[str, Any], under_caps: list[Array]
) -> tuple[Array, Array]:
    coco, rows = PROTOCOLS["coco"], in_ranking_order(matcher, within)
    aps, recalls = [], []
    for span in areas.values():
        curves = Curves(matcher, rows, coco.iou_thresholds(0.5), coco.recalls, span)
        aps.append(curves.ap())
        recalls.append(np.dstack([curves.recall(among) for among in under_caps]))
    return np.dstack(aps), np.stack(recalls, axis=2)


@safe_after_fork("hotcoco")
def _from_hotcoco(
    found: Found, objects: Objects, within: Array, areas: dict[str, Any], caps: list[int]
) -> tuple[Array, Array]:
    """AP by threshold, class and size; and recall by those and by cap."""
    ap = np.full((10, len(objects.categories), len(areas)), -1.0)
    recall = np.full((*ap.shape, len(caps)), -1.0)
    present, recalls = np.unique(objects.labels[~objects.is_ignored]), PROTOCOLS["coco"].recalls
    for start in range(0, len(present), _CLASSES_AT_ONCE):
        classes = present[start : start + _CLASSES_AT_ONCE]
        is_chosen = np.zeros(len(objects.categories) + 1, bool)
        is_chosen[classes] = True
        rows = np.flatnonzero(within & is_chosen[found.labels])
        some = objects.take(np.flatnonzero(is_chosen[objects.labels]))
        is_batch = len(classes) < len(present)
        images = np.union1d(some.images, found.images[rows]) if is_batch else None
        run = evaluator(found.take(rows), some, caps, classes, images)
        run.evaluate()
        # Recall needs every cap, and precision every point of the curve. Both at once cost more
        # for each class, and less for each detection.
        is_large = len(rows) > _ROWS_FOR_ONE_PASS * len(classes)
        curves = _accumulated(run, caps, recalls if is_large else np.zeros(1))
        recall[:, classes] = curves["recall"]
        curves = curves if is_large else _accumulated(run, caps[-1:], recalls)
        ap[:, classes] = curves["precision"][..., -1].mean(axis=1)
    return np.where(ap < 0, np.nan, ap), np.where(recall < 0, np.nan, recall)


def _accumulated(run: hotcoco.COCOeval, caps: list[int], recalls: Array) -> Any:
    run.params.max_dets, run.params.rec_thrs = caps, recalls.tolist()
    run.accumulate()
    return run.eval


def evaluator(
    found: Found,
    objects: Objects,
    caps: list[int],
    classes: Array | None = None,
    images: Array | None = None,
    names: list[str] | None = None,
) -> hotcoco.COCOeval:
    """Ids are positions in the listings, and annotations count from 1."""
    iou_type = IOU_TYPES[found.geometry.box_format]
    image_ids = range(len(objects.listing)) if images is None else images.tolist()
    class_ids = range(len(objects.categories)) if classes is None else classes.tolist()
    lists: dict[str, Any] = {
        "images": [{"id": key, "width": 0, "height": 0} for key in image_ids],
        "categories": [{"id": key, "name": names[key] if names else str(key)} for key in class_ids],
    }
    # COCO has no field for an object that need not be found, but ignores one that is too large.
    is_difficult = objects.is_ignored & ~objects.is_crowd & (iou_type != "keypoints")
    areas = np.where(is_difficult, 2 * _LARGEST, objects.geometry.areas)

    if iou_type == "bbox":
        columns = objects.images, objects.labels, objects.geometry.boxes
        truth = hotcoco.COCO.from_arrays(
            lists["images"], lists["categories"], *columns, area=areas, iscrowd=objects.is_crowd
        )
        table = np.column_stack([found.images, found.geometry.boxes, found.scores, found.labels])
        results = truth.load_res(table)
    else:
        counts = {"area": areas, "iscrowd": objects.is_crowd.astype(int)}
        if iou_type == "keypoints" and len(areas):
            labelled = np.count_nonzero(objects.geometry.shapes[..., 2], axis=1)
            counts["num_keypoints"] = labelled * ~objects.is_ignored
        scored = {"area": found.geometry.areas, "score": found.scores}
        truth = hotcoco.COCO(lists | {"annotations": _annotations(objects, counts)})
        results = hotcoco.COCO(lists | {"annotations": _annotations(found, scored)})

    run = hotcoco.COCOeval(truth, results, iou_type)
    run.params.max_dets = caps
    if objects.geometry.sigmas is not None:
        run.params.kpt_oks_sigmas = objects.geometry.sigmas.tolist()
    return run


def _annotations(side: Found | Objects, fields: dict[str, Array]) -> list[dict[str, Any]]:
    box_format, shapes, boxes, _, _ = side.geometry
    if not len(boxes):
        return []
    if box_format == "pose":
        shapes = shapes.reshape(len(boxes), -1)
    key = {"mask": "segmentation", "pose": "keypoints", "rotated_rad": "obb"}[box_format]
    fields = fields | {"image_id": side.images, "category_id": side.labels, "bbox": boxes}
    fields |= {"id": np.arange(1, len(boxes) + 1), key: shapes}
    rows = zip(*(values.tolist() for values in fields.values()), strict=True)
    return [dict(zip(fields, row, strict=True)) for row in rows]
