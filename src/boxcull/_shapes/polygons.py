"""Polygons: how they are read, held and converted. `polygon_overlap.py` measures them."""

import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from boxcull._cpu.jit import Array, Kernel, inlined
from boxcull._errors import InputError
from boxcull._inputs.arrays import ArrayLike, as_floats, is_tensor, ragged_range
from boxcull._inputs.bad_rows import NOT_FINITE, Name, raise_first_problem
from boxcull._shapes.base import BoxFormat, positions, xy
from boxcull._shapes.polygon_overlap import Outlines, Paths, find_tangled, joined, outlines
from boxcull._shapes.polygon_repair import boundary
from boxcull._shapes.rotated import rectangle_corners


class Polygons:
    """N shapes of any number of rings, laid out as in GeoArrow.

    Ring r is `points[ring_offsets[r] : ring_offsets[r + 1]]`, and shape i has the rings from
    `offsets[i]` to `offsets[i + 1]`. A hole follows the ring that it lies in. Rings are stored
    open, and wound so that a hole's area is negative and any other's positive.

    An integer index gives a shape's (K, 2) ring, if it has just one. Any other gives `Polygons`.
    """

    def __init__(self, points: Array, ring_offsets: Array, offsets: Array, is_hole: Array) -> None:
        self.offsets = np.ascontiguousarray(offsets, np.int64)
        self.is_hole = np.ascontiguousarray(is_hole, bool)
        self.ring_offsets = np.array(ring_offsets, np.int64)
        given, tidy = np.ascontiguousarray(points), np.empty(points.shape, points.dtype)
        self.points = tidy[: _tidy(given, self.ring_offsets, self.is_hole, tidy)]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        rows = positions(index, len(self))
        if isinstance(index, int | np.integer) and len(only := self.rings(rows[0])) == 1:
            return only[0]
        counts = self.offsets[rows + 1] - self.offsets[rows]
        rings = ragged_range(self.offsets[rows], counts)
        lengths = self.ring_offsets[rings + 1] - self.ring_offsets[rings]
        points = self.points.take(ragged_range(self.ring_offsets[rings], lengths), axis=0)
        return Polygons(points, _offsets(lengths), _offsets(counts), self.is_hole[rings])

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"Polygons({len(self)} shapes of {len(self.points)} points)"

    @property
    def point_offsets(self) -> Array:
        """Where each shape's points start, and where the last one's end."""
        return self.ring_offsets[self.offsets]

    def rings(self, row: int) -> list[Array]:
        ends = self.ring_offsets[self.offsets[row] : self.offsets[row + 1] + 1]
        return [self.points[start:stop] for start, stop in itertools.pairwise(ends)]

    def to_shapely(self) -> Array:
        """A Polygon for each shape, or a MultiPolygon if it has several parts."""
        import shapely

        lengths = np.diff(self.ring_offsets)
        owners = np.repeat(np.arange(len(self)), np.diff(self.offsets))
        # Shapely has no ring of under three points, and such a ring encloses nothing.
        real = np.flatnonzero(lengths > 2)
        points = self.points[ragged_range(self.ring_offsets[real], lengths[real])]
        geometries = np.full(len(self), shapely.Polygon(), object)
        if len(real):
            rings = shapely.linearrings(points, indices=np.arange(len(real)).repeat(lengths[real]))
            is_outer = ~self.is_hole[real]
            parts = shapely.polygons(rings, indices=is_outer.cumsum() - 1)
            owners = owners[real][is_outer]
            alone = np.bincount(owners)[owners] == 1
            geometries[owners[alone]] = parts[alone]
            if not alone.all():
                shapely.multipolygons(parts[~alone], indices=owners[~alone], out=geometries)
        return geometries

    def _paths(self) -> Paths:
        return Paths(self.points, self.ring_offsets, self.offsets, True)


def as_polygons(name: str, value: Any) -> Polygons:
    if isinstance(value, Polygons):
        return value
    if _is_geometry(value):
        raise InputError("must be a list of polygons; put a single one in a list", argument=name)
    if not isinstance(value, list | tuple):
        is_objects = not is_tensor(value) and np.asarray(value).dtype == object
        if not is_objects or np.ndim(value) != 1:
            return _from_array(name, as_floats(name, value))
        value = list(value)
    if value and all(map(_is_geometry, value)):
        return _from_shapely(name, np.fromiter(value, object, len(value)))

    shapes = [_rings(name, row, shape) for row, shape in enumerate(value)]
    if any(type(shape) is Polygons for shape in shapes):
        return _joined([s if type(s) is Polygons else _from_rings([s]) for s in shapes])
    return _from_rings(shapes)


class PolygonFormat(BoxFormat):
    def read(self, name: str, value: ArrayLike) -> Polygons:
        self.check_tag(name, value)
        return as_polygons(name, value)

    def hold(self, name: str, value: ArrayLike) -> ArrayLike:
        is_array = type(value) is np.ndarray or is_tensor(value)
        return value if is_array and value.shape[2:] == (2,) else self.read(name, value)

    def comparable(self, a: Polygons, b: Polygons) -> tuple[Polygons, Polygons]:
        if a.points.dtype != b.points.dtype:
            a, b = (_with_points(some, some.points.astype(np.float64)) for some in (a, b))
        return a, b

    def concatenate(self, name: str, parts: Sequence[Any]) -> Polygons:
        return _joined([as_polygons(name, part) for part in parts])

    def to_shapes(self, rows: Polygons, metric: int, threshold: float | None = None) -> Outlines:
        made = outlines(rows._paths(), rows.points.dtype, metric)
        tangled = np.empty(len(rows), np.int64)
        if count := find_tangled(made, tangled):
            tangled = tangled[:count]
            some = rows[tangled]
            paths, is_refused = boundary(some._paths(), some.is_hole)
            made = joined(made, tangled, outlines(paths, rows.points.dtype, metric))
            made.bounds[tangled[is_refused], 0] = math.nan
        return made

    def reach(self, rows: Polygons, metric: int, threshold: float) -> Array:
        return np.column_stack(self.extent(np, rows))

    def raise_for_bad_row(
        self, name: Name, rows: Polygons, bounds: Array, among: Any = True
    ) -> None:
        largest = self.largest[bounds.itemsize]
        if (abs(bounds) <= largest).all():
            return
        boxes = np.column_stack(self.extent(np, rows))
        problems = {
            NOT_FINITE: ~np.isfinite(boxes).all(axis=1),
            f"reaches past {largest:g}, where its size overflows": (abs(boxes) > largest).any(1),
            "crosses itself so much that its inside is unclear; give its points in order around "
            "it, once. It spans": np.isnan(bounds[:, 0]),
        }
        raise_first_problem(name, boxes, problems, among)

    def transformed(
        self, name: str, rows: Polygons, scale: Any, shift: Any, image_hw: Any = None
    ) -> Polygons:
        counts = np.diff(rows.point_offsets)
        scale, shift = (p if len(p) == 1 else p.repeat(counts, 0) for p in (xy(scale), xy(shift)))
        return _with_points(rows, (rows.points * scale + shift).astype(rows.points.dtype))

    def converted(self, xp: Any, rows: Any, source: BoxFormat) -> Any:
        return rows if source.name == self.name else source.ring(xp, rows)

    def outlines(self, rows: Polygons) -> Polygons:
        return rows

    def extent(self, xp: Any, rows: Polygons) -> tuple[Any, ...]:
        ends, boxes = rows.point_offsets, np.zeros((len(rows), 4), rows.points.dtype)
        present = np.diff(ends) > 0
        boxes[present, :2] = np.minimum.reduceat(rows.points, ends[:-1][present])
        boxes[present, 2:] = np.maximum.reduceat(rows.points, ends[:-1][present])
        return tuple(boxes.T)

    def rectangle(self, xp: Any, rows: Polygons, angle_unit: float) -> tuple[Any, ...]:
        ends, points = rows.point_offsets, rows.points.astype(np.float64)
        owners = np.repeat(np.arange(len(rows)), np.diff(ends))
        points = points[np.lexsort((points[:, 1], points[:, 0], owners))]
        boxes = np.zeros((len(rows), 5))
        _min_area_rectangles(points, ends, np.empty((2 * len(points), 2)), boxes)
        return tuple((boxes / [1, 1, 1, 1, angle_unit]).astype(rows.points.dtype).T)

    def corners(self, xp: Any, rows: Polygons) -> tuple[Any, Any]:
        return rectangle_corners(xp, *self.rectangle(xp, rows, 1.0))

    def examples(self, count: int, dtype: Any) -> Array:
        return np.tile(np.array([[0, 0], [1, 0], [0, 1]], dtype), (count, 1, 1))


def _offsets(lengths: Any) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def _is_geometry(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("shapely"), "Geometry", ()))


def _from_array(name: str, array: Array) -> Polygons:
    shape = array.shape
    is_flat = len(shape) == 2 and shape[1] >= 6 and shape[1] % 2 == 0
    if not (is_flat or shape[2:] in ((2,), (1, 2)) or shape == (0,)):
        hint = "; put a single one in a list" if shape[1:] == (2,) else ""
        problem = f"must be a list of polygons, or have shape (N, K, 2), not {shape}{hint}"
        raise InputError(problem, argument=name)
    rows, points = np.arange(len(array) + 1), math.prod(shape[1:]) // 2
    return Polygons(array.reshape(-1, 2), rows * points, rows, np.zeros(len(array), bool))


def _rings(name: str, row: int, shape: Any) -> Any:
    """One shape of a list, as a list of (K, 2) arrays or as `Polygons`."""
    if type(shape) is np.ndarray and shape.shape[1:] == (2,) and shape.dtype.kind in "fiu":
        return [shape]
    if isinstance(shape, Polygons) and len(shape) == 1:
        return shape
    try:
        if _is_geometry(shape):
            return _from_shapely(name, np.array([shape], object))
        is_nested = isinstance(shape, list | tuple) and shape and np.ndim(shape[0]) == 1
        if is_nested and max(map(len, shape)) > 3:  # COCO's list of flat rings.
            return [as_floats(name, ring).reshape(len(ring) // 2, 2) for ring in shape]
        ring = as_floats(name, shape)
    except (TypeError, ValueError):
        ring = np.empty((1, 0))
    is_flat = ring.ndim == 1 and len(ring) % 2 == 0 and (len(ring) == 0 or len(ring) >= 6)
    if is_flat or ring.shape[1:] in ((2,), (1, 2)) or ring.shape[::2] == (1, 2):
        return [ring.reshape(-1, 2)]
    problem = (
        "is not a polygon. Each is a (K, 2) ring, COCO's list of flat rings or, for holes, a "
        "Shapely Polygon or MultiPolygon; put a single one in a list"
    )
    raise InputError(problem, argument=name, row=row)


def _from_rings(shapes: list[list[Array]]) -> Polygons:
    rings = [ring for shape in shapes for ring in shape]
    points = np.concatenate([np.empty((0, 2)), *rings], dtype=np.float64)
    lengths, counts = list(map(len, rings)), list(map(len, shapes))
    return Polygons(points, _offsets(lengths), _offsets(counts), np.zeros(len(rings), bool))


def _from_shapely(name: str, geometries: Array) -> Polygons:
    shapely = sys.modules["shapely"]
    parts, owners = geometries, np.arange(len(geometries))
    while (shapely.get_type_id(parts) > shapely.GeometryType.POLYGON).any():  # Collections.
        parts, of = shapely.get_parts(parts, return_index=True)
        owners = owners[of]
    # `make_valid` leaves lines beside its polygons. Alone, they are probably a mistake.
    is_polygon = shapely.get_type_id(parts) == shapely.GeometryType.POLYGON
    if len(odd := np.setdiff1d(owners[~is_polygon & ~shapely.is_empty(parts)], owners[is_polygon])):
        problem = f"is a {geometries[odd[0]].geom_type}, which has no area"
        raise InputError(problem, argument=name, row=int(odd[0]))
    rings, of = parts[is_polygon], np.arange(is_polygon.sum())
    if shapely.get_num_interior_rings(rings).any():
        rings, of = shapely.get_rings(rings, return_index=True)
    offsets = owners[is_polygon][of].searchsorted(np.arange(len(geometries) + 1))
    ring_offsets = _offsets(shapely.get_num_coordinates(rings))
    is_hole = np.diff(of, prepend=-1) == 0
    return Polygons(shapely.get_coordinates(rings), ring_offsets, offsets, is_hole)


def _joined(parts: list[Polygons]) -> Polygons:
    return Polygons(
        np.concatenate([part.points for part in parts]),
        _offsets(np.concatenate([np.diff(part.ring_offsets) for part in parts])),
        _offsets(np.concatenate([np.diff(part.offsets) for part in parts])),
        np.concatenate([part.is_hole for part in parts]),
    )


def _with_points(shapes: Polygons, points: Array) -> Polygons:
    return Polygons(points, shapes.ring_offsets, shapes.offsets, shapes.is_hole)


@Kernel
def _tidy(points: Array, ring_offsets: Array, is_hole: Array, out: Array) -> int:
    """Open and wind each ring, and update the offsets. Returns the number of points."""
    start = at = 0
    for index in range(len(is_hole)):
        ring, start = points[start : ring_offsets[index + 1]], ring_offsets[index + 1]
        count, area = len(ring), 0.0
        if count > 1 and ring[0, 0] == ring[-1, 0] and ring[0, 1] == ring[-1, 1]:
            count -= 1
        for i in range(2, count):
            area += _cross(ring, 0, i - 1, ring[i, 0], ring[i, 1])
        is_backward = area > 0 if is_hole[index] else area < 0
        for i in range(count):
            source = count - i if i and is_backward else i
            out[at + i, 0], out[at + i, 1] = ring[source, 0], ring[source, 1]
        at = ring_offsets[index + 1] = at + count
    return at


@inlined
def _cross(points: Array, i: int, j: int, x: float, y: float) -> float:
    """Twice the signed area of the triangle of two of the points and (x, y)."""
    x0, y0 = points[i, 0] * 1.0, points[i, 1] * 1.0
    return (points[j, 0] - x0) * (y - y0) - (points[j, 1] - y0) * (x - x0)


@Kernel
def _min_area_rectangles(points: Array, offsets: Array, hull: Array, out: Array) -> None:
    """One side lies along the convex hull. Each shape's points come sorted by x and then y."""
    for row in range(len(out)):
        some, size = points[offsets[row] : offsets[row + 1]], 0
        for backward in range(2):  # Andrew's monotone chain.
            least = size + 1 - backward
            for i in range(backward, len(some)):
                x, y = some[-1 - i if backward else i, 0], some[-1 - i if backward else i, 1]
                while size > least and _cross(hull, size - 2, size - 1, x, y) <= 0:
                    size -= 1
                hull[size, 0], hull[size, 1], size = x, y, size + 1

        smallest = math.inf
        for i in range(size):
            x, y = hull[i, 0], hull[i, 1]
            angle = math.atan2(hull[(i + 1) % size, 1] - y, hull[(i + 1) % size, 0] - x)
            cos, sin = math.cos(angle), math.sin(angle)
            left = right = top = bottom = 0.0
            for j in range(size):
                dx, dy = hull[j, 0] - x, hull[j, 1] - y
                u, v = dx * cos + dy * sin, dy * cos - dx * sin
                left, right, top, bottom = min(left, u), max(right, u), min(top, v), max(bottom, v)
            if (right - left) * (bottom - top) < smallest * (1 - 1e-9):
                smallest, box = (right - left) * (bottom - top), out[row]
                u, v = (left + right) / 2, (top + bottom) / 2
                box[0], box[1] = x + u * cos - v * sin, y + u * sin + v * cos
                box[2], box[3], box[4] = right - left, bottom - top, angle
