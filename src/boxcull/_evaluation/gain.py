"""What a search is worth on images that it has not seen.

The images are split into halves at random, many times. Each half picks its best setting, and the
other half measures that against the baseline. A random half strays from the whole about as far as
the whole strays from all the images that it might have been, so the spread of those measurements
is itself the standard error of their mean, and is not divided by their number (Nadeau and Bengio's
correction, for equal parts). It also holds the luck of the choice, which a bootstrap of one choice
would leave out.
"""

from typing import NamedTuple

import numpy as np

from boxcull._evaluation.alignment import Objects
from boxcull._evaluation.objectives import Scores
from boxcull._inputs.arrays import Array

SPLITS = 30
FEWEST_IMAGES = 20
_ERRORS = 2.1  # Student's t for 95%, at the fewest images.


class Gain(NamedTuple):
    """The gain over plain NMS at 0.5 on unseen images, and its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def is_noise(self) -> bool:
        """Whether the evidence allows that there is no gain."""
        return self.low <= 0


def images_with_objects(objects: Objects) -> Array:
    return np.bincount(objects.images[~objects.iscrowd], minlength=objects.image_count) > 0


def split_images(has_objects: Array, seed: int) -> Array:
    """Masks shaped (splits, 2, images); no splits if there are too few images."""
    rng = np.random.default_rng(seed)
    first = np.zeros((SPLITS if has_objects.sum() >= FEWEST_IMAGES else 0, len(has_objects)), bool)
    for half in first:
        # Images with objects are dealt out evenly, and then those without.
        half[np.lexsort((rng.random(len(half)), has_objects))[::2]] = True
    return np.stack([first, ~first], axis=1)


def held_out_gain(scores: list[Scores]) -> Gain | None:
    """The first of `scores` is the baseline, which wins a tie."""
    searched = np.stack([score.searched for score in scores])
    unseen = np.stack([score.unseen for score in scores])
    if not searched.size:
        return None
    gains = np.take_along_axis(unseen, searched.argmax(axis=0)[None], axis=0)[0] - unseen[0]
    mean, margin = float(gains.mean()), _ERRORS * float(gains.std(ddof=1))
    return Gain(mean, mean - margin, mean + margin)
