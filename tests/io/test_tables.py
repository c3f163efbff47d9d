"""CSV, TSV and Parquet, as people save and type them."""

import csv
import datetime
import decimal

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import boxcull
from boxcull import Detections
from boxcull._io import limits

CLEAN = "image_id,x1,y1,x2,y2,score,label\n7,1,2,1003.5,4,0.9,café\n8,5,6,7,8,0.25,big dog\n"
ROWS = CLEAN.partition("\n")[2]


@pytest.fixture
def read(tmp_path):
    def read(text, name="in.csv", saved_as="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(saved_as))
        return boxcull.read(tmp_path / name, **options)

    return read


def fields(found):
    return [
        values.tolist() for values in (found.boxes, found.scores, found.labels, found.image_ids)
    ]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        (CLEAN.rstrip(), {}),
        ("\n,,,,,,\n" + CLEAN.replace("\n", "\n\n") + ",,,,,,\n  \n", {}),
        (CLEAN.replace(",", ";").replace(".", ","), {}),
        (CLEAN.replace(",", ";").replace("1003", "1,003"), {}),
        (CLEAN.replace(",", ";").replace(".", ",").replace("1003", "1.003"), {}),
        (CLEAN.replace(",", ";").replace(".", ",").replace("1003", "1\xa0003"), {}),
        (CLEAN.replace(",", "\t"), {"name": "IN.TSV"}),
        (CLEAN.replace(",", " , "), {}),
        (CLEAN.replace(",big dog", ', "big dog"'), {}),
        (CLEAN.replace("\n", ",\n"), {}),
        (CLEAN.replace("dog\n", "dog,,\n"), {}),
        (CLEAN.replace("\n7,", "\n7.0,").replace("\n8,", "\n8.000000e+00,"), {}),
        ("Image,XMin,YMin,XMax,YMax,Conf,Class\n" + ROWS, {}),
        ("# filename,x_min,y_min,x_max,y_max,confidence,name\n" + ROWS, {}),
        ("frame,bbox.x0,bbox.y0,bbox.x1,bbox.y1,prob,category_id\n" + ROWS, {}),
        (CLEAN, {"saved_as": "cp1252", "encoding": "cp1252"}),
        (CLEAN, {"saved_as": "utf-16", "encoding": "utf-16"}),
        ('Run "4\n\n' + CLEAN, {"skip_rows": 2}),
        (ROWS, {"header": "image,x1,y1,x2,y2,score,label"}),
        (
            "p,a,b,c,d,q,r\n" + ROWS,
            {
                "box_columns": list("abcd"),
                "box_format": "xyxy",
                "image_column": "p",
                "score_column": "Q",
                "label_column": "r",
            },
        ),
    ],
)
def test_every_ordinary_form_gives_the_clean_result(read, text, options):
    found = read(text, **options)
    assert found.box_format == "xyxy"
    boxes = [[1, 2, 1003.5, 4], [5, 6, 7, 8]]
    assert fields(found) == [boxes, [0.9, 0.25], ["café", "big dog"], [7, 8]]


@pytest.mark.parametrize(
    ("text", "options", "box_format"),
    [
        ("x,y,w,h\n1,2,3,4", {"box_format": "cxcywh"}, "cxcywh"),
        ("left,top,width,height\n1,2,3,4", {}, "xywh"),
        ("x_center,y_center,width,height\n1,2,3,4", {}, "cxcywh"),
        ("width,height,ymin,xmin,ymax,xmax\n640,480,2,1,4,3", {}, "xyxy"),
        ("cx,cy,w,h,r\n1,2,3,4,255", {"box_format": "cxcywh"}, "cxcywh"),
        ("box\n\"{'x1': 1, 'y1': 2, 'x2': 3, 'y2': 4}\"", {"box_format": "xyxy"}, "xyxy"),
        ('width,bbox\n9,"[1, 2, 3.0, 4]"', {"box_format": "xywh"}, "xywh"),
    ],
)
def test_headings_settle_the_format(read, text, options, box_format):
    found = read(text, **options)
    assert (found.box_format, found.boxes.tolist()) == (box_format, [[1, 2, 3, 4]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y,w,h,score\n1,2,3,4,1", "corner or the centre; pass box_format='xywh'"),
        ("cx,cy,w,h,angle\n1,2,3,4,1", "unit and direction"),
        ("cx,cy,w,h,angle_degrees\n1,2,3,4,1", "unit and direction"),
        ("xmin,ymin,width,height,angle\n1,2,3,4,1", "unit and direction"),
        ("x1;y1;x2;y2\n0;0;1.200;1.100", "row 2 has '1.200'.*decimal=','"),
        ('x1,y1,x2,y2,"a\nb"\n1,2,3,4,5', "line break"),
        ("Results\n\n" + CLEAN, "row 3 looks like it; pass skip_rows=2"),
        (ROWS, "no header row.*header="),
        ("a,b\n1,2", "no columns hold a box among 'a', 'b'"),
        ("x1,y1,x2,y2,score,conf\n1,2,3,4,1,0", "score_column='score' or score_column='conf'"),
        ("x1,y1,x2,y2,class,name\n1,2,3,4,0,a\n1,2,3,4,0,b", "label_column="),
        ("x1,y1,x2,y2,x2\n1,2,3,4,5", "name one side"),
        ("x1;y1;x2;y2\n1;2;1,003;4", "row 2 has '1,003'.*decimal=','"),
        ("x1;y1;x2;y2\n1,5;2;3;4\n1.5;2;3;4", "row 2 has '1,5', but row 3 has '1.5'"),
        (CLEAN + "\n9,5,6,2,8,0.1,a", r"row 5 has x2 < x1"),
        (CLEAN + "9,5,6,n/a,8,0.1,a", "row 4 has 'n/a' for x2, not a number"),
        (CLEAN + "9,5,6,7,8,NaN,a", "row 4 has a score that is not finite"),
        (CLEAN + "9,5,6,7,8", "row 4 has no score"),
        (CLEAN + "9,5,6,7,8,1, ", "row 4 has no label"),
        (CLEAN + "9,5,6,7,8,0,5,a", "row 4 .* 8 cells under 7 headings"),
        (CLEAN + '9,5,6,7,8,1,"a\n', "row 4 .* never closed"),
        ("", "it is empty"),
        ("x" * limits.LONGEST_LINE, "line longer than"),
        ("x1,y1,x2,y2" + "," * limits.MOST_COLUMNS, "the limit is 2,000"),
    ],
    ids=lambda value: value[:30],
)
def test_doubts_and_faults_name_the_file_and_the_cause(read, text, message):
    with pytest.raises(ValueError, match=rf"in\.csv: .*{message}"):
        read(text)


def test_another_encoding_is_not_guessed(read):
    with pytest.raises(ValueError, match="encoding='cp1252'"):
        read(CLEAN, saved_as="cp1252")


def test_a_file_past_the_limit_is_refused(read, monkeypatch, tmp_path):
    boxcull.write(Detections(np.zeros((10_000, 4))), tmp_path / "small.parquet")
    monkeypatch.setattr(limits, "memory_limit", lambda: 500_000)
    with pytest.raises(ValueError, match="the limit is"):
        read(CLEAN + ROWS * 2000)
    with pytest.raises(ValueError, match="1/3 of this machine's memory"):
        boxcull.read(tmp_path / "small.parquet")


def test_only_plain_numbers_become_numbers(read):
    found = read(
        'image,x1,y1,x2,y2,n,code,v,size\n007,1,2,3,4,5,007,1.10,5" nail\n7,1,2,3,4,,1,2.5,'
    )
    assert found.image_ids.tolist() == ["007", "7"]
    assert {name: values.tolist() for name, values in found.columns.items()} == {
        "n": [5, None],
        "code": ["007", "1"],
        "v": ["1.10", "2.5"],
        "size": ['5" nail', None],
    }


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
@pytest.mark.parametrize(
    "box_format", ["xyxy", "xywh", "cxcywh", "rotated_deg", "rotated_rad", "cxcywhr", "quad"]
)
def test_what_is_written_reads_back_without_options(tmp_path, suffix, box_format):
    rng = np.random.default_rng(0)
    boxes = boxcull.convert(rng.random((9, 4)), "xywh", box_format)
    given = Detections(
        boxes,
        torch.tensor(rng.random(9)),
        list("abcabcabé"),
        rng.integers(-(2**62), 2**62, 9),
        box_format=box_format,
        columns={"name": list("qrstuvwxy")},
    )
    boxcull.write(given, tmp_path / f"out{suffix}")
    found = boxcull.read(tmp_path / f"out{suffix}")
    assert (found.box_format, fields(found)) == (box_format, fields(given))
    assert found.columns["name"].tolist() == list("qrstuvwxy")
    boxcull.write(given[:0], tmp_path / f"out{suffix}")
    assert fields(boxcull.read(tmp_path / f"out{suffix}")) == [[]] * 4


def test_inclusive_boxes_keep_their_meaning(tmp_path):
    boxcull.write(Detections([[0, 0, 9, 9]], box_format="xyxy_inclusive"), tmp_path / "out.csv")
    found = boxcull.read(tmp_path / "out.csv")
    assert boxcull.convert(found.boxes, found.box_format, "xywh").tolist() == [[0, 0, 10, 10]]


@given(st.lists(st.text("=+-@'\" \t\r\n,1a", min_size=1), min_size=1))
def test_text_never_runs_as_a_formula_and_reads_back(tmp_path, notes):
    notes = [*notes, "=1+1"]
    given = Detections([[-1, -1, 0, 0]] * len(notes), columns={"=note": notes})
    boxcull.write(given, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        rows = list(csv.reader(file))
    assert (rows[0][-1], rows[1][0], rows[-1][-1]) == ("'=note", "-1.0", "'=1+1")
    for *_, cell in rows:
        is_harmless = set(cell[1:].strip()) <= set("1,") or set(cell) <= set("-1a")
        assert len(cell) == 1 or cell[0] not in "=+-@\t\r" or is_harmless
    assert boxcull.read(tmp_path / "out.csv").columns["=note"].tolist() == notes


def test_parquet_keeps_float32_and_names_a_bad_row(tmp_path):
    path = tmp_path / "a[1].parquet"
    frame = pl.DataFrame(
        {"bbox": [[0, 0, 1, 1], [0, 0, 2, 2]], "conf": [0.5, 0.25], "cls": [1.0, 2.5]}
    )
    frame = frame.cast({"bbox": pl.List(pl.Float32), "conf": pl.Float32})
    frame.write_parquet(path)
    with pytest.raises(ValueError, match=r"row 2 has 2\.5 for cls, not an integer"):
        boxcull.read(path, box_format="xyxy")
    found = boxcull.read(path, box_format="xyxy", label_column="")
    assert (found.boxes.dtype, found.scores.dtype, found.labels) == (np.float32, np.float32, None)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match="not a whole Parquet file"):
        boxcull.read(path)


def test_the_images_size_is_never_taken_for_the_boxs(read):
    found = read("width,height,cx,cy,bbox_width,bbox_height\n640,480,1,2,3,4")
    assert found.boxes.tolist() == [[1, 2, 3, 4]]
    with pytest.raises(ValueError, match="do not name a box in 'xywh'"):
        read("width,height,xmin,ymin,xmax,ymax\n640,480,1,2,3,4", box_format="xywh")


def test_numbers_as_pandas_and_excel_write_them(read):
    found = read(",x1,y1,x2,y2,p,IsCrowd,area\n0,1,2,3,4,1e-05,True,north\n1,1,2,3,4,12,,south")
    assert (found.columns[""].tolist(), found.columns["p"].tolist()) == ([0, 1], [1e-5, 12])
    assert (found.iscrowd.tolist(), np.isnan(found.area).all()) == ([True, False], True)
    assert read("x1;y1;x2;y2;p\n1;2;3;4;1,5").columns["p"].tolist() == [1.5]


@pytest.mark.parametrize(
    "cell", ["0.123456789012345678", "9.999999999999999", "1\u0662.5", "1e+999", "+1", "1e5"]
)
def test_text_that_a_float_would_alter_stays_text(read, cell):
    assert read(f"x1,y1,x2,y2,p\n1,2,3,4,{cell}").columns["p"].tolist() == [cell]


def test_every_float_that_python_prints_is_read_as_one(read):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=2000) * 10.0 ** rng.integers(-20, 14, 2000)).tolist()
    found = read("x1,y1,x2,y2,p\n" + "".join(f"1,2,3,4,{value}\n" for value in values))
    assert found.columns["p"].tolist() == values


def test_ids_that_may_be_thousands_stay_apart(read):
    found = read("image;x1;y1;x2;y2\n1;0;0;1;0,5\n1.000;0;0;1;1")
    assert found.image_ids.tolist() == ["1", "1.000"]


@pytest.mark.parametrize("others", ["cx cy", "xmin ymin xmax ymax", "w", "x1 y1 x2 y2", "x2 y2"])
@pytest.mark.parametrize("box_format", ["xywh", "xyxy", "cxcywh"])
def test_no_other_column_takes_the_place_of_a_side(tmp_path, others, box_format):
    columns = {name: [0.5] for name in others.split()}
    given = Detections([[1, 2, 3, 4]], [0.9], box_format=box_format, columns=columns)
    boxcull.write(given, tmp_path / "a.csv")
    found = boxcull.read(tmp_path / "a.csv")
    assert (found.box_format, found.boxes.tolist()) == (box_format, [[1, 2, 3, 4]])
    assert {name: values.tolist() for name, values in found.columns.items()} == columns


def test_nanoseconds_and_long_integers_survive(tmp_path):
    table = pl.DataFrame({"x1": 0, "y1": 0, "x2": 1, "y2": 1, "score": [0.5, 0.5]}).with_columns(
        seen=pl.Series([1_700_000_000_123_456_789, None]).cast(pl.Datetime("ns")),
        key=pl.Series([2**100, 1], dtype=pl.Int128),
    )
    table.write_parquet(tmp_path / "a.parquet")
    boxcull.write(boxcull.read(tmp_path / "a.parquet"), tmp_path / "b.json")
    columns = boxcull.read(tmp_path / "b.json").columns
    assert columns["seen"].tolist() == ["2023-11-14 22:13:20.123456789", None]
    assert columns["key"].tolist() == [2**100, 1]


def test_other_columns_keep_their_types_through_a_record(tmp_path):
    noon = datetime.datetime(2020, 1, 1, 12, tzinfo=datetime.UTC)
    others = {"list": [1, 2], "price": decimal.Decimal("1.10"), "raw": b"\0", "seen": noon}
    pl.DataFrame([{"x1": 0, "y1": 0, "x2": 1, "y2": 1, **others}]).write_parquet(
        tmp_path / "a.parquet"
    )
    boxcull.write(boxcull.read(tmp_path / "a.parquet"), tmp_path / "b.parquet")
    assert pl.read_parquet(tmp_path / "b.parquet").select(others.keys()).to_dicts() == [others]
