"""The command `explain`."""

import sys
from typing import Annotated

import typer

import boxcull
from boxcull._cli.options import AsJson, IouThreshold, MaxDetections, Metric, ScoreThreshold, Source
from boxcull._cli.suppressing import WORKING
from boxcull._cli.terminal import messages, print_json, shown
from boxcull._io.options import ReadOptions


def explain(
    source: Source,
    iou_threshold: IouThreshold = 0.5,
    metric: Metric = "iou",
    score_threshold: ScoreThreshold = None,
    max_detections: MaxDetections = None,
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
    import numpy as np

    from boxcull._cli import files
    from boxcull._inputs.ids import nfc

    sheet = files.load_scored(source, reading)
    with messages.status(WORKING):
        fates = boxcull.explain(
            sheet.boxes,
            sheet.scores,
            iou_threshold,
            **sheet.groups(),
            metric=metric,
            score_threshold=score_threshold,
            max_detections=max_detections,
        )

    ids, is_wanted = {}, np.ones(len(sheet), bool)
    for name, some, wanted in (
        ("image_id", sheet.image_ids, image_id),
        ("label", sheet.labels, label),
    ):
        if some is not None:
            ids[name] = some.values().tolist()
        if wanted is not None:
            text = nfc(wanted)
            is_wanted &= [nfc(str(v)) == text for v in ids[name]] if name in ids else False
            if not is_wanted.any():
                raise ValueError(f"{source}: no box has the {name} {wanted!r}")
    rows = np.flatnonzero(is_wanted).tolist()

    if as_json:
        print_json(
            [
                {
                    "index": row,
                    "place": sheet.place(row),
                    **{name: values[row] for name, values in ids.items()},
                    "score": float(fates.scores[row]),
                    "reason": fates.reason[row],
                    "suppressed_by": int(fates.suppressed_by[row]),
                    "overlap": float(fates.overlap[row]),
                }
                for row in rows
            ]
        )
        return
    for row in rows:
        heading = "".join(f"{values[row]}: " for values in ids.values())
        sys.stdout.write(shown(heading + fates.sentence(row, sheet.place)) + "\n")
