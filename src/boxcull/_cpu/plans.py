"""Which strategies settle a group. A call compiles only the pair that its plan names."""

import secrets
from typing import NamedTuple

from boxcull._cpu.jit import Array, implements, inlined
from boxcull._cpu.shapes.boxes import MeasuredBoxes, iou_of
from boxcull._cpu.shapes.protocol import Shapes, follows_bounds
from boxcull._cpu.simd.blocks import gather_block, repeat_box
from boxcull._cpu.simd.memory import load
from boxcull._cpu.simd.vector import WIDTH, bits
from boxcull._cpu.strategies import bvh, neighbours
from boxcull._cpu.strategies.matrix import matrix
from boxcull._cpu.strategies.scan import scan
from boxcull._cpu.strategies.spatial_hash import LOWEST_THRESHOLD, spatial_hash
from boxcull._cpu.strategies.sweep import Job, sweep
from boxcull._cpu.strategies.tournament import tournament
from boxcull._cpu.width import lane_count
from boxcull._rules import Hard, Matrix, Rule

_SAMPLES = 64


class ScanThenHash(NamedTuple):
    """Scan until so many boxes are kept, then hash."""

    kept: int
    # Random, so that no input can be made to collide in one bucket (hash flooding).
    salt: int = secrets.randbits(62) | 1 << 62 | 1


class ScanThenTree(NamedTuple):
    """Scan until so many boxes are kept, then build a tree."""

    least_iou: float
    kept: int = 512


class SweepOrTree(NamedTuple):
    """Sweep a group smaller than this; build a tree for any other."""

    least_iou: float
    size: int = 1536


class MatrixOrTree(NamedTuple):
    """For Matrix NMS: meet every better box in a group smaller than this; else build a tree."""

    size: int = neighbours.TREE_FROM


Plan = ScanThenHash | ScanThenTree | SweepOrTree | MatrixOrTree


def choose_plan(rule: Rule, shapes: Shapes) -> tuple[Plan, int]:
    """A plan, and the bytes per box that its strategies may carve; never fewer than a sort does."""
    itemsize = shapes.bounds.itemsize
    least_iou = rule.threshold if follows_bounds(shapes) else 0.0
    if type(rule) is Hard and least_iou >= LOWEST_THRESHOLD:
        # The wider its vectors, the longer a scan pays.
        plan: Plan = ScanThenHash(kept=384 if lane_count(type(shapes), itemsize) > WIDTH else 256)
        return plan, 25 + 4 * itemsize  # Up to four buckets, two uint32, a bit, and the table.
    if type(rule) is Matrix:
        return MatrixOrTree(), bvh.bytes_per_box(itemsize) + 8  # And the compensation IoUs.
    if follows_bounds(shapes) or type(shapes) is MeasuredBoxes:
        plan = ScanThenTree(least_iou) if type(rule) is Hard else SweepOrTree(least_iou)
    else:  # These branch on each block that they meet, so a tree's compact leaves pay sooner.
        plan = ScanThenTree(0.0, kept=48) if type(rule) is Hard else SweepOrTree(0.0, size=256)
    return plan, bvh.bytes_per_box(itemsize)


def settle(plan: Plan, rule: Rule, shapes: Shapes, rows: Array, job: Job, scratch: Array) -> int:
    """Suppress one group: move its picks to the front of `rows`, and return their count.

    Under the hard rule, `rows` comes in order of score.
    """
    raise NotImplementedError("only compiled code can call this")


@implements(settle, ScanThenHash)
def _scan_then_hash(
    plan: ScanThenHash, rule: Rule, shapes: Shapes, rows: Array, job: Job, scratch: Array
) -> int:
    kept, left = scan(shapes, rows, rule.threshold, job.limit, plan.kept, scratch)
    return (
        spatial_hash(shapes, rows[:left], rule.threshold, job.limit, plan.salt, scratch)
        if left
        else kept
    )


@implements(settle, ScanThenTree)
def _scan_then_tree(
    plan: ScanThenTree, rule: Rule, shapes: Shapes, rows: Array, job: Job, scratch: Array
) -> int:
    kept, left = scan(shapes, rows, rule.threshold, job.limit, plan.kept, scratch)
    return tournament(rule, shapes, rows[:left], job, plan.least_iou, scratch) if left else kept


@implements(settle, SweepOrTree)
def _sweep_or_tree(
    plan: SweepOrTree, rule: Rule, shapes: Shapes, rows: Array, job: Job, scratch: Array
) -> int:
    if len(rows) < plan.size or (plan.size and _all_overlap(shapes.bounds, rows, plan.least_iou)):
        return sweep(rule, shapes, rows, job, scratch)
    return tournament(rule, shapes, rows, job, plan.least_iou, scratch)


@implements(settle, MatrixOrTree)
def _matrix_or_tree(
    plan: MatrixOrTree, rule: Matrix, shapes: Shapes, rows: Array, job: Job, scratch: Array
) -> int:
    is_pile = 0 < plan.size <= len(rows) and _all_overlap(shapes.bounds, rows, 0.0)
    return matrix(rule, shapes, rows, job, len(rows) + 1 if is_pile else plan.size, scratch)


@inlined
def _all_overlap(bounds: Array, rows: Array, least_iou: float) -> bool:
    """Whether a sample shows one pile, such as one object's candidates, which no index can cut."""
    first = repeat_box(bounds, rows[0])
    for sample in range(_SAMPLES):
        others = gather_block(bounds, load(rows, (len(rows) - WIDTH) * (sample + 1) // _SAMPLES))
        if bits(iou_of(first, others) > least_iou) != 255:
            return False
    return True
