"""Checks the input and lays it out so that boxes which can overlap lie close together.

One sort orders the boxes by group (a label in an image), then by size, then along a Morton curve.
Each run of `TILE` *positions* in that order is a *tile*, and every kernel that takes a `Memory`
runs one program for each tile.
"""

import math
from typing import NamedTuple

import torch

from boxcull._gpu.decay import HARD, RULE_CODES, is_live, retire, to_key
from boxcull._gpu.jit import (
    INFINITY,
    Bits,
    Bundle,
    Pointer,
    Value,
    any_of,
    from_bits,
    inlined,
    kernel,
    tl,
    to_bits,
)
from boxcull._gpu.overlap import extent_of_all, load_box, load_input
from boxcull._gpu.tensors import Inputs
from boxcull._rules import Gaussian, Rule

TILE = tl.constexpr(64)
NOWHERE = tl.constexpr(2**31 - 1)  # A position or a tile after all the real ones.

# A sort code holds 27 bits of group, 4 of size and 32 of place. Other rows get a negative one.
_GROUP_SHIFT, _GROUP_MASK = tl.constexpr(36), tl.constexpr(2**27 - 1)
_BELOW_THRESHOLD, _DECLINED = tl.constexpr(-1), tl.constexpr(-2)
# Fibonacci hashing: the multiples of this keep apart, so small labels can lie between them.
_GOLDEN = tl.constexpr(82_951_117)


class Memory(NamedTuple):
    """A call's working memory. The host pays for each tensor at each launch, so there are few."""

    coordinates: torch.Tensor
    floats: torch.Tensor
    integers: torch.Tensor
    rows: torch.Tensor
    # (2, tiles), for the host: the group that each tile ends in, or a negative number to decline
    # the call; and how many of its boxes are live.
    summary: torch.Tensor


class Pool(NamedTuple):
    """The arrays within a `Memory`, as kernels see them."""

    boxes: Pointer  # (4, positions)
    extents: Pointer  # (6, tiles)
    rows: Pointer  # By position, as are the next two.
    starts: Pointer  # Where the box's group starts, which also names the group.
    stops: Pointer
    picked_keys: Pointer  # By row. NaN until the row is picked.
    terms: Pointer  # The threshold, the steepness and the lowest key that stays.
    live_counts: Pointer  # By tile.
    # The rest are double-buffered: a round reads one copy and writes the other.
    keys: Pointer  # By position.
    best_keys: Pointer  # By tile.
    picks: Pointer  # (tiles, TILE): the positions of each tile's latest picks.
    pick_counts: Pointer  # By tile.


def lay_out(inputs: Inputs, layout: int, rule: Rule, lowest: float) -> Memory:
    boxes, count, code = inputs.boxes, len(inputs.boxes), RULE_CODES[type(rule)]
    tiles = math.ceil(count / TILE.value)
    room = tiles * TILE.value

    codes = boxes.new_empty(room, dtype=torch.int64)
    _encode(tiles, *inputs, count, to_bits(lowest), codes, layout, code)
    codes, rows = codes.sort(stable=True)
    memory = Memory(
        coordinates=boxes.new_empty(4 * room + 6 * tiles),
        floats=boxes.new_empty(room + 2 * (room + tiles) + 3, dtype=torch.float64),
        integers=boxes.new_empty(2 * room + 2 * (room + tiles), dtype=torch.int32),
        rows=rows,
        summary=boxes.new_empty((2, tiles), dtype=torch.int32),
    )
    terms = rule.threshold, rule.steepness if isinstance(rule, Gaussian) else 0, lowest
    _fill(tiles, memory, *inputs, codes, *map(to_bits, terms), layout, code)
    return memory


@inlined
def pool_after(memory: Bundle, rounds: Value) -> Bundle:
    """With the copy of the double-buffered arrays that is current after that many rounds."""
    tiles = tl.num_programs(0)
    room = tiles * TILE
    copy = rounds % 2 * (room + tiles)
    return Pool(
        boxes=memory.coordinates,
        extents=memory.coordinates + 4 * room,
        rows=memory.rows,
        starts=memory.integers,
        stops=memory.integers + room,
        picked_keys=memory.floats,
        terms=memory.floats + 3 * room + 2 * tiles,
        live_counts=memory.summary + tiles,
        keys=memory.floats + room + copy,
        best_keys=memory.floats + 2 * room + copy,
        picks=memory.integers + 2 * room + copy,
        pick_counts=memory.integers + 3 * room + copy,
    )


@inlined
def positions_of(tile: Value) -> Value:
    return tile * TILE + tl.arange(0, TILE)


@inlined
def read_box(pool: Bundle, position: Value, mask: Value = True) -> Bundle:
    return load_box(pool.boxes + position, tl.num_programs(0) * TILE, mask)


@inlined
def write_box(pool: Bundle, position: Value, box: Bundle, mask: Value = True) -> None:
    for side in tl.static_range(4):
        tl.store(pool.boxes + side * tl.num_programs(0) * TILE + position, box[side], mask)


@inlined
def read_extent(pool: Bundle, tile: Value, mask: Value = True) -> Bundle:
    """Masked lanes get an extent that overlaps nothing."""
    first, step = pool.extents + tile, tl.num_programs(0)
    x1, y1, x2, y2 = load_box(first, step, mask)
    return x1, y1, x2, y2, tl.load(first + 4 * step, mask, 0), tl.load(first + 5 * step, mask, 0)


@inlined
def write_keys(pool: Bundle, tile: Value, keys: Value) -> None:
    tl.store(pool.keys + positions_of(tile), keys)
    tl.store(pool.best_keys + tile, tl.max(tl.where(is_live(keys), keys, -INFINITY)))
    tl.store(pool.live_counts + tile, tl.sum(is_live(keys).to(tl.int32)))


@inlined
def read_terms(pool: Bundle) -> Bundle:
    threshold = tl.load(pool.terms).to(pool.boxes.dtype.element_ty)
    return threshold, tl.load(pool.terms + 1), tl.load(pool.terms + 2)


@kernel(warps=2)
def _encode(
    boxes: Pointer,
    scores: Pointer,
    labels: Pointer,
    image_ids: Pointer,
    count: Value,
    lowest: Bits,
    codes: Pointer,
    LAYOUT: tl.constexpr,
    RULE: tl.constexpr,
) -> None:
    rows = positions_of(tl.program_id(0))
    score = tl.load(scores + rows, rows < count, 0).to(tl.float64)
    passes = (rows < count) & (score >= from_bits(lowest))
    box, is_bad, needs_float64 = load_input(boxes, rows, rows < count, LAYOUT)
    declined = (passes & is_bad) | needs_float64 | ~(tl.abs(score) < INFINITY)
    if RULE != HARD:
        declined |= score < 0

    group = _hash_ids(image_ids, rows, passes) * _GOLDEN + _hash_ids(labels, rows, passes)
    code = (group & _GROUP_MASK) << _GROUP_SHIFT | _morton_code(box)
    tl.store(codes + rows, tl.where(declined, _DECLINED, tl.where(passes, code, _BELOW_THRESHOLD)))


@inlined
def _hash_ids(ids: Pointer, rows: Value, mask: Value) -> Value:
    """An id in fewer bits. Small ones stay as they are."""
    folded = tl.zeros(rows.shape, tl.int64)
    if ids is not None:
        folded = tl.load(ids + rows, mask, 0) % 134_217_689  # The last prime below 2**27.
    return folded


@inlined
def _morton_code(box: Bundle) -> Value:
    """A size class, and the centre's cell on a grid of that size. No outlier can coarsen it."""
    size = tl.maximum(box[2] - box[0], box[3] - box[1]).to(tl.float64)
    size_class = tl.maximum(size, 1e-30).to(tl.int64, bitcast=True) >> 53  # Half the exponent.
    cell = from_bits(size_class << 53)
    column, row = (
        _spread_bits((box[0] + box[2]) * 0.5 / cell),
        _spread_bits((box[1] + box[3]) * 0.5 / cell),
    )
    # Every other class runs backwards, or the tile that joins two would span the whole image.
    curve = (row << 1 | column) ^ (-(size_class & 1) & 0xFFFFFFFF)
    return (size_class & 15) << 32 | curve


@inlined
def _spread_bits(coordinate: Value) -> Value:
    """The low 16 bits of its whole part, in every other bit."""
    bits = tl.where(tl.abs(coordinate) < 1e18, coordinate, 0).to(tl.int64) & 0xFFFF
    bits = (bits | bits << 8) & 0x00FF00FF
    bits = (bits | bits << 4) & 0x0F0F0F0F
    bits = (bits | bits << 2) & 0x33333333
    return (bits | bits << 1) & 0x55555555


@kernel(warps=2)
def _fill(
    memory: Bundle,
    boxes: Pointer,
    scores: Pointer,
    labels: Pointer,
    image_ids: Pointer,
    codes: Pointer,
    threshold: Bits,
    steepness: Bits,
    lowest: Bits,
    LAYOUT: tl.constexpr,
    RULE: tl.constexpr,
) -> None:
    tile, pool = tl.program_id(0), pool_after(memory, 0)
    positions = positions_of(tile)
    rows, code = tl.load(pool.rows + positions), tl.load(codes + positions)
    live = code >= 0
    box = load_input(boxes, rows, live, LAYOUT)[0]
    keys = to_key(tl.load(scores + rows, live, 0), RULE)
    write_box(pool, positions, box)
    write_keys(pool, tile, retire(keys, ~live))
    tl.store(pool.picked_keys + positions, retire(keys, True))
    extent = extent_of_all(box, live)
    for field in tl.static_range(6):
        tl.store(pool.extents + field * tl.num_programs(0) + tile, extent[field])

    group = code >> _GROUP_SHIFT
    starts = _start_of(codes, group)
    tl.store(pool.starts + positions, starts)
    tl.store(pool.stops + positions, tl.where(live, _start_of(codes, group + 1), 0))

    # Two groups may share a hash, though only by a rare chance among sparse ids.
    first_rows = tl.load(pool.rows + starts)
    collides = _differ(labels, rows, first_rows, live) | _differ(image_ids, rows, first_rows, live)
    declined = any_of(collides | (code == _DECLINED))
    tl.store(memory.summary + tile, tl.where(declined, -1, tl.max(starts) // TILE))

    if tile == 0:
        tl.store(pool.terms, from_bits(threshold))
        tl.store(pool.terms + 1, from_bits(steepness))
        tl.store(pool.terms + 2, to_key(from_bits(lowest), RULE))


@inlined
def _start_of(codes: Pointer, group: Value) -> Value:
    """A binary search for the first position whose group is not less than `group`."""
    found, span = tl.zeros(group.shape, tl.int32), tl.num_programs(0) * TILE
    while span > 1:
        half = span // 2
        found += tl.where(tl.load(codes + found + half - 1) >> _GROUP_SHIFT < group, half, 0)
        span -= half
    return found + (tl.load(codes + found) >> _GROUP_SHIFT < group).to(tl.int32)


@inlined
def _differ(ids: Pointer, a: Value, b: Value, mask: Value) -> Value:
    differ = tl.zeros(a.shape, tl.int1)
    if ids is not None:
        differ = tl.load(ids + a, mask, 0) != tl.load(ids + b, mask, 0)
    return differ
