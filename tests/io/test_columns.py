"""Which columns name the image, which make the shape, and which mark rows."""

import json
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import boxcull
from boxcull import Detections, InputError


def equal_boxes(headings, *rows):
    return f"{headings},x1,y1,x2,y2,score\n" + "".join(f"{row},0,0,9,9,0.5\n" for row in rows)


@pytest.mark.parametrize(
    ("headings", "rows", "image_ids"),
    [
        *((name, "a b", ["a", "b"]) for name in ("img_file", "fname", "image_url", "video")),
        *((name, "1 2", [1, 2]) for name in ("page", "Camera ID", "frameNumber", "scene_token")),
        ("video,frame", "a,1 b,1", ["a|1", "b|1"]),
        ("frame,cam", "1,a 1,b", ["a|1", "b|1"]),
        ("document,page", "a|1,2 a,1|2", ["a||1|2", "a|1||2"]),
        ("image_id,camera", "1,a 1,b", ["a|1", "b|1"]),
        ("image_id,camera", "1,a 2,b", [1, 2]),
        ("filename,path", "a,x/a a,y/a", ["x/a", "y/a"]),
        ("file,frame", "v,1 v,2", ["v|1", "v|2"]),
    ],
)
def test_rows_of_other_images_stay(put, run, headings, rows, image_ids):
    path = put("d.csv", text := equal_boxes(headings, *rows.split()))
    assert boxcull.read(path).image_ids.tolist() == image_ids
    run("nms d.csv -o d.csv")
    assert sorted(path.read_text().splitlines()) == sorted(text.splitlines())
    for other in "d.json", "d.parquet":
        run(f"nms d.csv -o {other}")
        assert sorted(boxcull.read(other).image_ids.tolist()) == sorted(image_ids)


@pytest.mark.parametrize(
    ("headings", "rows"),
    [
        ("source_file", "a b"),
        ("rgb", "a.png b.png"),
        ("color_image", "a.png b.png"),
        ("timestamp", "1.5 2.5"),
        ("quadrat", "n n s s"),
        ("folder,filename", "x,a y,a"),
        ("source,frame", "a,1 b,1"),
        ("image_id,path", "1,a 1,b"),
        *((name, "a b") for name in ("input", "SOPInstanceUID", "wsi_name", "frame_count")),
        ("quadrat", "q1 q2 q1"),
        ("quadrat_id", "7 3 7"),
        ("dive,frame", "a,1 a,1 b,1 b,1"),
        ("timestamp,file", "0.1,v.mp4 0.2,v.mp4"),
    ],
)
def test_a_column_that_may_be_the_image_is_refused_with_options_that_work(put, run, headings, rows):
    path = put("d.csv", text := equal_boxes(headings, *rows.split()))
    assert repr(headings.split(",")[0]) in run("nms d.csv -o d.csv", status=1).stderr
    assert path.read_text() == text
    with pytest.raises(InputError) as caught:
        boxcull.read(path)
    choices = (boxcull.read(path, **dict([option])).image_ids for option in caught.value.options)
    assert {1 if ids is None else len(set(ids)) for ids in choices} == {1, 2}


@pytest.mark.parametrize(
    "name",
    [
        *("id", "tile", "model", "note", "track_id", "crop_path", "image_width", "x", "colour"),
        *("inference_time", "image_quality", "reviewer", "uuid"),
    ],
)
def test_ordinary_columns_pass(put, name):
    assert boxcull.read(put("d.csv", equal_boxes(name, "a", "b", "c"))).image_ids is None


@pytest.mark.parametrize("name", ["a", "obb_angle", "rot_deg", "tilt", "z_start", "qw"])
def test_a_leftover_part_of_a_shape_is_refused(put, name):
    with pytest.raises(InputError, match=f"'{name}' looks like part of the shape"):
        boxcull.read(put("d.csv", f"cx,cy,w,h,{name}\n5,5,9,2,30\n"))


@pytest.mark.parametrize("name", ["sun_angle", "camera_tilt", "z_index", "z_score"])
def test_the_angle_of_a_view_is_no_part_of_a_shape(put, name):
    assert boxcull.read(put("d.csv", f"cx,cy,w,h,{name}\n5,5,9,2,30\n")).box_format == "cxcywh"


@pytest.mark.parametrize("field", [{"yaw": 1.5}, {"rbox": [4, 4, 9, 1, 1]}, {"bbox_mode": 0}])
def test_a_json_field_that_changes_the_box_is_refused(put, field):
    with pytest.raises(InputError, match=next(iter(field))):
        boxcull.read(put("d.json", [{"bbox": [1, 1, 9, 9], **field}]))


@pytest.mark.parametrize(
    "rows",
    [
        [{"image_id": 1, "video_id": v, "bbox": [0, 0, 9, 9], "score": 0.5} for v in (1, 2)],
        [{"name": "cat", "confidence": 0.5, "box": {"x1": 0, "y1": 0, "x2": 9, "y2": 9}}],
    ],
)
def test_json_rows_keep_their_own_fields(put, run, rows):
    path = put("d.json", rows)
    run("nms d.json -o d.json")
    assert json.loads(path.read_text()) == rows


@pytest.mark.parametrize("rows", [["1,right"], ["1,left", "1,right"]])
def test_files_of_other_cameras_are_not_fused_unasked(put, run, rows):
    put("a.csv", equal_boxes("image,camera", "1,left"))
    put("b.csv", equal_boxes("image,camera", *rows))
    assert "--image-column camera,image" in run("fuse a.csv b.csv", status=1).stderr
    assert "2 of" in run("fuse a.csv b.csv --image-column camera,image").stderr


@pytest.mark.parametrize("row", ["b,cat,-1,-1, -1.0,-1.0E+00,", "b,,0,0.0,0.0e+00,0,0"])
def test_other_ways_to_list_an_empty_image(put, row):
    found = boxcull.read(put("d.csv", f"image,class,x1,y1,x2,y2,score\na,cat,0,0,9,9,0.5\n{row}\n"))
    assert (len(found), list(found.images)) == (1, ["a", "b"])


@pytest.mark.parametrize("field", ["is_ignored", "ignore_flag", "attributes"])
def test_other_ways_to_mark_an_object(put, field):
    flags = [{"difficult": flag} if field == "attributes" else flag for flag in (False, True)]
    truth = boxcull.read(put("t.json", [{"bbox": [0, 0, 9, 9], field: flag} for flag in flags]))
    assert truth.ignore.tolist() == [False, True]


@pytest.mark.parametrize("name", ["id", "person_id", "player"])
@pytest.mark.parametrize("rows", ["1,7 1,8 2,7 2,8", "1,7 2,7 1,8 2,8"])
def test_a_tracks_number_passes_beside_its_frame(put, name, rows):
    found = boxcull.read(put("d.csv", equal_boxes(f"frame,{name}", *rows.split())))
    assert set(found.image_ids.tolist()) == {1, 2}


def test_intervals_of_other_videos_stay(put, run):
    put("d.csv", "video_id,start,end,score\na,0,5,0.9\nb,0,5,0.8\nb,0,5,0.7\n")
    assert run("nms d.csv").stdout.count("\n") == 3


def test_an_index_that_pandas_stored_as_a_range_is_a_column(tmp_path):
    frame = pd.DataFrame({"x1": [0] * 3, "y1": 0, "x2": 9, "y2": 9, "score": 0.5})
    frame.set_index(pd.RangeIndex(2, 8, 2, name="frame")).to_parquet(tmp_path / "a.parquet")
    assert boxcull.read(tmp_path / "a.parquet").image_ids.tolist() == [2, 4, 6]


@pytest.mark.parametrize("options", [{}, {"box_format": "xyxy"}, {"box_columns": "box"}])
def test_keys_beat_positions(put, options):
    box = {"x1": 0, "x2": 10, "y1": 100, "y2": 110}
    pl.DataFrame({"box": [box]}).write_parquet("a.parquet")
    for path in "a.parquet", put("a.csv", f'box\n"{box}"'):
        assert boxcull.read(path, **options).boxes.tolist() == [[0, 100, 10, 110]]
    with pytest.raises(InputError, match="do not name a box in 'xywh'"):
        boxcull.read("a.parquet", box_format="xywh")


def test_merging_keeps_the_keys(put, run):
    boxes = [{"x2": 10, "x1": x, "y1": 100, "y2": 110} for x in (0, 2)]
    pl.DataFrame({"box": boxes, "score": 0.5}).write_parquet("a.parquet")
    run("merge a.parquet -o a.csv")
    assert boxcull.read("a.csv").boxes.tolist() == [[1, 100, 10, 110]]


@pytest.mark.parametrize(
    ("text", "box_format", "shape"),
    [
        ("x0,y0,z0,x1,y1,z1\n1,2,3,4,5,6", "xyzxyz", [1, 2, 3, 4, 5, 6]),
        ("cx,cy,cz,l,w,h,yaw\n1,2,3,4,5,6,1", "rotated_3d", [1, 2, 3, 4, 5, 6, 1]),
        ("x0,y0,x1,y1,x2,y2,x3,y3\n0,0,4,0,4,2,0,2", "quad", [0, 0, 4, 0, 4, 2, 0, 2]),
        ("x,y,radius\n1,2,3", "circle", [1, 2, 3]),
        ("xtl,ytl,xbr,ybr,rotation\n0,0,4,2,0.0", "xyxy", [0, 0, 4, 2]),
        ("x1,y1,x2,y2,orientation\n0,0,4,2,portrait", "xyxy", [0, 0, 4, 2]),
    ],
)
def test_the_whole_shape_is_read(put, text, box_format, shape):
    found = boxcull.read(put("a.csv", text))
    assert (found.box_format, found.boxes.tolist()) == (box_format, [shape])


@pytest.mark.parametrize(
    "text",
    [
        "xtl,ytl,xbr,ybr,rotation\n0,0,4,2,0\n0,0,4,2,30",
        "cx,cy,w,h,yaw\n1,2,3,4,1",
        "x,y,z,dx,dy,dz,heading\n1,2,3,4,5,6,1",
        "cx,cy,cz,w,h,d\n1,2,3,4,5,6",
        "xmin,ymin,xmax,ymax,zmin\n1,2,3,4,5",
        "x1,y1,x2,y2,x3,y3\n0,0,4,0,4,2",
        "x1,y1,x2,y2,x3,y3,x4,y4,x5,y5\n0,0,4,0,4,2,2,3,0,2",
    ],
)
@pytest.mark.parametrize("box_format", [None, "xyxy", "cxcywh"])
def test_part_of_a_shape_never_makes_a_plain_box(put, text, box_format):
    with pytest.raises(InputError):
        boxcull.read(put("a.csv", text), box_format=box_format)


def test_a_yaw_in_degrees_is_not_taken_for_radians(put):
    with pytest.raises(InputError, match="radians"):
        boxcull.read(put("a.csv", "cx,cy,cz,l,w,h,yaw\n1,2,3,4,5,6,90"))


def test_corners_and_a_rotation_turn_about_the_centre(put, run):
    put("a.csv", "xtl,ytl,xbr,ybr,rotation,score\n0,4,10,6,90,0.9\n4,0,6,10,0,0.8\n")
    assert boxcull.read("a.csv", box_format="rotated_deg").boxes[0].tolist() == [5, 5, 10, 2, 90]
    assert run("nms a.csv --box-format rotated_deg").stdout.splitlines()[1:] == ["0,4,10,6,90,0.9"]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize(
    ("box_format", "shapes"),
    [
        ("circle", [[1, 2, 3]]),
        ("rotated_3d", [[1, 2, 3, 4, 5, 6, 0.5]]),
        ("yxyx", [[1, 2, 3, 4]]),
        ("polygon", [[[0, 0], [4, 0], [2, 1], [0, 4]], [[0, 0], [1, 0], [1, 1]]]),
    ],
)
def test_every_shape_reads_back(tmp_path, suffix, box_format, shapes):
    boxcull.write(given := Detections(shapes, box_format=box_format), tmp_path / f"a{suffix}")
    found = boxcull.read(tmp_path / f"a{suffix}")
    if box_format == "yxyx":
        assert boxcull.convert(found.boxes, found.box_format, "yxyx").tolist() == shapes
    elif box_format == "polygon":
        assert found.boxes.to_shapely().tolist() == given.boxes.to_shapely().tolist()
    else:
        assert (found.box_format, found.boxes.tolist()) == (box_format, shapes)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('wkt\n"POLYGON ((0 0, 4 0, 0 3, 0 0))"', {}),
        ('points\n"0,0;4,0;0,3"', {}),
        ('polygon\n"[(0, 0), (4, 0), (0, 3)]"', {}),
        ("a,b,c,d,e,f\n0,0,4,0,0,3", {"box_columns": "a,b,c,d,e,f", "box_format": "polygon"}),
    ],
)
def test_polygons_as_tools_write_them(put, text, options):
    assert boxcull.read(put("a.csv", text), **options).boxes.to_shapely()[0].area == 6


@pytest.mark.parametrize(
    "row", ["b,,,,,", "b,0,0,0,0,tree", "b,NaN,NaN,NaN,NaN,", "b,0.0,0.0,0.0,0.0,"]
)
def test_a_blank_or_zero_box_marks_an_empty_image(put, row):
    truth = boxcull.read(put("a.csv", f"image,x1,y1,x2,y2,label\n{row}\na,0,0,9,9,tree\n"))
    for path in "a.csv", "b.csv", "b.parquet", "b.json":
        if path != "a.csv":
            boxcull.write(truth, path)
        again = boxcull.read(path)
        assert (again.image_ids.tolist(), sorted(again.images)) == (["a"], ["a", "b"])


def test_suppression_keeps_the_rows_of_empty_images(put, run):
    put("a.csv", text := "image,x1,y1,x2,y2,score\na,0,0,9,9,0.50\nb,,,,,\n")
    assert run("nms a.csv").stdout == text
    with pytest.raises(InputError, match="row 4 has no x1"):
        boxcull.read(put("a.csv", text + "c,,0,9,9,1\n"))


def test_open_images(put):
    headings = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsGroupOf\n"
    rows = "a,xclick,/m/01,1,0.1,0.5,0.2,0.6,0,1\na,activemil,/m/01,1,0.1,0.5,0.2,0.6,-1,-1\n"
    truth = boxcull.read(put("a.csv", headings + rows))
    assert (truth.boxes[0].tolist(), truth.iscrowd.tolist()) == (
        [0.1, 0.2, 0.5, 0.6],
        [True, False],
    )
    assert boxcull.read(put("a.csv", headings + rows.replace("01,1,", "01,,"))).scores is None


@pytest.mark.parametrize("path", ["a.csv", "a.parquet", "a.json"])
def test_markers_read_back(put, path):
    flags = dict(zip(["iscrowd", "ignore", "dont_care"], np.eye(4, dtype=bool), strict=False))
    boxcull.write(boxcull.Truth([[0, 0, 9, 9]] * 4, None, [1] * 4, [1] * 4, **flags), path)
    truth = boxcull.read(path)
    assert all((getattr(truth, name) == some).all() for name, some in flags.items())


def test_an_id_that_starts_with_a_dash_is_not_guarded(put, run):
    put("a.csv", text := equal_boxes("video_id", "-5KQ66BBWC4"))
    assert run("nms a.csv").stdout == text


def test_image_ids_may_mix_numbers_and_text(put, run):
    rows = [{"image_id": key, "bbox": [0, 0, 9, 9], "score": 0.5} for key in (17, "yard")]
    assert boxcull.read(put("a.json", rows)).image_ids.tolist() == [17, "yard"]
    run("nms a.json -o a.parquet")
    run("nms a.parquet -o b.json")
    assert json.loads(Path("b.json").read_text()) == rows


@pytest.mark.parametrize(
    ("path", "options"),
    [("a.json", "--skip-rows 1"), ("a.parquet", "--decimal ,"), ("a.csv", "--split val")],
)
def test_an_option_that_a_format_cannot_honour_is_refused(put, run, path, options):
    boxcull.write(Detections([[0, 0, 9, 9]], [0.5]), path)
    assert f"{options.split()[0]} does not apply" in run(f"nms {path} {options}", status=1).stderr


def distinct_ids(heading, ids, shift):
    rows = (f"{key},{shift * at},0,{shift * at + 10},10,0.{9 - at}\n" for at, key in enumerate(ids))
    return f"{heading},x1,y1,x2,y2,score\n{''.join(rows)}"


@pytest.mark.parametrize(
    ("heading", "ids"),
    [
        *(("quadrat", ids) for ids in ("ab", "aab", "15", ["q1", "q2"])),
        ("quadrat_id", "73"),
        ("item_id", ["A1", "A2", "A2"]),
        ("dive,frame", ["a,1", "b,1"]),
    ],
)
def test_distinct_values_are_refused_where_they_would_change_the_answer(put, run, heading, ids):
    hint = f"--image-column {heading}"
    path = put("d.csv", text := distinct_ids(heading, ids, shift=1))
    for command in "nms", "soft-nms", "merge", "explain":
        assert hint in run(f"{command} d.csv", status=1).stderr
    with pytest.raises(InputError, match="may tell images apart") as caught:
        boxcull.read(path)
    kept = (boxcull.read(path, **dict([option])).nms() for option in caught.value.options)
    assert list(map(len, kept)) == [2, 1]
    assert run("nms d.csv --iou-threshold 0.9").stdout == text

    put("d.csv", text := distinct_ids(heading, ids, shift=20))
    assert (len(boxcull.read(path)), run("nms d.csv").stdout) == (len(ids), text)
    assert hint in run("nms d.csv --max-detections 1", status=1).stderr


@pytest.mark.parametrize(
    ("heading", "ids"),
    [
        ("tree_id", "213"),
        ("cell", "ab"),
        ("", "58"),
        ("depth", [1.5, 2.5]),
        ("age", "52"),
        ("seen", ["a b", "c"]),
        ("n", "012"),
        ("event_id", [uuid.UUID(int=7**45), uuid.UUID(int=5**55)]),
        ("frame,detected_at", ["1,2027-01-04T10:00:00", "1,2027-01-04T10:00:01"]),
    ],
)
def test_the_ids_and_measures_of_rows_pass(put, run, heading, ids):
    path = put("d.csv", distinct_ids(heading, ids, shift=1))
    assert len(boxcull.read(path).nms()) == run("nms d.csv").stdout.count("\n") - 1 == 1


@pytest.mark.parametrize("extension", ["jpg", "heic", "avif", "jfif"])
def test_cells_that_are_images_files_are_refused(put, extension):
    names = [f"{name}.{extension}" for name in ("cat", "dog", "cat", "dog")]
    with pytest.raises(InputError, match="may tell images apart"):
        boxcull.read(put("d.csv", distinct_ids("original", names, shift=1)))


def test_distinct_values_are_refused_where_two_files_share_their_heading(put, run):
    put("a.csv", distinct_ids("quadrat", "ab", shift=20))
    put("b.csv", distinct_ids("quadrat", "ba", shift=20))
    assert "--image-column quadrat" in run("fuse a.csv b.csv", status=1).stderr
    assert "4 of 4" in run("fuse a.csv b.csv --image-column quadrat").stderr
    assert "2 of 4" in run("fuse a.csv a.csv").stderr
    assert "--truth-image-column" in run("evaluate a.csv b.csv", status=1).stderr
    for name, true in ("quadrat", 0), ("", 2):
        options = f"--image-column '{name}' --truth-image-column '{name}'"
        assert f"{true} true" in run(f"evaluate a.csv b.csv {options}").stdout


@pytest.mark.parametrize("cell", ["-", "[-]", "n/a", "---"])
def test_a_row_of_units_is_no_empty_image(put, cell):
    with pytest.raises(InputError, match="row 2 has"):
        boxcull.read(put("d.csv", f"image,x1,y1,x2,y2\n{','.join([cell] * 5)}\n7,0,0,9,9\n"))


def test_mixed_image_ids_are_compared_as_any_others(put, run):
    def rows(*ids):
        return [{"image_id": key, "bbox": [0, 0, 9, 9], "score": 0.5} for key in ids]

    put("a.json", rows(17, "caf\xe9", "cafe\u0301"))
    assert "2 of 3" in run("nms a.json").stderr
    put("a.json", rows(17, "17"))
    assert "holds both 17 and '17'" in run("nms a.json", status=1).stderr


def test_a_warning_points_at_the_users_line(put):
    with pytest.warns(UserWarning, match="normalized") as caught:
        boxcull.write(Detections([[0, 0, 0.5, 0.5]], [0.5]), put("a.json", ""))
    assert caught[0].filename == __file__


def test_a_time_into_a_video_may_name_its_frame(put, run):
    times = pd.to_timedelta([0.04, 0.08, 0.08], "s")
    table = pd.DataFrame({"frame": times, "x1": 0, "y1": 0, "x2": 9, "y2": 9, "score": 0.5})
    table.to_parquet("a.parquet")
    run("nms a.parquet -o b.parquet")
    assert pd.read_parquet("b.parquet").frame.tolist() == times[:2].tolist()
