"""The threads of Polars and hotcoco do not survive a fork, so a child would wait on them for ever.

A child that inherited one of them hands such work to a new interpreter.
"""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_PF_FORKNOEXEC = 0x40
_inherited: set[str] = set()


def _note_inherited() -> None:
    _inherited.update(name for name in ("polars", "hotcoco") if name in sys.modules)


def _is_forked() -> bool:
    """Whether this process is a fork that has run no other program. Only Linux says."""
    try:
        with open("/proc/self/stat", "rb") as status:  # noqa: PTH123 (pathlib is slow to import)
            return bool(int(status.read().rpartition(b")")[2].split()[6]) & _PF_FORKNOEXEC)
    except OSError:
        return False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_inherited)
if _is_forked():  # It happened before boxcull was imported.
    _note_inherited()


def safe_after_fork(
    library: str,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
            if library in _inherited:
                return _elsewhere(functools.partial(run, *args, **kwargs))
            return function(*args, **kwargs)

        return run

    return decorate


def _elsewhere(call: Callable[[], Any]) -> Any:
    import pickle
    import subprocess

    answer = subprocess.check_output(
        [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"],
        input=pickle.dumps(call),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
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
