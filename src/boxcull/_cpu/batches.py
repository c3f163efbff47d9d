"""Cuts a large call into batches of whole images or labels, and runs them on threads.

Between batches Python is in charge, so Ctrl-C works.
"""

import itertools

import numpy as np

from boxcull._cpu.engine import Engine, Result
from boxcull._cpu.jit import Array, Kernel
from boxcull._cpu.shapes.boxes import as_shapes
from boxcull._cpu.shapes.protocol import Fields, Shapes
from boxcull._cpu.simd.bits import unsigned
from boxcull._cpu.sort import argsort_descending, edges_of_runs
from boxcull._cpu.threads import map_on_threads, thread_limit

_SMALLEST_BATCH = 16_384  # Half a millisecond: several times the cost of starting a thread.
_LARGEST_BATCH = 262_144
_SMALL = 2048
_SAMPLE = 1024


def suppress(
    engine: Engine,
    shapes: Fields,
    scores: Array,
    labels: Array | None,
    image_ids: Array | None,
    lowest: float,
    limit: int,
) -> Result:
    if image_ids is None and len(scores) <= _SMALL:
        return engine(shapes, scores, labels, None, lowest, limit)
    if image_ids is not None:
        order, edges = None, edges_of_runs(image_ids)
        if edges is not None and len(scores) <= _SMALL:
            return engine(shapes, scores, labels, edges[1:], lowest, limit)
        if edges is None:
            order = argsort_descending(~image_ids)
            edges = edges_of_runs(image_ids.take(order))
        if edges is not None and len(edges) > 2:
            return _by_image(engine, as_shapes(shapes), scores, labels, order, edges, lowest, limit)
    shapes = as_shapes(shapes)
    if len(scores) > max(32 * limit, _SMALL):
        for floor in _trial_floors(scores, lowest, limit):
            # Lower scores never affect higher ones, so a result that fills the cap is final.
            result = _one_image(engine, shapes, scores, labels, floor, limit)
            if result is None or len(result[0]) == limit:
                checked = engine(shapes, scores, None, None, lowest, 0)
                return checked and result
    return _one_image(engine, shapes, scores, labels, lowest, limit)


def _trial_floors(scores: Array, lowest: float, limit: int) -> list[float]:
    """Floors that let in about 8, 64, 512... boxes for each one wanted, up to a quarter of all."""
    stride = len(scores) // _SAMPLE
    sample = np.sort(scores[::stride])[::-1]
    floors, rank = [], 8 * limit // stride + 1
    while rank <= len(sample) // 4 and sample[rank] > lowest:
        floors.append(float(sample[rank]))
        rank *= 8
    return floors


def _one_image(
    engine: Engine, shapes: Shapes, scores: Array, labels: Array | None, lowest: float, limit: int
) -> Result:
    if (
        labels is None
        or len(scores) < 4 * _SMALLEST_BATCH
        or not _splits_well(scores, labels, lowest)
    ):
        return engine(shapes, scores, labels, None, lowest, limit)
    threads = thread_limit()
    shares = max(2 * threads, len(scores) // (2 * _LARGEST_BATCH))

    def run(share: int) -> Result:
        rows = rows_of_share(labels, share, shares)
        some = engine(shapes.take(rows), scores.take(rows), labels.take(rows), None, lowest, limit)
        return some and (rows[some[0]], some[1])

    result = _joined(map_on_threads(run, list(range(shares)), threads))
    if result is None:
        return None
    picks, final = result
    order = argsort_descending(~picks)
    order = order[argsort_descending((scores[picks] if final is None else final)[order])[:limit]]
    return picks[order], None if final is None else final[order]


def rows_of_share(labels: Array, share: int, shares: int) -> Array:
    """Labels are shared out by a multiplicative hash, which takes no sort."""
    rows = np.empty(len(labels), np.int64)
    return rows[: _list_share(labels, share, shares, rows)]


@Kernel
def _list_share(labels: Array, share: int, shares: int, rows: Array) -> int:
    count = 0
    for row in range(len(labels)):
        rows[unsigned(count)] = row
        count += (labels[row] * 0x9E37_79B1 & 0xFFFF_FFFF) * shares >> 32 == share
    return count


def _splits_well(scores: Array, labels: Array, lowest: float) -> bool:
    """Whether much work is left after the score threshold, even without the commonest label."""
    stride = len(labels) // _SAMPLE
    _, counts = np.unique(labels[::stride][scores[::stride] >= lowest], return_counts=True)
    others = (counts.sum() - counts.max(initial=0)) * stride
    if others > 4 * _LARGEST_BATCH:
        return True  # Too long to go without Ctrl-C.
    return bool(others > 0.4 * len(labels)) and thread_limit() > 1


def _by_image(
    engine: Engine,
    shapes: Shapes,
    scores: Array,
    labels: Array | None,
    order: Array | None,
    edges: Array,
    lowest: float,
    limit: int,
) -> Result:
    """`edges` are those of the images, once the rows are in `order`."""

    def run(images: tuple[int, int]) -> Result:
        start, stops = edges[images[0]], edges[images[0] + 1 : images[1] + 1]
        span = slice(start, stops[-1])
        rows = span if order is None else order[span]
        some_labels = None if labels is None else labels[rows]
        result = engine(shapes.take(rows), scores[rows], some_labels, stops - start, lowest, limit)
        return result and (
            result[0] + start if isinstance(rows, slice) else rows[result[0]],
            result[1],
        )

    if len(scores) < 2 * _SMALLEST_BATCH:
        return run((0, len(edges) - 1))
    threads = thread_limit()
    batch_size = min(max(len(scores) // (8 * threads), _SMALLEST_BATCH), _LARGEST_BATCH)
    cuts = {*np.searchsorted(edges, range(0, len(scores), batch_size)).tolist(), len(edges) - 1}
    batches = list(itertools.pairwise(sorted(cuts)))
    return _joined(map_on_threads(run, batches, threads))


def _joined(results: list[Result]) -> Result:
    good = [result for result in results if result is not None]
    if len(good) < len(results):
        return None
    picks, final = zip(*good, strict=True)
    return np.concatenate(picks), None if final[0] is None else np.concatenate(final)
