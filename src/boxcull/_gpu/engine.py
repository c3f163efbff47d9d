"""Suppression on the device: fill a pool, run parallel rounds, sweep the rest, order the picks."""

import torch

from boxcull._gpu.decay import RULE_CODES, is_live, to_score
from boxcull._gpu.jit import (
    INFINITY,
    Bits,
    Bundle,
    Pointer,
    Value,
    from_bits,
    kernel,
    tl,
    to_bits,
)
from boxcull._gpu.rounds import run_rounds
from boxcull._gpu.sweep import sweep
from boxcull._gpu.tensors import as_corners, as_floats, as_ids, new_flag
from boxcull._gpu.tiles import fill_pool, positions_of
from boxcull._inputs.arrays import ArrayLike
from boxcull._inputs.scores import lowest_passing
from boxcull._rules import Gaussian, Hard, Linear, Rule

# The host never learns how much is left, so the rounds are counted out beforehand. A single image
# that is large enough to come here is a crowd: these leave a few hundred picks of 200,000 real
# candidates. A batch has many smaller groups, which the sweep takes side by side; there a Gaussian
# round, at about ten picks a group, does not repay its launches.
_ROUNDS_FOR_ONE_IMAGE = {Hard: 6, Linear: 16, Gaussian: 72}
_ROUNDS_FOR_A_BATCH = {Hard: 4, Linear: 8, Gaussian: 0}


def suppress(
    rule: Rule,
    boxes: torch.Tensor,
    scores: torch.Tensor,
    labels: ArrayLike | None,
    image_ids: ArrayLike | None,
    box_format: int,
    metric: int,
    score_threshold: float | None,
    limit: int,
) -> tuple[torch.Tensor, torch.Tensor | None] | None:
    count, precision, code = len(scores), scores.dtype, RULE_CODES[type(rule)]
    limit, lowest = min(limit, count), lowest_passing(score_threshold, precision)
    corners, scores, declined = as_corners(boxes, box_format), as_floats(scores), new_flag(boxes)
    labels = as_ids("labels", labels, count, declined)
    image_ids = as_ids("image_ids", image_ids, count, declined)
    rounds = _ROUNDS_FOR_ONE_IMAGE if image_ids is None else _ROUNDS_FOR_A_BATCH

    final = torch.empty_like(scores)
    with torch.cuda.device(boxes.get_device()):
        pool = fill_pool(rule, corners, scores, labels, image_ids, lowest, declined)
        tiles = len(pool.best_keys)
        run_rounds(pool, rounds[type(rule)], code, metric)
        sweep(tiles, pool, limit, code, metric)
        _final_scores(tiles, pool, scores, count, to_bits(lowest), final, code)

    # Rounded back to half precision, a decayed score may land on the threshold.
    rounded = final.to(precision)
    picks = _in_order(final, rounded.to(final.dtype) >= lowest, image_ids, limit, declined)
    if picks is None:
        return None
    return picks, None if type(rule) is Hard else rounded[picks]


def _in_order(
    final: torch.Tensor,
    stays: torch.Tensor,
    image_ids: torch.Tensor | None,
    limit: int,
    declined: torch.Tensor,
) -> torch.Tensor | None:
    """The first `limit` rows that stay in each image, by image and then by falling score."""
    order = final.argsort(descending=True, stable=True)
    if image_ids is None:
        order = order[:limit]
        stays = stays[order]
    else:
        image_ids, by_image = image_ids[order].sort(stable=True)
        order = order[by_image]
        stays = stays[order]
        if limit < len(order):
            stays[limit:] &= image_ids[limit:] != image_ids[: len(order) - limit]

    # `nonzero` reads its length back, the call's only wait. The flag shares it: a call that
    # was not declined finds one more entry than it has picks, and one that was finds none.
    accepted = (declined == 0).view(1)
    places = torch.cat((stays & accepted, accepted)).nonzero()[:, 0]
    return order[places[:-1]] if len(places) else None


@kernel(warps=2)
def _final_scores(
    pool: Bundle, scores: Pointer, count: Value, lowest: Bits, final: Pointer, RULE: tl.constexpr
) -> None:
    """Minus infinity for the rows that were not picked."""
    rows = positions_of(tl.program_id(0))
    keys = tl.load(pool.picked_keys + rows)
    score = to_score(keys, tl.load(scores + rows, rows < count, 0), RULE)
    score = tl.maximum(score, from_bits(lowest))
    score = tl.where(score == 0, 0, score)  # A radix sort may rank -0.0 below 0.0.
    tl.store(final + rows, tl.where(is_live(keys), score, -INFINITY), rows < count)
