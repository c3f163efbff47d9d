"""Which strategies settle a group. A call compiles only the pair that its plan names."""

import secrets
from typing import NamedTuple

from boxcull._cpu.compiler import Array, implements
from boxcull._cpu.shapes.protocol import Shapes
from boxcull._cpu.strategies.grid import LOWEST_THRESHOLD, grid
from boxcull._cpu.strategies.scan import scan
from boxcull._cpu.strategies.sweep import Job, sweep
from boxcull._cpu.strategies.tree import tree
from boxcull._rules import Hard, Rule


class ScanThenGrid(NamedTuple):
    """Scan until so many boxes are kept, then hash."""

    kept: int = 192
    # Unknown to whoever made the image, so that no flood can aim at one bucket.
    salt: int = secrets.randbits(62) | 1 << 62 | 1


class ScanThenTree(NamedTuple):
    """Scan until so many boxes are kept, then build a tree."""

    least_iou: float
    kept: int = 512


class SweepOrTree(NamedTuple):
    """Sweep a group smaller than this; build a tree for any other."""

    least_iou: float
    size: int = 1536


Plan = ScanThenGrid | ScanThenTree | SweepOrTree

_USUAL = ScanThenGrid()


def choose_plan(rule: Rule, shapes: Shapes) -> Plan:
    least_iou = rule.threshold if shapes.follows_bounds else 0.0
    if type(rule) is not Hard:
        return SweepOrTree(least_iou)
    return _USUAL if least_iou >= LOWEST_THRESHOLD else ScanThenTree(least_iou)


def scratch_per_box(plan: Plan, itemsize: int) -> int:
    """Bytes that the plan's strategies may carve, and never fewer than a sort does."""
    return 13 + 4 * itemsize if type(plan) is ScanThenGrid else 16 + 8 * itemsize


def settle(plan: Plan, rule: Rule, shapes: Shapes, rows: Array, job: Job, scratch: Array) -> int:
    """Suppress one group: move its picks to the front of `rows`, and return their count.

    Under the hard rule, `rows` comes in order of score.
    """
    raise NotImplementedError("only compiled code can call this")


@implements(settle, ScanThenGrid)
def _scan_then_grid(
    plan: ScanThenGrid, rule: Rule, shapes: Shapes, rows: Array, job: Job, scratch: Array
) -> int:
    kept, left = scan(shapes, rows, rule.threshold, job.limit, plan.kept)
    return (
        grid(shapes, rows[:left], rule.threshold, job.limit, plan.salt, scratch) if left else kept
    )


@implements(settle, ScanThenTree)
def _scan_then_tree(
    plan: ScanThenTree, rule: Rule, shapes: Shapes, rows: Array, job: Job, scratch: Array
) -> int:
    kept, left = scan(shapes, rows, rule.threshold, job.limit, plan.kept)
    return tree(rule, shapes, rows[:left], job, plan.least_iou, scratch) if left else kept


@implements(settle, SweepOrTree)
def _sweep_or_tree(
    plan: SweepOrTree, rule: Rule, shapes: Shapes, rows: Array, job: Job, scratch: Array
) -> int:
    if len(rows) < plan.size:
        return sweep(rule, shapes, rows, job, scratch)
    return tree(rule, shapes, rows, job, plan.least_iou, scratch)
