"""Changes to other libraries, and the way back."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from typing import Any, Self

from boxcull._errors import InputError


class UnrecognisedError(Exception):
    """A library is not laid out as in the versions that we know."""


class Changes:
    """What `accelerate` or `use_soft_nms` did. As a context manager, it undoes that on leaving.

    Attributes
    ----------
    replaced : list of str
        The functions that now run on boxcull. Iterating gives these too.
    skipped : dict of str
        Each library that was left alone, and why.
    """

    def __init__(self) -> None:
        self.replaced: list[str] = []
        self.skipped: dict[str, str] = {}
        self._undoing = contextlib.ExitStack()

    def undo(self) -> None:
        """Put everything back. A second call does nothing."""
        self._undoing.close()

    def on_undo(self, step: Callable[..., Any], *arguments: Any) -> None:
        self._undoing.callback(step, *arguments)

    def set(self, owner: Any, name: str, value: Any) -> None:
        """If someone else then sets the attribute, their value stays after `undo`."""
        original = getattr(owner, name)
        setattr(owner, name, value)

        def restore() -> None:
            if getattr(owner, name) is value:
                setattr(owner, name, original)

        self.on_undo(restore)

    def with_fallback(self, name: str, ours: Callable[..., Any], original: Any) -> Any:
        """A function that calls `original` for whatever `ours` declines, by None or `InputError`.

        So odd input keeps the library's own answer or error. After `undo` it calls only `original`,
        which covers the copies that `from ... import` has made meanwhile.
        """
        if _parameters(ours) != _parameters(original):
            raise UnrecognisedError(f"{name} takes other arguments")
        is_active = [True]
        self.on_undo(is_active.clear)
        self.replaced.append(name)

        @functools.wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            try:
                result = ours(*args, **kwargs) if is_active else None
            except InputError:
                result = None
            return original(*args, **kwargs) if result is None else result

        # TorchScript compiles the original.
        replacement.__prepare_scriptable__ = lambda: original  # type: ignore[attr-defined]
        return replacement

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.undo()

    def __iter__(self) -> Iterator[str]:
        return iter(self.replaced)

    def __repr__(self) -> str:
        return f"Changes(replaced={self.replaced}, skipped={self.skipped})"


def _parameters(function: Callable[..., Any]) -> list[tuple[str, Any]]:
    """Names and defaults. An enum's default counts by its value, which needs no import to write."""
    parameters = inspect.signature(function).parameters.values()
    return [(each.name, getattr(each.default, "value", each.default)) for each in parameters]


class AfterImport:
    """An entry for `sys.meta_path` that makes a call once the program has imported a module."""

    def __init__(self, module: str, call: Callable[[], None]) -> None:
        self.module, self.call = module, call

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        if name != self.module:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _NotifyingLoader(spec, self)  # type: ignore[assignment]
        return spec

    def remove(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)


class _NotifyingLoader:
    def __init__(self, spec: ModuleSpec, hook: AfterImport) -> None:
        self.spec, self.hook = spec, hook
        self.loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        self.spec.loader = module.__loader__ = self.loader
        self.loader.exec_module(module)
        if self.hook in sys.meta_path:
            self.hook.remove()
            self.hook.call()
