"""The command `explain`."""

import sys
from typing import Annotated

import typer

import boxcull
from boxcull._cli.options import (
    AsJson,
    IouThreshold,
    IouType,
    MaxDetections,
    Metric,
    ScoreThreshold,
    Source,
)
from boxcull._cli.terminal import WORKING, messages, print_json, shown
from boxcull._errors import InputError
from boxcull._io.messages import errors_from
from boxcull._io.options import ReadOptions


def explain(
    source: Source,
    iou_threshold: IouThreshold = 0.5,
    metric: Metric = "iou",
    score_threshold: ScoreThreshold = None,
    max_detections: MaxDetections = None,
    iou_type: IouType = None,
    image_id: Annotated[str | None, typer.Option(help="Report on this image only.")] = None,
    label: Annotated[str | None, typer.Option(help="Report on this label only.")] = None,
    as_json: AsJson = False,
    *,
    reading: ReadOptions,
) -> None:
    """Say what nms does with each box, and why.

    \b
    boxcull explain candidates.csv --score-threshold 0.25
    boxcull explain results.json --image-id 139 --label 62 --json
    """
    from boxcull._cli import files
    from boxcull._inputs.names import are_same_name

    table = files.load_scored(source, reading, iou_type=iou_type)
    with errors_from(source):
        table.check_rows_are_apart()
    with messages.status(WORKING):
        report = boxcull.explain(
            **files.as_arguments(table, iou_type),
            iou_threshold=iou_threshold,
            metric=metric,
            score_threshold=score_threshold,
            max_detections=max_detections,
        )

    columns = {"image_id": table.image_ids, "label": table.labels}
    ids = {name: some.values().tolist() for name, some in columns.items() if some is not None}
    rows = list(range(len(table)))
    for name, wanted in ("image_id", image_id), ("label", label):
        if wanted is not None:
            values = ids.get(name)
            rows = [row for row in rows if values and are_same_name(str(values[row]), wanted)]
            if not rows:
                raise InputError(f"no box has the {name} {wanted!r}", source=str(source))

    if as_json:
        print_json(
            [
                {
                    "index": row,
                    "place": table.place(row),
                    **{name: values[row] for name, values in ids.items()},
                    "score": float(report.scores[row]),
                    "reason": report.reason[row],
                    "suppressed_by": int(report.suppressed_by[row]),
                    "overlap": float(report.overlap[row]),
                }
                for row in rows
            ]
        )
        return
    for row in rows:
        heading = "".join(f"{values[row]}: " for values in ids.values())
        sys.stdout.write(shown(heading + report.sentence(row, table.place)) + "\n")
