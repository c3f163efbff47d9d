"""Inputs for benchmarks and tests: real detector output if it is at hand, and generated scenes."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

DATA = Path(os.environ.get("BOXCULL_DATA") or Path(__file__).parents[2] / "shared" / "data")
COCO = ["coco/yolov5n", "coco/yolov8n", "coco/yolox_nano", "coco/faster_rcnn_fbnet"]
TILED = ["tiled/crowd_yolov5n", "tiled/crowd_centerface"]
CROWDS = ["crowd/faces_centerface", "crowd/faces_ultralight", *TILED]


class Image(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    def where(self, rows):
        return Image(*(column[rows] for column in self))


def recorded(name):
    """The images of one set of real candidates, or None if its file is absent."""
    path = DATA / f"{name}.npz"
    if not path.exists():
        return None
    with np.load(path) as data:
        cuts = np.flatnonzero(np.diff(data["image_ids"])) + 1
        columns = data["boxes"], data["scores"], data["labels"].astype(np.int64)
    return [Image(*parts) for parts in zip(*(np.split(c, cuts) for c in columns), strict=True)]


def recorded_or_made(name):
    """A title and images: the real set, or generated scenes of about its size."""
    if images := recorded(name):
        return name, images
    seed = [*COCO, *CROWDS].index(name) * 1000
    if name in COCO:
        made = [objects(300 + 30 * i, classes=30, seed=seed + i) for i in range(100)]
    else:
        made = [objects(100_000, seed=seed)]
    return f"generated, in place of {name}", made


def joined(images):
    """One table for many images, and its image ids."""
    ids = np.repeat(np.arange(len(images)), [len(image.scores) for image in images])
    return Image(*map(np.concatenate, zip(*images, strict=True))), ids


def _scene(rng, centres, sizes, labels=None):
    boxes = np.hstack([centres - sizes / 2, centres + sizes / 2]).astype(np.float32)
    scores = (0.002 + 0.998 * rng.random(len(boxes)) ** 3).astype(np.float32)
    return Image(boxes, scores, np.zeros(len(boxes), np.int64) if labels is None else labels)


def objects(count, per_object=15, classes=1, seed=0):
    """An ordinary scene: clusters of jittered boxes, on a canvas that grows with their number."""
    rng = np.random.default_rng(seed)
    things = max(count // per_object, 1)
    owner = rng.integers(things, size=count)
    sizes = (rng.lognormal(3.5, 0.5, (things, 1)) * rng.lognormal(0, 0.25, (things, 2)))[owner]
    centres = rng.uniform(0, 70 * things**0.5, (things, 2))[owner]
    labels = (classes * rng.random(things) ** 3).astype(np.int64)[owner]
    jitter = rng.normal(0, 0.08, (2, count, 2))
    return _scene(rng, centres + sizes * jitter[0], sizes * np.exp(jitter[1]), labels)


# Floods: arrangements meant to make suppression slow. Each takes a generator and a count.


def _tiny(rng, count):
    return rng.uniform(0, 640, (count, 2)), np.full((count, 2), 0.05)


def _crossing(rng, count):
    centres, sizes = np.full((count, 2), 500.0), np.full((count, 2), 1000.0)
    rows, axis = np.arange(count), np.arange(count) % 2
    centres[rows, axis], sizes[rows, axis] = rng.uniform(0, 1000, count), 250 / count
    return centres, sizes


def _three_decades(rng, count):
    return rng.uniform(0, 2000, (count, 2)), 10 ** rng.uniform(0, 3, (count, 2))


def _outliers(rng, count):
    centres, sizes = rng.uniform(0, 20 * count**0.5, (count, 2)), rng.uniform(10, 30, (count, 2))
    centres[0], sizes[0], sizes[1] = 1e12, 1e7, 1e9
    return centres, sizes


def _identical(rng, count):
    return np.full((count, 2), 100.0), np.full((count, 2), 50.0)


def _chain(rng, count):
    return np.column_stack([np.arange(count), np.zeros(count)]), np.full((count, 2), 8.0)


def _points(rng, count):
    return np.full((count, 2), 100.0), np.zeros((count, 2))


def _nested(rng, count):
    return np.zeros((count, 2)), 2 ** rng.uniform(-25, 25, (count, 2))


def _packed(rng, count):
    """Every size and place, as densely as boxes can survive one another."""
    return rng.uniform(0, count**0.5, (count, 2)), 2 ** rng.uniform(3, 7, (count, 2))


def _clump(rng, count):
    """Most boxes in one spot, among others that keep a coarse index looking fine."""
    centres, sizes = rng.uniform(0, 40 * count**0.5, (count, 2)), np.full((count, 2), 20.0)
    crowd = count * 9 // 10
    centres[:crowd], sizes[:crowd] = rng.uniform(0, 40, (crowd, 2)), rng.uniform(8, 50, (crowd, 2))
    return centres, sizes


FLOODS = {
    "tiny boxes": _tiny,
    "crossing thin boxes": _crossing,
    "sizes over three decades": _three_decades,
    "a far and a huge outlier": _outliers,
    "identical boxes": _identical,
    "a chain": _chain,
    "boxes without area": _points,
    "nested about one point": _nested,
    "densely packed": _packed,
    "one dense clump": _clump,
}


def flood(name, count, seed=0):
    rng = np.random.default_rng(seed)
    scene = _scene(rng, *FLOODS[name](rng, count))
    if name == "a chain":  # Each link outranks the next, so each verdict waits on the last.
        scene.scores[:] = np.linspace(1, 0.01, count)
    return scene


# Other shapes, with the scores and labels of `objects`.


def rotated(count, seed=0):
    """`rotated_deg` boxes: long objects at any angle, about 15 jittered candidates each."""
    rng = np.random.default_rng(seed)
    things = max(count // 15, 1)
    centres = rng.uniform(0, 70 * things**0.5, (things, 2))
    sizes = rng.lognormal(3.5, 0.5, (things, 1)) * rng.lognormal([0.4, -0.4], 0.25, (things, 2))
    boxes = np.hstack([centres, sizes, rng.uniform(-180, 180, (things, 1))])
    boxes = boxes[rng.integers(things, size=count)]
    boxes[:, :2] += rng.normal(0, 0.08, (count, 2)) * boxes[:, 3:4]
    boxes[:, 2:4] *= rng.lognormal(0, 0.08, (count, 2))
    boxes[:, 4] += rng.normal(0, 4, count)
    return objects(count, seed=seed)._replace(boxes=boxes.astype(np.float32))


def spans(count, dimensions, seed=0):
    """Intervals or 3-D boxes, as crowded along each axis as `objects` is."""
    rng = np.random.default_rng(seed)
    things = max(count // 15, 1)
    owner = rng.integers(things, size=count)
    sizes = rng.lognormal(3.5, 0.5, (things, 1)) * rng.lognormal(0, 0.25, (things, dimensions))
    centres = rng.uniform(0, 70 * things ** (1 / dimensions), (things, dimensions))[owner]
    jitter = rng.normal(0, 0.08, (2, count, dimensions))
    return _scene(rng, centres + sizes[owner] * jitter[0], sizes[owner] * np.exp(jitter[1]))


def blobs(count, height, width, seed=0):
    """Masks: the ellipses inside the boxes of `objects`, stretched to fill the picture."""
    scene = objects(count, seed=seed)
    boxes = scene.boxes / scene.boxes.max(initial=1) * [width, height, width, height]
    x1, y1, x2, y2 = boxes.T[:, :, None, None].astype(np.float32)
    ys, xs = (axis.astype(np.float32) for axis in np.ogrid[:height, :width])
    across, down = (2 * xs - x1 - x2) / (x2 - x1), (2 * ys - y1 - y2) / (y2 - y1)
    return scene._replace(boxes=across**2 < 1 - down**2)


def raw_heads(model):
    """The recorded raw outputs of one model, each with its letterbox and image id."""
    return [dict(np.load(path)) for path in sorted(DATA.glob(f"raw/{model}_*.npz"))]
