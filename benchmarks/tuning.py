"""What `tune` costs, what it finds, and whether its interval can be believed."""

import os
import timeit
from functools import partial

import numpy as np
import torch
from torchvision.ops import batched_nms

import boxcull
from benchmarks import judged, scenes
from benchmarks.timing import duration, heading, row


def _one_round(candidates, coco):
    """One setting, tried the usual way. The truth is loaded already."""
    boxes, scores = torch.tensor(candidates.boxes), torch.tensor(candidates.scores)
    labels = torch.tensor(candidates.labels).long()
    order = candidates.image_ids.argsort(kind="stable")
    images = np.split(order, np.flatnonzero(np.diff(candidates.image_ids[order])) + 1)
    kept = [i[batched_nms(boxes[i], scores[i], labels[i], 0.5)[:100].numpy()] for i in images]
    return judged.pycocotools(candidates[np.concatenate(kept)], coco).stats[0]


def _generated():
    found, truth = judged.generated(124, per_object=150)
    boxes = boxcull.convert(found.boxes, "xywh", "xyxy")
    return boxcull.Detections(boxes, found.scores, found.labels, found.image_ids), truth


def tune():
    torch.set_num_threads(int(os.environ["BOXCULL_NUM_THREADS"]))
    works = {name: work for name in scenes.COCO if (work := judged.recorded(name))}
    results = {}
    title = "`tune`'s whole search, against one setting tried with torchvision and pycocotools"
    heading(title, "Work", "One round", "`tune` for AP", "`tune` for F1", "Rounds, AP and F1")
    for name, (candidates, truth) in (works or {"generated": _generated()}).items():
        results[name] = boxcull.tune(candidates, truth)
        theirs = partial(_one_round, candidates, judged.as_coco(truth))
        np.testing.assert_allclose(results[name].baseline.value, theirs(), atol=1e-4)
        ours = [partial(boxcull.tune, candidates, truth, objective=goal) for goal in ("ap", "f1")]
        one, ap, f1 = (min(timeit.repeat(work, number=1, repeat=2)) for work in (theirs, *ours))
        row(name, *map(duration, (one, ap, f1)), f"**{ap / one:.1f}, {f1 / one:.1f}**")
    _ap_by_method(results)
    _false_alarms()


def _ap_by_method(results):
    def cell(trial):
        varied = (f"{v:g}" for v in trial.settings.arguments.values() if isinstance(v, float))
        return f"{100 * trial.value:.2f} ({', '.join(varied)})"

    heading("AP by method, each at its best settings", "Method", *results)
    row("plain NMS", *(cell(result.baseline) for result in results.values()))
    leaders = [result.best_by_method() for result in results.values()]
    for method in leaders[0]:
        row(method, *(cell(best[method]) for best in leaders))
    gains = (100 * np.array(result.gain) for result in results.values())
    row("gain on unseen images", *("{:+.2f} ({:+.2f} to {:+.2f})".format(*g) for g in gains))


def _false_alarms(searches=200):
    title = f"{searches} searches for F1 where no threshold is better than another"
    heading(title, "Images", "Winner's lead", "Gain reported", "Called a gain")
    for images in 20, 100:
        works = (judged.nothing_to_gain(images, seed) for seed in range(searches))
        results = [boxcull.tune(*work, objective="f1", methods="hard") for work in works]
        lead, gain, real = np.mean(
            [(r.best.value - r.baseline.value, r.gain.value, not r.gain.is_noise) for r in results],
            axis=0,
        )
        row(str(images), f"{100 * lead:+.2f}", f"{100 * gain:+.2f}", f"{real:.1%}")
