"""How headings are compared, and the little that is asked of the values under them."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from boxcull._errors import InputError
from boxcull._records.headings.options import listed


class ColumnValues(NamedTuple):
    """A view of a table's values that any frame library can give."""

    head: Callable[[str], Sequence[Any]]  # A column's first values.
    count_distinct: Callable[[Sequence[str]], int]  # Among the rows of those columns.

    @classmethod
    def of(cls, values: Callable[[str], Any]) -> "ColumnValues":
        """From a function that gives a column, or the same rows of each, as a NumPy array."""

        def count_distinct(names: Sequence[str]) -> int:
            return len(set(zip(*(map(repr, values(name).tolist()) for name in names), strict=True)))

        return cls(lambda name: values(name)[:HEAD].tolist(), count_distinct)

    def splits(self, name: str, groups: Sequence[str]) -> bool:
        """Whether the column differs between rows that agree in all of `groups`."""
        before = self.count_distinct(groups) if groups else 1
        return self.count_distinct([*groups, name]) > before


HEAD = 2000
NO_ROWS = ColumnValues(lambda name: (), lambda names: 0)


def key_of(name: str) -> str:
    """In lower case, and without spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def words_of(name: str) -> set[str]:
    """Of snake_case, camelCase or plain English."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def existing(headings: Sequence[str], wanted: str) -> str:
    """The heading that a user means."""
    if wanted in headings:
        return wanted
    for name in headings:
        if key_of(name) == key_of(wanted):
            return name
    raise InputError(f"there is no column {wanted!r} among {listed(headings)}")
