"""`tile_grid`, and `sliced`, which runs a detector over the tiles of a large image."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from boxcull._errors import InputError
from boxcull._inputs.arrays import Array, ArrayLike, as_floats, is_tensor
from boxcull._inputs.options import as_limit
from boxcull._records.detections import Detections, as_records
from boxcull._records.tiles.tile_merging import merge_tiles, tile_numbers

Detect = Callable[[list[Any]], Sequence[Detections] | Detections]

_LONGEST_FRAME = 8192  # In pixels. A detector would shrink it further, and a slide would not fit.
_MOST_BANDS = 500  # More than a hyperspectral image has.


def tile_grid(image_hw: ArrayLike, size: ArrayLike, overlap: ArrayLike) -> Array:
    """The corners of tiles that cover an image, row by row.

    The last row and column are moved back to end where the image does, so that all the tiles are
    of one size. They are smaller than `size` only if the image is.

    Parameters
    ----------
    image_hw : (height, width)
    size, overlap : int or (height, width)
        In pixels. Neighbours share at least `overlap`.

    Returns
    -------
    int64 array of shape (T, 4)
        Each tile's x1, y1, x2 and y2.

    Examples
    --------
    >>> tile_grid((600, 1500), 640, 128).tolist()
    [[0, 0, 640, 600], [512, 0, 1152, 600], [860, 0, 1500, 600]]
    """
    if np.shape(image_hw) != (2,):
        problem = f"must be a height and a width, such as image.shape[:2], not {image_hw!r}"
        raise InputError(problem, argument="image_hw")
    lengths, sides = _pixels("image_hw", image_hw, 1), _pixels("size", size, 1)
    shared = _pixels("overlap", overlap, 0)
    if (shared >= sides).any():
        raise InputError(f"must be less than the size, {size}, not {overlap}", argument="overlap")
    steps, sides = sides - shared, np.minimum(sides, lengths)
    ys, xs = (
        np.append(np.arange(0, last, step), last)
        for last, step in zip(lengths - sides, steps, strict=True)
    )
    origins = np.column_stack([np.tile(xs, len(ys)), ys.repeat(len(xs))])
    return np.hstack([origins, origins + sides[::-1]])


def _pixels(name: str, value: ArrayLike, least: int) -> Array:
    numbers = as_floats(name, value)
    if numbers.shape not in ((), (2,)):
        raise InputError(
            f"must be one number, or a height and a width, not {value!r}", argument=name
        )
    if not ((numbers >= least) & (numbers < 2**53) & (numbers == numbers.round())).all():
        hint = "; multiply a ratio by the size" if ((numbers > 0) & (numbers < 1)).any() else ""
        problem = f"must be a whole number of pixels, at least {least}, not {value!r}{hint}"
        raise InputError(problem, argument=name)
    return np.full(2, numbers, np.int64)


def sliced(
    image: Any,
    detect: Detect,
    *,
    size: ArrayLike = 640,
    overlap: ArrayLike = 128,
    batch_size: int = 1,
    full_frame: bool = False,
    progress: bool = False,
    iou_type: str | None = None,
    iou_threshold: float = 0.5,
    margin: float | None = None,
) -> Detections:
    """Cut a large image into tiles, run a detector on them, and merge what it finds.

    Parameters
    ----------
    image : (H, W) or (H, W, channels)
        An array, a tensor, a Pillow image, or anything that slices like an array. A memory map or
        a Zarr array is read one batch at a time.
    detect : function
        Takes a list of crops: NumPy arrays, or tensors if `image` is one. Returns a list with the
        suppressed Detections of each, in that crop's pixels; or one record whose image ids are
        places in the list, as `from_yolo` gives.
    size, overlap : int or (height, width)
        As in `tile_grid`.
    batch_size : int
        The most crops in one call of `detect`.
    full_frame : bool
        Also give `detect` the whole image, in a call of its own, to find objects larger than a
        tile. Of an image longer than 8,192 pixels it gets every n-th pixel.
    progress : bool
        Count the tiles on standard error.
    iou_type, iou_threshold, margin
        As in `merge_tiles`.

    Returns
    -------
    Detections
        As from `merge_tiles`, in the image's pixels.

    Examples
    --------
    >>> def bright(crop):
    ...     ys, xs = crop.nonzero()
    ...     return Detections([[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]], [0.9])
    >>> image = np.zeros((600, 1100))
    >>> image[100:300, 400:1000] = 1
    >>> sliced(image, lambda crops: [bright(crop) for crop in crops]).boxes
    array([[ 400.,  100., 1000.,  300.]])
    """
    image = _as_image(image)
    height, width = image.shape[:2]
    windows = tile_grid((height, width), size, overlap)
    if as_limit("batch_size", batch_size) < 1 or batch_size is None:
        raise InputError(f"must be 1 or more, not {batch_size}", argument="batch_size")
    options: dict[str, Any] = {
        "iou_type": iou_type,
        "iou_threshold": iou_threshold,
        "margin": margin,
    }
    # So that a bad option shows before the work is done.
    merge_tiles([Detections([])], windows[:1], **options)

    tiles: list[Detections] = []
    for start in range(0, len(windows), batch_size):
        batch = windows[start : start + batch_size].tolist()
        tiles += _run(detect, [image[y1:y2, x1:x2] for x1, y1, x2, y2 in batch])
        if progress:
            end = "\n" if len(tiles) == len(windows) else ""
            sys.stderr.write(f"\r{len(tiles):,} of {len(windows):,} tiles{end}")
            sys.stderr.flush()
    if full_frame and len(windows) > 1:
        stride = -(-max(height, width) // _LONGEST_FRAME)
        (frame,) = _run(detect, [image[::stride, ::stride]])
        tiles.append(
            frame if stride == 1 else frame._moved((stride, stride), (0, 0), (height, width))
        )
        windows = np.vstack([windows, [0, 0, width, height]])
    try:
        return merge_tiles(tiles, windows, **options)
    except InputError as error:
        if not {"coordinates", "images"} & {option.name for option in error.options}:
            raise
        problem = (
            "must return boxes in the pixels of each crop; `Detections.to_image` puts them there"
        )
        raise InputError(problem, argument="detect") from None


def _as_image(image: Any) -> Any:
    if not hasattr(image, "shape") and hasattr(type(image), "__array_interface__"):  # Pillow's.
        image = np.asarray(image)
    if not hasattr(image, "shape"):
        raise TypeError(f"image must be an array, not {type(image).__name__}; open the file first")
    shape = tuple(image.shape)
    is_channels_first = len(shape) == 3 and (
        shape[0] <= 4 < shape[2] or shape[2] > max(shape[0], _MOST_BANDS)
    )
    if len(shape) not in (2, 3) or is_channels_first:
        problem = f"must have shape (H, W) or (H, W, channels), not {shape}; move channels last"
        raise InputError(problem, argument="image")
    return image


def _run(detect: Detect, crops: list[Any]) -> list[Detections]:
    """One record for each crop, without image ids."""
    found = detect([crop if is_tensor(crop) else np.array(crop, order="C") for crop in crops])
    if isinstance(found, Detections):
        places = tile_numbers("detect(crops)", found, len(crops))
        found = [found[places == place] for place in range(len(crops))]
    records = as_records("detect(crops)", found).values()
    if len(records) != len(crops):
        problem = f"returned {len(records)} records for {len(crops)} crops; give one for each"
        raise InputError(problem, argument="detect")
    return [record._with(image_ids=None) for record in records]
