"""Other libraries' detectors with random weights, for tests and benchmarks. Nothing is fetched."""

import atexit
import functools
import os
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image


@functools.cache
def ultralytics():
    """Imported offline, with its own settings folder, and its changes to other packages undone."""
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    os.environ.update(
        YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0", YOLO_CONFIG_DIR=folder.name
    )
    before = Image.open, torch.save
    with np.printoptions():
        import ultralytics.utils.nms
    Image.open, torch.save = before
    torch.set_printoptions(profile="default")
    (ultralytics.utils.USER_CONFIG_DIR / "Arial.ttf").touch()  # Validation would download it.
    return ultralytics


def yolo(name="yolov8n.yaml", size=64):
    """A model whose scores and boxes vary. As it comes, its signal dies out on the way."""
    torch.manual_seed(0)
    model = ultralytics().YOLO(name)
    network = model.model.train()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        network(torch.rand(8, 3, size, size))
        for branch in network.model[-1].cv3:
            branch[-1].bias.fill_(-1.5)
    network.eval()
    return model


def yolo_dataset(folder, count=2, size=64):
    """Writes images of noise with one object each. Returns the path that `val` takes."""
    folder, rng = Path(folder), np.random.default_rng(0)
    for part in "images", "labels":
        (folder / part).mkdir()
    for i in range(count):
        pixels = rng.integers(256, size=(size, size, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / "images" / f"{i}.bmp")
        (folder / "labels" / f"{i}.txt").write_text("0 0.5 0.5 0.4 0.4\n")
    (folder / "data.yaml").write_text("train: images\nval: images\nnc: 80\n")
    return str(folder / "data.yaml")


def sahi_predictions(boxes, scores, labels):
    from sahi.prediction import ObjectPrediction

    rows = zip(boxes.clip(0).tolist(), scores.tolist(), labels.tolist(), strict=True)
    return [ObjectPrediction(box, label, score=score) for box, score, label in rows]
