"""Prints as JSON the PTX of every kernel that some public calls launch. It needs no GPU.

Triton's own dispatch chooses the signatures and the options; only the driver is a stand-in. This is
a program of its own because a process that has imported the interpreter cannot compile.
"""

import json
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

import boxcull
from boxcull import _gpu

compiled = {}


def compile_only(self, *arguments, warmup, run=triton.JITFunction.run, **options):
    kernel = run(self, *arguments, warmup=True, **options)
    compiled[kernel.hash] = kernel.name, kernel.asm["ptx"]


def newly_compiled(call, dtype, count, offset, **options):
    known = set(compiled)
    boxes = torch.ones(4 * count + offset, dtype=dtype)[offset:].view(count, 4)
    call(boxes, boxes if call is boxcull.iou else boxes[:, 0], **options)
    return dict(kernel for key, kernel in compiled.items() if key not in known)


def main(capability, *cases):
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", int(capability), 32),
        )
    )
    triton.JITFunction.run = compile_only
    _gpu.serves, _gpu._FEWEST = lambda tensor, box_format: True, 1

    report = []
    for case in cases:
        name, dtype, options = json.loads(case)
        call, dtype = getattr(boxcull, name), getattr(torch, dtype)
        ids = ["labels", "image_ids"] if options.pop("grouped", False) else []
        report.append([])
        for count, offset in [(70, 0), (1, 0), (64, 1)]:
            options |= dict.fromkeys(ids, [0] * count)
            report[-1].append(newly_compiled(call, dtype, count, offset, **options))
    json.dump(report, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
