import dataclasses
import json
import multiprocessing
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import boxcull
from benchmarks import ground_truth, scenes
from boxcull import Detections, Truth, evaluate
from boxcull._cli.app import app

CANDIDATES, TRUTH = ground_truth.generated()
STATUSES = "is_true", "is_false", "is_ignored", "match", "overlap", "is_missed"


def shared(name):
    path = scenes.DATA / name
    return path if path.exists() else pytest.skip(f"no real data in {scenes.DATA}")


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def truth_with(**changes):
    return dataclasses.replace(TRUTH, **changes)


def assert_same(result, expected):
    for name in ("stats", *STATUSES):
        np.testing.assert_array_equal(getattr(result, name), getattr(expected, name), name)


def assert_matches_as_pycocotools(detections, truth, iou_threshold):
    params = {"iouThrs": [iou_threshold], "maxDets": [len(detections)], "areaRng": [[0, 1e10]]}
    theirs = ground_truth.pycocotools(detections, ground_truth.as_coco(truth), **params)
    match, overlap = np.full(len(detections), -1), np.zeros(len(detections))
    ignored, missed = np.zeros(len(detections), bool), np.zeros(len(truth), bool)
    for cell in filter(None, theirs.evalImgs):
        rows, key = np.array(cell["dtIds"], int) - 1, (cell["image_id"], cell["category_id"])
        match[rows], ignored[rows] = cell["dtMatches"][0] - 1, cell["dtIgnore"][0]
        missed[np.array(cell["gtIds"], int) - 1] = cell["gtMatches"][0] + cell["gtIgnore"] == 0
        columns = [annotation["id"] - 1 for annotation in theirs._gts[key]]
        for rank, row in enumerate(rows):
            if match[row] >= 0:
                overlap[row] = theirs.ious[key][rank, columns.index(match[row])]

    result = evaluate(detections, truth, iou_threshold=iou_threshold)
    expected = (match >= 0) & ~ignored, match < 0, ignored, match, overlap, missed
    for name, values in zip(STATUSES, expected, strict=True):
        np.testing.assert_array_equal(getattr(result, name), values, name)


@pytest.mark.parametrize(("images", "per_object"), [(24, 8), (10, 1), (2, 150)])
def test_figures_equal_pycocotools(images, per_object, capfd):
    detections, truth = ground_truth.generated(images, per_object, seed=1)
    result = evaluate(detections, truth)
    assert capfd.readouterr() == ("", "")
    theirs = ground_truth.pycocotools(detections, ground_truth.as_coco(truth))
    np.testing.assert_allclose(result.stats, theirs.stats, rtol=0, atol=1e-12)
    for place, figures in enumerate(result.classes):
        curves = theirs.eval["precision"][:, :, place, 0, -1]
        expected = (curves.mean(), curves[0].mean()) if figures.objects else (None, None)
        assert (figures.ap, figures.ap50) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("iou_threshold", [0.05, 0.5, 0.73, 1])
def test_rows_match_as_in_pycocotools(iou_threshold):
    assert_matches_as_pycocotools(CANDIDATES, TRUTH, iou_threshold)


small_boxes = st.tuples(*[st.integers(0, 3)] * 4)


@given(
    st.lists(st.tuples(small_boxes, st.integers(1, 3)), min_size=1, max_size=8),
    st.lists(st.tuples(small_boxes.filter(any), st.booleans()), min_size=1, max_size=8),
    st.sampled_from([0.25, 1 / 3, 0.5, 1]),
    st.sampled_from([1, 0.1]),
)
def test_ties_fall_as_in_pycocotools(found, things, iou_threshold, unit):
    def about(rows):
        return {"labels": [1] * len(rows), "image_ids": [1] * len(rows), "box_format": "xywh"}

    (boxes, scores), (true_boxes, iscrowd) = zip(*found, strict=True), zip(*things, strict=True)
    detections = Detections(np.multiply(boxes, unit), scores, **about(found))
    area = np.ones(len(things))
    truth = Truth(np.multiply(true_boxes, unit), iscrowd=iscrowd, area=area, **about(things))
    assert_matches_as_pycocotools(detections, truth, iou_threshold)


def test_cocoapis_published_figures():
    detections = boxcull.read(shared("formats/coco/instances_val2014_fakebbox100_results.json"))
    truth = boxcull.read(shared("formats/coco/instances_val2014_100.json"))
    published = [0.504581, 0.696973, 0.572982, 0.585626, 0.519400, 0.501398]
    published += [0.386813, 0.593680, 0.595353, 0.639811, 0.566421, 0.564291]
    np.testing.assert_allclose(evaluate(detections, truth).stats, published, rtol=0, atol=5e-7)
    assert_matches_as_pycocotools(detections, truth, 0.75)


@pytest.mark.parametrize("model", ["yolov5n", "yolov8n", "yolox_nano"])
def test_recorded_figures_of_real_detectors(model):
    expected = json.loads(shared("coco/reference_map.json").read_text())["results"][model]
    found, truth = ground_truth.recorded(f"coco/{model}")
    about = {"labels": found.labels, "image_ids": found.image_ids, "max_detections": 100}
    for name, iou_threshold in {"no_nms": 1, "nms_0.5": 0.5, "nms_0.65": 0.65}.items():
        kept = found[boxcull.nms(found.boxes, found.scores, iou_threshold, **about)]
        # This one was recorded from the same boxes, with equal scores in torchvision's order.
        slack = 2e-5 if (model, name) == ("yolov8n", "nms_0.65") else 1e-12
        np.testing.assert_allclose(evaluate(kept, truth).stats, expected[name], rtol=0, atol=slack)


def test_a_large_scene_needs_no_matrix():
    corners = 10.0 * np.indices((250, 250)).reshape(2, -1).T
    truth = Detections(np.hstack([corners, corners + 8]))
    result = evaluate(Detections(truth.boxes[::-1] + 0.5, np.ones(len(truth))), truth)
    np.testing.assert_array_equal(result.match, np.arange(len(truth))[::-1])
    assert (result.f1, result.stats[8]) == (1, pytest.approx(0.6))


def test_a_pile_of_boxes_takes_no_memory_for_its_pairs():
    count, rng = 1500, np.random.default_rng(0)
    boxes = rng.normal([100, 100, 200, 200], 2, (count, 4))
    found, truth = Detections(boxes, rng.random(count)), Detections(boxes[::-1])
    evaluate(found[:1], truth[:1])
    tracemalloc.start()
    result = evaluate(found, truth)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(result.match, np.arange(count)[::-1])
    assert peak < 2000 * count


def test_thresholds_crowds_and_counts():
    truth = Truth([[0, 0, 10, 10], [20, 0, 30, 10], [50, 0, 150, 99]], iscrowd=[0, 0, 1])
    boxes = [[0, 0, 10, 5], [0, 0, 10, 10], [45, 0, 65, 10], [20, 0, 30, 10], [0, 40, 9, 49]]
    detections = Detections(boxes, np.float32([0.9, 0.8, 0.7, 0.1, 0.5]))
    result = evaluate(detections, truth, score_threshold=0.1)
    assert result.to_dict(rows=True)["rows"] == {
        "true": [0],
        "false": [1, 4],
        "ignored": [2],
        "missed": [1],
        "match": [0, -1, 2, -1, -1],
        "overlap": [0.5, 0, 0.75, 0, 0],
    }
    assert (result.precision, result.recall, result.f1) == (1 / 3, 1 / 2, 2 / 5)
    assert result.ap == evaluate(detections, truth, iou_threshold=0.9).ap
    assert evaluate(detections, truth, iou_threshold=0).match.tolist() == [0, -1, 2, 1, -1]


@pytest.mark.parametrize("box_format", ["xyxy", "yxyx", "cxcywh", "xyxy_inclusive"])
def test_formats_and_tensors(box_format):
    def rewritten(record):
        boxes = torch.tensor(boxcull.convert(record.boxes, "xywh", box_format), dtype=torch.float32)
        ids = {name: torch.tensor(getattr(record, name)) for name in ("labels", "image_ids")}
        return {"boxes": boxes.requires_grad_(), "box_format": box_format, **ids}

    detections = Detections(scores=torch.tensor(CANDIDATES.scores), **rewritten(CANDIDATES))
    assert_same(evaluate(detections, truth_with(**rewritten(TRUTH))), evaluate(CANDIDATES, TRUTH))


@pytest.mark.parametrize(
    "rename", [lambda n: n - 10, lambda n: n + 2**63, lambda n: 10**30 * n, "é{:04}".format, float]
)
def test_any_ids_in_any_order_give_the_same_result(rename):
    def renamed(record):
        return {key: list(map(rename, getattr(record, key).tolist())) for key in columns}

    columns = "labels", "image_ids"
    lists = {
        name: {rename(key): {} for key in reversed(getattr(TRUTH, name))}
        for name in ("images", "categories")
    }
    result = evaluate(
        dataclasses.replace(CANDIDATES, **renamed(CANDIDATES)),
        truth_with(**renamed(TRUTH), **lists),
    )
    assert_same(result, evaluate(CANDIDATES, TRUTH))
    assert [figures.label for figures in result.classes] == list(map(rename, TRUTH.categories))


@pytest.mark.parametrize(
    "spelling", ["val/photo.{0:03}.jpg", "photo.{0:03}", "C:\\photo.{0:03}.png"]
)
def test_names_stand_for_ids(spelling):
    named = dataclasses.replace(
        CANDIDATES,
        labels=[TRUTH.categories[label]["name"] for label in CANDIDATES.labels],
        image_ids=[spelling.format((key - 10) // 3) for key in CANDIDATES.image_ids],
    )
    assert_same(evaluate(named, TRUTH), evaluate(CANDIDATES, TRUTH))


def test_ids_match_whether_written_as_numbers_or_text():
    padded = dataclasses.replace(CANDIDATES, image_ids=[f"{i:012}" for i in CANDIDATES.image_ids])
    assert_same(evaluate(padded, TRUTH), evaluate(CANDIDATES, TRUTH))
    truth = Detections([[0, 0, 4, 4]] * 2, image_ids=["007", "008"])
    assert evaluate(Detections([[0, 0, 4, 4]], [1], image_ids=[8]), truth).match == [1]


def test_a_plain_record_serves_as_truth_and_areas_default_to_the_boxes():
    plain = Detections(TRUTH.boxes, None, TRUTH.labels, TRUTH.image_ids, box_format="xywh")
    explicit = truth_with(iscrowd=None, area=TRUTH.boxes[:, 2] * TRUTH.boxes[:, 3])
    assert_same(evaluate(CANDIDATES, plain, unlisted="count"), evaluate(CANDIDATES, explicit))


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_worker_does_not_wait_for_its_parents_threads():
    expected = evaluate(CANDIDATES, TRUTH)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same(pool.apply_async(evaluate, (CANDIDATES, TRUTH)).get(timeout=60), expected)


def test_empty_records():
    nothing = Detections([])
    result = evaluate(nothing, TRUTH)
    assert (result.ap, result.f1, result.is_missed.sum()) == (0, 0, (~TRUTH.iscrowd).sum())
    result = evaluate(CANDIDATES, TRUTH[:0])
    assert result.is_false.all()
    assert (result.stats == -1).all()
    assert evaluate(nothing, nothing).to_dict()["classes"] == []


def test_unlisted_rows_can_be_ignored_or_counted():
    truth = Truth([[0, 0, 4, 4]], labels=["cat"], image_ids=[1])
    found = Detections([[0, 0, 4, 4]] * 3, [0.9, 0.8, 0.7], ["cat", "dog", "cat"], [2, 1, 1])
    ignored, counted = (evaluate(found, truth, unlisted=way) for way in ("ignore", "count"))
    assert (ignored.is_ignored.tolist(), ignored.ap) == ([True, True, False], pytest.approx(1))
    assert (counted.is_false.tolist(), counted.ap) == ([True, True, False], pytest.approx(0.5))
    assert [(c.name, c.true, c.false) for c in counted.classes] == [("cat", 1, 1), ("dog", 0, 1)]


def two(**changes):
    fields = {
        "boxes": [[0, 0, 4, 4]] * 2,
        "scores": [1, 1],
        "labels": [1, 2],
        "image_ids": [10, 13],
    }
    return Detections(**fields | changes)


TWINS = {**TRUTH.images, 1000: {"file_name": "train/photo.000.jpg"}}


@pytest.mark.parametrize(
    ("detections", "truth", "message"),
    [
        (
            two(labels=[1, 0]),
            TRUTH,
            r"labels: row 1 is 0, .*class indices\? .*4 ids \(1, 2, 5, 9\)",
        ),
        (two(labels=["ant", "Bee"]), TRUTH, "row 1 is 'Bee'.*pass unlisted="),
        (two(image_ids=["a", "b"]), TRUTH, "is 'a', .*nor 'b'.*like 10 or 'val/photo.000.jpg'"),
        (
            two(image_ids=[10, 11]),
            TRUTH,
            "image_ids: row 1 is 11, .*only the images that have objects",
        ),
        (
            two(image_ids=["photo.000"] * 2),
            truth_with(images=TWINS),
            "'photo.000', which fits several",
        ),
        (two(labels=[7, 8]), two(labels=["a", "b"]), "is 7, .*nor 8.*class indices"),
        (two(labels=None), TRUTH, "detections has no labels, but there are 4 categories"),
        (two(), two(image_ids=None), "truth has no image_ids, but there are 2 images"),
        (two(), truth_with(categories={1: {}, 2: {}}), "truth.labels has 5, which"),
        (two(), two(labels=[1, 0.5]), "truth.labels: row 1 is 0.5"),
        (two(), truth_with(area=-TRUTH.area), "truth.area: row 0"),
        (two(scores=None), TRUTH, "detections has no scores"),
        (two(scores=[1, np.nan]), TRUTH, "detections.scores: row 1 is not finite"),
        (two(), two(boxes=[[0, 0, 4, 4], [9, 9, 4, 4]]), "truth.boxes: row 1 has x2 < x1"),
        (two(boxes=[[0, 0, np.inf, 4]] * 2), TRUTH, "detections.boxes: row 0 is not finite"),
        (two(boxes=[[0, 1]] * 2, box_format="interval"), TRUTH, "holds 'interval' shapes, but"),
        (TRUTH, two(), "pass the truth second"),
        (two(), "instances.json", "not str; boxcull.read"),
    ],
)
def test_bad_input_is_named(detections, truth, message):
    with pytest.raises((ValueError, TypeError), match=message):
        evaluate(detections, truth)


def test_the_report_is_plain_text_and_plain_data():
    labels = ["[bold]$x$", "a\n\x1b[2Jb"]
    found = Detections([[0, 0, 4, 4], [9, 9, 12, 12]], [0.9, 0.8], labels)
    result = evaluate(found, Truth([[0, 0, 4, 4]] * 2, labels=labels))
    assert [line.split() for line in result.summary(per_class=True).splitlines()[1:3]] == [
        ["[bold]$x$", "1", "100.0", "100.0", "1", "0", "0"],
        ["a\\n\\x1b[2Jb", "1", "0.0", "0.0", "0", "1", "1"],
    ]
    assert "1 true, 1 false, 0 ignored, 1 missed" in str(result)
    data = json.loads(json.dumps(result.to_dict(rows=True), allow_nan=False))
    assert (data["stats"]["AP50"], data["stats"]["APl"]) == (pytest.approx(0.5), -1)
    assert [figures["label"] for figures in data["classes"]] == labels
    numpy_keys = truth_with(categories={key: {} for key in np.unique(CANDIDATES.labels)})
    assert '"label": 9' in json.dumps(evaluate(CANDIDATES, numpy_keys).to_dict())


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    boxcull.write(CANDIDATES, "found.csv")
    boxcull.write(TRUTH, "truth.json")


@pytest.mark.usefixtures("files")
def test_the_command_reports_what_the_library_does():
    expected = evaluate(CANDIDATES, TRUTH, iou_threshold=0.7, score_threshold=0.3)
    words = "evaluate", "found.csv", "truth.json", "--iou-threshold=0.7", "--score-threshold=0.3"
    assert json.loads(run(*words, "--json").stdout) == expected.to_dict()
    assert json.loads(run(*words, "--rows").stdout) == expected.to_dict(rows=True)
    result = run(*words, "--per-class")
    assert (result.stdout, result.stderr) == (expected.summary(per_class=True) + "\n", "")


@pytest.mark.usefixtures("files")
def test_the_commands_errors_name_the_file_and_the_option():
    boxcull.write(two(labels=["ant", "[bold]"]), "odd.csv")
    result = run("evaluate", "odd.csv", "truth.json")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert result.stderr.startswith("boxcull: odd.csv: labels: box 2 is '[bold]'")
    assert "--unlisted count" in result.stderr
    boxcull.write(two(labels=["ant", "field: row 3"]), "rows.csv")
    assert "box 2 is 'field: row 3'" in run("evaluate", "rows.csv", "truth.json").stderr
    assert (
        "[bold]"
        in run("evaluate", "odd.csv", "truth.json", "--unlisted=count", "--per-class").stdout
    )


def test_voc_and_yolo_folders_give_one_answer():
    folder = shared("formats/voc_yolo")

    def figures(found, truth, *more):
        names = "--score-column=second", "--names", folder / "dets.names", "--unlisted=count"
        result = run("evaluate", folder / found, folder / truth, *names, *more, "--json")
        data = json.loads(result.stdout)
        return data["stats"]["AP50"], data["true"], data["false"], data["missed"], result.stderr

    in_pixels = figures("dets_abs_xyxy", "gt_voc_xml", "--box-format=xyxy")
    assert in_pixels[1:] == (36, 12, 2, "")  # Five objects are marked as difficult.
    assert figures("dets_rel_cxcywh", "gt_voc_xml") == in_pixels
    *in_fractions, note = figures(
        "dets_rel_cxcywh", "gt_yolo", "--truth-names", folder / "gt_yolo.names"
    )
    assert in_fractions[1:] == [40, 12, 3]  # YOLO text has no such marks.
    assert "all count as small" in note


def test_fractions_against_pixels_are_refused():
    fractions, pixels = (
        Detections([[0.1, 0.1, 0.5, 0.5]], [1]),
        Detections([[64, 48, 320, 240]], [1]),
    )
    for pair in (fractions, pixels), (pixels, fractions):
        with pytest.raises(ValueError, match=r"in fractions, but .* in pixels"):
            boxcull.evaluate(*pair)
