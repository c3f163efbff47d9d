"""The commands that take files."""

import datetime
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image
from typer.testing import CliRunner

import boxcull
from benchmarks import scenes
from boxcull._cli.app import app

HEADER = "File,XMIN,YMIN,XMAX,YMAX,Conf,Class,code,,code\n"
ROWS = [
    "b,0,0,10,10,0.80,=1+1,007,x,1\n",
    "b,0,0,10,8.00,0.40,=1+1,008,,2\n",
    "b,0,0,10,8.00,0.90,[bold]é,009,-5,3\n",
    "a,0,0,10,8.00,0.25,=1+1,010,,4\n",
]
TABLE = HEADER + "".join(ROWS)


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text(TABLE, "utf-8")


def run(line, status=0):
    result = CliRunner().invoke(app, line, catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def test_kept_rows_come_back_as_they_were_written():
    expected = (HEADER + ROWS[3] + ROWS[2] + ROWS[0]).replace("=1+1", "'=1+1")
    result = run("nms in.csv")
    assert result.stdout == expected
    assert result.stderr.splitlines() == [
        "An apostrophe keeps spreadsheets from running 2 of the cells",
        "3 of 4 boxes remain, within each 'File' and 'Class'",
    ]
    run("nms in.csv -o in.csv")
    assert run("nms in.csv").stdout == expected


def test_a_spreadsheets_dialect_is_kept():
    Path("in.csv").write_bytes(
        "\ufeffx1;y1;x2;y2;score\r\n0;0;8;8;0,9\r\n0;0;8;4,0;0,5\r\n".encode()
    )
    run("soft-nms in.csv -o out.csv --decay linear")
    assert Path("out.csv").read_bytes() == Path("in.csv").read_bytes().replace(b"0,5", b"0,25")
    run("nms in.csv -o out.tsv")
    assert Path("out.tsv").read_text().splitlines()[1] == "0.0\t0.0\t8.0\t8.0\t0.9"


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "json"])
@pytest.mark.parametrize("command", ["nms", "soft-nms", "merge", "fuse"])
def test_commands_give_what_the_library_does(command, suffix):
    boxes, scores, labels = scenes.objects(300, classes=3)
    ids = np.array(["b", "a", "c"])[np.arange(300) % 7 % 3]
    boxes = boxcull.convert(boxes.astype(float), "xyxy", "xywh")
    given = boxcull.Detections(boxes, scores.astype(float), labels, ids, box_format="xywh")
    boxcull.write(given, f"in.{suffix}")
    arrays = {"boxes": boxes, "scores": given.scores, "labels": labels, "image_ids": ids}
    if command == "nms":
        expected = given[boxcull.nms(**arrays, iou_threshold=0.6, box_format="xywh")]
    elif command == "soft-nms":
        keep, final = boxcull.soft_nms(**arrays, box_format="xywh")
        expected = boxcull.Detections(boxes[keep], final, labels[keep], ids[keep])
    elif command == "merge":
        expected = boxcull.merge(given, iou_threshold=0.6)
    else:
        expected = boxcull.fuse([given], iou_threshold=0.6)

    run(f"{command} in.{suffix} -o out.{suffix} --iou-threshold 0.6")
    found = boxcull.read(f"out.{suffix}")
    for field in arrays:
        assert getattr(found, field).tolist() == getattr(expected, field).tolist()


def test_unknown_json_fields_survive():
    box = {"image_id": "007", "category_id": 1, "bbox": [0, 0, 5, 5]}
    results = [
        box | {"score": 0.9, "big": 2**70, "mask": {"runs": [1, None]}, "mixed": 1},
        box | {"score": 0.8, "category_id": 2, "mask": None, "mixed": "1", "\ud7ff": True},
        box | {"score": 0.7, "mixed": 1.5},
    ]
    document = {"info": {"a": []}, "images": [{"id": "007"}, {"id": "9"}], "annotations": results}
    for given, expected in (
        (results, results[:2]),
        (document, document | {"annotations": results[:2]}),
    ):
        Path("in.json").write_text(json.dumps(given))
        run("nms in.json -o out.json")
        assert json.loads(Path("out.json").read_text()) == expected
    run("nms in.json -o out.parquet")
    assert pl.read_parquet("out.parquet")["mask"].to_list() == [{"runs": [1, None]}, None]


def test_parquet_keeps_its_types_and_metadata():
    frame = pl.DataFrame(
        {
            **{
                name: pl.Series([n, n], dtype=pl.Int16)
                for n, name in enumerate(["x1", "y1", "x2", "y2"])
            },
            "score": pl.Series([0.5, 0.75], dtype=pl.Float32),
            "label": pl.Series(["=a", "=a"], dtype=pl.Categorical),
            "seen": [datetime.datetime(2020, 1, day, tzinfo=datetime.UTC) for day in (1, 2)],
            "parts": [[{"a": 1}], None],
        }
    )
    frame.write_parquet("in.parquet", metadata={"model": "v8"})
    run("nms in.parquet -o out.parquet")
    assert pl.read_parquet("out.parquet").schema == frame.schema
    assert pl.read_parquet("out.parquet").equals(frame[1])
    assert pl.read_parquet_metadata("out.parquet")["model"] == "v8"
    assert run("nms in.parquet").stdout.splitlines()[1].startswith("0,1,2,3,0.75,'=a,2020-01-02")


def test_text_stays_text_in_typed_formats():
    run("nms in.csv -o out.json")
    first = json.loads(Path("out.json").read_text())[0]
    expected = {"image_id": "a", "bbox": [0, 0, 10, 8], "category_id": "=1+1", "code": "010"}
    assert expected.items() <= first.items()


def test_a_yolo_folder_keeps_its_lines_and_its_empty_files():
    Path("in").mkdir()
    Path("in/1.txt").write_text("0 0.80 0 0 10 8\n0 0.90 0 0 10 10\n")
    Path("in/2.txt").touch()
    run("nms in -o out --score-column second --box-format xyxy")
    assert [p.read_text() for p in sorted(Path("out").iterdir())] == ["0 0.90 0 0 10 10\n", ""]


def test_fusing_files_of_unlike_formats():
    Path("a.csv").write_text("image,x1,y1,x2,y2,conf,class,note\n1,0,0,10,10,0.5,2,007\n")
    other = {"image_id": 1, "category_id": 2, "bbox": [2, 0, 10, 10], "score": 0.25, "by": "b"}
    Path("b.json").write_text(json.dumps([other, other | {"image_id": 3}]))
    Path("none.json").write_text("[]")
    assert run("fuse a.csv b.json none.json --weights 1,2,1").stdout.splitlines() == [
        "image,x1,y1,x2,y2,conf,class,note,by",
        "1,1.0,0.0,11.0,10.0,0.25,2,007,",
        "3,2.0,0.0,12.0,10.0,0.125,2,,b",
    ]


def test_explain_speaks_of_the_files_rows():
    Path("in.csv").write_text(TABLE.replace("[bold]", "[bold]\x1b[2J"), "utf-8")
    lines = run("explain in.csv --image-id b").stdout.splitlines()
    assert lines[1].startswith("b: =1+1: Row 3, with score 0.4, is suppressed by row 2")
    assert lines[2:] == ["b: [bold]\\x1b[2Jé: Row 4, with score 0.9, is kept."]
    report = json.loads(run("explain in.csv --json --score-threshold 0.3").stdout)
    assert [(box["reason"], box["suppressed_by"], box["overlap"]) for box in report] == [
        ("kept", -1, 0),
        ("suppressed", 0, 0.8),
        ("kept", -1, 0),
        ("low_score", -1, 0),
    ]


@pytest.mark.parametrize(
    ("line", "table", "message"),
    [
        ("nms in.csv", TABLE + "a,9,0,1,1,0.5,b", "in.csv: row 6 has x2 < x1"),
        ("nms in.csv", "x,y,w,h,score\n", "pass --box-format xywh or --box-format cxcywh"),
        ("nms in.csv", "Title\n" + TABLE, "pass --skip-rows 1"),
        ("nms in.csv", "x1,y1,x2,y2,p\n0,0,1,1,1", "pass --score-column NAME"),
        ("nms in.csv --iou-threshold 45", TABLE, "--iou-threshold must lie between 0 and 1"),
        ("nms in.csv --score-column xmin", TABLE, "'XMIN' is named twice"),
        ("nms in.csv --encoding rot13", TABLE, "--encoding"),
        ("nms [red].csv", TABLE, "[red].csv: No such file"),
        ("soft-nms in.csv", TABLE + "a,0,0,1,1,-2,b", "in.csv: row 6 has a score that is negative"),
        ("fuse in.csv in.csv --weights 1", TABLE, "--weights must have one number for each of 2"),
        ("fuse in.csv out.csv", TABLE, "out.csv: its labels are missing, but those of in.csv are"),
    ],
    ids=lambda value: value[:20],
)
def test_a_failure_gives_one_line_and_spares_the_output(line, table, message):
    Path("in.csv").write_text(table, "utf-8")
    Path("out.csv").write_text(before := "x1,y1,x2,y2,score\n0,0,9,9,1\n")
    result = run(f"{line} -o out.csv", status=1)
    (said,) = result.stderr.splitlines()
    assert message in said
    assert (result.stdout, Path("out.csv").read_text()) == ("", before)
    assert sorted(path.name for path in Path().iterdir()) == ["in.csv", "out.csv"]


def test_help_loads_nothing_heavy():
    program = (
        "import sys\nfrom boxcull._cli.app import app\n"
        "app(['--help'], standalone_mode=False)\napp(['nms', '--help'], standalone_mode=False)\n"
        "sys.exit(sorted({'numba', 'numpy', 'polars', 'dask', 'matplotlib'} & {*sys.modules}) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, encoding="utf-8")
    assert (done.returncode, done.stderr) == (0, "")
    assert "boxcull nms candidates.csv -o final.csv" in done.stdout


@pytest.mark.parametrize("command", ["nms", "soft-nms", "merge", "fuse"])
def test_no_rows_in_and_none_out(command):
    Path("in.csv").write_text(HEADER)
    assert run(f"{command} in.csv").stdout == HEADER


def test_image_sizes_change_neither_a_yolo_layout_nor_its_numbers():
    Path("in").mkdir()
    Path("in/a.txt").write_text(text := "0 0.9 0.25 0.25 0.5 0.75\n1 0.8 0.25 0.25 0.5 0.75\n")
    Image.new("L", (8, 4)).save("a.png")
    line = "nms in --score-column second --box-format xyxy --images ."
    run(f"{line} -o out")
    assert Path("out/a.txt").read_text() == text
    run(f"{line} -o out.json --label-column ''")
    assert [box["bbox"] for box in json.loads(Path("out.json").read_text())] == [[2, 1, 2, 2]]


def test_fusing_a_pandas_export_with_yolo_text():
    Path("a.csv").write_text(",image,x1,y1,x2,y2,score,label\n5,1,0,0,0.5,0.5,0.5,0\n")
    Path("b").mkdir()
    Path("b/1.txt").write_text("0 0.25 0.25 0.5 0.5 0.25\n")
    Path("b/x.txt").touch()
    assert run("fuse a.csv b --score-column last").stdout.splitlines() == [
        ",image,x1,y1,x2,y2,score,label",
        "5,1,0.0,0.0,0.5,0.5,0.375,0",
    ]


def test_inputs_that_could_never_fuse_are_refused():
    Path("b.csv").write_text(TABLE.replace("\na,", "\na.jpg,").replace("\nb,", "\nb.jpg,"), "utf-8")
    assert "its image 'a.jpg' is 'a' in in.csv" in run("fuse in.csv b.csv", status=1).stderr
    box = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 5, 5], "score": 1}
    for name in "cat", "dog":
        document = {"categories": [{"id": 1, "name": name}], "annotations": [box]}
        Path(f"{name}.json").write_text(json.dumps(document))
    assert "differ on the id 1" in run("fuse cat.json dog.json", status=1).stderr


RESULT = {"image_id": 1, "category_id": 1, "bbox": [100, 0, 10, 10], "score": 0.9}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    "fields", [{"cx": 0.5, "cy": 0.5}, {"xmax": 500, "ymax": 500}, {"a": {"b": {}}}, {"^a$": 1.5}]
)
def test_no_field_disturbs_a_table(fields, suffix):
    results = [RESULT | fields, RESULT | {"bbox": [200, 0, 10, 10]}]
    Path("in.json").write_text(json.dumps(results))
    run(f"nms in.json -o out.{suffix}")
    for found in map(boxcull.read, ("in.json", f"out.{suffix}")):
        assert (found.box_format, len(found.columns)) == ("xywh", len(fields))
        assert found.boxes.tolist() == [result["bbox"] for result in results]


def test_a_table_is_said_to_lack_a_documents_other_sections():
    document = {"info": {"year": 2017}, "images": [{"id": 1}], "annotations": [RESULT]}
    Path("in.json").write_text(json.dumps(document))
    assert "out.csv has no place for 'info', 'images'" in run("nms in.json -o out.csv").stderr
    assert "no place" not in run("nms in.json -o out.json").stderr


def test_yolo_files_keep_their_names_however_they_are_spelt():
    whole, apart = "caf\u00e9.jpg.txt", "cafe\u0301.jpg.txt"
    for path in Path("a", apart), Path("b", whole):
        path.parent.mkdir()
        path.write_text("0 0.5 0.5 0.25 0.25 0.5\n")
    run("fuse a b -o a --score-column last")
    written = {path.name: path.read_text() for path in Path("a").iterdir()}
    assert written == {apart: "0 0.5 0.5 0.25 0.25 0.5\n"}
    assert "is kept" in run(f"explain a --score-column last --image-id {whole[:-4]}").stdout


@pytest.mark.parametrize(
    ("one", "other", "status"), [("000139", "139", 1), ("a.jpg", "a", 1), ("x/a", "y/a", 0)]
)
def test_one_image_under_two_names_is_refused_though_others_agree(one, other, status):
    for name, image in ("a.csv", one), ("b.csv", other):
        Path(name).write_text(f"image,x1,y1,x2,y2,score\n{image},0,0,9,9,1\nboth,0,0,9,9,1")
    assert ("name them alike" in run("fuse a.csv b.csv", status).stderr) == bool(status)
