"""`accelerate` and `use_soft_nms`, and the table of the libraries that they know."""

import functools
import re
import sys
from importlib import import_module
from typing import Any, NamedTuple

from boxcull._errors import warn
from boxcull._integrations.changes import AfterImport, Changes, UnrecognisedError


class _Library(NamedTuple):
    """Its file here has the same name, with `accelerate` and perhaps `use_soft_nms`."""

    module: str  # The one that must be imported before we can change anything.
    oldest: tuple[int, int]
    newest: tuple[int, int]
    has_models: bool = False


_LIBRARIES = {
    "torchvision": _Library("torchvision", (0, 26), (0, 29), has_models=True),
    "ultralytics": _Library("ultralytics.utils.nms", (8, 4), (8, 4), has_models=True),
    "supervision": _Library("supervision", (0, 34), (0, 34)),
    "sahi": _Library("sahi.postprocess.combine", (0, 12), (0, 12)),
}
_SOFT_OPTIONS = "decay", "sigma", "iou_threshold", "metric", "score_threshold", "max_detections"

# Calls of `accelerate` share one set of changes, which lasts until the last of them is undone.
_shared = Changes()
_holders: list[Changes] = []


def accelerate() -> Changes:
    """Make torchvision, Ultralytics, supervision and SAHI suppress with boxcull's kernels.

    They give the answers that they gave before, apart from the order of equal scores. Nothing is
    imported: a library is changed now if the program has imported it, or else when it does. One of
    a version that boxcull does not know is left alone, with a warning. Tensors on a GPU keep the
    library's own kernels.

    Returns
    -------
    Changes
        With `replaced`, `skipped` and `undo()`. It is also a context manager.

    Examples
    --------
    >>> import torchvision
    >>> with accelerate() as changes:
    ...     "torchvision.ops.batched_nms" in changes.replaced
    True
    """
    if not _holders:
        _shared.replaced, _shared.skipped = [], {}
        for name, library in _LIBRARIES.items():
            if sys.modules.get(library.module) is not None:
                _accelerate(name)
            else:
                hook = AfterImport(library.module, functools.partial(_accelerate, name))
                sys.meta_path.insert(0, hook)
                _shared.on_undo(hook.remove)
    holder = Changes()
    holder.replaced, holder.skipped = _shared.replaced, _shared.skipped
    _holders.append(holder)
    holder.on_undo(_release, holder)
    return holder


def _release(holder: Changes) -> None:
    _holders.remove(holder)
    if not _holders:
        _shared.undo()


def _accelerate(name: str) -> None:
    """All of a library's changes, or none."""
    changes, library = Changes(), _LIBRARIES[name]
    version = str(getattr(sys.modules[name], "__version__", "of unknown version"))
    try:
        if not library.oldest <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= library.newest:
            known = dict.fromkeys("{}.{}".format(*end) for end in (library.oldest, library.newest))
            raise UnrecognisedError(f"boxcull knows only {' to '.join(known)}")
        _integration(name).accelerate(sys.modules[library.module], changes)
    except (UnrecognisedError, AttributeError) as error:
        changes.undo()
        _shared.skipped[name] = reason = f"{name} {version} is left as it is: {error}"
        warn(reason)
    else:
        _shared.replaced += changes.replaced
        _shared.on_undo(changes.undo)


def use_soft_nms(model: Any, **options: Any) -> Changes:
    """Make one detector end in Soft-NMS, with no retraining. Other models are not affected.

    The decayed scores come out, and masks and keypoints stay with their boxes.

    Parameters
    ----------
    model
        torchvision's Faster, Mask or Keypoint R-CNN, RetinaNet, FCOS or SSD; or an Ultralytics
        `YOLO`, whose `predict` and `val` then use it.
    **options
        `decay`, `sigma`, `iou_threshold` and `metric`, as in `soft_nms`. `score_threshold` and
        `max_detections` are by default the model's own.

    Returns
    -------
    Changes
        With `undo()`. It is also a context manager. The latest call on a model counts.

    Examples
    --------
    >>> from torchvision.models.detection import ssdlite320_mobilenet_v3_large
    >>> model = ssdlite320_mobilenet_v3_large(weights_backbone=None)
    >>> use_soft_nms(model, sigma=0.5).replaced
    ['SSD.postprocess_detections']
    """
    from boxcull._ops.nms_settings import warn_of_unused

    if unknown := [name for name in options if name not in _SOFT_OPTIONS]:
        raise TypeError(f"use_soft_nms takes {', '.join(_SOFT_OPTIONS)}; not {unknown[0]}")
    decay = options.get("decay", "gaussian")
    warn_of_unused(decay, options.get("sigma"), options.get("iou_threshold"))
    options.pop("sigma" if decay == "linear" else "iou_threshold", None)

    packages = {cls.__module__.partition(".")[0] for cls in type(model).__mro__}
    changes = Changes()
    for name, library in _LIBRARIES.items():
        if library.has_models and name in packages:
            _integration(name).use_soft_nms(model, options, changes)
    if not changes.replaced:
        raise TypeError(
            "model must be one of torchvision's detectors or an Ultralytics YOLO that finds "
            f"objects, not this {type(model).__name__}; if it wraps one, pass that, or else "
            "call soft_nms in place of its own NMS"
        )
    return changes


def _integration(name: str) -> Any:
    return import_module(f"boxcull._integrations.{name}")
