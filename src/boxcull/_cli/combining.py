"""The commands `fuse` and `merge`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

import boxcull
from boxcull._cli.options import IouThreshold, MaxDetections, Metric, Output, ScoreThreshold, Source
from boxcull._cli.suppressing import WORKING
from boxcull._cli.terminal import messages
from boxcull._io.options import ReadOptions


def fuse(
    sources: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="A file or folder for each model.")
    ],
    output: Output = None,
    method: Annotated[str, typer.Option(help="wbf or nmw.")] = "wbf",
    weights: Annotated[
        str | None, typer.Option(help="A number for each input, with commas between them.")
    ] = None,
    iou_threshold: Annotated[float, typer.Option(help="Fuse boxes that overlap by more.")] = 0.55,
    score_rule: Annotated[
        str | None, typer.Option(help="avg, max, box_and_model_avg or absent_model_aware_avg.")
    ] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Combine several models' detections, in the columns and format of the first.

    \b
    boxcull fuse small.json large.json -o fused.json
    boxcull fuse a.csv b.csv c.csv -o fused.csv --weights 2,1,1 --iou-threshold 0.7
    """
    from boxcull._cli import files
    from boxcull._io.joining import fused

    files.check_output(output)
    try:
        shares = None if weights is None else [float(weight) for weight in weights.split(",")]
    except ValueError:
        raise ValueError(f"weights must be numbers such as 2,1, not {weights!r}") from None
    sheets = [
        (path, files.load_scored(path, _fitted(reading, path), weighing=True)) for path in sources
    ]
    with messages.status(WORKING):
        result = fused(
            sheets,
            method=method,
            weights=shares,
            iou_threshold=iou_threshold,
            score_rule=score_rule,
        )
    files.save(result, output, reading)
    files.summarise(sum(len(sheet) for _, sheet in sheets), len(result), result.roles)


def _fitted(reading: ReadOptions, path: Path) -> ReadOptions:
    """One set of options serves every input, less those that a file's format has no use for."""
    if path.suffix.lower() == ".json":
        reading = dataclasses.replace(reading, box_format=None)
    if path.suffix.lower() not in ("", ".txt") and reading.score_column in ("second", "last"):
        reading = dataclasses.replace(reading, score_column=None)
    return reading


def merge(
    source: Source,
    output: Output = None,
    method: Annotated[str, typer.Option(help="vote or union.")] = "vote",
    iou_threshold: IouThreshold = 0.5,
    vote_threshold: Annotated[
        float | None,
        typer.Option(help="Boxes vote if they overlap by more.", show_default="--iou-threshold"),
    ] = None,
    metric: Metric = "iou",
    score_threshold: ScoreThreshold = None,
    max_detections: MaxDetections = None,
    *,
    reading: ReadOptions,
) -> None:
    """Suppress as nms does, and let the suppressed boxes reshape the kept ones.

    \b
    boxcull merge candidates.csv -o final.csv --vote-threshold 0.8
    boxcull merge fragments.json -o whole.json --method union --metric ios
    """
    import numpy as np

    from boxcull._cli import files

    files.check_output(output)
    sheet = files.load_scored(source, reading, weighing=method == "vote")
    with messages.status(WORKING):
        merged = boxcull.merge(
            boxcull.Detections(
                sheet.boxes, sheet.scores, **sheet.groups(), columns={"row": np.arange(len(sheet))}
            ),
            method=method,
            iou_threshold=iou_threshold,
            vote_threshold=vote_threshold,
            metric=metric,
            score_threshold=score_threshold,
            max_detections=max_detections,
        )
    result = sheet.take(merged.columns["row"]).with_boxes(merged.boxes)
    files.save(result, output, reading)
    files.summarise(len(sheet), len(result), result.roles)
