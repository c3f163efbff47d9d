import copy
import functools
import io

import onnxruntime
import pytest
import torch
import torchvision
from torch.testing import assert_close
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator

import boxcull
from benchmarks import scenes
from tests.boundaries import TWENTIETHS, lattice, pair_at

same = functools.partial(assert_close, rtol=0, atol=0)
ignore_deprecations = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)


def both(work):
    """What `work` gives with `accelerate`, and without."""
    with boxcull.accelerate():
        found = work()
    return found, work()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_operators_answer_as_before(dtype, calls):
    cases = [(torch.tensor(pair_at(t)), torch.ones(2), torch.zeros(2), t) for t in TWENTIETHS]
    for seed, threshold in enumerate([0, *TWENTIETHS, 1]):
        boxes, scores, labels = map(torch.tensor, lattice(seed))
        # Classes this far apart round the moved boxes, and negative boxes collide.
        cases.append((boxes * 0.37 - 4, scores, labels * 1000 ** (seed % 3), threshold))
    cases.append((*map(torch.tensor, scenes.objects(1500, classes=9)), 0.5))

    def work():
        ops = torchvision.ops
        typed = [(b.to(dtype), s.to(dtype), labels, t) for b, s, labels, t in cases]
        return [(ops.nms(b, s, t), ops.batched_nms(b, s, labels, t)) for b, s, labels, t in typed]

    same(*both(work))
    assert len(calls) == 2 * len(cases)


def test_real_candidates_are_kept_as_before(recorded):
    images = [list(map(torch.tensor, image)) for image in recorded("coco/yolov8n")[::4]]
    same(*both(lambda: [torchvision.ops.batched_nms(*image, 0.6).sort()[0] for image in images]))


def test_odd_input_keeps_torchvisions_answer_or_error():
    boxes, scores, labels = (torch.tensor(column).float() for column in lattice(0))
    holed = boxes.clone()
    holed[3, 1] = torch.nan

    def work():
        ops = torchvision.ops
        with pytest.raises(RuntimeError, match="same type"):
            ops.nms(boxes, scores.double(), 0.5)
        with pytest.raises(RuntimeError, match="4 elements"):
            ops.nms(boxes[:, :3], scores, 0.5)
        odd = [(holed, 0.5), (boxes.flip(1), 0.5), (boxes, -1), (boxes, 7)]
        odd.append((boxes.clone().requires_grad_(), 0.5))
        empty = ops.batched_nms(torch.empty(0), None, None, None)
        slope = torch.func.grad(lambda b: b[ops.batched_nms(b, scores, labels, 0.5)].sum())(boxes)
        return (empty, slope), [
            (ops.nms(b, scores, t), ops.batched_nms(b, scores, labels, t)) for b, t in odd
        ]

    same(*both(work))


class Suppressor(torch.nn.Module):
    def forward(self, boxes, scores, labels):
        return torchvision.ops.batched_nms(boxes, scores, labels, 0.5)


@ignore_deprecations
def test_graphs_still_hold_torchvisions_operator(calls):
    example, new = (tuple(map(torch.tensor, scenes.objects(n, classes=3))) for n in (40, 90))
    expected, file, names = Suppressor()(*new), io.BytesIO(), ["boxes", "scores", "labels"]
    with boxcull.accelerate():
        same(torch.jit.script(Suppressor())(*new), expected)
        assert calls == [90]
        same(torch.jit.trace(Suppressor(), example)(*new), expected)
        same(torch.compile(Suppressor(), fullgraph=True, backend="eager")(*new), expected)
        axes = {name: {0: "count"} for name in names}
        torch.onnx.export(
            Suppressor(), example, file, dynamo=False, input_names=names, dynamic_axes=axes
        )
    inputs = {name: tensor.numpy() for name, tensor in zip(names, new, strict=True)}
    (found,) = onnxruntime.InferenceSession(file.getvalue()).run(None, inputs)
    same(torch.from_numpy(found), expected)


def small_detector(kind):
    torch.manual_seed(0)
    backbone = torch.nn.Conv2d(3, 32, 8, 8)
    backbone.out_channels = 32
    anchors, sizes = AnchorGenerator(((16, 32),), ((1.0,),)), {"min_size": 48, "max_size": 48}
    if kind == "SSD":
        backbone.out_channels = [32]
        return detection.ssd.SSD(backbone, DefaultBoxGenerator([[2]]), (48, 48), 3).eval()
    if kind == "FCOS":
        sizes |= {"anchor_generator": AnchorGenerator(((8,),), ((1.0,),)), "score_thresh": 0.01}
        model = detection.FCOS(backbone, 3, **sizes)
        torch.nn.init.constant_(model.head.regression_head.bbox_reg.bias, 2)
        return model.eval()
    if kind == "RetinaNet":
        return detection.RetinaNet(
            backbone, 3, anchor_generator=anchors, score_thresh=0.001, **sizes
        ).eval()
    sizes |= {"rpn_anchor_generator": anchors, "box_detections_per_img": 12}
    if kind == "KeypointRCNN":
        sizes["keypoint_head"] = torch.nn.Conv2d(32, 512, 1)
    if kind == "MaskRCNN":
        sizes["mask_head"] = torch.nn.Conv2d(32, 256, 1)
    return getattr(detection, kind)(backbone, 3, **sizes).eval()


KINDS = ["FasterRCNN", "MaskRCNN", "KeypointRCNN", "RetinaNet", "FCOS", "SSD"]


@torch.no_grad()
def detect(model):
    return model(list(torch.rand(2, 3, 48, 48, generator=torch.Generator().manual_seed(1))))


@pytest.mark.parametrize("kind", KINDS)
def test_a_detector_answers_as_before(kind, calls):
    model = small_detector(kind)
    same(*both(lambda: detect(model)))
    assert min(calls) > 10


@pytest.mark.parametrize("kind", KINDS)
def test_soft_nms_in_a_detector(kind):
    model = small_detector(kind)
    hard, unsuppressed = detect(model), copy.deepcopy(model)
    heads = getattr(unsuppressed, "roi_heads", unsuppressed)
    limit, heads.nms_thresh, heads.detections_per_img = heads.detections_per_img, 1.0, 10**6

    with boxcull.use_soft_nms(model, sigma=2.0):
        soft = detect(model)
        same(detect(small_detector(kind)), hard)
    same(detect(model), hard)

    for found, candidates in zip(soft, detect(unsuppressed), strict=True):
        boxes, scores, labels = (candidates[key].numpy() for key in ("boxes", "scores", "labels"))
        keep, decayed = boxcull.soft_nms(
            boxes, scores, sigma=2.0, labels=labels, score_threshold=heads.score_thresh
        )
        expected = {key: values[keep[:limit]] for key, values in candidates.items()}
        assert (decayed[:limit] < scores[keep[:limit]]).any()
        assert_close(found, expected | {"scores": torch.tensor(decayed[:limit]).float()})


def test_the_latest_call_counts_and_a_copy_is_its_own_model():
    model = small_detector("SSD")
    hard, first = detect(model), boxcull.use_soft_nms(model, max_detections=3)
    second = boxcull.use_soft_nms(model, max_detections=5, score_threshold=0.001)
    twin = copy.deepcopy(model)
    first.undo()
    assert len(detect(model)[0]["boxes"]) == 5
    second.undo()
    same(detect(model), hard)
    assert len(detect(twin)[0]["boxes"]) == 5


@ignore_deprecations
def test_torchscript_does_not_drop_soft_nms_silently():
    model = small_detector("SSD")
    with boxcull.use_soft_nms(model), pytest.raises(RuntimeError, match="undo use_soft_nms"):
        torch.jit.script(model)
    assert not hasattr(model, "__prepare_scriptable__")


@ignore_deprecations
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_trace_keeps_soft_nms():
    class Scores(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = small_detector("FasterRCNN")

        def forward(self, image):
            return self.model([image])[0]["scores"]

    scores, (example, new) = Scores().eval(), torch.rand(2, 3, 48, 48)
    with boxcull.use_soft_nms(scores.model, sigma=9), torch.no_grad():
        assert_close(torch.jit.trace(scores, example, check_trace=False)(new), scores(new))


def test_a_wrong_model_or_option_changes_nothing():
    model = small_detector("SSD")
    with pytest.raises(TypeError, match="not this Linear"):
        boxcull.use_soft_nms(torch.nn.Linear(1, 1))
    with pytest.raises(TypeError, match="not labels"):
        boxcull.use_soft_nms(model, labels=[1])
    with pytest.raises(boxcull.InputError, match="sigma must be positive"):
        boxcull.use_soft_nms(model, sigma=-1)
    assert "postprocess_detections" not in vars(model)
