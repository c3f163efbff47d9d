"""`warm_up`."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

import boxcull
from boxcull._cpu import target
from boxcull._cpu.batches import rows_of_share
from boxcull._cpu.jit import Kernel
from boxcull._cpu.sort import edges_of_runs
from boxcull._errors import InputError
from boxcull._evaluation import objectives
from boxcull._forks import in_new_interpreter
from boxcull._inputs.ids import as_group_ids
from boxcull._inputs.options import choose
from boxcull._ops.grouping import in_groups
from boxcull._records.decoding import yolo
from boxcull._rules import METRICS
from boxcull._shapes import FORMATS, BoxFormat

_PRECISIONS = np.float32, np.float64
_MANY = 1024  # From so many, some shapes are prepared by a further kernel.


class _Sample(NamedTuple):
    """Two shapes of one format and precision, and the metric to compile for."""

    box_format: BoxFormat
    metric: str
    precision: Any

    @property
    def boxes(self) -> Any:
        return self.box_format.examples(2, self.precision)

    @property
    def options(self) -> dict[str, Any]:
        return {"box_format": self.box_format.name, "metric": self.metric}

    @property
    def record(self) -> Any:
        scores = np.ones(2, self.precision)
        return boxcull.Detections(self.boxes, scores, [0, 0], box_format=self.box_format.name)

    def suppress(self, call: Callable[..., Any], **options: Any) -> None:
        for precision in _PRECISIONS:
            call(self.boxes, np.ones(2, precision), **self.options, **options)


def warm_up(
    *,
    calls: Iterable[str] | None = None,
    box_formats: Iterable[str] = ("xyxy",),
    metrics: Iterable[str] = ("iou",),
    cpu_levels: Iterable[str] = (),
) -> None:
    """Compile the CPU kernels now, so that no later call has to, whatever its size.

    They are cached on disk for later processes. Once they are, this only loads them.

    Parameters
    ----------
    calls : names, optional
        Those that the program will use; by default all of "iou", "nms", "soft_nms", "matrix_nms",
        "explain", "from_yolo", "from_detr", "from_scores", "merge", "fuse", "merge_tiles" (which
        serves `sliced`) and "evaluate".
    box_formats, metrics : names, as in `iou`
        Likewise, in every pairing that exists. The axis-aligned formats share their kernels.
    cpu_levels : some of "x86-64", "x86-64-v2", "x86-64-v3" (AVX2) and "x86-64-v4" (AVX-512)
        Also fill the cache for processors of these levels, whether or not this one has them.

    Examples
    --------
    >>> warm_up(calls=["iou"])
    """
    chosen = _chosen("calls", _CALLS if calls is None else calls, _CALLS)
    formats = _chosen("box_formats", box_formats, FORMATS)
    metrics = _chosen("metrics", metrics, METRICS)
    levels = _chosen("cpu_levels", cpu_levels, dict.fromkeys(target.LEVELS))

    _shared_kernels()
    if "mask" in formats:
        _masks()
    for call, box_format, metric, precision in itertools.product(
        chosen.values(), formats.values(), metrics, _PRECISIONS
    ):
        if metric in box_format.metrics:
            with contextlib.suppress(InputError):  # This call does not take this shape.
                call(_Sample(box_format, metric, precision))
    for level in levels.keys() - {target.level()}:
        _compile_for(level)


def _chosen(argument: str, names: Iterable[str], table: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(names, str):
        raise TypeError(f"{argument} takes a list of names; put a single one in a list")
    return {name: choose(argument.removesuffix("s"), name, table) for name in names}


def _compile_for(level: str) -> None:
    """Compile the same variants in another process, since a process has one level."""
    variants = [
        (kernel.__module__, kernel.__name__, signature)
        for kernel in Kernel.instances
        for signature in kernel.signatures
    ]
    in_new_interpreter(functools.partial(_compile, variants), **{target.CROSS_COMPILING: level})


def _compile(variants: list[tuple[str, str, Any]]) -> None:
    for module, name, signature in variants:
        getattr(import_module(module), name).compile(signature)


# What each call needs.


def _shared_kernels() -> None:
    """Those that read lists and ids, convert boxes, and cut a large call into batches."""
    for precision in _PRECISIONS:
        boxcull.convert(np.ones((1, 4), precision), "xywh", "xyxy")
    boxcull.convert([[0.0] * 4], "xywh", "xyxy")
    ids = as_group_ids("ids", [0], 1)
    in_groups(1, [ids, as_group_ids("ids", np.zeros(1), 1)], np.zeros(1))
    edges_of_runs(ids)
    rows_of_share(ids, 0, 1)


def _masks() -> None:
    masks = boxcull.Masks.from_polygons([[[0, 0, 3, 0, 3, 3]]], (4, 4))
    boxcull.Masks.from_rle(masks.to_rle())[[0]].transform(2).union([0]).to_dense()


def _iou(sample: _Sample) -> None:
    for paired in False, True:
        boxcull.iou(sample.boxes, sample.boxes, paired=paired, **sample.options)


def _nms(sample: _Sample) -> None:
    for threshold in 0.0, 0.5:  # These take different strategies.
        sample.suppress(boxcull.nms, iou_threshold=threshold)
    many = sample.box_format.examples(_MANY, sample.precision)
    boxcull.nms(many, np.ones(_MANY), **sample.options)


def _soft_nms(sample: _Sample) -> None:
    for decay in "gaussian", "linear":
        sample.suppress(boxcull.soft_nms, decay=decay)


def _explain(sample: _Sample) -> None:
    _nms(sample)
    sample.suppress(boxcull.explain)


def _merge(sample: _Sample) -> None:
    _nms(sample)
    for method in "union", "vote":
        boxcull.merge(sample.record, method=method, metric=sample.metric)


def _from_scores(sample: _Sample) -> None:
    boxcull.from_scores(np.ones((2, 4), sample.precision), np.ones((2, 1), sample.precision))


_CALLS: dict[str, Callable[[_Sample], object]] = {
    "iou": _iou,
    "nms": _nms,
    "soft_nms": _soft_nms,
    "matrix_nms": lambda sample: sample.suppress(boxcull.matrix_nms),
    "explain": _explain,
    "from_yolo": lambda _: yolo.compile_kernels(),
    "from_detr": _from_scores,
    "from_scores": _from_scores,
    "merge": _merge,
    "fuse": lambda sample: boxcull.fuse([sample.record]),
    "merge_tiles": lambda sample: boxcull.merge_tiles([sample.record] * 2, [[0, 0, 9, 9]] * 2),
    "evaluate": lambda _: objectives.warm_up(),
}
