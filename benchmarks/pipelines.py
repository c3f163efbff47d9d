"""Other libraries with and without `accelerate`: each stage on real candidates, and whole runs."""

import contextlib
import tempfile
import time
from functools import partial

import numpy as np
import torch
import torchvision

import boxcull
from benchmarks import detectors, scenes
from benchmarks.timing import duration, heading, row


def _compare(work, summary, rounds=5):
    """The best time of `work` with and without, in turns. Its summary must not change."""
    times, answers = {True: [], False: []}, {}
    for _ in range(rounds + 1):
        for is_accelerated in times:
            with boxcull.accelerate() if is_accelerated else contextlib.nullcontext():
                start = time.perf_counter()
                result = work()
                times[is_accelerated].append(time.perf_counter() - start)
            answers[is_accelerated] = summary(result)
    np.testing.assert_allclose(answers[True], answers[False], rtol=1e-5)
    return min(times[True][1:]), min(times[False][1:])


def _stage(title, call, inputs, summary, rounds=3):
    def summaries(results):
        return np.concatenate([np.ravel(summary(result)) for result in results])

    ours, theirs = _compare(lambda: [call(each) for each in inputs], summaries, rounds)
    times = (duration(seconds / len(inputs)) for seconds in (ours, theirs))
    row(title, *times, f"**{theirs / ours:.1f}x**")


def _heads():
    """A title, and YOLOv8's raw output for some images."""
    if paths := sorted(scenes.DATA.glob("raw/yolov8n_*.npz")):
        return "yolov8n", [torch.tensor(np.load(path)["output"]).float() for path in paths]
    boxes, scores, labels = scenes.objects(1500, classes=80)
    head = np.zeros((1, 84, 8400), np.float32)
    head[0, :4, :1500] = boxcull.convert(boxes, "xyxy", "cxcywh").T
    head[0, 4 + labels, np.arange(1500)] = scores**4
    return "a generated head", [torch.from_numpy(head)]


def _sahi_rows(predictions):
    return [[*each.bbox.to_xyxy(), each.score.value] for each in predictions]


def stages():
    import supervision as sv
    from sahi.postprocess import combine

    torch.set_num_threads(1)
    heading("A stage, for one image", "Work", "With `accelerate`", "Without", "Speed-up")
    for name in scenes.COCO:
        title, images = scenes.recorded_or_made(name)
        _stage(
            f"torchvision `batched_nms`, {title}",
            lambda image: torchvision.ops.batched_nms(*image, 0.5),
            [tuple(map(torch.tensor, image)) for image in images],
            lambda keep: keep.sort()[0],
        )
        records = [sv.Detections(boxes, None, scores, labels) for boxes, scores, labels in images]
        _stage(
            f"supervision `with_nms`, {title}",
            sv.Detections.with_nms,
            records[::8],
            lambda found: found.xyxy,
        )
        if name == scenes.COCO[0]:  # Their matrix for its largest image would take gigabytes.
            continue
        _stage(
            f"supervision `with_soft_nms`, {title}",
            partial(sv.Detections.with_soft_nms, score_threshold=0.001),
            records[::16],
            lambda found: found.confidence,
            rounds=2,
        )
        predictions = [detectors.sahi_predictions(*image) for image in images[::8]]
        for step, metric in (combine.GreedyNMMPostprocess, "IOS"), (combine.NMSPostprocess, "IOU"):
            _stage(
                f"SAHI `{step.__name__}`, {title}",
                lambda some, step=step(0.5, metric, class_agnostic=False): step(list(some)),  # noqa: B008
                predictions,
                _sahi_rows,
            )

    title, heads = _heads()
    nms = detectors.ultralytics().utils.nms
    for mode, options in ("val", {"conf_thres": 0.001, "multi_label": True}), ("predict", {}):
        _stage(
            f"Ultralytics' NMS as in `{mode}`, {title}",
            lambda head, options=options: nms.non_max_suppression(head, iou_thres=0.7, **options),
            heads,
            lambda found: found[0],
            rounds=20,
        )


def _whole_run(title, work, summary, rounds):
    ours, theirs = _compare(work, summary, rounds)
    row(title, duration(ours), duration(theirs), f"**{1 - ours / theirs:.1%}**")


def _yolo_with_real_output():
    """The network runs in full, and then its output is swapped for a trained one's."""
    model, (title, heads) = detectors.yolo(), _heads()
    model.model.register_forward_hook(lambda module, images, output: heads[0].clone())
    return model, title


@torch.no_grad()
def runs():
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction
    from torchvision.models import detection

    torch.set_num_threads(1)
    title = "A whole run on one image, with random weights"
    heading(title, "Work", "With `accelerate`", "Without", "Saving")
    for build, options in (
        (detection.fasterrcnn_mobilenet_v3_large_320_fpn, {}),  # No score passes its threshold.
        (detection.fasterrcnn_mobilenet_v3_large_320_fpn, {"box_score_thresh": 0.001}),
        (detection.ssdlite320_mobilenet_v3_large, {}),
    ):
        torch.manual_seed(0)
        work = partial(build(weights_backbone=None, **options).eval(), [torch.rand(3, 480, 640)])
        title = f"torchvision `{build.__name__}`" + ", scores above 0.001" * bool(options)
        _whole_run(title, work, lambda found: np.sort(found[0]["scores"]), 15)

    model, title = _yolo_with_real_output()
    image = np.zeros((640, 640, 3), np.uint8)
    predict = partial(model.predict, image)
    _whole_run(f"Ultralytics `predict`, {title}", predict, lambda found: found[0].boxes.data, 30)
    with tempfile.TemporaryDirectory() as folder:
        data = detectors.yolo_dataset(folder, count=1, size=640)
        validate = partial(model.val, data=data, project=folder, plots=False, workers=0, rect=False)
        _whole_run(f"Ultralytics `val`, {title}", validate, lambda found: found.box.map, 10)

    sliced = partial(
        get_sliced_prediction,
        np.zeros((1152, 1152, 3), np.uint8),
        AutoDetectionModel.from_pretrained("ultralytics", model=model, device="cpu"),
        slice_height=640,
        slice_width=640,
        verbose=0,
    )
    _whole_run(
        f"SAHI `get_sliced_prediction`, four tiles, {title}",
        sliced,
        lambda found: _sahi_rows(found.object_prediction_list),
        6,
    )
