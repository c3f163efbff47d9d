"""Any rule in parallel. A box that outranks all its live neighbours is final, so pick them all.

A round is two launches. `_elect` reads keys and writes picks; `_meet` reads picks and writes keys.
No program reads what another writes in the same launch, so their order cannot matter.

A program is one warp. It tests the extents of many tiles at once, and then visits the few that
pass, each time taking the least from a vector of those still to do.
"""

import torch

from boxcull._gpu.decay import decay, is_live, outranks, retire
from boxcull._gpu.jit import Bundle, Pointer, Value, any_of, inlined, kernel, tl
from boxcull._gpu.overlap import extent_of_each, may_overlap, overlap
from boxcull._gpu.tiles import (
    NOWHERE,
    TILE,
    Pool,
    positions_of,
    read_box,
    read_extent,
    read_terms,
    write_keys,
)

_TILES_AT_ONCE = tl.constexpr(128)


def run_rounds(pool: Pool, rounds: int, rule: int, metric: int) -> None:
    tiles = len(pool.best_keys)
    # Each tile lists the positions of its latest picks, and their count.
    picks, counts = torch.empty_like(pool.starts), pool.starts.new_empty(tiles)
    for _ in range(rounds):
        _elect(tiles, pool, picks, counts, metric)
        _meet(tiles, pool, picks, counts, rule, metric)


@kernel(warps=1)
def _elect(pool: Bundle, picks: Pointer, counts: Pointer, METRIC: tl.constexpr) -> None:
    tile, threshold = tl.program_id(0), read_terms(pool)[0]
    positions = positions_of(tile)
    to_do = tl.where(is_live(tl.load(pool.keys + positions)), positions, NOWHERE)
    count = 0
    position = tl.min(to_do)
    while position < NOWHERE:
        # Most boxes lose within their own tile, and many without a turn of their own.
        above, below = _neighbours(pool, position, tile, threshold, METRIC)
        outranked = any_of(above)
        if not outranked:
            outranked = _is_outranked_elsewhere(pool, position, threshold, METRIC)
        if not outranked:
            row = tl.load(pool.rows + position)
            tl.store(pool.picked_keys + row, tl.load(pool.keys + position))
            tl.store(picks + tile * TILE + count, position)
            count += 1
        to_do = tl.where(below | (to_do == position), NOWHERE, to_do)
        position = tl.min(to_do)
    tl.store(counts + tile, count)


@inlined
def _neighbours(
    pool: Bundle, position: Value, tile: Value, threshold: Value, METRIC: tl.constexpr
) -> Bundle:
    """Among the boxes of `tile` that this one overlaps, those that outrank it and the others."""
    others = positions_of(tile)
    near = overlap(read_box(pool, position), read_box(pool, others), METRIC) > threshold
    near &= tl.load(pool.starts + others) == tl.load(pool.starts + position)
    ahead = outranks(
        tl.load(pool.keys + others),
        tl.load(pool.rows + others),
        tl.load(pool.keys + position),
        tl.load(pool.rows + position),
    )
    return near & ahead, near & ~ahead


@inlined
def _is_outranked_elsewhere(
    pool: Bundle, position: Value, threshold: Value, METRIC: tl.constexpr
) -> Value:
    extent, key = extent_of_each(read_box(pool, position)), tl.load(pool.keys + position)
    first = tl.load(pool.starts + position) // TILE
    stop = tl.cdiv(tl.load(pool.stops + position), TILE)
    outranked = tl.full((), 0, tl.int1)
    while (first < stop) & ~outranked:
        tiles = first + tl.arange(0, _TILES_AT_ONCE)
        wanted = (tiles < stop) & (tiles != position // TILE)
        candidates = may_overlap(extent, read_extent(pool, tiles, wanted), threshold, METRIC)
        candidates &= tl.load(pool.best_keys + tiles, wanted, 0) >= key
        to_do = tl.where(candidates, tiles, NOWHERE)
        tile = tl.min(to_do)
        while (tile < NOWHERE) & ~outranked:
            outranked = any_of(_neighbours(pool, position, tile, threshold, METRIC)[0])
            to_do = tl.where(to_do == tile, NOWHERE, to_do)
            tile = tl.min(to_do)
        first += _TILES_AT_ONCE
    return outranked


@kernel(warps=1)
def _meet(
    pool: Bundle, picks: Pointer, counts: Pointer, RULE: tl.constexpr, METRIC: tl.constexpr
) -> None:
    tile, terms = tl.program_id(0), read_terms(pool)
    positions = positions_of(tile)
    box, groups = read_box(pool, positions), tl.load(pool.starts + positions)
    extent = read_extent(pool, tile)
    picked = is_live(tl.load(pool.picked_keys + tl.load(pool.rows + positions)))
    keys = retire(tl.load(pool.keys + positions), picked)

    start = tl.min(tl.where(is_live(keys), groups, NOWHERE)) // TILE
    stop = tl.cdiv(tl.max(tl.where(is_live(keys), tl.load(pool.stops + positions), 0)), TILE)
    for first in range(start, stop, _TILES_AT_ONCE):
        tiles = first + tl.arange(0, _TILES_AT_ONCE)
        near = may_overlap(extent, read_extent(pool, tiles, tiles < stop), terms[0], METRIC)
        lengths = tl.where(near, tl.load(counts + tiles, tiles < stop, 0), 0)
        for place in range(tl.max(lengths)):
            listed = place < lengths
            to_do = tl.load(picks + tiles * TILE + place, listed, NOWHERE)
            extents = extent_of_each(read_box(pool, to_do, listed))
            to_do = tl.where(may_overlap(extent, extents, terms[0], METRIC), to_do, NOWHERE)
            pick = tl.min(to_do)
            while pick < NOWHERE:
                overlaps = overlap(read_box(pool, pick), box, METRIC)
                together = groups == tl.load(pool.starts + pick)
                keys = decay(keys, tl.where(together, overlaps, 0), terms, RULE)
                to_do = tl.where(to_do == pick, NOWHERE, to_do)
                pick = tl.min(to_do)
    tl.debug_barrier()  # Every thread has read the keys before any overwrites them.
    write_keys(pool, tile, keys)
