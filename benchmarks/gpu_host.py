"""Times the host's share of a GPU call, which needs no GPU. The switch-overs are set from it.

Triton's real dispatch runs, up to the driver. CPU tensors stand in for CUDA ones, and they hold so
few boxes that torch's operations cost only their overhead. A real call takes longer.
"""

import collections
import contextlib
import os
from functools import partial
from types import SimpleNamespace
from unittest import mock

import torch
import triton
from torch.utils._python_dispatch import TorchDispatchMode
from triton.backends.compiler import GPUTarget

import boxcull
from benchmarks import scenes
from benchmarks.timing import best_time, duration, heading, row
from boxcull import _gpu
from boxcull._gpu import guard, self_check


@contextlib.contextmanager
def launches_stubbed(capability=90):
    """Kernels compile, but do not run. Yields a list that gets each one launched."""
    launched = []

    def compile_only(self, *arguments, warmup, run=triton.JITFunction.run, **options):
        launched.append(kernel := run(self, *arguments, warmup=True, **options))
        if kernel.name == "_fill":  # One box is left for the sweep in each tile.
            arguments[0].summary.numpy()[:] = [[0], [1]]

    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
    )
    with (
        mock.patch.dict(os.environ, BOXCULL_GPU="always"),
        mock.patch.object(triton.JITFunction, "run", compile_only),
        mock.patch.object(torch.Tensor, "is_cuda", True),
        mock.patch.multiple(guard, _why_unsupported=lambda device: None),
        mock.patch.multiple(self_check, suppression=lambda *_: None, overlaps=lambda *_: None),
    ):
        yield launched


class Operations(TorchDispatchMode):
    """Counts torch's operations by name, other than views."""

    def __init__(self):
        super().__init__()
        self.counts = collections.Counter()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if not operation.is_view:
            self.counts[operation.overloadpacket.__name__] += 1
        return operation(*args, **kwargs or {})


def _suppression(function, **options):
    return lambda boxes, scores, labels: function(boxes, scores, labels=labels, **options)


def gpu_host():
    hard, linear, gaussian = (costs.fewest_boxes for costs in _gpu._RULES.values())
    calls = {
        "nms": (_suppression(boxcull.nms), hard),
        "soft_nms, linear": (_suppression(boxcull.soft_nms, decay="linear"), linear),
        "soft_nms, Gaussian": (_suppression(boxcull.soft_nms), gaussian),
        "iou": (lambda boxes, *_: boxcull.iou(boxes, boxes), round(_gpu._FEWEST_PAIRS**0.5)),
        "convert": (
            lambda boxes, *_: boxcull.convert(boxes, "xyxy", "cxcywh"),
            _gpu._FEWEST_TO_CONVERT,
        ),
    }
    columns = "Launches", "torch operations", "Host's work", "Boxes at the switch-over", "CPU there"
    heading("The host's work in the shortest GPU call", "Call", *columns)
    few = list(map(torch.from_numpy, scenes.objects(16)))
    for title, (call, count) in calls.items():
        with launches_stubbed() as launched:
            with Operations() as operations:
                call(*few)
            counts = str(len(launched)), str(operations.counts.total())
            host = best_time(partial(call, *few))
        on_cpu = best_time(partial(call, *scenes.objects(count, classes=30)))
        row(title, *counts, duration(host), f"{count:,}", duration(on_cpu))


if __name__ == "__main__":
    gpu_host()
