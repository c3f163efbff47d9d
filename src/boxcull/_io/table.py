"""A file's rows: every cell as it was, beside the numbers that the cells mean."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from boxcull._inputs.arrays import Array
from boxcull._inputs.bad_rows import raise_for_scores
from boxcull._io.cells import ABSENT, Ids, Place, as_frame, as_ids, as_numbers, as_series, typed
from boxcull._io.column_mapping import Roles
from boxcull._ops.conversion import convert
from boxcull._records.truth import Listing
from boxcull._shapes import FORMATS

_CHECKED_AT_ONCE = 1 << 16  # So that checking takes no fresh memory.
_KEY = r"""["']?\w+["']?\s*:"""  # Ultralytics writes a box as {"x1": ..., "y1": ...}.


class Catalogue(NamedTuple):
    """What a file lists apart from its rows, as `Truth` holds it."""

    images: Listing | None = None
    categories: Listing | None = None
    about: Mapping[str, Any] | None = None  # Not None only for a whole COCO document.


@dataclasses.dataclass(frozen=True)
class Table:
    cells: pl.DataFrame
    roles: Roles
    place: Place
    boxes: Array
    scores: Array | None
    labels: Ids | None
    image_ids: Ids | None
    from_text: bool = False  # The file gave its cells no types.
    decimal: str | None = None  # That text's decimal mark, if it was not simply a point.
    was_fractions: bool = False  # The file had fractions, and we have made them pixels.
    style: object = None  # What the writer of the same format needs, to make the file look alike.
    catalogue: Catalogue = dataclasses.field(default_factory=Catalogue)

    @classmethod
    def parse(
        cls,
        cells: pl.DataFrame,
        roles: Roles,
        place: Place,
        *,
        decimal: str | None = None,
        from_text: bool = False,
        **others: Any,
    ) -> "Table":
        """Raises for the first cell or box that is bad."""
        sides = _sides(cells, roles, place)
        numbers = pl.DataFrame([as_numbers(side, place, decimal) for side in sides])
        boxes = numbers.to_numpy(order="c", writable=True)
        _check_boxes(boxes, roles.box_format, place)
        scores = None
        if roles.score is not None:
            scores = as_numbers(cells[roles.score], place, decimal).to_numpy()
            if not np.isfinite(scores).all():
                raise_for_scores(scores, name=_of_score(place), negative_is_bad=False)
        labels, image_ids = (
            None
            if name is None
            else as_ids(cells[name], place, from_text=from_text, decimal=decimal)
            for name in (roles.label, roles.image)
        )
        parsed = boxes, scores, labels, image_ids
        return cls(cells, roles, place, *parsed, from_text, decimal, **others)

    def __len__(self) -> int:
        return len(self.boxes)

    def scored(self, *, weighing: bool) -> "Table":
        """Refuses rows without scores; if `weighing`, negative ones too."""
        if self.scores is None:
            if len(self):
                raise ValueError("no column holds a score; pass score_column='NAME' to name one")
            return self.with_scores(np.empty(0))
        if weighing and self.scores.min(initial=0) < 0:
            raise_for_scores(self.scores, name=_of_score(self.place), negative_is_bad=True)
        return self

    def other_columns(self) -> list[pl.Series]:
        known = {*self.roles.box, self.roles.score, self.roles.label, self.roles.image}
        return [column for column in self.cells.iter_columns() if column.name not in known]

    def groups(self) -> dict[str, Any]:
        """The arguments that tell a call on arrays what the rows are."""
        return {
            "labels": self.labels and self.labels.codes,
            "image_ids": self.image_ids and self.image_ids.codes,
            "box_format": self.roles.box_format,
        }

    def take(self, rows: Array) -> "Table":
        place = self.place
        return dataclasses.replace(
            self,
            cells=self.cells[rows],
            place=lambda row: place(int(rows[row])),
            boxes=self.boxes.take(rows, axis=0),
            scores=None if self.scores is None else self.scores[rows],
            labels=self.labels and self.labels.take(rows),
            image_ids=self.image_ids and self.image_ids.take(rows),
        )

    def with_scores(self, scores: Any) -> "Table":
        cells = self.cells
        if self.roles.score is not None:
            cells = cells.with_columns(pl.Series(self.roles.score, scores))
        return dataclasses.replace(self, cells=cells, scores=scores)

    def with_boxes(self, boxes: Array) -> "Table":
        names = self.roles.box
        if len(names) == 1:
            columns = [pl.Series(names[0], boxes).arr.to_list()]
        else:
            columns = [pl.Series(name, side) for name, side in zip(names, boxes.T, strict=True)]
        return dataclasses.replace(self, cells=self.cells.with_columns(columns), boxes=boxes)

    def axis_aligned_boxes(self, box_format: str, holder: str) -> Array:
        if not FORMATS[self.roles.box_format].is_axis_aligned:
            raise ValueError(f"{holder} is for axis-aligned boxes, not {self.roles.box_format!r}")
        boxes: Array = convert(self.boxes.astype(np.float64), self.roles.box_format, box_format)
        return boxes

    def typed_cells(self) -> pl.DataFrame:
        """The cells, for a format that tells numbers from text."""
        if not self.from_text:
            return self.cells
        known = self.with_boxes(self.boxes)
        known = known if self.scores is None else known.with_scores(self.scores)
        ids = {self.roles.label: self.labels, self.roles.image: self.image_ids}
        return as_frame(
            as_series(column.name, some.values())
            if (some := ids.get(column.name))
            else typed(column, self.decimal)
            for column in known.cells.iter_columns()
        )


@contextlib.contextmanager
def naming(path: object) -> Iterator[None]:
    """Puts the file's name before what is wrong with it."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path}: it is not {error.encoding} text; save it as UTF-8, or pass "
            "encoding='cp1252', encoding='utf-16' or whichever it is in"
        ) from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def as_json_text(column: pl.Series) -> pl.Series:
    """For a format that cannot hold the column's values as they are."""
    texts = (
        None if v is None or v is ABSENT else to_json(v) if isinstance(v, list | dict) else str(v)
        for v in column.to_list()
    )
    return pl.Series(column.name, texts, pl.String)


def to_json(value: Any) -> str:
    def plain(other: Any) -> Any:
        return other.tolist() if hasattr(other, "tolist") else str(other)

    return json.dumps(value, separators=(",", ":"), default=plain)


def _sides(cells: pl.DataFrame, roles: Roles, place: Place) -> list[pl.Series]:
    if len(roles.box) > 1:
        return [cells[name] for name in roles.box]
    lists, count = cells[roles.box[0]], FORMATS[roles.box_format].columns
    if isinstance(lists.dtype, pl.Array):
        lists = lists.arr.to_list()
    elif not isinstance(lists.dtype, pl.List):
        lists = as_json_text(lists).str.replace_all(_KEY, "").str.extract_all(r"[^\s,\[\](){}]+")
    if (is_odd := lists.list.len().fill_null(0) != count).any():
        raise ValueError(f"{place(is_odd.arg_true()[0])} has no {lists.name} of {count} numbers")
    return [lists.list.get(side).alias(f"{lists.name}[{side}]") for side in range(count)]


def _check_boxes(boxes: Array, box_format: str, place: Place) -> None:
    try:
        for start in range(0, len(boxes), _CHECKED_AT_ONCE):
            convert(boxes[start : start + _CHECKED_AT_ONCE], box_format, box_format)
    except ValueError:
        FORMATS[box_format].checked_bounds(place, boxes)
        raise


def _of_score(place: Place) -> Place:
    return lambda row: f"{place(row)} has a score that"
