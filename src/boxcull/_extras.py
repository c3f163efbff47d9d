"""The one line that says which extra to install."""

from importlib import import_module
from typing import Any

# Each package that a base install lacks, and the extra that brings it.
_EXTRAS = dict.fromkeys(("hotcoco", "matplotlib", "PIL", "polars", "rich", "typer"), "cli")
_EXTRAS |= dict.fromkeys(("dask", "distributed", "pandas", "pyarrow"), "dask")
_EXTRAS |= {"pyproj": "geo", "shapely": "geo", "contourpy": "cli", "yaml": "cli"}


def advice(user: str, error: ModuleNotFoundError) -> str:
    """What to tell the caller of `user`. Raises `error` if no extra would cure it."""
    package = (error.name or "").partition(".")[0]
    if package not in _EXTRAS:
        raise error
    return f"{user} needs {package}; install boxcull's {_EXTRAS[package]!r} extra"


def require(package: str, user: str) -> Any:
    """Imports a package of an extra, for `user`."""
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        raise ImportError(advice(user, error)) from None
