"""Set up a virtual environment and run a task in it. Needs only Python 3.11+ and pip.

python dev.py demo     suppress the sample and save a picture
python dev.py test     run the tests; further arguments go to pytest
python dev.py test-bounds    run the kernels' tests with every index checked
python dev.py lint     run Ruff, mypy and the check of the layers
python dev.py bench    time boxcull beside its peers; further arguments name the suites
python dev.py gpu-check    test and time the GPU kernels, in the environment that runs it;
                           with --emulate, test them without a GPU
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

PYTEST = "pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile"
# They reach the engine's strategies, the ragged shapes and the decoders, in few compiled variants.
KERNEL_TESTS = """
tests/cpu/test_sort.py
tests/ops/test_nms.py::test_matches_torchvision_on_floods
tests/ops/test_soft_nms.py::test_one_pile_of_boxes_gives_what_it_does_beside_a_far_box
tests/ops/test_iou.py
tests/shapes/test_masks.py
tests/records/decoding/test_yolo.py
"""

# For each task: the extra that it needs, and the commands that it runs.
TASKS = {
    "demo": ("cli", ["boxcull demo"]),
    "test": ("dev", [PYTEST]),
    "test-bounds": ("dev", [f"{PYTEST} {KERNEL_TESTS}"]),
    "lint": ("dev", ["ruff check", "ruff format --check", "mypy", "import-linter lint"]),
    "bench": ("bench", ["python -m benchmarks"]),
}

# Ultralytics and SAHI want a second OpenCV, lsnms an old Numba, and StarDist TensorFlow.
WITHOUT_DEPENDENCIES = {
    "dev": ["ultralytics", "sahi"],
    "bench": ["ultralytics", "sahi", "lsnms", "stardist"],
}


def run(program, *arguments):
    if status := subprocess.call([PYTHON.with_name(program), *arguments], cwd=ROOT):
        sys.exit(status)


def install(extra):
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()[:16]
    done = ENVIRONMENT / f"installed-{extra}-{digest}"
    if done.exists():
        return
    print(f"Installing boxcull[{extra}] in {ENVIRONMENT}", file=sys.stderr)
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    run("python", "-m", "pip", "install", "--quiet", "--editable", f".[{extra}]")
    if extra in WITHOUT_DEPENDENCIES:
        run("python", "-m", "pip", "install", "--quiet", "--no-deps", *WITHOUT_DEPENDENCIES[extra])
    done.touch()


if __name__ == "__main__":
    if sys.argv[1:2] == ["gpu-check"]:
        sys.exit(
            subprocess.call(
                [sys.executable, ROOT / "benchmarks" / "gpu_check.py", *sys.argv[2:]], cwd=ROOT
            )
        )
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    extra, commands = TASKS[sys.argv[1]]
    install(extra)
    if sys.argv[1] == "test-bounds":
        os.environ["NUMBA_BOUNDSCHECK"] = "1"
    for command in commands:
        run(*command.split(), *sys.argv[2:])
