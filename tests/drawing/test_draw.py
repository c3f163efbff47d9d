import json

import numpy as np
import pytest
import shapely
import torch
from PIL import ExifTags, Image, ImageColor, ImageDraw
from typer.testing import CliRunner

import boxcull
from benchmarks import scenes
from boxcull import Detections, Masks, Truth, draw
from boxcull._cli.app import app
from boxcull._drawing import layers

BACKGROUND = 90
IMAGE = Image.new("RGB", (320, 240), (BACKGROUND,) * 3)
NOTHING = Detections([])
BOXES = [[40, 60, 140, 200], [50, 60, 150, 200], [200, 80, 300, 180]]
FOUND = Detections(BOXES, [0.9, 0.8, 0.3], ["cat", "cat", "dog"])


@pytest.fixture
def written(monkeypatch):
    """Each text that is drawn, with the box of its ink."""
    texts, text = [], ImageDraw.ImageDraw.text

    def record(pen, place, words, fill, font, anchor):
        texts.append((words, pen.textbbox(place, words, font, anchor)))
        text(pen, place, words, fill, font, anchor)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", record)
    return texts


def words(written):
    return [text for text, _ in written]


def changed(picture):
    return (np.asarray(picture) != BACKGROUND).any(axis=2)


def same(one, other):
    return np.array_equal(np.asarray(one), np.asarray(other))


def has_colour(picture, place, colour):
    return picture.getpixel(place) == ImageColor.getrgb(colour)


def test_an_outline_lies_on_its_box_in_every_format():
    box = np.array([[40.0, 60, 140, 200]])
    for box_format in "xyxy", "yxyx", "cxcywh", "rotated_rad", "cxcywhr", "quad":
        shapes = Detections(boxcull.convert(box, "xyxy", box_format), box_format=box_format)
        ys, xs = changed(picture := draw(IMAGE, shapes)).nonzero()
        np.testing.assert_allclose([xs.min(), ys.min(), xs.max(), ys.max()], box[0], atol=2)
        assert not changed(picture)[65:195, 45:135].any()
    assert not changed(IMAGE).any()


@pytest.mark.parametrize(("box_format", "y"), [("rotated_deg", 180), ("cxcywhr", 60)])
def test_rotated_boxes_turn_the_right_way(box_format, y):
    ink = changed(draw(IMAGE, Detections([[160, 120, 200, 4, 45]], box_format=box_format)))
    assert ink[y - 2 : y + 3, 220].any()
    assert not ink[238 - y : 243 - y, 220].any()


@pytest.mark.parametrize("scale", [1, 2])
def test_a_mask_is_tinted(scale):
    masks = np.zeros((2, 240, 320), bool)
    masks[0, 50:150, 50:100] = masks[0, 100:150, 50:200] = True
    ink = changed(draw(IMAGE, Detections(masks, box_format="mask"), scale=scale))[::scale, ::scale]
    assert ink[masks[0]].all()
    assert not ink[55:99, 101:195].any()


def test_a_records_mask_lies_over_its_box_and_is_never_a_full_frame(monkeypatch):
    monkeypatch.setattr(Masks, "to_dense", pytest.fail)
    masks = Masks.from_dense([np.ones((6, 30), bool)], origins=[[100, 100]], image_hw=(240, 320))
    found = Detections(masks.boxes, masks=masks)
    picture, alone = draw(IMAGE, found), draw(IMAGE, found, iou_type="segm")
    assert same(picture, alone)
    assert has_colour(picture, (100, 102), layers._PALETTE[0])
    assert picture.getpixel((115, 103)) not in (picture.getpixel((100, 102)), (BACKGROUND,) * 3)
    assert not changed(draw(IMAGE, found.replace(boxes=BOXES[2:]), iou_type="bbox"))[:, :190].any()
    assert changed(draw(IMAGE, found, scale=0.1))[10, 10:13].all()


def test_a_polygon_is_tinted_but_for_its_holes():
    shape = shapely.box(20, 20, 200, 200).difference(shapely.box(60, 60, 160, 160))
    shape = shape.union(shapely.box(90, 90, 130, 130)).union(shapely.box(250, -50, 400, 100))
    ink = changed(draw(IMAGE, Detections([shape], box_format="polygon")))
    xs, ys = np.meshgrid(np.arange(320), np.arange(240))
    assert ink[shapely.contains_xy(shape, xs, ys)].all()
    assert not ink[~shapely.contains_xy(shape.buffer(4), xs, ys)].any()


def test_a_circle():
    ys, xs = changed(draw(IMAGE, Detections([[160, 120, 80]], box_format="circle"))).nonzero()
    np.testing.assert_allclose(np.hypot(xs - 160, ys - 120), 80, atol=4)
    np.testing.assert_allclose([xs.min(), ys.min(), xs.max(), ys.max()], [80, 40, 240, 200], atol=3)


# Only the shoulders and the left elbow are sure.
KEYPOINTS = np.tile([300, 20, 0.1], (1, 17, 1))
KEYPOINTS[0, 5:8] = [[100, 100, 0.9], [200, 100, 0.9], [100, 180, 0.9]]
POSED = Detections(KEYPOINTS, box_format="pose")


def test_a_skeleton_joins_the_keypoints_that_the_model_saw():
    for found in POSED, Detections([[10, 50, 250, 230]], keypoints=KEYPOINTS):
        ink = changed(draw(IMAGE, found))
        assert ink[100, 100:200].all() & ink[100:180, 100].all()
        assert not ink[140, 150] | ink[:45].any()
    ink = changed(draw(IMAGE, POSED, skeleton=[[6, 7]]))
    assert (ink[140, 150], ink[100, 150], ink[100, 100]) == (True, False, True)


def test_a_caption_starts_at_its_own_box(written):
    """Wrapped, or stacked inside the box, but never below it or to its left."""
    boxes = [[100, 100, 130, 200]] * 3
    draw(IMAGE, Detections(boxes, [0.9, 0.8, 0.7]), truth=Detections(boxes[:1]))
    captions = written[:6]
    assert words(captions) == ["0.90", "IoU 1.00", "0.80", "IoU 1.00", "0.70", "IoU 1.00"]
    assert all(100 <= x1 <= 105 and 70 < y1 < y2 < 200 for _, (x1, y1, _, y2) in captions)


def test_every_kind_of_image_gives_the_same_picture(tmp_path):
    rgb = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)
    Image.fromarray(rgb).save(path := tmp_path / "photo.png")
    tensor, opaque = (
        torch.tensor(rgb).permute(2, 0, 1),
        np.dstack([rgb, np.full_like(rgb[..., 0], 255)]),
    )
    deep, expected = rgb.astype(np.uint16) * 257, draw(rgb, FOUND)
    kinds = [path, str(path), Image.fromarray(opaque), opaque, rgb / 255, rgb * 1.0, deep]
    for image in [*kinds, rgb.astype(int), tensor, (tensor / 255)[None].requires_grad_()]:
        assert same(draw(image, FOUND), expected)
    assert same(rgb, Image.open(path))

    grey = rgb[..., 0]
    Image.fromarray(deep[..., 0]).save(path)
    for image in path, grey, grey[..., None], tensor[:1], Image.fromarray(grey).convert("P"):
        assert same(draw(image, NOTHING), np.dstack([grey] * 3))


def test_transparency_is_white_and_odd_ranges_are_stretched():
    assert draw(Image.new("RGBA", (320, 240)), NOTHING).getpixel((0, 0)) == (255, 255, 255)
    for row, shades in ([0, 819, 4095], [0, 51, 255]), ([-2, np.nan, 3], [0, 102, 255]):
        assert np.asarray(draw([row], NOTHING, scale=1))[0, :, 0].tolist() == shades


@pytest.mark.parametrize(
    "row",
    [
        np.uint16([29000, 29200, 30000]),
        [290.0, 294.0, 310.0],
        [-60, -52, -20],
        [1e300, 2e300, 6e300],
    ],
)
def test_a_range_far_from_zero_is_stretched_too(row):
    assert np.asarray(draw([row], NOTHING, scale=1))[0, :, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize(("step", "opaque"), [(16, 65535), (16, 4080), (1.0, 1), (1 / 255, 255)])
def test_alpha_has_a_range_of_its_own(step, opaque):
    rgb = np.random.default_rng(0).integers(0, 256, (240, 320, 3))
    alpha = np.full((240, 320), opaque)
    alpha[0, 0], expected = 0, rgb.copy()
    expected[0, 0] = 255
    assert same(draw(np.dstack([rgb * step, alpha]), NOTHING), expected)


@pytest.mark.parametrize("box_format", ["xyxy", "cxcywh", "quad", "polygon"])
def test_normalized_shapes_are_refused_with_the_way_to_scale_them(box_format):
    def record(boxes):
        return Detections(boxcull.convert(boxes, "xyxy", box_format), box_format=box_format)

    small = record(np.divide([[40, 60, 160, 180]], [320, 240] * 2))
    with pytest.raises(ValueError, match=r"to_image\(\(1, 1\), \(240, 320\), 'stretch'\)"):
        draw(IMAGE, small)
    scaled = small.to_image((1, 1), (240, 320), "stretch")
    assert same(draw(IMAGE, scaled), draw(IMAGE, record([[40, 60, 160, 180]])))


def test_a_keypoint_that_is_not_finite_is_left_out():
    poses = Detections([[[np.nan, np.nan], [50, 70]]], box_format="pose")
    assert same(draw(IMAGE, poses), draw(IMAGE, Detections([[[50, 70]]], box_format="pose")))


def test_a_point_is_a_dot():
    for point in Detections([[50, 70, 0]], box_format="circle"), Detections([[50, 70, 50, 70]]):
        ink = changed(draw(IMAGE, point))
        assert ink[68:73, 48:53].all()
        assert ink.sum() < 100


def test_labels_and_names_as_files_hold_them(written):
    draw(IMAGE, FOUND[1:].replace(labels=[b"cat", b"dog"]))
    draw(IMAGE, FOUND[1:].replace(labels=[0, 1]), names=json.loads('{"0": "cat", "1": "dog"}'))
    assert words(written) == ["cat 0.80", "dog 0.30"] * 2


def test_a_narrow_picture_has_its_whole_legend(written):
    picture = draw(np.zeros((300, 40)), NOTHING, truth=Truth([]))
    assert len(written) == 4
    assert all(right < picture.width for _, (_, _, right, _) in written)


def test_a_file_is_rotated_by_its_exif_once(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    IMAGE.save(path := tmp_path / "turned.jpg", exif=exif)
    with Image.open(path) as opened:
        pictures = draw(path, NOTHING), draw(opened, NOTHING)
    assert [picture.size for picture in pictures] == [(240, 320), (320, 240)]
    assert not any(picture.getexif() for picture in pictures)


@pytest.mark.parametrize(("side", "grown"), [(64, 448), (200, 200), (4000, 4000)])
def test_text_is_legible_at_any_size(side, grown, written):
    box = Detections([[side / 4, side / 4, side / 2, side / 2]], [0.9], ["Hg"])
    assert draw(Image.new("L", (side, side)), box).size == (grown, grown)
    ((_, (left, top, _, bottom)),) = written
    assert max(9, grown / 50) <= bottom - top <= max(12, grown / 20)
    assert left == pytest.approx(grown / 4, abs=grown / 50)


@pytest.mark.parametrize("box_format", ["xyxy", "rotated_deg"])
def test_captions_keep_inside_and_apart_among_thousands(box_format, written):
    boxes, scores, _ = (scenes.objects if box_format == "xyxy" else scenes.rotated)(3000)
    draw(Image.new("L", (800, 600)), Detections(boxes, scores, box_format=box_format))
    ink = np.array([box for _, box in written])
    assert len(ink) > 20
    assert ((ink >= 0) & (ink <= [800, 600] * 2)).all()
    assert np.count_nonzero(boxcull.iou(ink, ink)) == len(ink)


def test_any_label_stays_one_line_of_text_inside_the_picture(written):
    labels = ["cafe\u0301", "$x$\n[b]\x00", "w" * 5000, ""]
    boxes = [[0, 0, 50, 50], [290, 200, 400, 300], [100, 100, 150, 150], [0, 200, 9, 209]]
    draw(IMAGE, Detections(boxes, [0.4, 0.3, 0.2, 0.1], labels))
    first, second, long, last = words(written)
    assert (first, second, last) == ("café 0.40", "$x$ [b] 0.30", "0.10")
    assert long.endswith("w… 0.20")
    assert all(0 <= x1 < x2 <= 320 and 0 <= y1 < y2 <= 240 for _, (x1, y1, x2, y2) in written)


def test_accented_letters_have_glyphs_of_their_own():
    def caption(letter):
        return draw(IMAGE, Detections(BOXES[:1], labels=[0]), names=[letter]).tobytes()

    assert len(set(map(caption, "eéěęłñžЖω中"))) == 10


def test_names_and_colours_follow_the_label(written):
    one = draw(IMAGE, Detections(BOXES[:1], labels=[7]), names={7: "cat"})
    two = draw(
        IMAGE, Detections(BOXES[::2], labels=torch.tensor([7.0, 2.0])), names=["a", "b", "c"]
    )
    draw(IMAGE, Truth(BOXES[:1], labels=[7], categories={7: {"name": "owl"}}))
    assert words(written) == ["cat", "#7", "c", "owl"]
    assert one.getpixel((40, 150)) == two.getpixel((40, 150)) != two.getpixel((200, 150))
    assert has_colour(draw(IMAGE, FOUND), (40, 150), "#ff80ab")  # In every process.


def test_boxes_far_outside(written):
    beyond = Detections([[-1e12, 0, -1e11, 9], [400, 0, 500, 9]], [1, 1])
    turned = Detections(
        [[-1e9, 5, 40, 40, 30], [-30, -30, 200, 4, -45]], [1, 1], box_format="rotated_deg"
    )
    for shapes in beyond, turned:
        assert not changed(draw(IMAGE, shapes)).any()
    assert written == []
    ink = changed(draw(IMAGE, Detections([[-1e30, -1e30, 1e30, 1e30], [9, 9, 9, 9]])))
    assert ink[0].all() & ink[:, -1].all() & ink[9, 9]
    ink = changed(draw(IMAGE, Detections([[0, 0, 1e10, 2, 45]], box_format="rotated_deg")))
    assert ink.diagonal().all()


def test_kept_against_suppressed(written):
    status = boxcull.explain(BOXES, FOUND.scores, labels=FOUND.labels, score_threshold=0.5)
    picture = draw(IMAGE, FOUND, keep=status)
    captions = ["cat 0.90", "cat 0.80, IoU 0.82", "dog 0.30"]
    assert words(written) == [*captions, "kept: 1", "suppressed: 1", "low score: 1"]
    for x, colour in (40, layers._GREEN), (149, layers._PINK), (200, layers._GREY):
        assert has_colour(picture, (x, 150), colour)

    by_index = draw(IMAGE, FOUND, keep=[0])
    assert words(written)[-2:] == ["kept: 1", "dropped: 2"]
    for keep in torch.tensor([0]), [True, False, False]:
        assert same(draw(IMAGE, FOUND, keep=keep), by_index)


def test_against_the_truth(written):
    truth = Detections([[40, 60, 140, 186], [200, 200, 260, 230]], labels=["cat", "owl"])
    picture = draw(IMAGE, FOUND, truth=truth)
    captions = ["cat 0.90, IoU 0.90", "cat 0.80, IoU 0.74", "dog 0.30", "owl"]
    assert words(written) == [
        *captions,
        "true positives: 1",
        "false positives: 2",
        "missed: 1",
        "objects found: 1",
    ]
    places = (40, 150), (149, 150), (259, 225), (90, 185)
    for place, colour in zip(places, ("_GREEN", "_RED", "_YELLOW", "_WHITE"), strict=True):
        assert has_colour(picture, place, getattr(layers, colour))

    draw(IMAGE, FOUND, truth=truth, keep=[0], iou_threshold=0.95)
    assert words(written)[-4:-1] == ["true positives: 0", "false positives: 1", "missed: 2"]
    draw(IMAGE, NOTHING, truth=truth)
    assert "missed: 2" in words(written)[-4:]
    draw(IMAGE, FOUND, truth=NOTHING)
    assert "false positives: 3" in words(written)[-4:]


def test_only_errors():
    truth = Detections([BOXES[0], [10, 10, 30, 30]], labels=["cat", "owl"])
    ink = changed(draw(IMAGE, FOUND[::2], truth=truth, only="errors", captions=False))[:240]
    assert ink[10, 20] & ink[80, 250]
    assert not ink[50:, :190].any()


def test_masks_against_the_truth(written):
    """Their boxes agree, but the masks do not."""
    lower = np.tril(np.ones((1, 240, 320), bool))[:, :, :240]
    found, truth = (
        Detections([[0, 0, 240, 240]], [0.9], masks=mask) for mask in (lower, lower.swapaxes(1, 2))
    )
    for iou_type, count in (None, 1), ("segm", 0):
        draw(IMAGE.crop((0, 0, 240, 240)), found, truth=truth, iou_type=iou_type)
        assert words(written)[-4] == f"true positives: {count}"


def test_the_legend_counts_what_evaluate_does(recorded, written):
    recorded("coco/yolov5n")
    truth = boxcull.read(scenes.DATA / "coco" / "instances.json")
    with np.load(scenes.DATA / "coco" / "yolov5n.npz") as data:
        found = Detections(**data)
    found = found[found.scores > 0.3]
    result, here = boxcull.evaluate(found, truth), found.image_ids == 184324
    draw(np.zeros((425, 640)), found, truth=truth, image_id="000000184324.jpg")
    assert {
        f"true positives: {result.is_true[here].sum()}",
        f"false positives: {result.is_false[here].sum()}",
        f"ignored: {result.is_ignored[here].sum()}",
        f"missed: {result.is_missed[truth.image_ids == 184324].sum()}",
    } <= set(words(written))


def test_one_image_of_many(written):
    many = Detections(BOXES, FOUND.scores, FOUND.labels, [5, 7, 7])
    assert same(draw(IMAGE, many, image_id=np.int64(7)), draw(IMAGE, FOUND[1:]))
    assert same(draw(IMAGE, many, image_id=7, keep=[0, 2]), draw(IMAGE, FOUND[1:], keep=[1]))
    images = {key: {"file_name": f"{name}.jpg"} for key, name in zip((5, 7, 9), "abc", strict=True)}
    truth = Truth(BOXES, labels=FOUND.labels, image_ids=[5, 9, 7], images=images)
    by_name = Detections(BOXES, FOUND.scores, FOUND.labels, ["a", "b", "b"])
    for found, image_id, counts in [
        (many, "b.jpg", ["true positives: 1", "false positives: 1", "missed: 0"]),
        (by_name, 7, ["true positives: 1", "false positives: 1", "missed: 0"]),
        (many, 9, ["true positives: 0", "false positives: 0", "missed: 1"]),
        (many[:1], None, ["true positives: 1", "false positives: 0", "missed: 0"]),
    ]:
        draw(IMAGE, found, truth=truth, image_id=image_id)
        assert words(written)[-4:-1] == counts


MANY = Detections(BOXES, image_ids=[5, 7, 7])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"detections": MANY}, "image_id must be given .* 2 images of the detections: 5, 7"),
        ({"truth": MANY}, "2 images of the truth"),
        ({"detections": MANY, "image_id": 6}, "no image 6, only 5, 7"),
        ({"detections": BOXES}, "detections must be a Detections"),
        ({"detections": Detections([[0, 0, np.nan, 1]])}, "row 0 is not finite"),
        ({"detections": Detections([[0, 1]], box_format="interval")}, "have one axis"),
        ({"detections": Detections([[1] * 7], box_format="rotated_3d")}, "from above"),
        ({"detections": POSED, "skeleton": [[0, 17]]}, "from 0 to 16"),
        ({"only": "errors"}, "needs truth"),
        ({"only": "error", "truth": NOTHING}, "did you mean 'errors'"),
        ({"iou_type": "segm"}, "needs masks"),
        ({"detections": Detections(np.ones((1, 4, 4), bool), box_format="mask")}, "resize one"),
        ({"keep": [3]}, "index 3, but there are 3"),
        ({"keep": ([0, 1], [0.9, 0.4])}, "pass the first"),
        ({"image": np.zeros((9, 9, 9))}, r"not \(9, 9, 9\)"),
        ({"image": np.zeros((0, 9))}, "no pixels"),
        ({"image": b"GIF"}, "image must be a path"),
        ({"names": "names.txt"}, "names must be a list"),
        ({"scale": 1e6}, "scale is too large"),
        ({"font": "absent.ttf"}, "font must be"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        draw(**{"image": IMAGE, "detections": FOUND} | arguments)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "0007.png", "other.png":
        IMAGE.save(name)
    boxcull.write(Detections(BOXES, FOUND.scores, FOUND.labels, [7, 7, 8]), "found.csv")
    return lambda line: CliRunner().invoke(app, ["draw", *line.split()])


def saved(result):
    assert result.exit_code == 0, result.stderr
    with Image.open("boxcull-draw.png") as picture:
        return picture.copy()


def test_the_command_finds_the_images_rows(run):
    assert same(saved(run("0007.png found.csv")), draw(IMAGE, FOUND[:2]))
    assert same(saved(run("0007.png found.csv --image-id 8")), draw(IMAGE, FOUND[2]))
    assert same(saved(run("0007.png found.csv --score-threshold 0.8")), draw(IMAGE, FOUND[0]))
    status = boxcull.explain(BOXES[:2], FOUND.scores[:2])
    assert same(saved(run("0007.png found.csv --nms 0.5")), draw(IMAGE, FOUND[:2], keep=status))
    assert run("0007.png found.csv -o out.JPG").exit_code == 0


def test_the_command_hides_low_scores_and_true_positives(run):
    low = saved(run("0007.png found.csv --nms 0.5 --score-threshold 0.85"))
    assert same(low, draw(IMAGE, FOUND[0], keep=[0]))
    boxcull.write(Truth(BOXES[:1], labels=["cat"], image_ids=[7]), "truth.csv")
    errors = saved(run("0007.png found.csv --truth truth.csv --only errors"))
    truth = Detections(BOXES[:1], labels=["cat"])
    assert same(errors, draw(IMAGE, FOUND[:2], truth=truth, only="errors"))


def test_the_command_draws_yolo_polygons_as_masks(run, tmp_path):
    (tmp_path / "0007.txt").write_text("0 0.25 0.25 0.75 0.25 0.25 0.75")
    ink = changed(saved(run("0007.png 0007.txt --iou-type segm --no-captions")))
    assert (ink[90, 120], ink[150, 200], ink[179, 200]) == (True, False, False)


def test_the_command_against_coco_and_yolo_truth(run, tmp_path, written):
    annotation = {"id": 1, "image_id": 7, "category_id": 3, "bbox": [40, 60, 100, 140]}
    listed = {"images": [{"id": 7, "file_name": "other.png"}], "annotations": [annotation]}
    listed["categories"] = [{"id": 3, "name": "cat"}]
    (tmp_path / "truth.json").write_text(json.dumps(listed))
    expected = saved(run("other.png found.csv --truth truth.json --nms 0.5"))
    assert words(written)[:4] == [
        "cat 0.90, IoU 1.00",
        "true positives: 1",
        "false positives: 0",
        "missed: 0",
    ]

    (tmp_path / "0007.txt").write_text(f"0 {90 / 320} {130 / 240} {100 / 320} {140 / 240}")
    (tmp_path / "names").write_text("cat")
    line = "0007.png found.csv --truth 0007.txt --truth-names names --nms 0.5"
    assert same(saved(run(line)), expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("found.csv --iou-threshold 0.3", "--iou-threshold is ignored without truth"),
        ("found.csv --metric diou", "--metric is ignored without --nms"),
        ("found.csv --truth-box-format xywh", "--truth-box-format is ignored without truth"),
        ("far.csv", "far.csv: no shape lies in the image, of 320 by 240"),
        ("found.csv --truth large.json", "is 320 by 240, but it was annotated at 640 by 480"),
        ("large.json", "is 320 by 240, but it was annotated at 640 by 480"),
    ],
)
def test_the_command_says_what_it_cannot_show(line, message, run, tmp_path):
    boxcull.write(Detections(np.add(BOXES, 1000)), "far.csv")
    listed = {
        "images": [{"id": 7, "file_name": "0007.png", "width": 640, "height": 480}],
        "annotations": [{"id": 1, "image_id": 7, "category_id": 3, "bbox": [40, 60, 100, 140]}],
        "categories": [{"id": 3, "name": "cat"}],
    }
    (tmp_path / "large.json").write_text(json.dumps(listed))
    warning, said = run(f"0007.png {line}").stderr.strip().splitlines()
    assert message in warning
    assert said.startswith("Saved")


def test_a_damaged_image_is_named(run, tmp_path):
    (tmp_path / "0007.png").write_bytes((tmp_path / "0007.png").read_bytes()[:200])
    assert run("0007.png found.csv").stderr.startswith("boxcull: 0007.png: ")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("other.png found.csv", "other.png: --image-id must be given"),
        ("0007.png found.csv --image-id 9", "no image '9'"),
        ("absent.png found.csv", "absent.png: No such file"),
        ("found.csv 0007.png", "cannot identify image file"),
        ("0007.png found.csv -o 0007.png", "the image itself"),
        ("0007.png found.csv -o found.csv", "must end in"),
        ("0007.png found.csv -o other.png --nms 45", "--nms must lie between"),
        ("0007.png found.csv -o other.png --font-size 1e9", "larger than the picture"),
        ("0007.png found.csv --only errors", "--only errors needs truth"),
        ("0007.png found.csv --nms 0.5 --score-column=", "--score-column"),
    ],
)
def test_a_mistake_gives_one_line_and_damages_nothing(line, message, run, tmp_path):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run(line)
    assert result.exit_code == 1
    (said,) = result.stderr.strip().splitlines()
    assert message in said
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
