"""Recognises other libraries' results, so that an error can name the converter for them."""

from collections.abc import Mapping

import numpy as np

# By the package and the name of the class.
_CONVERTERS = {
    ("supervision", "Detections"): "from_supervision",
    ("ultralytics", "Results"): "from_ultralytics",
    ("pandas", "DataFrame"): "from_frame",
    ("polars", "DataFrame"): "from_frame",
}
_PLAIN = {float, int, str, np.ndarray}  # What most lists hold, and so answered first.


def converter_for(value: object) -> str | None:
    """The method of `Detections` that reads `value`, which may be a list of images' results."""
    if isinstance(value, (list, tuple)) and value:
        converter = converter_for(value[0])
        return converter if converter in ("from_dict", "from_ultralytics") else None
    if type(value) in _PLAIN:
        return None
    if isinstance(value, Mapping):
        return "from_dict" if "boxes" in value or "masks" in value else None
    classes = ((cls.__module__.partition(".")[0], cls.__name__) for cls in type(value).__mro__)
    return next((_CONVERTERS[cls] for cls in classes if cls in _CONVERTERS), None)


def wrong_type(name: str, wanted: str, value: object) -> TypeError:
    """The error for an argument that is not `wanted`, such as "a Detections"."""
    kind, converter = type(value), converter_for(value)
    if converter is None:
        return TypeError(f"{name} must be {wanted}, not {kind.__name__}")
    package = kind.__module__.partition(".")[0]
    given = f"a {kind.__name__}" if package == "builtins" else f"a {package}.{kind.__name__}"
    advice = f"convert it with boxcull.Detections.{converter}"
    return TypeError(f"{name} must be {wanted}, not {given}; {advice}")
