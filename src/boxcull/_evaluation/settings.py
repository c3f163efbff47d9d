"""One way to turn candidates into final detections, and its file. This needs no extra."""

import dataclasses
import json
import os
import shlex
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from boxcull._errors import InputError
from boxcull._evaluation.text import counted
from boxcull._inputs.foreign import wrong_type
from boxcull._inputs.options import as_number, choose
from boxcull._records.detections import Detections, as_records
from boxcull._records.fusion.box_fusion import fuse
from boxcull._records.fusion.merging import merge
from boxcull._records.lookup import distinct, find_classes, some_of
from boxcull._shapes import FORMATS

VERSION = 1
_FORMAT = "boxcull-settings"
_CALLS: dict[str, Callable[..., Detections]] = {
    "nms": Detections.nms,
    "soft_nms": Detections.soft_nms,
    "merge": merge,
    "fuse": fuse,
}


class Method(NamedTuple):
    title: str
    call: str
    fixed: Mapping[str, Any]  # The arguments that make the call this method.


_BOOST = {"vote_sigma": 0.05, "boost_threshold": 0.8}
# From the simplest to the most elaborate.
METHODS = {
    "hard": Method("Hard NMS", "nms", {}),
    "diou": Method("DIoU-NMS", "nms", {"metric": "diou"}),
    "linear": Method("Linear Soft-NMS", "soft_nms", {"decay": "linear"}),
    "gaussian": Method("Gaussian Soft-NMS", "soft_nms", {"decay": "gaussian"}),
    "vote": Method("Box voting", "merge", {"method": "vote"}),
    "weighted_vote": Method("Overlap-weighted voting", "merge", {"method": "vote"}),
    "soft_vote": Method("Soft-NMS, then voting", "merge", {"method": "vote", "decay": "linear"}),
    "boost": Method("Voting with a boost", "merge", {"method": "vote", **_BOOST}),
    "single": Method("One model alone", "fuse", {"iou_threshold": 1.0}),
    "wbf": Method("Weighted box fusion", "fuse", {}),
}


class ClassThresholds(NamedTuple):
    """Score thresholds for the results, by label. Any other label gets the common one."""

    common: float
    by_label: Mapping[Any, float]

    def apply(self, detections: Detections) -> Detections:
        labels, _ = distinct("labels", detections.labels, len(detections))
        known = list(self.by_label)
        kinds, others = ({isinstance(label, str) for label in some} for some in (labels, known))
        if labels and known and (kinds.isdisjoint(others) or labels == [None]):
            raise InputError(
                f"are like {labels[0]!r}, but the settings have thresholds for {some_of(known)}; "
                "label them as they were for tuning",
                argument="labels",
            )
        values = [*self.by_label.values(), self.common]
        positions = find_classes(labels, {label: {} for label in known}).clip(-1)
        thresholds = {label: values[at] for label, at in zip(labels, positions, strict=True)}
        return detections.filter(score_threshold=self.common if labels == [None] else thresholds)


@dataclasses.dataclass(frozen=True)
class Settings:
    """A call of boxcull's, with its keyword arguments.

    Attributes
    ----------
    method : str
        One of `tune`'s methods, which decides `call`.
    arguments : dict
        Those that make the call this method, such as linear decay, are added.
    before : Settings or None
        For fusion, how each model's candidates are suppressed first.
    class_thresholds : (common, by_label) or None
        The score thresholds that are applied last.

    Examples
    --------
    >>> settings = Settings("gaussian", {"decay": "gaussian", "sigma": 0.25})
    >>> settings.call, settings.command("my boxes.csv")
    ('soft_nms', "boxcull soft-nms 'my boxes.csv' -o kept.csv --decay gaussian --sigma 0.25")
    >>> settings.apply(Detections([[0, 0, 4, 4], [0, 0, 4, 2]], [0.9, 0.8])).scores.round(2)
    array([0.9 , 0.29])
    """

    method: str
    arguments: dict[str, Any]
    before: "Settings | None" = None
    class_thresholds: ClassThresholds | None = None

    def __post_init__(self) -> None:
        fixed = choose("method", self.method, METHODS).fixed
        object.__setattr__(self, "arguments", {**fixed, **self.arguments})

    @property
    def call(self) -> str:
        """The function's name: "nms", "soft_nms", "merge" or "fuse"."""
        return METHODS[self.method].call

    @property
    def models(self) -> int | None:
        """How many models' detections `apply` takes in a list, or None if it takes one record."""
        return len(self.arguments["weights"]) if self.call == "fuse" else None

    @property
    def needs_file(self) -> bool:
        """Whether only `boxcull apply` can carry them out."""
        # No flag turns off Soft-NMS's default score threshold.
        keeps_all = self.call == "soft_nms" and self.arguments.get("score_threshold", 0) is None
        has_no_flag = keeps_all or "class_agnostic" in self.arguments
        return self.models is not None or self.class_thresholds is not None or has_no_flag

    def apply(self, detections: Detections | Iterable[Detections]) -> Detections:
        """The rows that are kept, with any new scores or boxes. Fusion takes a list of models."""
        given: Any = detections
        if self.models is not None:
            given = list(as_records("detections", given).values())
            if len(given) != self.models:
                problem = f"has {len(given)} models, but the settings fuse {self.models}"
                raise InputError(problem, argument="detections")
            given = given if self.before is None else list(map(self.before.apply, given))
        elif not isinstance(given, Detections):
            raise wrong_type("detections", "a Detections", given)
        kept = _CALLS[self.call](given, **self.arguments)
        return kept if self.class_thresholds is None else self.class_thresholds.apply(kept)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file, for `load_settings` and `boxcull apply`."""
        document = {"format": _FORMAT, "version": VERSION, **self.to_dict()}
        text = json.dumps(document, indent=2, allow_nan=False, default=lambda v: v.tolist())
        Path(path).write_text(text + "\n", "utf-8")

    def command(
        self,
        source: str | Path | Iterable[str | Path] = "INPUT",
        output: str | Path = "kept.csv",
        saved_as: str | Path | None = None,
    ) -> str:
        """The same, as a line for a POSIX shell. Settings of several steps need their file."""

        def word(path: str | Path) -> str:
            return "./" * str(path).startswith("-") + str(path)  # It must not pass for an option.

        sources = [source] if isinstance(source, str | Path) else source
        files = [*map(word, sources), "-o", word(output)]
        if saved_as or self.needs_file:
            return shlex.join(["boxcull", "apply", word(saved_as or "settings.json"), *files])
        words = ["boxcull", self.call.replace("_", "-"), *files]
        for name, value in self.arguments.items():
            words += [] if value is None else ["--" + name.replace("_", "-"), str(value)]
        return shlex.join(words)

    def with_arguments(self, **arguments: Any) -> "Settings":
        """These settings with more arguments. One that is None is left out."""
        given = {name: value for name, value in arguments.items() if value is not None}
        return dataclasses.replace(self, arguments=self.arguments | given)

    def to_dict(self) -> dict[str, Any]:
        data = {"method": self.method, "call": self.call, "arguments": dict(self.arguments)}
        if self.before is not None:
            data["before"] = self.before.to_dict()
        if self.class_thresholds is not None:
            common, by_label = self.class_thresholds
            # As pairs, since the keys of a JSON object could only be text.
            pairs = list(map(list, by_label.items()))
            data["class_thresholds"] = {"common": common, "by_label": pairs}
        return data

    def __str__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        steps = [f"{self.before} on each model"] * bool(self.before) + [f"{self.call}({given})"]
        if self.class_thresholds is not None:
            common, by_label = self.class_thresholds
            own = f", or its own threshold for {counted(len(by_label), 'class')}"
            steps.append(f"scores above {common:g}" + own * bool(by_label))
        return ", then ".join(steps)


def load_settings(path: str | os.PathLike[str]) -> Settings:
    """Read the settings that `tune` found and saved.

    Parameters
    ----------
    path : a file from `Settings.save` or `boxcull tune -o`

    Returns
    -------
    Settings
        Its `apply(detections)` gives the final detections.

    Examples
    --------
    >>> Settings("hard", {"iou_threshold": 0.4}).save("settings.json")
    >>> found = Detections([[0, 0, 4, 4], [0, 0, 4, 2]], [0.9, 0.8])
    >>> load_settings("settings.json").apply(found).scores
    array([0.9])
    """
    try:
        document = json.loads(Path(path).read_bytes())
        if not isinstance(document, dict) or document.pop("format", None) != _FORMAT:
            raise InputError("it is not a file of settings, such as boxcull tune -o writes")
        if (version := document.pop("version", None)) != VERSION:
            raise InputError(f"its version is {version!r}, and this boxcull reads {VERSION}")
        return _parse(document)
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"it is not JSON: {error}", source=str(path)) from None
    except (ValueError, TypeError) as error:
        raise InputError(str(error), source=str(path)) from None


def _parse(data: Any) -> Settings:
    optional = {"before", "class_thresholds"}
    _check_keys("the settings", data, {"method", "call", "arguments"}, optional)
    if not isinstance(data["arguments"], dict):
        raise InputError("'arguments' must be an object")
    before = _parse(data["before"]) if "before" in data else None
    last = _thresholds(data["class_thresholds"]) if "class_thresholds" in data else None
    settings = Settings(data["method"], data["arguments"], before, last)
    if data["call"] != (call := settings.call):
        raise InputError(f"the method {settings.method!r} calls {call!r}, not {data['call']!r}")
    if call == "fuse" and not isinstance(settings.arguments.get("weights"), list):
        raise InputError("fusion needs a list of 'weights', one for each model")
    if before is not None and (call != "fuse" or before.call == "fuse"):
        raise InputError("'before' is for fusion, and must suppress one model's boxes")
    # Each call checks its own arguments, given no rows of a shape that has its metric.
    metric = settings.arguments.get("metric")
    box_format = next((name for name in FORMATS if metric in FORMATS[name].metrics), "xyxy")
    nothing = Detections([], box_format=box_format)
    settings.apply(nothing if settings.models is None else [nothing] * settings.models)
    return settings


def _thresholds(data: Any) -> ClassThresholds:
    _check_keys("'class_thresholds'", data, {"common", "by_label"}, set())
    pairs = data["by_label"]
    if not (isinstance(pairs, list) and all(isinstance(p, list) and len(p) == 2 for p in pairs)):
        raise InputError("'by_label' must be a list of [label, threshold] pairs")
    by_label = {label: as_number(f"the threshold of {label!r}", value) for label, value in pairs}
    return ClassThresholds(as_number("'common'", data["common"]), by_label)


def _check_keys(name: str, data: Any, needed: set[str], optional: set[str]) -> None:
    keys = set(data) if isinstance(data, dict) else set()
    if lacking := needed - keys:
        raise InputError(f"{name} must have {min(lacking)!r}")
    if unknown := keys - needed - optional:
        raise InputError(f"{min(unknown)!r} has no meaning in {name}")
