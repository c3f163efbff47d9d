"""`nms` and `soft-nms` on Dask. This loads Dask: import it only for --scheduler or --workers."""

import contextlib
import dataclasses
import logging
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import distributed
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

import boxcull.distributed
from boxcull._cli import files
from boxcull._cli.terminal import messages, say
from boxcull._errors import InputError
from boxcull._io import atomic, dataset
from boxcull._io.column_mapping import Roles, find_roles
from boxcull._io.options import ReadOptions
from boxcull._io.table import naming

_SUBJECTS = {
    "boxes": "",
    "scores": "has a score that ",
    "labels": "has a label that ",
    "image_ids": "has an image that ",
}
_SIDES = [f"_boxcull_side_{side}" for side in range(4)]
_CONNECT_TIMEOUT = "10s"


def suppress(
    call: str,
    source: Path,
    output: Path | None,
    reading: ReadOptions,
    options: dict[str, Any],
    scheduler: str | None,
    workers: int | None,
) -> None:
    if scheduler is not None and workers is not None:
        raise ValueError("--scheduler joins a cluster and --workers starts one; pass only one")
    is_parquet = output is not None and output.suffix.lower() in ("", ".parquet")
    if is_parquet and reading.names is not None:
        raise ValueError("on Dask, Parquet keeps its labels as they are; leave out --names")
    found = dataset.Dataset(str(source))
    sample = found.sample()
    with naming(source):
        roles = find_roles(sample, reading)
        if roles.score is None:
            raise ValueError("no column holds a score; pass score_column='NAME' to name one")
    if output is not None:
        found.check_apart_from(output)

    with contextlib.ExitStack() as stack:
        if output is not None and is_parquet:
            draft = stack.enter_context(atomic.replacing(output))
        else:
            draft = Path(stack.enter_context(tempfile.TemporaryDirectory()), "kept.parquet")
        with _client(scheduler, workers), _explained(found):
            kept = _kept(call, found.frame(), roles, options)
            with messages.status("Writing"):
                count = dataset.write(kept, draft)
        if not is_parquet:  # The other formats are written from memory.
            settled = dataclasses.replace(reading, **_as_options(roles))
            files.save(files.load(draft, settled), output, reading)
    files.summarise(len(found), count, roles)


def local_cluster(workers: int, **options: Any) -> Any:
    """Worker processes of one thread each, which listen only on loopback."""
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        # Even without a dashboard, a scheduler serves HTTP.
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        env={"BOXCULL_NUM_THREADS": "1"},
        # A shuffle's queue cannot be spilled, and each of its senders holds on to its last message.
        config={"distributed.p2p.comm.buffer": "100MiB", "distributed.p2p.comm.concurrency": 2},
        silence_logs=logging.CRITICAL,
        **options,
    )


@contextlib.contextmanager
def _client(scheduler: str | None, workers: int | None) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with messages.status("Reaching the workers"):
            cluster = stack.enter_context(local_cluster(workers)) if workers else scheduler
            client = stack.enter_context(distributed.Client(cluster, timeout=_CONNECT_TIMEOUT))
        if not client.nthreads():
            say("The scheduler has no workers yet; waiting for one")
        yield


def _kept(call: str, frame: Any, roles: Roles, options: dict[str, Any]) -> Any:
    names, suppress = _as_options(roles), getattr(boxcull.distributed, call)
    if len(roles.box) > 1:
        return suppress(frame, **names, **options, progress=_show)
    frame = frame.map_partitions(_with_sides, *roles.box, meta=_with_sides(frame._meta, *roles.box))
    names["box_columns"] = _SIDES
    return suppress(frame, **names, **options, progress=_show).drop(columns=_SIDES)


def _as_options(roles: Roles) -> dict[str, Any]:
    return {
        "box_format": roles.box_format,
        "box_columns": roles.box,
        "score_column": roles.score,
        "label_column": roles.label or "",
        "image_column": roles.image or "",
    }


def _with_sides(part: Any, name: str) -> Any:
    """Spreads a column of lists. One of another length gives gaps, which are refused by row."""
    lists = pa.array(part[name])
    if not pa.types.is_nested(lists.type):
        raise ValueError(f"on Dask, {name!r} must hold lists of four numbers, not {lists.type}")
    lists = pc.if_else(pc.equal(pc.list_value_length(lists), 4), lists, None)
    sides = (pd.arrays.ArrowExtensionArray(pc.list_element(lists, side)) for side in range(4))
    return part.assign(**dict(zip(_SIDES, sides, strict=True)))


def _show(stage: boxcull.distributed.Stage) -> None:
    boxes = "" if stage.boxes is None else f"{stage.boxes:,} boxes in "
    say(f"{stage.name.capitalize()}: {boxes}{stage.parts:,} part{'s' * (stage.parts != 1)}")
    if messages.is_terminal:
        with contextlib.redirect_stdout(sys.stderr):
            distributed.progress(stage.work, notebook=False)


@contextlib.contextmanager
def _explained(found: dataset.Dataset) -> Iterator[None]:
    """Gives a bad row its file, and a cluster's failure a single line."""
    try:
        yield
    except InputError as error:
        if error.row is None or error.argument not in _SUBJECTS:
            raise
        raise InputError(
            f"{found.place(error.row)} {_SUBJECTS[error.argument]}", *error.args
        ) from None
    except distributed.KilledWorker:
        raise OSError("the workers kept dying on one task; they may need more memory") from None
    except (RuntimeError, distributed.CancelledError) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise OSError(f"the cluster failed: {cause}") from None
