"""`nms` and `soft_nms` on a Dask DataFrame, with the results that one machine would give."""

from boxcull import _extras

try:
    from boxcull.distributed._api import nms, soft_nms
    from boxcull.distributed._frames import Stage
except ModuleNotFoundError as error:
    raise ImportError(_extras.advice(__name__, error)) from None

__all__ = ["Stage", "nms", "soft_nms"]
