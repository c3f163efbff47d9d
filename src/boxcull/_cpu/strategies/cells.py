"""How the grid cuts the space of boxes into cells, and hashes the cells into buckets.

Area and aspect are cut into classes on a log scale, and each class has cells of its own size. Every
step from a coordinate to a cell is monotonic, so a range of boxes maps into a range of cells
whatever the rounding.
"""

import math
from typing import NamedTuple

import numpy as np

from boxcull._cpu.bitwise import bits_to_float, float_to_bits, unsigned
from boxcull._cpu.compiler import Array, inlined, step

STRIP = 256  # So many cells side by side get buckets side by side, and are swept as one run.

# A float's leading bits are its logarithm, at most 0.087 octaves short.
_OCTAVE_BITS = 20
_OCTAVE = 1 << _OCTAVE_BITS
_LOG_ONE = 1023 * _OCTAVE
_LOG_ERROR = 0.18  # In a sum or difference of two of them.
_SAMPLE = 32

Reach = tuple[int, int, float]


class Cells(NamedTuple):
    """The origins are logarithms."""

    area_origin: int
    aspect_origin: int
    shift: int  # An area class spans 1 << shift, and an aspect class twice that.
    x_origin: int
    y_origin: int
    salt: np.uint64
    hash_shift: np.uint64


@step
def cut(
    bounds: Array, rows: Array, threshold: float, fineness: int, salt: int, hash_bits: int
) -> Cells:
    """Put the average box in the middle of a class, from where it reaches no other."""
    shift = _OCTAVE_BITS + 2 - fineness
    area = aspect = 0
    for i in range(_SAMPLE):
        box = describe(bounds, rows[i * len(rows) // _SAMPLE])
        area += box[4]
        aspect += box[5]
    area, aspect = area // _SAMPLE, aspect // _SAMPLE
    # A cell is twice as tall as that box, and more where a low threshold lets boxes reach further.
    # It is an eighth as wide as that, since cells side by side cost no extra run.
    lines = int(2 * _OCTAVE * (fineness - 1 - math.log2(max(1 / threshold - 1, 1))))
    columns = lines + 2 * _OCTAVE * 3
    return Cells(
        area - (1 << shift - 1),
        aspect - (1 << shift),
        shift,
        4 * _LOG_ONE - 2 * _OCTAVE - area - aspect + columns,
        4 * _LOG_ONE - 2 * _OCTAVE - area + aspect + lines,
        np.uint64(salt),
        np.uint64(64 - hash_bits),
    )


@inlined
def reach(threshold: float) -> Reach:
    """How far a victim can differ: in log area, in log aspect, and in doubled centre per side."""
    ratio = 1 / threshold
    # Aspects differ most when two boxes cross: one is wider, the other as much taller.
    area, aspect = math.log2(ratio), 2 * math.log2((1 + ratio) / 2)
    return int((area + _LOG_ERROR) * _OCTAVE), int((aspect + _LOG_ERROR) * _OCTAVE), ratio - 1


@inlined
def describe(bounds: Array, row: int) -> tuple[float, float, float, float, int, int]:
    """Twice the centre, the sides, and the logarithms of area and aspect."""
    x1, y1 = bounds[row, 0] * 1.0, bounds[row, 1] * 1.0
    x2, y2 = bounds[row, 2] * 1.0, bounds[row, 3] * 1.0
    width, height = x2 - x1 + 1e-290, y2 - y1 + 1e-290
    log_width, log_height = float_to_bits(width) >> 32, float_to_bits(height) >> 32
    return x1 + x2, y1 + y2, width, height, log_width + log_height, log_width - log_height


@inlined
def size_class(cells: Cells, area_class: int, aspect_class: int) -> tuple[int, float, float]:
    """A number for the class, and its cells per unit of x and of y."""
    area, aspect = area_class << cells.shift, aspect_class << cells.shift + 1
    return (
        (area_class << 16) + aspect_class << 32,
        bits_to_float(cells.x_origin - area - aspect << 31),
        bits_to_float(cells.y_origin - area + aspect << 31),
    )


@inlined
def depth_class(depth: float) -> int:
    """Along a third axis, classes span eight octaves. Typical shapes, and flat ones, are in 0."""
    return (float_to_bits(depth + 1e-250) >> 52) - 1017 >> 3 if depth else 0


@inlined
def layers_per_unit(depth_class: int) -> float:
    return bits_to_float(1023 - 8 * depth_class << 52)


@inlined
def cell(position: float) -> int:
    """A whole number that rises by one per unit of `position`; the addition does the rounding."""
    return float_to_bits(max(position, -(2.0**51)) + 1.5 * 2.0**52)


@inlined
def bucket_of(cells: Cells, kind: int, column: int, line: int, layer: int) -> int:
    mixed = (
        np.uint64(kind ^ column & -STRIP) * cells.salt
        + np.uint64(line) * np.uint64(0x9E37_79B9_7F4A_7C15)
        + np.uint64(layer) * np.uint64(0xC2B2_AE3D_27D4_EB4F)
    )
    strip = (mixed ^ mixed >> np.uint64(32)) * cells.salt >> cells.hash_shift
    return unsigned(unsigned(strip) + (column & STRIP - 1))
