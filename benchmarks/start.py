"""From the start of a process to its first result."""

import os
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.timing import Table

_OURS = "import numpy as np, boxcull; boxcull.nms(np.ones(({0}, 4), 'f4'), np.ones({0}, 'f4'))"
_TORCHVISION = "import torch, torchvision; torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), .5)"


def _run(code, **environment):
    subprocess.run([sys.executable, "-c", code], env=os.environ | environment, check=True)


def _compiling(count):
    with tempfile.TemporaryDirectory() as empty:
        _run(_OURS.format(count), NUMBA_CACHE_DIR=empty)


def start():
    table = Table("Process start to first result", ["torchvision"])
    peer = {"torchvision": lambda: _run(_TORCHVISION)}
    peer["torchvision"]()
    table.add("cache warm", lambda: _run(_OURS.format(5000)), peer)
    for count in 100, 5000:
        table.add(
            f"the very first time, compiling, {count:,} boxes", partial(_compiling, count), peer
        )
