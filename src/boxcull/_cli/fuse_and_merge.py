"""The commands `fuse` and `merge`."""

import functools
from pathlib import Path
from typing import Annotated

import typer

import boxcull
from boxcull._cli.options import (
    Decay,
    IouType,
    MaxDetections,
    Metric,
    Output,
    ScoreThreshold,
    Sigma,
    Source,
)
from boxcull._io.options import ReadOptions, as_number_list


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
    score_threshold: ScoreThreshold = None,
    max_detections: MaxDetections = None,
    *,
    reading: ReadOptions,
) -> None:
    """Combine several models' detections, in the columns and format of the first.

    \b
    boxcull fuse small.json large.json -o fused.json
    boxcull fuse a.csv b.csv c.csv -o fused.csv --weights 2,1,1 --iou-threshold 0.7
    """
    from boxcull._cli import files

    work = functools.partial(
        boxcull.fuse,
        method=method,
        weights=None if weights is None else as_number_list("weights", weights),
        iou_threshold=iou_threshold,
        score_rule=score_rule,
        score_threshold=score_threshold,
        max_detections=max_detections,
    )
    files.run_on(sources, reading, output, work, weighing=True)


def merge(
    source: Source,
    output: Output = None,
    method: Annotated[str, typer.Option(help="vote or union.")] = "vote",
    iou_threshold: Annotated[
        float | None,
        typer.Option(help="Drop boxes that overlap a better one by more.", show_default="0.5"),
    ] = None,
    vote_threshold: Annotated[
        float | None,
        typer.Option(help="Boxes vote if they overlap by more.", show_default="--iou-threshold"),
    ] = None,
    vote_sigma: Annotated[
        float | None, typer.Option(help="Weigh voters by exp(-(1 - IoU)^2 / this) too.")
    ] = None,
    boost_threshold: Annotated[
        float | None, typer.Option(help="Raise scores that boxes overlapping by more support.")
    ] = None,
    decay: Decay = None,
    sigma: Sigma = None,
    metric: Metric = "iou",
    iou_type: IouType = None,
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
    from boxcull._cli import files

    work = functools.partial(
        boxcull.merge,
        method=method,
        iou_threshold=iou_threshold,
        vote_threshold=vote_threshold,
        vote_sigma=vote_sigma,
        boost_threshold=boost_threshold,
        decay=decay,
        sigma=sigma,
        metric=metric,
        iou_type=iou_type,
        score_threshold=score_threshold,
        max_detections=max_detections,
    )
    weighing = method == "vote" or decay is not None
    files.run_on([source], reading, output, lambda one: work(*one), iou_type, weighing)
