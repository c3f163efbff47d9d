"""Batcher's bitonic sorting network, on int64 items that lie in `LOWEST` to `HIGHEST`.

Read as float64, such items are ordinary positive numbers in the same order. They are compared that
way because AVX2 and NEON have a minimum for floats, and none for 64-bit integers.
"""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from boxcull._cpu.jit import Array, step
from boxcull._cpu.simd.memory import address
from boxcull._cpu.simd.vector import indices, minimum

BITS = 61
LOWEST, HIGHEST = 1 << BITS, (2 << BITS) - 1
TILE = 16  # Items that are sorted in registers, as two vectors.

_HALF = TILE // 2
_VECTOR = ir.VectorType(ir.DoubleType(), _HALF)


@step
def bitonic_sort(items: Array, size: int) -> None:
    """Sort the first `size` items, rising. `items` needs room to pad its last tile.

    Every comparison puts the lower item first, so those that reach past the end can be skipped.
    """
    tiles = (size + TILE - 1) // TILE
    _pad(items, size)
    for tile in range(tiles):
        _sort_tile(items, tile)
    run = 1  # In tiles: the length of the sorted runs.
    while run < tiles:
        for start in range(0, tiles - run, 2 * run):
            for tile in range(start + run, minimum(start + 2 * run, tiles)):
                _exchange_mirrored(items, tile ^ 2 * run - 1, tile)
        distance = run >> 1
        while distance:
            tile = distance
            while tile < tiles:
                _exchange(items, tile - distance, tile)
                tile = tile + 1 | distance
            distance >>= 1
        for tile in range(tiles):
            _merge_tile(items, tile)
        run *= 2


def _halves(context: Any, builder: Any, kind: Any, items: Any, start: Any) -> list[ir.Value]:
    starts = (builder.add(start, start.type(offset)) for offset in (0, _HALF))
    places = (address(context, builder, kind, (items, at), _HALF) for at in starts)
    return [builder.bitcast(place, _VECTOR.as_pointer()) for place in places]


def _compare(builder: Any, a: ir.Value, b: ir.Value) -> list[ir.Value]:
    return [builder.select(builder.fcmp_ordered(symbol, a, b), a, b) for symbol in "<>"]


def _within_tile(*stages: int) -> Any:
    """In each stage, item i is compared with item `i ^ stage`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        start = builder.mul(values[1], values[1].type(TILE))
        places = _halves(context, builder, signature.args[0], values[0], start)
        vectors, held = [builder.load(place, align=8) for place in places], list(range(TILE))

        def select(items: Any) -> ir.Value:
            return builder.shuffle_vector(*vectors, indices(map(held.index, items)))

        for stage in stages:
            low = [i for i in range(TILE) if i < i ^ stage]
            high = [i ^ stage for i in low]
            vectors, held = _compare(builder, select(low), select(high)), low + high
        for place, first in zip(places, (0, _HALF), strict=True):
            builder.store(select(range(first, first + _HALF)), place, align=8)

    return intrinsic(lambda _, items, tile: (types.none(items, types.intp), emit))


def _between_tiles(*, mirrored: bool) -> Any:
    order = indices(range(_HALF)[:: -1 if mirrored else 1])

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        starts = (builder.mul(tile, tile.type(TILE)) for tile in values[1:])
        lows, highs = (_halves(context, builder, signature.args[0], values[0], s) for s in starts)
        for low, high in zip(lows, highs[:: -1 if mirrored else 1], strict=True):
            a, b = builder.load(low, align=8), builder.load(high, align=8)
            a, b = _compare(builder, a, builder.shuffle_vector(b, b, order))
            builder.store(a, low, align=8)
            builder.store(builder.shuffle_vector(b, b, order), high, align=8)

    return intrinsic(lambda _, items, low, high: (types.none(items, types.intp, types.intp), emit))


@intrinsic
def _pad(_: Any, items: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        place = address(context, builder, items, values, TILE)
        builder.store(place.type.pointee([HIGHEST] * TILE), place, align=8)

    return types.none(items, types.intp), emit


_sort_tile = _within_tile(1, 3, 1, 7, 2, 1, 15, 4, 2, 1)
_merge_tile = _within_tile(8, 4, 2, 1)
_exchange, _exchange_mirrored = _between_tiles(mirrored=False), _between_tiles(mirrored=True)
