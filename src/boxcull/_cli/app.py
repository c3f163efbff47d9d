"""The commands and their options. Each loads what it needs when it runs, so `--help` is quick."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

import boxcull
from boxcull._cli import demo as sample

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@app.callback()
def about() -> None:
    """Turn a detector's overlapping boxes into final detections."""


@app.command()
def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Where to save the before-and-after picture.")
    ] = Path("boxcull-demo.png"),
    iou_threshold: Annotated[float, typer.Option(help="Drop boxes that overlap more.")] = 0.5,
    score_threshold: Annotated[float, typer.Option(help="Keep only higher scores.")] = 0.25,
) -> None:
    """Suppress a real detector's boxes on a sample photograph."""
    found = sample.load()
    with _errors_in_one_line():
        with messages.status("Suppressing; the first run compiles, which takes a few seconds"):
            keep = boxcull.nms(
                found.boxes,
                found.scores,
                iou_threshold,
                labels=found.labels,
                score_threshold=score_threshold,
            )
        Console().print(sample.table(found, keep))
        sample.before_and_after(found, keep).save(output)
    messages.print(f"Saved {output}")


@app.command()
def warm_up(
    box_format: Annotated[
        list[str] | None,
        typer.Option(help="A format to compile for; may be repeated.", show_default="xyxy"),
    ] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(help="A metric to compile for; may be repeated.", show_default="iou"),
    ] = None,
) -> None:
    """Compile the kernels into the disk cache, as a step in building an image."""
    start = time.perf_counter()
    with _errors_in_one_line(), messages.status("Compiling"):
        boxcull.warm_up(box_formats=box_format or ["xyxy"], metrics=metric or ["iou"])
    messages.print(f"Ready in {time.perf_counter() - start:.1f} s")


@contextlib.contextmanager
def _errors_in_one_line() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        messages.print(f"boxcull: {error}")
        raise typer.Exit(1) from None
