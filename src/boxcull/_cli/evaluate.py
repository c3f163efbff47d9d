"""The commands `evaluate` and `tune`."""

import contextlib
import dataclasses
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import Progress

import boxcull
from boxcull._cli.options import AsJson, Source
from boxcull._cli.terminal import messages, print_json, say, shown
from boxcull._io.atomic import check_writable, replacing
from boxcull._io.options import ReadOptions, as_names

TruthSource = Annotated[
    Path,
    typer.Argument(
        metavar="TRUTH",
        help="The annotations: COCO .json, a table, or a folder of VOC XML or YOLO text.",
        show_default=False,
    ),
]
Unlisted = Annotated[
    str,
    typer.Option(help="For labels and images that the truth lacks: refuse, ignore or count."),
]

_PLOT_SUFFIXES = ".png", ".svg", ".pdf"
_ROW = re.compile(r"(^[\w.]+: | \(first in )row (\d+)")  # Not one in a label that is quoted.


def evaluate(
    source: Source,
    truth: TruthSource,
    iou_threshold: Annotated[float, typer.Option(help="The least overlap for a match.")] = 0.5,
    score_threshold: Annotated[
        float | None, typer.Option(help="Match only higher scores. AP uses them all.")
    ] = None,
    unlisted: Unlisted = "refuse",
    per_class: Annotated[bool, typer.Option("--per-class", help="List each class too.")] = False,
    rows: Annotated[
        bool, typer.Option("--rows", help="Report as JSON, with each row's fate and match.")
    ] = False,
    as_json: AsJson = False,
    *,
    reading: ReadOptions,
    truth_reading: ReadOptions,
) -> None:
    """Score detections against the truth: COCO's AP, precision, recall and F1.

    \b
    boxcull evaluate results.json instances.json
    boxcull evaluate final.csv annotations/ --score-threshold 0.25 --per-class
    """
    from boxcull._cli import files
    from boxcull._inputs.units import are_normalized

    detections, objects = files.load_with_truth(source, reading, truth, truth_reading)
    working = "Matching; the first run compiles, which takes a few seconds"
    with _naming_files(source, truth), messages.status(working):
        result = boxcull.evaluate(
            detections,
            objects,
            iou_threshold=iou_threshold,
            score_threshold=score_threshold,
            unlisted=unlisted,
        )
    if as_json or rows:
        print_json(result.to_dict(rows=rows))
    else:
        sys.stdout.write(result.summary(per_class=per_class) + "\n")
    if len(objects) and are_normalized(objects.boxes):
        say("The boxes are fractions, so all count as small; --images FOLDER gives their sizes")


def tune(
    source: Source,
    truth: TruthSource,
    objective: Annotated[
        str, typer.Option(help="ap, or f1, for which the score threshold is searched too.")
    ] = "ap",
    methods: Annotated[
        str, typer.Option(help="The methods to try, with commas between them.")
    ] = "hard,diou,linear,gaussian,vote",
    iou_threshold: Annotated[
        float | None,
        typer.Option(help="For F1: the least overlap for a match.", show_default="0.5"),
    ] = None,
    max_detections: Annotated[
        int | None,
        typer.Option(
            help="The most boxes to keep for each image.",
            show_default="100, or more for fuller images",
        ),
    ] = None,
    unlisted: Unlisted = "refuse",
    seed: Annotated[int, typer.Option(help="Splits the images to measure the gain.")] = 0,
    table: Annotated[bool, typer.Option("--table", help="List every setting tried.")] = False,
    plot: Annotated[Path | None, typer.Option(help="Save a .png, .svg or .pdf of them.")] = None,
    as_json: AsJson = False,
    *,
    reading: ReadOptions,
    truth_reading: ReadOptions,
) -> None:
    """Find the best suppression for a detector's candidates, and what it gains on unseen images.

    Give it the detector's output from before any suppression.

    \b
    boxcull tune candidates.parquet instances.json --plot search.png
    boxcull tune candidates.csv annotations/ --objective f1 --methods hard,diou
    """
    from boxcull._cli import files

    if plot is not None and plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise ValueError(f"{plot}: a plot's name must end in {', '.join(_PLOT_SUFFIXES)}")
    if plot is not None:
        check_writable(plot)
    candidates, objects = files.load_with_truth(source, reading, truth, truth_reading)
    bar = Progress(console=messages, transient=True, disable=not messages.is_terminal)
    with _naming_files(source, truth), bar:
        task = bar.add_task("Trying settings; the first run compiles", total=None)
        result = boxcull.tune(
            candidates,
            objects,
            objective=objective,
            methods=as_names(methods),
            iou_threshold=iou_threshold,
            max_detections=max_detections,
            unlisted=unlisted,
            seed=seed,
            progress=lambda done, total: bar.update(task, completed=done, total=total),
        )

    reading = dataclasses.replace(reading, images=reading.images or truth_reading.images)
    command = " ".join(
        [
            result.settings.command(source, f"kept{source.suffix * source.is_file()}"),
            *_flags(reading),
        ]
    )
    if as_json:
        print_json(result.to_dict() | {"command": command})
    else:
        sys.stdout.write(f"{result.summary(every_trial=table)}\n\n{shown(command)}\n")
    if plot is not None:
        with replacing(plot) as draft:
            result.plot(shown(source.name)).savefig(draft)
        say(f"Saved {plot}")


@contextlib.contextmanager
def _naming_files(source: Path, truth: Path) -> Iterator[None]:
    """Rewords the library's errors, which name arguments and count rows from 0."""
    try:
        yield
    except ValueError as error:
        text = re.sub(r"\bunlisted='(\w+)'", r"--unlisted \1", str(error))
        text = _ROW.sub(lambda m: f"{m[1]}box {int(m[2]) + 1}", text)
        if blamed := re.match(r"(detections|candidates|truth)[. ]", text):
            subject = "it " * blamed[0].endswith(" ")
            text = f"{truth if blamed[1] == 'truth' else source}: {subject}{text[blamed.end() :]}"
        raise ValueError(text) from None


def _flags(reading: ReadOptions) -> list[str]:
    """The options with which another command reads the same file in the same way."""
    return [
        f"--{name.replace('_', '-')} {shlex.quote(str(value))}"
        for name, value in vars(reading).items()
        if value != getattr(ReadOptions, name)
    ]
