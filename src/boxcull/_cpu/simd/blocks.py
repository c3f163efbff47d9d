"""A vector's worth of boxes, and the table that stores them ready to load.

A table is a flat array that holds a block's x1, y1, x2 and y2, and then the next block's.
"""

from typing import NamedTuple

from boxcull._cpu.jit import Array, inlined
from boxcull._cpu.simd.bits import unsigned
from boxcull._cpu.simd.memory import gather_columns, load_columns, load_like, store, store_columns
from boxcull._cpu.simd.vector import (
    WIDTH,
    Vector,
    bits,
    broadcast_like,
    counting_from,
    lane,
    minimum,
    width_of,
)
from boxcull._geometry import LARGEST_COORDINATE

_LARGEST_32, _LARGEST_64 = LARGEST_COORDINATE[4], LARGEST_COORDINATE[8]


class Block(NamedTuple):
    """The bounds of a shape in each lane, and the rows of the input that they come from."""

    x1: Vector
    y1: Vector
    x2: Vector
    y2: Vector
    rows: Vector


@inlined
def gather_block(bounds: Array, rows: Vector) -> Block:
    x1, y1, x2, y2 = gather_columns(bounds, rows)
    return Block(x1, y1, x2, y2, rows)


@inlined
def block_from(bounds: Array, start: int) -> Block:
    """Eight rows in a run; the last row stands in for any past the end."""
    if start + WIDTH > len(bounds):
        return gather_block(bounds, minimum(counting_from(start), len(bounds) - 1))
    x1, y1, x2, y2 = load_columns(bounds, start)
    return Block(x1, y1, x2, y2, counting_from(start))


@inlined
def write_rows(bounds: Array, start: int, columns: tuple[Vector, ...]) -> None:
    """The reverse of `block_from`."""
    if start + WIDTH <= len(bounds):
        store_columns(bounds, start, columns)
        return
    for i in range(len(bounds) - start):
        for side in range(4):
            bounds[start + i, side] = lane(columns[side], i)


@inlined
def repeat_box(bounds: Array, row: int) -> Block:
    """One box in all eight lanes."""
    return repeat_box_like(bounds, row, counting_from(0))


@inlined
def repeat_box_like(bounds: Array, row: int, like: Vector) -> Block:
    at = unsigned(row)
    x1, y1 = broadcast_like(bounds[at, 0], like), broadcast_like(bounds[at, 1], like)
    x2, y2 = broadcast_like(bounds[at, 2], like), broadcast_like(bounds[at, 3], like)
    return Block(x1, y1, x2, y2, broadcast_like(at, like))


@inlined
def read_block(table: Array, position: int, rows: Vector) -> Block:
    """The block that starts at `position`, a multiple of its width."""
    at, width = 4 * position, width_of(rows)
    x1, y1 = load_like(table, at, rows), load_like(table, at + width, rows)
    x2, y2 = load_like(table, at + 2 * width, rows), load_like(table, at + 3 * width, rows)
    return Block(x1, y1, x2, y2, rows)


@inlined
def write_block(table: Array, position: int, block: Block) -> None:
    at, width = 4 * position, width_of(block.rows)
    store(table, at, block.x1)
    store(table, at + width, block.y1)
    store(table, at + 2 * width, block.x2)
    store(table, at + 3 * width, block.y2)


@inlined
def write_box(table: Array, position: int, bounds: Array, row: int) -> None:
    at = 4 * (position & -WIDTH) + (position & WIDTH - 1)
    for side in range(4):
        table[at + side * WIDTH] = bounds[row, side]


@inlined
def largest_coordinate(bounds: Array) -> float:
    return _LARGEST_32 if bounds.itemsize == 4 else _LARGEST_64


@inlined
def is_good(bounds: Array, block: Block) -> Vector:
    """A mask of the boxes that are not flipped, too large or not a number."""
    largest = largest_coordinate(bounds)
    across = (-largest <= block.x1) & (block.x1 <= block.x2) & (block.x2 <= largest)
    down = (-largest <= block.y1) & (block.y1 <= block.y2) & (block.y2 <= largest)
    return across & down


@inlined
def bad_lanes(bounds: Array, block: Block) -> int:
    good: int = bits(is_good(bounds, block))
    return 255 ^ good


@inlined
def tiny_area(bounds: Array) -> float:
    """Areas up to this are so near underflow that bounds on relative rounding do not hold."""
    return 1e-30 if bounds.itemsize == 4 else 1e-290
