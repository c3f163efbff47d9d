"""Finds and describes the first bad row, once a kernel has reported that there is one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from boxcull._errors import InputError
from boxcull._inputs.arrays import Array

NOT_FINITE = "is not finite; drop such rows first"

Problems = dict[str, Any]  # Each problem, and a mask of the rows that have it.
Name = str | Callable[[int], str]  # An argument's name, or what a file calls each row.


def raise_for_scores(scores: Array, *, name: Name, negative_is_bad: bool) -> None:
    problems = {NOT_FINITE: ~np.isfinite(scores)}
    if negative_is_bad:
        negative = "is negative, which cannot be decayed or used as a weight; are these logits?"
        problems[negative] = scores < 0
    raise_first_problem(name, scores, problems)


def raise_first_problem(name: Name, values: Array, problems: Problems, among: Any = True) -> None:
    bad = np.logical_or.reduce(list(problems.values())) & among
    if bad.any():
        row = int(bad.argmax())
        problem = next(text for text, rows in problems.items() if rows[row])
        problem += f" ({', '.join(map(str, values[row].flat))})"
        if isinstance(name, str):
            raise InputError(problem, argument=name, row=row)
        raise InputError(f"{name(row)} {problem}")
