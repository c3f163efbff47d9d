"""Suppression on the device: lay out tiles, run rounds, sweep the rest, order the picks."""

import math
from typing import NamedTuple

import numpy as np
import torch

from boxcull._gpu.decay import RULE_CODES, is_live, to_score
from boxcull._gpu.jit import INFINITY, Bits, Bundle, Pointer, Value, from_bits, kernel, tl, to_bits
from boxcull._gpu.rounds import run_round
from boxcull._gpu.sweep import BOXES_AT_ONCE, sweep
from boxcull._gpu.tensors import Inputs
from boxcull._gpu.tiles import Memory, lay_out, pool_after, positions_of
from boxcull._inputs.scores import lowest_passing
from boxcull._rules import Hard, Rule

# Time is counted in *steps* of the sweep, in each of which BOXES_AT_ONCE boxes meet one pick. This
# ratio is an estimate: no GPU has timed it.
_STEPS_PER_ROUND = 32
# Most boxes are dropped rather than picked, so a sweep usually takes this share of its worst case.
_USUAL_SHARE = 1 / 4


class Schedule(NamedTuple):
    rounds: int  # Launched before each look at what is left.
    budget: float  # In steps. A call that would take longer is left to the CPU.


def suppress(
    inputs: Inputs,
    layout: int,
    rule: Rule,
    metric: int,
    score_threshold: float | None,
    limit: int,
    schedule: Schedule,
    precision: torch.dtype,
) -> tuple[torch.Tensor, torch.Tensor | None] | None:
    """The picks and, unless the rule is hard, their scores in `precision`. None declines."""
    count, code = len(inputs.scores), RULE_CODES[type(rule)]
    limit, lowest = min(limit, count), lowest_passing(score_threshold, precision)
    memory = lay_out(inputs, layout, rule, lowest)
    if not _settle(memory, count, limit, schedule, code, metric):
        return None

    final = torch.empty_like(inputs.scores)
    _final_scores(
        memory.summary.shape[1], memory, inputs.scores, count, to_bits(lowest), final, code
    )
    ranked, order = final.sort(descending=True, stable=True)
    # Rounded back to half precision, a decayed score may land on the threshold.
    stays = ranked.to(precision).to(ranked.dtype) >= lowest
    picks = _by_image(order, stays, inputs.image_ids, limit)
    return picks, None if type(rule) is Hard else final[picks].to(precision)


def _settle(
    memory: Memory, count: int, limit: int, schedule: Schedule, rule: int, metric: int
) -> bool:
    """Run rounds until the largest group is quicker to sweep, and sweep. False declines."""
    tiles, done, left = memory.summary.shape[1], 0, count
    while True:
        for _ in range(schedule.rounds):
            run_round(tiles, memory, done, 1, rule, metric)
            done += 1
        groups, live_counts = memory.summary.numpy(force=True)  # Waits for the device.
        if groups.min() < 0:
            return False
        before, left = left, int(np.bincount(groups, live_counts).max())
        if left == 0:
            return True

        by_sweep = min(left, limit) * math.ceil(left / BOXES_AT_ONCE.value)  # At worst.
        batches = math.ceil(left / (before - left)) if left < before else math.inf  # At this rate.
        by_rounds = batches * (schedule.rounds + 1) * _STEPS_PER_ROUND
        budget = schedule.budget - done * _STEPS_PER_ROUND
        if by_sweep <= schedule.budget and by_sweep * _USUAL_SHARE <= by_rounds:
            run_round(tiles, memory, done, 0, rule, metric)
            sweep(tiles, memory, done + 1, limit, rule, metric)
            return True
        if by_rounds > budget:
            return False  # As for a long chain, where each pick waits for the one before.


def _by_image(
    order: torch.Tensor, stays: torch.Tensor, image_ids: torch.Tensor | None, limit: int
) -> torch.Tensor:
    """Of the rows in `order`, the first `limit` that stay in each image, by rising image id."""
    if image_ids is None:
        return order[stays] if limit == len(order) else order[:limit][stays[:limit]]
    image_ids, by_image = image_ids[order].sort(stable=True)
    order, stays = order[by_image], stays[by_image]
    if limit < len(order):
        stays[limit:] &= image_ids[limit:] != image_ids[: len(order) - limit]
    return order[stays]  # Waits for the result's length.


@kernel(warps=2)
def _final_scores(
    memory: Bundle, scores: Pointer, count: Value, lowest: Bits, final: Pointer, RULE: tl.constexpr
) -> None:
    """Minus infinity for the rows that were not picked."""
    rows = positions_of(tl.program_id(0))
    keys = tl.load(pool_after(memory, 0).picked_keys + rows)
    score = to_score(keys, tl.load(scores + rows, rows < count, 0), RULE)
    score = tl.maximum(score, from_bits(lowest))
    score = tl.where(score == 0, 0, score)  # A radix sort may rank -0.0 below 0.0.
    tl.store(final + rows, tl.where(is_live(keys), score, -INFINITY), rows < count)
