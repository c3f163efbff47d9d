"""The commands and their options. Each loads what it needs when it runs, so `--help` is quick."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

import boxcull
from boxcull._cli import draw, evaluate, explain, fuse_and_merge, info, merge_tiles, nms
from boxcull._cli.options import command
from boxcull._cli.terminal import WORKING, messages, results, say
from boxcull._io.atomic import replacing

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for function in (
    nms.nms,
    nms.soft_nms,
    fuse_and_merge.merge,
    fuse_and_merge.fuse,
    merge_tiles.merge_tiles,
    explain.explain,
    evaluate.evaluate,
    evaluate.tune,
    evaluate.apply,
    draw.draw,
    info.info,
):
    app.command()(command(function))


@app.callback()
def about() -> None:
    """Turn a detector's overlapping boxes into final detections."""


@app.command()
@command
def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Where to save the before-and-after picture.")
    ] = Path("boxcull-demo.png"),
    iou_threshold: Annotated[float, typer.Option(help="Drop boxes that overlap more.")] = 0.5,
    score_threshold: Annotated[float, typer.Option(help="Keep only higher scores.")] = 0.25,
) -> None:
    """Suppress a real detector's boxes on a sample image."""
    from boxcull._cli import demo as sample

    found = sample.load()
    options: dict[str, Any] = {"labels": found.labels, "score_threshold": score_threshold}
    with messages.status(WORKING):
        keep = boxcull.nms(found.boxes, found.scores, iou_threshold, **options)
    results.print(sample.table(found, keep))
    with replacing(output) as draft:
        sample.before_and_after(found, keep).save(draft)
    say(f"Saved {output}")


@app.command()
@command
def warm_up(
    call: Annotated[
        list[str] | None,
        typer.Option(help="A function to compile for; may be repeated.", show_default="all"),
    ] = None,
    box_format: Annotated[
        list[str] | None,
        typer.Option(help="A format to compile for; may be repeated.", show_default="xyxy"),
    ] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(help="A metric to compile for; may be repeated.", show_default="iou"),
    ] = None,
    cpu_level: Annotated[
        list[str] | None,
        typer.Option(help="Also compile for this, such as x86-64-v3; may be repeated."),
    ] = None,
) -> None:
    """Compile the kernels into the disk cache, as a step in building a container."""
    start = time.perf_counter()
    with messages.status("Compiling"):
        boxcull.warm_up(
            calls=call,
            box_formats=box_format or ["xyxy"],
            metrics=metric or ["iou"],
            cpu_levels=cpu_level or [],
        )
    say(f"Ready in {time.perf_counter() - start:.1f} s")
