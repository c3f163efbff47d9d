"""The options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from boxcull._cli.terminal import errors_in_one_line
from boxcull._io.options import ReadOptions

Source = Annotated[
    Path,
    typer.Argument(
        metavar="INPUT",
        help="A table, .json, .geojson, or a file or folder of text (YOLO, MOT...) or VOC XML.",
        show_default=False,
    ),
]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        help="A .csv, .tsv, .parquet, .json or .geojson file, or a folder for YOLO text.",
        show_default="CSV on stdout",
    ),
]
IouThreshold = Annotated[float, typer.Option(help="Drop boxes that overlap a better one by more.")]
Metric = Annotated[str, typer.Option(help="iou, ios, giou, diou, ciou or probiou.")]
ScoreThreshold = Annotated[float | None, typer.Option(help="Keep only higher scores.")]
MaxDetections = Annotated[int | None, typer.Option(help="The most boxes to keep for each image.")]
IouType = Annotated[
    str | None,
    typer.Option(help="What to compare: bbox, segm or keypoints.", show_default="the boxes"),
]
Decay = Annotated[str | None, typer.Option(help="Soft-NMS: gaussian or linear.")]
Sigma = Annotated[
    float | None, typer.Option(help="For Gaussian decay: smaller is harder.", show_default="0.5")
]
AsJson = Annotated[bool, typer.Option("--json", help="Report as JSON.")]

_READING: dict[str, tuple[type, str]] = {
    "box_format": (str, "What the box's numbers mean: xyxy, xywh, cxcywh, rotated_deg, quad..."),
    "box_columns": (str, "The box's columns, with commas between them."),
    "score_column": (str, "The score's column. In YOLO text: second or last."),
    "label_column": (str, "The label's column, or '' to ignore labels."),
    "image_column": (str, "The image's column, several with commas, or '' for one image."),
    "header": (str, "The columns of a file with no header row, with commas between them."),
    "skip_rows": (int, "How many lines stand above the header."),
    "decimal": (str, "The decimal mark."),
    "encoding": (str, "The text's encoding, if not UTF-8."),
    "names": (Path, "Class names: a file with one a line, a data.yaml or COCO annotations."),
    "images": (Path, "The images' folder, or annotations that list them, for their sizes."),
    "file_format": (str, "Where the content leaves it open: yolo, dota, kitti, mot, visdrone..."),
    "first_class": (int, "The number of the first class, which becomes 0."),
    "keypoint_shape": (str, "For YOLO poses: the points, and the numbers in each, as in 17,3."),
    "sigmas": (str, "For poses of other than COCO's 17 points: OKS's sigma for all, or each."),
    "split": (str, "Which split of a data.yaml, if not val."),
}


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Gives errors in one line, and spreads each `ReadOptions` parameter into its options.

    `reading` gives `--box-format` and the rest; `truth_reading` gives `--truth-box-format`.
    """
    given = inspect.signature(function).parameters.values()
    prefixes = [p.name.removesuffix("reading") for p in given if p.annotation is ReadOptions]

    @functools.wraps(function)
    def run(**arguments: Any) -> None:
        for prefix in prefixes:
            values = {name: arguments.pop(prefix + name) for name in _READING}
            chosen = {name: value for name, value in values.items() if value is not None}
            arguments[f"{prefix}reading"] = ReadOptions(**chosen)
        with errors_in_one_line():
            function(**arguments)

    parameters = [p for p in given if p.annotation is not ReadOptions]
    parameters += [_option(prefix, name) for prefix in prefixes for name in _READING]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run


def _option(prefix: str, name: str) -> inspect.Parameter:
    kind, text = _READING[name]
    panel = f"Reading the {prefix.rstrip('_') or 'input'}"
    annotation = Annotated[kind | None, typer.Option(help=text, rich_help_panel=panel)]  # type: ignore[valid-type]
    return inspect.Parameter(
        prefix + name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
