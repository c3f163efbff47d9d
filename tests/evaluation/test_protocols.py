"""Shapes other than boxes, VOC's rules, markers and caps."""

import contextlib
import io
import json
import subprocess
import sys

import hotcoco
import numpy as np
import pytest
import shapely
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import boxcull
from benchmarks import ground_truth
from boxcull import Detections, InputError, Masks, Poses, Truth, evaluate, tune
from boxcull._evaluation import coco, overlaps
from tests.evaluation.reference import voc_ap
from tests.evaluation.test_evaluate import CANDIDATES, TRUTH, shared


def corners(record):
    return record.replace(boxes=boxcull.convert(record.boxes, "xywh", "xyxy"), box_format="xyxy")


def with_masks(record):
    """A triangle in each box."""
    rings = [[[x, y, x + w, y, x, y + h]] for x, y, w, h in record.boxes.tolist()]
    return record.replace(masks=Masks.from_polygons(rings, (300, 300)))


def with_keypoints(record, hidden=0.0):
    rng = np.random.default_rng(0)
    places = record.boxes[:, None, :2] + record.boxes[:, None, 2:] * rng.random((17, 2))
    is_seen = rng.random((len(record), 17)) >= hidden
    is_seen[::9] &= not hidden
    return record.replace(keypoints=np.dstack([places, 2 * is_seen]))


def turned(record):
    angles = 0.3 * record.labels + 0.01 * record.boxes[:, 0]
    boxes = np.column_stack([boxcull.convert(record.boxes, "xywh", "cxcywh"), angles])
    return record.replace(boxes=boxes, box_format="rotated_rad")


def as_quads(record):
    return record.replace(
        boxes=boxcull.convert(record.boxes, "rotated_rad", "quad"), box_format="quad"
    )


SHAPES = {
    "bbox": lambda: (CANDIDATES, TRUTH),
    "segm": lambda: (with_masks(CANDIDATES), with_masks(TRUTH)),
    "keypoints": lambda: (with_keypoints(CANDIDATES), with_keypoints(TRUTH, hidden=0.3)),
    None: lambda: (turned(CANDIDATES), turned(TRUTH)),
}


def entries(record, iou_type):
    fields = {"image_id": record.image_ids, "category_id": record.labels, "bbox": record.boxes}
    fields = {name: values.tolist() for name, values in fields.items()}
    if iou_type == "segm":
        fields["segmentation"] = record.masks.to_rle()
    else:
        fields["keypoints"] = record.keypoints.reshape(len(record), -1).tolist()
        fields["num_keypoints"] = (record.keypoints[..., 2] > 0).sum(axis=1).tolist()
    for name, column in {"score": "scores", "area": "area", "iscrowd": "iscrowd"}.items():
        if getattr(record, column, None) is not None:
            fields[name] = getattr(record, column).tolist()
    rows = enumerate(zip(*fields.values(), strict=True), 1)
    return [dict(zip(fields, row, strict=True), id=number) for number, row in rows]


@pytest.mark.parametrize("iou_type", ["segm", "keypoints"])
def test_masks_and_keypoints_score_as_in_pycocotools(iou_type):
    found, truth = SHAPES[iou_type]()
    theirs = COCO()
    theirs.dataset = {
        "images": [{"id": key, "height": 300, "width": 300} for key in truth.images],
        "categories": [{"id": key} for key in truth.categories],
        "annotations": entries(truth, iou_type),
    }
    with contextlib.redirect_stdout(io.StringIO()):
        theirs.createIndex()
        run = COCOeval(theirs, theirs.loadRes(entries(found, iou_type)), iou_type)
        run.evaluate(), run.accumulate(), run.summarize()
    result = evaluate(found, truth, iou_type=iou_type)
    np.testing.assert_allclose(result.stats, run.stats, rtol=0, atol=1e-12)
    cells = [cell for cell in run.evalImgs if cell and cell["aRng"] == [0, 1e10]]
    for cell in cells:
        rows = np.array(cell["dtIds"], int) - 1
        assert result.match[rows].tolist() == (cell["dtMatches"][0] - 1).tolist()
    assert result.is_true.sum() > 50
    assert result.notes[0].startswith(f"The {'masks' if iou_type == 'segm' else iou_type} were")


@pytest.mark.parametrize("iou_type", SHAPES)
def test_our_curves_equal_hotcocos_with_every_marker(iou_type, monkeypatch):
    found, truth = SHAPES[iou_type]()
    rows = np.arange(len(truth))
    truth = truth.replace(ignore=rows % 7 == 0, dont_care=rows % 31 == 0)
    options = {"iou_type": iou_type, "max_detections": 12}
    theirs = evaluate(found, truth, **options)
    monkeypatch.setattr(coco, "_CLASSES_AT_ONCE", 2)
    assert evaluate(found, truth, **options).figures == pytest.approx(theirs.figures, abs=1e-12)
    monkeypatch.setattr(coco, "IOU_TYPES", {})
    monkeypatch.setattr(overlaps, "_PAIRS_AT_ONCE", 20)
    assert evaluate(found, truth, **options).figures == pytest.approx(theirs.figures, abs=1e-12)
    assert 0.1 < theirs.ap < 0.9


@pytest.mark.parametrize(
    ("results", "truth", "iou_type"),
    [
        ("segm/results.json", "segm/truth.json", "segm"),
        ("pose/results.json", "pose/truth.json", "keypoints"),
    ],
)
def test_recorded_figures_of_real_masks_and_poses(results, truth, iou_type):
    expected = json.loads(shared("segm/reference_ap.json").read_text())[iou_type]
    result = evaluate(boxcull.read(shared(results)), boxcull.read(shared(truth)), iou_type=iou_type)
    np.testing.assert_allclose(result.stats, expected, rtol=0, atol=1e-9)


def test_cocoapis_published_mask_figures():
    found = boxcull.read(shared("formats/coco/instances_val2014_fakesegm100_results.json"))
    truth = boxcull.read(shared("formats/coco/instances_val2014_100_segm.json"))
    published = [0.319545, 0.562288, 0.298927, 0.387374, 0.310183, 0.326934]
    published += [0.268230, 0.415449, 0.416839, 0.469450, 0.376759, 0.381472]
    result = evaluate(found, truth, iou_type="segm")
    np.testing.assert_allclose(result.stats, published, rtol=0, atol=5e-7)


def test_the_report_says_which_shapes_were_evaluated():
    found, truth = SHAPES["segm"]()
    result = evaluate(found, truth)
    assert result.ap == evaluate(CANDIDATES, TRUTH).ap
    assert "The boxes were evaluated. The iou_type segm evaluates the masks." in str(result)
    with pytest.raises(InputError, match="truth has no masks, which iou_type='segm' compares"):
        evaluate(found, TRUTH, iou_type="segm")
    with pytest.raises(InputError, match=r"masks of \(600, 600\) and of \(300, 300\)"):
        evaluate(found.replace(masks=found.masks.transform(2)), truth, iou_type="segm")


def test_other_skeletons_need_their_sigmas():
    points = np.array([[[0, 0], [10, 0], [0, 10]]], float)
    found = Detections([[0, 0, 10, 10]], [1], keypoints=np.add(points, [2, 0]))
    with pytest.raises(InputError, match="3 keypoints, not COCO's 17"):
        evaluate(found, Truth(found.boxes, keypoints=points), iou_type="keypoints")
    truth = Truth(found.boxes, keypoints=Poses(points, sigmas=[0.2] * 3))
    result = evaluate(found, truth, iou_type="keypoints")
    assert result.overlap == pytest.approx(np.exp(-4 / (2 * 100 * 0.4**2)))  # 0.88
    assert result.ap == pytest.approx(0.8)


def test_oriented_boxes_score_alike_in_every_format():
    found, truth = SHAPES[None]()
    expected = evaluate(found, truth)
    assert isinstance(expected.analysis, hotcoco.COCOeval)
    degrees = found.replace(
        boxes=boxcull.convert(found.boxes, "rotated_rad", "cxcywhr"), box_format="cxcywhr"
    )
    for pair in (degrees, truth), (found, as_quads(truth)), (as_quads(found), as_quads(truth)):
        result = evaluate(*pair)
        assert result.ap == pytest.approx(expected.ap, abs=1e-9)
        assert result.match.tolist() == expected.match.tolist()


@pytest.mark.parametrize(
    ("box_format", "shape", "other"),
    [
        ("interval", [0, 10], [0, 7.2]),
        ("xyzxyz", [0, 0, 0, 10, 10, 10], [0, 0, 0, 10, 10, 7.2]),
        ("circle", [9, 9, 10], [9, 9, 72**0.5]),
        ("polygon", [[0, 0], [10, 0], [0, 10]], [[0, 0], [10, 0], [0, 7.2]]),
    ],
)
def test_any_shape_can_be_evaluated(box_format, shape, other):
    found = Detections([other], [1], box_format=box_format)
    result = evaluate(found, Truth([shape], box_format=box_format))
    assert (result.ap, result.overlap[0]) == pytest.approx((0.5, 0.72))


@pytest.mark.parametrize("year", [2007, 2012])
@pytest.mark.parametrize("iou_threshold", [0.3, 0.5])
def test_voc_figures(year, iou_threshold):
    found, truth = corners(CANDIDATES), corners(TRUTH.replace(iscrowd=None, ignore=TRUTH.iscrowd))
    options = {"protocol": f"voc{year % 100:02}", "iou_threshold": iou_threshold}
    expected = voc_ap(found, truth, year, threshold=iou_threshold)
    assert evaluate(found, truth, **options).figures == {"AP": pytest.approx(expected, abs=1e-12)}
    inclusive = (record.replace(box_format="xyxy_inclusive") for record in (found, truth))
    assert evaluate(*inclusive, **options).ap == pytest.approx(expected, abs=1e-12)


def test_voc_figures_of_quadrilaterals():
    def overlap(a, b):
        a, b = (shapely.Polygon(np.reshape(quad, (4, 2))) for quad in (a, b))
        return a.intersection(b).area / a.union(b).area

    found, truth = map(as_quads, SHAPES[None]())
    found, truth = found[::3], truth.replace(iscrowd=None, ignore=TRUTH.iscrowd)
    expected = voc_ap(found, truth, 2007, overlap)
    assert evaluate(found, truth, protocol="voc07").ap == pytest.approx(expected, abs=1e-12)


def test_voc_calls_a_duplicate_what_coco_gives_to_the_next_object():
    truth = Truth([[0, 0, 100, 100], [10, 0, 110, 100]])
    found = Detections([[0, 0, 100, 100], [2, 0, 102, 100]], [0.9, 0.8])
    assert evaluate(found, truth).match.tolist() == [0, 1]
    assert evaluate(found, truth, protocol="voc12").match.tolist() == [0, -1]


@pytest.mark.parametrize("protocol", ["coco", "voc07", "voc12"])
def test_markers_are_honoured_and_counted(protocol):
    boxes = [[0, 0, 20, 20], [30, 0, 50, 20], [60, 0, 80, 20], [0, 50, 200, 99], [0, 0, 0, 0]]
    truth = Truth(
        boxes,
        labels=["car", "car", "van", "DontCare", "car"],
        image_ids=[1, 1, 1, 1, 2],
        ignore=[0, 1, 1, 0, 0],
        dont_care=[0, 0, 0, 1, 0],
    )
    boxes = [[30, 0, 50, 20], [5, 55, 25, 75], [35, 55, 55, 75], [70, 55, 90, 75], [0, 0, 20, 20]]
    found = Detections(
        boxes, [0.9, 0.8, 0.7, 0.6, 0.5], ["car", "car", "car", "van", "car"], [1] * 5
    )
    result = evaluate(found, truth, protocol=protocol)
    assert (result.ap, result.f1, result.match.tolist()) == (pytest.approx(1), 1, [1, 3, 3, 3, 0])
    assert [figures.name for figures in result.classes] == ["car", "van"]
    assert result.notes[-2:] == [
        "Not counted as objects: 2 difficult or ignored objects, 1 don't-care region, "
        "1 all-zero box.",
        "The truth lists 1 image without objects.",
    ]


def test_the_cap_rises_for_a_full_image_and_says_so():
    starts = 16.0 * np.indices((25, 10)).reshape(2, -1).T
    found = Detections(np.hstack([starts, starts + 12]), np.full(250, 0.9))
    result = evaluate(found, found)
    assert (result.ap, result.figures["AR500"]) == pytest.approx((1, 1))
    assert "An image has 250 objects, so the cap of 100 rose to 500." in result.notes
    capped = evaluate(found, found, max_detections=100)
    assert capped.ap == pytest.approx(41 / 101)
    assert "AP leaves out 150 detections over the cap of 100" in str(capped)
    assert evaluate(found[:100], found[:100]).max_detections == 100


def test_a_cap_of_ones_own_gives_pycocotools_curves():
    theirs = ground_truth.pycocotools(CANDIDATES, ground_truth.as_coco(TRUTH), maxDets=[3]).eval[
        "precision"
    ]
    expected = theirs[..., 0, 0][theirs[..., 0, 0] >= 0].mean()
    assert evaluate(CANDIDATES, TRUTH, max_detections=3).ap == pytest.approx(expected, abs=1e-12)


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory")
def test_memory_follows_the_boxes_not_the_classes():
    code = """if True:
        import numpy as np, re, boxcull
        def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        ids = np.arange(4000)
        found = boxcull.Detections([[0, 0, 40, 40]] * 4000, np.ones(4000), ids, ids)
        boxcull.evaluate(found[:2], found[:2])
        before = peak()
        print(round(boxcull.evaluate(found, found).ap, 9), peak() - before)
    """
    ap, kilobytes = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert (float(ap), int(kilobytes) < 150_000) == (1, True)


def test_the_best_threshold_is_reported_unless_one_is_given():
    result = evaluate(CANDIDATES, TRUTH)
    every = [evaluate(CANDIDATES, TRUTH, score_threshold=cut / 20) for cut in range(20)]
    assert result.best.f1 >= max(other.f1 for other in every) > result.f1
    again = evaluate(CANDIDATES, TRUTH, score_threshold=result.best.score_threshold)
    assert again.counts == result.best
    line = f"F1 {100 * again.f1:.1f}"
    assert f"{line}, at the best score threshold, {again.score_threshold:g}\n" in str(result)
    assert f"{line}\n" in str(again)


@pytest.mark.parametrize(
    ("iou_type", "protocol"),
    [("segm", "coco"), ("keypoints", "coco"), (None, "voc07"), ("bbox", "voc12")],
)
def test_every_shape_and_protocol_can_be_tuned(iou_type, protocol):
    found, truth = SHAPES[iou_type]()
    options = {"iou_type": iou_type, "protocol": protocol}
    methods = ["hard", "weighted_vote"] if iou_type == "bbox" else "hard"
    result = tune(found, truth, methods=methods, **options)
    for settings, value in result.best_by_method().values():
        assert evaluate(settings.apply(found), truth, **options).ap == pytest.approx(
            value, abs=1e-9
        )


def test_one_pass_of_hotcoco_gives_the_figures_of_two(monkeypatch):
    found, truth = ground_truth.generated()
    expected = evaluate(found, truth).figures
    monkeypatch.setattr(coco, "_ROWS_FOR_ONE_PASS", 0)
    assert evaluate(found, truth).figures == expected
