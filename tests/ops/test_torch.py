"""Gradients, and calls that torch records. Each graph is run on input that it has never seen."""

import io

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch.testing import assert_close
from torchvision import ops
from torchvision.tv_tensors import BoundingBoxes

import boxcull
from benchmarks import scenes
from boxcull.compat import opencv, tutorial
from boxcull.compat import torchvision as drop_in
from tests.boundaries import lattice

# torch's exporters warn of their own deprecations, and of the constants that they make.
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning",
    "ignore::FutureWarning",
    "ignore::UserWarning",
    "ignore:torch.tensor results are registered as constants",
)

METRICS = ["iou", "ios", "giou", "diou", "ciou"]


def scene(seed, count=60):
    """Whole-numbered boxes with tied scores, labels and image ids."""
    boxes, scores, labels = map(torch.tensor, lattice(seed, count=count))
    return boxes.float(), scores.float(), labels * 1000 - 7, torch.arange(count) % 3 * -5


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, boxes, scores, labels, image_ids):
        return self.function(boxes, scores, labels, image_ids)


def hard(boxes, scores, labels, image_ids):
    flipped = torch.where(scores[:, None] > 0.7, boxes.flip(1), boxes)
    rows = (scores > 0.3).nonzero()[:, 0]
    options = {"labels": labels, "image_ids": image_ids}
    return (
        boxes[boxcull.nms(boxes, scores)],
        boxcull.nms(boxes[rows], scores[rows], labels=labels[rows].int()),
        boxcull.nms(boxes, scores - 0.5, 0.25, labels=labels, score_threshold=-0.25),
        boxcull.nms(boxes, scores, 0.5, box_format="cxcywh", max_detections=4),
        boxcull.nms(boxes, scores, 0.2, **options, max_detections=5),
        boxcull.nms(boxes, scores, 0.0, image_ids=image_ids < 0),
        drop_in.box_iou(drop_in.box_convert(boxes, "xywh", "xyxy"), flipped),
        drop_in.nms(flipped, scores, 0.6),
        drop_in.batched_nms(flipped, scores, labels, 0.3),
        drop_in.batched_nms(boxes, scores, labels, -1.0),
        boxcull.iou(
            boxcull.convert(boxes, "xyxy", "xywh"), boxes, box_format="xywh", metric="giou"
        ),
    )


def everything(boxes, scores, labels, image_ids):
    rotated = torch.cat([boxes, scores[:, None]], 1)
    return (
        *hard(boxes, scores, labels, image_ids),
        *boxcull.soft_nms(boxes, scores, labels=labels, sigma=0.3),
        *boxcull.soft_nms(boxes, scores.half(), decay="linear", max_detections=7),
        *boxcull.matrix_nms(boxes, scores, image_ids=image_ids),
        boxcull.nms(rotated, scores, box_format="rotated_rad", metric="ios"),
        boxcull.iou(rotated, rotated, box_format="rotated_rad"),
        boxcull.iou(boxes, boxes.flip(0), paired=True, metric="ciou"),
        boxcull.convert(boxcull.convert(rotated, "rotated_rad", "quad"), "quad", "xyxy"),
        drop_in.box_iou(rotated, rotated, "xywhr"),
        tutorial.intersection_over_union(boxes, boxes.flip(0)),
    )


def traced(function):
    return torch.jit.trace(Model(function), scene(0), check_trace=False)


def program(function):
    return torch.export.export(Model(function), scene(0), dynamic_shapes=DYNAMIC)


def exported(function):
    return program(function).module()


def compiled(function):
    return torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")


DYNAMIC = [{0: torch.export.Dim("count")}] * 4
NAMES = ["boxes", "scores", "labels", "image_ids"]


def onnx_of_program(function):
    return torch.onnx.export(program(function), verbose=False).model_proto


def onnx_of_model(function):
    model = Model(function).eval()
    return torch.onnx.export(model, scene(0), dynamic_shapes=DYNAMIC, verbose=False).model_proto


def onnx_by_trace(function):
    axes, file = {name: {0: "count"} for name in NAMES}, io.BytesIO()
    torch.onnx.export(
        Model(function), scene(0), file, dynamo=False, input_names=NAMES, dynamic_axes=axes
    )
    return onnx.load_from_string(file.getvalue())


@pytest.mark.parametrize("record", [traced, exported, compiled])
def test_a_graph_answers_for_new_input(record):
    graph = record(everything)
    for seed, count in (1, 60), (2, 131):
        assert_close(graph(*scene(seed, count)), everything(*scene(seed, count)))


def test_torch_compile_steps_out_of_its_graph_for_other_input():
    def mixed(boxes, scores, labels, _):
        names = [str(label) for label in labels.tolist()]
        keep = boxcull.nms(boxes * 2, scores, labels=names)
        return keep, boxcull.iou(boxes[keep], [[0, 0, 4, 4]]), record(boxes, scores).nms().boxes

    graph = torch.compile(mixed, backend="eager")
    for seed in 0, 1:
        assert_close(graph(*scene(seed)), mixed(*scene(seed)))


def plain(boxes, scores, labels, image_ids):
    return boxcull.nms(boxes, scores), drop_in.batched_nms(boxes, scores, labels + image_ids, 0.6)


@pytest.mark.parametrize(
    ("export", "function"), [(onnx_of_model, hard), (onnx_of_program, plain), (onnx_by_trace, hard)]
)
def test_onnx_runtime_answers_for_new_input(export, function):
    model = export(function)
    assert {node.domain for node in model.graph.node} == {""}
    assert "NonMaxSuppression" in {node.op_type for node in model.graph.node}
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for seed, count in enumerate([60, 131, 400, 1, 0]):
        given = scene(seed + 1, count)
        found = session.run(None, {n: t.numpy() for n, t in zip(NAMES, given, strict=True)})
        assert_close(list(map(torch.from_numpy, found)), list(function(*given)))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda b, s, *_: boxcull.soft_nms(b, s), "no operator that decays"),
        (lambda b, s, *_: boxcull.nms(b, s, metric="diou"), "takes only axis-aligned"),
        (lambda b, s, *_: boxcull.nms(b[:, :2], s, box_format="interval"), "only axis-aligned"),
        (lambda b, s, *_: boxcull.nms(b.double(), s), r"pass boxes\.float"),
    ],
)
def test_what_onnx_cannot_hold_raises(function, cause):
    with pytest.raises(boxcull.InputError, match=cause):
        onnx_by_trace(function)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_tag_is_read_before_a_graph_drops_it():
    def tagged(boxes, scores, *_):
        return boxcull.nms(BoundingBoxes(boxes, format="XYWH", canvas_size=(9, 9)), scores)

    with pytest.raises(boxcull.InputError, match="is tagged XYWH"):
        traced(tagged)


def record(boxes, scores):
    return boxcull.Detections(boxes, scores)


@pytest.mark.parametrize("graph", [traced, exported])
@pytest.mark.parametrize(
    "function",
    [
        lambda b, s, *_: boxcull.explain(b, s),
        lambda b, s, *_: record(b, s).nms().boxes,
        lambda b, s, *_: boxcull.fuse([record(b, s), record(b, s)]).boxes,
        lambda b, s, *_: boxcull.from_yolo(torch.cat([b, s[:, None]], 1).T[None], "v8").boxes,
        lambda b, s, *_: boxcull.nms([b[0], b[1]], [0.5, 0.4]),
        lambda b, s, labels, _: boxcull.nms(np.ones((60, 4)), np.ones(60), labels=labels),
        lambda b, s, *_: boxcull.nms(b, s, s.mean()),
        lambda b, s, *_: opencv.NMSBoxes(b, s, 0.1, 0.5),
    ],
)
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_no_other_call_becomes_a_constant(graph, function):
    with pytest.raises(boxcull.InputError, match=r"torch (is recording|records)"):
        graph(function)


def pairs():
    """Apart, overlapping, equal, nested and touching."""
    a, b = torch.tensor(scenes.objects(80, per_object=20).boxes).double().split(40)
    a[0], a[1], b[1] = b[0], torch.tensor([0, 0, 4, 4]), torch.tensor([4, 1, 9, 3])
    return a.requires_grad_(), b.requires_grad_()


def plain_iou_loss(a, b):
    shared, union = ops._utils._loss_inter_union(a, b)
    return 1 - shared / union


@pytest.mark.parametrize(
    ("metric", "loss"),
    [
        ("iou", plain_iou_loss),
        ("giou", ops.generalized_box_iou_loss),
        ("diou", ops.distance_box_iou_loss),
        ("ciou", ops.complete_box_iou_loss),
    ],
)
def test_the_gradient_is_that_of_torchvisions_loss(metric, loss):
    a, b = pairs()
    found, expected = 1 - boxcull.iou(a, b, metric=metric, paired=True), loss(a, b)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(each.sum(), (a, b)) for each in (found, expected)))


def test_gradients_for_each_sample_by_torch_func():
    a, b = pairs()
    slope = torch.func.grad(lambda one, other: boxcull.iou(one[None], other[None]).sum())
    (expected,) = torch.autograd.grad(boxcull.iou(a, b, paired=True).sum(), a)
    assert_close(torch.func.vmap(slope)(a, b), expected)


def test_the_gradient_of_ios_is_its_slope():
    a, b = (boxes[2:8].detach().requires_grad_() for boxes in pairs())
    assert torch.autograd.gradcheck(lambda a, b: boxcull.iou(a, b, metric="ios"), (a, b))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("box_format", ["xyxy", "yxyx", "xywh", "cxcywh", "xyxy_inclusive"])
def test_a_gradient_changes_no_value(metric, box_format):
    corners = torch.cat([scene(0)[0], torch.ones(2, 4)])  # With boxes that have no area.
    boxes = boxcull.convert(corners, "xyxy", box_format)
    for a, b in (boxes, boxes), (boxes.half(), boxes[:9]), (boxes, boxes.tolist()):
        tracked, options = a.clone().requires_grad_(), {"box_format": box_format, "metric": metric}
        found = boxcull.iou(tracked, b, **options)
        assert_close(found, boxcull.iou(a, b, **options))
        assert torch.autograd.grad(found.sum(), tracked)[0].isfinite().all()


def test_small_boxes_on_a_map_keep_their_size_with_a_gradient():
    boxes = torch.tensor([[500000, 4600000, 0.4, 0.4]], requires_grad=True)
    assert_close(boxcull.iou(boxes, boxes, box_format="cxcywh"), torch.ones(1, 1))


def test_a_gradient_excuses_no_bad_input():
    boxes = torch.tensor([[0.0, 0, 1, 1], [5, 5, 2, 2]], requires_grad=True)
    with pytest.raises(boxcull.InputError, match="a: row 1 has x2 < x1"):
        boxcull.iou(boxes, boxes[:1])
    with pytest.raises(boxcull.InputError, match="equal lengths"):
        boxcull.iou(boxes[:1], boxes[[0, 0]], paired=True)
    with pytest.raises(ValueError, match="a requires grad"):
        boxcull.iou(boxes[:1, 1:3], boxes[:1, 1:3], box_format="interval")
