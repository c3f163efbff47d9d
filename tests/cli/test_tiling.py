import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import boxcull
from boxcull._cli.app import app

PIECES = "400,100,635,300,0.9", "0,100,488,300,0.8"
WHOLE = [400, 100, 1000, 300]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line, code=0):
    result = CliRunner().invoke(app, f"merge-tiles {line}", catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result.stderr


def table(heading, *cells, pieces=PIECES):
    rows = [f"{cell},{pieces[i % 2]}" for i, cell in enumerate(cells)]
    Path("in.csv").write_text("\n".join([f"{heading},x1,y1,x2,y2,score", *rows]))


@pytest.mark.parametrize(
    ("names", "options", "scenes"),
    [
        (["P1__1__0___0", "P1__1__512___0", "P2__1__0___0", "P2__1__512___0"], "", ["P1", "P2"]),
        (["P1__640__0___0.png", "P1__640__512___0.png"], "", ["P1"]),
        (["a/my_1_0_0_640_640.jpg", "a/my_1_512_0_1152_640.jpg"], "", ["a/my_1"]),
        (["s-0-0-v2", "s-0-512-v2"], "--name-pattern {scene}-{y}-{x}-{*}", ["s"]),
        (["s-0-0.png", "s-0-512.png"], "--name-pattern {scene}-{y}-{x}.png", ["s"]),
    ],
)
def test_origins_from_names(names, options, scenes):
    table("image", *names)
    assert f"{len(scenes)} of {len(names)} boxes remain" in run(f"in.csv -o out.csv {options}")
    found = boxcull.read("out.csv")
    assert (found.image_ids.tolist(), found.boxes.tolist()) == (scenes, [WHOLE] * len(scenes))


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["s_0_0_640_640.png", "s_512_0_1152_640.png"], ""),
        (["s__1__0___0", "s__1__512___0"], ""),
        (["s__1__0___0", "s__1__512___0"], "--tile-size 640"),
    ],
)
def test_an_image_named_as_the_scene_is_the_full_frame(names, options):
    table("image", *names)
    with Path("in.csv").open("a") as file:
        file.write("\ns.jpg,398,100,1003,300,0.7")
    run(f"in.csv -o out.csv {options}")
    assert boxcull.read("out.csv").boxes.tolist() == [[398, 100, 1003, 300]]


def test_tiles_of_a_resized_scene():
    table("image", "P1__1__0___0", "P1__0.5__0___0", pieces=[PIECES[0], "200,50,500,150,0.8"])
    assert "--tile-size" in run("in.csv", 1)
    run("in.csv -o out.csv --tile-size 640")
    assert boxcull.read("out.csv").boxes.tolist() == [WHOLE]


@pytest.mark.parametrize(
    ("heading", "cells", "options", "count"),
    [
        ("tile_x,tile_y", ["0,0", "512,0"], "", 1),
        ("image,tile_x,tile_y", ["0,0,0", "0,512,0", "1,0,0", "1,512,0"], "--tile-size 640,640", 2),
        ("image,tile_x,tile_y", ["s_0_0,0,0", "s_512_0,512,0"], "", 1),
        ("image,tile_x,tile_y", ["a,0,0", "b,512,0"], "--image-column ''", 1),
    ],
)
def test_origins_from_columns(heading, cells, options, count):
    table(heading, *cells)
    run(f"in.csv -o out.csv --origin-columns tile_x,tile_y {options}")
    assert boxcull.read("out.csv").boxes.tolist() == [WHOLE] * count


def test_a_column_that_may_name_scenes_is_refused_where_it_would_change_the_answer():
    pieces = ["540,100,600,160,.9", "300,300,350,350,.6", "28,100,88,160,.8"]
    rows = map(",".join, zip(["A17,0,0", "A17,512,0", "B02,512,0"], pieces, strict=True))
    Path("in.csv").write_text("\n".join(["shelf,tx,ty,x1,y1,x2,y2,score", *rows]))
    line = "in.csv -o out.csv --origin-columns tx,ty --tile-size 640"
    assert "--image-column shelf" in run(line, code=1)
    assert "3 of 3" in run(f"{line} --image-column shelf")
    assert "2 of 3" in run(f"{line} --image-column ''")


def test_placed_boxes():
    table("a,b,c,d", "0,0,640,640", "512,0,1152,640", pieces=[PIECES[0], "512,100,1000,300,0.8"])
    run("in.csv -o out.csv --origin-columns a,b,c,d --coordinates scene")
    assert boxcull.read("out.csv").boxes.tolist() == [WHOLE]


def test_yolo_text_is_scaled_by_the_tiles_size():
    Path("labels").mkdir()
    Path("labels/s_0_0.txt").write_text("0 0.9 0.25 0.2 0.25 0.9")
    Path("labels/s_512_0.txt").write_text("0 0.1 0.25 0.2 0.25 0.8")
    line = "labels -o out.csv --score-column last --name-pattern {scene}_{x}_{y}"
    assert "--tile-size" in run(line, 1)
    run(f"{line} --tile-size 640")
    found = boxcull.read("out.csv")
    np.testing.assert_allclose(
        boxcull.convert(found.boxes, found.box_format, "cxcywh"), [[576, 160, 128, 160]]
    )


@pytest.mark.parametrize("as_rle", [False, True])
def test_coco_masks_and_keypoints_move(as_rle):
    images, annotations = [], []
    for number, (left, x1, x2) in enumerate([(0, 400, 640), (512, 0, 488)]):
        name = f"s_{left}_0_{left + 640}_640.jpg"
        images.append({"id": number, "file_name": name, "width": 640, "height": 640})
        rings = [[x1, 100, x2, 100, x2, 300, x1, 300]]
        rle = boxcull.Masks.from_polygons([rings], (640, 640)).to_rle()[0]
        annotations.append(
            {
                "id": number + 1,
                "image_id": number,
                "category_id": 1,
                "score": 0.9,
                "bbox": [x1, 100, x2 - x1, 200],
                "segmentation": rle if as_rle else rings,
                "keypoints": [20, 200, number],
            }
        )
    document = {
        "images": images,
        "annotations": annotations,
        "categories": [{"id": 1, "name": "bus"}],
    }
    Path("in.json").write_text(json.dumps(document))
    run("in.json -o out.json")
    found = boxcull.read("out.json")
    assert (found.masks.boxes.tolist(), found.masks.image_hw.tolist()) == ([WHOLE], [[640, 1152]])
    assert found.keypoints.tolist() == [[[532, 200, 1]]]


@pytest.mark.parametrize(
    ("heading", "cells", "options", "message"),
    [
        ("image", ["s_0_0", "s_0_1"], "", "'s_0_0' is not named as DOTA's or SAHI's"),
        ("image", ["s_0_0", "t"], "--name-pattern {scene}_{x}_{y}", "'t' is not named by that"),
        ("image", ["s_0_0", "s_0_1"], "--name-pattern {scene}_{x}", "must have {x} and {y}"),
        ("image", ["s_0_0", "s_0_1"], "--name-pattern {scene}_{y}_{x}", "like rows and columns"),
        ("a,b", ["0,0", "1,0"], "--origin-columns a,b --tile-size 640", "like rows and columns"),
        ("a,b", ["512,0", "0,0"], "--origin-columns a,b --tile-size 300", "row 2 lands at (912"),
        ("a,b", ["0,0", "512,0"], "", "no column names the tiles"),
        ("a,b", ["0,0", "512,0"], "--origin-columns a,z", "two or four of the columns"),
        ("a,b", ["0,0", "512,0"], "--origin-columns a,b --tile-size 0", "must be like 640"),
        ("a,b", ["0,0", "512,0"], "--origin-columns a,b --tile-size 64", "--coordinates scene"),
        ("image,a,b", ["p,0,0", "q,512,0"], "--origin-columns a,b", "--image-column ''"),
    ],
)
def test_mistakes(heading, cells, options, message):
    table(heading, *cells)
    assert message in run(f"in.csv -o out.csv {options}", 1)
    assert not Path("out.csv").exists()
