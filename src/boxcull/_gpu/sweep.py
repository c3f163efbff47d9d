"""Any rule in sequence, one block to a group: the best box is picked and meets all the others.

This settles whatever the rounds have left. A block touches only its own groups' positions, and it
packs the live boxes to the front of them as it goes, so no round can follow.
"""

from boxcull._gpu.decay import NO_TAG, best_of, decay, is_live, outranks, retire, tag_of
from boxcull._gpu.jit import INFINITY, Bundle, Value, inlined, kernel, tl
from boxcull._gpu.overlap import overlap
from boxcull._gpu.tiles import NOWHERE, pool_after, positions_of, read_box, read_terms, write_box

BOXES_AT_ONCE = tl.constexpr(1024)
_PICKS_PER_PACKING = tl.constexpr(16)


@kernel(warps=16)
def sweep(
    memory: Bundle, rounds: Value, limit: Value, RULE: tl.constexpr, METRIC: tl.constexpr
) -> None:
    """Settle the groups that start in this program's tile."""
    pool = pool_after(memory, rounds)
    positions = positions_of(tl.program_id(0))
    to_do = tl.where(tl.load(pool.starts + positions) == positions, positions, NOWHERE)
    start = tl.min(to_do)
    while start < NOWHERE:
        _settle(pool, start, limit, RULE, METRIC)
        to_do = tl.where(to_do == start, NOWHERE, to_do)
        start = tl.min(to_do)


@inlined
def _settle(
    pool: Bundle, start: Value, limit: Value, RULE: tl.constexpr, METRIC: tl.constexpr
) -> None:
    terms = read_terms(pool)
    stop = _pack(pool, start, tl.load(pool.stops + start))
    wanted = tl.minimum(stop - start, limit)

    # The first pass only looks for the best box: its pick is nowhere, and has no area.
    pick = tl.full((), NOWHERE, tl.int32)
    box = read_box(pool, start, False)
    while wanted > 0:
        key, tag = _pass(pool, start, stop, pick, box, terms, RULE, METRIC)
        if tag == NO_TAG:
            wanted = 0
        else:
            tl.store(pool.picked_keys + (tag >> 32), key)
            pick = tag.to(tl.int32)
            box = read_box(pool, pick)
            wanted -= 1
            if wanted % _PICKS_PER_PACKING == _PICKS_PER_PACKING - 1:
                tl.store(pool.keys + pick, retire(key, True))
                tl.debug_barrier()
                stop = _pack(pool, start, stop)
                pick = tl.full((), NOWHERE, tl.int32)


@inlined
def _pass(
    pool: Bundle,
    start: Value,
    stop: Value,
    pick: Value,
    box: Bundle,
    terms: Bundle,
    RULE: tl.constexpr,
    METRIC: tl.constexpr,
) -> Bundle:
    """Let the group meet a pick. Returns the best key left, and its tag."""
    best_keys = tl.full((BOXES_AT_ONCE,), -INFINITY, tl.float64)
    best_tags = tl.full((BOXES_AT_ONCE,), NO_TAG, tl.int64)
    for first in range(start, stop, BOXES_AT_ONCE):
        positions = first + tl.arange(0, BOXES_AT_ONCE)
        inside = positions < stop
        keys = retire(tl.load(pool.keys + positions, inside), ~inside | (positions == pick))
        keys = decay(keys, overlap(box, read_box(pool, positions, inside), METRIC), terms, RULE)
        tags = tag_of(tl.load(pool.rows + positions, inside, 0), positions)
        tl.store(pool.keys + positions, keys, inside)
        better = outranks(keys, tags, best_keys, best_tags)
        best_keys = tl.where(better, keys, best_keys)
        best_tags = tl.where(better, tags, best_tags)
    tl.debug_barrier()  # Another thread may be the next to read a key.
    return best_of(best_keys, best_tags, is_live(best_keys))


@inlined
def _pack(pool: Bundle, start: Value, stop: Value) -> Value:
    """Move the live boxes to the front, and return where they then stop."""
    packed = start
    for first in range(start, stop, BOXES_AT_ONCE):
        positions = first + tl.arange(0, BOXES_AT_ONCE)
        keys = tl.load(pool.keys + positions, positions < stop, 0)
        live = (positions < stop) & is_live(keys)
        box, rows = read_box(pool, positions, live), tl.load(pool.rows + positions, live)
        places = packed + tl.cumsum(live.to(tl.int32)) - 1
        packed += tl.sum(live.to(tl.int32))
        tl.debug_barrier()  # Every thread has read before any overwrites.
        write_box(pool, places, box, live)
        tl.store(pool.keys + places, keys, live)
        tl.store(pool.rows + places, rows, live)
    tl.debug_barrier()
    return packed
