"""Instance masks from prototypes and coefficients, as in YOLACT, computed only under each box.

A mask's logits are its coefficients times the prototypes. They are upsampled bilinearly, straight
to the image's pixels, and a pixel is in the mask if it is in the box and its logit is positive.

Where a letterbox's edge falls inside a prototype's cell, Ultralytics first upsamples by 2 or 4, so
that it can crop there. Two bilinear steps equal one whose triangle filter has its corners cut off,
by a `bevel` of half a fine cell. The same filter is used here, so that the masks are the same.
"""

import math
from typing import Any

import numpy as np
from numpy import empty, ndarray

from boxcull._cpu.jit import Array, Kernel, inlined
from boxcull._cpu.scratch import FIXED_BYTES, carve
from boxcull._cpu.simd.bits import trailing_zeros
from boxcull._cpu.simd.memory import load, load_or_zero, store, store_first
from boxcull._cpu.simd.vector import (
    WIDTH,
    Vector,
    absolute,
    bits,
    broadcast,
    maximum,
    minimum,
    total,
)
from boxcull._errors import InputError
from boxcull._inputs.arrays import FLOAT32, INT64, as_numpy, to_device_of
from boxcull._records.decoding.outputs import Output
from boxcull._records.letterbox import Size
from boxcull._shapes.bitmaps import Bitmaps, blank, build, finish
from boxcull._shapes.masks import Masks

_MASKS_AT_ONCE = 256  # On a device, where the logits of whole maps are computed.
_LANES = np.arange(WIDTH, dtype=np.float32)


def decode_masks(
    prototypes: Output,
    coefficients: Array,
    boxes: Array,
    image_ids: Array,
    input_hw: Size,
    letterboxes: Array,
) -> Masks:
    """`boxes` are in their images' pixels, and `image_ids` rise."""
    count, (height, width) = len(boxes), prototypes.values.shape[2:]
    windows, image_hw = empty((count, 4)), empty((count, 2), INT64)
    cells, maps = empty((count, 4), INT64), empty((count, 2, 5))
    per_pixel = width / input_hw[1], height / input_hw[0]
    out = windows, cells, maps, image_hw
    size = _place(boxes, image_ids, letterboxes, per_pixel, (width, height), out)

    find = _logits if type(prototypes.values) is ndarray else _logits_on_device
    logits = find(prototypes, coefficients, image_ids, cells, size) if size else empty(0, FLOAT32)
    if size and not math.isfinite(logits.sum()):
        problem = "has prototypes that are not finite; did a half-precision model overflow?"
        raise InputError(problem, argument="raw")
    if not count:  # An image without objects still has a size, which `to_dense` needs.
        image_hw = np.ceil(letterboxes[:1, :3:-1]).astype(INT64)
    scratch = empty(FIXED_BYTES + 320 * width, np.uint8)
    return Masks(build(_upsample, windows, logits, cells, maps, scratch), image_hw)


@Kernel
def _place(
    boxes: Array,
    image_ids: Array,
    letterboxes: Array,
    per_pixel: tuple[float, float],
    limits: tuple[int, int],
    out: tuple[Array, ...],
) -> int:
    """Find each mask's pixels, and the prototype cells under them. Returns the number of cells.

    Along each axis, `maps` has the step, origin, least and most of a pixel's place among those
    cells, which is `pixel * step + origin`, and then the bevel.
    """
    windows, cells, maps, image_hw = out
    size = 0
    for i in range(len(boxes)):
        letterbox = letterboxes[image_ids[i]]
        factor = _least_factor(letterbox, per_pixel)
        bevel = 0.5 / factor if factor > 1 else 0.0
        for axis in range(2):
            pad, step = letterbox[axis] * per_pixel[axis], letterbox[2 + axis] * per_pixel[axis]
            side = image_hw[i, 1 - axis] = math.ceil(letterbox[4 + axis])
            start = min(max(math.ceil(boxes[i, axis]), 0), side)
            stop = min(max(math.ceil(boxes[i, 2 + axis]), start), side)
            origin, least = pad + step / 2 - 0.5, pad + 0.5 / factor - 0.5
            most = max(least + side * step - 1 / factor, least)
            first = math.floor(min(max(start * step + origin, least), most) - bevel)
            last = math.ceil(min(max((stop - 1) * step + origin, least), most) + bevel)
            first = min(max(first, 0), limits[axis] - 1)
            last = min(max(last, first), limits[axis] - 1)
            windows[i, axis], windows[i, 2 + axis] = start, stop
            cells[i, axis], cells[i, 2 + axis] = first, last + 1
            along = maps[i, axis]
            along[0], along[1], along[4] = step, origin - first, bevel
            along[2], along[3] = least - first, most - first
        size += (cells[i, 2] - cells[i, 0]) * (cells[i, 3] - cells[i, 1])
    return size


@inlined
def _least_factor(letterbox: Array, per_pixel: tuple[float, float]) -> int:
    """By which to upsample so that the image's edges lie between cells; at most 4."""
    factor = 1
    for axis in range(2):
        for pixels in letterbox[axis], letterbox[2 + axis] * letterbox[4 + axis]:
            edge = pixels * per_pixel[axis]
            while factor < 4 and abs(edge * factor - np.rint(edge * factor)) > 1e-6:
                factor *= 2
    return factor


def _logits(
    prototypes: Output, coefficients: Array, image_ids: Array, cells: Array, size: int
) -> Array:
    """Those of each mask's cells, row by row, one mask after another."""
    values = prototypes.values
    channels_first = values.strides[1] >= values.strides[3]
    values = prototypes.as_real(values if channels_first else values.transpose(0, 2, 3, 1))
    logits = empty(size, FLOAT32)
    combine = _combine_planes if channels_first else _combine_pixels
    combine(np.ascontiguousarray(values), coefficients, image_ids, cells, logits)
    return logits


@Kernel
def _combine_planes(
    prototypes: Array, coefficients: Array, image_ids: Array, cells: Array, logits: Array
) -> None:
    """Four planes at a time. More would share a set of the cache, at the usual sizes."""
    count, start = prototypes.shape[1], 0
    for i in range(len(cells)):
        left, top, right, bottom = cells[i, 0], cells[i, 1], cells[i, 2], cells[i, 3]
        across = right - left
        sums = logits[start : start + across * (bottom - top)]
        sums[:] = 0
        for first in range(0, count, 4):
            a, p = _plane(prototypes[image_ids[i]], coefficients[i], first)
            b, q = _plane(prototypes[image_ids[i]], coefficients[i], first + 1)
            c, r = _plane(prototypes[image_ids[i]], coefficients[i], first + 2)
            d, s = _plane(prototypes[image_ids[i]], coefficients[i], first + 3)
            for y in range(top, bottom):
                for x in range(0, across, WIDTH):
                    at, to = y * prototypes.shape[3] + left + x, (y - top) * across + x
                    some = load_or_zero(a, at) * p + load_or_zero(b, at) * q
                    some = some + (load_or_zero(c, at) * r + load_or_zero(d, at) * s)
                    store_first(sums, to, load_or_zero(sums, to) + some, across - x)
        start += len(sums)


@inlined
def _plane(planes: Array, weights: Array, index: int) -> tuple[Array, Any]:
    """Past the last, one that weighs nothing."""
    last = len(planes) - 1
    return planes[min(index, last)], weights[index] if index <= last else np.float32(0)


@Kernel
def _combine_pixels(
    prototypes: Array, coefficients: Array, image_ids: Array, cells: Array, logits: Array
) -> None:
    end = 0
    for i in range(len(cells)):
        weights = coefficients[i]
        for y in range(cells[i, 1], cells[i, 3]):
            for x in range(cells[i, 0], cells[i, 2]):
                pixel, sums = prototypes[image_ids[i], y, x], broadcast(np.float32(0))
                for start in range(0, len(pixel), WIDTH):
                    sums = sums + load_or_zero(weights, start) * load_or_zero(pixel, start)
                logits[end] = total(sums)
                end += 1


def _logits_on_device(
    prototypes: Output, coefficients: Array, image_ids: Array, cells: Array, size: int
) -> Array:
    """As `_logits`, so that only those cells cross to the host."""
    values = prototypes.values
    ys, xs = (to_device_of(values, np.arange(side)) for side in values.shape[2:])
    weights, bounds = to_device_of(values, coefficients), to_device_of(values, cells)
    starts = np.union1d(np.unique(image_ids, True)[1], np.arange(0, len(cells), _MASKS_AT_ONCE))
    parts = []
    for start, stop in zip(starts.tolist(), [*starts[1:].tolist(), len(cells)], strict=True):
        left, top, right, bottom = bounds[start:stop].T[..., None, None]
        inside = (xs >= left) & (xs < right) & (ys[:, None] >= top) & (ys[:, None] < bottom)
        planes = prototypes.as_real(values[int(image_ids[start])]).flatten(1)
        parts.append(as_numpy("raw", (weights[start:stop] @ planes)[inside.flatten(1)].float()))
    return np.concatenate(parts)


@Kernel
def _upsample(logits: Array, cells: Array, maps: Array, scratch: Array, out: Bitmaps) -> int:
    """A strip of 64 columns at a time: filter along each row of cells, and then between rows."""
    stretched, scratch = carve(scratch, 4 * 64, np.float32)  # The last four rows.
    start = end = 0
    for i in range(len(cells)):
        across, down = cells[i, 2] - cells[i, 0], cells[i, 3] - cells[i, 1]
        crop, along_y = blank(out, i, end), maps[i, 1]
        taps = min(math.ceil((WIDTH - 1) * maps[i, 0, 0] + 2 * maps[i, 0, 4]) + 2, across + 3)
        sources, rest = carve(scratch, 64 // WIDTH * taps, np.uint32)
        weights, _ = carve(rest, 64 * taps, np.float32)
        for strip in range(crop.width + 63 >> 6):
            count = min(crop.width - 64 * strip, 64)
            _plan_strip(crop.left + 64 * strip, count, maps[i, 0], across, taps, sources, weights)
            words, ready = crop.words[strip * crop.height :], -2
            above = level = below = 0  # The positive pixels of three rows of cells.
            for y in range(crop.height):
                place = min(max((crop.top + y) * along_y[0] + along_y[1], along_y[2]), along_y[3])
                nearest = int(place + 0.5)
                for row in range(max(ready + 1, nearest - 1), nearest + 2):
                    values = logits[start + min(max(row, 0), down - 1) * across :]
                    out_row = stretched[64 * (row & 3) :]
                    positive = _stretch(values, count, taps, sources, weights, out_row)
                    above, level, below = level, below, positive
                ready, word = nearest + 1, above & level & below
                unsure = (above | level | below) ^ word  # The outline can cross only there.
                if unsure:
                    word |= _positive(stretched, unsure, nearest, place - nearest, along_y[4])
                words[y] = word
        start, end = start + across * down, finish(out, i)
    return end


@inlined
def _filter(offset: Vector, bevel: float) -> Vector:
    """The weight of a cell at that distance."""
    distance = absolute(offset)
    return minimum(maximum(maximum(1 - distance, (1 + bevel - distance) * 0.5), 0), 1 - bevel)


@inlined
def _plan_strip(
    left: int, count: int, along: Array, across: int, taps: int, sources: Array, weights: Array
) -> None:
    """For each vector of pixels, the `taps` cells that reach it and their weights in each lane."""
    step, origin, least, most, bevel = along[0], along[1], along[2], along[3], along[4]
    at = 0
    for x in range(left, left + count, WIDTH):
        first = math.floor(min(max(x * step + origin, least), most) - bevel)
        places = load(_LANES, 0) * step + (x * step + origin - first)
        places = minimum(maximum(places, least - first), most - first)
        for tap in range(taps):
            sources[at] = min(max(first + tap, 0), across - 1)
            store(weights, at * WIDTH, _filter(places - tap, bevel))
            at += 1


@inlined
def _stretch(row: Array, count: int, taps: int, sources: Array, weights: Array, out: Array) -> int:
    """Filter a row of cells into `count` pixels. Returns a bit for each that is positive."""
    at, word = np.uint64(0), 0
    for x in range(0, count, WIDTH):
        sums = broadcast(np.float32(0))
        for _ in range(taps):
            sums = sums + load(weights, at * np.uint64(WIDTH)) * row[sources[at]]
            at += np.uint64(1)
        store(out, x, sums)
        word |= bits(sums > 0) << x
    return word & ~(-2 << count - 1)


@inlined
def _positive(stretched: Array, wanted: int, row: int, offset: float, bevel: float) -> int:
    """Which of the `wanted` pixels are positive, at `offset` below a row of cells."""
    offsets = broadcast(np.float32(offset))
    above, level = _filter(offsets + 1, bevel), _filter(offsets, bevel)
    below, word, left = _filter(offsets - 1, bevel), 0, wanted
    while left:
        x = trailing_zeros(left) & -WIDTH
        logits = load(stretched, 64 * (row - 1 & 3) + x) * above
        logits = logits + load(stretched, 64 * (row & 3) + x) * level
        word |= bits(logits + load(stretched, 64 * (row + 1 & 3) + x) * below > 0) << x
        left &= ~(255 << x)
    return word & wanted
