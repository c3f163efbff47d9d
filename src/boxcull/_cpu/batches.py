"""Cuts a large call into batches of whole images or labels, and runs them on threads.

Between batches Python is in charge, so Ctrl-C works. The threads last for one call: nothing is left
running to trouble a `fork`.
"""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from boxcull._cpu.compiler import Array
from boxcull._cpu.engine import Result, suppress_images
from boxcull._cpu.shapes.protocol import Shapes
from boxcull._cpu.sort import falling_order
from boxcull._rules import Hard, Rule

_SMALLEST_BATCH = 16_384  # Half a millisecond: several times the cost of starting a thread.
_LARGEST_BATCH = 262_144
_SMALL = 2048
_SAMPLE = 1024


def suppress(
    rule: Rule,
    shapes: Shapes,
    scores: Array,
    labels: Array | None,
    image_ids: Array | None,
    lowest: float,
    limit: int,
) -> Result:
    if image_ids is None and len(scores) <= _SMALL:
        return suppress_images(rule, shapes, scores, labels, None, lowest, limit)
    if image_ids is not None and len(image_ids) and (image_ids != image_ids[0]).any():
        return _in_batches(rule, shapes, scores, labels, image_ids, lowest, limit)
    if len(scores) > max(32 * limit, _SMALL):
        for floor in _trial_floors(scores, lowest, limit):
            # Lower scores cannot change the fate of higher ones, so a full result is the result.
            result = _one_image(rule, shapes, scores, labels, floor, limit)
            if result is None or len(result[0]) == limit:
                checked = suppress_images(rule, shapes, scores, None, None, lowest, 0)
                return checked and result
    return _one_image(rule, shapes, scores, labels, lowest, limit)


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
    rule: Rule, shapes: Shapes, scores: Array, labels: Array | None, lowest: float, limit: int
) -> Result:
    if (
        labels is None
        or len(scores) < 4 * _SMALLEST_BATCH
        or not _splits_well(scores, labels, lowest)
    ):
        return suppress_images(rule, shapes, scores, labels, None, lowest, limit)
    result = _in_batches(rule, shapes, scores, None, labels, lowest, limit)
    if result is None:
        return None
    picks, final = result
    by_row = np.empty_like(final, shape=len(scores)) if len(final) else scores
    if len(final):
        by_row[picks] = final
    picks = np.sort(picks)
    picks = picks[falling_order(by_row[picks])[:limit]]
    return picks, final if type(rule) is Hard else by_row[picks]


def _splits_well(scores: Array, labels: Array, lowest: float) -> bool:
    """Whether much work is left after the score threshold, even without the commonest label."""
    stride = len(labels) // _SAMPLE
    _, counts = np.unique(labels[::stride][scores[::stride] >= lowest], return_counts=True)
    others = (counts.sum() - counts.max(initial=0)) * stride
    if others > 4 * _LARGEST_BATCH:
        return True  # Too long to go without Ctrl-C.
    return bool(others > 0.4 * len(labels)) and _thread_limit() > 1


def _in_batches(
    rule: Rule,
    shapes: Shapes,
    scores: Array,
    labels: Array | None,
    ids: Array,
    lowest: float,
    limit: int,
) -> Result:
    """Treat the rows of each id as an image."""
    order = None
    if (ids[1:] < ids[:-1]).any():
        order = falling_order(~ids)
        ids = ids.take(order)
    edges = np.concatenate(([0], np.flatnonzero(ids[1:] != ids[:-1]) + 1, [len(ids)]))

    def run(images: tuple[int, int]) -> Result:
        start, stops = edges[images[0]], edges[images[0] + 1 : images[1] + 1]
        span = slice(start, stops[-1])
        rows = span if order is None else order[span]
        some_labels = None if labels is None else labels[rows]
        result = suppress_images(
            rule, shapes.take(rows), scores[rows], some_labels, stops - start, lowest, limit
        )
        return result and (
            result[0] + start if isinstance(rows, slice) else rows[result[0]],
            result[1],
        )

    if len(ids) < 2 * _SMALLEST_BATCH:
        return run((0, len(edges) - 1))
    threads = _thread_limit()
    batch_size = min(max(len(ids) // (8 * threads), _SMALLEST_BATCH), _LARGEST_BATCH)
    cuts = {*np.searchsorted(edges, range(0, len(ids), batch_size)).tolist(), len(edges) - 1}
    batches = list(itertools.pairwise(sorted(cuts)))
    if threads == 1:
        results = list(map(run, batches))
    else:
        with ThreadPoolExecutor(threads, "boxcull") as pool:
            results = list(pool.map(run, batches))
    good = [result for result in results if result is not None]
    if len(good) < len(results):
        return None
    picks, final = zip(*good, strict=True)
    return np.concatenate(picks), np.concatenate(final)


def _thread_limit() -> int:
    """Read on every large call, so that a program or a forked worker can change it."""
    setting = os.environ.get("BOXCULL_NUM_THREADS", "").strip()
    if setting:
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"BOXCULL_NUM_THREADS must be 1 or more, not {setting!r}")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
