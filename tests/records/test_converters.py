import numpy as np
import pandas as pd
import polars as pl
import pytest
import supervision as sv
import torch
from numpy.testing import assert_allclose, assert_array_equal
from supervision.metrics import Precision
from torchvision import tv_tensors

import boxcull
from benchmarks import detectors, scenes
from boxcull import Detections, InputError, Truth
from tests.integrations.test_torchvision import detect, small_detector


def rich(count=6):
    rng = np.random.default_rng(0)
    return Detections(
        *scenes.objects(count, classes=3),
        masks=rng.random((count, 9, 70)) > 0.6,
        keypoints=rng.random((count, 5, 3)),
        columns={"tracker_id": np.arange(count) + 7, "note": list("abcdef")[:count]},
    )


def assert_same(found, expected):
    assert found.box_format == expected.box_format
    for field in "boxes", "scores", "labels", "image_ids", "keypoints":
        assert_array_equal(getattr(found, field), getattr(expected, field), field)
    assert (found.masks and found.masks.to_rle()) == (expected.masks and expected.masks.to_rle())
    assert found.columns.keys() == expected.columns.keys()
    for key, values in found.columns.items():
        assert_array_equal(values, expected.columns[key])


TRIPS = {
    "supervision": lambda record: Detections.from_supervision(record.to_supervision()),
    "dict": lambda record: Detections.from_dict(record.to_dict()),
    "tensors": lambda record: Detections.from_dict(record.to_dict(device="cpu")),
    "pandas": lambda record: Detections.from_frame(record.to_frame()),
    "polars": lambda record: Detections.from_frame(record.to_frame("polars")),
}


@pytest.mark.parametrize("trip", TRIPS.values(), ids=TRIPS)
def test_a_round_trip_loses_nothing(trip):
    record = rich().replace(image_ids=["0139"] * 6)
    assert_same(trip(record), record)
    assert len(trip(record[:0])) == 0

    bare = Detections([[1, 2, 3, 4]], box_format="xywh")
    back = trip(bare)
    assert boxcull.convert(back.boxes, back.box_format, "xyxy").tolist() == [[1, 2, 4, 6]]
    assert back.scores is back.labels is back.masks is None

    rotated = Detections(*scenes.rotated(6), box_format="rotated_deg")
    corners = [boxcull.convert(d.boxes, d.box_format, "quad") for d in (trip(rotated), rotated)]
    assert_allclose(*corners, atol=1e-4)

    masks = Detections(record.masks, record.scores, box_format="mask")
    assert trip(masks).masks.to_rle() == record.masks.to_rle()


def test_supervision_reads_what_we_give_it():
    rotated = Detections(*scenes.rotated(60), box_format="rotated_deg")
    assert_allclose(rotated.to_supervision().area, rotated.boxes[:, 2:4].prod(1), rtol=1e-4)
    theirs = rich().replace(labels=list("bababc")).to_supervision()
    assert theirs.area.tolist() == rich().masks.areas.tolist()
    assert theirs["class_name"].tolist() == list("bababc")
    assert theirs.tracker_id[0] == 7
    with pytest.raises(InputError, match="by_image"):
        rich().replace(image_ids=range(6)).to_supervision()
    with pytest.raises(InputError, match="no 'interval' shapes"):
        Detections([[0, 1]], box_format="interval").to_supervision()


def test_a_name_has_one_class_id_in_every_image():
    truth = Detections([[0, 0, 9, 9], [20, 0, 29, 9]], [1, 1], ["cat", "dog"])
    both, only_dog = truth.to_supervision(), truth[1:].to_supervision()
    assert both.class_id[0] != both.class_id[1] == only_dog.class_id[0]
    assert Precision().update(only_dog, both).compute().precision_per_class.max() == 1
    assert sv.BoxAnnotator().annotate(np.zeros((30, 30, 3), np.uint8), both).any()
    assert len(both.with_nms()) == 2
    assert Detections.from_supervision(both).labels.tolist() == ["cat", "dog"]


def test_whole_numbers_are_class_ids_in_any_dtype():
    found = Detections([[0, 0, 9, 9]] * 2)
    assert found.replace(labels=np.array([7, 3], object)).to_supervision().class_id[0] == 7
    with pytest.raises(InputError, match="not an integer"):
        found.replace(labels=[7, 3.5]).to_supervision()


@pytest.mark.parametrize("key", ["label", "classes", "class_ids", "pred_classes", "category_id"])
def test_labels_under_another_key_keep_classes_apart(key):
    found = {"boxes": [[0, 0, 9, 9]] * 2, "scores": [0.9, 0.8], key: [1, 2]}
    assert Detections.from_dict(found).nms().labels.tolist() == [1, 2]
    with pytest.raises(InputError, match="rename one"):
        Detections.from_dict(found | {"cls": [1, 1]})


def test_supervisions_compact_masks_and_metadata():
    theirs = rich().to_supervision()
    theirs.mask = sv.CompactMask.from_dense(theirs.mask, sv.mask_to_xyxy(theirs.mask), (9, 70))
    theirs.metadata = {"camera": (1, 2)}
    found = Detections.from_supervision(theirs)
    assert found.masks.to_rle() == rich().masks.to_rle()
    assert found.columns["camera"].tolist() == [(1, 2)] * 6
    assert len(Detections.from_supervision(sv.Detections.empty())) == 0


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("task", ["-seg", "-pose", "-obb"])
def test_from_ultralytics_agrees_with_supervision(task):
    images = list(np.random.default_rng(0).integers(256, size=(2, 75, 190, 3), dtype=np.uint8))
    results = detectors.yolo(f"yolov8n{task}.yaml").predict(images, imgsz=96, conf=0.1, max_det=20)
    found = Detections.from_ultralytics(results).by_image()[1]
    expected = sv.Detections.from_ultralytics(results[1])
    ours = found.to_supervision()
    assert len(ours) > 3
    assert_allclose(ours.xyxy, expected.xyxy, atol=1e-3)
    for field in "confidence", "class_id":
        assert_array_equal(getattr(ours, field), getattr(expected, field))
    assert_array_equal(ours["class_name"], expected["class_name"])
    if task == "-seg":
        assert results[1].masks.data.shape[1:] != ours.mask.shape[1:] == (75, 190)
        assert (ours.mask & expected.mask).sum() / (ours.mask | expected.mask).sum() > 0.97
    if task == "-pose":
        assert_array_equal(found.keypoints, results[1].keypoints.data)
    if task == "-obb":
        assert_allclose(ours.area, expected.area, rtol=1e-3)


def test_ultralytics_tracks():
    detectors.ultralytics()
    from ultralytics.engine.results import Results

    image, names = np.zeros((9, 9, 3), np.uint8), {2: "car"}
    found = Detections.from_ultralytics(
        Results(image, "", names, torch.tensor([[0, 0, 4, 4, 31, 0.5, 2]]))
    )
    assert (found.columns["tracker_id"].item(), found.scores.item()) == (31, 0.5)
    with pytest.raises(InputError, match="classifier"):
        Detections.from_ultralytics(Results(image, "", names, probs=torch.ones(1)))


@pytest.mark.parametrize("kind", ["MaskRCNN", "KeypointRCNN"])
def test_torchvisions_output(kind):
    output = detect(small_detector(kind))
    back = Detections.from_dict(output).by_image()[1].to_dict()
    assert back.pop("image_ids").tolist() == [1] * 12
    if kind == "MaskRCNN":
        output[1]["masks"] = output[1]["masks"][:, 0] > 0.5
    torch.testing.assert_close(back, output[1], rtol=0, atol=0)


def test_a_target_keeps_its_tag_image_id_and_crowds():
    boxes = tv_tensors.BoundingBoxes([[5, 5, 2, 2]] * 2, format="XYWH", canvas_size=(9, 9))
    target = {"boxes": boxes, "iscrowd": torch.tensor([0, 1]), "image_id": torch.tensor([139])}
    truth = Truth.from_dict([target, {**target, "image_id": 7}])
    assert (truth.box_format, truth.image_ids.tolist()) == ("xywh", [139, 139, 7, 7])
    assert truth.iscrowd.tolist() == [False, True] * 2
    with pytest.raises(InputError, match="says that its boxes are 'xywh'"):
        Detections.from_dict(target, box_format="xyxy")


@pytest.mark.parametrize(
    ("found", "cause"),
    [
        ({"bbox": [[0, 0, 1, 1]]}, "neither 'boxes' nor 'masks' among 'bbox'"),
        ({"masks": np.full((1, 2, 2), -3.0)}, "for logits"),
        ({"boxes": [[0, 0, 1, 1]], "size": [4, 4]}, r"columns\['size'\] must have 1 rows"),
    ],
)
def test_a_dict_that_cannot_be_read_whole_is_refused(found, cause):
    with pytest.raises(InputError, match=cause):
        Detections.from_dict(found)


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_are_read_as_files_are(library):
    cells = {"bbox": [[1, 2, 3, 4]] * 2, "Conf": [0.5, 0.25], "class": ["a", "b"]}
    frame = library.DataFrame(cells | {"video": ["u", "v"], "frame": [1, 1]})
    with pytest.raises(InputError, match="corners or sizes"):
        Detections.from_frame(frame)
    found = Detections.from_frame(frame, box_format="xywh")
    assert (found.boxes.tolist(), found.scores.tolist()) == (cells["bbox"], cells["Conf"])
    assert len(found.by_image()) == 2

    keyed = library.DataFrame({"box": [{"x1": 0, "x2": 10, "y1": 100, "y2": 110}]})
    assert Detections.from_frame(keyed).boxes.tolist() == [[0, 100, 10, 110]]

    rings = [[[0, 0], [4, 0], [0, 4]], [[0, 0], [4, 0], [4, 4], [0, 4]]]
    polygons = Detections(rings, box_format="polygon").to_frame(library.__name__)
    back = Detections.from_frame(polygons).boxes
    assert boxcull.iou(back, rings, box_format="polygon").tolist() == [[1, 0.5], [0.5, 1]]


def test_a_pandas_index_and_nullable_numbers():
    frame = Detections([[0, 0, 4, 4]] * 3, [0.5] * 3, [1] * 3).to_frame().convert_dtypes()
    assert len(Detections.from_frame(frame.rename_axis("frame")).nms()) == 3
    assert len(Detections.from_frame(frame).nms()) == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda theirs: boxcull.nms(theirs, 0.5),
        lambda theirs: boxcull.merge(theirs),
        lambda theirs: boxcull.fuse([theirs, theirs]),
        lambda theirs: boxcull.merge_tiles([theirs], [[0, 0]]),
        lambda theirs: boxcull.evaluate(theirs, Truth([[0, 0, 1, 1]])),
        lambda theirs: boxcull.write(theirs, "never.csv"),
        lambda theirs: boxcull.draw(np.zeros((9, 9, 3), np.uint8), theirs),
        Detections.from_frame,
    ],
)
def test_someone_elses_record_is_told_its_converter(call):
    for theirs, converter in (rich().to_supervision(), "supervision"), (rich().to_dict(), "dict"):
        with pytest.raises(TypeError, match=rf"Detections\.from_{converter}"):
            call(theirs)


def test_a_frames_column_that_may_name_images_is_refused_as_a_files_is():
    frame = Detections([[0, 0, 4, 4]] * 2, [0.9, 0.8], columns={"quadrat": ["a", "b"]}).to_frame()
    with pytest.raises(InputError, match="may tell images apart"):
        Detections.from_frame(frame)
    assert len(Detections.from_frame(frame, image_column="quadrat").nms()) == 2
    assert len(Detections.from_frame(frame, image_column="").nms()) == 1
