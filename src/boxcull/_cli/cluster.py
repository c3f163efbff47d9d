"""`nms` and `soft-nms` on Dask. This loads Dask: import it only for --scheduler or --workers."""

import contextlib
import logging
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import distributed

import boxcull.distributed
from boxcull._cli import files
from boxcull._cli.terminal import messages, say
from boxcull._errors import InputError, Option
from boxcull._evaluation.text import counted
from boxcull._io import atomic, dask_parquet
from boxcull._io.formats import geoparquet
from boxcull._io.messages import errors_from
from boxcull._io.options import ReadOptions
from boxcull._records.detections import IOU_TYPE_OF
from boxcull._records.headings.mapping import ColumnMap, find_columns
from boxcull.distributed._columns import marks_empty_image
from boxcull.distributed._frames import Frame, Part, map_parts
from boxcull.distributed._headings import sample_of

_SUBJECTS = {
    "boxes": "",
    "scores": "has a score that ",
    "labels": "has a label that ",
    "image_ids": "has an image that ",
}
_CONNECT_TIMEOUT = "10s"
_COLUMN_OPTIONS = "box_format", "box_columns", "score_column", "label_column", "image_column"
_CHANGE_VALUES = "names", "first_class", "images"  # Applied to rows that are written from memory.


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
        raise InputError("--scheduler joins a cluster and --workers starts one; pass only one")
    if reading.sigmas is not None:
        raise InputError(
            "on Dask, poses have only COCO's sigmas; run without --workers or --scheduler"
        )
    is_parquet = output is not None and output.suffix.lower() in ("", ".parquet")
    for name in reading.given().keys() - {*_COLUMN_OPTIONS, "iou_type"}:
        if is_parquet or name not in _CHANGE_VALUES:
            raise InputError(
                "on Dask, Parquet keeps its values as they are; leave out ", Option(name)
            )
    found = dask_parquet.Dataset(str(source))
    if output is not None:
        found.check_apart_from(output)

    with contextlib.ExitStack() as stack:
        if output is not None and is_parquet:
            draft = stack.enter_context(atomic.replacing(output))
        else:
            draft = Path(stack.enter_context(tempfile.TemporaryDirectory()), "kept.parquet")
        with _client(scheduler, workers), _explained(found):
            with errors_from(source):
                columns, reading = _find_columns(found, reading)
            names = {name: getattr(reading, name) for name in _COLUMN_OPTIONS}
            if columns.doubtful:  # The call must see the doubt too, since it settles that.
                names["image_column"] = None
            kept = getattr(boxcull.distributed, call)(
                found.frame(), **names, **options, progress=_show
            )
            with messages.status("Writing"):
                markers = _markers(found.frame(), columns).astype(kept.dtypes)
                if len(markers):  # They go last, as on one machine.
                    kept = dd.concat([kept, markers], ignore_unknown_divisions=True)
                count = dask_parquet.write(kept, draft, found.metadata)
        if not is_parquet:  # The other formats are written from memory.
            files.save(files.load(draft, reading.replace(decodes_all=False)), output, reading)
    files.summarise(len(found) - len(markers), count - len(markers), columns)


def _markers(frame: Frame, columns: ColumnMap) -> Part:
    """The rows that only say that an image has no detections."""
    rows = map_parts(frame, lambda part: part[marks_empty_image(part, columns)], frame._meta)
    return rows.compute()


def _find_columns(
    found: dask_parquet.Dataset, reading: ReadOptions
) -> tuple[ColumnMap, ReadOptions]:
    """The columns, and options that give the same ones in any part of the rows."""
    headings = found.schema.names
    if found.geo is not None:
        reading = geoparquet.choose_shape(headings, found.geo, reading)
    sample = sample_of(found.frame(), {name: name for name in headings})
    columns = find_columns(headings, reading, sample)
    if reading.iou_type not in (None, IOU_TYPE_OF.get(columns.box_format, "bbox")):
        raise InputError(
            "on Dask, choose the shapes with ",
            Option("box_columns"),
            " and ",
            Option("box_format"),
            ", not with ",
            Option("iou_type"),
        )
    roles = {"score_column": columns.score or "", "label_column": columns.label or ""}
    return columns, reading.replace(**roles, image_column=columns.image, iou_type=None)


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


def _show(stage: boxcull.distributed.Stage) -> None:
    boxes = "" if stage.boxes is None else f"{stage.boxes:,} boxes in "
    say(f"{stage.name.capitalize()}: {boxes}{counted(stage.parts, 'part')}")
    if messages.is_terminal:
        with contextlib.redirect_stdout(sys.stderr):
            distributed.progress(stage.work, notebook=False)


@contextlib.contextmanager
def _explained(found: dask_parquet.Dataset) -> Iterator[None]:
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
