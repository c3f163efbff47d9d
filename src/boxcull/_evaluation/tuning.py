"""`tune`."""

import dataclasses
import itertools
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from boxcull._errors import InputError, Option
from boxcull._evaluation.alignment import Aligned, align, check_is_record
from boxcull._evaluation.curves import PROTOCOLS
from boxcull._evaluation.evaluation import as_cap, default_cap
from boxcull._evaluation.grids import choose_methods, grid, varied
from boxcull._evaluation.held_out_gain import (
    FEWEST_IMAGES,
    Gain,
    held_out_gain,
    simplest_that_ties,
    split_images,
)
from boxcull._evaluation.objectives import Scores, TuningData, by_ap, by_f1, by_f1_per_class
from boxcull._evaluation.settings import METHODS, Settings, load_settings
from boxcull._evaluation.text import columns, counted, percent
from boxcull._inputs.bad_rows import raise_for_scores
from boxcull._inputs.options import as_fraction, choose
from boxcull._records.detections import IOU_TYPE_OF, Detections, as_records
from boxcull._records.truth import Truth

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# No usual NMS leaves pairs this close, while raw output has many.
_SUPPRESSED_ABOVE = 0.75
_LOOKS_SUPPRESSED = (
    f"Almost no two candidates overlap by more than {_SUPPRESSED_ABOVE}, so they look suppressed "
    "already. Tuning cannot bring back what was removed: give it the raw output."
)
_BEFORE_FUSION = 0.65
_OBJECTIVES = {"ap": by_ap, "f1": by_f1}


class Trial(NamedTuple):
    """Settings, and the AP or F1 that they reach on all the images."""

    settings: Settings
    value: float


class MethodGains(NamedTuple):
    """What searching one method gains on unseen images."""

    over_baseline: Gain
    over_hard: Gain  # Over a search of hard NMS or, for a list of models, of each one alone.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tuning:
    """What `tune` returns, and describes."""

    objective: str
    recommended: Trial
    best: Trial
    baseline: Trial
    table: list[Trial]
    gain: Gain | None
    gains: dict[str, MethodGains]
    images: int
    notes: list[str]
    baseline_name: str

    @property
    def settings(self) -> Settings:
        return self.recommended.settings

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
            return f"{measured}\nThat is within noise: no gain over {self.baseline_name} is shown."
        return f"{measured}\nThat is more than noise: it beats {self.baseline_name}."

    def best_by_method(self) -> dict[str, Trial]:
        by_method = itertools.groupby(self.table, lambda trial: trial.settings.method)
        return {
            method: max(trials, key=lambda trial: (trial.value, trial == self.baseline))
            for method, trials in by_method
        }

    def plot(self, title: str | None = None) -> "Figure":
        """A Matplotlib figure of the table and the gain, to show or to `savefig`."""
        from boxcull._evaluation.plot import plot_search  # Matplotlib is slow to load.

        name = self.objective.upper()
        return plot_search(
            self.table,
            baseline=(self.baseline_name.capitalize().replace("nms", "NMS"), self.baseline.value),
            starred=self.settings,
            title=title or f"{name} by method",
            measure=f"{name} on all the images (%)",
            caption=f"Recommended: {self.settings}\n{self.verdict}",
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain data, for JSON."""

        def trial(trial: Trial) -> dict[str, Any]:
            return trial.settings.to_dict() | {"value": trial.value}

        def gain(gain: Gain) -> dict[str, Any]:
            return gain._asdict() | {"is_noise": gain.is_noise}

        return {
            "objective": self.objective,
            "images": self.images,
            **{name: trial(getattr(self, name)) for name in ("recommended", "best", "baseline")},
            "gain": self.gain and gain(self.gain),
            "gains": {
                method: {name: gain(over) for name, over in gains._asdict().items()}
                for method, gains in self.gains.items()
            },
            "verdict": self.verdict,
            "notes": list(self.notes),
            "table": list(map(trial, self.table)),
        }

    def summary(self, *, every_trial: bool = False) -> str:
        """Each method's best, or the whole table, in percent; and the verdict."""
        trials = self.table if every_trial else self.best_by_method().values()
        heads = ["Method", "Settings", self.objective.upper(), "Change"]
        rows = [self._row("Baseline", self.baseline)]
        rows += [self._row(METHODS[trial.settings.method].title, trial) for trial in trials]
        legend = []
        if self.gains and not every_trial:
            simplest = "best model" if self.settings.models else "best hard NMS"
            heads += ["Over baseline", f"Over {simplest}"]
            rows[0] += ["", ""]
            for row, gains in zip(rows[1:], self.gains.values(), strict=True):
                row += [f"{100 * g.value:+.2f} ± {100 * (g.high - g.value):.2f}" for g in gains]
            legend = ["The last two columns are gains on unseen images, with 95% intervals."]
        lines = [columns([heads, *rows], text=2), *legend, "", *self.notes]
        lines += [f"Best on these images: {self.best.settings}", self.verdict]
        if self.recommended != self.best:
            kind = "baseline" if self.recommended == self.baseline else "simplest that ties"
            lines.append(f"Recommended, as the {kind}: {self.settings}")
        return "\n".join(lines)

    def _row(self, title: str, trial: Trial) -> list[str]:
        arguments = varied(trial.settings)
        if (last := trial.settings.class_thresholds) is not None:
            arguments["score"] = f"{last.common:g}" + " by class" * bool(last.by_label)
        shown = ", ".join(f"{k.removesuffix('_threshold')} {v}" for k, v in arguments.items())
        change = f"{100 * (trial.value - self.baseline.value):+.2f}"
        return [title, shown, percent(trial.value, 2), change]

    def __repr__(self) -> str:
        return self.summary()


def tune(
    candidates: Detections | Sequence[Detections],
    truth: Detections,
    *,
    baseline: Settings | Mapping[str, Any] | float | str | os.PathLike[str] | None = None,
    objective: str | None = None,
    per_class: bool = False,
    methods: Iterable[str] | None = None,
    iou_type: str | None = None,
    protocol: str = "coco",
    iou_threshold: float | None = None,
    max_detections: int | None = None,
    unlisted: str = "refuse",
    seed: int = 0,
    progress: Callable[[int, int], object] | None = None,
) -> Tuning:
    """Search for the suppression that suits a detector, and measure what the search is worth.

    Parameters
    ----------
    candidates : Detections, or a list with one for each model
        The detector's output before any suppression, down to a low score. For a list, the search
        is for the weights and the threshold of `fuse`.
    truth, iou_type, protocol, unlisted
        As in `evaluate`. The shapes that are evaluated are also those that suppression compares.
    baseline : float, mapping, Settings or the path of their file, optional
        What you use now: an IoU threshold for NMS, or the arguments of `nms` or `soft_nms` (for a
        list, of `fuse`). By default NMS at 0.5, or `fuse` with its defaults.
    objective : {"ap", "f1"}, optional
        AP, or F1 over all classes. For F1 the score threshold is searched too. By default AP,
        unless `per_class`.
    per_class : bool
        Give a class a score threshold of its own, as far as its evidence supports one.
    methods : names, optional
        Some of "hard", "diou", "linear", "gaussian", "vote", "weighted_vote", "soft_vote" and, for
        AP, "boost"; for a list, of "single" and "wbf". By default all that suit the shapes.
    iou_threshold : float from 0 to 1, optional
        For F1 and VOC, the overlap that makes a detection true. By default 0.5.
    max_detections : int, optional
        The cap for each image that all the settings share. By default that of `evaluate`.
    seed : int
        Decides how the images are split to measure the gain.
    progress : callable, optional
        Called with how many settings have been tried, and how many there are.

    Returns
    -------
    Tuning
        It prints as a table, `plot` draws it, and `to_dict` gives plain data.

        - `settings`: what to use, through its `apply`, `save` or `command`. It is the best on all
          the images unless the gain is noise; then it is the simplest that ties with the best.
        - `recommended`, `best`, `baseline`, `table`: the `settings` and `value` of those, and of
          all that were tried. The best's value flatters it, as a winner's does.
        - `gain`: the `value`, `low` and `high` of the gain over the baseline on images that the
          search did not use, and `is_noise`. None with fewer than 20 images that hold objects.
        - `gains`: for each method, such a gain `over_baseline` and `over_hard`, the best hard NMS.
        - `verdict`, `notes`: the gain in words, and what else you should know.

    Examples
    --------
    >>> truth = Detections([[0, 0, 10, 10], [3, 0, 13, 10]])  # Their IoU is 0.54.
    >>> result = tune(Detections(truth.boxes, [0.9, 0.8]), truth)
    >>> print(result.settings)
    nms(iou_threshold=0.55, max_detections=100)
    >>> round(result.baseline.value, 2), result.best.value, result.gain
    (0.5, 1.0, None)
    """
    rule = choose("protocol", protocol, PROTOCOLS)
    objective = _as_objective(objective, per_class, iou_threshold is not None and not rule.is_voc)
    overlap = as_fraction("iou_threshold", 0.5 if iou_threshold is None else iou_threshold)
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise InputError(f"must be an integer, 0 or more, not {seed!r}", argument="seed")
    pooled, sizes, models = _pooled(candidates)
    aligned = align(
        pooled, truth, iou_type=iou_type, unlisted=unlisted, is_voc=rule.is_voc, name="candidates"
    )
    found, objects, iou_type = aligned.found, aligned.objects, aligned.iou_type
    # `merge` applies a score threshold before the boost, which then cannot change F1.
    can_boost = objective == "ap" and found.scores.max(initial=0) <= 1
    names = choose_methods(methods, found.geometry.box_format, models, can_boost=can_boost)
    _check_tunable(aligned, names)
    are_boxes = pooled.box_format not in IOU_TYPE_OF
    if models and not (are_boxes and iou_type in (None, "bbox")):
        problem = "has masks, polygons or poses, which cannot be fused; tune each model alone"
        raise InputError(problem, argument="candidates")

    data = TuningData.of(pooled, sizes, aligned, rule, overlap)
    is_raw = any(len(model.nms(_SUPPRESSED_ABOVE)) < 0.99 * len(model) for model in data.models)
    notes = aligned.notes + [_LOOKS_SUPPRESSED] * (not is_raw and models is None)
    cap = default_cap(objects) if max_detections is None else as_cap(max_detections)
    is_default = iou_type == "bbox" and are_boxes
    shared = {"max_detections": cap, "iou_type": None if is_default else iou_type}
    before = Settings("hard", {"iou_threshold": _BEFORE_FUSION}) if models and is_raw else None
    current, baseline_name = _as_baseline(baseline, models)
    reference = "single" if models else "hard"
    grids = [point for name in dict.fromkeys([reference, *names]) for point in grid(name, models)]

    has_objects = objects.counts_by_image() > 0
    halves, scores = split_images(has_objects, seed), list[Scores]()
    for settings in current, *grids:
        score = by_f1_per_class if per_class and scores else _OBJECTIVES[objective]
        scores.append(score(data, _completed(settings, shared, before), halves))
        if progress is not None:
            progress(len(scores), 1 + len(grids))

    return Tuning(
        objective,
        **_conclusions(scores[0], scores[1:], names, reference),
        images=int(has_objects.sum()),
        notes=notes,
        baseline_name=baseline_name,
    )


def _as_objective(objective: str | None, per_class: bool, has_iou_threshold: bool) -> str:
    objective = ("f1" if per_class else "ap") if objective is None else objective
    choose("objective", objective, _OBJECTIVES)
    is_for_f1 = " is for ", Option("objective", "f1")
    if objective == "ap" and per_class:
        raise InputError(Option("per_class"), *is_for_f1, "; AP keeps every score")
    if objective == "ap" and has_iou_threshold:
        raise InputError(Option("iou_threshold"), *is_for_f1, "; COCO's AP is a mean over ten")
    return objective


def _check_tunable(aligned: Aligned, methods: list[str]) -> None:
    only_hard = all(METHODS[name].call == "nms" for name in methods)
    raise_for_scores(aligned.found.scores, name="candidates.scores", negative_is_bad=not only_hard)
    if aligned.objects.is_ignored.all():
        problem = "has no objects that count, so there is nothing to tune for"
        raise InputError(problem, argument="truth")
    if not aligned.found.is_listed.any():
        problem = "has no boxes on the truth's images, so there is nothing to tune"
        raise InputError(problem, argument="candidates")


def _pooled(candidates: Any) -> tuple[Detections, list[int], int | None]:
    """All the rows, how many each model has, and the number of models if it is a list."""
    if not isinstance(candidates, list | tuple):
        check_is_record("candidates", candidates)
        return candidates, [len(candidates)], None
    models = list(as_records("candidates", candidates).values())
    if len(models) < 2:
        problem = "must list two models or more; pass a single one without the list"
        raise InputError(problem, argument="candidates")
    labels = [model.labels[0] for model in models if len(model) and model.labels is not None]
    if len({isinstance(label, str) for label in labels}) > 1:
        problem = "has class names in one model and numbers in another; label them alike"
        raise InputError(problem, argument="candidates")
    if len(set(map(type, models))) > 1:  # Some were read with their lists of images or classes.
        models = [Truth(**vars(model)) for model in models]
    return type(models[0]).concat(models), list(map(len, models)), len(models)


def _as_baseline(baseline: Any, models: int | None) -> tuple[Settings, str]:
    """And what the verdict calls it."""
    method, usual, name = "hard", {"iou_threshold": 0.5}, "plain NMS at 0.5"
    if models:
        fusion: dict[str, Any] = {"iou_threshold": 0.55, "weights": [1] * models}
        method, usual, name = "wbf", fusion, "default fusion"
    if baseline is None:
        return Settings(method, usual), name
    if isinstance(baseline, str | os.PathLike):
        baseline = load_settings(baseline)
    elif isinstance(baseline, Mapping) and not models and baseline.keys() & {"decay", "sigma"}:
        decay = "linear" if baseline.get("decay") == "linear" else "gaussian"
        baseline = Settings(decay, dict(baseline))
    elif isinstance(baseline, Mapping):
        baseline = Settings(method, usual | dict(baseline))
    elif not isinstance(baseline, Settings):
        baseline = Settings(method, usual | {"iou_threshold": as_fraction("baseline", baseline)})
    if baseline.models != models:
        problem = f"is for {counted(baseline.models or 1, 'model')}, not {models or 1}"
        raise InputError(problem, argument="baseline")
    return baseline, "the baseline"


def _completed(settings: Settings, shared: dict[str, Any], before: Settings | None) -> Settings:
    """With what all the settings of a search share, unless these have their own."""
    if (iou_type := settings.arguments.get("iou_type")) not in (None, shared["iou_type"] or "bbox"):
        problem = f"compares by {iou_type!r}; pass "
        raise InputError(problem, Option("iou_type", iou_type), " too", argument="baseline")
    missing = {name: value for name, value in shared.items() if name not in settings.arguments}
    return dataclasses.replace(settings, before=settings.before or before).with_arguments(**missing)


def _conclusions(
    baseline: Scores, tried: list[Scores], names: list[str], reference: str
) -> dict[str, Any]:
    """`reference` is the method that the others must beat to be worth their trouble."""
    by_method = itertools.groupby(tried, lambda scores: scores.settings.method)
    methods = {name: list(some) for name, some in by_method}
    table = [scores for name in names for scores in methods[name]]
    best = recommended = max(baseline, *table, key=lambda scores: scores.overall)
    gain, gains = held_out_gain([baseline, *table], [baseline]), {}
    for name in names:
        over = (held_out_gain(methods[name], other) for other in ([baseline], methods[reference]))
        if both := [some for some in over if some is not None]:
            gains[name] = MethodGains(*both)
    if gain and gain.is_noise:
        # A method that loses to the baseline on unseen images owes its lead to luck.
        hopeful = [methods[name] for name in names if gains[name].over_baseline.value > 0]
        recommended = simplest_that_ties(best, [[baseline], *hopeful])

    chosen = {"recommended": recommended, "best": best, "baseline": baseline}
    trials = {name: Trial(scores.settings, scores.overall) for name, scores in chosen.items()}
    rows = [Trial(scores.settings, scores.overall) for scores in table]
    return {**trials, "table": rows, "gain": gain, "gains": gains}
