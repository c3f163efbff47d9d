"""Reading and writing for a command. This loads Polars and Numba: import it inside the command."""

import dataclasses
import io
import sys
from pathlib import Path

from rich.text import Text

from boxcull._cli.terminal import as_flags, messages, say, shown
from boxcull._inputs.units import are_normalized
from boxcull._io import api
from boxcull._io.atomic import check_writable
from boxcull._io.column_mapping import Roles
from boxcull._io.formats import delimited
from boxcull._io.options import ReadOptions
from boxcull._io.pixels import holds_fractions
from boxcull._io.records import as_record
from boxcull._io.table import Table, naming
from boxcull._records.detections import Detections
from boxcull._records.truth import Truth


def load(path: Path, reading: ReadOptions, prefix: str = "") -> Table:
    """`prefix` starts the names of this file's options, as "truth-" does."""
    with messages.status(Text(shown(f"Reading {path}"))):
        try:
            return api.load(path, reading)
        except ValueError as error:
            raise ValueError(as_flags(str(error), prefix)) from None


def load_scored(path: Path, reading: ReadOptions, *, weighing: bool = False) -> Table:
    """`weighing` says that the scores will be decayed or serve as weights."""
    sheet = load(path, reading)
    with naming(path):
        return sheet.scored(weighing=weighing)


def load_record(path: Path, reading: ReadOptions, prefix: str = "") -> Detections:
    """What `boxcull.read` gives."""
    sheet = load(path, reading, prefix)
    with naming(path):
        return as_record(sheet)


def load_with_truth(
    path: Path, reading: ReadOptions, truth_path: Path, truth_reading: ReadOptions
) -> tuple[Detections, Detections]:
    """Detections and their truth in the same units: one's image sizes serve the other too."""
    images = truth_reading.images or reading.images
    truth = load_record(truth_path, dataclasses.replace(truth_reading, images=images), "truth-")
    images = reading.images or images
    if images is None and isinstance(truth, Truth) and not are_normalized(truth.boxes):
        images = truth
    return load_record(path, dataclasses.replace(reading, images=images)), truth


def check_output(output: Path | None) -> None:
    """So that a slip shows before the work is done."""
    if output is not None:
        with naming(output):
            api.output_suffix(output)
        check_writable(output)


def save(sheet: Table, output: Path | None, reading: ReadOptions) -> None:
    if output is None:
        _print(sheet)
        return
    with messages.status(Text(shown(f"Writing {output}"))):
        left_out = api.save(sheet, output, reading)
    if output.suffix.lower() == ".json" and holds_fractions(sheet):
        say("The boxes are fractions, where COCO has pixels; --images FOLDER gives their sizes")
    if left_out:
        say(f"{output} has no place for {', '.join(map(repr, left_out))}")


def summarise(given: int, kept: int, roles: Roles) -> None:
    """Names the columns that set the groups, since one that was not recognised would not."""
    groups = [repr(name) for name in (roles.image, roles.label) if name]
    within = f"each {' and '.join(groups)}" if groups else "one image and label"
    say(f"{kept:,} of {given:,} boxes remain, within {within}")


def _print(sheet: Table) -> None:
    text = io.BytesIO()
    delimited.write_to(sheet, text, None)
    if sys.stdout.isatty():
        for line in text.getvalue().decode("utf-8-sig").splitlines():
            sys.stdout.write("\t".join(map(shown, line.split("\t"))) + "\n")
    else:
        sys.stdout.buffer.write(text.getbuffer())
    sys.stdout.flush()
