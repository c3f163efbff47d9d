"""Between a `Table` and `Detections`."""

import re
from typing import Any

import numpy as np
import polars as pl

from boxcull._errors import InputError
from boxcull._inputs.arrays import Array, as_floats, as_numpy
from boxcull._inputs.foreign import wrong_type
from boxcull._io import box_cells, segmentation
from boxcull._io.cells import ABSENT, as_array, as_frame, as_numbers, as_series, typed
from boxcull._io.classes import own_names
from boxcull._io.table import Table
from boxcull._ops.conversion import convert
from boxcull._records.detections import Detections
from boxcull._records.headings.keys import key_of
from boxcull._records.headings.mapping import ColumnMap, headings_for
from boxcull._records.lookup import Stem
from boxcull._records.truth import Truth
from boxcull._shapes import FORMATS

# Each of `Truth`'s markers, and the keys of the headings that data sets give it.
_MARKERS = {
    name: re.compile(f"(?:is)?(?:{words})(?:flag)?")
    for name, words in (
        ("iscrowd", "crowd|groupof"),
        ("ignore", "ignored?|difficult"),
        ("dont_care", "dontcare|donotcare|ignored?region"),
    )
}
_AREA = re.compile("area")
_DONT_CARE_LABEL = re.compile(r"(?i)do ?n.?t.?care|ignored?(.?regions?)?|###")
_FLAG_WORDS = {"false": 0, "no": 0, "true": 1, "yes": 1, "unspecified": 0, "unknown": 0}


class ListedDetections(Truth):
    """A model's results, with its lists of images or classes. They are no annotations."""


def as_record(table: Table) -> Detections:
    """`Truth` if the table has no scores, marks objects, or lists more than its rows show."""
    table.check_rows_are_apart()
    image_ids = table.image_ids
    if table.ids_are_stems and image_ids is not None and image_ids.distinct is not None:
        image_ids = image_ids._replace(distinct=np.fromiter(map(Stem, image_ids.distinct), object))
    fields = {
        **table.shapes(),
        "scores": None if table.scores is None else _writable(table.scores),
        "labels": table.labels and _writable(table.labels.values()),
        "image_ids": image_ids and _writable(image_ids.values()),
        "box_format": table.columns.box_format,
        "columns": {
            # Unnamed, since Polars would take a name like ^a$ for a pattern.
            c.name: as_array(typed(c, table.decimal) if table.from_text else c.alias(""))
            for c in table.other_columns()
        },
    }
    markers: dict[str, Any] = markers_of(table)
    is_marked = any(flags.any() for flags in markers.values())
    is_scored = table.scores is not None and table.listings.about is None
    if is_scored and not is_marked:
        # A classes.txt says what the numbers mean, which may not be what the truth's do.
        has_names = any(isinstance(key, int) for key in table.listings.categories or ())
        if has_names or table.empty_images():
            return ListedDetections(**fields, **table.listings._asdict())
        return Detections(**fields)
    areas = _numbers(table, _AREA, np.nan)
    # Open Images gives each of its objects a score of 1.
    kind = ListedDetections if is_scored and np.any(table.scores != 1) else Truth
    return kind(**fields, **markers, area=areas[0] if areas else None, **table.listings._asdict())


def _writable(values: Array) -> Array:
    """A view of Polars' memory is not."""
    return np.require(values, requirements="W")


def is_marker(heading: str) -> bool:
    return any(keys.fullmatch(key_of(heading)) for keys in _MARKERS.values())


def markers_of(table: Table) -> dict[str, Array]:
    """Which rows are not to be counted as ordinary objects. Open Images' -1 is "unknown"."""
    markers = {name: np.zeros(len(table), bool) for name in _MARKERS}
    for name, keys in _MARKERS.items():
        for numbers in _numbers(table, keys, 0):
            markers[name] |= numbers > 0
    for row, attributes in enumerate(table.parsed("attributes")):  # Where CVAT puts its flags.
        for key, value in attributes.items() if isinstance(attributes, dict) else ():
            for name, keys in _MARKERS.items():
                if str(value).lower() in ("1", "true", "yes") and keys.fullmatch(key_of(key)):
                    markers[name][row] = True
    if table.scores is None and FORMATS[table.columns.box_format].is_axis_aligned:
        markers["ignore"] |= ~table.boxes.any(axis=1)  # It stands for "no objects".
    if table.labels is not None:
        texts = () if table.labels.distinct is None else table.labels.distinct
        for key, label in (own_names(table) | {text: text for text in texts}).items():
            if isinstance(label, str) and _DONT_CARE_LABEL.fullmatch(label):
                markers["dont_care"] |= table.labels.values() == key
    return markers


def _numbers(table: Table, keys: re.Pattern[str], default: float) -> list[Array]:
    """The columns with those keys, as numbers."""
    found = []
    words = {"none": default, "": default, **_FLAG_WORDS}
    for column in table.other_columns():
        if not keys.fullmatch(key_of(column.name)):
            continue
        if not column.dtype.is_numeric():
            given = (None if value is ABSENT else value for value in column.to_list())
            values = [words.get(str(value).strip().lower(), value) for value in given]
            if not any(re.match(r"\s*-?\d", str(value)) for value in values):
                continue  # Its heading means something else, as an area may be a place.
            column = as_numbers(as_series(column.name, values), table.place, table.decimal)
        found.append(column.cast(pl.Float64).fill_null(default).to_numpy(writable=True))
    return found


def as_table(record: Detections) -> Table:
    if not isinstance(record, Detections):
        raise wrong_type("detections", "a Detections", record)
    box_format, boxes = record.box_format, FORMATS[record.box_format].read("boxes", record.boxes)
    if headings_for(box_format) is None:  # No heading could tell these from "xyxy".
        boxes, box_format = convert(boxes, box_format, "xyxy"), "xyxy"
    others = {str(name): values for name, values in record.columns.items()}
    box = headings_for(box_format, list(others)) or headings_for(box_format)
    assert box is not None

    label = "category_id" if "label" in others else "label"
    columns = ColumnMap(
        box,
        box_format,
        None if record.scores is None else "score",
        None if record.labels is None else label,
        () if record.image_ids is None else ("image_id",),
    )
    sides = {side.name: side for side in box_cells.write(boxes, columns)}
    own = {"image_id": record.image_ids, **sides, "score": record.scores, label: record.labels}
    own = {name: values for name, values in own.items() if values is not None}
    if taken := own.keys() & others.keys():
        raise InputError(f"columns[{taken.pop()!r}] has the name of a field; rename it")
    cells = as_frame(
        sides[name] if name in sides else as_series(name, as_numpy(name, values))
        for name, values in (own | others).items()
    )
    ready = boxes if box_format == "mask" else None
    table = Table.parse(cells, columns, "row {} of the detections".format, boxes=ready)
    if len(record) and record.image_ids is not None:
        table = table.replace(ids_are_stems=isinstance(record.image_ids[0], Stem))
    if isinstance(record, Truth):
        table = _with_annotations(table, record)
    if record.masks is not None:
        table = segmentation.with_masks(table, record.masks)
    if record.keypoints is not None:
        keypoints = as_floats("keypoints", getattr(record.keypoints, "keypoints", record.keypoints))
        table = segmentation.with_keypoints(table, keypoints)
    return table


def _with_annotations(table: Table, truth: Truth) -> Table:
    about = None if isinstance(truth, ListedDetections) else truth.about
    table = table.with_listings(images=truth.images, categories=truth.categories, about=about)
    for name, written in markers_of(table).items():
        if (written != getattr(truth, name)).any() or name in table.cells:
            aliases = [
                c for c in table.cells.columns if c != name and _MARKERS[name].fullmatch(key_of(c))
            ]
            flags = getattr(truth, name).astype(np.int64)
            table = table.with_columns(*(pl.Series(c, flags) for c in aliases or [name]))
    if not np.isnan(truth.area).all():
        areas: Any = np.where(np.isnan(truth.area), None, truth.area)  # type: ignore[call-overload]
        table = table.with_columns(as_series("area", areas))
    return table
