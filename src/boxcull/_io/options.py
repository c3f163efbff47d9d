"""What a user can say about a file, where the file does not say it."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """The keyword arguments of `read`, which describes them."""

    box_format: str | None = None
    box_columns: Any = None
    score_column: str | None = None
    label_column: str | None = None
    image_column: str | None = None
    header: Any = None
    skip_rows: int = 0
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    names: Any = None
    images: Any = None


def as_names(value: Any) -> list[str]:
    """Column names, given as a list or as one string with commas."""
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else list(value)
