import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import boxcull
from boxcull import Detections, sliced, tile_grid
from boxcull._records.tiles import slicing

OBJECTS = [[100, 40, 900, 200], [500, 300, 560, 340], [30, 480, 90, 700], [1000, 620, 1100, 720]]


def painted(image):
    """Each object has its own value."""
    for value, (x1, y1, x2, y2) in enumerate(OBJECTS, 1):
        image[y1:y2, x1:x2] = value
    return image


def find(crop):
    masks = np.asarray(crop) == np.arange(1, 5)[:, None, None]
    seen = np.flatnonzero(masks.any(axis=(1, 2)))
    boxes = boxcull.convert(masks[seen], "mask", "xyxy")
    return Detections(boxes, 0.9 - seen / 10, masks=masks[seen])


def each(crops):
    return [find(crop) for crop in crops]


def as_batch(crops):
    return Detections.concat(f.replace(image_ids=[i] * len(f)) for i, f in enumerate(each(crops)))


IMAGE = painted(np.zeros((720, 1100), np.uint8))


@given(*[st.tuples(st.integers(1, 60), st.integers(1, 60))] * 2, st.integers(0, 59))
def test_a_grid_covers_the_image_with_tiles_of_one_size(image_hw, size, overlap):
    overlap = min(overlap, min(size) - 1)
    grid = tile_grid(image_hw, size, overlap)
    assert (grid[:, 2:] - grid[:, :2] == np.minimum(size, image_hw)[::-1]).all()
    assert (grid.min(axis=0)[:2].tolist(), grid.max(axis=0)[2:].tolist()) == (
        [0, 0],
        [*image_hw[::-1]],
    )
    xs, ys = np.unique(grid[:, 0]), np.unique(grid[:, 1])
    assert grid[:, :2].tolist() == [[x, y] for y in ys for x in xs]
    for starts, side in zip((ys, xs), size, strict=True):
        assert (np.diff(starts)[:-1] == side - overlap).all()
        assert (np.diff(starts) <= side - overlap).all()


@pytest.mark.parametrize("detect", [each, as_batch])
@pytest.mark.parametrize(
    "options",
    [{}, {"size": 256, "overlap": 0, "batch_size": 4}, {"full_frame": True}, {"size": 2000}],
)
def test_the_objects_come_back_whole(detect, options):
    found = sliced(IMAGE, detect, **options)
    assert (found.boxes.tolist(), found.image_ids) == (OBJECTS, None)
    np.testing.assert_array_equal(found.scores, find(IMAGE).scores)
    np.testing.assert_array_equal(found.masks.to_dense(), find(IMAGE).masks.to_dense())


def test_kinds_of_image(tmp_path):
    on_disk = painted(np.memmap(tmp_path / "slide", np.uint8, "w+", shape=IMAGE.shape))
    for image in on_disk, Image.fromarray(IMAGE), torch.from_numpy(IMAGE):
        assert sliced(image, each).boxes.tolist() == OBJECTS


def test_a_lazy_image_is_read_a_batch_at_a_time(capsys):
    events = []

    class Lazy:
        shape = IMAGE.shape

        def __getitem__(self, index):
            events.append("read")
            return IMAGE[index]

    sliced(
        Lazy(), lambda crops: events.append(len(crops)) or each(crops), batch_size=3, progress=True
    )
    assert events == ["read", "read", "read", 3, "read", 1]
    assert capsys.readouterr() == ("", "\r3 of 4 tiles\r4 of 4 tiles\n")


def test_the_full_frame_of_a_slide_is_subsampled(monkeypatch):
    monkeypatch.setattr(slicing, "_LONGEST_FRAME", 110)

    def only_in_the_frame(crops):
        return [find(crop if crop.shape == (72, 110) else crop * 0) for crop in crops]

    found = sliced(IMAGE, only_in_the_frame, full_frame=True)
    assert found.boxes.tolist() == found.masks.boxes.tolist() == OBJECTS


def test_a_yolo_head_as_the_detector():
    def detect(crops):
        raw = np.zeros((len(crops), 84, 8400), np.float32)
        for head, found in zip(raw, each(crops), strict=True):
            head[:4, : len(found)] = boxcull.convert(found.boxes, "xyxy", "cxcywh").T
            head[4, : len(found)] = found.scores
        return boxcull.from_yolo(raw, "v8")

    for batch_size in 1, 3:
        assert sliced(IMAGE, detect, batch_size=batch_size).boxes.tolist() == OBJECTS


@pytest.mark.parametrize(
    ("image", "detect", "options", "message"),
    [
        ("slide.tif", each, {}, "open the file first"),
        (np.zeros((3, 700, 700)), each, {}, "move channels last"),
        (np.zeros((12, 9, 700)), each, {}, "move channels last"),
        (IMAGE, None, {"margin": 400}, "half a tile"),
        (IMAGE, each, {"overlap": 0.2}, "multiply a ratio by the size"),
        (IMAGE, each, {"size": 128}, "overlap must be less than the size"),
        (IMAGE, each, {"batch_size": 0}, "batch_size must be 1 or more"),
        (IMAGE, None, {"iou_threshold": 50}, "iou_threshold must lie between"),
        (IMAGE, lambda crops: [], {}, "returned 0 records for 1 crops"),
        (IMAGE, lambda crops: crops, {}, r"detect\(crops\)\[0\] must be a Detections"),
        (IMAGE, lambda crops: find(crops[0]), {"batch_size": 2}, "needs image_ids from 0 to 1"),
        (
            IMAGE,
            lambda _: Detections([[0.1, 0.1, 0.5, 0.5]], [1]),
            {},
            "in the pixels of each crop",
        ),
        (IMAGE, lambda _: Detections([[900, 0, 990, 9]], [1]), {}, "in the pixels of each crop"),
    ],
)
def test_mistakes(image, detect, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sliced(image, detect, **options)
