"""Data sets' text files as they come, and masks and keypoints in files."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

import boxcull
from boxcull import Detections, InputError, Masks, Truth

MOT = (
    "1,-1,20,20,80,60,0.9,-1,-1,-1\n1,-1,22,20,80,60,0.5,-1,-1,-1\n2,-1,22,20,80,60,0.7,-1,-1,-1\n"
)
MOT_HEADER = "--header frame,id,x1,y1,w,h,score,a,b,c"
SHIP = "10 10 50 10 50 30 10 30"
IMAGES = {7: {"file_name": "a.jpg", "width": 40, "height": 20}}
TRIANGLE = [4.0, 2.0, 36.0, 2.0, 20.0, 18.0]


def texts(folder):
    return {p.relative_to(folder).as_posix(): p.read_text() for p in Path(folder).rglob("*.txt")}


def loaded(path):
    return json.loads(Path(path).read_text())


@pytest.mark.parametrize("options", ["", MOT_HEADER, f"{MOT_HEADER} --image-column frame"])
def test_mot_detections(put, run, options):
    put("det.txt", MOT)
    run(f"nms det.txt -o det.txt {options}")
    assert Path("det.txt").read_text().splitlines() == MOT.splitlines()[::2]
    put("in/a.txt", MOT), put("in/b.txt", MOT)
    run(f"nms in -o out {options}")
    assert texts("out") == dict.fromkeys(["a.txt", "b.txt"], Path("det.txt").read_text())


@pytest.mark.parametrize("separator", [", ", ";", "\t", " "])
@pytest.mark.parametrize("header", ["", "frame,id,left,top,w,h,conf,a,b,c\n"])
def test_text_with_any_separator_and_with_a_header(put, separator, header):
    found = boxcull.read(put("det.txt", (header + MOT).replace(",", separator)))
    assert (found.image_ids.tolist(), found.scores.tolist()) == ([1, 1, 2], [0.9, 0.5, 0.7])


def test_a_mot_data_set_gives_its_ground_truth(put):
    put("train/S1/gt/gt.txt", "1,1,20,20,80,60,1,1,0.5\n"), put("train/S1/det/det.txt", MOT)
    assert boxcull.read("train").image_ids.tolist() == ["S1|1"]


def test_results_of_the_voc_kit(put):
    found = boxcull.read(put("comp4_det_test_car.txt", "004 0.7 8 9 50 46\n006 0.8 8 9 50 46\n"))
    assert (found.image_ids.tolist(), found.labels.tolist()) == (["004", "006"], ["car"] * 2)


def test_dotas_flag_is_optional(put):
    truth = boxcull.read(put("P1.txt", f"{SHIP} ship\n{SHIP} ship 1\n"))
    assert truth.ignore.tolist() == [False, True]


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({"Task1_ship.txt": f"P1 0.9 {SHIP}\n", "Task1_plane.txt": ""}, ""),
        ({"a.txt": "0 0.5 0.5 0.2 0.2 0.9\n", "classes.txt": "cat\n"}, "--score-column last"),
    ],
)
def test_a_folders_files_without_rows_are_kept(put, run, files, options):
    for name, text in files.items():
        put(f"in/{name}", text)
    run(f"nms in -o in {options}")
    assert texts("in") == files


def test_names_from_coco_map_indices_to_ids_and_back(put, run):
    categories = [{"id": 1, "name": "cat"}, {"id": 90, "name": "dog"}]
    put("t.json", {"images": [{"id": 7, **IMAGES[7]}], "categories": categories, "annotations": []})
    put("in/a.txt", "1 0.5 0.5 0.5 0.5 0.9\n")
    run("nms in -o out.json --score-column last --images t.json --names t.json")
    assert [(row["image_id"], row["category_id"]) for row in loaded("out.json")] == [(7, 90)]
    run("nms out.json -o out --images t.json --names t.json")
    assert texts("out") == texts("in")


def test_a_document_keeps_the_sizes_that_the_given_images_lack(put):
    annotation = {"image_id": 7, "bbox": [4, 2, 32, 16], "segmentation": [TRIANGLE]}
    path = put("t.json", {"images": [{"id": 7, **IMAGES[7]}], "annotations": [annotation]})
    assert boxcull.read(path, images={}, iou_type="segm").masks.image_hw.tolist() == [[20, 40]]


@pytest.mark.parametrize("separator", [",", " ", "\t"])
def test_text_with_a_header_is_written_back_as_it_came(put, run, separator):
    text = "image,x1,y1,x2,y2,score,note\na,0,0,0.9,0.9,0.5,x\n".replace(",", separator)
    path = put("d.txt", text)
    run("nms d.txt -o d.txt")
    assert path.read_text() == text


@pytest.mark.parametrize("output", ["out.csv", "out.json"])
@pytest.mark.parametrize("text", [MOT, "Car 0 0 1.2 10 10 50 50 1 2 3 4 5 6 0.7 0.9\n"])
def test_a_data_sets_other_fields_read_back(put, run, text, output):
    run(f"nms {put('in.txt', text)} -o {output}")
    assert boxcull.read(output).boxes.shape[1] == 4


def test_mots_unknown_place_is_no_third_axis(put):
    assert len(boxcull.read(put("det.txt", MOT), header="frame,id,x1,y1,w,h,score,x,y,z")) == 3


def test_mot_truth(put):
    put("train/MOT17-02/gt/gt.txt", "1,1,20,20,80,60,1,1,0.5\n2,2,20,20,80,60,0,7,1\n")
    truth = boxcull.read("train")
    assert (truth.scores, truth.ignore.tolist()) == (None, [False, True])
    assert truth.image_ids.tolist() == ["MOT17-02|1", "MOT17-02|2"]


def test_visdrone(put):
    truth = boxcull.read(
        put("truth/a.txt", "20,20,80,60,1,4,0,0,\n0,0,9,9,0,0,0,0\n5,5,9,9,0,11,0,0").parent
    )
    assert (truth.scores, truth.categories[4], truth.box_format) == (None, {"name": "car"}, "xywh")
    assert (truth.dont_care.tolist(), truth.ignore[2]) == ([False, True, False], True)
    found = boxcull.read(put("found/a.txt", "20,20,80,60,0.9,4,-1,-1").parent)
    assert (found.scores.tolist(), found.labels.tolist()) == ([0.9], [4])


@pytest.mark.parametrize("options", ["", "--header image,score,x1,y1,x2,y2,x3,y3,x4,y4"])
def test_dota_results_name_their_images(put, run, options):
    lines = [f"P1 0.9 {SHIP}\n", f"P1 0.5 {SHIP}\n", f"P2 0.7 {SHIP}\n"]
    put("in/Task1_ship.txt", "".join(lines))
    run(f"nms in/Task1_ship.txt -o out.txt {options}")
    assert Path("out.txt").read_text() == lines[0] + lines[2]


def test_dota_folders(put, run):
    put("in/Task1_ship.txt", f"P1 0.9 {SHIP}\n"), put("in/Task1_plane.txt", f"P1 0.5 {SHIP}\n")
    assert boxcull.read("in").labels.tolist() == ["plane", "ship"]
    header = "image,score,x1,y1,x2,y2,x3,y3,x4,y4"
    for options in "", f"--header {header}":
        run(f"nms in -o out {options}")
        assert texts("out") == texts("in")
    assert boxcull.read("in", header=header, label_column="file").image_ids.tolist() == ["P1"] * 2
    put("truth/P1.txt", f"imagesource:Drone\ngsd:0.2\n{SHIP} ship 0\n{SHIP} plane 1\n")
    for options in {}, {"header": "x1,y1,x2,y2,x3,y3,x4,y4,label,difficult", "skip_rows": 2}:
        truth = boxcull.read("truth", **options)
        assert (truth.box_format, truth.ignore.tolist()) == ("quad", [False, True])


def test_kitti(put):
    car = "Car 0.00 0 -1.5 20 20 100 80 1.5 1.6 3.9 1 1.7 20 -1.5"
    put("truth/1.txt", f"{car}\nDontCare -1 -1 -10 200 100 320 180 -1 -1 -1 -1000 -1000 -1000 -10")
    truth = boxcull.read("truth")
    assert (truth.dont_care.tolist(), list(truth.categories)) == ([False, True], ["Car"])
    found = boxcull.read(put("found/1.txt", f"{car} 0.9").parent)
    assert (found.boxes.tolist(), found.scores.tolist()) == ([[20, 20, 100, 80]], [0.9])
    assert boxcull.read(put("0001.txt", f"3 0 {car}")).image_ids.tolist() == [3]


def test_a_stem_is_never_an_id(put):
    put("in/1.txt", "0 0.5 0.5 0.5 0.5 0.9"), put("in/000139.txt", "")
    images = {1: {"file_name": "2.jpg", "width": 4, "height": 4}, 139: {"file_name": "000139.jpg"}}
    assert boxcull.read("in", score_column="last").image_ids.tolist() == ["1"]
    with pytest.raises(
        InputError, match=r"no image is named '1'; the one with that id is '2\.jpg'"
    ):
        boxcull.read("in", score_column="last", images=images)
    images[2] = {"file_name": "1.jpg", "width": 8, "height": 8}
    boxcull.write(boxcull.read("in", score_column="last", images=images), "a.json")
    boxcull.write(boxcull.read("in", score_column="last"), "b.json", images=images)
    expected = [{"image_id": 2, "bbox": [2, 2, 4, 4], "score": 0.9, "category_id": 0}]
    assert loaded("a.json") == loaded("b.json") == expected


def test_stems_stay_names_through_a_csv(put, run):
    put("in/1.txt", "0 0 0 9 9 0.9")
    images = {1: {"file_name": "2.jpg"}, 2: {"file_name": "1.jpg"}}
    boxcull.write(Truth([[0, 0, 9, 9]], None, [0], [2], images=images), "truth.json")
    run("nms in -o out.csv --score-column last --box-format xyxy")
    assert "1 true, 0 false" in run("evaluate out.csv truth.json").stdout


def test_an_all_zero_box_in_yolo_labels_is_ignored(put):
    put("in/a.txt", "0 0 0 0 0\n0 0.5 0.5 1 1")
    assert boxcull.read("in").ignore.tolist() == [True, False]


@pytest.mark.parametrize("key", ["box", "bbox"])
def test_json_rows_whose_box_has_keys(put, run, key):
    rows = [{"name": "cat", "confidence": 0.5, key: {"x1": 0, "x2": 10, "y1": 100, "y2": 110}}]
    assert boxcull.read(put("in.json", rows)).boxes.tolist() == [[0, 100, 10, 110]]
    run("nms in.json -o out.json")
    assert boxcull.read("out.json").boxes.tolist() == [[0, 100, 10, 110]]


def test_every_file_of_a_yolo_folder_is_read_and_written(put):
    line = "0 0.5 0.5 0.25 0.25 0.5\n"
    for name, text in ("x/a", line), ("y/a", line), ("labels", line), ("empty", ""):
        put(f"in/{name}.txt", text)
    boxcull.write(boxcull.read("in", score_column="last"), "out")
    assert texts("out") == texts("in")
    sizes = {key: {"width": 8, "height": 8} for key in ("x/a", "y/a", "labels")}
    boxcull.write(boxcull.read("in", score_column="last", names=["a"], images=sizes), "a.json")
    assert [result["image_id"] for result in loaded("a.json")] == ["labels", "x/a", "y/a"]


def test_a_track_id_is_no_score(put):
    put("in/v_1.txt", "0 0.5 0.5 0.2 0.2 1\n0 0.51 0.5 0.2 0.2 7")
    with pytest.raises(InputError, match="line 2 has 7 for a score") as caught:
        boxcull.read("in", score_column="last")
    assert boxcull.read("in", **dict(caught.value.options)).columns["track_id"].tolist() == [1, 7]


def test_coco_becomes_yolo_without_its_crowds_and_with_classes_from_0(put):
    categories = {90: {"name": "brush"}, 1: {"name": "person"}}
    lists = {"images": IMAGES, "categories": categories, "iscrowd": [0, 1]}
    with pytest.warns(UserWarning, match="1 are left out"):
        boxcull.write(Truth([[0, 0, 20, 10]] * 2, None, [90, 1], [7, 7], **lists), "out")
    assert texts("out") == {"a.txt": "1 0.25 0.25 0.5 0.5\n", "classes.txt": "person\nbrush\n"}
    assert boxcull.read("out").categories[1] == {"name": "brush"}


def test_normalized_boxes_in_coco_json_get_a_warning(put):
    with pytest.warns(UserWarning, match="normalized.*images='FOLDER'"):
        boxcull.write(Detections([[0.1, 0.1, 0.5, 0.5]], [0.5]), "a.json")


def test_the_voc_kits_pixels_count_from_1(put):
    box = "<xmin>1</xmin><ymin>1</ymin><xmax>486</xmax><ymax>500</ymax>"
    put("a.xml", f"<annotation><object><name>a</name><bndbox>{box}</bndbox></object></annotation>")
    boxcull.write(boxcull.read("a.xml", box_format="xyxy_inclusive"), "a.json")
    assert loaded("a.json")["annotations"][0]["bbox"] == [0, 0, 486, 500]
    assert "first_pixel" not in loaded("a.json")


def test_names_and_classes_from_other_files(put):
    rows = [{"image_id": 1, "category_id": 2, "bbox": [0, 0, 9, 9], "score": 0.5}]
    put("a.json", rows), put("data.yaml", "names:\n  0: bolt\n  1: nut")
    with pytest.raises(InputError, match="first_class=1"):
        boxcull.read("a.json", names="data.yaml")
    assert boxcull.read("a.json", names="data.yaml", first_class=1).labels.tolist() == ["nut"]
    categories = [
        {"id": i, "name": n, "supercategory": "all"} for i, n in enumerate(["all", "a", "b"])
    ]
    put("truth.json", {"categories": categories, "annotations": []})
    assert boxcull.read("a.json", names="truth.json", first_class=1).labels.tolist() == ["b"]


@pytest.fixture
def dataset(put):
    def dataset(labels, more=""):
        for name in "val/a", "val/background", "train/b":
            Path("set/images", name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (40, 20)).save(f"set/images/{name}.png")
        put("set/labels/val/a.txt", labels), put("set/labels/train/b.txt", "")
        splits = "path: /moved/away\ntrain: images/train\nval: ../images/val\n"
        return put("set/data.yaml", f"{splits}names: [bolt, nut]\n{more}")

    return dataset


def test_a_data_set_has_splits_names_and_background_images(dataset):
    path = dataset("1 0.5 0.5 0.5 0.5")
    for truth in map(boxcull.read, (path, path.parent)):
        assert (truth.boxes.tolist(), truth.categories[1]) == ([[20, 10, 20, 10]], {"name": "nut"})
        assert list(truth.images) == ["a", "background"]
    assert list(boxcull.read(path, split="train").images) == ["b"]
    with pytest.raises(InputError, match="split='val' or split='train'"):
        boxcull.read(path, split="test")


@pytest.mark.parametrize("names", ["", "--names set/data.yaml --truth-names set/data.yaml"])
def test_ultralytics_predictions_meet_their_own_labels(put, run, dataset, names):
    dataset("0 0.5 0.5 0.5 0.5")
    row = {"image_id": "a", "file_name": "a.png", "category_id": 1, "bbox": [10, 5, 20, 10]}
    put("predictions.json", [row | {"score": 0.9}])
    for truth in "set", "set/labels/val --images set/images/val":
        assert "1 true, 0 false" in run(f"evaluate predictions.json {truth} {names}").stdout


def test_a_data_set_of_polygons_oriented_boxes_or_poses(dataset):
    truth = boxcull.read(dataset("0 0.1 0.1 0.9 0.1 0.5 0.9\n1 0.25 0.25 0.5 0.5"))
    np.testing.assert_allclose(truth.boxes, [[20, 10, 32, 16], [10, 5, 20, 10]])
    (expected,) = coco_mask.frPyObjects([TRIANGLE], 20, 40)
    assert truth.masks.to_rle()[0]["counts"] == expected["counts"].decode()
    assert truth.masks.areas[1] == 200
    truth = boxcull.read(dataset("0 0.5 0 1 0.5 0.5 1 0 0.5"))
    assert (truth.box_format, truth.boxes.tolist()) == ("quad", [[20, 0, 40, 10, 20, 20, 0, 10]])
    truth = boxcull.read(dataset("0 0.5 0.5 1 1 0.25 0.5 0.5 0.25", "kpt_shape: [2, 2]"))
    assert truth.keypoints.tolist() == [[[10, 10], [20, 5]]]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("0 0.1 0.1 0.9 0.1 0.5 0.9\n1 0.25 0.25 0.5 0.5\n", {}),
        ("0 0.1 0.1 0.9 0.1 0.5 0.9 0.75\n", {"score_column": "last", "iou_type": "segm"}),
        ("0 0.5 0.5 0.5 0.5 0.25 0.5 2.0 0.0 0.0 0.0\n", {}),
        ("0 0.5 0.5 0.5 0.5 0.25 0.5 0.5 0.25\n", {"keypoint_shape": (2, 2)}),
        ("0 0.5 0.0 1.0 0.5 0.5 1.0 0.0 0.5\n", {"box_format": "quad"}),
    ],
)
@pytest.mark.parametrize("images", [None, IMAGES])
def test_yolo_shapes_go_both_ways(put, text, options, images):
    put("in/a.txt", text)
    boxcull.write(boxcull.read("in", images=images, **options), "out", images=images)
    assert texts("out") == texts("in")


def test_lines_of_one_length_are_not_guessed(put):
    put("in/a.txt", "0 0.5 0 1 0.5 0.5 1 0 0.5")
    with pytest.raises(InputError, match=r"polygons.*oriented.*poses"):
        boxcull.read("in")


def test_masks_become_yolo_polygons_that_fill_to_the_same_pixels(put):
    dense = np.zeros((1, 20, 40), bool)
    dense[0, 2:12, 3:15] = dense[0, 14:18, 20:30] = True
    dense[0, 5:8, 6:9] = False
    given = Detections([[3, 2, 30, 18]], None, [0], [7], masks=dense)
    boxcull.write(given, "out", images=IMAGES)
    found = boxcull.read("out", images=IMAGES, iou_type="segm")
    assert (found.masks.to_dense() != dense).sum() <= 0.1 * dense.sum()


@pytest.fixture
def segmented(put):
    rle = Masks.from_dense(np.eye(20, 40, dtype=bool)[None]).to_rle(compressed=False)[0]
    shared = {"image_id": 7, "category_id": 1, "bbox": [0, 0, 20, 20], "area": 5, "iscrowd": 0}
    annotations = [
        shared | {"id": 1, "segmentation": [TRIANGLE], "keypoints": [1, 2, 2], "num_keypoints": 1},
        shared | {"id": 2, "segmentation": rle, "keypoints": [0, 0, 0], "num_keypoints": 0},
    ]
    images = [{"id": 7, **IMAGES[7]}, {"id": 8}]
    document = {"info": {}, "images": images, "categories": [{"id": 1, "name": "a"}]}
    return put("in.json", document | {"annotations": annotations})


def test_coco_masks_and_keypoints_survive_json_and_parquet(segmented):
    truth = boxcull.read(segmented)
    area = coco_mask.area(coco_mask.frPyObjects([TRIANGLE], 20, 40))[0]
    assert (truth.masks.areas.tolist(), truth.keypoints.shape) == ([area, 20], (2, 1, 3))
    boxcull.write(truth, "a.parquet")
    boxcull.write(boxcull.read("a.parquet"), "out.json")
    assert loaded("out.json") == loaded(segmented)
    assert boxcull.read(segmented, iou_type="bbox").masks is None


def test_masks_that_changed_replace_the_segmentation_that_was_read(segmented):
    truth = boxcull.read(segmented)
    boxcull.write(truth.replace(masks=truth.masks[::-1]), "out.json")
    assert boxcull.read("out.json").masks.areas.tolist() == truth.masks.areas[::-1].tolist()


def test_results_without_a_box_are_compared_by_their_shape(put, run):
    dense = np.stack([np.eye(8), np.eye(8)[::-1], np.eye(8)]).astype(bool)
    rles = Masks.from_dense(dense).to_rle()
    rows = [{"image_id": 1, "segmentation": rle, "score": 0.5} for rle in rles]
    put("in.json", rows)
    run("nms in.json -o out.json")
    assert loaded("out.json") == rows[:2]
    run("nms in.json -o out.json --iou-type bbox")
    assert loaded("out.json") == rows[:1]
    put("in.json", boxed := [row | {"bbox": [0, 0, 8, 8]} for row in rows])
    run("nms in.json -o out.csv --iou-type segm")
    assert (boxcull.read("out.csv").masks.to_dense() == dense[:2]).all()
    assert "no keypoints" in run("nms in.json --iou-type keypoints", status=1).stderr
    boxcull.write(boxcull.read("in.json"), "out.json")
    assert loaded("out.json") == boxed


@pytest.mark.parametrize("box_format", ["polygon", "mask"])
def test_a_union_rewrites_the_segmentation(put, run, box_format):
    squares = [[[x, 0, x + 8, 0, x + 8, 8, x, 8]] for x in (0, 2)]
    shapes = squares if box_format == "polygon" else Masks.from_polygons(squares, (9, 12)).to_rle()
    put("in.json", [{"image_id": 1, "segmentation": shape, "score": 0.5} for shape in shapes])
    run("merge in.json -o out.json --method union")
    found = boxcull.read("out.json", iou_type="segm")
    assert (found.box_format, found.masks.areas.tolist()) == (box_format, [80])


def test_rotated_boxes_are_fused_whatever_their_unit(put, run):
    put("a.csv", "cx,cy,w,h,angle_deg_cw,score\n10,10,8,4,0,0.5\n")
    put("b.csv", f"cx,cy,w,h,angle_rad_cw,score\n11,10,4,8,{np.pi / 2},0.5\n")
    run("fuse a.csv b.csv -o out.csv")
    np.testing.assert_allclose(boxcull.read("out.csv").boxes, [[10.5, 10, 8, 4, 0]], atol=1e-9)


def test_keypoints_without_a_box(put):
    rows = [{"image_id": 1, "keypoints": [1, 2, 1, 3, 4.5, 1], "score": 0.5}]
    found = boxcull.read(put("in.json", rows))
    assert (found.box_format, found.keypoints.tolist()) == ("pose", [[[1, 2, 1], [3, 4.5, 1]]])
    boxcull.write(found, "out.json")
    assert loaded("out.json") == rows


def test_cvat_rotations_turn_their_boxes(put):
    row = {"image_id": 1, "bbox": [100, 80, 120, 40], "score": 0.5}
    rows = [row | {"attributes": {"occluded": False, "rotation": 90.0}}, row]
    found = boxcull.read(put("in.json", rows))
    corners = boxcull.convert(found.boxes, found.box_format, "xyxy").round(9).tolist()
    assert corners == [[140, 40, 180, 160], [100, 80, 220, 120]]
    boxcull.write(found, "out.json")
    assert loaded("out.json") == rows
    with pytest.raises(InputError, match="'angle' looks like part of the shape"):
        boxcull.read(put("in.json", [row | {"angle": 30}]))


@pytest.mark.parametrize(
    "last",
    [
        {"n": 1.5},
        {"n": 2**60 + 1},
        {"n": True},
        {"n": None},
        {"n": "1"},
        {"m": 1},
        {"s": 5},
        {"s": "},"},
    ],
)
def test_the_fast_path_for_json_changes_nothing(put, last):
    row = {"image_id": 1, "bbox": [1, 2, 3.5, 4], "score": 0.1, "n": 1, "s": "é"}
    other = {key: value for key, value in (row | last).items() if key != "n" or "m" not in last}
    boxcull.write(boxcull.read(put("in.json", [row, row, other])), "out.json")
    assert [repr(entry.get("n")) for entry in loaded("out.json")[2:]] == [repr(other.get("n"))]
    assert loaded("out.json") == [row, row, other]
