"""Tests the kernels on a real GPU, and then times them. Run it as `python dev.py gpu-check`.

It needs NumPy, Numba, torch, torchvision, Triton and pytest, but not an installed boxcull.
"""

import os
import subprocess
import sys
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]

# The tests' own conftest needs Hypothesis, and another torch or Triton may warn where ours do not.
PYTEST = ["pytest", "tests/gpu", "--confcutdir=tests/gpu", "-Wdefault", "-q", "--tb=short"]


def main():
    if not torch.cuda.is_available():
        return "torch sees no CUDA device. Without one, `python dev.py test` tests the kernels."
    paths = [str(ROOT / "src"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "TRITON_INTERPRET": "0"}
    for command in (PYTEST, ["benchmarks.gpu"]):
        if status := subprocess.call([sys.executable, "-m", *command], cwd=ROOT, env=environment):
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
