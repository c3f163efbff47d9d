"""The apostrophe that stops a spreadsheet from running a cell as a formula.

Text that already looks guarded is guarded again, so that it too reads back unchanged.
"""

import polars as pl

_FORMULA = r"^'*(\s*[=+\-@]|[\t\r])(?s:.)"
_NUMBER = r"(?i)^\s*[+-]([\d.,]+(e[+-]?\d+)?%?|inf)\s*$"


def guarded(text: pl.Series) -> pl.Series:
    is_formula = _is_formula(text)
    return ("'" + text).zip_with(is_formula, text).alias(text.name) if is_formula.any() else text


def unguarded(text: pl.Series) -> pl.Series:
    has_apostrophe = text.str.starts_with("'").fill_null(False)
    if not has_apostrophe.any():
        return text
    rest = text.str.slice(1)
    return rest.zip_with(has_apostrophe & _is_formula(rest), text)


def _is_formula(text: pl.Series) -> pl.Series:
    text = text.alias("")  # Polars would take a name like ^a$ for a pattern.
    return (text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)).fill_null(False)
