"""What the rest of boxcull knows about a box format."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy import ndarray

from boxcull._cpu.shapes.protocol import Fields, Shapes
from boxcull._errors import InputError, Option
from boxcull._geometry import LARGEST_COORDINATE
from boxcull._inputs.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    ArrayLike,
    as_floats,
    as_numpy,
    is_tensor,
)
from boxcull._inputs.bad_rows import NOT_FINITE, Name, Problems, raise_first_problem
from boxcull._inputs.options import choose
from boxcull._rules import IOS, IOU, METRICS

if TYPE_CHECKING:
    from boxcull._shapes.polygons import Polygons

# What `read` returns: an array with a row for each shape or, for ragged shapes, any container
# that has a length and can be indexed by an array of rows.
Rows: TypeAlias = Any

MOST_BOXES = 2_000_000_000  # Kernels number the rows in 31 bits.

# torchvision's `BoundingBoxes` say their own format.
TORCHVISION_TAGS = {
    "XYXY": "xyxy",
    "XYWH": "xywh",
    "CXCYWH": "cxcywh",
    "CXCYWHR": "cxcywhr",
    "XYXYXYXY": "quad",
}

_CONTAINERS = {"Masks": "mask", "Polygons": "polygon", "Poses": "pose"}
_MEANT_FOR = {"ios": "shapes with an area", "probiou": "rotated boxes", "oks": "poses"}


class NoConversionError(Exception):
    """A shape has no such view, as an interval has no corners."""


class BoxFormat:
    """How to read, check, measure and convert one `box_format`.

    The methods here suit shapes that are one row of numbers. A ragged shape has no `headings`, and
    overrides `read`, `hold`, `comparable`, `raise_for_bad_row` and `examples`.
    """

    metrics: Mapping[str, int] = {"iou": IOU, "ios": IOS}
    layout: int | None = None  # For axis-aligned boxes, the code that `recast` takes.
    is_rectangle = False
    largest: Mapping[int, float] = LARGEST_COORDINATE  # By bytes per number.
    other_row_shapes: tuple[tuple[int, ...], ...] = ()  # Accepted, and flattened.

    def __init__(self, name: str, headings: str = "") -> None:
        self.name, self.headings = name, tuple(headings.split())
        self.columns = len(self.headings)
        self._row_shape = (self.columns,)

    @property
    def is_axis_aligned(self) -> bool:
        return self.layout is not None

    def __repr__(self) -> str:
        return repr(self.name)

    # Reading

    def read(self, name: str, value: ArrayLike) -> Rows:
        """The caller's shapes on the host, as float32 or float64. Values are checked later."""
        if type(value) is not ndarray:
            if type(value) is not list:  # A list carries no tag.
                self.check_tag(name, value)
            value = as_floats(name, value)
        elif (dtype := value.dtype) is not FLOAT32 and dtype is not FLOAT64:
            value = as_floats(name, value)
        shape = value.shape
        if len(shape) == 2 and shape[1] == self.columns and shape[0] <= MOST_BOXES:
            return value
        return self._as_rows(name, value)

    def hold(self, name: str, value: ArrayLike) -> ArrayLike:
        """As `read`, for a record: an array or a tensor keeps its type and its device."""
        if type(value) is not ndarray and not is_tensor(value):
            return self.read(name, value)
        self.check_tag(name, value)
        return self._as_rows(name, value)

    def comparable(self, a: Rows, b: Rows) -> tuple[Rows, Rows]:
        """Two sets that `read` gave, in forms that can be measured against each other."""
        precision = np.promote_types(a.dtype, b.dtype)
        return np.asarray(a, precision), np.asarray(b, precision)

    def check_tag(self, name: str, value: ArrayLike) -> None:
        """Refuse a container that says that it holds another format."""
        if (own := _CONTAINERS.get(type(value).__name__, self.name)) != self.name:
            problem = f"is a {type(value).__name__}, not {self.name!r}; pass "
            raise InputError(problem, Option("box_format", own), argument=name)
        if type(value).__name__ == "BoundingBoxes" and is_tensor(value):
            tag = value.format.name
            if (meant := TORCHVISION_TAGS.get(tag)) != self.name:
                fix = (
                    Option("box_format", meant)
                    if meant
                    else "it through convert_bounding_box_format"
                )
                raise InputError(f"is tagged {tag}, not {self.name!r}; pass ", fix, argument=name)

    def _as_rows(self, name: str, boxes: Any) -> Any:
        shape = tuple(boxes.shape)
        row_shapes = self._row_shape, *self.other_row_shapes
        if shape != (0,) and shape[1:] not in row_shapes:
            wanted = " or ".join(f"(N, {', '.join(map(str, row))})" for row in row_shapes)
            problem = f"must have shape {wanted}, not {shape}, for box_format {self.name!r}"
            raise InputError(problem + _shape_hint(name, shape, self.columns), argument=name)
        if shape[0] > MOST_BOXES:
            raise InputError(f"has {shape[0]:,} rows; one call takes {MOST_BOXES:,}", argument=name)
        return boxes if len(shape) == 2 else boxes.reshape(shape[0], self.columns)

    def concatenate(self, name: str, parts: Sequence[Any]) -> Rows:
        """One set, on the host, from several that `hold` gave."""
        return np.concatenate([self.read(name, part) for part in parts])

    # Moving

    def transformed(
        self, name: str, rows: Rows, scale: Any, shift: Any, image_hw: Any = None
    ) -> Rows:
        """Each point at `point * scale + shift`. Both are an (x, y), or one for each row.

        Axis-aligned boxes, keypoints and masks are clipped to `image_hw`; others would lose their
        shape. The result has the precision of `rows`.
        """
        raise InputError(f"cannot be moved in an image: it is {self.name!r}", argument=name)

    # Measuring

    def metric(self, name: str) -> int:
        choose("metric", name, METRICS)
        if name not in self.metrics:
            offered = " or ".join(map(repr, self.metrics))
            meant_for = _MEANT_FOR.get(name, "axis-aligned boxes")
            problem = f"{name!r} is for {meant_for}; {self.name!r} takes {offered}"
            raise InputError(problem, argument="metric")
        return self.metrics[name]

    def to_shapes(self, rows: Rows, metric: int, threshold: float | None = None) -> Shapes:
        """What the kernels take. A bad row gets bad bounds, which they notice if it matters.

        With a `threshold`, the shapes will be measured only against each other, and only overlaps
        above it matter. A metric that is positive between disjoint shapes grows its bounds by that,
        and the bounds may lie along whichever axes separate these shapes best.
        """
        raise NotImplementedError

    def to_fields(self, rows: Rows, metric: int, threshold: float | None = None) -> Fields:
        """As `to_shapes`, for calls that may be small."""
        return self.to_shapes(rows, metric, threshold)

    def reach(self, rows: Rows, metric: int, threshold: float) -> Array:
        """Bounds along x and y, which meet wherever an overlap is above the threshold."""
        return self.to_shapes(rows, metric, threshold).bounds

    def areas(self, rows: Rows) -> Array:
        """In float64. For intervals they are lengths, and for 3-D boxes volumes."""
        shapes: Any = self.to_shapes(rows, IOU)
        if hasattr(shapes, "sizes"):
            return np.array(shapes.sizes)
        return np.subtract(shapes.bounds[:, 2:], shapes.bounds[:, :2], dtype=FLOAT64).prod(axis=1)

    def examples(self, count: int, dtype: Any) -> Rows:
        """Valid shapes, for `warm_up`."""
        return np.ones((count, self.columns), dtype)

    # Checking

    def checked_bounds(self, name: Name, rows: Rows) -> Array:
        """The xyxy box around each shape. Raises for the first bad row."""
        bounds = self.to_shapes(rows, IOU).bounds
        self.raise_for_bad_row(name, rows, bounds)
        return bounds

    def raise_for_bad_row(self, name: Name, rows: Rows, bounds: Array, among: Any = True) -> None:
        """Raise if there is one `among` the rows that matter. The kernels saw `bounds`."""
        columns, largest = rows.astype(np.float64).T, self.largest[rows.itemsize]
        remedy = "pass float64 boxes" if rows.itemsize == 4 else "scale the boxes down"
        too_large = f"reaches past {largest:g}, where its size overflows; {remedy}"
        problems = {
            NOT_FINITE: ~np.isfinite(columns).all(axis=0),
            **self.problems(columns, bounds),
            too_large: ~(abs(bounds) <= largest).all(axis=1),
        }
        raise_first_problem(name, rows, problems, among)

    def check_images(self, rows: Rows, image_ids: Array | None) -> None:
        """Raise if ragged shapes that share an image cannot be compared."""

    def problems(self, columns: Array, bounds: Array) -> Problems:
        """What else can be wrong with a row of this format."""
        return {}

    # Converting. A target format asks the source for one of its views. `xp` is NumPy or torch,
    # so that the same steps carry a tensor's gradient.

    def convert_to(self, target: "BoxFormat", name: Name, rows: Rows) -> Rows:
        """The shapes in another format. Raises for the first bad row."""
        self.checked_bounds(name, rows)
        return target.converted(np, rows, self)

    def converted(self, xp: Any, rows: Rows, source: "BoxFormat") -> Any:
        """Valid rows of `source`, in this format."""
        if source.name != self.name or not self.columns:
            raise NoConversionError
        return xp.stack(columns_of(rows), 1)

    def extent(self, xp: Any, rows: Rows) -> tuple[Any, ...]:
        """x1, y1, x2 and y2 of the enclosing axis-aligned box."""
        raise NoConversionError

    def extent_3d(self, xp: Any, rows: Rows) -> tuple[Any, ...]:
        """x1, y1, z1, x2, y2 and z2 of the enclosing axis-aligned box."""
        raise NoConversionError

    def corners(self, xp: Any, rows: Rows) -> tuple[Any, Any]:
        """(N, 4) each of x and y."""
        raise NoConversionError

    def rectangle(self, xp: Any, rows: Rows, angle_unit: float) -> tuple[Any, ...]:
        """cx, cy, w, h and the angle of the smallest enclosing rotated box."""
        raise NoConversionError

    def outlines(self, rows: Rows) -> "Polygons":
        """The shapes' edges, for drawing and for files of geometries."""
        from boxcull._shapes.polygons import as_polygons

        return as_polygons("boxes", self.ring(np, rows))

    def ring(self, xp: Any, rows: Rows) -> Any:
        """(N, K, 2) points around each shape."""
        return xp.stack(self.corners(xp, rows), 2)

    def circle(self, xp: Any, rows: Rows) -> tuple[Any, ...]:
        """cx, cy and r of the smallest enclosing circle."""
        if not self.is_rectangle:
            raise NoConversionError
        x, y, width, height, _ = self.rectangle(xp, rows, 1.0)
        return x, y, xp.hypot(width, height) / 2


def columns_of(rows: Any) -> tuple[Any, ...]:
    return tuple(rows[:, column] for column in range(rows.shape[1]))


def box_corners(xp: Any, x1: Any, y1: Any, x2: Any, y2: Any) -> tuple[Any, Any]:
    return xp.stack([x1, x2, x2, x1], 1), xp.stack([y1, y1, y2, y2], 1)


def xy(pairs: Any) -> Array:
    """A number, an (x, y) or one for each row, as (1, 2) or (N, 2)."""
    return np.asarray(pairs, np.float64) + np.zeros((1, 2))


def uniform_scale(name: str, scale: Any, instead: str) -> Array:
    """The one scale, as a column, for a shape that cannot be stretched."""
    scale = xy(scale)
    # A letterbox rounds its sides to whole pixels, so its two scales differ a little.
    if (abs(scale[:, 0] - scale[:, 1]) > 0.01 * scale[:, 1]).any():
        problem = f"would lose their shape under unequal scales; convert them to {instead!r} first"
        raise InputError(problem, argument=name)
    return np.sqrt(scale.prod(axis=1, keepdims=True))


def positions(index: Any, count: int) -> Array:
    """The rows that an integer, integers, a slice or a boolean mask select, counted from 0."""
    if isinstance(index, slice):
        return np.arange(*index.indices(count))
    rows = as_numpy("index", index)
    if rows.dtype == bool and rows.shape == (count,):
        return np.flatnonzero(rows)
    if rows.ndim > 1 or (rows.size and rows.dtype.kind not in "iu") or isinstance(index, tuple):
        raise TypeError(f"index with integers, a slice or a mask of {count} booleans")
    rows = rows.astype(np.int64).reshape(-1)
    if len(rows) and not -count <= rows.min() <= rows.max() < count:
        furthest = rows[abs(rows + 0.5).argmax()]
        raise IndexError(f"index {furthest} is out of bounds for {count} rows")
    return np.where(rows < 0, rows + count, rows)


def negative_sizes(widths: Array, heights: Array) -> Problems:
    return {
        "has a negative width; check box_format": widths < 0,
        "has a negative height; check box_format": heights < 0,
    }


def _shape_hint(name: str, shape: tuple[int, ...], columns: int) -> str:
    if shape == (columns,):
        return "; put a single box in a list"
    if len(shape) == 3 and shape[2] == columns:
        return "; flatten a batch into rows, and tell nms their images with image_ids"
    hint = ""
    if len(shape) == 2 and shape[1] > columns:
        hint = f"; if other columns follow the coordinates, pass {name}[:, :{columns}]"
    return hint + "; is it transposed?" * (len(shape) == 2 and shape[0] == columns)
