"""Numba's disk cache, mended for a library that is installed, shared and upgraded.

- Numba numbers a function's variants in one index without a lock, so two processes can swap them.
  Here each variant has files of its own.
- It does not notice when a function in another source file changes. Here the files' names depend
  on all the kernels' source.
- It will not read a folder that it cannot write, which is how warmed-up images are deployed.
- Before loading, it spends half a second on readying its compiler and runtime. Kernels use neither.
"""

import contextlib
import hashlib
from pathlib import Path
from types import FunctionType
from typing import Any, ClassVar

import numba
from numba.core import caching
from numba.core.registry import cpu_target

# Read now, while the files are those that were imported.
_HERE = Path(__file__).parent
_SOURCES = [*sorted(_HERE.rglob("*.py")), _HERE.parent / "_formats.py", _HERE.parent / "_rules.py"]
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()


def cached_jit(function: Any, signature: object, **options: Any) -> Any:
    """A Numba dispatcher for `function`, to be compiled for this one signature."""
    machine = cpu_target.target_context.codegen().magic_tuple()
    identity = (signature, machine, numba.__version__, numba.config.BOUNDSCHECK, _DIGEST)
    twin = FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ += "_" + hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
    dispatcher = numba.njit(**options)(twin)
    with contextlib.suppress(RuntimeError):  # Not cached yet, and no folder is writable.
        dispatcher._cache = _Cache(twin)
    return dispatcher


def _if_filled(locator: Any) -> Any:
    class Filled(locator):
        """That folder, writable or not, if it already holds the function."""

        @classmethod
        def from_function(cls, function: Any, source: str) -> Any:
            found = cls(function, source)
            files = Path(found.get_cache_path()).glob(f"*{function.__qualname__}*.nbc")
            return found if any(files) else None

    return Filled


class _Folders(caching.CompileResultCacheImpl):
    _locator_classes: ClassVar[list[Any]] = [
        _if_filled(caching.UserProvidedCacheLocator),
        caching.UserProvidedCacheLocator,
        _if_filled(caching.InTreeCacheLocator),
        *caching.CompileResultCacheImpl._locator_classes,
    ]


class _Cache(caching.FunctionCache):
    _impl_class = _Folders

    def load_overload(self, signature: Any, context: Any) -> Any:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # A full disk is no reason to withhold the answer.
            super().save_overload(signature, data)
