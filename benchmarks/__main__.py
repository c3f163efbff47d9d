"""Runs the named suites, or the usual ones. Each prints its tables, and saves them in `results`."""

import compileall
import contextlib
import io
import os
import sys
from importlib import import_module
from pathlib import Path

from llvmlite.binding import get_host_cpu_name

import boxcull
from benchmarks import scenes

# Each module, and its functions that are suites.
MODULES = {
    "per_image": "nms small soft iou",
    "scale": "crowds millions floods unbounded batch",
    "shapes": "rotated masks spans polygons poses growth",
    "heads": "yolo",
    "fusion": "fuse",
    "tiles": "tiles tile_growth tile_accuracy",
    "pipelines": "stages runs",
    "wide": "wide",
    "dropins": "dropins",
    "tuning": "evaluate tune tune_gains tune_large",
    "commands": "commands coco_json",
    "start": "start",
    "gpu_host": "gpu_host",
    "cluster": "cluster",
}
SUITES = {suite: module for module, suites in MODULES.items() for suite in suites.split()}
ONLY_BY_NAME = {"cluster", "tune_large"}  # These take minutes.


class Tee(io.StringIO):
    def write(self, text):
        sys.__stdout__.write(text)
        return super().write(text)


def run(suite):
    with contextlib.redirect_stdout(Tee()) as printed:
        getattr(import_module(f"benchmarks.{SUITES[suite]}"), suite)()
    about = (
        f"From `python dev.py bench {suite}`: boxcull {boxcull.__version__}, on the processor "
        f"`{get_host_cpu_name()}`, by [this method](../../docs/performance.md#method).\n"
    )
    if scenes.DATA.exists():  # Figures on generated stand-ins must not replace the real ones.
        page = Path(__file__).with_name("results") / f"{suite}.md"
        page.parent.mkdir(exist_ok=True)
        page.write_text(about + printed.getvalue(), "utf-8")


if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(SUITES):
        sys.exit(f"The suites are: {', '.join(SUITES)}")
    os.environ["BOXCULL_NUM_THREADS"] = "1"
    # As pip does, and did for the peers. Without it, each new process may compile the source.
    compileall.compile_dir(Path(boxcull.__file__).parent, quiet=1)
    for name in sys.argv[1:] or [suite for suite in SUITES if suite not in ONLY_BY_NAME]:
        run(name)
