import sys

import pytest
from PIL import Image
from typer.testing import CliRunner

from boxcull.__main__ import main
from boxcull._cli.app import app


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_the_demo_finds_a_cup_and_a_table(tmp_path):
    result = run("demo", "-o", tmp_path / "demo.png")
    assert result.exit_code == 0
    assert all(text in result.stdout for text in ("2 of 50", "cup", "dining table"))
    with Image.open(tmp_path / "demo.png") as picture:
        assert picture.width > 2 * picture.height


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["demo", "--iou-threshold", "45"], "pass 0.45"),
        (["demo", "-o", "missing/[bold]/demo.png"], "[bold]"),
        (["warm-up", "--metric", "dice"], "metric must be one of"),
    ],
)
def test_a_mistake_gives_one_line(arguments, message):
    result = run(*arguments)
    assert result.exit_code == 1
    (line,) = result.stderr.strip().splitlines()
    assert message in line


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "boxcull._cli.app")
    monkeypatch.setitem(sys.modules, "typer", None)
    with pytest.raises(SystemExit, match=r"needs typer.*'cli' extra"):
        main()
