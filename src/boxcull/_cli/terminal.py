"""Results go to stdout and messages to stderr. Neither reads markup in a user's text."""

import ast
import contextlib
import dataclasses
import json
import re
import shlex
import sys
from collections.abc import Iterator
from typing import Any

import typer
from rich.console import Console

from boxcull._io.options import ReadOptions

results = Console(markup=False, highlight=False, emoji=False)
messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_READING = "|".join(field.name for field in dataclasses.fields(ReadOptions))
_ADVICE = re.compile(rf"""\b({_READING})=(\d+|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_OPTION = re.compile(
    r"^(\w+_threshold|max_detections|sigma|decay|metric|method|weights|score_rule|objective|"
    rf"{_READING})(?= must | is )"
)


def shown(text: object) -> str:
    """With its control characters spelt out, so that the terminal obeys none of them."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(message: str) -> None:
    messages.print(shown(message))


def print_json(value: Any) -> None:
    sys.stdout.write(json.dumps(value, allow_nan=False) + "\n")


def as_flags(message: str, prefix: str = "") -> str:
    """The library's advice, such as `skip_rows=2`, as it is typed in a command."""

    def flag(name: str) -> str:
        return f"--{prefix}{name}".replace("_", "-")

    def advice(match: re.Match[str]) -> str:
        try:
            return f"{flag(match[1])} {shlex.quote(str(ast.literal_eval(match[2])))}"
        except SyntaxError:  # A user's text, which only looks like advice.
            return match[0]

    return _OPTION.sub(lambda match: flag(match[1]), _ADVICE.sub(advice, message))


@contextlib.contextmanager
def errors_in_one_line() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # Typer ends quietly, as `| head` expects.
        raise
    except (ValueError, TypeError, OSError, MemoryError, ImportError) as error:
        message = as_flags(str(error) or "there is not enough memory")
        if isinstance(error, OSError) and error.filename and error.strerror:
            message = f"{error.filename}: {error.strerror}"
        say(f"boxcull: {message}")
        raise typer.Exit(1) from None
