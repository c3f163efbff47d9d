"""Checks the input and lays it out so that boxes which can meet lie close together.

One sort orders the boxes by group (a label in an image), then by size, then along a Morton curve.
Each run of `TILE` *positions* in that order is a *tile*, and every kernel that takes a pool runs
one program for each tile.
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
    decline_if,
    from_bits,
    inlined,
    kernel,
    tl,
    to_bits,
)
from boxcull._gpu.overlap import extent_of_all, is_bad, load_box
from boxcull._rules import Gaussian, Rule

TILE = tl.constexpr(64)
NOWHERE = tl.constexpr(2**31 - 1)  # A position or a tile after all the real ones.

# A sort code holds 27 bits of group, 4 of size and 32 of place. Rows that take no part get -1.
_GROUP_SHIFT, _GROUP_MASK = tl.constexpr(36), tl.constexpr(2**27 - 1)
# The golden section of 2**27. Its multiples keep apart, so small labels can lie between them.
_GOLDEN = tl.constexpr(82_951_117)


class Pool(NamedTuple):
    # By position
    boxes: torch.Tensor  # (4, positions)
    keys: torch.Tensor
    rows: torch.Tensor
    starts: torch.Tensor  # Where the box's group starts, which also names the group.
    stops: torch.Tensor
    # By tile
    extents: torch.Tensor  # (6, tiles)
    best_keys: torch.Tensor
    # By row
    picked_keys: torch.Tensor  # NaN until the row is picked.
    # For the call
    terms: torch.Tensor  # The threshold, the steepness and the lowest key that stays.
    declined: torch.Tensor


def fill_pool(
    rule: Rule,
    corners: torch.Tensor,
    scores: torch.Tensor,
    labels: torch.Tensor | None,
    image_ids: torch.Tensor | None,
    lowest: float,
    declined: torch.Tensor,
) -> Pool:
    count, code = len(scores), RULE_CODES[type(rule)]
    tiles = math.ceil(count / TILE.value)
    room = tiles * TILE.value
    inputs = corners, scores, labels, image_ids

    codes = scores.new_empty(room, dtype=torch.int64)
    _encode(tiles, *inputs, count, to_bits(lowest), codes, declined, code)
    codes, rows = codes.sort(stable=True)
    groups = codes >> _GROUP_SHIFT.value
    pool = Pool(
        boxes=corners.new_empty((4, room)),
        keys=scores.new_empty(room, dtype=torch.float64),
        rows=rows,
        starts=torch.searchsorted(groups, groups, out_int32=True),
        stops=torch.searchsorted(groups, groups, out_int32=True, right=True),
        extents=corners.new_empty((6, tiles)),
        best_keys=scores.new_empty(tiles, dtype=torch.float64),
        picked_keys=scores.new_empty(room, dtype=torch.float64),
        terms=scores.new_empty(3, dtype=torch.float64),
        declined=declined,
    )
    steepness = rule.steepness if isinstance(rule, Gaussian) else 0
    _fill(tiles, pool, *inputs, groups, *map(to_bits, (rule.threshold, steepness, lowest)), code)
    return pool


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


@inlined
def read_terms(pool: Bundle) -> Bundle:
    threshold = tl.load(pool.terms).to(pool.boxes.dtype.element_ty)
    return threshold, tl.load(pool.terms + 1), tl.load(pool.terms + 2)


@kernel(warps=2)
def _encode(
    corners: Pointer,
    scores: Pointer,
    labels: Pointer,
    image_ids: Pointer,
    count: Value,
    lowest: Bits,
    codes: Pointer,
    declined: Pointer,
    RULE: tl.constexpr,
) -> None:
    rows = positions_of(tl.program_id(0))
    score = tl.load(scores + rows, rows < count, 0).to(tl.float64)
    passes = (rows < count) & (score >= from_bits(lowest))
    box = load_box(corners + 4 * rows, 1, passes)
    bad = is_bad(box) | ~(tl.abs(score) < INFINITY)
    if RULE != HARD:
        bad |= score < 0
    decline_if(declined, bad)

    group = (
        _hash_ids(image_ids, rows, passes) * _GOLDEN + _hash_ids(labels, rows, passes)
    ) & _GROUP_MASK
    tl.store(codes + rows, tl.where(passes & ~bad, group << _GROUP_SHIFT | _morton_code(box), -1))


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
    pool: Bundle,
    corners: Pointer,
    scores: Pointer,
    labels: Pointer,
    image_ids: Pointer,
    groups: Pointer,
    threshold: Bits,
    steepness: Bits,
    lowest: Bits,
    RULE: tl.constexpr,
) -> None:
    tile = tl.program_id(0)
    positions = positions_of(tile)
    rows, live = tl.load(pool.rows + positions), tl.load(groups + positions) >= 0
    box = load_box(corners + 4 * rows, 1, live)
    keys = to_key(tl.load(scores + rows, live, 0), RULE)
    write_box(pool, positions, box)
    write_keys(pool, tile, retire(keys, ~live))
    tl.store(pool.picked_keys + positions, retire(keys, True))
    tl.store(pool.stops + positions, 0, ~live)  # Spares the sweep a walk through the idle rows.
    extent = extent_of_all(box, live)
    for field in tl.static_range(6):
        tl.store(pool.extents + field * tl.num_programs(0) + tile, extent[field])

    # Two groups may share a code, though only by a rare chance among sparse ids.
    first_rows = tl.load(pool.rows + tl.load(pool.starts + positions))
    _decline_unless_equal(pool, labels, rows, first_rows, live)
    _decline_unless_equal(pool, image_ids, rows, first_rows, live)

    if tile == 0:
        tl.store(pool.terms, from_bits(threshold))
        tl.store(pool.terms + 1, from_bits(steepness))
        tl.store(pool.terms + 2, to_key(from_bits(lowest), RULE))


@inlined
def _decline_unless_equal(pool: Bundle, ids: Pointer, a: Value, b: Value, mask: Value) -> None:
    if ids is not None:
        decline_if(pool.declined, tl.load(ids + a, mask, 0) != tl.load(ids + b, mask, 0))
