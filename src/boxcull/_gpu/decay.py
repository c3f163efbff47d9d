"""Ranking and decay. As in `_cpu/decay.py`, boxes are ranked by a float64 *key*.

The key is the score or, under Gaussian decay, its logarithm. A box that has been picked or dropped
has NaN for a key, which no comparison selects.
"""

from boxcull._gpu.jit import INFINITY, Bundle, Value, inlined, tl
from boxcull._rules import Gaussian, Hard, Linear

HARD, LINEAR, GAUSSIAN = map(tl.constexpr, range(3))
RULE_CODES = {Hard: HARD.value, Linear: LINEAR.value, Gaussian: GAUSSIAN.value}
NO_TAG = tl.constexpr(2**63 - 1)


@inlined
def to_key(score: Value, RULE: tl.constexpr) -> Value:
    key = score.to(tl.float64)
    if RULE == GAUSSIAN:
        key = tl.where(key > 0, tl.log(key), -INFINITY)
    return key


@inlined
def to_score(key: Value, undecayed: Value, RULE: tl.constexpr) -> Value:
    score = key
    if RULE == GAUSSIAN:
        score = tl.where(key == to_key(undecayed, RULE), undecayed.to(tl.float64), tl.exp(key))
    return score


@inlined
def is_live(key: Value) -> Value:
    return key >= -INFINITY


@inlined
def retire(key: Value, mask: Value) -> Value:
    # Not a global: Triton compares those at each launch, and would find that NaN has changed.
    return tl.where(mask, float("nan"), key)


@inlined
def tag_of(row: Value, position: Value) -> Value:
    """Both in one int64, so that one reduction breaks a tie by row and finds the position."""
    return row << 32 | position


@inlined
def outranks(key: Value, tag: Value, other_key: Value, other_tag: Value) -> Value:
    return (key > other_key) | ((key == other_key) & (tag < other_tag))


@inlined
def best_of(keys: Value, tags: Value, mask: Value) -> Bundle:
    """The highest key under `mask` and its tag, which is NO_TAG if the mask is empty."""
    key = tl.max(tl.where(mask, keys, -INFINITY))
    return key, tl.min(tl.where(mask & (keys == key), tags, NO_TAG))


@inlined
def decay(key: Value, overlap: Value, terms: Bundle, RULE: tl.constexpr) -> Value:
    """The key after meeting a pick."""
    threshold, steepness, lowest_key = terms
    if RULE == HARD:
        key = retire(key, overlap > threshold)
    else:
        counted = tl.where(overlap > threshold, overlap, 0).to(tl.float64)
        key = key * (1 - counted) if RULE == LINEAR else key - counted * counted * steepness
        key = retire(key, key < lowest_key)
    return key
