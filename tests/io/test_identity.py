"""Files that call their images and classes by other ids than their truth does."""

import json
import math

import pytest

import boxcull

BOXES = "10,10,50,50", "60,60,80,80"
TRUTH = {
    "images": [
        {"id": key, "file_name": name, "width": 100, "height": 100}
        for key, name in enumerate(["a.jpg", "b.jpg"])
    ],
    "categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}],
    "annotations": [
        {"image_id": 0, "category_id": 0, "bbox": [10, 10, 40, 40]},
        {"image_id": 1, "category_id": 1, "bbox": [60, 60, 20, 20]},
    ],
}


def table(headings, rows):
    lines = (f"{row},{box},1\n" for row, box in zip(rows.split(), BOXES, strict=True))
    return f"{headings},x1,y1,x2,y2,score\n{''.join(lines)}"


def ap(found, truth):
    return round(boxcull.evaluate(found, truth).ap, 6)


@pytest.mark.parametrize("truth", ["t.json", "t.csv"])
@pytest.mark.parametrize(
    ("headings", "rows"),
    [
        ("image_id,filename,class", "1,a.jpg,cat 0,b.jpg,dog"),
        ("image_id,Image Path,class", "1,/x/a.jpg,cat 2,/x/b.jpg,dog"),
        ("image,category_id,label", "a.jpg,1,cat b.jpg,0,dog"),
        ("image,class,Name", "a.jpg,1,cat b.jpg,0,dog"),
    ],
)
def test_a_name_in_a_row_beats_its_id(put, headings, rows, truth):
    put("t.json", TRUTH)
    put("t.csv", table("image_id,file_name,category_id,name", "0,a.jpg,0,cat 1,b.jpg,1,dog"))
    assert ap(boxcull.read(put("f.csv", table(headings, rows))), boxcull.read(truth)) == 1


def test_an_empty_image_of_a_table_is_found_by_its_id(put):
    found = boxcull.read(put("f.csv", text := table("image_id,file_name", "0,a.jpg 1,b.jpg")))
    truth = boxcull.read(put("t.csv", text.replace(f"{BOXES[1]},1", ",,,,")))
    assert boxcull.evaluate(found, truth).is_false.tolist() == [False, True]


def test_a_folders_classes_file_beats_its_numbers(put):
    put("f/a.txt", "1 .3 .3 .4 .4 .9\n"), put("f/b.txt", "0 .7 .7 .2 .2 .9\n")
    put("f/classes.txt", "dog\ncat\n")
    truth = boxcull.read(put("t.json", TRUTH))
    assert ap(boxcull.read("f", score_column="last", images=truth), truth) == 1


def test_a_voc_file_is_found_by_its_stem_when_its_filename_is_stale(put):
    for stem, box in zip("ab", BOXES, strict=True):
        corners = zip(("xmin", "ymin", "xmax", "ymax"), box.split(","), strict=True)
        sides = "".join(f"<{tag}>{value}</{tag}>" for tag, value in corners)
        found = f"<object><name>cat</name><bndbox>{sides}</bndbox></object>"
        put(f"t/{stem}.xml", f"<annotation><filename>old.jpg</filename>{found}</annotation>")
    path = put("f.csv", table("image,class", "a.jpg,cat b.jpg,cat"))
    assert ap(boxcull.read(path), boxcull.read("t")) == 1


def test_the_lists_of_lvis_are_said_to_be_unused(put):
    images = [image | {"neg_category_ids": []} for image in TRUTH["images"]]
    truth = boxcull.read(put("t.json", TRUTH | {"images": images}))
    found = boxcull.read(put("f.csv", table("image,class", "a.jpg,cat b.jpg,dog")))
    assert "LVIS" in boxcull.evaluate(found, truth).summary()


def test_cocos_ids_from_ultralytics_meet_yolo_labels(put, run):
    put("t/a.txt", "0 .3 .3 .4 .4\n"), put("t/b.txt", "79 .7 .7 .2 .2\n")
    rows = zip("ab", (1, 90), TRUTH["annotations"], strict=True)
    found = [
        {"image_id": i, "file_name": f"{i}.jpg", "category_id": c, "bbox": a["bbox"], "score": 0.9}
        for i, c, a in rows
    ]
    put("predictions.json", found), put("t.json", TRUTH)
    assert "2 true" in run("evaluate predictions.json t --images t.json").stdout


@pytest.mark.parametrize("names", [("v1/0.jpg", "v2/0.jpg"), ("a.jpg", "a.png")])
def test_images_of_one_stem_are_told_apart(put, names):
    images = [image | {"file_name": n} for image, n in zip(TRUTH["images"], names, strict=True)]
    truth = boxcull.read(put("t.json", TRUTH | {"images": images}))
    path = put("f.csv", table("path,class", "/x/{},cat /x/{},dog".format(*names)))
    assert ap(boxcull.read(path), truth) == 1
    if "/" in names[0]:
        boxcull.write(truth, "labels")
        assert boxcull.read("labels", images=truth).image_ids.tolist() == [0, 1]


def test_an_object_without_area_is_pointed_out():
    truth = boxcull.Truth([[0, 0, 9, 9], [5, 5, 5, 5]])
    result = boxcull.evaluate(boxcull.Detections([[0, 0, 9, 9]], [1]), truth)
    assert "Nothing can match 1 object without area." in result.notes


def test_results_with_a_marker_are_written_as_results(put):
    found = boxcull.read(put("f.csv", "image,x1,y1,x2,y2,score,iscrowd\na,0,0,9,9,0.5,1\n"))
    boxcull.write(found, path := put("f.json", ""))
    assert path.read_text().startswith("[")


def test_boxes_and_polygons_judge_each_other(put, run):
    put("boxes.csv", "x1,y1,x2,y2,score\n0,0,9,9,1\n")
    put("polygons.csv", 'polygon,score\n"[[0, 0], [9, 0], [9, 9], [0, 9]]",1\n')
    assert "1 true" in run("evaluate boxes.csv polygons.csv").stdout
    assert "1 true" in run("evaluate polygons.csv boxes.csv").stdout


def test_a_document_spells_each_id_in_one_way(put):
    truth = boxcull.Truth([[0, 0, 9, 9]], None, [1], ["cafe\u0301"], images={"caf\xe9": {}})
    boxcull.write(truth, path := put("t.json", ""))
    document = json.loads(path.read_text())
    assert document["images"] == [{"id": document["annotations"][0]["image_id"]}]


@pytest.mark.parametrize("unlisted", ["refuse", "count"])
def test_a_stem_is_no_id_in_the_library(put, unlisted):
    put("f/0.txt", "0 10 10 50 50 .9\n"), put("f/1.txt", "1 60 60 80 80 .9\n")
    truth = boxcull.read(put("t.json", TRUTH))
    found = boxcull.read("f", box_format="xyxy", score_column="last")
    for some in found, boxcull.Detections.concat([found[:1], found.nms()[1:]]):
        with pytest.raises(boxcull.InputError, match="no image is named '0'; the one with that id"):
            boxcull.evaluate(some, truth, unlisted=unlisted)
    for path in "f.csv", "f.parquet":
        boxcull.write(found, path)
        with pytest.raises(boxcull.InputError, match="'0'"):
            boxcull.evaluate(boxcull.read(path), truth, unlisted=unlisted)
    assert ap(found.replace(image_ids=found.image_ids.astype(int)), truth) == 1


def test_one_stem_that_is_only_a_name_shows_that_all_are(put, run):
    rows = {0: "0 1 1 5 5", 1: "0 1 1 5 5", 4: "0 10 10 50 50", 5: "1 60 60 80 80"}
    for stem, row in rows.items():
        put(f"f/{stem}.txt", f"{row} .9\n")
    images = [image | {"file_name": f"{image['id'] + 4}.jpg"} for image in TRUTH["images"]]
    truth = boxcull.read(put("t.json", TRUTH | {"images": images}))
    found = boxcull.read("f", box_format="xyxy", score_column="last")
    assert boxcull.evaluate(found, truth, unlisted="ignore").ap == pytest.approx(1)
    line = "evaluate f t.json --box-format xyxy --score-column last --unlisted ignore"
    assert "2 true, 0 false" in run(line).stdout


def test_numeric_stems_go_by_name_where_the_ids_are_text_too(put):
    put("f/1.txt", "0 10 10 50 50 .9\n"), put("f/0.txt", "1 60 60 80 80 .9\n")
    truth = boxcull.read(put("t.json", TRUTH))
    images = {"0": {"file_name": "1.jpg"}, "1": {"file_name": "0.jpg"}}
    truth = truth.replace(image_ids=["0", "1"], images=images)
    assert ap(boxcull.read("f", box_format="xyxy", score_column="last"), truth) == 1


@pytest.mark.parametrize("box", [{}, {"bbox": [0, 0, 40, 40]}])
def test_the_commands_take_sigmas(put, run, box):
    def pose(x, **more):
        return {"image_id": 0, "category_id": 0, "keypoints": [x, 0, 2, x + 40, 40, 2]} | more

    put("t.json", TRUTH | {"annotations": [pose(0, bbox=[0, 0, 40, 40], area=1600)]})
    put("f.json", [pose(4, score=0.9, **box), pose(8, score=0.8, **box)])
    kind = "--iou-type keypoints" * bool(box)
    for command in "evaluate f.json t.json", "nms f.json", "tune f.json t.json":
        assert "--sigmas" in run(f"{command} {kind}", status=1).stderr
    for sigmas, oks in ("0.1", math.exp(-16 / 3200 / 0.2**2)), ("0.02,0.02", 0):
        data = json.loads(run(f"evaluate f.json t.json {kind} --sigmas {sigmas} --rows").stdout)
        assert data["rows"]["overlap"][0] == pytest.approx(oks)
        assert f"{2 - (oks > 0)} of 2" in run(f"nms f.json {kind} --sigmas {sigmas}").stderr
    line = "tune f.json t.json --iou-type keypoints --truth-sigmas 0.1 --json"
    data = json.loads(run(line).stdout)
    assert "1 of 2" in run(data["command"].removeprefix("boxcull")).stderr
    assert boxcull.read("f.json", sigmas=0.1).keypoints.sigmas.tolist() == [0.1, 0.1]
    assert "is for --iou-type keypoints" in run("nms t.json --sigmas 0.1", status=1).stderr


def test_the_command_that_tune_prints_numbers_classes_as_it_did(put, run):
    put("t/a.txt", "0 .3 .3 .4 .4\n"), put("t/b.txt", "1 .7 .7 .2 .2\n")
    rows = zip("ab", (1, 2), TRUTH["annotations"], strict=True)
    found = [
        {"image_id": i, "file_name": f"{i}.jpg", "category_id": c, "bbox": a["bbox"], "score": 0.9}
        for i, c, a in rows
    ]
    put("predictions.json", found), put("t.json", TRUTH)
    line = "tune predictions.json t --images t.json --per-class --methods hard -o s.json --json"
    run(json.loads(run(line).stdout)["command"].removeprefix("boxcull"))
    assert boxcull.read("kept.json").labels.tolist() == [0, 1]
