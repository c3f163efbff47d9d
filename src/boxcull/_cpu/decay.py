"""The rules, as the strategies that pick a best box and decay the others apply them.

They rank boxes by a float64 key that rises with the score. Gaussian decay keys on sigma times
the score's logarithm, which turns its product of exponentials into a sum of squared overlaps.
"""

import math

import numpy as np

from boxcull._cpu.jit import implements
from boxcull._cpu.simd.bits import bits_to_float, float_to_bits
from boxcull._cpu.simd.vector import Vector, maximum, where, widen
from boxcull._rules import Gaussian, Hard, Linear, Matrix, Rule

_LOG_2 = math.log(2)
_LOG_0 = -1e300  # Finite, and so far down that no decay moves it.
_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))


def to_key(rule: Rule, score: float) -> float:
    raise NotImplementedError("only compiled code can call this")


def to_score(rule: Rule, key: float, undecayed: float) -> float:
    raise NotImplementedError("only compiled code can call this")


def decay(rule: Rule, keys: Vector, overlaps: Vector) -> Vector:
    """The keys after meeting a pick. A NaN key stays NaN; a NaN overlap counts as 0."""
    raise NotImplementedError("only compiled code can call this")


@implements(to_key, Hard)
@implements(to_key, Linear)
@implements(to_key, Matrix)
def _score_as_key(rule: Rule, score: float) -> float:
    return score


@implements(to_score, Hard)
@implements(to_score, Linear)
@implements(to_score, Matrix)
def _key_as_score(rule: Rule, key: float, undecayed: float) -> float:
    return key


@implements(decay, Hard)
def _drop(rule: Hard, keys: Vector, overlaps: Vector) -> Vector:
    return where(overlaps > rule.threshold, keys - math.inf, keys)


@implements(decay, Linear)
def _scale(rule: Linear, keys: Vector, overlaps: Vector) -> Vector:
    return keys * (1 - widen(where(overlaps > rule.threshold, overlaps, 0)))


@implements(to_key, Gaussian)
def _logarithm(rule: Gaussian, score: float) -> float:
    """Good to 1e-13, and unlike `math.log` it vectorises. Scores below 2e-308 merely keep order."""
    pattern = float_to_bits(score) - _ROOT_HALF
    octaves = np.int32(pattern >> 52)
    rest = bits_to_float((pattern & (1 << 52) - 1) + _ROOT_HALF)  # Within a factor √2 of 1.
    s = (rest - 1) / (rest + 1)
    q = s * s
    tail = 1 / 9 + q * (1 / 11 + q * (1 / 13 + q * (1 / 15)))
    series = 1 + q * (1 / 3 + q * (1 / 5 + q * (1 / 7 + q * tail)))
    logarithm = octaves * _LOG_2 + 2 * s * series
    return logarithm * (1 / rule.steepness) if score > 0 else _LOG_0


@implements(to_score, Gaussian)
def _exponential(rule: Gaussian, key: float, undecayed: float) -> float:
    return undecayed * math.exp((key - to_key(rule, undecayed)) * rule.steepness)


@implements(decay, Gaussian)
def _subtract(rule: Gaussian, keys: Vector, overlaps: Vector) -> Vector:
    positive = widen(maximum(overlaps, 0))
    return keys - positive * positive
