"""From a network's raw output to final results, on recorded heads."""

import functools
import importlib
from functools import partial
from types import SimpleNamespace

import cv2
import numpy as np
import torch
import torchvision  # noqa: F401  Ultralytics uses its faster NMS only once it is imported.

import boxcull
from benchmarks import scenes
from benchmarks.detectors import ultralytics
from benchmarks.timing import Table

BY_HAND, MAKERS = "NumPy and OpenCV", "Ultralytics"
_PREDICTORS = {"detect": "Detection", "segment": "Segmentation", "pose": "Pose", "obb": "OBB"}


def recorded_heads(model):
    """Each one's outputs in float32 as `raw`, its sizes, and the makers' results."""
    for path in sorted(scenes.DATA.glob(f"heads/{model}_*.npz")):
        if path.stem.removeprefix(model).startswith(("_obb", "_dense")):  # Another model's.
            continue
        head = dict(np.load(path))
        outputs = [head[key] for key in ("output0", "output1") if key in head]
        sizes = {key: tuple(head[key].tolist()) for key in ("input_hw", "image_hw")}
        yield head | sizes | {"raw": [output.astype(np.float32) for output in outputs]}


@functools.cache
def _predictor(task):
    module = importlib.import_module(f"{ultralytics().__name__}.models.yolo.{task}")
    options = {"task": task, "conf": 0.25, "iou": 0.7, "retina_masks": True, "save": False}
    return getattr(module, f"{_PREDICTORS[task]}Predictor")(overrides=options)


def makers(raw, task, classes, input_hw, image_hw, *, keypoint_shape=(17, 3), end2end=False):
    """A call that runs Ultralytics' own post-processing on one image's outputs."""
    predictor, tensors = _predictor(task), [torch.tensor(output) for output in raw]
    names = {number: str(number) for number in range(classes)}
    model = SimpleNamespace(names=names, kpt_shape=keypoint_shape, end2end=end2end)
    given, image = torch.empty(1, 3, *input_hw), np.empty((*image_hw, 3), np.uint8)

    def postprocess():
        predictor.model, predictor.batch = model, [[""]]
        return predictor.postprocess(tensors if task == "segment" else tensors[0], given, [image])[
            0
        ]

    return postprocess


def _by_hand(raw, layout, image_hw):
    """The best that NumPy and OpenCV do: filter first, and look only at the survivors."""
    head, scale = raw[0][0], 640 / max(image_hw)
    pad = np.array([(640 - round(side * scale)) // 2 for side in image_hw[::-1]])
    if layout == "v8":
        rows = head[:, np.flatnonzero(head[4:84].max(axis=0) > 0.25)].T
        classes = rows[:, 4:84]
    else:
        rows = head.take(np.flatnonzero(head[:, 4] > 0.25), axis=0)
        classes = rows[:, 5:] * rows[:, 4:5]
    labels = classes.argmax(axis=1)
    scores = classes[np.arange(len(labels)), labels]
    boxes = rows[:, :4].astype(np.float64)
    boxes[:, :2] -= boxes[:, 2:] / 2
    keep = cv2.dnn.NMSBoxesBatched(boxes, scores, labels.astype(np.int32), 0.25, 0.7)[:300]
    boxes = boxes[keep]
    boxes[:, :2] -= pad
    boxes[:, 2:] += boxes[:, :2]
    boxes = np.clip(boxes / scale, 0, [*image_hw[::-1]] * 2)
    masks = _crops(raw[1][0], rows[keep, 84:], boxes, scale, pad) if len(raw) > 1 else None
    return boxes, scores[keep], labels[keep], masks


def _crops(prototypes, coefficients, boxes, scale, pad):
    """Combine the prototypes under each box only, and warp that straight to the box's pixels."""
    windows, step = np.ceil(boxes).astype(int), scale / 4
    places = (windows + 0.5) * step + np.tile(pad, 2) / 4 - 0.5
    cells = (places + np.array([0, 0, 2, 2])).clip(0, 160).astype(int)
    flags, crops = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, []
    for weights, size, (x, y), (left, top, right, bottom) in zip(
        coefficients,
        (windows[:, 2:] - windows[:, :2]).tolist(),
        places[:, :2].tolist(),
        cells.tolist(),
        strict=True,
    ):
        under = prototypes[:, top:bottom, left:right]
        logits = (weights @ under.reshape(len(weights), -1)).reshape(under.shape[1:])
        matrix = np.array([[step, 0, x - left], [0, step, y - top]])
        crops.append(cv2.warpAffine(logits, matrix, size, None, flags, cv2.BORDER_REPLICATE) > 0)
    return crops


def _check(ours, peer, theirs):
    if peer == BY_HAND:
        boxes, _, _, crops = theirs
        areas = crops and [crop.sum() for crop in crops]
    elif theirs.obb is not None:
        return np.testing.assert_allclose(len(ours), len(theirs), rtol=0.01)
    else:
        boxes, areas = theirs.boxes.xyxy.numpy(), theirs.masks and theirs.masks.data.sum((1, 2))
    # Tied scores may come in either order.
    np.testing.assert_allclose(np.sort(ours.boxes, axis=0), np.sort(boxes, axis=0), atol=0.5)
    if ours.masks is not None:
        np.testing.assert_allclose(np.sort(ours.masks.areas), np.sort(areas), rtol=0.03)


def _all_of(calls):
    return lambda: [call() for call in calls]


def _add(table, work, heads, layout, task="detect", classes=80, times=1):
    ours, peers = [], {peer: [] for peer in table.peers}
    for head in heads:
        raw, input_hw = head["raw"], head["input_hw"]
        image_hw = tuple(times * side for side in head["image_hw"])
        sizes = {"input_hw": input_hw, "image_hw": image_hw}
        ours.append(partial(boxcull.from_yolo, raw, layout, task=task, **sizes))
        for peer, calls in peers.items():
            if peer == BY_HAND:
                calls.append(partial(_by_hand, raw, layout, image_hw))
            else:
                calls.append(makers(raw, task, classes, **sizes, end2end=layout == "end2end"))
            _check(ours[-1](), peer, calls[-1]())
    if ours:
        table.add(work, _all_of(ours), {peer: _all_of(c) for peer, c in peers.items()}, len(ours))


def _plain_heads(model):
    for head in scenes.raw_heads(model):
        raw, image_hw = [head["output"].astype(np.float32)], head["image_hw"].tolist()
        yield {"raw": raw, "input_hw": (640, 640), "image_hw": image_hw}


def yolo():
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    # The 8-bit model's many ties make each peer keep other boxes.
    segment = list(recorded_heads("yolov8n_seg"))[:3]
    for peer in MAKERS, BY_HAND:
        table = Table(f"`from_yolo` beside {peer}: float32 heads at score 0.25, per image", [peer])
        _add(table, "v8", _plain_heads("yolov8n"), "v8")
        if peer == BY_HAND:
            _add(table, "v5", _plain_heads("yolov5n"), "v5")
        _add(table, "segment", segment, "v8", "segment")
        _add(table, "segment, images 3 times the size", segment, "v8", "segment", times=3)
        if peer == MAKERS:
            _add(table, "pose", recorded_heads("yolov8n_pose"), "v8", "pose", classes=1)
            _add(table, "obb", recorded_heads("yolo26n_obb_dense"), "v8", "obb", classes=15)
            _add(table, "end2end", recorded_heads("yolo26n"), "end2end")
