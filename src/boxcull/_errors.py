"""Errors and warnings. An error's parts are fields, so that no caller has to parse its text."""

import copy
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple


class Option(NamedTuple):
    """An option that a message names, and the value that it suggests, if any."""

    name: str
    value: Any = ...

    def __str__(self) -> str:
        return self.name if self.value is ... else f"{self.name}={self.value!r}"


class InputError(ValueError):
    """An argument or a file that boxcull cannot use.

    Attributes
    ----------
    argument : str or None
        The argument at fault.
    row : int or None
        Its first bad row.
    source : str or None
        The file that it came from.
    problem : str
        What is wrong, and the likely fix.
    options : list of (name, value)
        The options that `problem` suggests.

    Examples
    --------
    >>> from boxcull import nms
    >>> try:
    ...     nms([[0, 0, 4, 4], [9, 9, 2, 2]], [0.9, 0.8])
    ... except InputError as error:
    ...     error.argument, error.row
    ('boxes', 1)
    """

    __module__ = "boxcull"  # As tracebacks should name it.

    def __init__(
        self,
        *problem: str | Option,
        argument: str | None = None,
        row: int | None = None,
        source: str | None = None,
    ) -> None:
        super().__init__(*problem)
        self.argument, self.row, self.source = argument, row, source

    @property
    def problem(self) -> str:
        return "".join(map(str, self.args))

    @property
    def options(self) -> list[Option]:
        return [part for part in self.args if isinstance(part, Option)]

    def replace(self, **fields: Any) -> "InputError":
        """A copy with another `argument`, `row` or `source`."""
        changed = copy.copy(self)
        vars(changed).update(fields)
        return changed

    def message(self, spell: Callable[[Option], str] = str) -> str:
        """The whole text. The command line passes a `spell` that writes options as flags."""
        subject = [] if self.argument is None else [spell(Option(self.argument))]
        if self.row is not None:
            subject.append(f"row {self.row}")
        problem = "".join(spell(part) if isinstance(part, Option) else part for part in self.args)
        text = f"{': '.join(subject)} {problem}" if subject else problem
        return text if self.source is None else f"{self.source}: {text}"

    def __str__(self) -> str:
        return self.message()


def warn(warning: str | Warning) -> None:
    """Warn at the user's line, however deep in boxcull the call is."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "boxcull":
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)
