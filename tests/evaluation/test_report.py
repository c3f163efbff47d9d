import base64
import io
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import boxcull
from boxcull import Detections, Truth, evaluate
from boxcull._evaluation.report import report_page
from tests.evaluation.test_evaluate import CANDIDATES, TRUTH, run


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.rows, self.text, self._cell = set(), [], [], "", False
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]
        self.rows += [[]] * (tag == "tr")
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self._cell = True

    def handle_endtag(self, tag):
        self._cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self._cell:
            self.rows[-1][-1] += data

    def row(self, first):
        return next(row for row in self.rows if row[0] == first)


def test_the_page_prices_duplicates_and_shows_confusions():
    boxes = [[0, 0, 40, 40], [50, 0, 90, 40], [100, 0, 140, 40]]
    truth = Truth(boxes, labels=["cat", "cat", "dog"])
    found = Detections([boxes[0], [1, 0, 40, 40], *boxes[1:]], [0.9, 0.8, 0.7, 0.6], ["cat"] * 4)
    page = Page(report_page(evaluate(found, truth), "Pets", {}))
    # Half of the cats are found at precision 2/3, and the cats are one of two classes.
    assert page.row("Duplicate")[-2:] == [f"{100 * (50 / 101) / 3 / 2:.2f}", "1"]
    assert page.row("Classification")[-1] == "1"
    assert page.row("") == ["", "cat", "dog", "missed"]
    assert [page.row(name)[1:] for name in ("cat", "dog", "background")] == [
        ["2", "", ""],
        ["1", "", ""],
        ["1", "", ""],
    ]


def test_the_analysis_uses_our_threshold_and_markers():
    truth = TRUTH.replace(ignore=np.arange(len(TRUTH)) % 3 == 0)
    result = evaluate(CANDIDATES[::4], truth, iou_threshold=0.2)
    assert result.analysis.confusion_matrix(0.2)["matrix"][:-1].sum() == result.is_object.sum()
    assert result.analysis.tide_errors(0.2)["ap_base"] > result.figures["AP50"] + 0.01


def test_the_page_stands_alone_and_keeps_users_text_as_text():
    label, image = '<script>"$x$"</script>', "<img src=a>&amp;.jpg"
    truth = Truth([[0, 0, 40, 40]] * 2, labels=[label, "b"], image_ids=[image] * 2)
    found = Detections(truth.boxes[:1], [1], [label], [image])
    page = Page(report_page(evaluate(found, truth), "</title><iframe>", {}))
    assert page.tags.isdisjoint({"script", "iframe", "link"})
    assert [source[:11] for source in page.sources] == ["data:image/"] * 2
    assert page.row(image) == [image, "1", "0", "1"]
    assert page.rows[-2][:2] == [label, "1"]
    assert "</title><iframe>" in page.text


@pytest.mark.parametrize(
    ("found", "truth", "text"),
    [
        (Detections([]), TRUTH, "0 true, 0 false"),
        (CANDIDATES, TRUTH[:0], "0 missed"),
        (*[Detections([[0, 30]], [1], box_format="interval")] * 2, "They were not analysed"),
    ],
)
def test_pages_with_little_to_show(found, truth, text):
    assert text in Page(report_page(evaluate(found, truth), "", {})).text


def test_the_worst_images_have_the_most_errors():
    result = evaluate(CANDIDATES, TRUTH, score_threshold=0.3)
    errors = np.bincount(
        np.r_[CANDIDATES.image_ids[result.is_false], TRUTH.image_ids[result.is_missed]]
    )
    worst = result.worst_images(3)
    assert [errors[key] for key in worst] == sorted(errors)[:-4:-1]
    assert [errors[key] for key in worst] == [
        point.false + point.missed for point in worst.values()
    ]


def test_the_command_draws_the_worst_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    boxcull.write(CANDIDATES, "found.csv")
    boxcull.write(TRUTH, "truth.json")
    (tmp_path / "images/val").mkdir(parents=True)
    for key in evaluate(CANDIDATES, TRUTH).worst_images(2):
        Image.new("RGB", (300, 300)).save(f"images/{TRUTH.images[key]['file_name']}")
    result = run("evaluate", "found.csv", "truth.json", "--report=r.html", "--images=images")
    assert result.stderr == "images lacks 10 of the 12 worst images\nSaved r.html\n"
    sources = Page((tmp_path / "r.html").read_text("utf-8")).sources
    drawn = [source.partition(",")[2] for source in sources if source.startswith("data:image/jpeg")]
    assert [np.asarray(Image.open(io.BytesIO(base64.b64decode(d)))).max() > 200 for d in drawn] == [
        True
    ] * 2
    assert (
        "must end in .html"
        in run("evaluate", "found.csv", "truth.json", "--report=truth.json").stderr
    )
