"""`boxcull nms` on large files, beside the least that a program could do with them."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import scenes
from benchmarks.timing import duration, heading, row

# It writes nothing, and knows the columns.
_BARE = """
import sys, boxcull, polars as pl
rows = (pl.read_csv if sys.argv[1].endswith("csv") else pl.read_parquet)(sys.argv[1])
boxes = rows.select("x1", "y1", "x2", "y2").to_numpy(order="c")
scores, labels, ids = (rows[name].to_numpy() for name in ("score", "label", "image_id"))
boxcull.nms(boxes, scores, labels=labels, image_ids=ids)
"""


def _table(count):
    scene, ids = scenes.joined(scenes.recorded_or_made("coco/yolov5n")[1])
    rows = np.arange(count)
    copy, rows = np.divmod(rows, len(ids))
    corners = dict(zip(("x1", "y1", "x2", "y2"), scene.boxes[rows].T, strict=True))
    image_ids = ids[rows] + copy * (ids.max() + 1)
    return pl.DataFrame(
        {"image_id": image_ids, **corners, "score": scene.scores[rows], "label": scene.labels[rows]}
    )


def _run(*arguments):
    """Seconds, and peak bytes. A small process starts it, since the peak is inherited."""
    report = "import resource as r; print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss * 1024)"
    starter = f"import subprocess, sys; subprocess.run(sys.argv[1:], check=True); {report}"
    environment = {k: v for k, v in os.environ.items() if k != "BOXCULL_NUM_THREADS"}
    start = time.perf_counter()
    command = [sys.executable, "-S", "-c", starter, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, check=True, capture_output=True, env=environment)
    return time.perf_counter() - start, int(done.stdout)


def commands():
    title = "The command, from process start to exit, on every core"
    heading(title, "File", "`boxcull nms`", "Its memory", "Polars' read, then `nms`", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        for count in 500_000, 5_000_000:
            table = _table(count)
            for suffix, write in ("parquet", table.write_parquet), ("csv", table.write_csv):
                write(source := Path(folder, f"in.{suffix}"))
                ours = "-m", "boxcull", "nms", source, "-o", source.with_stem("out")
                turns = [(_run(*ours), _run("-c", _BARE, source)) for _ in range(4)]
                (seconds, peak), (bare, _) = map(min, zip(*turns, strict=True))
                cells = duration(seconds), f"{peak / 1e6:,.0f} MB", duration(bare)
                row(f"{count:,} rows, {suffix}", *cells, f"**{seconds / bare:.2f}**")
