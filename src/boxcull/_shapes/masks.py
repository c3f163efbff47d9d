"""`Masks`, and the format that takes them. `bitmaps.py` says how they are stored."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from boxcull._errors import InputError, Option
from boxcull._inputs.arrays import (
    Array,
    ArrayLike,
    as_floats,
    as_numpy,
    check_one_per_box,
    is_tensor,
)
from boxcull._inputs.bad_rows import Name, raise_first_problem
from boxcull._rules import IOU
from boxcull._shapes import bitmaps, coco_masks
from boxcull._shapes.base import BoxFormat, positions
from boxcull._shapes.bitmaps import Bitmaps, build
from boxcull._shapes.coco_masks import LONGEST_SIDE


class Masks:
    """N masks, each stored as the bits of its own box and that box's place in its image.

    Memory follows the objects, however large the images are, and the images may differ in size.
    Make one with `from_dense`, `from_rle` or `from_polygons`; it never changes. Index it as you
    would an array; an integer gives a `Masks` of one.

    Attributes
    ----------
    boxes : (N, 4) integers
        The tight xyxy box around each mask; zeros for an empty one.
    areas : N integers
    image_hw : (N, 2) integers
        The height and width of each mask's image.

    Examples
    --------
    >>> masks = Masks.from_dense([[[0, 1], [1, 1]]], origins=[[7, 3]], image_hw=(5000, 9000))
    >>> masks.boxes, masks.areas
    (array([[7, 3, 9, 5]]), array([3]))
    >>> Masks.from_rle(masks.to_rle()).crop(0).astype(int)
    array([[0, 1],
           [1, 1]])
    """

    def __init__(self, bits: Bitmaps, image_hw: Array, *, is_sized: bool = True) -> None:
        """`image_hw` is one size, or one for each mask. Unless `is_sized`, it merely holds them."""
        sizes = image_hw.reshape(-1, 2)
        # An image without masks still has a size, which `to_dense` needs.
        self._first_hw = sizes[0] if len(sizes) else np.zeros(2, np.int64)
        count = len(bits.sizes)
        sizes = sizes if len(sizes) == count else np.tile(self._first_hw, (count, 1))
        self._bits, self.image_hw, self._is_sized = bits, _frozen(sizes), is_sized

    @classmethod
    def from_dense(
        cls, array: ArrayLike, origins: ArrayLike | None = None, image_hw: ArrayLike | None = None
    ) -> "Masks":
        """From (N, H, W) booleans, or a list of 2-D arrays. Integers count where they are not 0.

        Parameters
        ----------
        origins : (x, y), or one for each mask, optional
            Where each array's top left pixel lies in its image. By default it is the whole image.
        image_hw : (height, width), or one for each mask, optional
            With `origins`, the default is the least that holds all the arrays.
        """
        return _from_dense("array", array, origins, image_hw)

    @classmethod
    def from_rle(cls, dicts: Iterable[Mapping[str, Any]]) -> "Masks":
        """From COCO's RLE: dicts of `size` and `counts`, compressed or not."""
        if isinstance(dicts, Mapping):
            raise InputError("must be a list of RLE dicts; put one in a list", argument="dicts")
        return cls(*coco_masks.decode("dicts", list(dicts)))

    @classmethod
    def from_polygons(cls, polygons: Iterable[Sequence[Any]], image_hw: ArrayLike) -> "Masks":
        """Fill COCO's polygons, to the same pixels as pycocotools.

        Each mask is a list of rings, or one ring. A ring is [x1, y1, x2, y2, ...] or (K, 2) points.
        """
        polygons = list(polygons)
        rings = [(i, ring) for i, shape in enumerate(polygons) for ring in _rings(i, shape)]
        rings = [(i, ring) for i, ring in rings if len(ring) > 2]  # The rest enclose nothing.
        owners, sizes = np.array([i for i, _ in rings], np.int64), _sizes(image_hw, len(polygons))
        points = np.concatenate([np.empty((0, 2)), *(ring for _, ring in rings)])
        stops = np.cumsum([len(ring) for _, ring in rings], dtype=np.int64)
        parts = coco_masks.fill_rings(points, stops, sizes[owners])
        return cls(_unions(parts, owners, len(polygons)), sizes)

    @classmethod
    def concat(cls, parts: Iterable["Masks"]) -> "Masks":
        """All the masks of several `Masks`, in order."""
        parts = list(parts) or [cls.from_dense([])]
        bounds, sizes, starts, words, _ = zip(*(part._bits for part in parts), strict=True)
        shifts = np.cumsum([0, *map(len, words[:-1])])
        starts = tuple(some + shift for some, shift in zip(starts, shifts, strict=True))
        image_hw = np.concatenate([part.image_hw for part in parts])
        is_sized = any(part._is_sized for part in parts if len(part))
        if not is_sized:
            image_hw[:] = image_hw.max(axis=0, initial=0)
        bits = Bitmaps._make([*map(np.concatenate, (bounds, sizes, starts, words)), IOU])
        return cls(bits, image_hw, is_sized=is_sized) if len(image_hw) else parts[0]

    @functools.cached_property
    def boxes(self) -> Array:
        return _frozen(self._bits.bounds.astype(np.int64))

    @functools.cached_property
    def areas(self) -> Array:
        return _frozen(self._bits.sizes.astype(np.int64))

    def __len__(self) -> int:
        return len(self.image_hw)

    def __getitem__(self, index: Any) -> "Masks":
        rows = positions(index, len(self))
        return self._cut(rows, self._bits.bounds[rows])

    def __iter__(self) -> Iterator["Masks"]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"Masks({len(self)} masks)"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.to_dense(), dtype)

    def crop(self, index: int) -> Array:
        """The booleans inside `boxes[index]`."""
        return bitmaps.unpack(self._bits, index)

    def to_dense(self) -> Array:
        """(N, H, W) booleans. The masks' images must be of one size."""
        if (self.image_hw != self.image_hw[:1]).any():
            raise InputError("these masks' images differ in size; take one image's masks at a time")
        dense = np.zeros((len(self), *self._first_hw), bool)
        for row, (left, top, right, bottom) in enumerate(self.boxes.tolist()):
            dense[row, top:bottom, left:right] = self.crop(row)
        return dense

    def to_rle(self, *, compressed: bool = True) -> list[dict[str, Any]]:
        """COCO's RLE, ready for JSON: `counts` is a string, or a list if not `compressed`."""
        write: Any = coco_masks.compress if compressed else np.ndarray.tolist
        return [
            {"size": size, "counts": write(coco_masks.encode(self._bits, row, *size))}
            for row, size in enumerate(self.image_hw.tolist())
        ]

    def transform(
        self, scale: ArrayLike = 1, offset: ArrayLike = 0, image_hw: ArrayLike | None = None
    ) -> "Masks":
        """Move each point to `point * scale + offset`, in an image of `image_hw`.

        `scale` and `offset` are each a number, an (x, y), or an (x, y) for each mask. Sampling is
        by nearest neighbour. What lands outside the image is cut off. By default the image is
        scaled too or, with an `offset`, is the least that holds all the old ones.
        """
        if len(self) == 0 and image_hw is None and np.size(scale) and np.size(offset):
            blank = Masks.from_polygons([[]], self._first_hw)
            return blank.transform(scale, offset)[:0]  # It has the new size.
        scale = _per_mask("scale", scale, len(self))
        offset = _per_mask("offset", offset, len(self))
        if (scale <= 0).any():
            raise InputError("must be positive", argument="scale")
        is_sized = image_hw is not None or (self._is_sized and not offset.any())
        if image_hw is None:
            image_hw = np.ceil(self.image_hw * scale[:, ::-1] + offset[:, ::-1] - 0.5).clip(0)
            image_hw = image_hw if is_sized else image_hw.max(axis=0, initial=0)
        image_hw = _sizes(image_hw, len(self))

        moved = self._bits.bounds * np.tile(scale, 2) + np.tile(offset, 2)
        moved[self._bits.sizes == 0] = 0
        covered = np.hstack([np.floor(moved[:, :2]), np.ceil(moved[:, 2:])])
        windows = covered.clip(0, np.tile(image_hw[:, ::-1], 2))
        if (scale != 1).any() or (offset % 1).any():
            bits = build(bitmaps.resample, windows, self._bits, scale, offset)
            return Masks(bits, image_hw, is_sized=is_sized)
        result = Masks(self._bits._replace(bounds=moved), image_hw, is_sized=is_sized)
        return result if (windows == moved).all() else result._cut(np.arange(len(self)), windows)

    def clip(self, windows: ArrayLike) -> "Masks":
        """Only the pixels whose centres lie in an xyxy window, or in one for each mask."""
        windows = np.ceil(_per_mask("windows", windows, len(self), 4) - 0.5)
        bounds = self._bits.bounds
        windows = windows.clip(np.tile(bounds[:, :2], 2), np.tile(bounds[:, 2:], 2))
        windows[:, 2:] = np.maximum(windows[:, 2:], windows[:, :2])
        return self._cut(np.arange(len(self)), windows)

    def union(self, groups: ArrayLike) -> "Masks":
        """One mask for each group. `groups` gives each mask's, from 0, or -1 to leave it out."""
        groups = as_numpy("groups", groups).astype(np.int64)
        check_one_per_box("groups", groups, len(self))
        count = groups.max(initial=-1) + 1
        image_hw = np.zeros((count, 2), np.int64)
        np.maximum.at(image_hw, groups[groups >= 0], self.image_hw[groups >= 0])
        return Masks(_unions(self._bits, groups, count), image_hw, is_sized=self._is_sized)

    def _cut(self, rows: Array, windows: Array) -> "Masks":
        bits = build(bitmaps.unite, windows, self._bits, rows, np.arange(1, len(rows) + 1))
        return Masks(
            bits, self.image_hw[rows] if len(rows) else self._first_hw, is_sized=self._is_sized
        )

    def _inside(self, name: str) -> "Masks":
        bounds = self._bits.bounds
        outside = (bounds[:, :2] < 0) | (bounds[:, 2:] > self.image_hw[:, ::-1])
        if outside.any():
            problem = "puts pixels outside the image; places are (x, y), and sizes (height, width)"
            raise InputError(problem, argument=name, row=int(outside.any(axis=1).argmax()))
        return self


def as_masks(name: str, value: Any) -> Masks:
    """From a `Masks`, COCO's RLE dicts, or dense masks."""
    if isinstance(value, Masks):
        return value
    if _is_list(value) and isinstance(value[0], Mapping):
        return Masks(*coco_masks.decode(name, value))
    if _is_list(value) and isinstance(value[0], Masks):
        return Masks.concat(value)
    if isinstance(value, Mapping):
        raise InputError("must be a list of RLE dicts; put one in a list", argument=name)
    return _from_dense(name, value, None, None)


class MaskFormat(BoxFormat):
    def read(self, name: str, value: ArrayLike) -> Masks:
        self.check_tag(name, value)
        return as_masks(name, value)

    def hold(self, name: str, value: ArrayLike) -> ArrayLike:
        is_dense = is_tensor(value) or (isinstance(value, np.ndarray) and not _is_list(value))
        return value if is_dense and value.ndim == 3 else as_masks(name, value)

    def comparable(self, a: Masks, b: Masks) -> tuple[Masks, Masks]:
        if a._is_sized and b._is_sized and len(a) and len(b):
            ours, theirs = a.image_hw, b.image_hw
            sizes = np.concatenate([ours, theirs])
            if (odd := (sizes != ours[0]).any(axis=1)).any() and not np.array_equal(ours, theirs):
                first, other = tuple(ours[0].tolist()), tuple(sizes[odd.argmax()].tolist())
                where = "b" if odd.argmax() >= len(a) else "also"
                problem = f"has masks of {first}, but {where} of {other}; resize one"
                raise InputError(problem, argument="a")
        return a, b

    def to_shapes(self, rows: Masks, metric: int, threshold: float | None = None) -> Bitmaps:
        return rows._bits._replace(metric=metric)

    def raise_for_bad_row(self, name: Name, rows: Masks, bounds: Array, among: Any = True) -> None:
        """Every mask is valid."""

    def check_images(self, rows: Masks, image_ids: Array | None) -> None:
        sizes = rows.image_hw
        if rows._is_sized and sizes.tobytes() != sizes[:1].tobytes() * len(sizes):
            ids = np.zeros(len(rows)) if image_ids is None else image_ids
            _, firsts, image_of = np.unique(ids, return_index=True, return_inverse=True)
            if (odd := (sizes != sizes[firsts[image_of]]).any(axis=1)).any():
                row = int(odd.argmax())
                ours, first = (tuple(sizes[i].tolist()) for i in (row, firsts[image_of[row]]))
                problem = f"is a mask of {ours} among masks of {first}; resize it or, if it is "
                problem += "from another image, say so in "
                raise InputError(problem, Option("image_ids"), argument="boxes", row=row)

    def extent(self, xp: Any, rows: Masks) -> tuple[Any, ...]:
        return tuple(rows._bits.bounds.T)

    def converted(self, xp: Any, rows: Any, source: BoxFormat) -> Any:
        return rows if source.name == self.name else super().converted(xp, rows, source)

    def transformed(
        self, name: str, rows: Masks, scale: Any, shift: Any, image_hw: Any = None
    ) -> Masks:
        return rows.transform(scale, shift, image_hw)

    def concatenate(self, name: str, parts: Sequence[Any]) -> Masks:
        return Masks.concat(as_masks(name, part) for part in parts)

    def examples(self, count: int, dtype: Any) -> Array:
        return np.ones((count, 1, 1), bool)


def _from_dense(name: str, value: Any, origins: Any, image_hw: Any) -> Masks:
    if _is_list(value):
        crops = [_as_bytes(name, crop, 2) for crop in value]
        pixels, sides = np.concatenate(crops, axis=None), np.array([crop.shape for crop in crops])
    else:
        pixels = _as_bytes(name, value, 3)
        sides = np.full((len(pixels), 2), pixels.shape[1:], np.int64)

    windows = np.zeros((len(sides), 4), np.int64)
    if origins is not None:
        windows[:, :2] = _whole("origins", origins, len(sides))
    windows[:, 2:] = windows[:, :2] + sides[:, ::-1]
    bits = build(bitmaps.pack, windows, pixels.reshape(-1))
    if origins is not None:
        sizes = windows[:, :1:-1].max(axis=0, initial=0) if image_hw is None else image_hw
        masks = Masks(bits, _sizes(sizes, len(sides)), is_sized=image_hw is not None)
        return masks._inside("origins")
    if image_hw is not None and (_sizes(image_hw, len(sides)) != sides).any():
        problem = "is not the arrays' size; use transform to scale them, or place them with "
        raise InputError(problem, Option("origins"), argument="image_hw")
    return Masks(bits, sides if len(sides) else np.array(pixels.shape[1:]))


def _as_bytes(name: str, value: Any, dimensions: int) -> Array:
    pixels = as_numpy(name, value)
    if pixels.shape == (0,):
        return np.empty((0,) * dimensions, np.uint8)
    if pixels.ndim != dimensions:
        shape = pixels.shape if dimensions == 3 else (len(value), *pixels.shape)
        raise InputError(f"must have shape (N, H, W) for masks, not {shape}", argument=name)
    if pixels.dtype.kind not in "biu" and pixels.size:
        raise TypeError(f"{name} must be booleans, not {pixels.dtype}; pass {name} > 0.5, perhaps")
    return np.ascontiguousarray(pixels if pixels.itemsize == 1 else pixels != 0).view(np.uint8)


def _is_list(value: Any) -> bool:
    is_objects = isinstance(value, np.ndarray) and value.dtype == object
    return (is_objects or isinstance(value, list | tuple)) and len(value) > 0


def _rings(row: int, shape: Any) -> list[Array]:
    with contextlib.suppress(TypeError, ValueError):
        # A lone ring's items are numbers or points.
        is_lone = len(shape) > 0 and all(0 < np.size(item) <= 2 for item in shape)
        rings = [np.asarray(ring, np.float64) for ring in ([shape] if is_lone else shape)]
        if all(r.shape[1:] in ((), (2,), (1, 2)) and (abs(r) <= LONGEST_SIDE).all() for r in rings):
            return [ring.reshape(ring.size // 2, 2) for ring in rings]
    problem = "must be a ring or a list of rings, each of finite x and y in turn"
    raise InputError(problem, argument="polygons", row=row)


def _unions(bits: Bitmaps, groups: Array, count: int) -> Bitmaps:
    members = np.flatnonzero((groups >= 0) & (bits.sizes > 0))
    members = members[groups[members].argsort(kind="stable")]
    tally = np.bincount(groups[members], minlength=count)
    stops, windows = tally.cumsum(), np.zeros((count, 4))
    starts, bounds = (stops - tally)[tally > 0], bits.bounds[members]
    windows[tally > 0, :2] = np.minimum.reduceat(bounds[:, :2], starts)
    windows[tally > 0, 2:] = np.maximum.reduceat(bounds[:, 2:], starts)
    return build(bitmaps.unite, windows, bits, members, stops)


def _per_mask(name: str, value: ArrayLike, count: int, columns: int = 2) -> Array:
    given, rows = as_floats(name, value), np.empty((count, columns))
    if given.shape not in ((), (columns,), (1, columns), rows.shape) and (count or given.size):
        problem = f"must have shape ({columns},) or {rows.shape}, not {given.shape}"
        raise InputError(problem, argument=name)
    rows[:] = given if count else 0
    if not np.isfinite(given).all():
        raise_first_problem(name, rows, {"is not finite": ~np.isfinite(rows).all(axis=1)})
    return rows


def _whole(name: str, value: ArrayLike, count: int, columns: int = 2) -> Array:
    rows = _per_mask(name, value, count, columns)
    whole = rows.clip(-LONGEST_SIDE, LONGEST_SIDE).astype(np.int64)
    if (odd := whole != rows).any():
        problem = f"must hold whole numbers, up to {LONGEST_SIDE:,}"
        raise_first_problem(name, rows, {problem: odd.any(axis=1)})
    return whole


def _sizes(image_hw: ArrayLike, count: int) -> Array:
    """One for each mask; without masks, still one if that was given."""
    sizes = _whole("image_hw", image_hw, count or int(np.shape(image_hw) in ((2,), (1, 2))))
    if (sizes < 0).any():
        raise InputError("must not be negative", argument="image_hw")
    return sizes


def _frozen(array: Array) -> Array:
    array.flags.writeable = False
    return array
