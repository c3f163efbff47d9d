"""Prints as JSON the PTX of every kernel that some public calls launch. It needs no GPU.

Triton's own dispatch chooses the signatures and the options; only the driver is a stand-in. This is
a program of its own because a process that has imported the interpreter cannot compile.
"""

import json
import sys

import torch

import boxcull
from benchmarks.gpu_host import launches_stubbed


def newly_compiled(launched, call, dtype, count, offset, **options):
    known = {kernel.hash for kernel in launched}
    boxes = torch.ones(4 * count + offset, dtype=dtype)[offset:].view(count, 4)
    call(boxes, boxes if call is boxcull.iou else boxes[:, 0], **options)
    return {kernel.name: kernel.asm["ptx"] for kernel in launched if kernel.hash not in known}


def main(capability, *cases):
    report = []
    for case in cases:
        name, dtype, options = json.loads(case)
        call, dtype = getattr(boxcull, name), getattr(torch, dtype)
        ids = ["labels", "image_ids"] if options.pop("grouped", False) else []
        report.append([])
        with launches_stubbed(int(capability)) as launched:
            for count, offset in [(70, 0), (1, 0), (64, 1)]:
                options |= dict.fromkeys(ids, [0] * count)
                report[-1].append(newly_compiled(launched, call, dtype, count, offset, **options))
    json.dump(report, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
