"""What `evaluate` and `tune` cost, what `tune` finds, and whether to believe its interval."""

import json
import os
import timeit
from functools import partial

import hotcoco
import numpy as np
import torch
from torchvision.ops import batched_nms

import boxcull
from benchmarks import ground_truth, scenes
from benchmarks.timing import Table, duration, heading, row

_DETECTORS = [*scenes.COCO, "coco/faster_rcnn_fbnet"]


def _one_round(candidates, coco):
    """One setting, tried the usual way. The truth is loaded already."""
    boxes, scores = torch.tensor(candidates.boxes), torch.tensor(candidates.scores)
    labels = torch.tensor(candidates.labels).long()
    order = candidates.image_ids.argsort(kind="stable")
    images = np.split(order, np.flatnonzero(np.diff(candidates.image_ids[order])) + 1)
    kept = [i[batched_nms(boxes[i], scores[i], labels[i], 0.5)[:100].numpy()] for i in images]
    return ground_truth.pycocotools(candidates[np.concatenate(kept)], coco).stats[0]


def _works():
    """Real detectors' candidates with their truth, or else a generated stand-in."""
    works = {
        name: work for name in dict.fromkeys(_DETECTORS) if (work := ground_truth.recorded(name))
    }
    if works:
        return works
    found, truth = ground_truth.generated(124, per_object=150)
    boxes = boxcull.convert(found.boxes, "xywh", "xyxy")
    return {"generated": (found.replace(boxes=boxes, box_format="xyxy"), truth)}


def _repeated(candidates, truth, times):
    """As many copies of every image."""
    step = max(truth.images) + 1

    def copies(record):
        whole = record[np.tile(np.arange(len(record)), times)]
        return whole.replace(
            image_ids=whole.image_ids + step * np.arange(times).repeat(len(record))
        )

    images = {key + step * copy: {} for copy in range(times) for key in truth.images}
    return copies(candidates), copies(truth).replace(images=images)


def _hotcoco(found, truth):
    """From the same arrays to COCO's 12 figures."""
    objects = hotcoco.COCO.from_arrays(
        [{"id": key, "width": 0, "height": 0} for key in truth.images],
        [{"id": key, "name": str(key)} for key in truth.categories],
        truth.image_ids,
        truth.labels,
        truth.boxes,
        area=truth.area,
        iscrowd=truth.iscrowd,
    )
    rows = np.column_stack([found.image_ids, found.boxes, found.scores, found.labels])
    return _figures(objects, rows, "bbox")


def _hotcoco_on_json(results, truth, iou_type):
    return _figures(hotcoco.COCO(truth), results, iou_type)


def _figures(objects, results, iou_type):
    run = hotcoco.COCOeval(objects, objects.load_res(results), iou_type)
    run.evaluate()
    run.accumulate()
    run.summary_lines()
    return run.stats


def evaluate():
    candidates, truth = next(iter(_works().values()))
    kept = candidates.nms(0.65, max_detections=100)
    kept = kept.replace(
        boxes=boxcull.convert(kept.boxes.astype(float), "xyxy", "xywh"), box_format="xywh"
    )
    table = Table("`evaluate`, which also checks its input and matches every row", ["hotcoco"])
    for times in 1, 40:
        work = _repeated(kept, truth, times)
        np.testing.assert_allclose(boxcull.evaluate(*work).stats, _hotcoco(*work), atol=1e-12)
        name = f"{len(work[1].images):,} images, {len(work[0]):,} detections"
        table.add(name, partial(boxcull.evaluate, *work), {"hotcoco": partial(_hotcoco, *work)})
    for folder, iou_type in ("segm", "segm"), ("pose", "keypoints"):
        paths = [scenes.DATA / folder / f"{name}.json" for name in ("results", "truth")]
        if paths[0].exists():
            ours = partial(boxcull.evaluate, *map(boxcull.read, paths), iou_type=iou_type)
            results, objects = (json.loads(path.read_text()) for path in paths)
            theirs = partial(_hotcoco_on_json, results, objects, iou_type)
            np.testing.assert_allclose(ours().stats, theirs(), atol=1e-12)
            table.add(f"{iou_type}, {len(results):,} detections", ours, {"hotcoco": theirs})


def _race_tune(works, repeat):
    torch.set_num_threads(int(os.environ["BOXCULL_NUM_THREADS"]))
    title = "`tune`'s whole search, against one setting tried with torchvision and pycocotools"
    heading(title, "Work", "One round", "`tune` for AP", "`tune` for F1", "Rounds, AP and F1")
    for name, (candidates, truth) in works.items():
        some = truth.select_images(list(truth.images)[:20])
        few = candidates[np.isin(candidates.image_ids, list(some.images))]
        ours = boxcull.tune(few, some).baseline.value
        np.testing.assert_allclose(ours, _one_round(few, ground_truth.as_coco(some)), atol=1e-4)
        calls = [partial(_one_round, candidates, ground_truth.as_coco(truth))]
        calls += [partial(boxcull.tune, candidates, truth, objective=goal) for goal in ("ap", "f1")]
        one, ap, f1 = (min(timeit.repeat(call, number=1, repeat=repeat)) for call in calls)
        row(name, *map(duration, (one, ap, f1)), f"**{ap / one:.1f}, {f1 / one:.1f}**")


def tune():
    candidates, truth = ground_truth.generated(3000, per_object=2)
    boxes = boxcull.convert(candidates.boxes, "xywh", "xyxy")
    sparse = candidates.replace(boxes=boxes, box_format="xyxy"), truth
    _race_tune(_works() | {"3,000 images of 12 candidates": sparse}, repeat=1)


def tune_large():
    works = _works()
    candidates, truth = _repeated(*works.get("coco/yolov8n", works.get("generated")), 40)
    _race_tune(
        {f"{len(truth.images):,} images, {len(candidates):,} candidates": (candidates, truth)}, 1
    )


def tune_gains():
    works = _works()
    _ap_by_method({name: boxcull.tune(*work) for name, work in works.items()})
    _recommendations(works)
    _false_alarms()


def _ap_by_method(results):
    def gain(g):
        return f"{100 * g.value:+.2f} ± {100 * (g.high - g.value):.2f}"

    heading("AP by method, each at its best settings", "Method", *results)
    row("plain NMS", *(f"{100 * result.baseline.value:.2f}" for result in results.values()))
    leaders = [result.best_by_method() for result in results.values()]
    for method in leaders[0]:
        row(method, *(f"{100 * best[method].value:.2f}" for best in leaders))
    row("gain on unseen images", *(gain(result.gain) for result in results.values()))
    for method in "linear", "gaussian":
        gains = (result.gains[method].over_hard for result in results.values())
        row(f"{method} over the best hard NMS, unseen", *map(gain, gains))


def _recommendations(works, splits=4):
    """Tunes on half of the images, and scores what it recommends on the other half."""
    heading(
        "The recommended settings against NMS at 0.5, on unseen halves", "Work", "Mean", "Worst"
    )
    for name, (candidates, truth) in works.items():
        gains, rng = [], np.random.default_rng(0)
        for _ in range(splits):
            halves = [
                (candidates[np.isin(candidates.image_ids, ids)], truth.select_images(ids))
                for ids in np.array_split(rng.permutation(list(truth.images)), 2)
            ]
            for seen, (found, objects) in halves, halves[::-1]:
                result = boxcull.tune(*seen)
                ours, plain = (s.apply(found) for s in (result.settings, result.baseline.settings))
                gains.append(
                    boxcull.evaluate(ours, objects).ap - boxcull.evaluate(plain, objects).ap
                )
        row(name, f"{100 * np.mean(gains):+.2f}", f"{100 * min(gains):+.2f}")


def _false_alarms(searches=200):
    title = f"{searches} searches for F1 where no threshold is better than another"
    heading(title, "Images", "Winner's lead", "Gain reported", "Called a gain")
    for images in 20, 100:
        works = (ground_truth.nothing_to_gain(images, seed) for seed in range(searches))
        results = [boxcull.tune(*work, objective="f1", methods="hard") for work in works]
        lead, gain, real = np.mean(
            [(r.best.value - r.baseline.value, r.gain.value, not r.gain.is_noise) for r in results],
            axis=0,
        )
        row(str(images), f"{100 * lead:+.2f}", f"{100 * gain:+.2f}", f"{real:.1%}")
