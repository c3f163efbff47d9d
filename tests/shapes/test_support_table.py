"""Makes the manual's table of shapes against calls. A failure shows the row to paste."""

import contextlib
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import boxcull
import boxcull.distributed
from boxcull import Detections, InputError
from boxcull._shapes import FORMATS

MANUAL = (Path(__file__).parents[2] / "docs" / "shapes.md").read_text("utf-8")
BOXES = np.array([[10.0, 10, 50, 40], [11, 10, 51, 40], [60, 60, 90, 80]])
SOLIDS = np.insert(BOXES, [2, 4], [0, 9], axis=1)
CORNERS = boxcull.convert(BOXES, "xyxy", "polygon")
# In each, the first two are one object.
SHAPES = {
    "Axis-aligned": ("xyxy", BOXES),
    "Rotated": ("rotated_rad", boxcull.convert(BOXES, "xyxy", "rotated_rad")),
    "`quad`": ("quad", CORNERS),
    "`polygon`": ("polygon", CORNERS),
    "`circle`": ("circle", boxcull.convert(BOXES, "xyxy", "circle")),
    "`mask`": ("mask", boxcull.Masks.from_polygons(CORNERS[:, None], (100, 100))),
    "`pose`": ("pose", np.insert(CORNERS[:, np.arange(17) % 4], 2, 1, axis=2)),
    "`interval`": ("interval", BOXES[:, ::2]),
    "`xyzxyz`": ("xyzxyz", SOLIDS),
    "`rotated_3d`": ("rotated_3d", boxcull.convert(SOLIDS, "xyzxyz", "rotated_3d")),
}


def suppression(found):
    given, options = (found.boxes, found.scores), {"box_format": found.box_format}
    assert boxcull.iou(found.boxes, found.boxes, **options)[0, 1] > 0.8
    assert boxcull.explain(*given, **options).suppressed_by.tolist() == [-1, 0, -1]
    assert boxcull.matrix_nms(*given, **options)[0].tolist() == [0, 2, 1]
    return len(found.nms()) == len(found.soft_nms(score_threshold=0.5)) == 2


def to_image(found):
    moved = found.to_image((100, 100), (200, 200))
    before, after = (boxcull.convert(d.boxes, d.box_format, "xyxy") for d in (found, moved))
    return np.allclose(after, 2 * before)


def tiles(found):
    windows = [[0, 0, 100, 100], [5, 5, 105, 105]]
    return len(boxcull.merge_tiles([found[::2], found[1]], windows, coordinates="scene")) == 2


def evaluate(found):
    kept = found[[0, 2]]
    truth = boxcull.Truth(kept.boxes, None, kept.labels, box_format=kept.box_format)
    return boxcull.evaluate(found, truth).is_true.tolist() == [True, False, True]


def files(found):
    for path in "found.csv", "found.parquet":
        boxcull.write(found, path)
        back = boxcull.read(path)
        assert back.box_format == found.box_format
        same = boxcull.iou(back.boxes, found.boxes, box_format=found.box_format).diagonal()
        assert np.allclose(same, 1)
    return True


def on_dask(found):
    shapes = found.boxes.to_rle() if found.box_format == "mask" else list(found.boxes)
    if FORMATS[found.box_format].columns:
        shapes = list(found.boxes.reshape(3, -1))
    column = "segmentation" if found.box_format == "mask" else "shape"
    with dask.config.set({"scheduler": "sync", "dataframe.convert-string": False}):
        frame = dd.from_pandas(pd.DataFrame({column: shapes, "score": found.scores}), 2)
        kept = boxcull.distributed.nms(frame, box_columns=column, box_format=found.box_format)
        return sorted(kept.compute()["score"]) == [0.7, 0.9]


CALLS = {
    "Suppression": suppression,
    "`to_image`": to_image,
    "`fuse`": lambda found: len(boxcull.fuse([found])) == 2,
    "Vote": lambda found: len(boxcull.merge(found)) == 2,
    "Union": lambda found: len(boxcull.merge(found, method="union")) == 2,
    "Tiles": tiles,
    "`evaluate`": evaluate,
    "`draw`": lambda found: np.any(boxcull.draw(np.zeros((100, 100, 3), np.uint8), found)),
    "Files": files,
    "Dask": on_dask,
}


def cell(call, found):
    with contextlib.suppress(InputError):
        assert call(found)
        return "yes"
    return "no"


@pytest.mark.parametrize("title", SHAPES)
def test_the_manual_says_which_calls_take_a_shape(title, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    box_format, shapes = SHAPES[title]
    found = Detections(shapes, [0.9, 0.8, 0.7], [1, 1, 1], box_format=box_format)
    row = f"| {title} | {' | '.join(cell(call, found) for call in CALLS.values())} |"
    assert f"| Shape | {' | '.join(CALLS)} |" in MANUAL
    assert row in MANUAL.splitlines()


def test_every_kind_of_shape_has_a_row():
    listed = {type(FORMATS[box_format]) for box_format, _ in SHAPES.values()}
    assert listed == set(map(type, FORMATS.values()))
