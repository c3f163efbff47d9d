import importlib.metadata

import pytest
import torch
import typer
from typer.testing import CliRunner

from boxcull import _gpu
from boxcull._cli.info import info
from boxcull._cpu import disk_cache, target


def lines():
    app = typer.Typer()
    app.command()(info)
    result = CliRunner().invoke(app, [], catch_exceptions=False)
    return [tuple(line.split(maxsplit=1)) for line in result.stdout.splitlines()]


def test_versions_and_vector_width():
    facts = dict(lines())
    assert facts["numba"] == importlib.metadata.version("numba")
    assert facts["CPU"] == f"{target.level()}, {target.vector_bits()}-bit vectors"


def test_the_state_of_each_cache_folder(tmp_path, monkeypatch):
    (tmp_path / "a.kernel").write_bytes(bytes(300_000))
    (tmp_path / "other").touch()
    folders = [tmp_path, tmp_path / "[not]" / "made", tmp_path / "other" / "under a file"]
    monkeypatch.setattr(disk_cache, "folders", lambda: folders)
    assert [text for heading, text in lines() if heading == "Cache"] == [
        f"{folders[0]} (kernels: 1; 0.3 MB; writable)",
        f"{folders[1]} (kernels: 0; 0.0 MB; writable)",
        f"{folders[2]} (kernels: 0; 0.0 MB; not writable)",
    ]


@pytest.mark.parametrize(
    ("mode", "causes", "expected"),
    [
        ("off", [None], ["not used: BOXCULL_GPU is off"]),
        ("auto", [], ["not used: torch sees no CUDA device"]),
        ("always", [None], ["cuda:0, Card: used for calls of any size; NMS agrees with the CPU"]),
        (
            "auto",
            [None, "Triton is not installed"],
            [
                "cuda:0, Card: used for large calls; NMS agrees with the CPU",
                "cuda:1, Card: not used: Triton is not installed",
            ],
        ),
    ],
)
def test_whether_each_gpu_is_used(monkeypatch, mode, causes, expected):
    monkeypatch.setenv("BOXCULL_GPU", mode)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(causes))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(causes))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Card")
    monkeypatch.setattr(_gpu, "why_unused", lambda device: causes[device.index])
    assert [text for heading, text in lines() if heading == "GPU"] == expected
