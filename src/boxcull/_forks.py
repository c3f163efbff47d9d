"""The threads of Polars and hotcoco do not survive a fork, so a child would wait on them for ever.

A child that inherited one of them hands such work to a new interpreter.
"""

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_THREADED = "polars", "hotcoco"
_PF_FORKNOEXEC = 0x40  # The kernel's flag for a fork that has run no other program.
_inherited: set[str] = set()


def _note_inherited() -> None:
    _inherited.update(name for name in _THREADED if name in sys.modules)


def _note_earlier_fork() -> None:
    """For a fork from before boxcull was imported, which only Linux can tell of.

    A library that was loaded after the fork has threads here, and Polars names them after itself.
    """
    from pathlib import Path

    with contextlib.suppress(OSError):
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        if flags & _PF_FORKNOEXEC:
            _note_inherited()
            for thread in Path("/proc/self/task").glob("*/comm"):
                _inherited.discard(thread.read_text().partition("-")[0])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_inherited)
if any(name in sys.modules for name in _THREADED):
    _note_earlier_fork()


def safe_after_fork(
    library: str,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
            if library in _inherited:
                return in_new_interpreter(functools.partial(run, *args, **kwargs))
            return function(*args, **kwargs)

        return run

    return decorate


def in_new_interpreter(call: Callable[[], Any], **environment: str) -> Any:
    """The result of a call that can be pickled, with these further environment variables."""
    import pickle
    import subprocess

    answer = subprocess.check_output(
        [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"],
        input=pickle.dumps(call),
        env=os.environ | environment | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    result, error = pickle.loads(answer)
    if error is not None:
        raise error
    return result


def _serve() -> None:
    import pickle

    answer: tuple[Any, Exception | None]
    try:
        answer = pickle.load(sys.stdin.buffer)(), None
    except Exception as error:
        answer = None, error
    pickle.dump(answer, sys.stdout.buffer)
