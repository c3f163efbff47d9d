"""`read` and `write`, and the format that a path stands for."""

import os
from pathlib import Path
from typing import Any

from boxcull._forks import safe_after_fork
from boxcull._inputs.options import as_limit
from boxcull._io import atomic
from boxcull._io.formats import coco, delimited, parquet, voc, yolo
from boxcull._io.formats.folders import files_in
from boxcull._io.names import with_names
from boxcull._io.options import ReadOptions
from boxcull._io.pixels import in_pixels
from boxcull._io.records import as_record, as_sheet
from boxcull._io.table import Table, naming
from boxcull._records.detections import Detections

PathLike = str | os.PathLike[str]

_READERS = {
    ".csv": delimited.read,
    ".tsv": delimited.read,
    ".parquet": parquet.read,
    ".json": coco.read,
    ".txt": yolo.read,
    ".xml": voc.read,
}
_WRITERS = {
    ".csv": delimited.write,
    ".tsv": delimited.write,
    ".parquet": parquet.write,
    ".json": coco.write,
    ".txt": yolo.write,
    "": yolo.write,
}


@safe_after_fork("polars")
def read(
    path: PathLike,
    *,
    box_format: str | None = None,
    box_columns: Any = None,
    score_column: str | None = None,
    label_column: str | None = None,
    image_column: str | None = None,
    header: Any = None,
    skip_rows: int = 0,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    names: Any = None,
    images: Any = None,
) -> Detections:
    """Read boxes from a file. Where it is ambiguous, the error names the option that settles it.

    Parameters
    ----------
    path : a .csv, .tsv, .parquet or COCO .json file; or YOLO .txt or VOC .xml, or a folder of them
    box_format : str, optional
        What the box's numbers mean, where the headings do not say.
    box_columns : list of names, optional
    score_column, label_column, image_column : str, optional
        For headings that are not recognised; "" says that there is no such column.
        In YOLO text, `score_column` is "second" or "last".
    header : list of names, optional
        The columns of a file that has no header row.
    skip_rows : int
        How many lines stand above the header.
    decimal : {".", ","}, optional
    encoding : str
    names : list of str, or the path of a file with one a line, optional
        Integer labels are replaced by these, unless the file names its own categories.
    images : Truth, mapping like `Truth.images`, or the path of the images' folder, optional
        Their sizes turn fractions, such as YOLO's, into pixels.

    Returns
    -------
    Detections
        In the file's order and box format, with its other columns in `columns`.
        It is a `Truth` if the file lists COCO annotations or has no scores.

    Examples
    --------
    >>> _ = Path("found.csv").write_text("xmin;ymin;xmax;ymax;Conf;class\\n1;2;3,5;4;0,9;cat\\n")
    >>> found = read("found.csv")
    >>> found.boxes.tolist(), found.scores.tolist(), found.labels.tolist()
    ([[1.0, 2.0, 3.5, 4.0]], [0.9], ['cat'])
    """
    options = {name: value for name, value in locals().items() if name != "path"}
    sheet = load(path, ReadOptions(**options))
    with naming(path):
        return as_record(sheet)


@safe_after_fork("polars")
def write(detections: Detections, path: PathLike, *, names: Any = None, images: Any = None) -> None:
    """Write boxes to a file, whole or not at all, with the rows in the order given.

    Parameters
    ----------
    detections : Detections or Truth
    path : a .csv, .tsv, .parquet or .json file, or without an extension a folder of YOLO text
        JSON is COCO's results, or for a `Truth` its annotations.
    names, images
        As in `read`. YOLO text needs them to turn names into numbers, and pixels into fractions.

    Examples
    --------
    >>> write(Detections([[1, 2, 3, 4]], [0.9], ["=1+1"]), "found.csv")
    >>> print(Path("found.csv").read_text(), end="")
    x1,y1,x2,y2,score,label
    1.0,2.0,3.0,4.0,0.9,'=1+1
    """
    save(as_sheet(detections), path, ReadOptions(names=names, images=images))


def load(path: PathLike, reading: ReadOptions) -> Table:
    source = Path(path)
    source.stat()
    _check(reading)
    with naming(path):
        suffix = _suffix_within(source) if source.is_dir() else source.suffix.lower()
        if suffix not in _READERS:
            raise ValueError(f"its name must end in one of {', '.join(_READERS)}, for its format")
        sheet = _READERS[suffix](source, reading)
        sheet = sheet if reading.images is None else in_pixels(sheet, reading.images)
        return sheet if reading.names is None else with_names(sheet, reading.names)


def save(sheet: Table, path: PathLike, reading: ReadOptions) -> list[str]:
    """Returns the columns and sections that the format has no place for."""
    with naming(path):
        writer = _WRITERS[output_suffix(path)]
        with atomic.replacing(path) as draft:
            writer(sheet, draft, reading)
    columns = yolo.left_out(sheet) if writer is yolo.write else []
    return columns + ([] if writer is coco.write else coco.other_sections(sheet))


def output_suffix(path: PathLike) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in _WRITERS:
        raise ValueError(
            "its name must end in .csv, .tsv, .parquet or .json, or for a folder of YOLO text have "
            "no extension"
        )
    return suffix


def _suffix_within(folder: Path) -> str:
    kinds = [suffix for suffix in (".txt", ".xml") if files_in(folder, suffix)]
    if len(kinds) == 1:
        return kinds[0]
    if kinds:
        raise ValueError("it holds both YOLO .txt and VOC .xml files; move one kind elsewhere")
    raise ValueError(
        "it holds no YOLO .txt or VOC .xml files; a folder of Parquet is suppressed on Dask"
    )


def _check(reading: ReadOptions) -> None:
    as_limit("skip_rows", reading.skip_rows)
    if reading.decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {reading.decimal!r}")
    try:
        "".encode(reading.encoding)
    except LookupError:
        raise ValueError(f"encoding must name a text encoding, not {reading.encoding!r}") from None
