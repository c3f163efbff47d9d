"""A former name, until `draw` has moved to `images.py`."""

from boxcull._io.images import SCALABLE

__all__ = ["SCALABLE"]
