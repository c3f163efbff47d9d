import copy
import json
import pickle

import pytest

from boxcull import Truth
from boxcull._inputs.names import NameDict
from boxcull._records.lookup import AMBIGUOUS, UNLISTED, find_classes, find_images, stem_of


def files(*names):
    return {number: {"file_name": name} for number, name in enumerate(names, 1)}


@pytest.mark.parametrize(
    ("values", "listing", "expected"),
    [
        ([2, 1], files("2.jpg", "1.jpg"), [1, 0]),
        (["2", "1"], files("2.jpg", "1.jpg"), [0, 1]),
        ([17, "yard"], files("0017.jpg", "yard.jpg"), [0, 1]),
        ([2, "yard"], files("2.jpg", "yard.jpg"), [0, 1]),
        ([2, "yard", "shed"], files("2.jpg", "yard.jpg"), [0, 1, UNLISTED]),
        ([0, 1], files("0.jpg", "1.jpg"), [0, 1]),
        ([2, 3], files("1.jpg", "2.jpg"), [1, UNLISTED]),
        (["0139"], {139: {}}, [0]),
        ([139], {"0139": {}}, [0]),
        (["0002"], files("a.jpg", "b.jpg"), [1]),
        (["a_jpg.rf.01ab", "scan"], files("a_jpg.rf.01ab.jpg", "scan.nii"), [0, 1]),
        (["cafe\u0301"], files("café.png"), [0]),
        (["a.png"], files("a.jpg", "a.png"), [1]),
        (["a"], files("a.jpg", "a.png"), [AMBIGUOUS]),
        (["C:\\data\\a.PNG"], files("val/a.jpg"), [0]),
        (["/data/right/1.jpg", "/data/left/1.jpg"], files("left/1.jpg", "right/1.jpg"), [1, 0]),
        (["/d/left/1.jpg", "/d/right/1.jpg"], files("left/1.jpg", "right/2.jpg"), [0, UNLISTED]),
        (["left/1.jpg", "right/1.jpg"], files("1.jpg"), [AMBIGUOUS] * 2),
        (["1.jpg"], files("left/1.jpg", "right/1.jpg"), [AMBIGUOUS]),
        (["a"], {}, [UNLISTED]),
    ],
)
def test_images_are_found_by_what_they_are_called(values, listing, expected):
    assert find_images(values, listing).tolist() == expected


def test_a_stem_is_never_the_id_of_a_named_image():
    assert find_images([2, 1], files("2.jpg", "1.jpg"), are_names=True).tolist() == [0, 1]
    assert find_images(["1"], files("a.jpg"), are_names=True).tolist() == [UNLISTED]
    assert find_images(["0139"], {139: {}}, are_names=True).tolist() == [0]


def test_classes_are_found_by_id_or_name():
    listing = {1: {"name": "café"}, 3: {"name": "bar"}}
    for labels in [3, 1, 2], ["bar", "cafe\u0301", "inn"], ["3", "01", "2"]:
        assert find_classes(labels, listing).tolist() == [1, 0, UNLISTED]


def test_only_an_images_extension_is_dropped():
    assert list(map(stem_of, ["a/b.c.JPG", "a\\b.c", 7])) == ["b.c", "b.c", "7"]


COMPOSED, DECOMPOSED = "caf\xe9", "cafe\u0301"


@pytest.mark.parametrize(("first", "other"), [(COMPOSED, DECOMPOSED), (DECOMPOSED, COMPOSED)])
def test_the_spellings_of_a_name_are_one_key(first, other):
    built, grown = NameDict([(first, 1), (7, 2), (other, 3)]), NameDict({first: 1})
    grown.update({7: 2, other: 3})
    for names in built, grown, pickle.loads(pickle.dumps(built)), copy.deepcopy(grown):
        assert list(names.items()) == [(first, 3), (7, 2)]
        assert (other in names, names[other], names.get(other)) == (True, 3, 3)
        assert (names.setdefault(other, 4), names.get("cafe"), len(names)) == (3, None, 2)


def test_a_truth_lists_each_name_once():
    parts = [Truth([[0, 0, 4, 4]], image_ids=[name]) for name in (DECOMPOSED, COMPOSED)]
    assert list(Truth.concat(parts).images) == [DECOMPOSED]
    assert json.dumps(Truth.concat(parts).images) == json.dumps({DECOMPOSED: {}})
    assert list(Truth([[0, 0, 4, 4]] * 2, labels=[COMPOSED, DECOMPOSED]).categories) == [COMPOSED]
