"""`read` and `write`, and the format that a path stands for."""

import os
from pathlib import Path
from typing import Any

from boxcull._errors import InputError, Option
from boxcull._forks import safe_after_fork
from boxcull._inputs.options import as_limit, choose
from boxcull._io import atomic, segmentation
from boxcull._io.classes import counted_from_zero, with_names
from boxcull._io.formats import COMMON_OPTIONS, FILE_FORMATS, FileFormat, yolo_dataset
from boxcull._io.formats.folders import walk
from boxcull._io.images import as_listing, in_pixels, is_normalized, sizes_of, with_listed_ids
from boxcull._io.messages import errors_from, warn_of_input
from boxcull._io.options import ReadOptions
from boxcull._io.records import as_record, as_table
from boxcull._io.table import Table
from boxcull._records.detections import Detections
from boxcull._records.headings.options import either, listed

PathLike = str | os.PathLike[str]


@safe_after_fork("polars")
def read(
    path: PathLike,
    *,
    box_format: str | None = None,
    box_columns: Any = None,
    score_column: str | None = None,
    label_column: str | None = None,
    image_column: Any = None,
    header: Any = None,
    skip_rows: int = 0,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    names: Any = None,
    images: Any = None,
    file_format: str | None = None,
    iou_type: str | None = None,
    first_class: int | None = None,
    keypoint_shape: Any = None,
    sigmas: Any = None,
    split: str | None = None,
) -> Detections:
    """Read boxes from a file. Where it is ambiguous, the error names the option that settles it.

    Parameters
    ----------
    path : a file or a folder
        A .csv, .tsv or .parquet table; COCO .json; .geojson; a YOLO data.yaml; or one file or a
        folder of VOC .xml, or of YOLO, DOTA, KITTI, MOT or VisDrone .txt.
    box_format : str, optional
        What the box's numbers mean, where the headings do not say.
    box_columns : list of names, optional
    score_column, label_column, image_column : str, optional
        For headings that are not recognised; "" says that there is no such column.
        In YOLO text, `score_column` is "second" or "last". `image_column` may be a list.
    header : list of names, optional
        The columns of a file that has no header row.
    skip_rows : int
        How many lines stand above the header.
    decimal : {".", ","}, optional
    encoding : str
    names : list of str, or a path, optional
        Class numbers are replaced by these, unless the file names its own categories. The path is
        of a file with one a line, a data.yaml, or COCO annotations.
    images : Truth, mapping like `Truth.images`, or a path, optional
        Their sizes turn normalized boxes, such as YOLO's, into pixels, and their ids replace the
        stems of text files. The path is of the images' folder, or of annotations that list them.
    file_format : str, optional
        Where the content leaves it open: "yolo", "dota", "kitti", "mot", "visdrone", "voc"...
    iou_type : {"bbox", "segm", "keypoints"}, optional
        Decode only the boxes, or require masks or keypoints too. By default, all that it has.
    first_class : int, optional
        The number of the file's first class, which becomes 0. Ultralytics' JSON counts from 1.
    keypoint_shape : (count, 2 or 3), optional
        For YOLO poses.
    sigmas : a number, or one for each keypoint, optional
        The keypoints become `Poses` with these. OKS needs them, unless there are COCO's 17 points.
    split : str, optional
        Of a data.yaml; by default "val".

    Returns
    -------
    Detections
        In the file's order and box format, with its other columns in `columns`.
        It is a `Truth` if the file has no scores, marks objects, or lists more than its rows show.

    Examples
    --------
    >>> _ = Path("found.csv").write_text("xmin;ymin;xmax;ymax;Conf;class\\n1;2;3,5;4;0,9;cat\\n")
    >>> found = read("found.csv")
    >>> found.boxes.tolist(), found.scores.tolist(), found.labels.tolist()
    ([[1.0, 2.0, 3.5, 4.0]], [0.9], ['cat'])
    """
    options = {name: value for name, value in locals().items() if name != "path"}
    table = load(path, ReadOptions(**options))
    with errors_from(path):
        return as_record(table)


@safe_after_fork("polars")
def write(
    detections: Detections,
    path: PathLike,
    *,
    names: Any = None,
    images: Any = None,
    iou_type: str | None = None,
) -> None:
    """Write boxes to a file, whole or not at all, with the rows in the order given.

    A warning names whatever the format has no place for.

    Parameters
    ----------
    detections : Detections or Truth
    path : a .csv, .tsv, .parquet, .json or .geojson file; or without an extension, a YOLO folder
        JSON is COCO's results, or for a `Truth` its annotations.
    names, images
        As in `read`. YOLO text needs them to turn names into numbers, and to normalize pixels.
    iou_type : {"bbox", "segm", "keypoints"}, optional
        Which shape YOLO text gets. By default the fullest, but for COCO annotations their boxes.

    Examples
    --------
    >>> write(Detections([[1, 2, 3, 4]], [0.9], ["=1+1"]), "found.csv")
    >>> print(Path("found.csv").read_text(), end="")
    x1,y1,x2,y2,score,label
    1.0,2.0,3.0,4.0,0.9,'=1+1
    """
    table = as_table(detections)
    options = ReadOptions(names=names, images=images, iou_type=iou_type)
    file_format = output_format(path, table)
    for name in sorted(options.given().keys() - {*file_format.write_options}):
        warn_of_input(Option(name), f" has no effect on writing the format {file_format.name!r}")
    save(table, path, options)


def load(path: PathLike, options: ReadOptions) -> Table:
    source = Path(path)
    options = settled(options)
    with errors_from(path):
        file_format = format_of(source, options)
        for name in options.given().keys() - {*COMMON_OPTIONS, *file_format.options}:
            raise InputError(Option(name), f" does not apply to the format {file_format.name!r}")
        table = file_format.read(source, options)
        listing = table.images
        if options.images is not None:
            listing = options.images
            table = with_listed_ids(table, listing) if table.ids_are_stems else table
            table = in_pixels(table, listing)
        table = counted_from_zero(table, options.first_class or 0)
        table = table if options.names is None else with_names(table, options.names)
        is_wanted = options.iou_type or (
            options.decodes_all and segmentation.are_in(table.cells.columns)
        )
        if is_wanted and options.iou_type != "bbox":
            in_fractions = is_normalized(table.boxes, table.columns.box_format)
            sizes = None if in_fractions else sizes_of(table, listing, table.images)
            table = segmentation.with_shapes(table, sizes, options.iou_type)
        return segmentation.with_sigmas(table, options.sigmas)


def save(table: Table, path: PathLike, options: ReadOptions) -> None:
    options, file_format = settled(options), output_format(path, table)
    assert file_format.write is not None
    with errors_from(path), atomic.replacing(path) as draft:
        left_out = file_format.write(_from_pixel_zero(table), draft, options)
    if left_out:
        warn_of_input(f"{path} has no place for {listed(left_out)}")


def format_of(path: Path, options: ReadOptions) -> FileFormat:
    path.stat()  # Raises if it is missing.
    by_name = {file_format.name: file_format for file_format in FILE_FORMATS}
    if options.file_format is not None:
        return choose("file_format", options.file_format, by_name)
    if options.header is None and (path / yolo_dataset.USUAL_NAME).is_file():
        return by_name["yolo-dataset"]
    suffix = _suffix_within(path) if path.is_dir() else path.suffix.lower()
    if suffix == ".txt" and options.header is not None:
        return by_name["text"]
    for file_format in FILE_FORMATS:
        if suffix and suffix in file_format.suffixes and file_format.recognizes(path):
            return file_format
    suffixes = dict.fromkeys(suffix for it in FILE_FORMATS for suffix in it.suffixes if suffix)
    raise InputError(
        f"its name must end in one of {', '.join(suffixes)}; or pass ", Option("file_format")
    )


def output_format(path: PathLike, table: Table | None = None) -> FileFormat:
    suitable = [it for it in FILE_FORMATS if it.write and (table is None or it.suits(table))]
    writers = {suffix: it for it in reversed(suitable) for suffix in it.suffixes}
    if (suffix := Path(path).suffix.lower()) not in writers:
        raise InputError(
            f"its name must end in one of {', '.join(sorted(filter(None, writers)))}, or for a "
            "folder of YOLO text have no extension",
            source=str(path),
        )
    return writers[suffix]


def settled(options: ReadOptions) -> ReadOptions:
    """Checked, and with `images` as a listing."""
    as_limit("skip_rows", options.skip_rows)
    if not isinstance(options.first_class or 0, int):
        raise TypeError(f"first_class must be an integer, not {options.first_class!r}")
    for name, choices in ("decimal", (".", ",")), ("iou_type", ("bbox", "segm", "keypoints")):
        if getattr(options, name) is not None:
            choose(name, getattr(options, name), dict.fromkeys(choices))
    try:
        "".encode(options.encoding)
    except LookupError:
        problem = f"must name a text encoding, not {options.encoding!r}"
        raise InputError(problem, argument="encoding") from None
    images = options.images
    if isinstance(images, str | os.PathLike) and Path(images).is_file():
        images = load(images, ReadOptions(iou_type="bbox")).images
    return options if images is None else options.replace(images=as_listing(images))


def _suffix_within(folder: Path) -> str:
    kinds = [suffix for suffix in (".txt", ".xml") if next(walk(folder, suffix), None)]
    if len(kinds) == 1:
        return kinds[0]
    if kinds:
        choices = either(Option("file_format", "yolo"), Option("file_format", "voc"))
        raise InputError("it holds both .txt and .xml files; pass ", *choices)
    raise InputError("it holds no .txt or .xml files; a folder of Parquet is suppressed on Dask")


def _from_pixel_zero(table: Table) -> Table:
    """The VOC kit counts pixels from 1, and every format that is written counts them from 0."""
    about = dict(table.listings.about or {})
    if first := about.pop("first_pixel", 0):
        return table.with_boxes(table.boxes - first).with_listings(about=about)
    return table
