"""From a YOLO head, ensembles and tiles."""

from functools import partial

import cv2
import numpy as np
from ensemble_boxes import weighted_boxes_fusion
from sahi.postprocess import backends, combine

import boxcull
from benchmarks import scenes
from benchmarks.everyday import all_of
from benchmarks.matching import precision_and_recall
from benchmarks.timing import Table, heading, row


def _by_hand(raw, layout, pad, image_hw):
    """The best that NumPy and OpenCV do: filter first, and look only at the survivors."""
    if layout == "v8":
        rows = raw[0][:, np.flatnonzero(raw[0, 4:].max(axis=0) > 0.25)].T
        classes = rows[:, 4:]
    else:
        rows = raw[0].take(np.flatnonzero(raw[0, :, 4] > 0.25), axis=0)
        classes = rows[:, 5:] * rows[:, 4:5]
    labels = classes.argmax(axis=1)
    scores = classes[np.arange(len(labels)), labels]
    boxes = rows[:, :4].astype(np.float64)
    boxes[:, :2] -= boxes[:, 2:] / 2
    keep = cv2.dnn.NMSBoxesBatched(boxes, scores, labels.astype(np.int32), 0.25, 0.7)[:300]
    boxes = boxes[keep]
    boxes[:, :2] -= pad
    boxes[:, 2:] += boxes[:, :2]
    return np.clip(boxes, 0, [*image_hw[::-1]] * 2), scores[keep], labels[keep]


def yolo():
    table = Table("`from_yolo` on float32 heads at score 0.25, per image", ["NumPy and OpenCV"])
    for layout in "v8", "v5":
        ours, theirs = [], []
        for head in scenes.raw_heads(f"yolo{layout}n"):
            raw, size = head["output"].astype(np.float32), tuple(head["image_hw"].tolist())
            ours.append(partial(boxcull.from_yolo, raw, layout, input_hw=(640, 640), image_hw=size))
            theirs.append(partial(_by_hand, raw, layout, head["pad_xy"], size))
            np.testing.assert_allclose(ours[-1]().boxes, theirs[-1]()[0], atol=1e-3)
        if ours:
            table.add(layout, all_of(ours), {"NumPy and OpenCV": all_of(theirs)}, len(ours))


def fuse():
    def best_hundred(image):
        """Normalized, as ensemble-boxes demands."""
        image = image.where(boxcull.nms(*image[:2], 0.65, labels=image.labels, max_detections=100))
        image = image._replace(boxes=(image.boxes / 640).clip(0, 1))
        return image.where((image.boxes[:, 2:] > image.boxes[:, :2]).all(axis=1))

    models = [list(map(best_hundred, scenes.recorded_or_made(name)[1])) for name in scenes.COCO]
    images = list(zip(*models, strict=True))
    theirs = all_of(partial(weighted_boxes_fusion, *zip(*i, strict=True)) for i in images)
    each = all_of(partial(boxcull.fuse, [boxcull.Detections(*m) for m in i]) for i in images)
    sources = [boxcull.Detections(*table, ids) for table, ids in map(scenes.joined, models)]
    expected = sum(len(scores) for _, scores, _ in theirs())
    np.testing.assert_allclose([sum(map(len, each())), len(boxcull.fuse(sources))], expected, 2e-3)

    table = Table("`fuse` of three detectors' best 100, per image", ["ensemble-boxes"])
    for work, ours in ("a call per image", each), ("one call", partial(boxcull.fuse, sources)):
        table.add(work, ours, {"ensemble-boxes": theirs}, len(images))


def _in_scene(tiles, windows):
    """As SAHI wants them: rows of x1, y1, x2, y2, score and label."""
    parts = zip(tiles, windows, strict=True)
    return np.vstack([np.column_stack([b + [*w[:2]] * 2, s, c]) for (b, s, c), w in parts])


def _sahi(backend, rows):
    """Its default merge. This finds the groups; building its merged objects would take longer."""
    backends.set_postprocess_backend(backend)
    return combine.batched_greedy_nmm(rows, match_metric="IOS", match_threshold=0.5)


def _recorded_tiles(name):
    data = dict(np.load(scenes.DATA / f"{name}.npz"))
    whole = scenes.Image(data["boxes"], data["scores"], data["labels"])
    tiles = []
    for tile, window in enumerate(data["tiles"]):
        image = whole.where(data["tile_ids"] == tile)
        image = image.where(boxcull.nms(image.boxes, image.scores, labels=image.labels))
        tiles.append(image._replace(boxes=image.boxes - np.float32([*window[:2]] * 2)))
    return tiles, data["tiles"]


def tiles():
    table = Table("`merge_tiles` after NMS in each tile", ["SAHI numba", "SAHI numpy"])
    works = {
        n: _recorded_tiles(n) for n in scenes.CROWDS[1:] if (scenes.DATA / f"{n}.npz").exists()
    }
    for work, (images, windows) in (works or {"generated": scenes.tiled(80, 1)[1:]}).items():
        ours = partial(boxcull.merge_tiles, [boxcull.Detections(*i) for i in images], windows)
        rows = _in_scene(images, windows).astype(np.float32)
        theirs = {f"SAHI {name}": partial(_sahi, name, rows) for name in ("numba", "numpy")}
        theirs["SAHI numba"]()
        table.add(f"{work}, {len(rows):,} boxes", ours, theirs)

    heading("Precision and recall on a generated scene", "Tiles", "`merge_tiles`", "NMS", "SAHI")
    for overlap in 80, 0:
        truth, images, windows = scenes.tiled(overlap, noise=1)
        rows = _in_scene(images, windows)
        merged = boxcull.merge_tiles([boxcull.Detections(*i) for i in images], windows[:, :2]).boxes
        groups = [rows[[kept, *others]] for kept, others in _sahi("numpy", rows).items()]
        unions = [[*group[:, :2].min(axis=0), *group[:, 2:4].max(axis=0)] for group in groups]
        results = merged, rows[boxcull.nms(rows[:, :4], rows[:, 4]), :4], unions
        scores = (precision_and_recall(boxes, truth) for boxes in results)
        row(f"overlap {overlap} px", *(f"{p:.3f}, {r:.3f}" for p, r in scores))
