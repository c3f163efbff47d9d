"""A file's rows: every cell as it was, beside the numbers that the cells mean."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from boxcull._errors import InputError, Option
from boxcull._inputs.arrays import Array
from boxcull._inputs.bad_rows import raise_for_scores
from boxcull._inputs.names import NameDict
from boxcull._io import box_cells
from boxcull._io.cells import (
    Ids,
    Place,
    as_frame,
    as_ids,
    as_numbers,
    as_series,
    numbers_or_nulls,
    refuse_first,
    sample_of,
    typed,
)
from boxcull._io.options import ReadOptions
from boxcull._records.headings.doubtful_columns import check_rows_are_apart
from boxcull._records.headings.mapping import ColumnMap, find_columns
from boxcull._records.lookup import UNLISTED, Listing, joined_id, positions_of
from boxcull._shapes import FORMATS
from boxcull._shapes.poses import Poses

_NO_NUMBER = "|nan|na|n/a|none|null|-"  # How programs write a blank.
_ZEROS = r"(?:[.,]0*)?(?:[eE][-+]?0+)?"  # What may follow a whole number and leave it the same.


class Listings(NamedTuple):
    """What a file lists apart from its rows, as `Truth` holds it."""

    images: NameDict | None = None
    categories: NameDict | None = None
    about: Mapping[str, Any] | None = None  # Not None only for a whole COCO document.

    def sections(self) -> list[str]:
        """What a COCO document holds that the ids in its rows do not."""
        lists = {"images": self.images, "categories": self.categories}
        filled = [name for name, listing in lists.items() if listing and any(listing.values())]
        return [] if self.about is None else [*filter(self.about.get, self.about), *filled]


@dataclasses.dataclass(frozen=True)
class Table:
    cells: pl.DataFrame
    columns: ColumnMap
    place: Place
    boxes: Any  # An array, or for polygons what their format reads.
    scores: Array | None
    labels: Ids | None
    image_ids: Ids | None
    masks: Any = None
    keypoints: Array | None = None
    sigmas: Array | None = None
    from_text: bool = False  # The file gave its cells no types.
    decimal: str | None = None  # That text's decimal mark, if it was not simply a point.
    was_normalized: bool = False  # The file's boxes were normalized, and are now in pixels.
    ids_are_stems: bool = False  # The images are named by the files that held their rows.
    style: object = None  # What the writer of the same format needs, to make the file look alike.
    listings: Listings = dataclasses.field(default_factory=Listings)
    metadata: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Parquet's.
    empty_rows: pl.DataFrame | None = None  # Rows that only say that an image has no objects.

    @classmethod
    def parse(
        cls,
        cells: pl.DataFrame,
        columns: ColumnMap,
        place: Place,
        *,
        boxes: Any = None,
        decimal: str | None = None,
        from_text: bool = False,
        **others: Any,
    ) -> "Table":
        """Raises for the first cell or box that is bad. `boxes` are shapes that are ready."""
        if boxes is None:
            boxes = box_cells.read(cells, columns, place, decimal)
        scores = None
        if columns.score is not None and _is_all_blank(cells[columns.score]):
            columns = columns._replace(score=None)
        elif columns.score is not None:
            scores = as_numbers(cells[columns.score], place, decimal).to_numpy()
            if not np.isfinite(scores).all():
                raise_for_scores(scores, name=_of_score(place), negative_is_bad=False)
        text: dict[str, Any] = {"from_text": from_text, "decimal": decimal}
        labels = None if columns.label is None else as_ids(cells[columns.label], place, **text)
        image_ids = _image_ids(cells, columns, place, **text)
        return cls(cells, columns, place, boxes, scores, labels, image_ids, **text, **others)

    @classmethod
    def parse_rows(
        cls, cells: pl.DataFrame, columns: ColumnMap, place: Place, **others: Any
    ) -> "Table":
        """As `parse`, where a box of blanks, zeros or -1s says that its image has no objects."""
        is_empty = _marks_empty_image(cells, columns, others.get("decimal"))
        if is_empty is None:
            return cls.parse(cells, columns, place, **others)
        _check_names_an_image(cells, columns, is_empty, place)
        rows = (~is_empty).arg_true()
        table = cls.parse(cells[rows], columns, lambda row: place(rows[row]), **others)
        table = table.replace(empty_rows=cells.filter(is_empty))
        every = _image_ids(cells, columns, place, from_text=table.from_text, decimal=table.decimal)
        if every is None:
            return table
        images = {**{key: {} for key in every.values().tolist()}, **table.images}
        return table.replace(image_ids=every.take(rows.to_numpy())).with_listings(images=images)

    def __len__(self) -> int:
        return len(self.boxes)

    @property
    def images(self) -> Listing:
        return self.listings.images or {}

    def image_of_rows(self) -> list[Any]:
        return [None] * len(self) if self.image_ids is None else self.image_ids.values().tolist()

    def replace(self, **fields: Any) -> "Table":
        return dataclasses.replace(self, **fields)

    def with_listings(self, **listings: Any) -> "Table":
        given: dict[str, Any] = {k: v if v is None else NameDict(v) for k, v in listings.items()}
        return self.replace(listings=self.listings._replace(**given))

    def scored(self, *, as_weights: bool) -> "Table":
        """Refuses rows without scores; and if they will serve as weights, negative ones too."""
        if self.scores is None:
            if len(self):
                raise InputError(
                    "no column holds a score; pass ", Option("score_column", "NAME"), " to name one"
                )
            return self.with_scores(np.empty(0))
        if as_weights and self.scores.min(initial=0) < 0:
            raise_for_scores(self.scores, name=_of_score(self.place), negative_is_bad=True)
        return self

    def check_rows_are_apart(self) -> None:
        """For a use that cannot be tried under both readings of a doubtful column."""
        check_rows_are_apart(self.columns, sample_of(self.cells), self.boxes)

    def split_by(self, name: str) -> "Table":
        """As if that column were part of each image's id."""
        columns = self.columns._replace(image=(name, *self.columns.image))
        text: dict[str, Any] = {"from_text": self.from_text, "decimal": self.decimal}
        return self.replace(image_ids=_image_ids(self.cells, columns, self.place, **text))

    def other_columns(self) -> list[pl.Series]:
        box, _, score, label, image, *_ = self.columns
        known = {*box, score, label, *(image if len(image) == 1 else ())}
        return [column for column in self.cells.iter_columns() if column.name not in known]

    def parsed(self, name: str) -> list[Any]:
        """A column of lists or mappings, which CSV holds as text. Empty if there is none."""
        cells = self.cells[name].to_list() if name in self.cells else []
        return list(map(box_cells.from_json, cells))

    def empty_images(self) -> list[Any]:
        """Those that are listed, and have no rows."""
        if not self.images or self.image_ids is None:
            return []
        used = self.image_ids._replace(codes=np.unique(self.image_ids.codes)).values().tolist()
        positions = positions_of(self.images, used)
        return list(itertools.compress(self.images, positions == UNLISTED))

    def shapes(self) -> dict[str, Any]:
        """The fields of a record that hold shapes."""
        fields = {"boxes": self.boxes, "masks": self.masks, "keypoints": self.keypoints}
        if self.sigmas is not None and self.keypoints is not None:
            fields["keypoints"] = Poses(self.keypoints, sigmas=self.sigmas)
        if self.sigmas is not None and self.columns.box_format == "pose":
            fields["boxes"] = Poses(self.boxes, sigmas=self.sigmas)
        return fields

    def take(self, rows: Array) -> "Table":
        place, is_array = self.place, isinstance(self.boxes, np.ndarray)
        return self.replace(
            cells=self.cells[rows],
            place=lambda row: place(int(rows[row])),
            boxes=self.boxes.take(rows, axis=0) if is_array else self.boxes[rows],
            labels=self.labels and self.labels.take(rows),
            image_ids=self.image_ids and self.image_ids.take(rows),
            **{
                name: values[rows]
                for name in ("scores", "masks", "keypoints")
                if (values := getattr(self, name)) is not None
            },
        )

    def with_columns(self, *columns: pl.Series) -> "Table":
        return self.replace(cells=self.cells.with_columns(columns))

    def with_scores(self, scores: Any) -> "Table":
        table, name = self.replace(scores=scores), self.columns.score
        return table if name is None else table.with_columns(pl.Series(name, scores))

    def with_boxes(self, boxes: Any) -> "Table":
        return self.replace(boxes=boxes).with_columns(*box_cells.write(boxes, self.columns))

    def with_image_ids(self, ids: Ids | None = None) -> "Table":
        """With one column that holds the whole of each image's id, or the new `ids`."""
        if self.image_ids is None or (ids is None and len(self.columns.image) == 1):
            return self
        table, ids, name = self, ids or self.image_ids, "image_id"
        if len(self.columns.image) == 1:
            (name,) = self.columns.image
        elif name in self.cells:  # It is one part of the id.
            table = self.with_columns(self.cells[name].alias("part_of_id"))
        table = table.with_columns(as_series(name, ids.values()))
        return table.replace(image_ids=ids, columns=self.columns._replace(image=(name,)))

    def typed_cells(self) -> pl.DataFrame:
        """The cells, for a format that tells numbers from text."""
        if not self.from_text:
            return self.cells
        known = self.with_boxes(self.boxes) if FORMATS[self.columns.box_format].columns else self
        known = known if self.scores is None else known.with_scores(self.scores)
        ids = {self.columns.label: self.labels}
        ids |= dict.fromkeys(self.columns.image * (len(self.columns.image) == 1), self.image_ids)
        return as_frame(
            as_series(column.name, some.values())
            if (some := ids.get(column.name))
            else typed(column, self.decimal)
            for column in known.cells.iter_columns()
        )


def columns_of(
    cells: pl.DataFrame, options: ReadOptions, shape: ColumnMap | None = None
) -> ColumnMap:
    return find_columns(cells.columns, options, sample_of(cells), shape)


def _image_ids(cells: pl.DataFrame, columns: ColumnMap, place: Place, **text: Any) -> Ids | None:
    """Several columns give one id, such as "video|frame"."""
    parts = [as_ids(cells[name], place, may_mix=True, **text) for name in columns.image]
    if len(parts) < 2:
        return parts[0] if parts else None
    ranks = (
        pl.DataFrame({str(at): ids.codes for at, ids in enumerate(parts)}).to_struct().rank("dense")
    )
    _, firsts, codes = np.unique(ranks.to_numpy(), return_index=True, return_inverse=True)
    names = zip(*(ids.take(firsts).values() for ids in parts), strict=True)
    return Ids(codes, np.array(list(map(joined_id, names)), object))


def _is_all_blank(column: pl.Series) -> bool:
    if column.dtype != pl.String or not len(column):
        return 0 < len(column) == column.null_count()
    return all(
        some.str.contains(rf"(?i)^\s*(?:{_NO_NUMBER})\s*$").all() for some in (column[:1], column)
    )


def _marks_empty_image(
    cells: pl.DataFrame, columns: ColumnMap, decimal: str | None
) -> pl.Series | None:
    """None if no row does. Such a box with a score of its own is a detection."""
    last: Any = cells[columns.box[-1]]  # It is seldom zero, so it usually settles the matter.
    if last.dtype.is_numeric() and not last.has_nulls() and (last.nan_min() or 0) > 0:
        return None
    is_blank = is_minus_one = pl.repeat(True, len(cells), eager=True)
    for name in columns.box[::-1]:
        is_blank &= _is_blank_or_zero(cells[name]).fill_null(True)
        is_minus_one &= _is_minus_one(cells[name]).fill_null(False)
        if not (is_empty := is_blank | is_minus_one).any():
            return None
    if columns.score is not None:
        scores = numbers_or_nulls(cells[columns.score], decimal).fill_nan(None)
        if scores.min() != 1:  # Ground truth may give every object a score of 1.
            has_no_label = columns.label is not None and _is_blank(cells[columns.label])
            is_empty &= scores.is_null() | ((scores <= 0) & has_no_label)
    return is_empty if is_empty.any() else None


def _check_names_an_image(
    cells: pl.DataFrame, columns: ColumnMap, is_empty: pl.Series, place: Place
) -> None:
    """Dashes under the header, as a table's units or a rule, are no image without objects."""
    for name in columns.image:
        if (column := cells[name]).dtype == pl.String:
            is_filler = column.str.contains(rf"(?i)^[\W_]*(?:{_NO_NUMBER})[\W_]*$")
            wanted = "an image's name, and it has no box; remove the row"
            refuse_first(is_empty & is_filler, column, place, wanted)


def _is_blank_or_zero(side: pl.Series) -> pl.Series:
    if side.dtype.is_numeric():
        return (side.fill_nan(0) if side.dtype.is_float() else side) == 0
    if side.dtype == pl.String:
        return side.str.contains(rf"(?i)^[\s\[(]*(?:{_NO_NUMBER}|(?:-?0*{_ZEROS}[, ]*)+)[\s\])]*$")
    if isinstance(side.dtype, pl.List) and side.dtype.inner.is_numeric():
        return side.list.eval(pl.element() == 0).list.all()
    return side.is_null()


def _is_minus_one(side: pl.Series) -> pl.Series:
    if side.dtype == pl.String:
        return side.str.contains(rf"^[\s\[(]*(?:-1{_ZEROS}[,\s]*)+[\s\])]*$")
    return side == -1 if side.dtype.is_numeric() else side.is_null()


def _is_blank(column: pl.Series) -> pl.Series:
    return column.fill_null("") == "" if column.dtype == pl.String else column.is_null()


def _of_score(place: Place) -> Place:
    return lambda row: f"{place(row)} has a score that"
