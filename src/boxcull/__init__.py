"""Exact, fast IoU, NMS and Soft-NMS."""

from importlib import import_module
from typing import TYPE_CHECKING

from boxcull import _extras, _forks  # noqa: F401 (imported first to register its fork handler)

__all__ = [
    "Detections",
    "InputError",
    "Masks",
    "Poses",
    "Settings",
    "Truth",
    "accelerate",
    "convert",
    "draw",
    "evaluate",
    "explain",
    "from_detr",
    "from_scores",
    "from_yolo",
    "fuse",
    "iou",
    "load_settings",
    "matrix_nms",
    "merge",
    "merge_tiles",
    "nms",
    "read",
    "sliced",
    "soft_nms",
    "tile_grid",
    "tune",
    "use_soft_nms",
    "warm_up",
    "write",
]
__version__ = "0.3.0"

if TYPE_CHECKING:
    from boxcull._drawing.draw import draw
    from boxcull._errors import InputError
    from boxcull._evaluation.evaluation import evaluate
    from boxcull._evaluation.settings import Settings, load_settings
    from boxcull._evaluation.tuning import tune
    from boxcull._integrations.api import accelerate, use_soft_nms
    from boxcull._io.api import read, write
    from boxcull._ops.conversion import convert
    from boxcull._ops.explanation import explain
    from boxcull._ops.overlap import iou
    from boxcull._ops.suppression import matrix_nms, nms, soft_nms
    from boxcull._records.decoding.scores import from_detr, from_scores
    from boxcull._records.decoding.yolo import from_yolo
    from boxcull._records.detections import Detections
    from boxcull._records.fusion.box_fusion import fuse
    from boxcull._records.fusion.merging import merge
    from boxcull._records.tiles.slicing import sliced, tile_grid
    from boxcull._records.tiles.tile_merging import merge_tiles
    from boxcull._records.truth import Truth
    from boxcull._shapes.masks import Masks
    from boxcull._shapes.poses import Poses
    from boxcull._warm_up import warm_up
else:
    # Each name is loaded on first use, so that `import boxcull` does not load Numba.
    _HOMES = {
        "from_scores": "_records.decoding.scores",
        "from_detr": "_records.decoding.scores",
        "Poses": "_shapes.poses",
        "Settings": "_evaluation.settings",
        "load_settings": "_evaluation.settings",
        "use_soft_nms": "_integrations.api",
        "accelerate": "_integrations.api",
        "tile_grid": "_records.tiles.slicing",
        "sliced": "_records.tiles.slicing",
        "InputError": "_errors",
        "Masks": "_shapes.masks",
        "convert": "_ops.conversion",
        "explain": "_ops.explanation",
        "iou": "_ops.overlap",
        "matrix_nms": "_ops.suppression",
        "nms": "_ops.suppression",
        "soft_nms": "_ops.suppression",
        "draw": "_drawing.draw",
        "read": "_io.api",
        "write": "_io.api",
        "Detections": "_records.detections",
        "Truth": "_records.truth",
        "from_yolo": "_records.decoding.yolo",
        "fuse": "_records.fusion.box_fusion",
        "merge": "_records.fusion.merging",
        "merge_tiles": "_records.tiles.tile_merging",
        "evaluate": "_evaluation.evaluation",
        "tune": "_evaluation.tuning",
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
