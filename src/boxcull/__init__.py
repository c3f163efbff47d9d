"""Exact, fast IoU, NMS and Soft-NMS."""

from importlib import import_module
from typing import TYPE_CHECKING

from boxcull import _extras, _forks  # noqa: F401 (it must see every fork)

__all__ = [
    "Detections",
    "Truth",
    "convert",
    "draw",
    "evaluate",
    "explain",
    "from_yolo",
    "fuse",
    "iou",
    "matrix_nms",
    "merge",
    "merge_tiles",
    "nms",
    "read",
    "soft_nms",
    "tune",
    "warm_up",
    "write",
]
__version__ = "0.2.0"

if TYPE_CHECKING:
    from boxcull._calls.conversion import convert
    from boxcull._calls.explanation import explain
    from boxcull._calls.overlap import iou
    from boxcull._calls.suppression import matrix_nms, nms, soft_nms
    from boxcull._drawing.picture import draw
    from boxcull._files.paths import read, write
    from boxcull._records.detections import Detections
    from boxcull._records.fusion import fuse
    from boxcull._records.merging import merge
    from boxcull._records.tiles import merge_tiles
    from boxcull._records.truth import Truth
    from boxcull._records.yolo import from_yolo
    from boxcull._reports.evaluation import evaluate
    from boxcull._reports.tuning import tune
    from boxcull._warm_up import warm_up
else:
    # Each name is loaded on first use, so that `import boxcull` does not load Numba.
    _HOMES = {
        "convert": "_calls.conversion",
        "explain": "_calls.explanation",
        "iou": "_calls.overlap",
        "matrix_nms": "_calls.suppression",
        "nms": "_calls.suppression",
        "soft_nms": "_calls.suppression",
        "draw": "_drawing.picture",
        "read": "_files.paths",
        "write": "_files.paths",
        "Detections": "_records.detections",
        "Truth": "_records.truth",
        "from_yolo": "_records.yolo",
        "fuse": "_records.fusion",
        "merge": "_records.merging",
        "merge_tiles": "_records.tiles",
        "evaluate": "_reports.evaluation",
        "tune": "_reports.tuning",
        "warm_up": "_warm_up",
    }

    def __getattr__(name):
        if name == "distributed":
            return import_module("boxcull.distributed")
        if name not in _HOMES:
            raise AttributeError(f"module 'boxcull' has no attribute {name!r}")
        try:
            home = import_module(f"boxcull.{_HOMES[name]}")
        except ModuleNotFoundError as error:
            return _unavailable(_extras.advice(f"boxcull.{name}", error))
        value = globals()[name] = getattr(home, name)
        return value

    def _unavailable(message):
        """Raises only when called, so that `help` and `import *` work without the extras."""

        def refuse(*args, **kwargs):
            raise ImportError(message)

        return refuse

    def __dir__():
        return sorted({*globals(), *__all__})
