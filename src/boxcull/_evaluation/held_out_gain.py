"""What a search is worth on images that it has not seen.

The images are split into halves at random, many times. Each half picks its best setting, and the
other half measures that against the baseline. A random half strays from the whole about as far as
the whole strays from all the images that it might have been, so the spread of those measurements
is itself the standard error of their mean, and is not divided by their number (Nadeau and Bengio's
correction, for equal parts). It also holds the luck of the choice, which a bootstrap of one choice
would leave out.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boxcull._evaluation.objectives import Scores
from boxcull._inputs.arrays import Array

SPLITS = 30
FEWEST_IMAGES = 20
_ERRORS = 2.1  # Student's t for 95%, at the fewest images.


class Gain(NamedTuple):
    """A gain on unseen images, and its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def is_noise(self) -> bool:
        """Whether the evidence allows that there is no gain."""
        return self.low <= 0


def split_images(has_objects: Array, seed: int) -> Array:
    """Masks of the images: the two halves of each split in turn, or none if there are too few."""
    rng = np.random.default_rng(seed)
    first = np.zeros((SPLITS if has_objects.sum() >= FEWEST_IMAGES else 0, len(has_objects)), bool)
    for half in first:
        # Images with objects are dealt out evenly, and then those without.
        half[np.lexsort((rng.random(len(half)), has_objects))[::2]] = True
    return np.stack([first, ~first], axis=1).reshape(-1, len(has_objects))


def held_out_gain(scores: Sequence[Scores], over: Sequence[Scores]) -> Gain | None:
    """Of the best of `scores` over the best of the others, as each half chooses them."""
    if not scores[0].searched.size:
        return None
    gains = _unseen_of_best(scores) - _unseen_of_best(over)
    mean, margin = float(gains.mean()), _ERRORS * float(gains.std(ddof=1))
    return Gain(mean, mean - margin, mean + margin)


def _unseen_of_best(scores: Sequence[Scores]) -> Array:
    """The first wins a tie."""
    best = np.stack([score.searched for score in scores]).argmax(axis=0)
    unseen: Array = np.stack([score.unseen for score in scores])[best, np.arange(len(best))]
    return unseen


def simplest_that_ties(winner: Scores, methods: Sequence[Sequence[Scores]]) -> Scores:
    """Breiman's one-standard-error rule, among the methods that are simpler than the winner's.

    `methods` start with the baseline. If none comes that close, it is the one that comes closest.
    """
    leaders = [max(method, key=lambda scores: scores.overall) for method in methods]
    simpler = list(itertools.takewhile(lambda leader: leader is not winner, leaders))
    for leader in simpler:
        if winner.overall - leader.overall <= (winner.searched - leader.searched).std(ddof=1):
            return leader
    return max(simpler, key=lambda leader: leader.overall, default=winner)
