"""The command `draw`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import boxcull
from boxcull._cli.options import IouType, Metric, Source
from boxcull._cli.terminal import messages, say
from boxcull._errors import InputError, Option
from boxcull._io.atomic import replacing
from boxcull._io.messages import errors_from, warn_of_input
from boxcull._io.options import ReadOptions

if TYPE_CHECKING:
    from boxcull import Detections
    from boxcull._io.table import Table

_SUFFIXES = ".png", ".jpg", ".jpeg", ".webp"


def draw(
    path: Annotated[
        Path, typer.Argument(metavar="IMAGE", help="The image to draw on.", show_default=False)
    ],
    source: Source,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .png, .jpg or .webp file.")
    ] = Path("boxcull-draw.png"),
    image_id: Annotated[
        str | None,
        typer.Option(help="Which of the file's images this is.", show_default="by IMAGE's name"),
    ] = None,
    score_threshold: Annotated[float | None, typer.Option(help="Show only higher scores.")] = None,
    nms: Annotated[
        float | None,
        typer.Option(help="Suppress at this overlap, and show the kept boxes against the rest."),
    ] = None,
    metric: Metric = "iou",
    truth: Annotated[
        Path | None, typer.Option(help="Annotations: show true and false positives, and misses.")
    ] = None,
    iou_threshold: Annotated[
        float, typer.Option(help="With --truth: the least overlap for a match.")
    ] = 0.5,
    iou_type: IouType = None,
    only: Annotated[
        str | None,
        typer.Option(metavar="errors", help="With --truth: show only false positives and misses."),
    ] = None,
    captions: Annotated[bool, typer.Option(help="Write labels and scores.")] = True,
    scale: Annotated[float | None, typer.Option(help="How much to enlarge the image.")] = None,
    font: Annotated[Path | None, typer.Option(help="A TrueType or OpenType file.")] = None,
    font_size: Annotated[float | None, typer.Option(help="In pixels.")] = None,
    *,
    reading: ReadOptions,
    truth_reading: ReadOptions,
) -> None:
    """Draw detections on an image: by label, kept against suppressed, or against ground truth.

    \b
    boxcull draw street.jpg final.csv -o street.png
    boxcull draw street.jpg candidates.csv --nms 0.5 --score-threshold 0.25
    boxcull draw 000000000139.jpg results.json --truth instances.json --only errors
    """
    from boxcull._drawing.images import as_rgb
    from boxcull._evaluation.text import counted
    from boxcull._inputs.options import as_fraction

    if output.suffix.lower() not in _SUFFIXES:
        raise InputError(f"its name must end in one of {', '.join(_SUFFIXES)}", source=str(output))
    if output.exists() and output.samefile(path):
        problem = "it is the image itself; choose another "
        raise InputError(problem, Option("output"), source=str(output))
    if nms is not None:
        as_fraction("nms", nms)
    elif metric != "iou":
        warn_of_input(Option("metric"), " is ignored without ", Option("nms"))
    if truth is None and (unused := truth_reading.given()):
        warn_of_input(Option(f"truth_{min(unused)}"), " is ignored without ", Option("truth"))
    try:
        image = as_rgb(path)
    except OSError as error:  # Pillow does not name a file that is damaged.
        raise InputError(error.strerror or str(error), source=str(path)) from None
    inputs = [(source, reading, "")]
    if truth is not None:
        inputs.append((truth, truth_reading, "truth-"))
    records = _records_of_image(inputs, path, image_id, image.size, iou_type)
    found, objects = records[0], records[1] if truth else None

    if found.scores is None and len(found) and (nms is not None or score_threshold is not None):
        problem = "no column holds a score; pass "
        raise InputError(problem, Option("score_column", "NAME"), source=str(source))
    found, keep = found.filter(score_threshold=score_threshold), None
    with messages.status("Drawing; the first run compiles, which takes a few seconds"):
        if len(found) and nms is not None:
            shapes, box_format = found.shapes(iou_type)
            keep = boxcull.explain(
                shapes,
                found.scores,
                nms,
                labels=found.labels,
                box_format=box_format,
                metric=metric,
            )
        picture = boxcull.draw(
            image,
            found,
            keep=keep,
            truth=objects,
            iou_threshold=iou_threshold,
            iou_type=iou_type,
            only=only,
            captions=captions,
            scale=scale,
            font=font,
            font_size=font_size,
        )
        with replacing(output) as draft:
            picture.save(draft, quality=92)
    if len(found) and found.box_format != "pose" and _are_outside(found, image.size):
        warn_of_input(f"{source}: no shape lies in the image, of {image.width} by {image.height}")
    say(f"Saved {output}, of {counted(len(found), 'detection')}")


def _are_outside(found: "Detections", size: tuple[int, int]) -> bool:
    corners = boxcull.convert(found.boxes, found.box_format, "xyxy")
    return bool(((corners[:, :2] > size) | (corners[:, 2:] < 0)).any(axis=1).all())


def _records_of_image(
    inputs: list[Any], path: Path, image_id: Any, size: tuple[int, int], iou_type: str | None
) -> list["Detections"]:
    """From each file, and its options and their prefix, the rows of the image at `path`."""
    from boxcull._cli import files
    from boxcull._drawing.selection import id_of_file, rows_of_image
    from boxcull._io.records import as_record

    tables, records = [], []
    for source, options, prefix in inputs:
        tables.append(
            files.load(source, options.replace(iou_type=iou_type, decodes_all=False), prefix)
        )
        with errors_from(source):
            records.append(as_record(tables[-1]))
    found, truth = records[0], records[1] if len(records) > 1 else None

    image_id = id_of_file(path, found, truth) if image_id is None else image_id
    if image_id is None and found.image_ids is not None and found.image_ids.dtype.kind == "O":
        image_id = path.name  # The rows name their images, so none may be taken for this one.
    with errors_from(path):
        rows = rows_of_image(found, truth, image_id, size[::-1])
    for i, table in enumerate(tables):
        with errors_from(inputs[i][0]):
            records[i] = as_record(_in_pixels(table, rows[i], size, iou_type))._with(image_ids=None)
    return records


def _in_pixels(table: "Table", rows: Any, size: tuple[int, int], iou_type: str | None) -> "Table":
    """Those rows, with their masks and keypoints. YOLO text holds normalized shapes."""
    import numpy as np

    from boxcull._io import images, segmentation

    chosen, sizes = table.take(rows), np.full((len(rows), 2), size, float)
    if images.is_normalized(table.boxes, table.columns.box_format):
        chosen = images.scaled(chosen, sizes)
    return segmentation.with_shapes(chosen, sizes, iou_type)
