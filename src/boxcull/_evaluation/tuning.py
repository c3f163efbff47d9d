"""`tune`."""

import dataclasses
import functools
import numbers
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from boxcull._evaluation.alignment import Objects, align
from boxcull._evaluation.gain import (
    FEWEST_IMAGES,
    Gain,
    held_out_gain,
    images_with_objects,
    split_images,
)
from boxcull._evaluation.matching import COCO_CAP
from boxcull._evaluation.objectives import Bench, by_ap, by_f1
from boxcull._evaluation.settings import METHODS, Settings, grid, plain_nms
from boxcull._evaluation.text import columns, percent
from boxcull._inputs.bad_rows import raise_for_scores
from boxcull._inputs.options import as_fraction, as_limit, choose
from boxcull._records.detections import Detections

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Trial(NamedTuple):
    """Settings, and the AP or F1 that they reach on all the images."""

    settings: Settings
    value: float


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tuning:
    """What `tune` returns, and describes."""

    objective: str
    best: Trial
    baseline: Trial
    table: list[Trial]
    gain: Gain | None
    images: int

    @property
    def settings(self) -> Settings:
        return self.best.settings

    @property
    def verdict(self) -> str:
        """The gain, and whether to believe it, in plain words."""
        if self.gain is None:
            return (
                f"Too few images to tell a gain from luck: that takes {FEWEST_IMAGES} that hold "
                f"objects, not {self.images}.\nThe figures may not hold on other images."
            )
        value, low, high = (f"{100 * share:+.2f}" for share in self.gain)
        measured = (
            f"On images that the search did not use, tuning changes {self.objective.upper()} by "
            f"{value} points (95% interval {low} to {high})."
        )
        if self.gain.is_noise:
            return f"{measured}\nThat is within noise: no gain over plain NMS at 0.5 is shown."
        return f"{measured}\nThat is more than noise: it beats plain NMS at 0.5."

    def best_by_method(self) -> dict[str, Trial]:
        methods = dict.fromkeys(trial.settings.method for trial in self.table)
        return {
            method: max(
                (trial for trial in self.table if trial.settings.method == method),
                key=lambda trial: (trial.value, trial == self.baseline),
            )
            for method in methods
        }

    def plot(self, title: str | None = None) -> "Figure":
        """A Matplotlib figure of the table and the gain, to show or to `savefig`."""
        from boxcull._evaluation.plot import plot_tuning  # Matplotlib is slow to load.

        return plot_tuning(self, title)

    def to_dict(self) -> dict[str, Any]:
        """Plain data, for JSON."""

        def plain(trial: Trial) -> dict[str, Any]:
            return trial.settings.to_dict() | {"value": trial.value}

        return {
            "objective": self.objective,
            "images": self.images,
            "best": plain(self.best),
            "baseline": plain(self.baseline),
            "gain": self.gain and self.gain._asdict() | {"is_noise": self.gain.is_noise},
            "verdict": self.verdict,
            "table": list(map(plain, self.table)),
        }

    def summary(self, *, every_trial: bool = False) -> str:
        """Each method's best, or the whole table, in percent; and the verdict."""
        trials = self.table if every_trial else self.best_by_method().values()
        rows = [self._row("Plain NMS", self.baseline)]
        rows += [self._row(METHODS[trial.settings.method].title, trial) for trial in trials]
        table = columns([("Method", "Settings", self.objective.upper(), "Change"), *rows], text=2)
        return f"{table}\n\nBest on these images: {self.settings}\n{self.verdict}"

    def _row(self, title: str, trial: Trial) -> tuple[str, ...]:
        method, arguments = METHODS[trial.settings.method], trial.settings.arguments
        varied = [name for name in arguments if name not in (*method.fixed, "max_detections")]
        shown = ", ".join(f"{name.removesuffix('_threshold')} {arguments[name]}" for name in varied)
        change = f"{100 * (trial.value - self.baseline.value):+.2f}"
        return title, shown, percent(trial.value, 2), change

    def __repr__(self) -> str:
        return self.summary()


def tune(
    candidates: Detections,
    truth: Detections,
    *,
    objective: str = "ap",
    methods: Iterable[str] = tuple(METHODS),
    iou_threshold: float | None = None,
    max_detections: int | None = None,
    unlisted: str = "refuse",
    seed: int = 0,
    progress: Callable[[int, int], object] | None = None,
) -> Tuning:
    """Search for the suppression that suits a detector, and measure what the search is worth.

    Parameters
    ----------
    candidates : Detections of axis-aligned boxes
        The detector's output before any suppression, down to a low score.
    truth, unlisted
        As in `evaluate`.
    objective : {"ap", "f1"}
        COCO's AP, or F1 over all classes. For F1 the score threshold is searched too.
    methods : some of "hard", "diou", "linear", "gaussian" and "vote"
    iou_threshold : float from 0 to 1, optional
        For F1, the overlap that makes a detection true. By default 0.5.
    max_detections : int, optional
        The cap for each image that all the settings share, up to which every detection counts. By
        default COCO's 100, or if an image holds more objects than that, twice their number.
    seed : int
        Decides how the images are split to measure the gain, and nothing else.
    progress : callable, optional
        Called with how many settings have been tried, and how many there are.

    Returns
    -------
    Tuning
        It prints as a table, `plot` draws it, and `to_dict` gives plain data.

        - `settings`: the best on all the images. Use `settings.apply(detections)`, or its `call`
          and `arguments`, or its `command()`.
        - `best`, `baseline`, `table`: the `settings` and `value` of the best, of plain NMS at 0.5,
          and of all that were tried. The best's value flatters it, as a winner's does.
        - `gain`: the `value`, `low` and `high` of the gain over the baseline on images that the
          search did not use, and `is_noise`. None with fewer than 20 images that hold objects.
        - `verdict`: that, in words.

    Examples
    --------
    >>> truth = Detections([[0, 0, 10, 10], [3, 0, 13, 10]])  # Their IoU is 0.54.
    >>> result = tune(Detections(truth.boxes, [0.9, 0.8]), truth)
    >>> print(result.settings)
    nms(iou_threshold=0.55, max_detections=100)
    >>> round(result.baseline.value, 2), result.best.value, result.gain
    (0.5, 1.0, None)
    """
    is_f1 = choose("objective", objective, {"ap": False, "f1": True})
    if iou_threshold is not None and not is_f1:
        raise ValueError("iou_threshold is for objective='f1'; AP is a mean over ten of them")
    overlap = as_fraction("iou_threshold", 0.5 if iou_threshold is None else iou_threshold)
    score = functools.partial(by_f1, iou_threshold=overlap) if is_f1 else by_ap
    names = [methods] if isinstance(methods, str) else list(methods)
    calls = {choose("methods", name, METHODS).call for name in names}
    if not calls:
        raise ValueError(f"methods is empty; name some of {', '.join(map(repr, METHODS))}")
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise ValueError(f"seed must be an integer, 0 or more, not {seed!r}")

    found, objects = align(candidates, truth, unlisted, "candidates")
    raise_for_scores(found.scores, name="candidates.scores", negative_is_bad=calls != {"nms"})
    has_objects = images_with_objects(objects)
    if not has_objects.any():
        raise ValueError("truth has no objects, other than crowds, so there is nothing to tune for")
    if not found.is_listed.any():
        raise ValueError(
            "candidates has no boxes on the truth's images, so there is nothing to tune"
        )

    cap = _cap(objects) if max_detections is None else as_limit("max_detections", max_detections)
    asked = [settings for name in METHODS if name in names for settings in grid(name, cap)]
    tried = [plain_nms(cap), *(settings for settings in asked if settings != plain_nms(cap))]
    bench, halves = Bench.of(candidates, found, objects), split_images(has_objects, seed)
    scores = []
    for settings in tried:
        scores.append(score(bench, settings, halves))
        if progress is not None:
            progress(len(scores), len(tried))

    trials = [Trial(scored.settings, scored.overall) for scored in scores]
    return Tuning(
        objective,
        best=max(trials, key=lambda trial: trial.value),
        baseline=trials[0],
        table=[trials[tried.index(settings)] for settings in asked],
        gain=held_out_gain(scores),
        images=int(has_objects.sum()),
    )


def _cap(objects: Objects) -> int:
    most = int(np.bincount(objects.images[~objects.iscrowd]).max())
    return COCO_CAP if most <= COCO_CAP else 2 * most
