"""The command `draw`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import boxcull
from boxcull._cli.options import Metric, Source
from boxcull._cli.terminal import messages, say
from boxcull._errors import InputError, Option
from boxcull._io.atomic import replacing
from boxcull._io.options import ReadOptions

if TYPE_CHECKING:
    from boxcull import Detections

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
    from boxcull._cli import files
    from boxcull._drawing.images import as_rgb
    from boxcull._drawing.picture import id_of_file, rows_of_image
    from boxcull._inputs.options import as_fraction

    if output.suffix.lower() not in _SUFFIXES:
        raise InputError(f"its name must end in one of {', '.join(_SUFFIXES)}", source=str(output))
    if output.exists() and output.samefile(path):
        problem = "it is the image itself; choose another "
        raise InputError(problem, Option("output"), source=str(output))
    image, iou_type = as_rgb(path), getattr(reading, "iou_type", None)
    found, objects = _in_pixels(files.load_record(source, reading), image.size), None
    if truth is not None:
        objects = _in_pixels(files.load_record(truth, truth_reading, "truth-"), image.size)

    chosen = id_of_file(path, found, objects) if image_id is None else image_id
    if chosen is None and found.image_ids is not None and found.image_ids.dtype.kind == "O":
        chosen = path.name  # The rows name their images, so none may be taken for this one.
    try:
        found = found[rows_of_image(found, objects, chosen)[0]].replace(image_ids=None)
    except InputError as error:
        raise error.replace(source=str(path)) from None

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
                as_fraction("nms", nms),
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
            image_id=chosen,
            captions=captions,
            scale=scale,
            font=font,
            font_size=font_size,
        )
        with replacing(output) as draft:
            picture.save(draft, quality=92)
    say(f"Saved {output}, of {len(found):,} detection{'s' * (len(found) != 1)}")


def _in_pixels(record: "Detections", size: tuple[int, int]) -> "Detections":
    """YOLO text, and some tables, hold normalized boxes."""
    from boxcull._inputs.units import are_normalized
    from boxcull._io.pixels import SCALABLE

    boxes = record.boxes
    if record.box_format not in SCALABLE or not are_normalized(boxes):
        return record
    return dataclasses.replace(record, boxes=boxes * (size * (boxes.shape[1] // 2)))
