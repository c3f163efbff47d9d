"""The loops of evaluation: greedy matching, average precision, and the best F1."""

from typing import Any, NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, Kernel, inlined
from boxcull._cpu.pairs import Search, list_neighbours
from boxcull._cpu.shapes.protocol import Shapes
from boxcull._cpu.strategies.neighbours import lay_out

NO_MATCH = -1


class Assignment(NamedTuple):
    """The rule of a greedy matching, and its result. 2-D arrays have a row for each threshold."""

    thresholds: Array
    is_voc: bool
    is_crowd: Array  # By object, as are the next two.
    is_ignored: Array
    is_taken: Array
    partners: Array  # By detection, as are the rest: its object, or `NO_MATCH`.
    overlaps: Array  # With its partner at the last threshold.
    closest: Array  # With any object that is not a crowd.


class BoxGroups(NamedTuple):
    """xywh boxes by image and class. Each group has its objects, then its detections by score."""

    boxes: Array
    rows: Array  # In the objects, or in the detections.
    is_object: Array
    stops: Array


class Pairs(NamedTuple):
    """The objects that each detection overlaps, as the rows of a sparse matrix."""

    starts: Array  # By detection, as is the next.
    stops: Array
    objects: Array
    overlaps: Array


@Kernel
def match_boxes(shapes: Shapes, search: Search, groups: BoxGroups, out: Assignment) -> None:
    """No pair is stored, so memory is linear however the boxes pile up."""
    start = 0
    for stop in groups.stops:
        split = start
        while split < stop and groups.is_object[split]:
            split += 1
        objects, start = search.rows[start:split], stop
        if len(objects) == 0 or split == stop:
            continue
        index, _ = lay_out(shapes, objects, search.tree_from, search.scratch)
        for box in search.rows[split:stop]:
            near = search.neighbours[: list_neighbours(shapes, search, index, box)]
            for i in range(len(near)):
                other, near[i] = near[i], groups.rows[near[i]]
                is_crowd = out.is_crowd[near[i]]
                search.overlaps[i] = _coco_iou(groups.boxes[box], groups.boxes[other], is_crowd)
            _assign(groups.rows[box], near, search.overlaps, out)


@Kernel
def match_pairs(pairs: Pairs, by_score: Array, out: Assignment) -> None:
    for row in by_score:
        start, stop = pairs.starts[row], pairs.stops[row]
        _assign(row, pairs.objects[start:stop], pairs.overlaps[start:stop], out)


@inlined
def _coco_iou(a: Array, b: Array, is_crowd: bool) -> float:
    """IoU, or the share of `a` inside a crowd, in pycocotools' steps so that ties fall alike."""
    width = min(a[0] + a[2], b[0] + b[2]) - max(a[0], b[0])
    height = min(a[1] + a[3], b[1] + b[3]) - max(a[1], b[1])
    common, area = width * height, a[2] * a[3]
    return common / (area if is_crowd else area + b[2] * b[3] - common)


@inlined
def _assign(row: int, objects: Array, overlaps: Array, out: Assignment) -> None:
    """Give one detection its partner at each threshold.

    COCO looks among the free objects, and prefers one that counts, then the closer, then the later.
    VOC takes the closest, then the earlier; if that one is taken, the detection is a duplicate.
    """
    if len(objects) == 0:
        return
    for i in range(len(objects)):
        if not out.is_crowd[objects[i]]:
            out.closest[row] = max(out.closest[row], overlaps[i])
    for level in range(len(out.thresholds)):
        is_taken = out.is_taken[level]
        best = -1, 0.0, 0
        for i in range(len(objects)):
            other: Any = np.int64(objects[i])
            if overlaps[i] < out.thresholds[level]:
                continue
            if out.is_voc:
                offer = 1 - out.is_crowd[other], overlaps[i], -other
            elif is_taken[other]:
                continue
            else:
                offer = 1 - out.is_ignored[other], overlaps[i], other
            best = offer if offer > best else best
        partner = abs(best[2])
        if best[0] >= 0 and not is_taken[partner]:
            out.partners[level, row], out.overlaps[row] = partner, best[1]
            is_reusable = out.is_ignored[partner] if out.is_voc else out.is_crowd[partner]
            is_taken[partner] = not is_reusable


class Ranking(NamedTuple):
    """Detections by class and then falling score, and their matches at each threshold in turn.

    Only matches are listed, because a precision-recall curve is read only where it rises.
    """

    images: Array  # By rank, as is the next.
    may_be_false: Array  # Whether it is a false positive when it has no match.
    class_starts: Array
    matched: Array  # By match: its rank.
    is_true: Array  # By match.
    curve_stops: Array  # By threshold and class: where its matches end.


@Kernel
def average_precisions(
    ranking: Ranking, has_image: Array, sizes: Array, recalls: Array, scratch: Array, out: Array
) -> None:
    """The AP of each threshold and class, on the images of a mask, which hold `sizes` objects.

    It is the mean of the interpolated precision at `recalls` or, with none, the area under it.
    """
    count = len(ranking.images)
    before, precisions = scratch[: count + 1], scratch[count + 1 :]
    before[0] = total = 0
    for rank in range(count):
        total += has_image[ranking.images[rank]] & ranking.may_be_false[rank]
        before[rank + 1] = total

    start = 0
    for curve in range(len(out)):
        label, true, matched = curve % len(sizes), 0, 0
        for match in range(start, ranking.curve_stops[curve]):
            rank = ranking.matched[match]
            if has_image[ranking.images[rank]]:
                matched += ranking.may_be_false[rank]
                if ranking.is_true[match]:
                    false = before[rank + 1] - before[ranking.class_starts[label]] - matched
                    precisions[true] = (true + 1) / (true + 1 + false)
                    true += 1
        start = ranking.curve_stops[curve]
        out[curve] = _interpolated_mean(precisions[:true], sizes[label], recalls)


@inlined
def _interpolated_mean(precisions: Array, size: int, recalls: Array) -> float:
    """`precisions` has one for each true positive. A recall gets the best from there on."""
    best, area, total, point = 0.0, 0.0, 0.0, len(recalls) - 1
    while point >= 0 and recalls[point] > len(precisions) / size:
        point -= 1
    for earlier in range(len(precisions) - 1, -1, -1):
        best = max(best, precisions[earlier])
        area += best
        while point >= 0 and (earlier == 0 or recalls[point] > earlier / size):
            total += best
            point -= 1
    return total / len(recalls) if len(recalls) else area / size


@Kernel
def best_cut(scores: Array, images: Array, is_true: Array, has_image: Array, size: int) -> Any:
    """The lowest score that the best F1 keeps and the highest that it drops, or NaN for none.

    The detections come by falling score, and only the images of the mask count.
    """
    best, last, cut = 0.0, np.nan, (np.nan, np.nan)
    true = kept = 0
    for row in range(len(scores)):
        if has_image[images[row]]:
            if scores[row] != last and true / (kept + size) > best:
                best, cut = true / (kept + size), (last, scores[row])
            if size / (kept + size) < best:  # Not even finding every object could do better.
                return cut
            true, kept, last = true + is_true[row], kept + 1, scores[row]
    return (np.nan, np.nan) if true / (kept + size) > best else cut
