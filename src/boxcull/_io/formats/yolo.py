"""YOLO text: a file for each image, and in it a line of class, shape and perhaps score.

The shape is a box, a box and its keypoints, an oriented box's corners, or a polygon.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from boxcull._errors import InputError, Option
from boxcull._inputs.arrays import Array
from boxcull._inputs.options import choose
from boxcull._inputs.units import are_normalized
from boxcull._io import box_cells, segmentation
from boxcull._io.cells import as_numbers, as_series, refuse_first
from boxcull._io.classes import class_numbers, names_by_number
from boxcull._io.formats.text import Lines, Style, read_lines, write_lines
from boxcull._io.images import SCALABLE, is_normalized, required_sizes, scale
from boxcull._io.messages import notes, warn_of_input
from boxcull._io.options import ReadOptions
from boxcull._io.records import is_marker, markers_of
from boxcull._io.segmentation import KEYPOINTS, SEGMENTATION, YOLO_POLYGON
from boxcull._io.table import Table
from boxcull._ops.conversion import convert
from boxcull._records.headings.mapping import ColumnMap
from boxcull._records.headings.options import as_names, either
from boxcull._records.lookup import Listing
from boxcull._shapes import FORMATS

_BOX = FORMATS["cxcywh"].headings
_NAMES_FILE = "classes.txt"
_DIGITS = 12  # Enough for any image, and few enough to hide the rounding of a trip through pixels.


def read(path: Path, options: ReadOptions) -> Table:
    table = parse(read_lines(path, options), options)
    names_file = path / _NAMES_FILE
    if not names_file.is_file() or "classes" in table.images or options.names is not None:
        return table
    assert isinstance(table.style, Style)
    kept = {_NAMES_FILE: names_file.read_text("utf-8-sig")}
    table = table.replace(style=table.style._replace(other_files=kept))
    names = names_by_number(names_file)
    if table.labels and set(table.labels.values().tolist()) <= names.keys():
        return table.with_listings(categories={n: {"name": name} for n, name in names.items()})
    return table


def parse(lines: Lines, options: ReadOptions, *, is_truth: bool = False) -> Table:
    """A data set's labels, for which `is_truth`, have no scores and declare their keypoints."""
    if lines.separator != " " and lines.lengths[0] not in (5, 6):
        raise InputError(
            f"{lines.place(0)} has {lines.separator!r} between columns, and is not YOLO's; "
            "name its columns, as in ",
            Option("header", "frame,id,x1,y1,w,h,score"),
            ", or pass ",
            *either(Option("file_format", "mot"), Option("file_format", "visdrone")),
        )
    score_at = {"": None, "second": 1, "last": -1}
    score = choose("score_column", options.score_column or "", score_at)
    if options.label_column not in (None, "", "label"):
        raise InputError("YOLO's label is its first column; leave out ", Option("label_column"))
    counts = lines.lengths - 1 - (score is not None)  # How many numbers each shape has.
    kind = _kind(lines, counts, options, is_truth)

    is_ragged = kind in ("polygon", "pose")
    box_format = "cxcywh" if is_ragged else kind
    columns = ColumnMap(
        FORMATS[box_format].headings,
        box_format,
        None if score is None else "score",
        None if options.label_column == "" else "label",
    )
    if is_ragged:
        table = _parse_ragged(lines, counts, kind, columns, options, score)
    else:
        headings = ["label", *["score"] * (score == 1), *columns.box, *["score"] * (score == -1)]
        style = Style(headings, lines.separator)
        table = lines.parse(lines.cells(headings), columns, options, style)

    boxes, scores = table.boxes, table.scores
    numbers = convert(boxes, "polygon", "xyxy") if table.columns.box_format == "polygon" else boxes
    if options.box_format is None and not are_normalized(numbers):
        raise InputError(
            f"{lines.place(int(abs(numbers).max(axis=1).argmax()))} is in pixels, where "
            "YOLO's boxes are normalized, so it may be corners or sizes; pass ",
            *either(*(Option("box_format", name) for name in ("xyxy", "xywh", "cxcywh"))),
            ", or name its columns with ",
            Option("header"),
        )
    if scores is not None and scores.max(initial=0) > 1 and not (scores % 1).any():
        raise InputError(
            f"{lines.place(int(scores.argmax()))} has {scores.max():g} for a score, "
            "which looks like a track's id; to read it as one, or as a score, name the columns, "
            "as in ",
            Option("header", "label,cx,cy,w,h,track_id"),
        )
    return table


def _kind(lines: Lines, counts: Array, options: ReadOptions, is_truth: bool) -> str:
    """A box format, "polygon" or "pose": what the options say, or else what the lines prove."""
    widths, box_format = set(counts.tolist()), options.box_format
    if options.keypoint_shape is not None or options.iou_type == "keypoints":
        return "pose"
    if box_format is not None:
        choose("box_format", box_format, dict.fromkeys(SCALABLE))
    elif len(widths) == 1 and _has_visibility(lines, int(counts[0]), options):
        return "pose"

    # A shape has an even count of numbers, so one more is a score.
    is_odd = min(widths, default=0) > 4 and all(width % 2 for width in widths)
    if is_odd and not (options.score_column or is_truth):
        poses: list[str | Option] = ["; or if these are poses, ", Option("keypoint_shape", "17,3")]
        raise InputError(
            f"{lines.place(0)} has {lines.lengths[0]} columns, and the score may be second or "
            "last; pass ",
            Option("score_column", "second"),
            ", or for Ultralytics' files ",
            Option("score_column", "last"),
            *poses * (min(widths) > 9 and len(widths) == 1),
        )
    if box_format is not None or max(widths, default=0) < 6:
        return box_format or "cxcywh"
    if widths == {8} and is_truth and options.iou_type != "segm":
        return "quad"
    if len(widths) > 1 or is_truth or options.iou_type == "segm":
        return "polygon"
    oriented: list[str | Option] = [", for oriented boxes ", Option("box_format", "quad")]
    raise InputError(
        f"{lines.place(0)} has {lines.lengths[0]} columns; for polygons pass ",
        Option("box_format", "polygon"),
        *oriented * (widths == {8}),
        ", for poses their ",
        Option("keypoint_shape"),
        ", or name the columns, as in ",
        Option("header", "label,cx,cy,w,h,score,track_id"),
    )


def _has_visibility(lines: Lines, count: int, options: ReadOptions) -> bool:
    """Whether every third number after the box is 0, 1 or 2, and some are 2."""
    if count < 7 or (count - 4) % 3 or options.score_column:
        return False
    flags = lines.words.list.gather_every(3, 7).explode().cast(pl.Float64, strict=False)
    return bool(flags.is_in([0.0, 1.0, 2.0]).all() and (flags == 2).any())


def _parse_ragged(
    lines: Lines,
    counts: Array,
    kind: str,
    columns: ColumnMap,
    options: ReadOptions,
    score: int | None,
) -> Table:
    """A polygon's box is the one that encloses it."""
    owners, starts = np.arange(len(counts)).repeat(counts.clip(0)), counts.cumsum() - counts
    words = lines.words.list.slice(1 + (score == 1), pl.lit(pl.Series(counts.clip(0))))
    flat = words.explode().drop_nulls().alias("a coordinate")
    numbers = as_numbers(flat, lambda at: lines.place(owners[at]), options.decimal).to_numpy()
    cells = pl.DataFrame({"label": lines.words.list.get(0)})
    keypoints = None
    if kind == "pose":
        count, axes = _keypoint_shape(counts, options)
        _refuse(lines, counts != 4 + count * axes, f"a box and {count} keypoints of {axes} numbers")
        rows = numbers.reshape(len(counts), 4 + count * axes)
        boxes, keypoints = rows[:, :4], rows[:, 4:].reshape(-1, count, axes)
    else:
        _refuse(lines, (counts < 4) | (counts % 2 == 1), "a box or a polygon")
        points, boxes = numbers.reshape(-1, 2), np.empty((len(counts), 4))
        if len(counts):
            low, high = (end.reduceat(points, starts // 2) for end in (np.minimum, np.maximum))
            boxes[:] = np.hstack([(low + high) / 2, high - low])
        boxes[counts == 4] = numbers[starts[counts == 4, None] + np.arange(4)]
        rings = [ring.tolist() if len(ring) > 4 else None for ring in np.split(numbers, starts)[1:]]
        cells = cells.with_columns(as_series(YOLO_POLYGON, rings))
    cells = cells.with_columns(box_cells.write(boxes, columns))
    if score is not None:
        cells = cells.with_columns(lines.words.list.get(score).alias("score"))
    table = lines.parse(cells, columns, options, Style((), " "))
    if keypoints is not None:
        return segmentation.with_keypoints(table, keypoints)
    if options.box_format == "polygon" or (options.iou_type == "segm" and options.images is None):
        polygons = FORMATS["polygon"].read("polygons", segmentation.outlines(table))
        columns = table.columns._replace(box=("polygon",), box_format="polygon")
        return table.replace(
            cells=table.cells.drop(*_BOX, YOLO_POLYGON), columns=columns
        ).with_boxes(polygons)
    return table


def _refuse(lines: Lines, is_bad: Array, wanted: str) -> None:
    lengths = pl.Series("its number of columns", lines.lengths)
    refuse_first(pl.Series(is_bad), lengths, lines.place, f"that of {wanted}")


def _keypoint_shape(counts: Array, options: ReadOptions) -> tuple[int, int]:
    if options.keypoint_shape is not None:
        shape = [str(size) for size in as_names(options.keypoint_shape)]
        if len(shape) != 2 or not shape[0].isdecimal() or shape[1] not in ("2", "3"):
            raise InputError("must be a count, and 2 or 3, as in 17,3", argument="keypoint_shape")
        return int(shape[0]), int(shape[1])
    rest = int(counts[0]) - 4 if len(counts) else 17 * 3
    shapes = [(rest // axes, axes) for axes in (3, 2) if rest > 0 and rest % axes == 0]
    if not shapes:
        raise InputError("its lines hold no keypoints")
    if len(shapes) > 1 and options.iou_type == "keypoints":
        choices = (Option("keypoint_shape", f"{count},{axes}") for count, axes in shapes)
        raise InputError("its keypoints may have two numbers or three; pass ", *either(*choices))
    return shapes[0]


def write(table: Table, path: Path, options: ReadOptions) -> list[str]:
    """Rows that came from text go back in that text's layout."""
    known = table.images if options.images is None else options.images
    style = table.style
    if isinstance(style, Style) and style.headings and not _has_gaps(table, style.headings):
        return _write_as_read(table, style, path, options, known)

    is_marked = np.logical_or.reduce(list(markers_of(table).values()))
    if is_marked.any():
        count = is_marked.sum()
        warn_of_input(f"YOLO text cannot mark crowds or ignored objects, so {count:,} are left out")
    table = table.with_image_ids()
    listing = {**{key: {} for key in table.image_of_rows()}, **table.images}
    table = table.take(np.flatnonzero(~is_marked))

    classes, names = class_numbers(table, options.names)
    shapes, written = _shapes(table, known, options.iou_type)
    scores = [] if table.scores is None else [pl.Series(table.scores)]
    words = pl.Series(classes), shapes.cast(pl.List(pl.String)).list.join(" "), *scores
    lines = pl.select(pl.concat_str(words, separator=" ")).to_series().to_list()
    write_lines(lines, table.image_of_rows(), path, listing, known, isinstance(style, Style))
    if names and path.is_dir():
        (path / _NAMES_FILE).write_text("".join(f"{name}\n" for name in names), "utf-8")
        notes.info("The classes are numbered from 0, in the order of %s", _NAMES_FILE)
    others = *(column.name for column in table.other_columns()), *(table.listings.about or ())
    return [name for name in others if name not in written and not is_marker(name)]


def _has_gaps(table: Table, headings: Sequence[str]) -> bool:
    """As there are after fusion with another format."""
    return any(table.cells[h].has_nulls() or table.cells[h].dtype == pl.Object for h in headings)


def _write_as_read(
    table: Table, style: Style, path: Path, options: ReadOptions, known: Listing
) -> list[str]:
    if table.was_normalized:
        factors = 1 / required_sizes(table, known)
        boxes = scale(table.boxes, table.columns.box_format, factors)
        table = table.with_boxes(boxes.round(_DIGITS))
    if options.names is not None and table.columns.label in style.headings:
        classes, _ = class_numbers(table, options.names)
        table = table.with_columns(pl.Series(table.columns.label, classes))
    words = (table.cells[name] for name in style.headings)
    lines = pl.select(pl.concat_str(words, separator=style.separator)).to_series().to_list()
    owners = table.cells[style.file_column].to_list() if style.file_column else [None] * len(table)
    is_by_image = (style.file_column,) == table.columns.image
    listing = table.images if is_by_image else {}
    owners = [f"{style.prefix}{owner}" for owner in owners] if style.prefix else owners
    write_lines(lines, owners, path, listing, known if is_by_image else {}, True)
    for name, text in (style.other_files or {}).items():
        if path.is_dir() and not (path / name).exists():
            (path / name).write_text(text, "utf-8")
    written = *style.headings, style.file_column, "ignore"
    return [column.name for column in table.other_columns() if column.name not in written]


def _shapes(table: Table, listing: Listing, iou_type: str | None) -> tuple[pl.Series, list[str]]:
    """A list of normalized numbers for each row, and the columns that they stand for."""
    box_format = table.columns.box_format
    if box_format in ("interval", "xyzxyz", "rotated_3d"):
        raise InputError(f"YOLO text cannot hold {box_format!r}; write a table, such as CSV")
    numbers = convert(table.boxes, box_format, "cxcywh").astype(np.float64)
    is_scaled = len(table) > 0 and not is_normalized(numbers, "cxcywh")
    sizes = required_sizes(table, listing) if is_scaled else np.ones((len(table), 2))
    if FORMATS[box_format].columns in (5, 8):
        numbers = convert(table.boxes.astype(np.float64), box_format, "quad")
    numbers = scale(numbers, "xyxy", 1 / sizes) if is_scaled else numbers

    iou_type, written = iou_type or _fullest_shape(table), []
    if iou_type == "keypoints":
        table = segmentation.scaled(segmentation.with_shapes(table, None, iou_type), 1 / sizes)
        assert table.keypoints is not None
        numbers = np.hstack([numbers, *table.keypoints.transpose(1, 0, 2)])
        written = [KEYPOINTS]
    shapes = pl.Series(numbers, dtype=pl.Array(pl.Float64, numbers.shape[1])).arr.to_list()
    if iou_type == "segm":
        rows = zip(_rings(table), numbers, sizes, strict=True)
        flat = [box if ring is None else (ring / size).ravel() for ring, box, size in rows]
        shapes = pl.Series([some.tolist() for some in flat], dtype=pl.List(pl.Float64))
        written = [YOLO_POLYGON, SEGMENTATION]
    return shapes.list.eval(pl.element().round(_DIGITS)) if is_scaled else shapes, written


def _fullest_shape(table: Table) -> str:
    """But COCO's annotations, which nearly all have polygons, are mostly wanted as boxes."""
    if table.listings.about is not None and "id" in table.cells:
        return "bbox"
    if table.keypoints is not None or table.columns.box_format == "pose":
        return "keypoints"
    is_outline = table.columns.box_format in ("mask", "polygon", "circle")
    has_outline = table.masks is not None or YOLO_POLYGON in table.cells
    return "segm" if is_outline or has_outline else "bbox"


def _rings(table: Table) -> list[Array | None]:
    """One ring for each row, or None for a row that has only its box."""
    box_format = table.columns.box_format
    if box_format != "mask" and not FORMATS[box_format].is_axis_aligned:
        polygons = FORMATS[box_format].outlines(table.boxes)
        return [_joined(polygons.rings(row)) for row in range(len(table))]
    name = SEGMENTATION if SEGMENTATION in table.cells else YOLO_POLYGON
    if name not in table.cells:
        raise InputError("there is no segmentation for ", Option("iou_type", "segm"))
    rings = []
    for cell in table.parsed(name):
        if isinstance(cell, dict):
            cell = segmentation.traced(FORMATS["mask"].read("masks", [cell]), 0)
        parts = [cell] if name == YOLO_POLYGON and cell else cell or []
        rings.append(_joined([np.reshape(part, (-1, 2)) for part in parts]))
    return rings


def _joined(rings: list[Array]) -> Array | None:
    """Parts and holes as one ring, each reached by a bridge without width."""
    whole = rings[0] if rings else None
    for ring in rings[1:]:
        assert whole is not None
        at = int(((whole - ring.mean(axis=0)) ** 2).sum(axis=1).argmin())
        start = int(((ring - whole[at]) ** 2).sum(axis=1).argmin())
        whole = np.vstack([whole[: at + 1], ring[start:], ring[: start + 1], whole[at:]])
    return whole
