"""YOLO text: a file for each image, with a line of class, box and perhaps score for each object."""

from pathlib import Path
from typing import Any

import polars as pl

from boxcull._inputs.ids import nfc
from boxcull._inputs.options import choose
from boxcull._inputs.units import are_normalized
from boxcull._io.cells import Place
from boxcull._io.column_mapping import HEADINGS, find_roles
from boxcull._io.formats.folders import (
    as_listing,
    file_names,
    files_in,
    look_up,
    own_roles,
    with_images,
)
from boxcull._io.names import class_numbers
from boxcull._io.options import ReadOptions, as_names
from boxcull._io.pixels import scales
from boxcull._io.table import Table
from boxcull._records.truth import Listing

_FORMATS = {name: HEADINGS[name].split() for name in ("cxcywh", "xywh", "xyxy", "quad")}
_WORDS = object()  # The style of a sheet whose cells are the lines' words, and then the image.


def read(path: Path, reading: ReadOptions) -> Table:
    files = files_in(path, ".txt")
    lines, owners, numbers = [], [], []
    for owner, file in enumerate(files):
        for number, line in enumerate(file.read_text(reading.encoding).splitlines(), 1):
            if line.strip() and not line.lstrip().startswith("#"):
                lines.append(line)
                owners.append(owner)
                numbers.append(number)

    def place(row: int) -> str:
        return f"{files[owners[row]].name}, " * path.is_dir() + f"line {numbers[row]}"

    words = pl.Series(lines, dtype=pl.String).str.extract_all(r"\S+")
    headings = _headings(words.list.len(), reading, place)
    cells = pl.DataFrame(words.list.get(i).alias(name) for i, name in enumerate(headings))
    roles = find_roles(cells, own_roles(reading, score_column=None))
    sheet = Table.parse(cells, roles, place, decimal=reading.decimal, from_text=True, style=_WORDS)
    if not are_normalized(sheet.boxes) and reading.box_format is None and reading.header is None:
        raise ValueError(
            f"{place(int(abs(sheet.boxes).max(axis=1).argmax()))} is in pixels, where YOLO has "
            "fractions, so its box may be corners or sizes; pass box_format='xyxy', "
            "box_format='xywh' or box_format='cxcywh'"
        )

    stems = [file.stem for file in files]
    listing = {} if reading.images is None else as_listing(reading.images)
    fields = [{k: v for k, v in image.items() if k != "id"} for image in look_up(stems, listing)]
    return with_images(sheet, stems, owners, fields)


def _headings(lengths: pl.Series, reading: ReadOptions, place: Place) -> list[str]:
    if reading.header is not None:
        headings = as_names(reading.header)
        if len({*headings, "image_id"}) <= len(headings):
            raise ValueError("header must name each column once, and not the image")
    else:
        box = choose("box_format", reading.box_format or "cxcywh", _FORMATS)
        orders = {"second": ["label", "score", *box], "last": ["label", *box, "score"]}
        if reading.score_column:
            headings = choose("score_column", reading.score_column, orders)
        elif len(lengths) and lengths[0] == len(box) + 2:
            raise ValueError(
                f"{place(0)} has {lengths[0]} columns, and the score may be second or last; pass "
                "score_column='second', or for Ultralytics' files score_column='last'"
            )
        else:
            headings = ["label", *box]
    if len(odd := (lengths != len(headings)).arg_true()):
        raise ValueError(
            f"{place(odd[0])} has {lengths[odd[0]]} columns, not the {len(headings)} of "
            f"{' '.join(headings)}; mend it, pass box_format='quad' for oriented boxes, or name "
            "them, as in header='label,cx,cy,w,h,score,id'"
        )
    return headings


def write(sheet: Table, path: Path, reading: ReadOptions) -> None:
    listing = dict(sheet.catalogue.images or {})
    known = listing if reading.images is None else as_listing(reading.images)
    if sheet.image_ids is None and not path.suffix and len(sheet):
        raise ValueError("YOLO files are named after images, and there are no image ids")
    owners = [None] * len(sheet) if sheet.image_ids is None else sheet.image_ids.values().tolist()
    images = {nfc(image): image for image in (*dict.fromkeys(owners), *listing)}
    texts: dict[Any, list[str]] = {image: [] for image in images}
    lines = _words(sheet, known, reading.names).select(pl.concat_str(pl.all(), separator=" "))
    for image, line in zip(owners, lines.to_series(), strict=True):
        texts[nfc(image)].append(f"{line}\n")

    if path.suffix:
        if len(texts) > 1:
            raise ValueError("one YOLO file holds one image; name a folder, with no extension")
        path.write_text("".join(line for some in texts.values() for line in some), "utf-8")
        return
    path.mkdir()
    names = file_names(list(images.values()), known, are_stems=_is_words(sheet))
    for name, some in zip(names, texts.values(), strict=True):
        (path / f"{name}.txt").write_text("".join(some), "utf-8")


def left_out(sheet: Table) -> list[str]:
    """The columns that YOLO text has no place for."""
    return [] if _is_words(sheet) else [column.name for column in sheet.other_columns()]


def _is_words(sheet: Table) -> bool:
    return sheet.style is _WORDS and sheet.cells.columns[-1] == "image_id"


def _words(sheet: Table, images: Listing, names: Any) -> pl.DataFrame:
    if _is_words(sheet):
        if sheet.was_fractions:
            sheet = sheet.with_boxes(sheet.boxes / scales(sheet, images))
        words = sheet.cells.drop("image_id")
        if names is None or sheet.roles.label is None:
            return words
        return words.with_columns(pl.Series(sheet.roles.label, class_numbers(sheet, names)))

    is_quad = sheet.roles.box_format == "quad"
    boxes = sheet.boxes if is_quad else sheet.axis_aligned_boxes("cxcywh", "YOLO text")
    if not are_normalized(boxes):
        boxes = boxes / scales(sheet, images)
    scores = [] if sheet.scores is None else [sheet.scores]
    columns = [class_numbers(sheet, names), *boxes.T, *scores]
    return pl.DataFrame({str(place): column for place, column in enumerate(columns)})
