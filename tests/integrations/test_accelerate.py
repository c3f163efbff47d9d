"""What `accelerate` does whatever the library."""

import subprocess
import sys

import pytest
import supervision
import torch
import torchvision

import boxcull

ARGUMENTS = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3]]), torch.ones(2), torch.zeros(2), 0.5


def state():
    ops, dispatch = torchvision.ops, supervision.detection.overlap._dispatch
    table = torch._C._dispatch_dump("torchvision::nms")
    return (
        ops.batched_nms,
        ops.boxes.batched_nms,
        dispatch._OVERLAP_STRATEGIES,
        table,
        [*sys.meta_path],
    )


def test_undo_restores_everything_even_for_a_name_imported_meanwhile(calls):
    before, changes = state(), boxcull.accelerate()
    from torchvision.ops import batched_nms

    assert {"torchvision.ops.nms", "supervision.Detections.with_nms"} <= set(changes)
    assert batched_nms(*ARGUMENTS).tolist() == [0]
    changes.undo()
    changes.undo()
    assert batched_nms(*ARGUMENTS).tolist() == [0]
    assert calls == [2]
    assert state() == before


def test_it_lasts_until_the_last_call_is_undone(calls):
    before, first, second = state(), boxcull.accelerate(), boxcull.accelerate()
    first.undo()
    torchvision.ops.batched_nms(*ARGUMENTS)
    second.undo()
    assert calls == [2]
    assert state() == before


@pytest.mark.parametrize("version", ["0.3.0", "1.34.0", "unknown"])
def test_an_unknown_version_is_left_alone_and_reported(monkeypatch, version):
    monkeypatch.setattr(supervision, "__version__", version)
    before = state()
    with pytest.warns(UserWarning, match=f"supervision {version} is left as it is"):
        changes = boxcull.accelerate()
    with changes:
        assert list(changes.skipped) == ["supervision"]
        assert state()[2] is before[2]
        assert "torchvision.ops.nms" in changes.replaced


def test_a_library_with_other_arguments_is_left_wholly_alone(monkeypatch, calls):
    monkeypatch.setattr(torchvision.ops, "batched_nms", lambda boxes, scores, classes: None)
    with pytest.warns(UserWarning, match="batched_nms takes other arguments"):
        changes = boxcull.accelerate()
    with changes:
        torchvision.ops.nms(*ARGUMENTS[:2], 0.5)
    assert not calls


def test_a_library_is_changed_only_when_the_program_imports_it():
    program = """
import sys, boxcull
changes = boxcull.accelerate()
assert not {"torch", "torchvision", "ultralytics", "supervision", "sahi"} & set(sys.modules)
assert not changes.replaced
from sahi.postprocess import combine
assert hasattr(combine.NMSPostprocess.__call__, "__wrapped__") and len(changes.replaced) == 2
assert type(combine.__loader__) is type(combine.__spec__.loader) is type(boxcull.__loader__)
changes.undo()
assert not hasattr(combine.NMSPostprocess.__call__, "__wrapped__")
assert not any("boxcull" in type(finder).__module__ for finder in sys.meta_path)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
