"""The commands `evaluate`, `tune` and `apply`."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.progress import Progress

import boxcull
from boxcull._cli.options import AsJson, Output, Source
from boxcull._cli.terminal import as_flag, messages, print_json, say, shown
from boxcull._errors import InputError, Option
from boxcull._io.atomic import check_writable, replacing
from boxcull._io.options import ReadOptions
from boxcull._records.headings.options import as_names

if TYPE_CHECKING:
    from boxcull import Detections
    from boxcull._evaluation.evaluation import Evaluation

Sources = Annotated[
    list[Path],
    typer.Argument(metavar="INPUT...", help="The candidates; for fusion, a file for each model."),
]
TruthSource = Annotated[
    Path,
    typer.Argument(
        metavar="TRUTH",
        help="The annotations: COCO .json, a table, a data.yaml, or a folder of XML or text.",
        show_default=False,
    ),
]
IouType = Annotated[
    str | None, typer.Option(help="What to evaluate: bbox, segm or keypoints.", show_default="bbox")
]
Protocol = Annotated[str, typer.Option(help="coco, voc07 or voc12. DOTA uses VOC's.")]
Unlisted = Annotated[
    str,
    typer.Option(help="For labels and images that the truth lacks: refuse, ignore or count."),
]


def evaluate(
    source: Source,
    truth: TruthSource,
    iou_type: IouType = None,
    protocol: Protocol = "coco",
    iou_threshold: Annotated[float, typer.Option(help="The least overlap for a match.")] = 0.5,
    score_threshold: Annotated[
        float | None,
        typer.Option(help="Match only higher scores. AP uses them all.", show_default="the best"),
    ] = None,
    max_detections: Annotated[
        int | None,
        typer.Option(
            help="How many of each image and class count toward AP.",
            show_default="100, or more for fuller images",
        ),
    ] = None,
    unlisted: Unlisted = "refuse",
    per_class: Annotated[bool, typer.Option("--per-class", help="List each class too.")] = False,
    rows: Annotated[
        bool, typer.Option("--rows", help="Report as JSON, with each row's status and match.")
    ] = False,
    as_json: AsJson = False,
    report: Annotated[
        Path | None,
        typer.Option(help="Save an .html page that explains the errors. --images adds pictures."),
    ] = None,
    *,
    reading: ReadOptions,
    truth_reading: ReadOptions,
) -> None:
    """Score detections against the ground truth: AP, precision, recall and F1.

    \b
    boxcull evaluate results.json instances.json --iou-type segm
    boxcull evaluate final.csv annotations/ --protocol voc12 --per-class
    boxcull evaluate results.json instances.json --report report.html --images val2017/
    """
    from boxcull._cli import files
    from boxcull._io.images import is_normalized

    _check_output(report, "a report", ".html", ".htm")
    detections, objects, _ = files.load_with_truth(source, reading, truth, truth_reading, iou_type)
    working = "Matching; the first run compiles, which takes a few seconds"
    with _naming_files([source], truth), messages.status(working):
        result = boxcull.evaluate(
            detections,
            objects,
            iou_type=iou_type,
            protocol=protocol,
            iou_threshold=iou_threshold,
            score_threshold=score_threshold,
            max_detections=max_detections,
            unlisted=unlisted,
        )
    if as_json or rows:
        print_json(result.to_dict(rows=rows))
    else:
        sys.stdout.write(result.summary(per_class=per_class) + "\n")
    if protocol == "coco" and is_normalized(objects.boxes, objects.box_format):
        say("The boxes are fractions, so all count as small; --images FOLDER gives their sizes")
    if report is not None:
        from boxcull._evaluation.report import report_page

        with messages.status("Writing the report"), replacing(report) as draft:
            folder = reading.images or truth_reading.images
            pictures = _pictures(result, detections, objects, iou_type, folder) if folder else {}
            title = f"{source.absolute().name} against {truth.absolute().name}"
            draft.write_text(report_page(result, title, pictures), "utf-8")
        say(f"Saved {report}")


def _pictures(
    result: "Evaluation", found: "Detections", truth: "Detections", iou_type: Any, folder: Path
) -> dict[Any, Any]:
    """The worst images, drawn. Only files that are found under the folder are opened."""
    from boxcull._io.images import images_in
    from boxcull._records.lookup import find_images

    files = images_in(folder)
    listing = {file: {"file_name": file.relative_to(folder).as_posix()} for file in files}
    pictures, worst = {}, result.worst_images()
    for key, point in worst.items():
        name = result.images[key].get("file_name", key)
        if (position := find_images([name], listing, are_names=True)[0]) >= 0:
            rows, true_rows = result.rows_of_image(key)
            some = found[rows].filter(score_threshold=point.score_threshold)
            pictures[key] = boxcull.draw(
                files[position],
                some._with(image_ids=None, images={}),
                truth=truth[true_rows]._with(image_ids=None, images={}),
                iou_threshold=result.iou_threshold,
                iou_type=iou_type,
            )
    if len(pictures) < len(worst):
        say(f"{folder} lacks {len(worst) - len(pictures)} of the {len(worst)} worst images")
    return pictures


def tune(
    sources: Sources,
    truth: TruthSource,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Save the recommended settings as .json, for apply."),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(
            help="What you use now: an IoU threshold, or a file of settings.", show_default="0.5"
        ),
    ] = None,
    objective: Annotated[
        str | None,
        typer.Option(help="ap, or f1, for which the score threshold is searched too."),
    ] = None,
    per_class: Annotated[
        bool, typer.Option("--per-class", help="For F1, choose score thresholds by class.")
    ] = False,
    methods: Annotated[
        str | None,
        typer.Option(
            help="Some of hard, diou, linear, gaussian, vote, weighted_vote, soft_vote and boost, "
            "with commas between them.",
            show_default="all that suit the shapes",
        ),
    ] = None,
    iou_type: IouType = None,
    protocol: Protocol = "coco",
    iou_threshold: Annotated[
        float | None,
        typer.Option(help="For F1 and VOC: the least overlap for a match.", show_default="0.5"),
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

    Give it the detector's output from before any suppression. Given several models, it tunes their
    fusion.

    \b
    boxcull tune candidates.parquet instances.json --baseline 0.7 -o settings.json
    boxcull tune candidates.csv annotations/ --objective f1 --methods hard,diou --plot search.png
    boxcull tune small.json large.json instances.json -o fusion.json
    """
    from boxcull._cli import files

    _check_output(plot, "a plot", ".png", ".svg", ".pdf")
    _check_output(output, "a file of settings", ".json")
    if output is not None and output.exists() and any(map(output.samefile, [*sources, truth])):
        problem = "it is one of the inputs; choose another "
        raise InputError(problem, Option("output"), source=str(output))
    current = None if baseline is None else _as_baseline(baseline)
    loaded = [
        files.load_with_truth(source, options, truth, truth_reading, iou_type)
        for source, options in zip(sources, files.shared_options(reading, sources), strict=True)
    ]
    models = [some.found for some in loaded]
    reading = ReadOptions(**{k: v for some in loaded for k, v in some.options.given().items()})
    if isinstance(reading.names, dict):  # COCO's ids were mapped to classes, which no flag does.
        if per_class:
            problem = " saves thresholds by the input's own labels; give it a truth with COCO's ids"
            raise InputError(Option("per_class"), problem)
        reading = reading.replace(names=None)
    bar = Progress(console=messages, transient=True, disable=not messages.is_terminal)
    with _naming_files(sources, truth), bar:
        task = bar.add_task("Trying settings; the first run compiles", total=None)
        result = boxcull.tune(
            models if len(models) > 1 else models[0],
            loaded[0].truth,
            baseline=current,
            objective=objective,
            per_class=per_class,
            methods=None if methods is None else as_names(methods),
            iou_type=iou_type,
            protocol=protocol,
            iou_threshold=iou_threshold,
            max_detections=max_detections,
            unlisted=unlisted,
            seed=seed,
            progress=lambda done, total: bar.update(task, completed=done, total=total),
        )

    kept = f"kept{sources[0].suffix * sources[0].is_file()}"
    flags = (as_flag(Option(name, value)) for name, value in reading.given().items())
    command = " ".join([result.settings.command(sources, kept, output), *flags])
    if as_json:
        print_json(result.to_dict() | {"command": command})
    else:
        sys.stdout.write(f"{result.summary(every_trial=table)}\n\n{shown(command)}\n")
    if output is not None:
        with replacing(output) as draft:
            result.settings.save(draft)
        say(f"Saved {output}")
    elif result.settings.needs_file:
        say("That command needs the settings' file: run tune again with -o settings.json")
    if plot is not None:
        with replacing(plot) as draft:
            result.plot(shown(", ".join(source.name for source in sources))).savefig(draft)
        say(f"Saved {plot}")


def apply(
    settings: Annotated[
        Path, typer.Argument(metavar="SETTINGS", help="The file that tune -o saved.")
    ],
    sources: Sources,
    output: Output = None,
    *,
    reading: ReadOptions,
) -> None:
    """Turn candidates into final detections, with the settings that tune found.

    \b
    boxcull apply settings.json new.csv -o final.csv
    """
    from boxcull._cli import files

    chosen = boxcull.load_settings(settings)
    if len(sources) != (chosen.models or 1):
        problem = f"it takes one input for each model: {chosen.models or 1}, not {len(sources)}"
        raise InputError(problem, source=str(settings))
    files.run_on(
        sources,
        reading,
        output,
        lambda records: chosen.apply(records if chosen.models else records[0]),
        iou_type=chosen.arguments.get("iou_type"),
        weighing=chosen.call != "nms",
    )


def _as_baseline(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return float(text)
    return boxcull.load_settings(text)


def _check_output(path: Path | None, kind: str, *suffixes: str) -> None:
    """So that a slip shows before the work is done."""
    if path is not None:
        if path.suffix.lower() not in suffixes:
            problem = f"the name of {kind} must end in {' or '.join(suffixes)}"
            raise InputError(problem, source=str(path))
        check_writable(path)


@contextlib.contextmanager
def _naming_files(sources: Sequence[Path], truth: Path) -> Iterator[None]:
    """The library's errors name arguments and count rows from 0. A command's name the files."""
    inputs = ", ".join(map(str, sources))
    paths = {"detections": inputs, "candidates": inputs, "truth": str(truth)}
    try:
        yield
    except InputError as error:
        record, _, field = (error.argument or "").partition(".")
        if record not in paths:
            raise
        subject = field or "it" if error.row is None else f"{field}: box {error.row + 1}"
        raise InputError(f"{subject} ", *error.args, source=paths[record]) from None
