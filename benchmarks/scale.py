"""Crowds, millions of boxes, floods and batches."""

import tracemalloc
from functools import partial

import boxcull
from benchmarks import peers, scenes
from benchmarks.per_image import add_nms, add_soft_nms, all_of, our_nms
from benchmarks.timing import Table, best_time, duration, heading, race, row, threads


def crowds():
    """The other peers are quadratic, and take many seconds here."""
    table = Table("`nms` on crowds at IoU 0.5, per image", peers.R_TREES)
    for name, images in map(scenes.recorded_or_made, scenes.CROWDS):
        add_nms(table, name, images, 0.5, peers.R_TREES)
    for count in 1000, 5000, 30_000:
        made = [scenes.objects(count, per_object=5, seed=seed) for seed in range(8)]
        add_nms(table, f"{count:,} generated boxes, five an object", made, 0.5, peers.R_TREES)
    add_nms(table, "1,000,000 generated boxes", [scenes.objects(10**6)], 0.5, peers.R_TREES)

    table = Table("Gaussian `soft_nms` on one class", ["OpenCV"])
    add_soft_nms(table, "20,000 generated boxes", [scenes.objects(20_000)], "gaussian")


def millions():
    heading("Millions of generated boxes", "Work", "Time", "Bytes per box beyond the input")
    for call, count in (boxcull.nms, 10**6), (boxcull.soft_nms, 10**6), (boxcull.nms, 10**7):
        work = partial(call, *scenes.objects(count)[:2])
        seconds = best_time(work)
        tracemalloc.start()
        work()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        row(f"`{call.__name__}`, {count:,}", duration(seconds), f"{peak / count:.0f}")


def floods():
    thresholds = 0.3, 0.5, 0.7
    heading(
        "Floods: 25,000 boxes against an ordinary scene (and 250,000 against 25,000)",
        "Flood",
        *(f"IoU {threshold}" for threshold in thresholds),
    )
    ordinary = scenes.objects(25_000)
    row("ordinary scene", *(duration(best_time(our_nms(ordinary, t))) for t in thresholds))
    for name in scenes.FLOODS:
        images = ordinary, scenes.flood(name, 25_000), scenes.flood(name, 250_000)
        cells = []
        for threshold in thresholds:
            usual, some, many = (best_time(our_nms(image, threshold)) for image in images)
            cells.append(f"{some / usual:.1f}x ({many / some:.0f}x)")
        row(name, *cells)


def unbounded():
    """Where the spatial hash's bound does not hold. No peer here has `ios`, so they run plain IoU.

    torchvision and OpenCV are left out: they are never the quickest here.
    """
    adapters = {name: peers.NMS[name] for name in ("ONNX Runtime", "powerboxes", *peers.R_TREES)}
    table = Table("Extreme thresholds and `ios`, 25,000 boxes", adapters)
    images = {"ordinary": scenes.objects(25_000)}
    images |= {
        name: scenes.flood(name, 25_000) for name in ("crossing thin boxes", "densely packed")
    }
    for name, (boxes, scores, _) in images.items():
        for metric, threshold in ("iou", 0.0), ("iou", 0.05), ("iou", 0.99), ("ios", 0.5):
            # lsnms suppresses at IoU >= t, which at 0 is another job.
            contenders = {k: a(images[name], max(threshold, 1e-9)) for k, a in adapters.items()}
            ours = partial(boxcull.nms, boxes, scores, threshold, metric=metric)
            table.add(f"{name}, `{metric}` {threshold:g}", ours, contenders)


def batch():
    heading("One call on two cores", "Work", "One core", "Two cores", "Speed-up")
    name, images = scenes.recorded_or_made(scenes.COCO[0])
    table, ids = scenes.joined(images)
    labelled = scenes.objects(10**6, classes=80)
    for work, alone, together in [
        (
            f"{name} with `image_ids`, against a loop over images",
            all_of(our_nms(image, 0.5) for image in images),
            partial(boxcull.nms, table.boxes, table.scores, labels=table.labels, image_ids=ids),
        ),
        ("1,000,000 generated boxes, 80 labels", our_nms(labelled, 0.5), our_nms(labelled, 0.5)),
    ]:
        two, one = race({"two": threads(2)(together), "one": alone}).values()
        row(work, duration(one), duration(two), f"**{one / two:.1f}x**")
