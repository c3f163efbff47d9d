"""Tests the kernels on a real GPU, and then times them. Run it as `python dev.py gpu-check`.

With `--emulate` it needs no GPU: the tests run on the compiled PTX, in an emulator that is not part
of the project. Other arguments go to pytest. It needs NumPy, Numba, torch, torchvision, Triton and
pytest, but not an installed boxcull.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
EMULATOR = Path(
    os.environ.get("BOXCULL_PTX_EMULATOR") or ROOT.parent / "shared" / "tools" / "ptx_emulator.py"
).resolve()
EMULATING = "_BOXCULL_EMULATING"  # Tells the tests to install the emulator.

# The tests' own conftest needs Hypothesis, and another torch or Triton may warn where ours do not.
# The warning that the backend has given up its kernels stays an error.
PYTEST = [
    "pytest",
    "--confcutdir=tests/gpu",
    "-Wdefault",
    "-Wignore::ResourceWarning",
    "-Werror:boxcull will copy",
    "-q",
    "--tb=short",
]


def why_not_emulate():
    if not EMULATOR.exists():
        return (
            f"There is no PTX emulator at {EMULATOR}; BOXCULL_PTX_EMULATOR can name another file."
        )
    return None if shutil.which("gcc") else "The PTX emulator needs gcc."


def install_emulator():
    """From here on, every CPU tensor passes for a CUDA one, and Triton's launches are emulated."""
    spec = importlib.util.spec_from_file_location("ptx_emulator", EMULATOR)
    emulator = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(emulator)
    emulator.install()
    return emulator


def run(command, emulate=False, **options):
    paths = [str(ROOT / "src"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "TRITON_INTERPRET": "0"}
    if emulate:
        environment |= {EMULATING: "1", "BOXCULL_PTX_EMULATOR": str(EMULATOR)}
    return subprocess.run([sys.executable, "-m", *command], cwd=ROOT, env=environment, **options)


def main(*arguments):
    tests = [*PYTEST, "tests/gpu", *(word for word in arguments if word != "--emulate")]
    if "--emulate" in arguments:
        return why_not_emulate() or run(tests, emulate=True).returncode
    if not torch.cuda.is_available():
        return "torch sees no CUDA device. Without one, `python dev.py test` tests the kernels."
    return run(tests).returncode or run(["benchmarks.gpu"]).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
