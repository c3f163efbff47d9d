import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from boxcull._cli.app import app


@pytest.fixture
def put(tmp_path, monkeypatch):
    """Writes text, or anything else as JSON, into an empty folder that is the working one."""
    monkeypatch.chdir(tmp_path)

    def put(name, content):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return path

    return put


@pytest.fixture
def run():
    def run(line, status=0):
        result = CliRunner().invoke(app, line, catch_exceptions=False)
        assert result.exit_code == status, result.stderr
        return result

    return run
