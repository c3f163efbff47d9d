"""The rules, as the strategies that pick a best box and decay the others apply them.

They rank boxes by a float64 key that rises with the score. Gaussian decay keys on the score's
logarithm, which turns its product of exponentials into a sum.
"""

import math

from boxcull._cpu.compiler import implements
from boxcull._cpu.lanes import Lanes, maximum, where, widen
from boxcull._rules import Gaussian, Hard, Linear, Rule


def to_key(rule: Rule, score: float) -> float:
    raise NotImplementedError("only compiled code can call this")


def to_score(rule: Rule, key: float, undecayed: float) -> float:
    raise NotImplementedError("only compiled code can call this")


def decay(rule: Rule, keys: Lanes, overlaps: Lanes) -> Lanes:
    """The keys after meeting a pick. A NaN key stays NaN; a NaN overlap counts as 0."""
    raise NotImplementedError("only compiled code can call this")


@implements(to_key, Hard)
@implements(to_key, Linear)
def _score_as_key(rule: Rule, score: float) -> float:
    return score * 1.0


@implements(to_score, Hard)
@implements(to_score, Linear)
def _key_as_score(rule: Rule, key: float, undecayed: float) -> float:
    return key


@implements(decay, Hard)
def _drop(rule: Hard, keys: Lanes, overlaps: Lanes) -> Lanes:
    return where(overlaps > rule.threshold, keys - math.inf, keys)


@implements(decay, Linear)
def _scale(rule: Linear, keys: Lanes, overlaps: Lanes) -> Lanes:
    return keys * (1 - widen(where(overlaps > rule.threshold, overlaps, 0)))


@implements(to_key, Gaussian)
def _logarithm(rule: Gaussian, score: float) -> float:
    return math.log(score * 1.0) if score > 0 else -math.inf


@implements(to_score, Gaussian)
def _exponential(rule: Gaussian, key: float, undecayed: float) -> float:
    return undecayed * 1.0 if key == to_key(rule, undecayed) else math.exp(key)


@implements(decay, Gaussian)
def _subtract(rule: Gaussian, keys: Lanes, overlaps: Lanes) -> Lanes:
    positive = widen(maximum(overlaps, 0))
    return keys - positive * positive * rule.steepness
