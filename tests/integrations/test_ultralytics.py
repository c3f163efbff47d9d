import itertools

import numpy as np
import onnxruntime
import pytest
import torch

import boxcull
from benchmarks import detectors, scenes
from tests.integrations.test_torchvision import both, same

pytestmark = pytest.mark.filterwarnings("ignore")  # Ultralytics and the exporter have many.

IMAGE = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)


def suppress(*arguments, **options):
    return detectors.ultralytics().utils.nms.non_max_suppression(*arguments, **options)


def predict(model, **options):
    return model.predict(IMAGE, imgsz=64, **{"conf": 0.2, **options})[0]


def head(seed, extras):
    """Three images, of which the last has no candidate. The scores have ties."""
    rng = np.random.default_rng(seed)
    boxes = boxcull.convert(scenes.objects(900, seed=seed).boxes, "xyxy", "cxcywh")
    scores = (rng.random((900, 80)) ** 60).round(2)
    scores[600:] = 0
    rows = np.hstack([boxes, scores, rng.normal(size=(900, extras))]).astype(np.float32)
    return torch.from_numpy(rows.reshape(3, 300, -1).transpose(0, 2, 1).copy())


@pytest.mark.parametrize("extras", [0, 3])
def test_their_nms_answers_as_before(extras, calls):
    detectors.ultralytics()
    choices = {
        "multi_label": [False, True],
        "agnostic": [False, True],
        "classes": [None, [3, 70, 79], 5],
        "max_det": [300, 7],
    }
    cases = [dict(zip(choices, v, strict=True)) for v in itertools.product(*choices.values())]

    def work():
        options = {"nc": 80 if extras else 0, "return_idxs": True}
        return [
            suppress((head(seed, extras), None), 0.25, 0.6, **options, **case)
            for seed, case in enumerate(cases)
        ]

    same(*both(work))
    assert len(calls) == 3 * len(cases)


def test_only_the_best_candidates_take_part_past_their_cap(calls):
    heads = head(0, 0)
    heads[:, 4:] = torch.randperm(3 * 80 * 300).view(3, 80, 300) / 72000  # No ties.
    same(*both(lambda: suppress(heads, 0.9, 0.5, multi_label=True, max_nms=100)))
    assert calls == [100] * 3


def test_what_we_do_not_cover_is_left_to_them():
    holed = head(0, 0)
    holed[0, 2] = -holed[0, 2]
    holed[1, 9, ::2] = torch.nan

    def work():
        return [
            suppress(head(0, 1), nc=80, rotated=True),
            suppress(head(0, 0).double()),
            suppress(torch.rand(2, 9, 6, generator=torch.Generator().manual_seed(0))),
            suppress(holed),
            suppress(holed[1:], multi_label=True),
        ]

    same(*both(work))


def test_real_heads_at_validation_settings():
    paths = sorted(scenes.DATA.glob("raw/yolov8n_*.npz")) or pytest.skip("no real heads")
    heads = [torch.tensor(np.load(path)["output"]).float() for path in paths]
    same(*both(lambda: [suppress(each, 0.001, 0.7, multi_label=True) for each in heads]))


def test_predict_and_export_with_nms(tmp_path, monkeypatch, calls):
    monkeypatch.chdir(tmp_path)
    model = detectors.yolo()
    found, expected = both(lambda: predict(model).boxes.data)
    same(found, expected)
    assert max(calls) > len(expected) > 5

    with boxcull.accelerate():
        file = model.export(format="onnx", nms=True, imgsz=64, conf=0.2, simplify=False)
    pixels = IMAGE[None, :, :, ::-1].transpose(0, 3, 1, 2) / np.float32(255)
    rows = onnxruntime.InferenceSession(file).run(None, {"images": pixels})[0][0]
    np.testing.assert_allclose(rows[rows[:, 4] > 0, 4:], expected[:, 4:], atol=1e-3)


def rows_of(result):
    """Everything about each detection, with the score last."""
    data = (result.boxes or result.obb).data
    others = [each.data.flatten(1) for each in (result.masks, result.keypoints) if each is not None]
    return torch.cat([data[:, :-2], data[:, -1:], *others, data[:, -2:-1]], 1)


@pytest.mark.parametrize("task", ["", "-seg", "-pose", "-obb"])
def test_soft_nms_in_predict(task):
    model = detectors.yolo(f"yolov8n{task}.yaml")
    hard, candidates = rows_of(predict(model)), rows_of(predict(model, iou=1.0))
    with boxcull.use_soft_nms(model, sigma=3.0):
        soft = rows_of(predict(model))
    same(rows_of(predict(model)), hard)

    # Each row is a candidate, with its own mask or keypoints, and with a score that is no higher.
    distances = torch.cdist(soft[:, :-1], candidates[:, :-1], p=float("inf")).min(1)
    assert distances.values.max() < 1e-3
    ratios = soft[:, -1] / candidates[distances.indices, -1]
    assert ratios.max() == 1
    assert ratios.min() < 0.99
    assert (soft[:, -1].diff() <= 0).all()
    assert soft[:, -1].min() > 0.2


def test_soft_nms_in_val_is_the_papers(tmp_path):
    model, seen = detectors.yolo(), []
    validator = model.task_map["detect"]["validator"]

    class Watched(validator):
        def update_metrics(self, found, batch):
            seen.append({key: values.clone() for key, values in found[0].items()})
            super().update_metrics(found, batch)

    def validate(**options):
        options |= {"data": data, "project": tmp_path, "imgsz": 64, "plots": False, "workers": 0}
        model.val(Watched, conf=0.25, **options)
        return seen.pop()

    data = detectors.yolo_dataset(tmp_path, count=1)
    candidates = validate(iou=1.0, max_det=10**5)
    with boxcull.use_soft_nms(model, decay="linear", iou_threshold=0.1, max_detections=400):
        soft = validate()
    boxes, scores, labels = (candidates[key].numpy() for key in ("bboxes", "conf", "cls"))
    keep, decayed = boxcull.soft_nms(
        boxes, scores, decay="linear", iou_threshold=0.1, labels=labels, score_threshold=0.25
    )
    assert not np.array_equal(keep[:400], np.arange(len(keep[:400])))
    np.testing.assert_allclose(soft["conf"], decayed[:400], rtol=1e-5)
    np.testing.assert_array_equal(soft["bboxes"], boxes[keep[:400]])


def test_soft_nms_is_applied_to_an_exported_model_after_loading(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = detectors.yolo()
    with boxcull.use_soft_nms(model, sigma=3.0):
        expected = predict(model).boxes.data
        with pytest.warns(UserWarning, match="has no Soft-NMS"):
            file = model.export(format="torchscript", imgsz=64)
    loaded = detectors.ultralytics().YOLO(file, task="detect")
    with boxcull.use_soft_nms(loaded, sigma=3.0):
        found = predict(loaded).boxes.data
    torch.testing.assert_close(found[:20], expected[:20], rtol=0, atol=0.01)


def test_an_nms_free_model_is_refused():
    model = detectors.ultralytics().YOLO("yolo26n.yaml")
    with boxcull.use_soft_nms(model), pytest.raises(boxcull.InputError, match="NMS-free"):
        predict(model, nms=False)
