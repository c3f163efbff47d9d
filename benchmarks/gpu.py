"""Times boxcull on CUDA tensors beside torchvision, and beside a copy to its own CPU kernels."""

import os
import platform
import statistics
import time
from functools import partial
from importlib.metadata import version
from unittest import mock

import torch
from torchvision.ops import batched_nms

import boxcull
from benchmarks import scenes

DEVICE = "cuda"
THRESHOLD = 0.5

nms = partial(boxcull.nms, iou_threshold=THRESHOLD)
linear_nms = partial(boxcull.soft_nms, decay="linear")


def milliseconds(call):
    """The median of synchronised calls: at least 5, and as many as fit in a third of a second."""
    call()
    times = []
    while len(times) < 5 or sum(times) < 0.3:
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def by_copy(call):
    with mock.patch.dict(os.environ, BOXCULL_GPU="off"):
        return milliseconds(call)


def by_kernels(call):
    with mock.patch.dict(os.environ, BOXCULL_GPU="always"):
        return milliseconds(call)


def upload(columns):
    return [torch.from_numpy(column).to(DEVICE) for column in columns]


def one_call(function, images):
    """`function` on all the images at once, ready to run."""
    scene, ids = scenes.joined(images)
    boxes, scores, labels, ids = upload([*scene, ids])
    return partial(function, boxes, scores, labels=labels, image_ids=ids if images[1:] else None)


def torchvision_loop(images):
    uploaded = list(map(upload, images))
    return lambda: [batched_nms(*image, THRESHOLD) for image in uploaded]


def report(title, ours, theirs, target=None):
    verdict = f"{target}x, {'met' if theirs / ours >= target else 'MISSED'}" if target else ""
    print(f"| {title} | {ours:.3f} | {theirs:.3f} | {theirs / ours:.1f}x | {verdict} |", flush=True)


def heading(title, ours, theirs):
    print(f"\n| {title} | {ours}, ms | {theirs}, ms | Ratio | Target |\n" + "| --- " * 5 + "|")


def main():
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "torchvision", "triton"))
    print(f"{torch.cuda.get_device_name()}; {platform.machine()} host; {versions}")
    coco = [scenes.recorded_or_made(name) for name in scenes.COCO]
    tiled = [scenes.recorded_or_made(name) for name in scenes.CROWDS if name.startswith("tiled")]
    typical = [
        (f"{name}, median image", [sorted(images, key=lambda i: len(i.scores))[len(images) // 2]])
        for name, images in coco
    ]
    batches = [(f"{name}, 32 images", images[:32]) for name, images in coco]

    heading("Hard NMS", "boxcull", "torchvision")
    for target, cases in ((2, typical), (5, tiled), (10, batches)):
        for title, images in cases:
            ours, theirs = one_call(nms, images), torchvision_loop(images)
            report(title, milliseconds(ours), milliseconds(theirs), target)

    for decay, function in (("Gaussian", boxcull.soft_nms), ("Linear", linear_nms)):
        heading(f"{decay} Soft-NMS", "boxcull", "by copy")
        for target, cases in ((3, batches), (None, tiled)):
            for title, images in cases:
                call = one_call(function, images)
                report(title, milliseconds(call), by_copy(call), target)

    heading("Around the switch-overs", "kernels", "by copy")
    for count in (10_000, 20_000, 40_000, 80_000):
        scene = scenes.objects(count, classes=30)
        (boxes,) = upload([scene.boxes])
        calls = {
            "nms": one_call(nms, [scene]),
            "soft_nms": one_call(boxcull.soft_nms, [scene]),
            "iou with 25 others": partial(boxcull.iou, boxes, boxes[:25]),
            "convert": partial(boxcull.convert, boxes, "xyxy", "cxcywh"),
        }
        for name, call in calls.items():
            report(f"{name}, {count:,}", by_kernels(call), by_copy(call))


if __name__ == "__main__":
    main()
