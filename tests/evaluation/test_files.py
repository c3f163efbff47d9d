"""Files as data sets and tools write them, from the command to the figure.

In each case the detections are exact, and any hint that the command gives is followed.
"""

import json
from pathlib import Path

import pytest

import boxcull
from benchmarks import ground_truth
from tests.evaluation.test_evaluate import run, shared

BOXES = [40, 30, 60, 50], [150, 90, 100, 70]  # xywh, in images of 400 by 200.
YOLO = "0.175 0.275 0.15 0.25", "0.5 0.625 0.25 0.35"


def document(files=("p.jpg", "q.jpg"), names=("fox", "hen"), images=(1, 2), labels=(1, 2), **more):
    return {
        "images": [
            {"id": key, "file_name": name, "width": 400, "height": 200}
            for key, name in enumerate(files, 1)
        ],
        "categories": [{"id": key, "name": name} for key, name in enumerate(names, 1)],
        "annotations": results(images, labels, **more),
    }


def results(images=(1, 2), labels=(1, 2), **more):
    rows = enumerate(zip(images, labels, BOXES, strict=False), 1)
    return [
        {"id": key, "image_id": image, "category_id": label, "bbox": box, **more}
        for key, (image, label, box) in rows
    ]


def voc(*objects):
    parts = (
        f"<object><name>fox</name><difficult>{difficult}</difficult><bndbox><xmin>{x}</xmin>"
        f"<ymin>{y}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>"
        for (x, y, w, h), difficult in objects
    )
    return f"<annotation><filename>p.jpg</filename>{''.join(parts)}</annotation>"


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def evaluate(files, *options):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
        found, truth = (next(n for n in files if n.startswith(s)).split("/")[0] for s in "ft")
        result = run("evaluate", found, truth, "--json", *options)
        return json.loads(result.stdout) if result.exit_code == 0 else result.stderr

    return evaluate


def figures(data):
    assert isinstance(data, dict), data
    return round(100 * data["stats"]["AP"], 1), data["true"], data["false"], data["missed"]


TABLE = "image,xmin,ymin,xmax,ymax,label"
ONE_FOX = f"{TABLE},score\np.jpg,40,30,100,80,fox,0.7\n"
KITTI = "{} 0 0 -1 {} 1.4 1.7 4.1 2 1.5 30 -1.2"
VAN, BEHIND = KITTI.format("Van", "40 30 100 80"), KITTI.format("Van", "160 95 190 130")
QUAD = "50 10 90 50 70 70 30 30"
TURNED = document(images=[1], labels=[1], attributes={"rotation": 90})

PERFECT = {
    "a document's own images": (
        {
            "f.json": document(files=("q.jpg", "p.jpg"), images=(2, 1), score=0.5),
            "t.json": document(),
        },
        2,
    ),
    "a document's own categories": (
        {"f.json": document(names=("hen", "fox"), labels=(2, 1), score=0.5), "t.json": document()},
        2,
    ),
    "ids that mix numbers and text": (
        {"f.json": results((2, "barn"), score=0.5), "t.json": document(("0002.jpg", "barn.jpg"))},
        2,
    ),
    "file names beside ids": (
        {
            "f.json": [
                r | {"file_name": f"{r['image_id']}.jpg"} for r in results((2, 1), score=0.5)
            ],
            "t.json": document(("2.jpg", "1.jpg")),
        },
        2,
    ),
    "numeric stems": (
        {
            "f/2.txt": f"1 {YOLO[0]} 0.5",
            "f/1.txt": f"2 {YOLO[1]} 0.5",
            "t.json": document(("2.jpg", "1.jpg")),
        },
        2,
    ),
    "an all-zero box": (
        {"f.csv": ONE_FOX, "t.csv": f"{TABLE}\np.jpg,40,30,100,80,fox\nq.jpg,0,0,0,0,fox\n"},
        1,
    ),
    "a blank score column": (
        {"f.csv": ONE_FOX, "t.csv": f"{TABLE},Confidence\np.jpg,40,30,100,80,fox,\n"},
        1,
    ),
    "a difficult object": ({"f.csv": ONE_FOX, "t/p.xml": voc((BOXES[0], 0), (BOXES[1], 1))}, 1),
    "a don't-care region": (
        {
            "f/000007.txt": f"{VAN} 0.5\n{BEHIND} 0.9",
            "t/000007.txt": f"{VAN}\n{KITTI.format('DontCare', '150 90 250 160')}",
        },
        1,
    ),
    "a polygon among boxes": (
        {
            "f/p.txt": f"0 {YOLO[0]} 0.5\n0 {YOLO[1]} 0.5",
            "t/p.txt": f"0 {YOLO[0]}\n0 0.375 0.45 0.625 0.5 0.6 0.8 0.4 0.7 0.38 0.6",
        },
        2,
    ),
    "VisDrone": (
        {
            "f/p.txt": "40,30,60,50,0.5,3,-1,-1",
            "t/p.txt": "40,30,60,50,1,3,0,0\n150,90,100,70,0,0,0,0",
        },
        1,
    ),
    "DOTA": (
        {
            "f/Task1_pier.txt": f"P7 0.5 {QUAD}",
            "t/P7.txt": f"imagesource:Air\ngsd:0.5\n{QUAD} pier 0\n0 0 9 0 9 9 0 9 pier 1",
        },
        1,
    ),
    "CVAT's rotation": (
        {"f.json": [results(score=0.5)[0] | {"bbox": [45, 25, 50, 60]}], "t.json": TURNED},
        1,
    ),
}


@pytest.mark.parametrize("case", PERFECT)
def test_an_exact_detector_scores_100(command, case):
    files, objects = PERFECT[case]
    is_yolo = any(YOLO[0] in text for name, text in files.items() if name.startswith("f/"))
    assert figures(command(files, *["--score-column=last"] * is_yolo)) == (100, objects, 0, 0)


def test_a_blank_row_lists_an_image_without_objects(command):
    found = f"{ONE_FOX}q.jpg,40,30,100,80,fox,0.8\n"
    data = command({"f.csv": found, "t.csv": f"{TABLE}\np.jpg,40,30,100,80,fox\nq.jpg,,,,,\n"})
    assert figures(data) == (50, 1, 1, 0)
    assert data["notes"] == ["The truth lists 1 image without objects."]


def test_a_stem_is_not_taken_for_an_id(command):
    files = {"f/1.txt": KITTI.format("fox", "40 30 100 80") + " 0.5", "t.json": document()}
    assert "'1'" in command(files)


def test_the_hint_for_class_indices_beside_a_placeholder(command):
    truth = document()
    truth["categories"] = [{"id": 0, "name": "farm"}] + [
        category | {"supercategory": "farm"} for category in truth["categories"]
    ]
    files = {"f/p.txt": f"0 {YOLO[0]} 0.5", "f/q.txt": f"1 {YOLO[1]} 0.5", "t.json": truth}
    assert "--names FILE does" in command(files, "--score-column=last")
    assert figures(command(files, "--score-column=last", "--names=t.json")) == (100, 2, 0, 0)


@pytest.mark.parametrize("unlisted", ["refuse", "count"])
def test_the_hint_for_classes_that_count_from_1(command, unlisted):
    found = [
        r | {"bbox": [v / s for v, s in zip(r["bbox"], [400, 200] * 2, strict=True)]}
        for r in results("pq", score=0.5)
    ]
    files = {"f.json": found, "t/p.txt": f"0 {YOLO[0]}", "t/q.txt": f"1 {YOLO[1]}"}
    assert "--first-class 1 does" in command(files, "--unlisted", unlisted)
    assert figures(command(files, "--first-class=1")) == (100, 2, 0, 0)


def test_a_file_with_boxes_and_masks_says_which_was_evaluated(command):
    shape = {"segmentation": [[40, 30, 100, 30, 40, 80]]}
    other = {"segmentation": [[100, 80, 100, 30, 40, 80]]}
    files = {
        "f.json": results([1], [1], score=0.5, **other),
        "t.json": document(images=[1], **shape),
    }
    boxes, masks = command(files), command(files, "--iou-type=segm")
    assert (figures(boxes), figures(masks)) == ((100, 1, 0, 0), (0, 0, 1, 1))
    assert boxes["notes"][0] == "The boxes were evaluated. The iou_type segm evaluates the masks."
    assert masks["notes"][0] == "The masks were evaluated."


def test_a_real_detectors_classes_from_1_against_yolo_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth_file = shared("coco/instances.json")
    found, truth = ground_truth.recorded("coco/yolov8n")
    found, truth = found.nms(0.65, max_detections=100), truth[~truth.iscrowd]
    index = {key: number for number, key in enumerate(sorted(truth.categories))}
    with pytest.warns(UserWarning, match="no place"):
        boxcull.write(
            truth.replace(labels=list(map(index.get, truth.labels)), categories=None), "labels"
        )
    boxcull.write(found.replace(labels=[index[label] + 1 for label in found.labels]), "found.json")
    words = "evaluate", "found.json", "labels", "--truth-images", truth_file, "--unlisted=count"
    assert "--first-class 1" in run(*words).stderr
    data = json.loads(run(*words, "--first-class=1", "--json").stdout)
    assert data["stats"]["AP"] == pytest.approx(boxcull.evaluate(found, truth).ap, abs=2e-3)
