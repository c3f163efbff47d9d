"""The guide's first program, run by ONNX Runtime on a model with constant outputs."""

import re
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from tests.records.decoding.made import Scene

GUIDE = Path(__file__).parents[3] / "docs" / "yolo.md"


def save_model(path, outputs):
    describe, names = onnx.helper.make_tensor_value_info, ["output0", "output1"][: len(outputs)]
    graph = onnx.helper.make_graph(
        [],
        "constant",
        [describe("images", onnx.TensorProto.FLOAT, (1, 3, 640, 640))],
        [describe(name, onnx.TensorProto.FLOAT, None) for name in names],
        list(map(onnx.numpy_helper.from_array, outputs, names)),
    )
    opsets = [onnx.helper.make_opsetid("", 17)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb"])
def test_from_a_session_to_a_picture(tmp_path, monkeypatch, task):
    program = re.search(r"(?s)```python\n(.*?)```", GUIDE.read_text("utf-8"))[1]
    monkeypatch.chdir(tmp_path)
    Path("program.py").write_text(program.replace('"segment"', repr(task)))
    scene = Scene("v8", task, input_hw=(640, 640))
    save_model("yolo11n-seg.onnx", scene.raw)
    Image.new("RGB", (640, 640)).save("street.jpg")
    scene.check(runpy.run_path("program.py")["found"])
    assert np.asarray(Image.open("found.jpg")).max() > 100
