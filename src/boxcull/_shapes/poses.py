"""Poses, under COCO's object keypoint similarity (OKS), made symmetric."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, Kernel, implements, inlined
from boxcull._cpu.shapes.protocol import overlap, take_rows, write_span
from boxcull._cpu.shapes.region_overlap import measure, pair_by_pair
from boxcull._errors import InputError, Option
from boxcull._inputs.arrays import ArrayLike, as_floats, check_one_per_box, is_tensor
from boxcull._inputs.bad_rows import NOT_FINITE, Name, raise_first_problem
from boxcull._inputs.options import as_number
from boxcull._rounding_margins import INDEX
from boxcull._rules import OKS
from boxcull._shapes.base import BoxFormat, positions, xy

# The nose; then left and right eye, ear, shoulder, elbow, wrist, hip, knee and ankle.
COCO_SIGMAS = np.array([26, *np.repeat([25, 35, 79, 72, 62, 107, 87, 89], 2)]) / 1000

_COCO_STEEPNESS = (2 * COCO_SIGMAS) ** -2
_UNDERFLOW = 746.0  # exp(-x) is 0 from here on.
_NONE = np.empty(0)


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class Poses:
    """Keypoints, with what OKS needs to compare them. Index it as you would an array.

    OKS is the mean of `exp(-d**2 / (2 * a * (2 * sigma)**2))` over the points that both poses have,
    where `d` is the distance between two points and `a` is the mean of the two areas.

    Parameters
    ----------
    keypoints : (N, K, 2) x and y, or (N, K, 3) with a confidence
    areas : N numbers, optional
        By default, that of the box around the points.
    sigmas : K numbers, or one for all, optional
        How loosely each point is placed. With 17 points, the default is COCO's.
    min_confidence : float, optional
        A pose has only the points whose confidence is strictly greater; by default, all. Those
        that it lacks still count toward its box, unless their confidence is 0 or they are NaN.

    Examples
    --------
    >>> from boxcull import iou
    >>> a = Poses([[[0, 0], [30, 40]]], sigmas=0.1)
    >>> iou(a, [[[0, 0], [30, 50]]], box_format="pose").round(3)
    array([[0.698]])
    """

    keypoints: Array
    areas: Array | None
    sigmas: Array | None
    min_confidence: float | None

    def __init__(
        self,
        keypoints: ArrayLike,
        areas: ArrayLike | None = None,
        sigmas: ArrayLike | None = None,
        min_confidence: float | None = None,
    ) -> None:
        keypoints = _checked_shape("keypoints", as_floats("keypoints", keypoints))
        count, points, columns = keypoints.shape
        if areas is not None:
            areas = np.ascontiguousarray(as_floats("areas", areas), np.float64)
            check_one_per_box("areas", areas, count)
        if sigmas is not None:
            sigmas = as_floats("sigmas", sigmas).astype(np.float64)
            sigmas = sigmas if sigmas.ndim else np.full(points, sigmas)
            if sigmas.shape != (points,) and points:
                problem = f"must have one entry for each of {points} points, not {sigmas.shape}"
                raise InputError(problem, argument="sigmas")
            if not ((sigmas > 1e-9) & (sigmas < 1e9)).all():
                raise InputError("must be positive and finite", argument="sigmas")
        if min_confidence is not None:
            min_confidence = as_number("min_confidence", min_confidence)
            if columns == 2 and count:
                problem = "needs a confidence for each point: keypoints of shape (N, K, 3)"
                raise InputError(problem, argument="min_confidence")
        vars(self).update(
            keypoints=keypoints, areas=areas, sigmas=sigmas, min_confidence=min_confidence
        )

    def __len__(self) -> int:
        return len(self.keypoints)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.keypoints, dtype)

    def __getitem__(self, index: Any) -> "Poses":
        rows = positions(index, len(self))
        areas = None if self.areas is None else self.areas[rows]
        return Poses(self.keypoints[rows], areas, self.sigmas, self.min_confidence)


class Skeletons(NamedTuple):
    bounds: Array
    areas: Array
    keypoints: Array
    steepness: Array  # For each point, 1 / (2 sigma)².
    min_confidence: float  # NaN if every point counts.

    def take(self, rows: Array | slice) -> "Skeletons":
        return take_rows(self, rows, "bounds", "areas", "keypoints")


class PoseFormat(BoxFormat):
    metrics = {"iou": OKS, "oks": OKS}  # noqa: RUF012

    def read(self, name: str, value: ArrayLike) -> Poses:
        if isinstance(value, Poses):
            return value
        self.check_tag(name, value)
        return Poses(_checked_shape(name, as_floats(name, value)))

    def hold(self, name: str, value: ArrayLike) -> ArrayLike:
        if isinstance(value, Poses):
            return value
        is_array = type(value) is np.ndarray or is_tensor(value)
        return _checked_shape(name, value if is_array else as_floats(name, value))

    def comparable(self, a: Poses, b: Poses) -> tuple[Poses, Poses]:
        pair = a, b
        sigmas = _common_sigmas("a and b", pair)
        dtype = np.result_type(*(poses.keypoints for poses in pair))
        a, b = (
            Poses(poses.keypoints.astype(dtype, copy=False), poses.areas, sigmas, _floor(poses))
            if len(poses)
            else Poses(poses.keypoints.astype(dtype))
            for poses in pair
        )
        return a, b

    def concatenate(self, name: str, parts: Sequence[Any]) -> Any:
        every = [self.read(name, part) for part in parts]
        every = [poses for poses in every if len(poses)] or every[:1]
        sigmas = _common_sigmas(name, every)
        if len({(poses.keypoints.shape[2], poses.min_confidence) for poses in every}) > 1:
            raise InputError("differ in their columns or their min_confidence", argument=name)
        keypoints = np.concatenate([poses.keypoints for poses in every])
        if not any(isinstance(part, Poses) for part in parts):
            return keypoints
        has_areas = any(poses.areas is not None for poses in every)
        areas = np.concatenate(list(map(self.areas, every))) if has_areas else None
        return Poses(keypoints, areas, sigmas, every[0].min_confidence)

    def to_shapes(self, rows: Poses, metric: int, threshold: float | None = None) -> Skeletons:
        count, points, _ = rows.keypoints.shape
        if rows.sigmas is not None:
            steepness = (2 * rows.sigmas) ** -2
        elif points == len(COCO_SIGMAS) or count == 0:
            steepness = _COCO_STEEPNESS
        else:
            problem = f"poses of {points} points need their sigmas, as COCO's are for 17; pass "
            raise InputError(problem + "boxcull.Poses(keypoints, sigmas=...)")
        farthest = -math.log(threshold * INDEX) if threshold and threshold > 1e-300 else _UNDERFLOW
        return _skeletons(rows, steepness, farthest)

    def checked_bounds(self, name: Name, rows: Poses) -> Array:
        bounds = _boxes(rows).bounds
        self.raise_for_bad_row(name, rows, bounds)
        return bounds

    def raise_for_bad_row(self, name: Name, rows: Poses, bounds: Array, among: Any = True) -> None:
        is_bad = ~(abs(bounds) <= self.largest[bounds.itemsize]).all(axis=1)
        if not (is_bad & among).any():
            return
        places, areas = rows.keypoints[..., :2], np.zeros(len(rows))
        areas = areas if rows.areas is None else rows.areas
        is_odd: Any = ~np.isfinite(places).all(axis=2)
        if (floor := _floor(rows)) is not None:
            is_odd = is_odd & (rows.keypoints[..., 2] > floor) | np.isnan(rows.keypoints[..., 2])
        missing = f"; or give missing points a confidence of 0, and {Option('min_confidence', 0)}"
        problems = {
            "has an area that is negative or not finite": ~((areas >= 0) & (areas < math.inf)),
            NOT_FINITE + missing: is_odd.any(axis=1),
            "is so large that its size overflows; scale the poses down": is_bad,
        }
        shown = places[np.arange(len(rows)), is_odd.argmax(axis=1)]
        raise_first_problem(name, shown, problems, among & is_bad)

    def areas(self, rows: Poses) -> Array:
        return _boxes(rows).areas

    def transformed(
        self, name: str, rows: Poses, scale: Any, shift: Any, image_hw: Any = None
    ) -> Any:
        """Plain keypoints stay an array."""
        keypoints = rows.keypoints.copy()
        places = keypoints[..., :2] * xy(scale)[:, None] + xy(shift)[:, None]
        if image_hw is not None:
            places = places.clip(0, xy(image_hw)[:, None, ::-1])
        keypoints[..., :2] = places
        if rows.min_confidence is None and rows.areas is None and rows.sigmas is None:
            return keypoints
        areas = None if rows.areas is None else rows.areas * xy(scale).prod(axis=1)
        return Poses(keypoints, areas, rows.sigmas, rows.min_confidence)

    def converted(self, xp: Any, rows: Any, source: BoxFormat) -> Any:
        if source.name != self.name:
            return super().converted(xp, rows, source)
        return self.transformed("boxes", rows, 1, 0)

    def extent(self, xp: Any, rows: Poses) -> tuple[Any, ...]:
        return tuple(_boxes(rows).bounds.T)

    def examples(self, count: int, dtype: Any) -> Array:
        return np.ones((count, len(COCO_SIGMAS), 3), dtype)


def _checked_shape(name: str, keypoints: Any) -> Any:
    shape = tuple(keypoints.shape)
    if shape == (0,):
        return keypoints.reshape(0, 0, 3)
    if len(shape) != 3 or shape[2] not in (2, 3):
        hint = "; put a single pose in a list" if shape[1:] in ((2,), (3,)) else ""
        problem = f"must have shape (N, K, 2) or (N, K, 3) for poses, not {shape}{hint}"
        raise InputError(problem, argument=name)
    return keypoints


def _common_sigmas(name: str, sets: Sequence[Poses]) -> Array | None:
    """Sets that give none take the others'."""
    if len(counts := {poses.keypoints.shape[1] for poses in sets if len(poses)}) > 1:
        raise InputError(f"differ in their number of points: {sorted(counts)}", argument=name)
    given = [poses.sigmas for poses in sets if poses.sigmas is not None]
    if not all(np.array_equal(sigmas, given[0]) for sigmas in given):
        raise InputError("differ in their sigmas", argument=name)
    return given[0] if given else None


def _floor(poses: Poses) -> float | None:
    """`min_confidence`, rounded as the confidences were."""
    floor = poses.min_confidence
    return None if floor is None else float(poses.keypoints.dtype.type(floor))


def _boxes(poses: Poses) -> Skeletons:
    return _skeletons(poses, _NONE, 0.0)


def _skeletons(poses: Poses, steepness: Array, farthest: float) -> Skeletons:
    keypoints, floor = np.ascontiguousarray(poses.keypoints), _floor(poses)
    bounds, areas = np.empty((len(keypoints), 4), keypoints.dtype), np.empty(len(keypoints))
    made = Skeletons(bounds, areas, keypoints, steepness, math.nan if floor is None else floor)
    _enclose(made, _NONE if poses.areas is None else poses.areas, farthest)
    return made


@inlined
def _has(poses: Skeletons, row: int, point: int) -> bool:
    return not poses.keypoints[row, point, -1] <= poses.min_confidence


@Kernel
def _enclose(poses: Skeletons, areas: Array, farthest: float) -> None:
    """Grow each box so that, where two do not meet, every exponent is beyond `farthest`."""
    loosest = math.inf
    for steepness in poses.steepness:
        loosest = min(loosest, steepness)
    for row in range(len(poses.areas)):
        left, top, right, bottom, good = math.inf, math.inf, -math.inf, -math.inf, True
        for point in range(poses.keypoints.shape[1]):
            x, y = poses.keypoints[row, point, 0] * 1.0, poses.keypoints[row, point, 1] * 1.0
            confidence, is_finite = poses.keypoints[row, point, -1], (x - x) + (y - y) == 0
            counts = _has(poses, row, point)
            good &= is_finite or not counts
            good &= confidence == confidence or poses.min_confidence != poses.min_confidence
            if is_finite and (counts or confidence != 0):
                left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
        if left > right:
            left = top = right = bottom = 0.0
        area = poses.areas[row] = areas[row] if len(areas) else (right - left) * (bottom - top)

        box = poses.bounds[row]
        box[0], box[1], box[2], box[3] = left, top, right, bottom
        if farthest:
            grow = math.sqrt(farthest * area / loosest) + 1e-30
            write_span(poses.bounds, row, 0, left, -grow, right - left + grow)
            write_span(poses.bounds, row, 1, top, -grow, bottom - top + grow)
        if not (good and 0 <= area < math.inf):
            box[0] = math.nan


implements(overlap, Skeletons)(pair_by_pair)


@implements(measure, Skeletons)
def _oks(
    shapes: Skeletons, row: int, others: Skeletons, other_row: int, floor: float, most: float
) -> float:
    a, b = shapes.keypoints[row], others.keypoints[other_row]
    per_area = 1 / (shapes.areas[row] + others.areas[other_row])
    shared, similarity = len(a), 0.0
    for point in range(len(a)):
        if not (_has(shapes, row, point) and _has(others, other_row, point)):
            shared -= 1
            continue
        square = (a[point, 0] * 1.0 - b[point, 0]) ** 2 + (a[point, 1] * 1.0 - b[point, 1]) ** 2
        exponent = square * shapes.steepness[point] * per_area if square else 0.0
        similarity += math.exp(-exponent) if exponent < _UNDERFLOW else 0.0
        # The mean is at most what it would be if every point still to come matched exactly.
        if similarity + (len(a) - 1 - point) < floor * INDEX * shared:
            return 0.0
    return similarity / shared if shared else 0.0
