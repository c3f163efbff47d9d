"""Tiled scenes for benchmarks and tests: real detector output, and generated scenes."""

import json

import numpy as np

import boxcull
from benchmarks import scenes

MOSAIC = scenes.DATA / "mosaic"


def generated(size, overlap, noise=1.0, short=0.0, side=4000, seed=0):
    """Known objects as a detector sees them: the true boxes, each tile's record, and the windows.

    Sixteen objects may be larger than a tile, and have small ones inside. Sides are jittered by
    `noise` pixels, and a cut side stops up to `short` of a tile from the edge.
    """
    rng = np.random.default_rng(seed)
    sites = np.indices((side // 100,) * 2).reshape(2, -1).T * 100.0
    giants = np.indices((4, 4)).reshape(2, -1).T * 1000 + rng.uniform(400, 600, (16, 2))
    centres = np.vstack([sites + rng.uniform(35, 65, sites.shape), giants])
    sizes = np.vstack([rng.uniform(15, 70, sites.shape), rng.uniform(200, 700, (16, 2))])
    truth = np.hstack([centres - sizes / 2, centres + sizes / 2])

    windows, tiles = boxcull.tile_grid((side, side), size, overlap), []
    for window in windows:
        whole = truth - np.tile(window[:2], 2)
        whole = whole[(whole[:, 2:].clip(0, size) - whole[:, :2].clip(0, size) > 8).all(axis=1)]
        seen = whole.clip(0, size)
        gaps = np.minimum(short * size, np.tile(seen[:, 2:] - seen[:, :2], 2) / 8)
        seen += (seen != whole) * rng.uniform(0, gaps) * [1, 1, -1, -1]
        seen = (seen + rng.normal(0, noise, seen.shape)).clip(0, size)
        tiles.append(boxcull.Detections(seen, rng.uniform(0.3, 1, len(seen))))
    return truth, tiles, windows


def crowd(name, iou_threshold=0.5):
    """The tiles of a real crowd, after NMS in each; a threshold of 1 leaves every candidate."""
    data = dict(np.load(scenes.DATA / f"{name}.npz"))
    whole = boxcull.Detections(data["boxes"], data["scores"], data["labels"].astype(np.int64))
    tiles = []
    for number, window in enumerate(data["tiles"]):
        tile = whole[data["tile_ids"] == number].nms(iou_threshold)
        tiles.append(tile.replace(boxes=tile.boxes - np.float32([*window[:2]] * 2)))
    return tiles, data["tiles"]


def mosaics(masks=False):
    """Each scene's id and its tiles' records, and the windows that all the scenes share."""
    windows = np.array(json.loads((MOSAIC / "tiles.json").read_text()))
    rows = json.loads((MOSAIC / "tile_results.json").read_text())
    boxes = boxcull.convert([row["bbox"] for row in rows], "xywh", "xyxy")
    fields = ([row[key] for row in rows] for key in ("score", "category_id", "image_id"))
    found = boxcull.Detections(
        boxes,
        *fields,
        columns={"tile": [row["tile"] for row in rows]},
        masks=[row["segmentation"] for row in rows] if masks else None,
    )
    return {
        image: [
            scene[scene.columns["tile"] == tile].replace(image_ids=None, columns=None)
            for tile in range(len(windows))
        ]
        for image, scene in found.by_image().items()
    }, windows


def mosaic_ap(results):
    """pycocotools' box AP and mask AP, in percent, for a record of each scene."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth, figures = COCO(MOSAIC / "truth.json"), []
    for kind, key in ("bbox", "bbox"), ("segm", "segmentation"):
        rows = []
        for image, found in results.items():
            boxes = boxcull.convert(found.boxes, "xyxy", "xywh").tolist()
            shapes = boxes if kind == "bbox" else found.masks.to_rle()
            rows += [
                {"image_id": image, "category_id": label, "score": score, key: shape}
                for label, score, shape in zip(
                    found.labels.tolist(), found.scores.tolist(), shapes, strict=True
                )
            ]
        judge = COCOeval(truth, truth.loadRes(rows), kind)
        judge.params.areaRng, judge.params.maxDets = judge.params.areaRng[:1], [100]
        judge.evaluate()
        judge.accumulate()
        precision = judge.eval["precision"]
        figures.append(100 * precision[precision >= 0].mean())
    return figures
