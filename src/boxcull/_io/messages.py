"""Errors, warnings and notes about a file. The commands print each as one line."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

from boxcull._errors import InputError, Option, warn
from boxcull._records.headings.options import either

notes = logging.getLogger("boxcull")  # At level INFO: what was done, where nothing was lost.


@contextlib.contextmanager
def errors_from(path: object) -> Iterator[None]:
    """Names the file in each error that does not name one yet."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(
            f"it is not {error.encoding} text; save it as UTF-8, or pass ",
            *either(Option("encoding", "cp1252"), Option("encoding", "utf-16")),
            " or whichever it is in",
            source=str(path),
        ) from None
    except InputError as error:
        raise error.replace(source=error.source or str(path)) from None
    except ValueError as error:
        raise InputError(str(error), source=str(path)) from None


class InputWarning(UserWarning):
    """Its argument is an `InputError`, whose options a command spells as flags."""


def warn_of_input(*problem: str | Option, source: Path | None = None) -> None:
    warn(InputWarning(InputError(*problem, source=None if source is None else str(source))))
