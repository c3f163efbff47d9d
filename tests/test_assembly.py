"""The kernels that users run are vector code, with exact division and no fused multiply-add."""

import platform
import re

import numba
import numpy as np
import pytest

import boxcull
from boxcull._calls import everyday
from boxcull._cpu import compiler, engine, pairwise

BOXES, SCORES = np.float32([[0, 0, 1, 1]]), np.float32([1])


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="reads x86 assembly")
@pytest.mark.parametrize(
    ("kernel", "call"),
    [
        (engine._suppress, lambda: boxcull.nms(BOXES, SCORES)),
        (engine._suppress, lambda: boxcull.soft_nms(BOXES, SCORES)),
        (pairwise._overlaps, lambda: boxcull.iou(BOXES, BOXES)),
    ],
    ids=["nms", "soft_nms", "iou"],
)
def test_overlaps_are_exact_vector_code(monkeypatch, kernel, call):
    # Numba cannot disassemble what it loads from disk.
    monkeypatch.setattr(compiler, "cached_jit", lambda f, _, **options: numba.njit(**options)(f))
    monkeypatch.setattr(kernel, "_entry_points", {})
    monkeypatch.setattr(kernel, "_compiled", {})
    for name in "_suppressor", "_measurer":
        monkeypatch.setattr(everyday, name, getattr(everyday, name).__wrapped__)
    call()
    ((signature, dispatcher),) = kernel._compiled.items()
    assembly = dispatcher.inspect_asm(signature)
    for instruction in "divps", "minps", "maxps":
        assert re.search(rf"v{instruction}\s.*%[yz]mm|\s{instruction}\s", assembly)
    assert not re.search(r"vfn?m(add|sub)|rcp(14)?ps", assembly)
