"""Any rule in parallel. A box that outranks all its live neighbours is final, so pick them all.

This is the parallel greedy algorithm for a maximal independent set, carried over to decay. A round
is one launch. Each tile first meets the picks that other tiles made in the round before, and then
runs the sequential algorithm on its own boxes, as far as it can without another tile's.

It sees other tiles' keys as the round before left them. Keys only fall, so a box that outranks an
old key outranks the current one too. No program reads what another writes in the same launch, so
their order cannot matter.

A program is one warp. It tests the extents of many tiles at once, and then visits the few that
pass, each time taking the least from a vector of those still to do.
"""

from boxcull._gpu.decay import NO_TAG, best_of, decay, is_live, outranks, retire, tag_of
from boxcull._gpu.jit import Bundle, Pointer, Value, any_of, inlined, kernel, tl
from boxcull._gpu.overlap import extent_of_each, may_overlap, overlap
from boxcull._gpu.tiles import (
    NOWHERE,
    TILE,
    pool_after,
    positions_of,
    read_box,
    read_extent,
    read_terms,
    write_keys,
)

_TILES_AT_ONCE = tl.constexpr(128)


@kernel(warps=1)
def run_round(
    memory: Bundle, done: Value, may_pick: Value, RULE: tl.constexpr, METRIC: tl.constexpr
) -> None:
    """The round after `done` others. One that may not pick leaves every key up to date."""
    tile, before, after = tl.program_id(0), pool_after(memory, done), pool_after(memory, done + 1)
    keys, count = tl.load(before.keys + positions_of(tile)), 0
    if done > 0:
        keys = _meet_picks(before, tile, keys, RULE, METRIC)
    if may_pick:
        keys, count = _pick(before, tile, keys, after.picks + tile * TILE, RULE, METRIC)
    write_keys(after, tile, keys)
    tl.store(after.pick_counts + tile, count)


@inlined
def _meet_picks(
    pool: Bundle, tile: Value, keys: Value, RULE: tl.constexpr, METRIC: tl.constexpr
) -> Value:
    """The tile's keys, decayed by the latest picks of the other tiles."""
    positions, terms, extent = positions_of(tile), read_terms(pool), read_extent(pool, tile)
    box, groups = read_box(pool, positions), tl.load(pool.starts + positions)
    start = tl.min(tl.where(is_live(keys), groups, NOWHERE)) // TILE
    stop = tl.cdiv(tl.max(tl.where(is_live(keys), tl.load(pool.stops + positions), 0)), TILE)
    for first in range(start, stop, _TILES_AT_ONCE):
        tiles = first + tl.arange(0, _TILES_AT_ONCE)
        wanted = (tiles < stop) & (tiles != tile)
        near = may_overlap(extent, read_extent(pool, tiles, wanted), terms[0], METRIC)
        lengths = tl.where(near, tl.load(pool.pick_counts + tiles, wanted, 0), 0)
        for place in range(tl.max(lengths)):
            listed = place < lengths
            to_do = tl.load(pool.picks + tiles * TILE + place, listed, NOWHERE)
            extents = extent_of_each(read_box(pool, to_do, listed))
            to_do = tl.where(may_overlap(extent, extents, terms[0], METRIC), to_do, NOWHERE)
            pick = tl.min(to_do)
            while pick < NOWHERE:
                keys = decay(keys, _overlaps(pool, pick, box, groups, METRIC), terms, RULE)
                to_do = tl.where(to_do == pick, NOWHERE, to_do)
                pick = tl.min(to_do)
    return keys


@inlined
def _pick(
    pool: Bundle, tile: Value, keys: Value, picks: Pointer, RULE: tl.constexpr, METRIC: tl.constexpr
) -> Bundle:
    """Visit the tile's boxes by falling key. Returns the new keys, and the number of picks."""
    positions, terms = positions_of(tile), read_terms(pool)
    box, groups = read_box(pool, positions), tl.load(pool.starts + positions)
    tags, to_do, count = tag_of(tl.load(pool.rows + positions), positions), is_live(keys), 0
    key, tag = best_of(keys, tags, to_do)
    while tag != NO_TAG:
        overlaps = _overlaps(pool, tag.to(tl.int32), box, groups, METRIC)
        must_wait = any_of((overlaps > terms[0]) & outranks(keys, tags, key, tag))
        if not must_wait:
            must_wait = _is_outranked_elsewhere(pool, key, tag, terms[0], METRIC)
        if must_wait:
            to_do &= (overlaps <= terms[0]) & (tags != tag)  # Its neighbours wait behind it.
        else:
            tl.store(pool.picked_keys + (tag >> 32), key)
            tl.store(picks + count, tag.to(tl.int32))
            count += 1
            keys = retire(decay(keys, overlaps, terms, RULE), tags == tag)
            to_do &= is_live(keys)
        key, tag = best_of(keys, tags, to_do)
    return keys, count


@inlined
def _is_outranked_elsewhere(
    pool: Bundle, key: Value, tag: Value, threshold: Value, METRIC: tl.constexpr
) -> Value:
    """Whether the box overlaps a better one in another tile."""
    position = tag.to(tl.int32)
    extent = extent_of_each(read_box(pool, position))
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
            others = positions_of(tile)
            box, groups = read_box(pool, others), tl.load(pool.starts + others)
            tags = tag_of(tl.load(pool.rows + others), others)
            better = outranks(tl.load(pool.keys + others), tags, key, tag)
            outranked = any_of(
                better & (_overlaps(pool, position, box, groups, METRIC) > threshold)
            )
            to_do = tl.where(to_do == tile, NOWHERE, to_do)
            tile = tl.min(to_do)
        first += _TILES_AT_ONCE
    return outranked


@inlined
def _overlaps(
    pool: Bundle, position: Value, box: Bundle, groups: Value, METRIC: tl.constexpr
) -> Value:
    """Of the box at `position` with a tile's boxes: 0 for those of other groups."""
    overlaps = overlap(read_box(pool, position), box, METRIC)
    return tl.where(groups == tl.load(pool.starts + position), overlaps, 0)
