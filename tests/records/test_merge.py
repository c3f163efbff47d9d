import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import boxcull
from benchmarks import scenes
from benchmarks.matching import precision_and_recall
from boxcull import Detections
from boxcull._cpu.strategies import neighbours
from tests import examples
from tests.reference.overlap import overlap
from tests.reference.suppression import nms


@pytest.mark.parametrize("tree_from", [1, 10**9])
@pytest.mark.parametrize("method", ["vote", "union"])
@given(examples.scenes(), examples.thresholds, st.sampled_from(["iou", "ios"]), st.data())
def test_merging_by_the_definition(monkeypatch, tree_from, method, scene, threshold, metric, data):
    monkeypatch.setattr(neighbours, "TREE_FROM", tree_from)
    boxes, scores = scene
    options = data.draw(examples.options(len(boxes)))
    overlaps = overlap(boxes, boxes, metric)
    keep = nms(overlaps.__getitem__, scores, threshold, **options)
    groups = options.pop("labels"), options.pop("image_ids")
    closeness = threshold
    if method == "vote":
        closeness = options["vote_threshold"] = data.draw(examples.thresholds)
    record = Detections(boxes, scores, *groups, columns={"row": np.arange(len(boxes))})
    merged = boxcull.merge(record, method=method, iou_threshold=threshold, metric=metric, **options)
    assert merged.columns["row"].tolist() == keep
    assert merged.scores.tolist() == scores[keep].tolist()

    available = scores > (-1 if options["score_threshold"] is None else options["score_threshold"])
    for row, box in zip(keep, merged.boxes, strict=True):
        close = available & (overlaps[row] > overlaps.dtype.type(closeness))
        for column in groups:
            close &= True if column is None else column == column[row]
        close[row] = True
        if method == "union":
            assert box.tolist() == [*boxes[close, :2].min(axis=0), *boxes[close, 2:].max(axis=0)]
            available &= ~close
        else:
            weights = scores[close].astype(float) if scores[close].any() else None
            expected = np.average(boxes[close].astype(float), axis=0, weights=weights)
            np.testing.assert_allclose(box, expected, atol=1e-6 * abs(boxes).max())


@pytest.mark.parametrize("corners_known", [False, True])
@pytest.mark.parametrize("tile_overlap", [0, 80])
@pytest.mark.parametrize(("noise", "iou", "share"), [(0, 0.999, 0.9), (1, 0.5, 0.99)])
def test_tiles_give_back_the_scene(corners_known, tile_overlap, noise, iou, share):
    truth, tiles, windows = scenes.tiled(tile_overlap, noise)
    origins = windows if corners_known else windows[:, :2]
    merged = boxcull.merge_tiles([Detections(*tile) for tile in tiles], origins)
    assert min(precision_and_recall(merged.boxes, truth, iou)) >= share
    assert precision_and_recall(merged.boxes, truth[-16:], 0.9)[1] == 1  # Those that span tiles.


def test_a_small_object_inside_a_cut_one_is_spared():
    left = Detections([[20, 10, 100, 90], [84, 40, 94, 50]], [0.9, 0.5], columns={"id": [1, 2]})
    right = Detections([[0, 10, 70, 90], [4, 40, 14, 50]], [0.8, 0.6], columns={"id": [3, 4]})
    merged = boxcull.merge_tiles([left, right], [[0, 0], [80, 0]])
    assert merged.boxes.tolist() == [[20, 10, 150, 90], [84, 40, 94, 50]]
    assert (merged.scores.tolist(), merged.columns["id"].tolist()) == ([0.9, 0.6], [1, 4])


def test_a_whole_view_beats_a_better_scoring_piece():
    piece, whole = Detections([[85, 9, 100, 52]], [0.9]), Detections([[6, 10, 40, 50]], [0.5])
    merged = boxcull.merge_tiles([piece, whole], [[0, 0, 100, 100], [80, 0, 180, 100]])
    assert (merged.boxes.tolist(), merged.scores.tolist()) == ([[86, 10, 120, 50]], [0.9])


def test_labels_and_boxes_of_one_tile_stay_apart():
    twins = Detections([[10, 10, 20, 20]] * 2, [0.9, 0.8], [0, 0])
    other = Detections([[10, 10, 20, 20]], [0.7], [1])
    assert len(boxcull.merge_tiles([twins, Detections([]), other], [[0, 0]] * 3)) == 3
    assert len(boxcull.merge_tiles([], [])) == 0


def test_a_huge_slide_keeps_sub_pixel_precision():
    box = np.float32([[10.001, 20.002, 30.003, 40.004]])
    merged = boxcull.merge_tiles([Detections(box, [1])], np.float32([[199_000, 198_000]]))
    np.testing.assert_allclose(merged.boxes - [199_000, 198_000] * 2, box, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("origins", "message"),
    [([[0, 0], [1, 1]], r"shape \(1, 2\) or \(1, 4\)"), ([[0, np.nan]], "row 0 is not finite")],
)
def test_bad_origins(origins, message):
    with pytest.raises(ValueError, match=f"origins.*{message}"):
        boxcull.merge_tiles([Detections([[0, 0, 1, 1]], [1])], origins)


def test_the_outermost_box_of_a_sparse_tile_is_not_taken_for_a_piece():
    tiles = [Detections([[520, 100, 560, 140]], [0.9]), Detections([[3, 90, 188, 300]], [0.8])]
    assert len(boxcull.merge_tiles(tiles, [[0, 0], [512, 0]])) == 2


@pytest.mark.parametrize("unit", [1, 1 / 256])
def test_small_objects_on_either_side_of_a_seam_stay_apart(unit):
    boxes = np.array([[[240, 100, 252, 112]], [[4, 100, 16, 112]]]) * unit
    windows = np.array([[0, 0, 256, 256], [256, 0, 512, 256]]) * unit
    assert len(boxcull.merge_tiles([Detections(box, [1]) for box in boxes], windows)) == 2


def test_a_batch_of_tiles_or_a_list_of_scenes():
    boxes, origins = [[38, 80, 78, 120], [550, 80, 590, 120]], [[0, 0], [512, 0], [1024, 0]]
    batch = Detections(boxes, [0.8, 0.9], image_ids=[1, 0])
    assert boxcull.merge_tiles(batch, origins).boxes.tolist() == [boxes[1]]
    with pytest.raises(ValueError, match="image_ids from 0 to 0"):
        boxcull.merge_tiles(batch, origins[:1])
