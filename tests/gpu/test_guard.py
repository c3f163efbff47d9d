"""Whatever goes wrong on the device, the caller gets the CPU's answer."""

import importlib.machinery
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import boxcull
from boxcull import _gpu
from boxcull._gpu import guard
from tests.gpu.samples import host, piles

BOXES, SCORES = piles(12)


def nms_is_right(put):
    return boxcull.nms(put(BOXES), put(SCORES)).tolist() == boxcull.nms(BOXES, SCORES).tolist()


def raising(error):
    def launch(*arguments):
        raise error

    return launch


def test_each_kind_of_kernel_is_checked_once(put, served, launches, self_checks):
    assert nms_is_right(put)
    assert "sweep" in launches  # The call itself is too small to need it.
    launches.clear()
    assert nms_is_right(put)
    assert "sweep" not in launches

    for paired in (False, True, False):
        boxcull.iou(put(BOXES), put(BOXES), paired=paired)
    assert self_checks.overlaps.cache_info().misses == 2
    assert served == [True] * 5
    assert _gpu.why_unused(put([0]).device) is None


def test_a_wrong_kernel_is_given_up_with_one_warning(put, served, self_checks, monkeypatch):
    monkeypatch.setattr("boxcull._gpu.engine.sweep", lambda *arguments: None)
    with pytest.warns(RuntimeWarning, match="kept other boxes than the CPU") as caught:
        assert all(nms_is_right(put) for _ in range(2))
    boxcull.iou(put(BOXES), put(BOXES))
    assert (len(caught), served) == (1, [False] * 3)


def test_an_overlap_that_is_one_bit_out_is_noticed(put, served, self_checks, monkeypatch):
    from boxcull._gpu import overlap

    def one_bit_out(*arguments, exact=overlap.fill_overlaps):
        out = exact(*arguments)
        return torch.nextafter(out, torch.zeros_like(out))

    monkeypatch.setattr(overlap, "fill_overlaps", one_bit_out)
    with pytest.warns(RuntimeWarning, match="other overlaps than the CPU"):
        found = host(boxcull.iou(put(BOXES), put(BOXES)))
    np.testing.assert_array_equal(found, boxcull.iou(BOXES, BOXES))
    assert served == [False]


def test_a_failure_of_triton_names_its_cause(put, served, monkeypatch):
    monkeypatch.setattr("boxcull._gpu.engine.run_round", raising(PermissionError("no cache")))
    with pytest.warns(RuntimeWarning, match="PermissionError: no cache") as caught:
        assert all(nms_is_right(put) for _ in range(2))
    assert (len(caught), served) == (1, [False, False])
    assert _gpu.why_unused(put([0]).device) == "PermissionError: no cache"


@pytest.mark.parametrize("step", ["lay_out", "run_round", "_by_image"])
def test_running_out_of_memory_changes_nothing(put, served, monkeypatch, step):
    boxes, scores = put(BOXES.copy()), put(SCORES.copy())
    with monkeypatch.context() as patch:
        patch.setattr(f"boxcull._gpu.engine.{step}", raising(torch.cuda.OutOfMemoryError()))
        assert boxcull.nms(boxes, scores).tolist() == boxcull.nms(BOXES, SCORES).tolist()
    assert (boxes.tolist(), scores.tolist()) == (BOXES.tolist(), SCORES.tolist())
    assert nms_is_right(put)
    assert served == [False, True]


@pytest.mark.parametrize(
    ("mode", "count", "expected"),
    [
        ("always", 1, True),
        ("auto", 11, False),
        ("auto", 12, True),
        ("", 12, True),
        ("off", 12, False),
    ],
)
def test_modes(put, served, monkeypatch, mode, count, expected):
    monkeypatch.setenv("BOXCULL_GPU", mode)
    rules = {rule: costs._replace(fewest_boxes=12) for rule, costs in _gpu._RULES.items()}
    for name, value in {"_RULES": rules, "_FEWEST_PAIRS": 144, "_FEWEST_TO_CONVERT": 12}.items():
        monkeypatch.setattr(_gpu, name, value)
    boxes, scores = put(BOXES[:count]), put(SCORES[:count])
    boxcull.nms(boxes, scores)
    boxcull.iou(boxes, boxes)
    boxcull.convert(boxes, "xyxy", "xywh")
    assert served == [expected] * 3


def test_an_unknown_mode_is_an_error(put, monkeypatch):
    monkeypatch.setenv("BOXCULL_GPU", "0")
    with pytest.raises(ValueError, match="BOXCULL_GPU must be auto, off or always, not '0'"):
        boxcull.nms(put(BOXES), put(SCORES))


def _triton(version):
    return SimpleNamespace(__version__=version, __spec__=importlib.machinery.ModuleSpec("", None))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({}, None),
        ({"triton": _triton("3.10.0+git1234")}, None),
        ({"hip": "6.4"}, "there are no kernels for ROCm"),
        ({"capability": (7, 5)}, "its compute capability is 7.5, below 8.0"),
        ({"triton": None}, "Triton is not installed"),
        ({"triton": _triton("3.5.1")}, "Triton 3.5.1 is older than 3.6"),
    ],
)
def test_a_device_without_kernels_warns_only_if_they_are_forced(monkeypatch, change, cause):
    given, device = change.get, torch.device("cpu")
    monkeypatch.setitem(sys.modules, "triton", given("triton", _triton("3.6.0")))
    monkeypatch.setattr(torch.version, "hip", given("hip"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: given("capability", (8, 0)))
    monkeypatch.setattr(guard, "_why_unsupported", guard._why_unsupported.__wrapped__)
    monkeypatch.setattr(guard, "unused", {})
    monkeypatch.setenv("BOXCULL_GPU", "auto")
    assert guard.run(device, lambda: "done") == (None if cause else "done")
    assert guard.unused.get(device) == cause
    if cause:
        monkeypatch.setenv("BOXCULL_GPU", "always")
        with pytest.warns(RuntimeWarning, match=cause):
            guard.run(device, lambda: "done")
