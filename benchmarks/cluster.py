"""One huge scene from Parquet to Parquet: on two small Dask workers, and in one process.

It takes about five minutes, 6 GB of memory and 5 GB of disk.
`BOXCULL_SCENE_MILLIONS` sets a size other than 50.
"""

import multiprocessing
import os
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import boxcull
from benchmarks import scenes
from benchmarks.timing import duration, heading, row

_MILLION = 1_000_000
_TILE = 70 * (_MILLION // 15) ** 0.5  # The canvas of `scenes.objects`.
_SIDES = ["x1", "y1", "x2", "y2"]


def cluster():
    millions = int(os.environ.get("BOXCULL_SCENE_MILLIONS", 50))
    heading(
        f"{millions * _MILLION:,} boxes of one scene, from Parquet to Parquet",
        *("Run", "Parts", "Time", "Peak memory", "Client's", "Copied across splits"),
        *("Undecided after each round", "Kept"),
    )
    with tempfile.TemporaryDirectory() as folder:
        scene, expected = Path(folder, "scene"), Path(folder, "expected.parquet")
        _in_new_process(_write_scene, scene, millions)
        seconds, peak, kept = _in_new_process(_alone, scene, expected)
        row("One process", "1", duration(seconds), _gigabytes(peak), "", "", "", f"{kept:,}")
        for part_size in _MILLION, _MILLION // 2, _MILLION // 4:
            output = Path(folder, f"kept-{part_size}")
            cells = _in_new_process(_on_workers, scene, output, part_size)
            kept = _in_new_process(_count_if_equal, output, expected)
            row("Two workers of 2 GB", *cells, f"{kept:,}, the same")


def _in_new_process(function, *arguments):
    """So that each peak of memory is that run's own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _write_scene(folder, millions):
    """A file for each tile of a million boxes. The objects at a tile's edge reach into the next."""
    import pandas as pd

    folder.mkdir()
    across = round(millions**0.5)
    for tile in range(millions):
        boxes, scores, _ = scenes.objects(_MILLION, seed=tile)
        boxes += np.float32(_TILE) * np.tile(divmod(tile, across), 2).astype(np.float32)
        table = pd.DataFrame(boxes, columns=_SIDES).assign(score=scores)
        table.to_parquet(folder / f"{tile:04}.parquet", use_dictionary=False)


def _alone(scene, output):
    import pandas as pd

    boxcull.nms(*scenes.objects(1000)[:2])
    start = time.perf_counter()
    table = pd.read_parquet(scene)
    keep = boxcull.nms(np.column_stack([table[side] for side in _SIDES]), table["score"].to_numpy())
    table.take(keep).to_parquet(output, index=False)
    return time.perf_counter() - start, _peak_memory(), len(keep)


def _on_workers(scene, output, part_size):
    import dask.dataframe as dd

    from boxcull._cli.cluster import local_cluster

    stages = []
    with local_cluster(2, memory_limit="2GB") as workers, workers.get_client() as client:
        processes = client.run(os.getpid)
        frame = dd.read_parquet(scene)
        boxcull.distributed.nms(dd.from_pandas(frame.head(5000), 2), part_size=1000).compute()

        start = time.perf_counter()
        # The stages' work is let go, so that the workers hold only what the call needs.
        kept = boxcull.distributed.nms(
            frame, part_size=part_size, progress=lambda s: stages.append(s._replace(work=None))
        )
        kept.to_parquet(output, write_index=False)
        seconds = time.perf_counter() - start

        peaks, own = client.run(_peak_memory).values(), _peak_memory()
        if client.run(os.getpid) != processes:
            raise RuntimeError("a worker was restarted, so its peak of memory is lost")
        first, *later = stages[1:-1]
        copies = _copies(frame, part_size) - first.boxes
    return (
        f"{first.parts:,}",
        duration(seconds),
        " and ".join(map(_gigabytes, peaks)),
        _gigabytes(own),
        f"{copies / first.boxes:.2%}",
        ", ".join([f"{stage.boxes / first.boxes:.2%}" for stage in later] + ["none"]),
    )


def _copies(frame, part_size):
    """How many rows the first round's shuffle moves. The sample is seeded, so it repeats."""
    from boxcull._ops.nms_settings import of_nms
    from boxcull._records.headings.mapping import ColumnMap
    from boxcull.distributed import _columns, _frames, _partitioning

    rows = _frames.numbered(frame)
    found = ColumnMap(tuple(_SIDES), "xyxy", "score")
    columns = _columns.Columns(found, of_nms(0.5, "xyxy", "iou", None, None))
    sample = _partitioning.take_sample(rows, columns, part_size)
    tree, _ = _partitioning.build_tree(sample, columns, part_size, "by position")
    counts = rows.map_partitions(lambda part: len(_partitioning.route(part, columns, tree)))
    return counts.compute().sum()


def _count_if_equal(output, expected):
    import dask.dataframe as dd
    import pandas as pd

    found = dd.read_parquet(output).compute().reset_index(drop=True)
    pd.testing.assert_frame_equal(found, pd.read_parquet(expected), check_exact=True)
    return len(found)


def _peak_memory():
    """Linux's high-water mark of resident memory, in bytes."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _gigabytes(size):
    return f"{size / 1e9:.2f} GB"
