"""The code that a GPU would run. The interpreter divides and rounds exactly whatever it says."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SUPPRESSION = {"_encode", "_fill", "run_round", "sweep", "_final_scores"}
MEASURING = {"run_round", "sweep", "_overlaps"}

# Each target compiles every kernel. Between them they cover each rule, metric and precision.
CASES = {
    80: [
        ("nms", "float32", {"metric": "giou", "box_format": "cxcywh"}),
        ("soft_nms", "float64", {"decay": "linear", "metric": "diou", "grouped": True}),
        ("iou", "float64", {"paired": True}),
    ],
    90: [
        ("nms", "float32", {"grouped": True}),
        ("soft_nms", "float32", {"metric": "ios"}),
        ("iou", "float32", {"metric": "diou"}),
    ],
}


@pytest.fixture(scope="module", params=CASES, ids="sm_{}".format)
def builds(request):
    """For each case, and for each of three sizes in turn, the new kernels' PTX by name."""
    pytest.importorskip("triton")
    cases = map(json.dumps, CASES[request.param])
    report = subprocess.check_output(
        [
            sys.executable,
            "-Werror::RuntimeWarning",
            "-m",
            "tests.gpu.compile_for",
            str(request.param),
            *cases,
        ],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "TRITON_INTERPRET": "0"},
    )
    return request.param, json.loads(report)


def test_every_kernel_compiles_once(builds):
    capability, report = builds
    names = [set(first) for first, *_ in report]
    assert names == [SUPPRESSION, SUPPRESSION, {"_overlaps"}]
    for first, *other_sizes in report:
        assert all(f".target sm_{capability}" in ptx for ptx in first.values())
        assert other_sizes == [{}, {}]


def test_overlaps_and_decay_take_plain_ieee_steps(builds):
    for first, *_ in builds[1]:
        for name in MEASURING & set(first):
            on_floats = set(re.findall(r"\b[a-z][\w.]*\.f(?:32|64)(?:x2)?\b", first[name]))
            assert on_floats & {"div.rn.f32", "div.rn.f64"}, name
            # Without `.rn`, the assembler may fuse a product with a sum.
            inexact = r"^(fma|mad|rcp)|^(add|sub|mul|div)(?!\.rn)|approx|ftz"
            assert not [op for op in on_floats if re.search(inexact, op)], name
