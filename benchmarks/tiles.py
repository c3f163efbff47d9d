"""`merge_tiles` beside SAHI: speed, growth and accuracy."""

import contextlib
import io
import tracemalloc
from functools import partial

import numpy as np
from sahi.postprocess import backends, combine
from sahi.prediction import ObjectPrediction

import boxcull
from benchmarks import scenes, tile_scenes
from benchmarks.matching import precision_and_recall
from benchmarks.per_image import all_of
from benchmarks.timing import Table, best_time, duration, heading, row

_BACKENDS = "numba", "numpy"


def _placed(tiles, windows):
    """One record in the scene's coordinates."""
    size = windows[:, :1:-1].max(axis=0)
    return boxcull.Detections.concat(
        tile.replace(
            boxes=tile.boxes + np.tile(window[:2], 2),
            masks=tile.masks and tile.masks.transform(1, window[:2], size),
        )
        for tile, window in zip(tiles, windows, strict=True)
    )


def _as_rows(found):
    labels = np.zeros(len(found)) if found.labels is None else found.labels
    return np.column_stack([found.boxes, found.scores, labels]).astype(np.float32)


def _sahi_groups(backend, rows):
    """The grouping step of its default merge."""
    backends.set_postprocess_backend(backend)
    return combine.batched_greedy_nmm(rows, match_metric="IOS", match_threshold=0.5)


def _sahi_whole(backend, objects):
    """Its default post-processing, from objects that are already built and placed."""
    backends.set_postprocess_backend(backend)
    return combine.GreedyNMMPostprocess(0.5, "IOS", class_agnostic=False)(objects)


def _as_objects(rows):
    rows = np.hstack([rows[:, :4].clip(0), rows[:, 4:]]).tolist()
    return [ObjectPrediction(r[:4], int(r[5]), "object", score=r[4]) for r in rows]


def _works():
    """By name, lists of scenes."""
    works = {"generated, 640 px tiles": [tile_scenes.generated(640, 128)[1:]]}
    if tile_scenes.MOSAIC.exists():
        by_scene, windows = tile_scenes.mosaics()
        works["mosaic"] = [(tiles, windows) for tiles in by_scene.values()]
        works |= {name: [tile_scenes.crowd(name)] for name in scenes.TILED}
    return works


def tiles():
    works = _works()
    for title, sahi, prepare in (
        ("grouping step alone", _sahi_groups, lambda rows: rows),
        ("whole post-processing", _sahi_whole, _as_objects),
    ):
        table = Table(f"`merge_tiles` beside SAHI's {title}", [f"SAHI {b}" for b in _BACKENDS])
        for name, some in works.items():
            ours = all_of(partial(boxcull.merge_tiles, *scene) for scene in some)
            inputs = [prepare(_as_rows(_placed(*scene))) for scene in some]
            theirs = {f"SAHI {b}": all_of(partial(sahi, b, i) for i in inputs) for b in _BACKENDS}
            # The two rules differ, so only the rough number of objects can agree.
            counts = [sum(map(len, work())) for work in (ours, theirs["SAHI numba"])]
            assert counts[1] * 0.8 < counts[0] < sum(map(len, inputs)), counts
            table.add(
                f"{name}, {sum(map(len, inputs)) // len(some):,} boxes", ours, theirs, len(some)
            )


def _stacks(count):
    """Two tiles that were not suppressed, with every box on one object."""
    boxes = np.random.default_rng(0).normal([530, 100, 620, 200], 3, (2, count // 2, 4))
    tiles = [
        boxcull.Detections(b - [x, 0, x, 0], b[:, 1] / 200)
        for b, x in zip(boxes, (0, 512), strict=True)
    ]
    return tiles, [[0, 0, 640, 640], [512, 0, 1152, 640]]


def tile_growth():
    heading("`merge_tiles` as the work grows", "Scene", "Boxes", "Time", "Peak memory")
    works = [("one stack in two tiles", _stacks(count)) for count in (8000, 80_000, 800_000)]
    works += [("generated", tile_scenes.generated(640, 128, side=n)[1:]) for n in (6400, 20_000)]
    if tile_scenes.MOSAIC.exists():
        works += [(f"{n}, not suppressed", tile_scenes.crowd(n, 1)) for n in scenes.TILED]
    for name, (some, windows) in works:
        seconds = best_time(partial(boxcull.merge_tiles, some, windows))
        tracemalloc.start()
        boxcull.merge_tiles(some, windows)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        row(name, f"{sum(map(len, some)):,}", duration(seconds), f"{peak / 1e6:,.0f} MB")


def _nms(tiles, windows):
    return _placed(tiles, windows).nms(0.5)


def _sahi_unions(tiles, windows):
    found = _placed(tiles, windows)
    groups = [[kept, *others] for kept, others in _sahi_groups("numpy", _as_rows(found)).items()]
    group_of = np.full(len(found), -1)
    for number, rows in enumerate(groups):
        group_of[rows] = number
    boxes = [
        [*found.boxes[rows, :2].min(axis=0), *found.boxes[rows, 2:].max(axis=0)] for rows in groups
    ]
    masks = found.masks and found.masks.union(group_of)
    return found[[rows[0] for rows in groups]].replace(boxes=boxes, masks=masks)


_METHODS = {"`merge_tiles`": boxcull.merge_tiles, "SAHI's groups": _sahi_unions, "NMS": _nms}


def tile_accuracy():
    if tile_scenes.MOSAIC.exists():
        heading("YOLOv8n-seg on tiled mosaics of COCO images", "Method", "Box AP", "Mask AP")
        by_scene, windows = tile_scenes.mosaics(masks=True)
        by_masks = {
            '`merge_tiles`, `iou_type="segm"`': partial(boxcull.merge_tiles, iou_type="segm")
        }
        for name, method in (by_masks | _METHODS).items():
            results = {image: method(some, windows) for image, some in by_scene.items()}
            with contextlib.redirect_stdout(io.StringIO()):
                figures = tile_scenes.mosaic_ap(results)
            row(name, *(f"{figure:.2f}" for figure in figures))

    heading("Precision and recall on generated scenes", "Tile", "Overlap", *_METHODS)
    for size, overlap in (256, 0), (256, 32), (640, 0), (640, 128), (1024, 200), (1024, 512):
        truth, some, windows = tile_scenes.generated(size, overlap, short=0.02)
        scores = (precision_and_recall(m(some, windows).boxes, truth) for m in _METHODS.values())
        row(str(size), str(overlap), *(f"{p:.3f}, {r:.3f}" for p, r in scores))
