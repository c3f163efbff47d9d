"""The former name of `draw.py`."""

from boxcull._cli.draw import draw

__all__ = ["draw"]
