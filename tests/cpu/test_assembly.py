"""The kernels that users run are vector code, with exact division and no fused multiply-add."""

import platform
import re

import numpy as np
import pytest

import boxcull
from boxcull._cpu import disk_cache, engine, pairwise
from boxcull._cpu.jit import Kernel
from boxcull._ops import overlap, suppression

BOXES, SCORES = np.float32([[0, 0, 1, 1]]), np.float32([1])


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="reads x86 assembly")
@pytest.mark.parametrize(
    ("module", "name", "call"),
    [
        (engine, "_suppress", lambda: boxcull.nms(BOXES, SCORES)),
        (engine, "_suppress", lambda: boxcull.soft_nms(BOXES, SCORES)),
        (pairwise, "_overlaps", lambda: boxcull.iou(BOXES, BOXES)),
    ],
    ids=["nms", "soft_nms", "iou"],
)
def test_overlaps_are_exact_vector_code(monkeypatch, module, name, call):
    # Numba cannot disassemble what it loads from disk.
    monkeypatch.setattr(disk_cache, "load", lambda name: None)
    kernel = Kernel(getattr(module, name).py_func)
    monkeypatch.setattr(module, name, kernel)
    monkeypatch.setattr(module, "_KERNELS", {})
    monkeypatch.setattr(suppression, "_remembered", suppression._check)
    monkeypatch.setattr(overlap, "_PLANS", {})
    call()
    (assembly,) = kernel.inspect_asm().values()
    for instruction in "divps", "minps", "maxps":
        assert re.search(rf"v{instruction}\s.*%[yz]mm|\s{instruction}\s", assembly)
    assert not re.search(r"vfn?m(add|sub)|rcp(14)?ps", assembly)
