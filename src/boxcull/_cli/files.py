"""Reading and writing for a command. This loads Polars and Numba: import it inside the command."""

import contextlib
import dataclasses
import io
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rich.text import Text

from boxcull._cli.terminal import WORKING, messages, say, shown
from boxcull._errors import InputError, Option
from boxcull._inputs.arrays import Array
from boxcull._io import api, segmentation
from boxcull._io.atomic import check_writable
from boxcull._io.classes import names_by_number
from boxcull._io.formats import COMMON_OPTIONS, coco, delimited
from boxcull._io.images import is_normalized
from boxcull._io.joining import joined
from boxcull._io.messages import errors_from
from boxcull._io.options import ReadOptions
from boxcull._io.records import as_record
from boxcull._io.table import Table
from boxcull._records.detections import IOU_TYPE_OF, Detections
from boxcull._records.headings.image_columns import may_be_image
from boxcull._records.headings.mapping import ColumnMap
from boxcull._records.headings.options import listed
from boxcull._records.lookup import some_of
from boxcull._records.truth import Truth
from boxcull._shapes import FORMATS
from boxcull._shapes.poses import COCO_SIGMAS

_READ_OPTIONS = {field.name for field in dataclasses.fields(ReadOptions)} - {"iou_type"}
_COCO_IDS = np.setdiff1d(np.arange(1, 91), [12, 26, 29, 30, 45, 66, 68, 69, 71, 83])
_ROW = "row"  # The column by which a result's rows are traced to the table's.


def load(path: Path, options: ReadOptions, prefix: str = "") -> Table:
    """`prefix` starts the names of this file's options, as "truth-" does."""
    with messages.status(Text(shown(f"Reading {path}"))), _prefixing(prefix):
        return api.load(path, options)


@contextlib.contextmanager
def _prefixing(prefix: str) -> Iterator[None]:
    def renamed(name: Any) -> Any:
        return prefix.replace("-", "_") + name if name in _READ_OPTIONS else name

    try:
        yield
    except InputError as error:
        error.argument = renamed(error.argument)
        error.args = tuple(
            Option(renamed(p.name), p.value) if isinstance(p, Option) else p for p in error.args
        )
        raise


def load_scored(
    path: Path, options: ReadOptions, *, iou_type: str | None = None, as_weights: bool = False
) -> Table:
    """`as_weights` says that the scores will be decayed or serve as weights."""
    table = load(path, options.replace(iou_type=iou_type, decodes_all=False))
    is_pose = table.columns.box_format == "pose" and iou_type is None
    points = table.boxes if is_pose else table.keypoints
    with errors_from(path):
        if points is not None and table.sigmas is None and points.shape[1] != len(COCO_SIGMAS):
            problem = f"it has {points.shape[1]} keypoints, not COCO's 17; pass their "
            raise InputError(problem, Option("sigmas"))
        return table.scored(as_weights=as_weights)


def load_record(path: Path, options: ReadOptions, prefix: str = "") -> tuple[Detections, Table]:
    """What `boxcull.read` gives, and its table."""
    table = load(path, options, prefix)
    with errors_from(path), _prefixing(prefix):
        return as_record(table), table


class EvaluationInputs(NamedTuple):
    found: Detections
    truth: Detections
    options: ReadOptions  # With which the detections read alike without their truth.


def load_with_truth(
    path: Path,
    options: ReadOptions,
    truth_path: Path,
    truth_options: ReadOptions,
    iou_type: str | None = None,
) -> EvaluationInputs:
    """Detections and their truth in the same units: one's image sizes serve the other too."""
    shared = {"iou_type": iou_type, "decodes_all": False}
    options = options.replace(
        images=options.images or truth_options.images, sigmas=options.sigmas or truth_options.sigmas
    )
    truth_options = truth_options.replace(images=truth_options.images or options.images)
    if iou_type == "keypoints":
        truth_options = truth_options.replace(sigmas=truth_options.sigmas or options.sigmas)
    truth, true_table = load_record(truth_path, truth_options.replace(**shared), "truth-")

    own = options
    is_yolo = api.format_of(truth_path, truth_options).name.startswith("yolo")
    if is_yolo and options.first_class is None and coco.is_from_ultralytics(path):
        own = _for_ultralytics(path, options, truth)
    has_sizes = isinstance(truth, Truth) and any(truth.images.values())
    in_pixels = not is_normalized(truth.boxes, truth.box_format)
    images = own.images or (truth if has_sizes and in_pixels else None)
    found, table = load_record(path, own.replace(images=images, **shared))
    if images is truth and table.was_normalized and truth_path.is_file():
        own = own.replace(images=truth_path)

    for name in true_table.columns.doubtful:
        if name in found.columns:  # Ids of rows would hardly share a heading.
            raise InputError(
                f"it and {truth_path} have a column {name!r}, which may tell images apart; pass ",
                Option("image_column"),
                " and ",
                Option("truth_image_column"),
                ", with that name if it does, and with '' if not",
                source=str(path),
            )
    # Results without boxes are compared by the shapes that they have.
    kind = IOU_TYPE_OF.get(found.box_format)
    if iou_type is None and kind and segmentation.are_in(truth.columns):
        return load_with_truth(path, options, truth_path, truth_options, kind)
    return EvaluationInputs(found, truth, own)


def _for_ultralytics(path: Path, options: ReadOptions, truth: Detections) -> ReadOptions:
    """Its predictions.json counts classes from 1, or for COCO's images has COCO's category ids."""
    found, _ = load_record(path, options.replace(names=None, sigmas=None, iou_type="bbox"))
    labels, classes = np.asarray(found.labels), len(getattr(truth, "categories", ()))
    if not (labels.max() > len(_COCO_IDS) >= classes and np.isin(labels, _COCO_IDS).all()):
        say(f"{path} is Ultralytics', so its classes count from 1; if not, pass --first-class 0")
        return options.replace(first_class=1)
    say(f"{path} has COCO's category ids, which are taken for its 80 classes in order")
    names = range(80) if options.names is None else names_by_number(options.names).values()
    return options.replace(names=dict(zip(_COCO_IDS.tolist(), names, strict=False)))


def as_rows(table: Table, *, by_name: bool = False) -> Detections:
    """The table as a record with integer ids. If `by_name`, its labels stay as they are."""
    labels = table.labels and (table.labels.values() if by_name else table.labels.codes)
    image_ids = table.image_ids and table.image_ids.codes
    fields = {"box_format": table.columns.box_format, **table.shapes()}
    return Detections(scores=table.scores, labels=labels, image_ids=image_ids, **fields)


def as_arguments(table: Table, iou_type: str | None) -> dict[str, Any]:
    """What a call on arrays takes."""
    rows = as_rows(table)
    boxes, box_format = rows.shapes(iou_type)
    ids = {"labels": rows.labels, "image_ids": rows.image_ids}
    return {"boxes": boxes, "scores": rows.scores, "box_format": box_format, **ids}


def run_on(
    paths: Sequence[Path],
    options: ReadOptions,
    output: Path | None,
    work: Callable[[list[Detections]], Detections],
    iou_type: str | None = None,
    weighing: bool = False,
) -> None:
    """Writes the rows that `work` returns, with their new scores and shapes, like the first."""
    check_output(output)
    tables = [
        load_scored(path, own, iou_type=iou_type, as_weights=weighing)
        for path, own in zip(paths, shared_options(options, paths), strict=True)
    ]
    whole = tables[0]
    if len(tables) > 1:
        files = list(zip(paths, tables, strict=True))
        whole = joined(files, is_image_given=options.image_column is not None)
    stops = np.cumsum(list(map(len, tables)))

    def result_of(table: Table) -> Table:
        every = as_rows(table, by_name=True).replace(columns={_ROW: np.arange(len(table))})
        result = work([every[stop - len(t) : stop] for stop, t in zip(stops, tables, strict=True)])
        return _with_result(table, result, is_joined=len(tables) > 1)

    run_and_save(paths[0], whole, result_of, output, options)


def run_and_save(
    path: Path,
    table: Table,
    work: Callable[[Table], Table],
    output: Path | None,
    options: ReadOptions,
) -> None:
    with messages.status(WORKING):
        kept = work(table)
        check_other_readings(path, table, work, kept)
    save(kept, output, options)
    summarise(len(table), len(kept), kept.columns)


def check_other_readings(
    path: Path, table: Table, work: Callable[[Table], Table], kept: Table
) -> None:
    """Refuses a doubtful column if, taken for the image, it changes what `work` has `kept`."""
    for name in table.columns.doubtful:
        if not np.array_equal(_outcome(kept), _outcome(work(table.split_by(name)))):
            raise may_be_image(name, table.columns.image).replace(source=str(path))


def _outcome(kept: Table) -> Array:
    """Its scores and bounds, in an order that does not depend on its images."""
    box_format = FORMATS[kept.columns.box_format]
    bounds = box_format.checked_bounds("boxes", box_format.read("boxes", kept.boxes))
    return np.sort(np.column_stack([np.asarray(kept.scores), bounds]), axis=0)


def _with_result(table: Table, result: Detections, *, is_joined: bool) -> Table:
    """A joined table has yet to be given the cells of its boxes and scores."""
    kept = table.take(result.columns[_ROW])
    if is_joined or np.any(kept.scores != result.scores):
        kept = kept.with_scores(result.scores)
    old, new = (getattr(some.boxes, "points", some.boxes) for some in (kept, result))  # Polygons'.
    if result.box_format != "mask" and (is_joined or not np.array_equal(old, new)):
        kept = kept.with_boxes(result.boxes)
    masks = result.boxes if result.box_format == "mask" else result.masks
    return kept if masks is None else segmentation.with_masks(kept, masks)


def shared_options(options: ReadOptions, paths: Sequence[Path]) -> list[ReadOptions]:
    """One set of options serves every input. Each goes to the files that have a use for it."""
    uses = []
    for path in paths:
        with errors_from(path):
            file_format = api.format_of(path, options)
        names = {*COMMON_OPTIONS, *file_format.options}
        if file_format.name == "coco":
            names.remove("box_format")
        if file_format.name != "yolo" and options.score_column in ("second", "last"):
            names.remove("score_column")
        uses.append(names)
    given = options.given()
    unused = given.keys() - set().union(*uses)  # Each file gets these, to refuse them.
    return [ReadOptions(**{k: v for k, v in given.items() if k in own | unused}) for own in uses]


def check_output(output: Path | None) -> None:
    """So that a slip shows before the work is done."""
    if output is not None:
        api.output_format(output)
        check_writable(output)


def save(table: Table, output: Path | None, options: ReadOptions) -> None:
    suffix = ".csv" if output is None else output.suffix.lower()
    is_results = suffix == ".json" and table.listings.about is None
    has_no_place = is_results or (suffix in (".csv", ".tsv") and table.ids_are_stems)
    if has_no_place and (empty := table.empty_images()):
        say(f"Images without boxes get no row: {some_of(empty)}")
    if output is None:
        _print(table)
        return
    if options.iou_type == "bbox":  # To compare boxes is no reason to drop the masks.
        options = options.replace(iou_type=None)
    with messages.status(Text(shown(f"Writing {output}"))):
        api.save(table, output, options)


def summarise(given: int, kept: int, columns: ColumnMap) -> None:
    groups = [repr(name) for name in (*columns.image, columns.label) if name]
    within = f"each {' and '.join(groups)}" if groups else "one image and label"
    say(f"{kept:,} of {given:,} boxes remain, within {within}")


def _print(table: Table) -> None:
    text = io.BytesIO()
    if left_out := delimited.write_to(table, text, None):
        say(f"CSV has no place for {listed(left_out)}")
    if sys.stdout.isatty():
        for line in text.getvalue().decode("utf-8-sig").splitlines():
            sys.stdout.write("\t".join(map(shown, line.split("\t"))) + "\n")
    else:
        sys.stdout.buffer.write(text.getbuffer())
    sys.stdout.flush()
