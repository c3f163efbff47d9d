"""Results go to stdout and messages to stderr. Neither reads markup in a user's text."""

import contextlib
import json
import logging
import re
import shlex
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import typer
from rich.console import Console

from boxcull._errors import InputError, Option
from boxcull._io.messages import InputWarning, notes

results = Console(markup=False, highlight=False, emoji=False)
messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

WORKING = "Suppressing; the first run compiles, which takes a few seconds"
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_DATA = {"boxes", "scores", "labels", "image_ids", "detections", "masks", "keypoints", "truth"}


def shown(text: object) -> str:
    """With its control characters spelt out, so that the terminal obeys none of them."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(message: str) -> None:
    messages.print(shown(message))


def print_json(value: Any) -> None:
    sys.stdout.write(json.dumps(value, allow_nan=False) + "\n")


def as_flag(option: Option) -> str:
    """As it is typed in a command. Arguments that hold data, such as `boxes`, have no flag."""
    if option.name in _DATA or not option.name.isidentifier():
        return str(option)
    flag = f"--{option.name.replace('_', '-')}"
    if option.value is ... or option.value is True:
        return flag
    return f"{flag} {shlex.quote(str(option.value))}"


def _in_words(problem: object) -> str:
    problem = problem.args[0] if isinstance(problem, InputWarning) else problem
    if isinstance(problem, OSError) and problem.filename and problem.strerror:
        return f"{problem.filename}: {problem.strerror}"
    return problem.message(as_flag) if isinstance(problem, InputError) else str(problem)


class _Saying(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextlib.contextmanager
def errors_in_one_line() -> Iterator[None]:
    """And each warning and note in a line of its own."""
    handler, level = _Saying(), notes.level
    notes.addHandler(handler)
    notes.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(action="always", category=UserWarning):
            warnings.showwarning = lambda message, *_, **__: say(_in_words(message))
            yield
    except BrokenPipeError:  # Typer ends quietly, as `| head` expects.
        raise
    except (ValueError, TypeError, OSError, MemoryError, ImportError) as error:
        say(f"boxcull: {_in_words(error) or 'there is not enough memory'}")
        raise typer.Exit(1) from None
    finally:
        notes.removeHandler(handler)
        notes.setLevel(level)
