"""The shapes that an `iou_type` compares, and the overlaps of those that are not plain boxes."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from boxcull._errors import InputError, Option
from boxcull._evaluation.kernels import Pairs
from boxcull._forks import safe_after_fork
from boxcull._inputs.arrays import Array, ragged_range
from boxcull._ops.overlap import iou
from boxcull._records.detections import Detections
from boxcull._shapes import FORMATS
from boxcull._shapes.poses import Poses
from boxcull._shapes.rotated import RotatedFormat

_PAIRS_AT_ONCE = 1 << 16
_FIELDS = {"segm": "masks", "keypoints": "keypoints"}
_FAR = 1e9  # Where a keypoint that is NaN is put.
# Each format can hold the shapes of those before it.
_WIDENING = ("xywh", "rotated_rad", "quad", "polygon"), ("xyzxyz", "rotated_3d")


class Geometry(NamedTuple):
    """One record's shapes."""

    box_format: str  # "xywh" for all axis-aligned boxes.
    shapes: Any  # What that format reads, but RLE for masks and the keypoints of poses.
    boxes: Array  # xywh in float64, in which COCO computes.
    areas: Array
    sigmas: Array | None = None

    @classmethod
    def of_boxes(cls, boxes: Array) -> "Geometry":
        return cls("xywh", boxes, boxes, boxes[:, 2] * boxes[:, 3])

    def take(self, rows: Array) -> "Geometry":
        boxes = self.boxes.take(rows, axis=0)
        shapes = boxes if self.box_format == "xywh" else self.shapes[rows]
        return self._replace(shapes=shapes, boxes=boxes, areas=self.areas[rows])


def implied_iou_type(records: Collection[Detections]) -> str | None:
    """A record that has masks or keypoints in place of boxes is evaluated by those."""
    kinds = {record.box_format for record in records if len(record)}
    for iou_type, field in _FIELDS.items():
        alone = {"pose"} if field == "keypoints" else {"mask", "polygon"}
        others = [r for r in records if len(r) and r.box_format not in alone]
        if len(kinds) > 1 and kinds & alone and all(getattr(r, field) is not None for r in others):
            return iou_type
    return None


def common_format(records: dict[str, Detections], iou_type: str | None) -> str:
    """The format in which the records' shapes can be compared."""
    names = {name: _shapes(name, r, iou_type)[1] for name, r in records.items() if len(r)}
    kinds = set(map(_family, names.values()))
    if len(kinds) <= 1:
        return kinds.pop() if kinds else "xywh"
    for family in _WIDENING:
        if kinds <= set(family):
            return max(kinds, key=family.index)
    (name, kind), (other, other_kind) = names.items()
    problem = f"holds {kind!r} shapes, but {other} holds {other_kind!r}; "
    if kinds & {"mask", "pose", "polygon"}:
        fix = "pass ", Option("iou_type", "bbox"), " to compare their boxes"
        raise InputError(problem, *fix, argument=name)
    raise InputError(problem + "convert one", argument=name)


def _family(box_format: str) -> str:
    if isinstance(FORMATS[box_format], RotatedFormat):
        return "rotated_rad"
    return "xywh" if FORMATS[box_format].is_axis_aligned else box_format


def _shapes(name: str, record: Detections, iou_type: str | None) -> tuple[Any, str]:
    field = _FIELDS.get(str(iou_type))
    if field == "masks" and record.masks is not None:  # Even where `boxes` holds their outlines.
        return record.masks, "mask"
    if field and getattr(record, field) is None and FORMATS[record.box_format].columns:
        problem = f"has no {field}, which "
        raise InputError(problem, Option("iou_type", iou_type), " compares", argument=name)
    return record.shapes(iou_type)


def read_geometry(name: str, record: Detections, iou_type: str | None, target: str) -> Geometry:
    """In the format `target`."""
    if not len(record):
        return Geometry(target, np.empty((0, 4)), np.empty((0, 4)), np.empty(0))
    given, kind = _shapes(name, record, iou_type)
    name, source = f"{name}.boxes", FORMATS[kind]
    rows = source.read(name, given)
    if source.columns:
        rows = rows.astype(np.float64, copy=False)
    if target == "xywh":
        return Geometry.of_boxes(source.convert_to(FORMATS["xywh"], name, rows))

    boxes = _as_xywh(source.checked_bounds(name, rows))
    if target not in ("mask", "pose"):
        rows = FORMATS[target].read(name, source.convert_to(FORMATS[target], name, rows))
        return Geometry(target, rows, boxes, FORMATS[target].areas(rows))

    # As in pycocotools, a shape that comes with a box of its own is sized by that box.
    has_box = FORMATS[record.box_format].is_axis_aligned
    own = read_geometry(name, record, None, "xywh").boxes if has_box else None
    if target == "pose":
        return _poses(rows, own, is_truth=record.scores is None)
    areas = rows.areas.astype(np.float64)
    if own is not None and record.scores is not None and not np.array_equal(own, boxes):
        areas = own[:, 2] * own[:, 3]
    return Geometry(target, np.fromiter(rows.to_rle(), object), boxes, areas)


def _poses(poses: Poses, boxes: Array | None, *, is_truth: bool) -> Geometry:
    """A point becomes x, y and whether it is labelled, as a third number above 0 says."""
    points = poses.keypoints[..., :2].astype(np.float64)
    is_present = np.isfinite(points).all(axis=2, keepdims=True)
    is_labelled = is_present & (poses.keypoints[..., 2:] > 0).all(axis=2, keepdims=True)
    if boxes is None:
        inside = np.where(is_labelled if is_truth else is_present, points, np.nan)
        corners = np.hstack([np.fmin.reduce(inside, 1), np.fmax.reduce(inside, 1)])
        boxes = np.nan_to_num(_as_xywh(corners))
    areas = boxes[:, 2] * boxes[:, 3] if poses.areas is None else poses.areas
    keypoints = np.dstack([np.where(is_present, points, _FAR), is_labelled])
    return Geometry("pose", keypoints, boxes, areas, poses.sigmas)


def _as_xywh(corners: Array) -> Array:
    corners = corners.astype(np.float64)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])


@safe_after_fork("hotcoco")
def overlapping_pairs(
    found: Geometry, groups: Array, objects: Geometry, object_groups: Array, is_crowd: Array
) -> Pairs:
    """Each detection's overlaps with the objects of its group, or its share inside a crowd."""
    order, object_order = groups.argsort(kind="stable"), object_groups.argsort(kind="stable")
    starts, stops = ranges_of(groups[order], object_groups[object_order])
    # A batch is a run of detections with few enough pairs. A matrix can serve only one group.
    is_pose = found.box_format == "pose"
    asking = np.flatnonzero(stops > starts)
    is_new = np.diff((stops - starts)[asking].cumsum() // _PAIRS_AT_ONCE, prepend=-1) != 0
    if not is_pose:
        is_new |= np.diff(starts[asking], prepend=-1) != 0
    measure = _mask_overlaps if found.box_format == "mask" else _region_overlaps

    parts = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    for batch in np.split(asking, np.flatnonzero(is_new))[1:]:
        rows = order[batch]
        if is_pose:
            others = object_order[ragged_range(starts[batch], stops[batch] - starts[batch])]
            rows = rows.repeat(stops[batch] - starts[batch])
            overlaps = _keypoint_similarities(found.take(rows), objects.take(others))
            parts.append((rows[overlaps > 0], others[overlaps > 0], overlaps[overlaps > 0]))
        else:
            others = object_order[starts[batch[0]] : stops[batch[0]]]
            matrix = measure(found.take(rows), objects.take(others), is_crowd[others])
            row, column = np.nonzero(matrix > 0)
            parts.append((rows[row], others[column], matrix[row, column]))

    rows, partners, overlaps = map(np.concatenate, zip(*parts, strict=True))
    counts, ends = np.bincount(rows, minlength=len(groups)), np.empty_like(order)
    ends[order] = counts[order].cumsum()
    return Pairs(ends - counts, ends, partners, overlaps)


def ranges_of(keys: Array, ordered: Array) -> tuple[Array, Array]:
    """Where each key's run starts and stops in a sorted array."""
    return ordered.searchsorted(keys, "left"), ordered.searchsorted(keys, "right")


def _region_overlaps(found: Geometry, objects: Geometry, is_crowd: Array) -> Array:
    matrix: Array = iou(found.shapes, objects.shapes, box_format=found.box_format)
    if is_crowd.any():
        ratio, own = matrix[:, is_crowd], found.areas[:, None]
        common = ratio * (own + objects.areas[is_crowd]) / (1 + ratio)
        matrix[:, is_crowd] = np.divide(common, own, out=np.zeros_like(common), where=own > 0)
    return matrix


def _mask_overlaps(found: Geometry, objects: Geometry, is_crowd: Array) -> Array:
    import hotcoco  # Drawing and `warm_up` match boxes without it.

    size = objects.shapes[0]["size"]
    for mask in *found.shapes, *objects.shapes:
        if mask["size"] != size:
            raise InputError(
                f"one image has masks of {tuple(mask['size'])} and of {tuple(size)}; "
                "give the detections' masks the size of the truth's, as to_image does"
            )
    return hotcoco.mask.iou(found.shapes.tolist(), objects.shapes.tolist(), is_crowd.tolist())


def _keypoint_similarities(found: Geometry, objects: Geometry) -> Array:
    """COCO's OKS, row by row. It takes its scale and its choice of points from the object alone."""
    points = found.shapes[..., :2]
    # With no labelled point, distance is to the object's box, grown by its size on each side.
    is_labelled = objects.shapes[..., 2] > 0
    is_blank = ~is_labelled.any(axis=1, keepdims=True)
    corner, size = objects.boxes[:, None, :2], objects.boxes[:, None, 2:]
    inside = points.clip(corner - size, corner + 2 * size)
    nearest = np.where(is_blank[..., None], inside, objects.shapes[..., :2])
    a, b = (
        Poses(np.dstack([xy, is_labelled | is_blank]), objects.areas + 1e-16, objects.sigmas, 0.5)
        for xy in (points, nearest)
    )
    similarities: Array = iou(a, b, box_format="pose", paired=True)
    return similarities
