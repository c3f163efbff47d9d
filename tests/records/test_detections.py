import dataclasses
import pickle

import numpy as np
import pytest
import torch

from boxcull import Detections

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
        (lambda: Detections(BOXES)["boxes"], "index Detections with integers"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
