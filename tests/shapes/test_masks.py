import json
import pickle

import numpy as np
import pytest
from pycocotools import mask as coco

import boxcull
from boxcull import InputError, Masks


def blobs(seed, count=40, height=70, width=200):
    """Ellipses, some speckled, with an empty mask, a full one and full-height columns."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width]
    cx, cy, a, b = (rng.random((4, count, 1, 1)).T * [width, height, width / 2, height / 2]).T
    dense = ((x - cx) / (a + 1)) ** 2 + ((y - cy) / (b + 1)) ** 2 < 1
    dense[::3] &= rng.random(dense[::3].shape) < 0.7
    dense[0], dense[1], dense[2] = False, True, x % 64 > 60
    return dense


def encoded(dense):
    return coco.encode(np.asfortranarray(dense.transpose(1, 2, 0), np.uint8))


@pytest.mark.parametrize("hw", [(70, 200), (1, 64), (65, 1), (9, 128), (3, 129)])
def test_dense_and_rle_round_trips_equal_pycocotools(hw):
    dense = blobs(0, 40, *hw)
    rles, masks = encoded(dense), Masks.from_dense(dense)
    assert (masks.to_dense() == dense).all()
    assert (masks.areas == coco.area(rles)).all()
    assert (boxcull.convert(masks, "mask", "xywh") == coco.toBbox(rles)).all()
    assert [rle["counts"].encode() for rle in masks.to_rle()] == [rle["counts"] for rle in rles]
    plain = json.loads(json.dumps(masks.to_rle(compressed=False)))
    assert coco.frPyObjects(plain, *hw) == rles
    for given in rles, masks.to_rle(), plain, plain[:20] + rles[20:]:
        assert (Masks.from_rle(given).to_dense() == dense).all()


def test_overlaps_equal_pycocotools_from_every_source():
    dense = blobs(1)
    rles = encoded(dense)
    expected = coco.iou(rles, rles, [0] * len(rles))
    for given in dense, rles, Masks.from_dense(dense), list(dense):
        assert (boxcull.iou(given, rles, box_format="mask") == expected).all()


def test_polygons_fill_the_pixels_that_pycocotools_does():
    rng = np.random.default_rng(2)
    polygons = [
        [rng.uniform(-30, 180, 2 * rng.integers(3, 9)).round(i % 3).tolist() for _ in range(parts)]
        for i, parts in enumerate(rng.integers(1, 4, 300))
    ]
    expected = [coco.merge(coco.frPyObjects(parts, 90, 150))["counts"] for parts in polygons]
    found = Masks.from_polygons(polygons, (90, 150)).to_rle()
    assert [rle["counts"].encode() for rle in found] == expected
    assert Masks.from_polygons([[], [[1, 1, 5, 5]]], (9, 9)).areas.tolist() == [0, 0]


def test_a_lone_ring_is_one_mask():
    ring = np.array([[1, 1], [7, 1], [7, 5], [1, 5]])
    spellings = [ring, ring.tolist(), ring[:, None], ring.ravel(), [ring], [ring.ravel(), []]]
    assert Masks.from_polygons(spellings, (9, 9)).areas.tolist() == [24] * 6
    for bad in object(), np.ones((4, 3)), [[1, 2, 3, 4, 5, np.nan]]:
        with pytest.raises(InputError, match="row 1 must be a ring"):
            Masks.from_polygons([ring, bad], (9, 9))


def test_indexing_and_concatenation():
    dense, other = blobs(3), blobs(4, 5, 20, 30)
    masks = Masks.from_dense(dense)
    for index in [5, -1, 5], slice(None, None, -3), masks.areas > 900:
        assert (masks[index].to_dense() == dense[index]).all()
    assert len(pickle.dumps(masks[4])) < len(pickle.dumps(masks)) / 10
    both = Masks.concat([masks, masks[[]], Masks.from_dense(other)])
    assert (both[40:].to_dense() == other).all()
    with pytest.raises(InputError, match="differ in size"):
        both.to_dense()
    with pytest.raises(IndexError, match="index 40"):
        masks[[0, 40]]
    assert len(Masks.concat([])) == len(Masks.from_rle([]).transform(2).union([]).to_dense()) == 0


@pytest.mark.parametrize(
    ("scale", "offset"), [(1, (7, 3)), (1, (-70, -9)), ((3, 2), 0), ((0.37, 1.9), (-5.2, 4.4))]
)
def test_transform_samples_the_nearest_pixel(scale, offset):
    dense = blobs(5)
    (sx, sy), (dx, dy) = np.broadcast_to(scale, 2), np.broadcast_to(offset, 2)
    xs = np.floor((np.arange(260) + 0.5 - dx) / sx).clip(-1, 200).astype(int) + 1
    ys = np.floor((np.arange(100) + 0.5 - dy) / sy).clip(-1, 70).astype(int) + 1
    expected = np.pad(dense, [(0, 0), (1, 1), (1, 1)])[:, ys][:, :, xs]
    moved = Masks.from_dense(dense).transform(scale, offset, (100, 260))
    assert (moved.to_dense() == expected).all()
    assert (moved.boxes == Masks.from_dense(expected).boxes).all()


def test_an_image_without_masks_keeps_its_size():
    none = Masks.from_dense(np.zeros((0, 5, 7), bool))
    for masks in (
        none,
        Masks.from_dense(np.ones((2, 5, 7), bool))[[]],
        Masks.concat([none, none]),
        Masks.from_polygons([], (5, 7)),
        Masks.from_dense([], origins=[], image_hw=(5, 7)),
        Masks.from_dense([]).transform(2, 0, (5, 7)),
        Masks.from_dense(np.zeros((0, 10, 14), bool)).transform(0.5),
    ):
        assert masks.to_dense().shape == (0, 5, 7)


def test_clip_and_union():
    dense, rng = blobs(6), np.random.default_rng(6)
    masks = Masks.from_dense(dense)
    windows = np.sort(rng.integers(0, [200, 70], (40, 2, 2)), axis=1).reshape(40, 4)
    clipped = np.zeros_like(dense)
    for i, (left, top, right, bottom) in enumerate(windows):
        clipped[i, top:bottom, left:right] = dense[i, top:bottom, left:right]
    assert (masks.clip(windows).to_dense() == clipped).all()
    groups = rng.permutation(40) % 15 - 1
    expected = [dense[groups == group].any(axis=0) for group in range(14)]
    assert (masks.union(groups).to_dense() == expected).all()


def test_a_slide_is_never_expanded():
    side = 100_000
    origins = [[side - 4, side - 4], [side - 5, side - 4], [0, 0]]
    masks = Masks.from_dense(np.ones((3, 4, 4), bool), origins, (side, side))
    rles = masks.to_rle()
    assert (Masks.from_rle(rles).boxes[:, :2] == origins).all()
    assert boxcull.nms(rles, [0.8, 0.9, 0.1], box_format="mask").tolist() == [1, 2]


@pytest.mark.parametrize(
    "bad",
    [
        {"size": [4, 4], "counts": [3, 4]},
        {"size": [4, 4], "counts": [20, -4]},
        {"size": [4, 4], "counts": [8.5, 7.5]},
        {"size": [4, 4], "counts": "`0`"},
        {"size": [4, 4], "counts": "é"},
        {"size": [4, 4], "counts": "o" * 40},
        {"size": [-4, -4], "counts": [16]},
        {"size": [4], "counts": [4]},
        {"counts": [16]},
        [[0, 0, 1, 1, 2, 0]],
    ],
)
def test_bad_rle_is_refused_by_row(bad):
    with pytest.raises(InputError, match="dicts: row 1 "):
        Masks.from_rle([{"size": [4, 4], "counts": [16]}, bad])


def test_masks_of_different_sizes_are_never_compared():
    masks = Masks.from_dense([np.ones((4, 4), bool), np.ones((8, 8), bool), np.ones((4, 4), bool)])
    keep = boxcull.nms(masks, [3, 2, 1], box_format="mask", image_ids=["a", "b", "a"])
    assert keep.tolist() == [0, 1]
    with pytest.raises(InputError, match=r"row 1 is a mask of \(8, 8\) among masks of \(4, 4\)"):
        boxcull.nms(masks, [3, 2, 1], box_format="mask")


def test_misplaced_arrays_are_refused():
    ones = np.ones((2, 4, 4), bool)
    with pytest.raises(InputError, match="origins: row 1 puts pixels outside"):
        Masks.from_dense(ones, [[0, 0], [3, 50]], (10, 100))
    with pytest.raises(InputError, match="whole numbers"):
        Masks.from_dense(ones, [0.5, 0])
    with pytest.raises(InputError, match="not the arrays' size"):
        Masks.from_dense(ones, image_hw=(8, 8))
    near, far = Masks.from_dense(ones, [2, 0]), Masks.from_dense(ones, [[2, 0], [90, 90]])
    assert boxcull.iou(near, far, box_format="mask", paired=True).tolist() == [1, 0]
