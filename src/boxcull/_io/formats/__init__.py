"""The table of file formats. Each turns its files into a `Table`, and most turn one back."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from boxcull._io.formats import (
    coco,
    dataset_text,
    delimited,
    geojson,
    geoparquet,
    parquet,
    text,
    voc,
    yolo,
    yolo_dataset,
)
from boxcull._io.options import ReadOptions
from boxcull._io.table import Table


class FileFormat(NamedTuple):
    name: str  # As the option `file_format` gives it.
    suffixes: tuple[str, ...]  # Of its file, or of the files in its folder.
    read: Callable[[Path, ReadOptions], Table]
    # Returns the names of the columns and sections that the format has no place for.
    write: Callable[[Table, Path, ReadOptions], list[str]] | None = None
    options: tuple[str, ...] = ()  # Those that it honours, beside `COMMON_OPTIONS`.
    # Where formats share a suffix, whether the content is this one's.
    recognizes: Callable[[Path], bool] = lambda path: True
    write_options: tuple[str, ...] = ()
    suits: Callable[[Table], bool] = lambda table: True  # And whether a table is for it to write.


COMMON_OPTIONS = (
    *("file_format", "box_format", "score_column", "label_column"),
    *("names", "first_class", "images", "iou_type", "sigmas", "decodes_all"),
)
_COLUMNS = "box_columns", "image_column"
_TEXT = "encoding", "decimal", "skip_rows"
_TABLE = *_COLUMNS, *_TEXT, "header"
_JSON = *_COLUMNS, "encoding"
_YOLO = *_TEXT, "keypoint_shape"
_TO_COCO, _TO_YOLO = ("names", "images"), ("names", "images", "iou_type")

# The first whose suffix fits and that recognizes a path reads it. Writers are chosen alike.
FILE_FORMATS = (
    FileFormat("csv", (".csv", ".tsv"), delimited.read, delimited.write, _TABLE),
    FileFormat(
        "geoparquet",
        (".parquet",),
        geoparquet.read,
        geoparquet.write,
        _COLUMNS,
        geoparquet.is_geoparquet,
        suits=geoparquet.suits,
    ),
    FileFormat("parquet", (".parquet",), parquet.read, parquet.write, _COLUMNS),
    FileFormat("geojson", (".geojson",), geojson.read, geojson.write, _JSON),
    FileFormat("geojson", (".json",), geojson.read, None, _JSON, geojson.is_geojson),
    FileFormat("coco", (".json",), coco.read, coco.write, _JSON, write_options=_TO_COCO),
    FileFormat("voc", (".xml",), voc.read, None, ("decimal",)),
    FileFormat("yolo-dataset", (".yaml", ".yml"), yolo_dataset.read, None, (*_YOLO, "split")),
    FileFormat(
        "csv",
        (".txt",),
        delimited.read,
        delimited.write,
        _TABLE,
        text.has_header,
        suits=delimited.came_as_txt,
    ),
    FileFormat("dota", (".txt",), dataset_text.read_dota, None, _TEXT, dataset_text.is_dota),
    FileFormat("kitti", (".txt",), dataset_text.read_kitti, None, _TEXT, dataset_text.is_kitti),
    FileFormat("mot", (".txt",), dataset_text.read_mot, None, _TEXT, dataset_text.is_mot),
    FileFormat(
        "visdrone", (".txt",), dataset_text.read_visdrone, None, _TEXT, dataset_text.is_visdrone
    ),
    # Any other text, whose columns the option `header` names.
    FileFormat("text", (".txt",), text.read, None, _TABLE, lambda path: False),
    FileFormat("yolo", (".txt", ""), yolo.read, yolo.write, _YOLO, write_options=_TO_YOLO),
)
