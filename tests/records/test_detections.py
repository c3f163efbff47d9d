import dataclasses
import pickle

import numpy as np
import pytest
import torch

from boxcull import Detections, Truth
from boxcull._shapes import FORMATS

BOXES = [[0, 0, 1, 1], [1, 1, 2, 2], [2, 2, 3, 3]]


@pytest.mark.parametrize("make", [list, np.array, torch.tensor])
@pytest.mark.parametrize(
    ("index", "rows"),
    [
        (-1, [2]),
        (slice(None, None, -2), [2, 0]),
        ([2, 2, 0], [2, 2, 0]),
        ([], []),
        (np.array([True, False, True]), [0, 2]),
        (torch.tensor([1]), [1]),
    ],
)
def test_indexing_keeps_rows_together(make, index, rows):
    columns = {"name": ["a", "b", "c"], "points": make(BOXES)}
    record = Detections(make(BOXES), make([0, 1, 2]), ["x", "y", "z"], [0, 1, 2], columns=columns)
    picked = record[index]
    assert len(picked) == len(rows)
    assert type(picked.boxes) is type(record.boxes)
    assert picked.boxes.tolist() == picked.columns["points"].tolist() == [BOXES[i] for i in rows]
    assert picked.scores.tolist() == picked.image_ids.tolist() == rows
    assert picked.labels.tolist() == ["xyz"[i] for i in rows]
    assert picked.columns["name"].tolist() == ["abc"[i] for i in rows]


def test_is_frozen_iterable_and_picklable():
    record = pickle.loads(pickle.dumps(Detections(BOXES, labels=[2**63 + 1, -1, 2**63])))
    assert [row.labels.tolist() for row in record] == [[2**63 + 1], [-1], [2**63]]
    with pytest.raises(dataclasses.FrozenInstanceError):
        record.scores = None


def test_a_column_may_have_rows_of_different_lengths():
    record = Detections(BOXES, columns={"outline": [[1], [2, 3], []]})
    assert record[1].columns["outline"].tolist() == [[2, 3]]


def test_holds_any_shape():
    assert Detections(np.zeros((2, 4, 2)), box_format="quad")[0].boxes.shape == (1, 8)
    assert Detections(np.zeros((2, 3, 5), bool), box_format="mask")[0].boxes.shape == (1, 3, 5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Detections(BOXES, [1, 2]), "scores has 2 entries for 3 boxes"),
        (lambda: Detections(BOXES, columns={"id": [1]}), r"columns\['id'\] must have 3 rows"),
        (lambda: Detections(BOXES, box_format="rotated_deg"), r"shape \(N, 5\)"),
        (lambda: Detections(BOXES)[[True, False]], "mask of 3 booleans"),
        (lambda: Detections(BOXES)["boxes"], "index with integers"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def scene(make=np.array):
    """Two images. Rows 0 and 1 overlap with one label, and rows 0 and 2 with two."""
    boxes = [[0, 0, 10, 10], [1, 0, 11, 10], [0, 0, 10, 10], [0, 0, 10, 10.0]]
    fields = boxes, [0.5, 0.75, 0.25, 0.125], [1, 1, 2, 1], [7, 7, 7, 3]
    return Detections(*map(make, fields), columns={"row": make([0, 1, 2, 3])})


def rows_of(record):
    return record.columns["row"].tolist()


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_suppression_keeps_labels_and_images_apart(make):
    assert rows_of(scene(make).nms()) == [3, 1, 2]
    assert rows_of(scene(make).nms(class_agnostic=True)) == [3, 1]
    assert rows_of(scene(make).nms(0.9, max_detections=2)) == [3, 1, 0]
    decayed = scene(make).soft_nms(decay="linear")
    assert rows_of(decayed) == [3, 1, 2, 0]
    assert decayed.scores.tolist() == pytest.approx([0.125, 0.75, 0.25, 0.5 * 2 / 11])


@pytest.mark.parametrize("make", [np.array, torch.tensor])
@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({}, [0, 1, 2, 3]),
        ({"classes": 2}, [2]),
        ({"classes": []}, []),
        ({"classes": np.array([1, 9]), "score_threshold": 0.125}, [0, 1]),
        ({"score_threshold": {1: 0.5}}, [1, 2]),
    ],
)
def test_filter(make, options, rows):
    assert rows_of(scene(make).filter(**options)) == rows


def test_filter_rounds_its_threshold_and_composes_accents():
    record = Detections(BOXES, np.float32([0.1, 0.2, 0.3]), ["e\u0301"] * 3)
    assert len(record.filter(classes="\u00e9", score_threshold={"\u00e9": 0.1})) == 2


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_images_are_split_and_joined(make):
    images = scene(make).by_image()
    assert [(key, rows_of(some)) for key, some in images.items()] == [(3, [3]), (7, [0, 1, 2])]
    joined = Detections.concat([Detections([]), *images.values()])
    assert rows_of(joined) == [3, 0, 1, 2]
    assert type(joined.boxes) is type(scene(make).boxes)
    assert Detections([]).by_image() == {}
    assert len(Detections.concat([]).nms().filter(classes=[1], score_threshold=0)) == 0


def test_concat_converts_axis_aligned_boxes():
    sizes = Detections([[1, 1, 2, 2]], box_format="xywh")
    assert Detections.concat([Detections(BOXES), sizes]).boxes[-1].tolist() == [1, 1, 3, 3]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Detections(BOXES).nms(), "suppression needs scores"),
        (lambda: scene().nms(iou_type="segm"), "iou_type='segm' needs masks"),
        (lambda: scene().nms(iou_type="mask"), "iou_type must be one of 'bbox', 'segm'"),
        (lambda: scene().filter(classes=["cat"]), "'cat', but the labels are like 1"),
        (lambda: scene().replace(scores=[np.nan] * 4).filter(score_threshold=0), "not finite"),
        (lambda: scene().replace(masks=np.ones((3, 2, 2), bool)), "masks has 3 entries for 4"),
        (lambda: scene().to_image((9, 9), [(9, 9)] * 4), "image_hw has no size for image 7"),
        (lambda: Detections.concat([scene(), Detections(BOXES)]), r"records\[1\] has no scores"),
        (
            lambda: Detections.concat([scene(), Detections(np.ones((1, 5)), box_format="cxcywhr")]),
            r"records\[1\] has box_format 'cxcywhr'",
        ),
    ],
)
def test_methods_refuse_what_they_cannot_honour(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def with_shapes(kind=Detections, **fields):
    """Two equal boxes, whose masks and keypoints lie at opposite ends of them."""
    masks, keypoints = np.zeros((2, 16, 16), bool), np.zeros((2, 17, 3))
    masks[0, 4:12, 2:4] = masks[1, 4:12, 8:10] = True
    keypoints[...] = [[[2, 4, 1]], [[9, 11, 1]]]
    keypoints[:, 0, :2] += 1
    given = [[2, 4, 10, 12.0]] * 2, [0.9, 0.8], [1, 1], [5, 5]
    return kind(*given, masks=masks, keypoints=keypoints, **fields)


@pytest.mark.parametrize(("iou_type", "count"), [(None, 1), ("segm", 2), ("keypoints", 2)])
def test_iou_type_chooses_the_shapes(iou_type, count):
    kept = with_shapes().nms(iou_type=iou_type)
    assert len(kept) == len(kept.masks) == len(kept.keypoints) == count


def test_masks_keypoints_and_a_subclass_follow_their_rows():
    truth = with_shapes(Truth, iscrowd=[False, True], categories={1: {"name": "cat"}})
    moved = Truth.concat([truth[1], truth.filter(score_threshold=0.85)]).to_image(
        (16, 16), (16, 32)
    )
    assert moved.iscrowd.tolist() == [True, False]
    assert moved.categories == truth.categories
    assert moved.boxes.tolist() == [[4, 0, 20, 16]] * 2
    assert moved.masks.boxes.tolist() == [[16, 0, 20, 16], [4, 0, 8, 16]]
    assert moved.keypoints[:, 1].tolist() == [[18, 14, 1], [4, 0, 1]]


@pytest.mark.parametrize("box_format", FORMATS)
def test_every_format_is_split_joined_and_moved(box_format):
    shapes = FORMATS[box_format].examples(3, np.float64)
    record = Detections(shapes, [0.9, 0.8, 0.7], image_ids=[1, 0, 1], box_format=box_format)
    joined = Detections.concat(record.by_image().values())
    assert joined.filter(score_threshold=0.75).scores.tolist() == [0.8, 0.9]
    if box_format in ("interval", "xyzxyz", "rotated_3d"):
        with pytest.raises(ValueError, match="cannot be moved in an image"):
            record.to_image((64, 64), (128, 128))
    else:
        moved = record.to_image((64, 64), {0: (64, 64), 1: (128, 128)})
        before, after = (
            FORMATS[box_format].extent(np, FORMATS[box_format].read("", r.boxes))
            for r in (record, moved)
        )
        np.testing.assert_allclose(
            np.maximum(after, 0), np.maximum(before, 0) * [2, 1, 2], atol=1e-9
        )


def test_to_image_refuses_masks_that_are_not_the_inputs_size():
    found = Detections([[0, 0, 8, 8]], masks=np.ones((1, 2, 2), bool))
    with pytest.raises(ValueError, match=r"masks are \(2, 2\).*masks.transform"):
        found.to_image((8, 8), (16, 16))
    moved = found.replace(masks=found.masks.transform(4)).to_image((8, 8), (16, 16))
    assert moved.masks.boxes.tolist() == moved.boxes.tolist() == [[0, 0, 16, 16]]


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(UserWarning, match="ignores sigma") as caught:
        scene(np.array).soft_nms(decay="linear", sigma=0.5)
    assert [warning.filename for warning in caught] == [__file__]
