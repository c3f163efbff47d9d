"""Scenes of shapes other than boxes, for benchmarks and tests. Density is the same at any count."""

import json

import numpy as np

import boxcull
from benchmarks import scenes
from benchmarks.scenes import DATA, Image


def _candidates(rng, things, count, jitter):
    """`count` noisy copies of the rows of `things`."""
    rows = things[rng.integers(len(things), size=count)]
    return rows + rng.normal(0, jitter, rows.shape)


def _scored(shapes, seed):
    return scenes.objects(len(shapes), seed=seed)._replace(boxes=shapes)


def star_rays(count, seed=0):
    """The centres and 32 ray lengths of packed, lumpy nuclei; about five candidates each."""
    rng = np.random.default_rng(seed)
    things = max(count // 5, 1)
    angles = np.arange(32) * np.pi / 16 + rng.uniform(0, np.pi, (things, 1))
    rays = rng.uniform(7, 11, (things, 1)) / np.hypot(np.cos(angles) / 1.4, np.sin(angles) * 1.4)
    rays *= 1 + 0.12 * np.sin(3 * angles + rng.uniform(0, 7, (things, 1)))
    centres = rng.uniform(0, 24 * things**0.5, (things, 2))
    rows = _candidates(rng, np.hstack([centres, rays]), count, [1.5, 1.5] + [0.3] * 32)
    return rows[:, :2].astype(np.float32), rows[:, 2:].astype(np.float32)


def nuclei(count, seed=0):
    centres, rays = star_rays(count, seed)
    angles = np.arange(32) * np.pi / 16
    directions = np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32)
    return _scored(centres[:, None] + rays[..., None] * directions, seed)


def circles(count, seed=0):
    centres, rays = star_rays(count, seed)
    return _scored(np.column_stack([centres, rays.mean(axis=1)]), seed)


def slide(count, seed=0):
    """Round masks in an image of 100,000 pixels a side."""
    x, y, radii = circles(count, seed).boxes.T
    distances = np.hypot(*np.ogrid[-16:16, -16:16]).astype(np.float32)
    origins = np.column_stack([x, y]).round() + 100
    masks = boxcull.Masks.from_dense(distances < radii[:, None, None], origins, (100_000, 100_000))
    return _scored(masks, seed)


def poses(count, seed=0):
    rng = np.random.default_rng(seed)
    things = max(count // 10, 1)
    people = rng.uniform(0, 120 * things**0.5, (things, 1, 2))
    people = people + rng.uniform(0, [60, 150], (things, 17, 2))
    keypoints = np.dstack([_candidates(rng, people, count, 4), rng.random((count, 17))])
    return _scored(keypoints.astype(np.float32), seed)


def vehicles(count, seed=0):
    """`rotated_3d` boxes in a car park of several floors."""
    rng = np.random.default_rng(seed)
    things = max(count // 15, 1)
    side = 6 * things ** (1 / 3)
    cars = rng.uniform([0, 0, 0, 3.5, 1.6, 1.4, -4], [side, side, side, 5, 2, 2, 4], (things, 7))
    boxes = _candidates(rng, cars, count, [0.2, 0.2, 0.1, 0.2, 0.1, 0.1, 0.08])
    return _scored(boxes.astype(np.float32), seed)


def text_lines(count, box_format="rotated_deg", *, page=None, seed=0):
    """Long parallel boxes at 30 degrees. On a `page` of fixed size, more lines are thinner."""
    rng = np.random.default_rng(seed)
    things = max(count // 3, 1)
    columns = 1 if page else int(np.ceil((things / 50) ** 0.5))
    pitch = page / things if page else 20
    line, column = np.divmod(np.arange(things), columns)
    places = np.column_stack([column * 1000, line * pitch])
    centres = _candidates(rng, places, count, [9, pitch / 12])
    x, y = (centres @ [[3**0.5 / 2, 0.5], [-0.5, 3**0.5 / 2]]).T
    sizes = rng.normal([900, 0.8 * pitch, 30], [15, pitch / 20, pitch / 200], (count, 3))
    boxes = np.column_stack([x, y, sizes]).astype(np.float32)
    return _scored(boxcull.convert(boxes, "rotated_deg", box_format), seed)


# Real shapes. Each is None if its file is absent.


def recorded(name, field):
    """The images of one set of candidates, with that field for their boxes."""
    if not (path := DATA / f"{name}.npz").exists():
        return None
    with np.load(path) as data:
        whole = Image(data[field], data["scores"], data["labels"].astype(np.int64))
        return [whole.where(data["image_ids"] == image) for image in np.unique(data["image_ids"])]


def coco_outlines():
    """The rings of COCO's ground truth, as (K, 2) arrays."""
    if not (path := DATA / "segm" / "truth.json").exists():
        return None
    shapes = (row["segmentation"] for row in json.loads(path.read_text())["annotations"])
    return [np.reshape(ring, (-1, 2)) for rings in shapes if type(rings) is list for ring in rings]


def coco_rles():
    """A model's masks for each image, as RLE."""
    if not (path := DATA / "segm" / "results.json").exists():
        return None
    images = {}
    for row in json.loads(path.read_text()):
        images.setdefault(row["image_id"], []).append(row)
    return [
        Image(
            [row["segmentation"] for row in rows],
            np.array([row["score"] for row in rows]),
            np.zeros(len(rows), np.int64),
        )
        for rows in images.values()
    ]
