"""Runs a kind of kernel on a small fixed scene, and raises unless it agrees with the CPU.

A check that has passed is cached, so each runs once in a process.
"""

import functools
import math
from typing import Any

import numpy as np
import torch

from boxcull._cpu import batches, pairwise
from boxcull._cpu.engine import prepare
from boxcull._cpu.shapes.protocol import Shapes
from boxcull._geometry import XYXY, recast
from boxcull._gpu import engine, overlap
from boxcull._gpu.tensors import Inputs
from boxcull._inputs.arrays import Array
from boxcull._inputs.scores import lowest_passing
from boxcull._rules import Gaussian, Hard, Linear, Rule
from boxcull._shapes import FORMATS

_COUNT = 300
_SCORE_THRESHOLD = 0.2
_RULES: dict[type, Rule] = {Hard: Hard(0.5), Linear: Linear(0.3), Gaussian: Gaussian(2.0)}
# Too few rounds to settle the scene, so that the sweep has work as well.
_SCHEDULE = engine.Schedule(rounds=2, budget=math.inf)


class WrongResultError(RuntimeError):
    """A kernel's result is not the CPU's."""


@functools.cache
def suppression(
    device: torch.device,
    dtypes: tuple[torch.dtype | None, ...],
    layout: int,
    kind: type,
    metric: int,
) -> None:
    """`dtypes` are those of the boxes, scores, labels and image ids."""
    boxes, scores, labels, image_ids = columns = _scene(layout, dtypes)
    rule, shapes = _RULES[kind], _as_shapes(boxes, layout, metric)
    lowest = lowest_passing(_SCORE_THRESHOLD, scores.dtype)
    on_cpu, score_type = prepare(rule, shapes, scores)
    expected = batches.suppress(
        on_cpu, shapes, scores.astype(score_type), labels, image_ids, lowest, _COUNT
    )

    inputs = Inputs._make(None if c is None else torch.from_numpy(c).to(device) for c in columns)
    found = engine.suppress(
        inputs, layout, rule, metric, _SCORE_THRESHOLD, _COUNT, _SCHEDULE, inputs.scores.dtype
    )
    if found is None or expected is None or found[0].tolist() != expected[0].tolist():
        raise WrongResultError("on a test scene, the kernels kept other boxes than the CPU")
    if found[1] is not None and not np.allclose(found[1].tolist(), expected[1], 1e-5, 0):
        raise WrongResultError("on a test scene, the kernels gave other scores than the CPU")


@functools.cache
def overlaps(
    device: torch.device, dtype: torch.dtype, layout: int, metric: int, paired: bool
) -> None:
    (b,) = _scene(layout, (dtype,))
    a = np.roll(b, 1, axis=0) if paired else b[:40]
    shapes = _as_shapes(a, layout, metric), _as_shapes(b, layout, metric)
    expected = pairwise.overlaps(*shapes, metric, paired)

    a_there, b_there = (torch.tensor(boxes, device=device) for boxes in (a, b))
    out = a_there.new_full((len(a),) if paired else (len(a), len(b)), math.nan)
    found = overlap.fill_overlaps(a_there, b_there, layout, metric, out)
    if found is None or expected is None or found.tolist() != expected.tolist():
        raise WrongResultError("on a test scene, the kernels gave other overlaps than the CPU")


def _as_shapes(boxes: Array, layout: int, metric: int) -> Shapes:
    return FORMATS["xyxy"].to_shapes(np.stack(recast(layout, XYXY, *boxes.T), 1), metric)


def _scene(layout: int, dtypes: tuple[torch.dtype | None, ...]) -> list[Any]:
    """Boxes, scores, labels and image ids, each in its dtype, or None.

    Two thirds of the boxes are a chain of falling scores across several tiles, in one group.
    """
    rng = np.random.default_rng(0)
    rows = np.arange(_COUNT)
    in_chain = rows < _COUNT * 2 // 3
    x = np.where(in_chain, rows * 0.7, rng.uniform(0, 30, _COUNT))
    y, width, height = rng.uniform([0, 9, 9], [2, 14, 14], (_COUNT, 3)).T
    columns: list[Array] = [
        np.column_stack(recast(XYXY, layout, x, y, x + width, y + height)),
        np.where(in_chain, 1 - rows / 400, rng.random(_COUNT)),
        np.where(in_chain, 7, rows % 3),
        np.where(in_chain, 1, rows % 2),
    ]
    return [
        None if dtype is None else torch.from_numpy(column).to(dtype).numpy()
        for dtype, column in zip(dtypes, columns, strict=False)
    ]
