"""What pytest's doctests do not reach: the manual's commands, its links and its reference."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import boxcull
from boxcull._cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TEXTS = [page.read_text("utf-8") for page in PAGES]
HELP = [command.callback.__doc__ for command in app.registered_commands]
# Compiling ahead and clusters are slow to start, and have tests of their own.
COMMANDS = sorted(
    {
        line.strip()
        for text in TEXTS + HELP
        for line in re.findall(r"(?m)(?:^ *|^\| `)boxcull ([a-z][^`#\n]*)", text)
        if not re.search("warm-up|--workers|--scheduler", line)
    }
)


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Every file that the examples name."""
    monkeypatch.chdir(tmp_path)
    boxes, scores = [[10, 10, 50, 50], [12, 10, 50, 50]], [0.9, 0.8]
    image = {"file_name": "000000000139.jpg", "width": 64, "height": 64}
    lists = {"images": {139: image}, "categories": {62: {"name": "cup"}}}
    masks = np.ones((2, 64, 64), bool)
    for name in "instances", "truth":
        boxcull.write(
            boxcull.Truth(boxes[:1], None, [62], [139], masks=masks[:1], **lists), f"{name}.json"
        )
    results = boxcull.Detections(boxes, scores, [62, 62], [139, 139])
    boxcull.Settings("hard", {"iou_threshold": 0.6}).save("settings.json")
    for name in "results", "small", "large", "fragments", "a", "b", "found", "candidates":
        boxcull.write(
            results.replace(masks=masks) if name == "results" else results, f"{name}.json"
        )
    boxcull.write(results, "candidates.parquet")
    boxcull.write(results, "labels", images={139: image})
    for name in "candidates", "final", "in", "a", "b", "c", "found", "new":
        boxcull.write(boxcull.Detections(boxes, scores, ["cup", "cup"]), f"{name}.csv")
    Path("val2017").mkdir()
    for name in "street", "photo", "000000000139", "val2017/000000000139":
        Image.new("RGB", (64, 64)).save(f"{name}.jpg")
    Path("tiles.csv").write_text(
        "image,left,top,x1,y1,x2,y2,score\n"
        "P1__1__0___0,0,0,400,100,635,300,0.9\nP1__1__512___0,512,0,0,100,488,300,0.8\n"
    )
    Path("annotations").mkdir()
    Path("annotations/street.xml").write_text(
        "<annotation><object><name>cup</name><bndbox><xmin>10</xmin><ymin>10</ymin>"
        "<xmax>50</xmax><ymax>50</ymax></bndbox></object></annotation>"
    )


@pytest.mark.parametrize("line", COMMANDS)
def test_every_command_shown_runs(files, line):
    result = CliRunner().invoke(app, line, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr


def test_every_command_is_shown():
    named = {command.callback.__name__.replace("_", "-") for command in app.registered_commands}
    assert named - {line.split()[0] for line in COMMANDS} <= {"demo", "warm-up"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in {re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings}


def test_the_reference_is_whole_and_current():
    maker = runpy.run_path(str(ROOT / "docs" / "reference.py"))
    assert set(boxcull.__all__) <= set(" ".join(maker["PARTS"].values()).split())
    assert maker["PAGE"].read_text("utf-8") == maker["page"](), "run python docs/reference.py"
