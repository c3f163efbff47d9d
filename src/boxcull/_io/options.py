"""What a user can say about a file, where the file does not say it."""

import dataclasses
from typing import Any

from boxcull._errors import InputError
from boxcull._records.headings.options import ColumnOptions


@dataclasses.dataclass(frozen=True)
class ReadOptions(ColumnOptions):
    """The keyword arguments of `read`, which describes them."""

    header: Any = None
    skip_rows: int = 0
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    names: Any = None
    images: Any = None
    file_format: str | None = None
    iou_type: str | None = None
    first_class: int | None = None
    keypoint_shape: Any = None
    sigmas: Any = None
    split: str | None = None
    decodes_all: bool = True  # Without an `iou_type`, masks and keypoints too. Commands need none.

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        return {
            name: value
            for name, value in vars(self).items()
            if not (isinstance(value, str | int | None) and value == getattr(ReadOptions, name))
        }


def as_number_list(name: str, text: str) -> list[float]:
    try:
        return [float(number) for number in text.split(",")]
    except ValueError:
        problem = f"must be numbers with commas between them, not {text!r}"
        raise InputError(problem, argument=name) from None
