"""`boxcull nms` on large files, beside the least that a program could do with them."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import boxcull
from benchmarks import scenes
from benchmarks.timing import Table, duration, heading, row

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


def _with_json(path):
    """The arrays that `read` gives, by the standard library."""
    rows = json.loads(path.read_bytes())
    fields = "bbox", "score", "category_id", "image_id"
    return {field: np.array([entry[field] for entry in rows]) for field in fields}


def _dump(fields, path):
    rows = zip(*(values.tolist() for values in fields.values()), strict=True)
    path.write_text(json.dumps([dict(zip(fields, entry, strict=True)) for entry in rows]))


def coco_json():
    count, table = 100_000, Table("COCO results as JSON, for each row", ["json"])
    rows = _table(count)
    corners = rows.select("x1", "y1", "x2", "y2").to_numpy()
    given = boxcull.Detections(
        corners, *(rows[c].to_numpy() for c in ("score", "label", "image_id"))
    )
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours.json"), Path(folder, "theirs.json")
        boxcull.write(given, ours)
        _dump(fields := _with_json(ours), theirs)
        found = boxcull.read(theirs)
        assert np.array_equal(found.boxes, fields["bbox"])
        assert np.array_equal(found.scores, fields["score"])
        table.add(
            "`read`", lambda: boxcull.read(theirs), {"json": lambda: _with_json(theirs)}, count
        )
        table.add(
            "`write`",
            lambda: boxcull.write(found, ours),
            {"json": lambda: _dump(fields, theirs)},
            count,
        )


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
