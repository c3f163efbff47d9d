"""The commands `nms` and `soft-nms`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import boxcull
from boxcull._cli.options import (
    IouThreshold,
    IouType,
    MaxDetections,
    Metric,
    Output,
    ScoreThreshold,
    Sigma,
    Source,
)
from boxcull._extras import advice
from boxcull._io.options import ReadOptions

if TYPE_CHECKING:
    from boxcull._io.table import Table

_ON_DASK = "On Dask, for a folder or quoted glob of Parquet"
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Work on this cluster.", rich_help_panel=_ON_DASK),
]
Workers = Annotated[
    int | None,
    typer.Option(min=1, help="Start so many workers on this machine.", rich_help_panel=_ON_DASK),
]


def nms(
    source: Source,
    output: Output = None,
    iou_threshold: IouThreshold = 0.5,
    metric: Metric = "iou",
    score_threshold: ScoreThreshold = None,
    max_detections: MaxDetections = None,
    iou_type: IouType = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
    *,
    reading: ReadOptions,
) -> None:
    """Drop each box that overlaps a better one of its image and label.

    \b
    boxcull nms candidates.csv -o final.csv
    boxcull nms results.json -o final.parquet --iou-threshold 0.7 --max-detections 100
    boxcull nms labels/ -o final/ --score-column last
    boxcull nms slide/ -o final.parquet --workers 4
    """
    options = {
        "iou_threshold": iou_threshold,
        "metric": metric,
        "score_threshold": score_threshold,
        "max_detections": max_detections,
    }
    _suppress("nms", source, output, reading, iou_type, options, scheduler, workers)


def soft_nms(
    source: Source,
    output: Output = None,
    decay: Annotated[str, typer.Option(help="gaussian or linear.")] = "gaussian",
    sigma: Sigma = None,
    iou_threshold: Annotated[
        float | None, typer.Option(help="For linear decay: where it starts.", show_default="0.3")
    ] = None,
    metric: Metric = "iou",
    score_threshold: ScoreThreshold = 0.001,
    max_detections: MaxDetections = None,
    iou_type: IouType = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
    *,
    reading: ReadOptions,
) -> None:
    """Lower the score of each box that overlaps a better one of its image and label.

    \b
    boxcull soft-nms candidates.csv -o final.csv
    boxcull soft-nms results.json -o final.json --decay linear --iou-threshold 0.5
    """
    options = {
        "decay": decay,
        "sigma": sigma,
        "iou_threshold": iou_threshold,
        "metric": metric,
        "score_threshold": score_threshold,
        "max_detections": max_detections,
    }
    _suppress("soft_nms", source, output, reading, iou_type, options, scheduler, workers)


def _suppress(
    call: str,
    source: Path,
    output: Path | None,
    reading: ReadOptions,
    iou_type: str | None,
    options: dict[str, Any],
    scheduler: str | None,
    workers: int | None,
) -> None:
    from boxcull._cli import files

    files.check_output(output)
    reading, is_soft = reading.replace(iou_type=iou_type), call == "soft_nms"
    if scheduler is not None or workers is not None:
        try:
            from boxcull._cli import cluster
        except ModuleNotFoundError as error:
            raise ImportError(advice("work on a cluster", error)) from None
        cluster.suppress(call, source, output, reading, options, scheduler, workers)
        return
    table = files.load_scored(source, reading, iou_type=iou_type, as_weights=is_soft)

    def suppressed(table: "Table") -> "Table":
        found = getattr(boxcull, call)(**files.as_arguments(table, iou_type), **options)
        return table.take(found[0]).with_scores(found[1]) if is_soft else table.take(found)

    files.run_and_save(source, table, suppressed, output, reading)
