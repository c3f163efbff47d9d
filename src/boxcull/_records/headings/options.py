"""What a user can say about a table's columns, and how messages offer it."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

from boxcull._errors import Option


@dataclasses.dataclass(frozen=True)
class ColumnOptions:
    """Keyword arguments of `read`, which describes them."""

    box_format: str | None = None
    box_columns: Any = None
    score_column: str | None = None
    label_column: str | None = None
    image_column: Any = None

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)


def as_names(value: Any) -> list[str]:
    """Column names, given as a list or as one string with commas."""
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else list(value)


def either(*options: Option) -> list[str | Option]:
    """The parts of a message that offer a choice."""
    return [part for option in options for part in (" or ", option)][1:]


def box_options(columns: Any = ..., box_format: Any = ...) -> list[str | Option]:
    """The parts of a message that offer the two options that go together."""
    return [Option("box_columns", columns), " and ", Option("box_format", box_format)]


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:12]) + ", ..." * (len(names) > 12)
