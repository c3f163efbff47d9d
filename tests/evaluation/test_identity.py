"""Which image and class a detection means."""

import numpy as np
import pytest

from boxcull import Detections, InputError, Truth, evaluate
from boxcull._errors import Option
from tests.evaluation.test_evaluate import CANDIDATES, TRUTH

BOXES = [[20, 20, 100, 80], [200, 100, 320, 180]]


def files(*names):
    return {key: {"file_name": name} for key, name in enumerate(names, 1)}


def classes(*names, start=1):
    return {key: {"name": name} for key, name in enumerate(names, start)}


def pair(images=("a.jpg", "b.jpg"), names=("bolt", "nut"), labels=(1, 2), image_ids=(1, 2)):
    lists = {"images": files(*images), "categories": classes(*names)}
    return Truth(BOXES, [0.9, 0.8], list(labels), list(image_ids), **lists)


@pytest.mark.parametrize(
    "found",
    [
        pair(images=("b.jpg", "a.jpg"), image_ids=(2, 1)),
        pair(images=("val/b.png", "val/a.png"), image_ids=(2, 1)),
        pair(names=("nut", "bolt"), labels=(2, 1)),
        pair(names=("1", "2")),
        Detections(BOXES, [1, 1], [1, 2], [2, 1], columns={"file_name": ["a.jpg", "b.jpg"]}),
        Detections(BOXES, [1, 1], [0, 1], [1, 2], columns={"name": ["bolt", "nut"]}),
        Detections(BOXES, [1, 1], [1, 2], [1, 2], columns={"name": ["first", "second"]}),
    ],
)
def test_a_name_wins_over_its_id(found):
    assert evaluate(found, pair()).match.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("found", "stray"),
    [(pair(images=("x.jpg", "y.jpg")), "x.jpg"), (pair(names=("bolt", "screw")), "screw")],
)
def test_a_name_that_the_truth_lacks_is_not_saved_by_its_id(found, stray):
    with pytest.raises(InputError, match=f"is '{stray}', which the truth's"):
        evaluate(found, pair())


def test_equal_file_names_are_told_apart_by_path_or_by_id():
    truth = pair(images=("left/1.jpg", "right/1.jpg"))
    found = Detections(BOXES, [1, 1], [1, 2], ["/data/left/1.jpg", "/data/right/1.jpg"])
    assert evaluate(found, truth).f1 == 1
    twins = pair(images=("1.jpg", "1.jpg"))
    assert evaluate(twins, twins).f1 == 1


def test_numbers_are_ids_unless_the_boxes_fit_the_file_names():
    truth = pair(images=("2.jpg", "1.jpg"))
    as_ids, as_stems = (
        evaluate(Detections(BOXES, [1, 1], [1, 2], ids), truth) for ids in ([1, 2], [2, 1])
    )
    assert (as_ids.f1, as_ids.notes, as_stems.f1) == (1, [], 1)
    assert "taken for file names" in as_stems.notes[0]


def perfect(ids, **lists):
    starts = 50.0 * np.arange(40)
    boxes = np.column_stack([starts, 0 * starts, starts + 40, 0 * starts + 40])
    return Truth(boxes, np.ones(40), np.resize(ids, 40), **lists)


@pytest.mark.parametrize("unlisted", ["refuse", "ignore", "count"])
@pytest.mark.parametrize(
    ("labels", "truth", "options"),
    [
        ([1, 2, 3], perfect([0, 1, 2]), [("first_class", 1)]),
        ([1, 2], perfect([0, 1], categories=classes(*"abc", start=0)), [("first_class", 1)]),
        (
            ["b", "c"],
            perfect(["a", "b"], categories={name: {} for name in "abc"}),
            [("first_class", 1)],
        ),
        ([0, 1, 2], perfect([1, 2, 3]), [("first_class", -1)]),
        ([0, 1, 2], perfect([1, 2, 3], categories=classes(*"abc")), [("names", "FILE")]),
        (
            [1, 2],
            perfect([2, 5], categories={k: {"name": f"c{k}"} for k in (1, 2, 5)}),
            [("names", "FILE")],
        ),
    ],
)
def test_another_numbering_of_the_classes_is_refused_with_its_cure(
    labels, truth, options, unlisted
):
    found = Detections(truth.boxes, truth.scores, np.resize(labels, 40))
    with pytest.raises(InputError, match="numbered otherwise") as error:
        evaluate(found, truth, unlisted=unlisted)
    assert error.value.options == [Option(*option) for option in options]


def test_indices_are_told_from_ids_beside_a_placeholder():
    categories = {0: {"name": "parts"}, 1: {"name": "bolt", "supercategory": "parts"}}
    truth = Truth(BOXES[:1], labels=[1], categories=categories)
    with pytest.raises(InputError, match="only the parent of other categories"):
        evaluate(Detections(BOXES[:1], [1], [0]), truth)
    assert evaluate(Detections(BOXES[:1], [1], [1]), truth).f1 == 1


def test_a_placeholder_may_share_its_name_and_get_a_stray_detection():
    categories = {0: {"name": "car"}, 1: {"name": "car", "supercategory": "car"}}
    truth = perfect([1], categories=categories)
    assert evaluate(Detections(truth.boxes, truth.scores, ["car"] * 40), truth).f1 == 1
    assert evaluate(Detections(truth.boxes, truth.scores, [0] + [1] * 39), truth).counts.true == 39


def test_a_class_without_objects_is_not_called_an_index():
    truth = perfect([0, 1, 3, 0, 1])
    with pytest.raises(InputError, match="is 2, which") as error:
        evaluate(Detections(truth.boxes, truth.scores, np.minimum(truth.labels, 2)), truth)
    assert {option.name for option in error.value.options} == {"unlisted"}


def test_names_in_another_order_are_pointed_out():
    truth = perfect(list("abcd"))
    found = Detections(truth.boxes, truth.scores, np.resize(list("cdab"), 40))
    assert "in the model's order" in str(evaluate(found, truth))


def test_objects_of_several_classes_may_share_a_box():
    truth = Truth(BOXES[:1] * 60, np.ones(60), np.arange(60), np.arange(60) // 10)
    result = evaluate(truth, truth)
    assert (result.f1, result.notes) == (1, [])


def test_a_few_boxes_suffice_if_every_one_is_off_by_one():
    truth = perfect([0, 1, 1], categories=classes(*"abc", start=0))[:3]
    with pytest.raises(InputError, match="1 lies on its 0"):
        evaluate(Detections(truth.boxes, truth.scores, truth.labels + 1), truth)


def test_a_poor_classifier_is_scored_and_not_refused():
    truth = perfect([0, 1, 1, 1, 2])
    for labels in np.zeros(40, int), *np.random.default_rng(0).integers(3, size=(30, 40)):
        result = evaluate(Detections(truth.boxes, truth.scores, labels), truth)
        assert result.is_true.sum() == (labels == truth.labels).sum()


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"labels": [2, 1]}, "mean the same classes"),
        ({"boxes": [[220, 20, 300, 80], [420, 100, 540, 180]], "box_format": "xywh"}, "were xyxy"),
        ({"boxes": np.divide([[220, 20, 300, 80], [420, 100, 540, 180]], 4)}, "resized image"),
        ({"image_ids": [2, 1]}, "the same images"),
    ],
)
def test_when_nothing_matches_the_likely_reason_is_given(changes, reason):
    truth = pair().replace(boxes=[[220, 20, 300, 80], [420, 100, 540, 180]])
    result = evaluate(truth.replace(**changes), truth)
    assert (result.ap, reason in result.notes[-1]) == (0, True)


def test_some_images_of_a_truth():
    ids = list(TRUTH.images)[::2]
    found = CANDIDATES[np.isin(CANDIDATES.image_ids, ids)]
    some = TRUTH.select_images(TRUTH.images[key]["file_name"] for key in ids)
    assert list(some.images) == ids
    assert some.area.tolist() == TRUTH.area[np.isin(TRUTH.image_ids, ids)].tolist()
    assert evaluate(found, some).ap == evaluate(CANDIDATES, some, unlisted="ignore").ap
    assert evaluate(found, some).ap > 1.5 * evaluate(found, TRUTH).ap
    assert "images with objects have no detections" in str(evaluate(found, TRUTH))
    with pytest.raises(InputError, match="has 11, which is not among"):
        TRUTH.select_images([10, 11])


def test_joined_truths_keep_their_lists_and_refuse_a_clash():
    first, second = (TRUTH.select_images(list(TRUTH.images)[start::2]) for start in (0, 1))
    joined = Truth.concat([first, second])
    assert evaluate(CANDIDATES, joined).figures == evaluate(CANDIDATES, TRUTH).figures
    with pytest.raises(InputError, match="gives the id 1 to 'b"):
        Truth.concat([pair(), pair(images=("b.jpg", "a.jpg"))])
