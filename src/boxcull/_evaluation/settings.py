"""One way to suppress, and the ways that `tune` tries."""

import dataclasses
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from boxcull._ops.suppression import nms, soft_nms
from boxcull._records.detections import Detections
from boxcull._records.fusion.merging import merge


class Method(NamedTuple):
    title: str
    call: str
    fixed: Mapping[str, Any]
    grid: list[Mapping[str, float]]


def _each(name: str, *values: float) -> list[Mapping[str, float]]:
    return [{name: value} for value in values]


_HARD = _each("iou_threshold", 0.1, 0.2, *(step / 20 for step in range(6, 17)), 0.9)
_LINEAR = _each("iou_threshold", *(step / 10 for step in range(1, 9)))
_GAUSSIAN = _each("sigma", 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0)
_VOTE: list[Mapping[str, float]] = [
    {"iou_threshold": suppress, "vote_threshold": vote}
    for suppress in (0.4, 0.5, 0.6, 0.7)
    for vote in (0.5, 0.6, 0.7, 0.8, 0.9)
]
METHODS = {
    "hard": Method("Hard NMS", "nms", {}, _HARD),
    "diou": Method("DIoU-NMS", "nms", {"metric": "diou"}, _HARD),
    "linear": Method("Linear Soft-NMS", "soft_nms", {"decay": "linear"}, _LINEAR),
    "gaussian": Method("Gaussian Soft-NMS", "soft_nms", {"decay": "gaussian"}, _GAUSSIAN),
    "vote": Method("Box voting", "merge", {"method": "vote"}, _VOTE),
}


@dataclasses.dataclass(frozen=True)
class Settings:
    """A call of boxcull's, with its keyword arguments.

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

    @property
    def call(self) -> str:
        """The function's name: "nms", "soft_nms" or "merge"."""
        return METHODS[self.method].call

    def apply(self, detections: Detections) -> Detections:
        """The rows that are kept, with any new scores or boxes."""
        if not isinstance(detections, Detections):
            raise TypeError(f"detections must be a Detections, not {type(detections).__name__}")
        if self.call == "merge":
            return merge(detections, **self.arguments)
        if detections.scores is None and len(detections):
            raise ValueError("detections has no scores; give it some, such as ones")
        boxes, scores = detections.boxes, [] if detections.scores is None else detections.scores
        about = {name: getattr(detections, name) for name in ("labels", "image_ids", "box_format")}
        if self.call == "nms":
            return detections[nms(boxes, scores, **about, **self.arguments)]
        keep, scores = soft_nms(boxes, scores, **about, **self.arguments)
        return dataclasses.replace(detections[keep], scores=scores)

    def command(self, source: str | Path = "INPUT", output: str | Path = "kept.csv") -> str:
        """The same, as a line for a POSIX shell."""
        # A path must not pass for an option.
        source, output = ("./" * path.startswith("-") + path for path in map(str, (source, output)))
        words = ["boxcull", self.call.replace("_", "-"), source, "-o", output]
        for name, value in self.arguments.items():
            words += ["--" + name.replace("_", "-"), str(value)]
        return shlex.join(words)

    def above(self, score_threshold: float | None) -> "Settings":
        """These settings with a score threshold, if there is one."""
        if score_threshold is None:
            return self
        return Settings(self.method, self.arguments | {"score_threshold": score_threshold})

    def to_dict(self) -> dict[str, Any]:
        return {"method": self.method, "call": self.call, "arguments": dict(self.arguments)}

    def __str__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        return f"{self.call}({given})"


def grid(method: str, max_detections: int) -> list[Settings]:
    way = METHODS[method]
    return [
        Settings(method, {**way.fixed, **point, "max_detections": max_detections})
        for point in way.grid
    ]


def plain_nms(max_detections: int) -> Settings:
    return Settings("hard", {"iou_threshold": 0.5, "max_detections": max_detections})
