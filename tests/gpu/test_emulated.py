"""A few of the other tests again, on the compiled PTX, where the emulator and gcc are at hand."""

import subprocess

import pytest

from benchmarks import gpu_check
from tests.gpu.samples import IS_INTERPRETED

SHORT_SET = [
    "test_hardware.py::test_soft_nms_is_right_and_the_same_every_time[3-gaussian]",
    "test_hardware.py::test_detector_output[0.7-coco/yolov5n]",
    "test_overlap.py::test_matrix[float32-1e-22-diou]",
]


@pytest.mark.skipif(not IS_INTERPRETED, reason="the other tests already run compiled code")
def test_compiled_kernels_are_right_and_free_of_races():
    pytest.importorskip("triton")
    if missing := gpu_check.why_not_emulate():
        pytest.skip(missing)
    command = [*gpu_check.PYTEST, *(f"tests/gpu/{test}" for test in SHORT_SET)]
    done = gpu_check.run(command, emulate=True, stdout=subprocess.PIPE, text=True)
    assert done.returncode == 0, done.stdout
    assert f"{len(SHORT_SET)} passed" in done.stdout
