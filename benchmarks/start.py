"""From the start of a process to its first result."""

import os
import subprocess
import sys
import tempfile

from benchmarks.timing import Table

_OURS = "import numpy, boxcull; boxcull.nms(numpy.float32([[0, 0, 1, 1]]), numpy.float32([1]))"
_TORCHVISION = "import torch, torchvision; torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), .5)"


def _run(code, **environment):
    subprocess.run([sys.executable, "-c", code], env=os.environ | environment, check=True)


def _compiling():
    with tempfile.TemporaryDirectory() as empty:
        _run(_OURS, NUMBA_CACHE_DIR=empty)


def start():
    table = Table("Process start to first result", ["torchvision"])
    peer = {"torchvision": lambda: _run(_TORCHVISION)}
    peer["torchvision"]()
    table.add("cache warm", lambda: _run(_OURS), peer)
    table.add("the very first time, compiling", _compiling, peer)
