"""Every shape but the axis-aligned box."""

import importlib.machinery
import importlib.util
import itertools
import warnings
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import powerboxes
import shapely
import supervision
import torch
import torchvision
from pycocotools import mask as coco

import boxcull
from benchmarks import peers, scenes, shape_scenes
from benchmarks.per_image import add_nms, all_of, check_agreement
from benchmarks.timing import Table, best_time, duration, heading, race, row
from boxcull import Masks
from boxcull._shapes.poses import COCO_SIGMAS


def _ours(box_format):
    def prepare(image, threshold):
        return partial(boxcull.nms, image.boxes, image.scores, threshold, box_format=box_format)

    return prepare


def _opencv_rotated(image, threshold):
    boxes = [((x, y), (w, h), angle) for x, y, w, h, angle in image.boxes.tolist()]
    return partial(cv2.dnn.NMSBoxesRotated, boxes, image.scores, 0, threshold)


def _powerboxes_rotated(function):
    adapter = peers.powerboxes_adapter(function)
    return lambda image, t: adapter(image._replace(boxes=image.boxes.astype(float)), t)


def rotated():
    adapters = {
        "powerboxes": _powerboxes_rotated(powerboxes.rotated_nms),
        "powerboxes R-tree": _powerboxes_rotated(powerboxes.rtree_rotated_nms),
    }
    table = Table("Rotated `nms` at IoU 0.5", ["OpenCV", *adapters])
    for count in 30, 1000, 20_000:
        image = scenes.rotated(count)
        # OpenCV counts any containment as an IoU of 1, so its answer is not compared.
        unchecked = {"OpenCV": _opencv_rotated(image, 0.5)}
        add_nms(table, f"{count:,} boxes", [image], 0.5, adapters, _ours("rotated_deg"), unchecked)
    if images := shape_scenes.recorded("rotated/yolo26n_obb_8views", "rboxes"):
        degrees = np.float32([1, 1, 1, 1, 180 / np.pi])
        images = [
            image._replace(boxes=image.boxes * degrees, labels=image.labels * 0) for image in images
        ]
        unchecked = {"OpenCV": all_of(_opencv_rotated(image, 0.5) for image in images)}
        add_nms(
            table,
            "YOLO26n-obb's candidates",
            images,
            0.5,
            adapters,
            _ours("rotated_deg"),
            unchecked,
        )

    table = Table("Rotated `iou`, 1,000 x 1,000", ["torchvision", "powerboxes"])
    scattered = scenes.rotated(2000).boxes
    for work, boxes in [
        ("scattered, float32", scattered),
        ("scattered, float64", scattered.astype(float)),
        ("all overlapping, float32", scattered * np.float32([0.03, 0.03, 1, 1, 1])),
    ]:
        ours = partial(boxcull.iou, *np.split(boxes, 2), box_format="rotated_deg")
        tensors = torch.tensor(boxes * np.float32([1, 1, 1, 1, -1])).chunk(2)
        a, b = np.split(boxes.astype(float), 2)  # powerboxes takes only float64.
        contenders = {
            "torchvision": partial(torchvision.ops.box_iou, *tensors, fmt="cxcywhr"),
            "powerboxes": partial(powerboxes.rotated_iou_distance, a, b),
        }
        for theirs in contenders["torchvision"]().numpy(), 1 - contenders["powerboxes"]():
            np.testing.assert_array_less(np.mean(abs(theirs - ours()) > 1e-3), 1e-4)
        table.add(work, ours, contenders)


def _supervision(image, threshold):
    rows = np.column_stack([supervision.mask_to_xyxy(image.boxes), image.scores])
    suppress = partial(supervision.mask_non_max_suppression, rows, image.boxes, threshold)
    return lambda: np.flatnonzero(suppress())


def _pycocotools(image, threshold):
    """It gets the column-major bytes that it wants; the encoding is part of the call."""
    pixels = np.asfortranarray(image.boxes.transpose(1, 2, 0), np.uint8)
    return lambda: _pycocotools_rle(image._replace(boxes=coco.encode(pixels)), threshold)()


def _pycocotools_rle(image, threshold):
    def call():
        over = coco.iou(image.boxes, image.boxes, [False] * len(image.boxes)) > threshold
        return _greedy(image.scores, over.__getitem__)

    return call


def masks():
    adapters = {"supervision": _supervision, "pycocotools": _pycocotools}
    table = Table("Mask `nms` at IoU 0.5", adapters)
    with warnings.catch_warnings(action="ignore"):
        image = scenes.blobs(300, 640, 640)
        add_nms(table, "300 masks of 640 x 640", [image], 0.5, adapters, _ours("mask"))

    adapters = {"pycocotools": _pycocotools_rle}
    table = Table("`nms` on RLE at IoU 0.5", adapters)
    sets = {
        "300 masks of 640 x 640": [image._replace(boxes=Masks.from_dense(image.boxes).to_rle())]
    }
    if images := shape_scenes.coco_rles():
        sets["YOLOv8n-seg's results"] = images
    for work, images in sets.items():
        add_nms(table, work, images, 0.5, adapters, _ours("mask"))


def spans():
    heading("`nms` on 100,000 spans at IoU 0.5", "Format", "Time", "Against 2-D")
    formats = {"xyxy": 2, "interval": 1, "xyzxyz": 3}
    calls = {name: _ours(name)(scenes.spans(100_000, axes), 0.5) for name, axes in formats.items()}
    for call in calls.values():
        call()
    times = race(calls)
    for name, seconds in times.items():
        row(f"`{name}`", duration(seconds), f"{seconds / times['xyxy']:.1f}x")


def _greedy(scores, victims):
    """`victims(i)` gives the rows that row i suppresses."""
    keep, dead = [], np.zeros(len(scores), bool)
    for i in np.argsort(-scores, kind="stable").tolist():
        if not dead[i]:
            keep.append(i)
            dead[victims(i)] = True
    return keep


def _shapely(image, threshold):
    """It gets its geometries ready-made, and measures each pair once."""
    shapes = np.array([shapely.Polygon(ring) for ring in image.boxes])

    def call():
        pairs = shapely.STRtree(shapes).query(shapes)
        a, b = pairs[:, image.scores[pairs[0]] > image.scores[pairs[1]]]
        areas, shared = (
            shapely.area(shapes),
            shapely.area(shapely.intersection(shapes[a], shapes[b])),
        )
        over = shared / (areas[a] + areas[b] - shared) > threshold
        starts, b = a[over].searchsorted(np.arange(len(shapes) + 1)), b[over]
        return _greedy(image.scores, lambda i: b[starts[i] : starts[i + 1]])

    return call


def _jittered_outlines(rings, copies=4):
    rng = np.random.default_rng(0)
    rings = [ring for ring in rings if shapely.Polygon(ring).is_valid][:600]
    places = rng.uniform(0, 4000, (len(rings), 2))
    candidates = [
        ring * rng.normal(1, 0.01) + place + rng.normal(0, 0.05, 2) * np.ptp(ring, axis=0)
        for ring, place in zip(rings, places, strict=True)
        for _ in range(copies)
    ]
    return scenes.objects(len(candidates))._replace(boxes=candidates)


def _race_once(table, work, image, threshold, name, adapter, box_format):
    """For a peer so slow that it runs only to be checked and timed."""
    ours, theirs = _ours(box_format)(image, threshold), adapter(image, threshold)
    check_agreement(name, [ours()], [theirs()])
    table.add(work, ours, {name: theirs})


def _stardist():
    """Its compiled part alone, since importing the package would need TensorFlow."""
    if (package := importlib.util.find_spec("stardist")) is None:
        return None
    folder = str(Path(package.origin).with_name("lib"))
    spec = importlib.machinery.PathFinder.find_spec("stardist2d", [folder])
    return importlib.util.module_from_spec(spec).c_non_max_suppression_inds


def polygons():
    table = Table("Polygon `nms` at IoU 0.5", ["Shapely"])
    nuclei = shape_scenes.nuclei(20_000)
    _race_once(table, "20,000 nuclei of 32 points", nuclei, 0.5, "Shapely", _shapely, "polygon")
    if rings := shape_scenes.coco_outlines():
        image = _jittered_outlines(rings)
        work = f"{len(image.scores):,} of COCO's outlines"
        _race_once(table, work, image, 0.5, "Shapely", _shapely, "polygon")

    if suppress := _stardist():
        order = np.argsort(-nuclei.scores, kind="stable")
        centres, rays = (part[order] for part in shape_scenes.star_rays(20_000))
        # It rounds vertices to whole numbers, so answers are compared at 100 times the size.
        yx = np.ascontiguousarray(centres[:, ::-1])
        ours = partial(boxcull.nms, *nuclei[:2], 0.4, box_format="polygon", metric="ios")
        check_agreement("StarDist", [ours()], [order[suppress(rays * 100, yx * 100, 1, 1, 0, 0.4)]])
        table = Table("Star-shaped `nms` at IoS 0.4", ["StarDist"])
        table.add("20,000 nuclei", ours, {"StarDist": partial(suppress, rays, yx, 1, 1, 0, 0.4)})


def _oks(a, b, area):
    return np.exp(-((a - b) ** 2).sum(-1) / (2 * area * (2 * COCO_SIGMAS) ** 2)).mean(-1)


def _numpy_oks_nms(image, threshold, *, pair_by_pair):
    """mmpose's method: the best pose meets those that are left. Its own loop is pair by pair."""
    points = image.boxes[..., :2]
    areas = np.ptp(points, axis=1).prod(axis=1)

    def call():
        keep, order = [], np.argsort(-image.scores, kind="stable")
        while len(order):
            best, order = order[0], order[1:]
            keep.append(best)
            if pair_by_pair:
                found = [_oks(points[best], points[i], (areas[best] + areas[i]) / 2) for i in order]
            else:
                found = _oks(points[best], points[order], (areas[best] + areas[order, None]) / 2)
            order = order[np.array(found) <= threshold]
        return keep

    return call


def poses():
    adapters = {
        "mmpose's method": partial(_numpy_oks_nms, pair_by_pair=True),
        "Vectorised": partial(_numpy_oks_nms, pair_by_pair=False),
    }
    table = Table("OKS `nms`", adapters)
    sets = {"300 generated poses": [shape_scenes.poses(300)]}
    if images := shape_scenes.recorded("pose/candidates", "keypoints"):
        sets["YOLOv8n-pose's candidates"] = images
    for (work, images), threshold in itertools.product(sets.items(), (0.5, 0.9)):
        add_nms(table, f"{work}, at {threshold}", images, threshold, adapters, _ours("pose"))


def growth():
    sizes = 10_000, 100_000
    heading("Ten times the shapes, at one density", "Work", *(f"{n:,}" for n in sizes), "Growth")
    for work, box_format, make in [
        ("Lines of text", "rotated_deg", shape_scenes.text_lines),
        (
            "Thinner lines on one page",
            "rotated_deg",
            partial(shape_scenes.text_lines, page=4000),
        ),
        ("Nuclei", "polygon", shape_scenes.nuclei),
        ("Masks in a slide", "mask", shape_scenes.slide),
        ("Circles", "circle", shape_scenes.circles),
        ("Poses", "pose", shape_scenes.poses),
        ("Vehicles on many floors", "rotated_3d", shape_scenes.vehicles),
        ("A cube of boxes", "xyzxyz", partial(scenes.spans, dimensions=3)),
    ]:
        images = list(map(make, sizes))
        for call in boxcull.nms, boxcull.soft_nms:
            small, large = (
                best_time(partial(call, *image[:2], box_format=box_format)) for image in images
            )
            name = f"{work}, `{call.__name__}`"
            row(name, duration(small), duration(large), f"{large / small:.1f}x")
