"""The text files of DOTA, KITTI, MOT and VisDrone, each known by its first line."""

import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from boxcull._errors import InputError
from boxcull._io.formats.folders import files_in, walk
from boxcull._io.formats.text import Lines, Style, first_line, read_lines
from boxcull._io.messages import notes
from boxcull._io.options import ReadOptions
from boxcull._io.table import Table, columns_of
from boxcull._records.headings.mapping import ColumnMap
from boxcull._records.headings.options import listed
from boxcull._shapes import FORMATS

_NUMBER = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
_QUAD, _CORNERS, _SIZED = (FORMATS[name].headings for name in ("quad", "xyxy", "xywh"))

_DOTA_TITLE = "^(imagesource|gsd|acquisition dates?):"
# The start of the name of a class's results. DOTA took this layout from the VOC kit.
_DOTA_RESULTS = re.compile(r"(?i)^(?:Task[12]|comp\d_(?:.*_)?det_(?:train|val|trainval|test))_")
_KITTI = (
    *("label", "truncated", "occluded", "alpha", *_CORNERS),
    *("size_h", "size_w", "size_l", "location_x", "location_y", "location_z", "ry", "score"),
)
_VISDRONE_CLASSES = (
    *("ignored regions", "pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle"),
    *("awning-tricycle", "bus", "motor", "others"),
)


def is_dota(path: Path) -> bool:
    line = first_line(path)
    is_label = re.fullmatch(rf"(?:{_NUMBER}\s+){{8}}[A-Za-z]\S*(?:\s+\d)?", line)
    return bool(is_label or re.match(_DOTA_TITLE, line) or _dota_prefix(path))


def read_dota(path: Path, options: ReadOptions) -> Table:
    """Labels have a file for each image; results have one for each class."""
    lines = read_lines(path, options, title=_DOTA_TITLE)
    prefix, width = _dota_prefix(path), _width(lines)
    if not prefix and not (width == 10 and re.fullmatch(_NUMBER, lines.words[0][8])):
        if set(lines.lengths.tolist()) == {9, 10}:  # The flag is optional.
            padded = lines.words.list.concat(pl.repeat("0", len(lines.words), eager=True))
            lines = lines._replace(words=padded.list.head(10))
        headings = (*_QUAD, "label", "difficult")[: max(_width(lines), 9)]
        columns = ColumnMap(_QUAD, "quad", label="label")
        return _parse(lines, lines.cells(headings), columns, options, Style(headings, " "))
    box, box_format = (_CORNERS, "xyxy") if width == 6 else (_QUAD, "quad")
    headings = "image_id", "score", *box
    cells = lines.cells(headings).with_columns(lines.stems("label").str.strip_prefix(prefix))
    columns = ColumnMap(box, box_format, "score", "label", ("image_id",))
    empty = dict.fromkeys((f"{stem}.txt" for stem in lines.files), "")
    return _parse(lines, cells, columns, options, Style(headings, " ", "label", prefix, empty))


def _dota_prefix(path: Path) -> str:
    match = _DOTA_RESULTS.match(next(walk(path, ".txt"), path).name)
    return match[0] if match else ""


def is_kitti(path: Path) -> bool:
    layout = rf"(?:\d+\s+-?\d+\s+)?[A-Za-z]\S*(?:\s+{_NUMBER}){{14,15}}"
    return bool(re.fullmatch(layout, first_line(path)))


def read_kitti(path: Path, options: ReadOptions) -> Table:
    """The boxes in the image. Tracking files start with a frame and a track."""
    lines = read_lines(path, options)
    is_video = _width(lines) > len(_KITTI)
    headings = (*("frame", "track_id") * is_video, *_KITTI)[: max(_width(lines), 15)]
    columns = ColumnMap(_CORNERS, "xyxy", "score" if "score" in headings else None, "label")
    return _parse(lines, lines.cells(headings), columns, options, Style(headings, " "))


def is_mot(path: Path) -> bool:
    """Detections have -1 for a track, and results for a place; the ground truth has a flag."""
    start, box = r"\d+(?:\.0*)?", rf"(?:,{_NUMBER}){{4}}"
    layouts: Sequence[str] = (
        rf"{start},-1(?:\.0*)?{box},{_NUMBER}(?:(?:,{_NUMBER}){{2,3}})?",
        rf"{start},{start}{box},{_NUMBER}(?:,-1(?:\.0*)?){{3}}",
        rf"{start},{start}{box},[01],(?:-?\d+,[01](?:\.\d*)?|{_NUMBER},{_NUMBER},0)",
    )
    line = first_line(path)
    # With spaces, the last layout could be a class and a quad.
    layouts = layouts if re.search("[,;]", line) else layouts[:2]
    line = re.sub(r"[\s,;]+", ",", line).removesuffix(",")
    return any(re.fullmatch(layout, line) for layout in layouts) and not is_visdrone(path)


def read_mot(path: Path, options: ReadOptions) -> Table:
    files = files_in(path, ".txt")
    truths = {stem: file for stem, file in files.items() if file.stem == "gt"}
    if 0 < len(truths) < len(files):  # A data set, whose sequences have public detections too.
        notes.info("Reading each gt.txt, and leaving out %s", listed(sorted(files.keys() - truths)))
    lines = read_lines(path, options, truths or files)
    width = max(_width(lines), 7)
    rest = ("object_class", "visibility") if width == 9 else ("world_x", "world_y", "world_z")
    cells = lines.cells(("frame", "track_id", *_SIZED, "score", *rest)[:width])
    values = set(cells["score"].cast(pl.Float64, strict=False).unique())
    is_truth = bool(truths) or (width == 9 and values <= {0, 1})
    return _parse_flagged(lines, cells, None, options, is_truth=is_truth)


def is_visdrone(path: Path) -> bool:
    ending = r"(?:[01]|[01]?\.\d+(?:e-\d+)?),(?:\d|1[01]),(?:-1|[012]),(?:-1|[012]),?"
    line = first_line(path).replace(" ", "").replace(";", ",")
    return bool(re.fullmatch(rf"(?:\d+,-?\d+,)?(?:{_NUMBER},){{4}}{ending}", line))


def read_visdrone(path: Path, options: ReadOptions) -> Table:
    """Results have -1 for truncation."""
    lines = read_lines(path, options)
    start = ("frame", "track_id") * (_width(lines) == 10)
    cells = lines.cells((*start, *_SIZED, "score", "label", "truncated", "occluded"))
    is_truth = (cells["score"].is_in(["0", "1"]) & (cells["truncated"] != "-1")).all()
    table = _parse_flagged(lines, cells, "label", options, is_truth=is_truth)
    names = {number: {"name": name} for number, name in enumerate(_VISDRONE_CLASSES)}
    return table.with_listings(categories=names) if is_truth else table


def _width(lines: Lines) -> int:
    return int(lines.lengths[0]) if len(lines.words) else 0


def _parse_flagged(
    lines: Lines, cells: pl.DataFrame, label: str | None, options: ReadOptions, *, is_truth: bool
) -> Table:
    """In place of a score, the ground truth has a flag that is 0 for what does not count."""
    cells = cells.rename({"score": "considered"}) if is_truth else cells
    style = Style(cells.columns, lines.separator)
    if is_truth:
        is_zero = cells["considered"].cast(pl.Float64, strict=False) == 0
        cells = cells.with_columns(ignore=is_zero.cast(pl.Int64))
    columns = ColumnMap(_SIZED, "xywh", None if is_truth else "score", label)
    return _parse(lines, cells, columns, options, style)


def _parse(
    lines: Lines, cells: pl.DataFrame, columns: ColumnMap, options: ReadOptions, style: Style
) -> Table:
    """A file of frames is a sequence, which in a folder is part of each image's id."""
    allowed: Sequence[str] = [columns.box_format, *["xyxy_inclusive"] * (columns.box == _CORNERS)]
    if options.box_format not in (None, *allowed):
        raise InputError(f"its boxes are {columns.box_format!r}, not {options.box_format!r}")
    if "frame" in cells:
        style = style._replace(file_column="sequence" if lines.is_folder else None)
        if lines.is_folder:
            cells = cells.with_columns(lines.stems("sequence").str.replace("/(gt/gt|det/det)$", ""))
        columns = columns._replace(image=("sequence", "frame")[not lines.is_folder :])
    if options.score_column is None:
        options = options.replace(score_column=columns.score or "")
    if options.label_column is None:
        options = options.replace(label_column=columns.label or "")
    shape = columns._replace(box_format=options.box_format or columns.box_format)
    columns = columns_of(cells, options.replace(image_column=columns.image), shape)
    return lines.parse(cells, columns, options, style)
