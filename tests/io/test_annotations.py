"""COCO JSON, YOLO text and VOC XML."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

import boxcull
from benchmarks.scenes import DATA
from boxcull import Detections, Truth

RESULT = {"image_id": 1, "category_id": 2, "bbox": [1, 2, 3.5, 4], "score": 0.5}
DOCUMENT = {
    "info": {"year": 2017},
    "images": [{"id": 1, "file_name": "a.jpg", "width": 10, "height": 20}, {"id": 5}],
    "categories": [{"id": 2, "name": "café", "supercategory": "x"}, {"id": 3, "name": "dog"}],
    "annotations": [
        {
            "id": 9,
            "image_id": 1,
            "category_id": 2,
            "bbox": [1, 2, 3, 4],
            "area": 7.5,
            "iscrowd": 1,
            "segmentation": {"counts": [1, 2], "size": [20, 10]},
        }
    ],
}
VOC = """<annotation><filename>a.jpg</filename><size><width>10</width><height>20</height></size>
<object><name> cat </name><difficult>1</difficult>
<part><name>ear</name><bndbox><xmin>0</xmin><ymin>0</ymin><xmax>1</xmax><ymax>1</ymax></bndbox></part>
<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>3.5</xmax><ymax>4</ymax></bndbox></object></annotation>"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def formats():
    return DATA / "formats" if DATA.exists() else pytest.skip(f"no real files in {DATA}")


def test_annotations_read_as_truth_and_are_written_whole(put):
    path = put("in.json", DOCUMENT)
    truth = boxcull.read(path)
    assert (truth.iscrowd.tolist(), truth.area.tolist()) == ([True], [7.5])
    assert (list(truth.images), truth.categories[3]["name"]) == ([1, 5], "dog")
    boxcull.write(truth[[0]], path)
    assert json.loads(path.read_text()) == DOCUMENT


def test_a_missing_field_stays_missing_and_a_null_stays_null(put):
    results = [RESULT | {"track": 7}, RESULT, RESULT | {"track": None}]
    found = pickle.loads(pickle.dumps(boxcull.read(put("in.json", results))))
    assert [value or 0 for value in found.columns["track"]] == [7, 0, 0]
    boxcull.write(found[::-1], "out.json")
    assert json.loads(Path("out.json").read_text()) == results[::-1]
    for table in "out.csv", "out.parquet":
        boxcull.write(found, table)
        assert boxcull.read(table).columns["track"].tolist() == [7, None, None]


def test_a_gap_is_no_crowd_no_area_and_no_score(put):
    first = DOCUMENT["annotations"][0] | {"score": 0.5}
    bare = {key: first[key] for key in ("id", "image_id", "category_id", "bbox")}
    truth = boxcull.read(put("in.json", DOCUMENT | {"annotations": [first, bare]}))
    again = Truth(truth.boxes, iscrowd=truth.columns["iscrowd"], area=truth.columns["area"])
    assert (truth.scores, again.iscrowd.tolist()) == (None, [True, False])
    np.testing.assert_array_equal(again.area, [7.5, np.nan])
    for gap in None, np.nan:
        assert Truth(truth.boxes, iscrowd=[gap, 1]).iscrowd.tolist() == [False, True]
    boxcull.write(truth[[1]], "out.json")
    (written,) = json.loads(Path("out.json").read_text())["annotations"]
    assert written == bare | {"area": 12, "iscrowd": 0}


def test_an_accent_may_be_a_character_of_its_own(put):
    whole, apart = "caf\u00e9", "cafe\u0301"
    rows = [RESULT | {"category_id": name, "image_id": apart} for name in (apart, whole)]
    found = boxcull.read(put("in.json", rows))
    assert (found.labels.tolist(), found.image_ids.tolist()) == ([whole] * 2, [apart] * 2)

    images = {1: {"file_name": f"{whole}.jpg", "width": 10, "height": 20}}
    truth = Truth([[1, 2, 4.5, 6]], labels=[apart], image_ids=[1], images=images)
    assert boxcull.evaluate(found, truth).match.tolist() == [0, -1]
    boxcull.write(found[:1], "out", names=["dog", apart], images=truth)
    assert Path("out", f"{apart}.txt").read_text() == "1 0.275 0.2 0.35 0.2 0.5\n"


def test_pycocotools_takes_what_we_write():
    boxcull.write(Truth([[1, 2, 4, 6]], labels=[3], image_ids=[0]), "truth.json")
    boxcull.write(Detections(np.float32([[1, 2, 4, 6]]), [0.5], [3], [0]), "found.json")
    truth = COCO("truth.json")
    expected = {"image_id": 0, "category_id": 3, "bbox": [1, 2, 3, 4], "area": 12, "iscrowd": 0}
    assert truth.anns == {1: expected | {"id": 1}}
    assert (expected | {"score": 0.5}).items() <= truth.loadRes("found.json").anns[1].items()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[{]", "line 1, column 3 is not JSON"),
        ("[" * 101 + "]" * 101, "nested more than 100 deep"),
        ("[" * 1_000_000, "nested more than 100 deep"),
        ({"boxes": []}, "neither a list of COCO results"),
        ([RESULT, 7], "result 2 has no 'bbox' of four"),
        ([RESULT, RESULT | {"bbox": [1, 2, -3, 4]}], "result 2 has a negative width"),
        ([RESULT | {"bbox": [1, 2, True, 4]}], "result 1 has .*True.* for bbox_width"),
        ([RESULT, RESULT | {"bbox": [1, 2, None, 4]}], "result 2 has no bbox_width"),
        ([{"bbox": [1, 2, 3, 4]}, RESULT], "result 1 has no score"),
        ([RESULT, RESULT | {"category_id": "cat"}], "result 2 has 'cat' for category_id"),
        ([{"bbox": [1] * 4, "class": 1, "name": "a"}, {"bbox": [1] * 4, "class": 1}], "differ"),
        (DOCUMENT | {"images": [{"id": 1}, {"id": 1, "width": 2}]}, "repeats the id 1"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_json(put, content, message):
    with pytest.raises(ValueError, match=rf"in\.json: .*{message}"):
        boxcull.read(put("in.json", content))


def test_brackets_in_text_are_not_nesting(put):
    note = '\\"[' * 200
    assert boxcull.read(put("in.json", [RESULT | {"note": note}])).columns["note"][0] == note


def test_yolo_text_asks_where_the_score_is_and_what_pixels_mean(put):
    put("in/a.txt", "\ufeff1 0.5 0.25 0.2 0.1 0.9\r\n\r\n")
    put("in/classes.txt", "cat\ndog\n")
    with pytest.raises(ValueError, match=r"a\.txt, line 1 has 6 columns.*score_column='second'"):
        boxcull.read("in")
    assert boxcull.read("in", score_column="second").scores.tolist() == [0.5]
    found = boxcull.read("in", score_column="last", names="in/classes.txt")
    assert (found.scores.tolist(), found.labels.tolist()) == ([0.9], ["dog"])
    with pytest.raises(ValueError, match="line 1 has 1 for label, not one of the 1 names"):
        boxcull.read("in", score_column="last", names=["cat"])
    put("in/b.txt", "\n0 10 10 50 50 0.8")
    with pytest.raises(ValueError, match=r"b\.txt, line 2 is in pixels.*box_format="):
        boxcull.read("in", score_column="last")


def test_yolo_fractions_become_pixels_and_back(put, tmp_path):
    put("in/a.txt", "1 0.5 0.25 0.5 0.125\n")
    put("in/empty.txt", "")
    turned = Image.Exif()
    turned[274] = 6
    with pytest.raises(ValueError, match="size of image 'a' is unknown"):
        boxcull.read("in", images="in")
    Image.new("L", (16, 8)).save("in/a.jpg", exif=turned)
    truth = boxcull.read("in", images="in", names=["cat", "dog"])
    assert (truth.boxes.tolist(), list(truth.categories)) == ([[4, 4, 4, 2]], ["cat", "dog"])
    with pytest.raises(ValueError, match="names="):
        boxcull.write(truth, "out")
    boxcull.write(truth, "out", names=["cat", "dog"])
    written = {path.name: path.read_text() for path in (tmp_path / "out").iterdir()}
    assert written == {"a.txt": "1 0.5 0.25 0.5 0.125\n", "empty.txt": ""}


def test_image_ids_cannot_leave_the_folder_or_share_a_file(tmp_path):
    boxes = [[0, 0, 1, 1]] * 2
    boxcull.write(Detections(boxes, image_ids=["../up.jpg", "C:\\x\\v1.5"]), "out")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["out", "up.txt", "v1.5.txt"]
    with pytest.raises(ValueError, match="would share the file"):
        boxcull.write(Detections(boxes, image_ids=["x/a.jpg", "y/A.png"]), "other")


def test_voc(put):
    put("in/a.xml", VOC)
    put("in/b.xml", "<annotation/>")
    truth = boxcull.read("in")
    assert (truth.boxes.tolist(), truth.labels.tolist()) == ([[1, 2, 3.5, 4]], ["cat"])
    assert truth.columns["difficult"].tolist() == [1]
    assert truth.columns["part"][0].startswith("<part><name>ear")
    assert truth.images == {"a": {"file_name": "a.jpg", "width": 10, "height": 20}, "b": {}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (VOC.replace("<xmax>3.5</xmax>", ""), "object 1 has no xmax"),
        (VOC[:-5], "not VOC XML.*line 4"),
        ('<!DOCTYPE a [<!ENTITY b "c">]>' + VOC, "DOCTYPE"),
        ("<annotation>" * 200, "nested more than 100 deep"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_voc(put, content, message):
    put("in/a.xml", content)
    with pytest.raises(ValueError, match=rf"in: a\.xml, .*{message}"):
        boxcull.read("in")


def test_the_same_real_boxes_in_four_notations(formats):
    def objects(record):
        corners = boxcull.convert(record.boxes, record.box_format, "xyxy").round(2).tolist()
        return sorted(zip(record.image_ids, record.labels, corners, strict=True))

    folder = formats / "voc_yolo"
    voc = boxcull.read(folder / "gt_voc_xml")
    yolo = boxcull.read(folder / "gt_yolo", names=folder / "gt_yolo.names", images=voc)
    pixels = boxcull.read(folder / "dets_abs_xyxy", score_column="second", box_format="xyxy")
    fractions = boxcull.read(folder / "dets_rel_cxcywh", score_column="second", images=voc)
    for one, other in (voc, yolo), (pixels, fractions):
        assert objects(one) == objects(other)


@pytest.mark.parametrize("name", ["instances_val2014_100", "yolov5n_public_results"])
def test_real_coco_files_survive_a_round_trip(formats, tmp_path, name):
    path = formats / "coco" / f"{name}.json"
    boxcull.write(boxcull.read(path), "out.json")
    assert json.loads((tmp_path / "out.json").read_text()) == json.loads(path.read_text())


def test_a_files_own_category_names_decide_its_class_numbers(put, tmp_path):
    truth = boxcull.read(put("in.json", DOCUMENT), names=["a", "b", "c", "café"])
    assert truth.labels.tolist() == [2]
    plain = truth.replace(iscrowd=None, area=None, columns={}, about=None)
    boxcull.write(plain, "out", names=["café", "dog"])
    assert (tmp_path / "out" / "a.txt").read_text() == "0 0.25 0.2 0.3 0.2\n"


def test_no_other_field_takes_the_place_of_the_labels(put, tmp_path):
    with pytest.raises(ValueError, match="rename the column 'category_id'"):
        boxcull.write(
            Detections([[0, 0, 1, 1]], [1], [3], columns={"category_id": [7]}), "out.json"
        )
    boxcull.write(boxcull.read(put("in.json", [RESULT | {"label": "x"}])), "out.json")
    assert json.loads((tmp_path / "out.json").read_text()) == [RESULT | {"label": "x"}]
