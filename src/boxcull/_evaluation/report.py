"""An evaluation as one HTML page, with no script and no link to any other file."""

import base64
import html
import io
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from typing import Any

import numpy as np
from PIL.Image import Image

from boxcull._errors import InputError
from boxcull._evaluation.curves import OperatingPoint, Tally
from boxcull._evaluation.evaluation import Evaluation
from boxcull._evaluation.plot import COLOURS, plot_lines
from boxcull._evaluation.text import counted, percent, printable
from boxcull._inputs.arrays import Array

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_ALL_CLASSES = "#1c2127"
_MATRIX_CLASSES = 20
_CURVE_POINTS = 200
_ERRORS = {
    "Dupe": ("Duplicate", "A second detection of an object. Suppression can mend this: see tune."),
    "Loc": ("Localisation", "The right class, but too little overlap."),
    "Cls": ("Classification", "On an object of another class."),
    "Both": ("Both", "Near an object of another class."),
    "Bkg": ("Background", "On no object."),
    "Miss": ("Missed", "An object that nothing came near."),
}


class Markup(str):
    """Finished HTML. Any other text is escaped on its way into a tag."""


def tag(name: str, *content: object, **attributes: str) -> Markup:
    given = "".join(f' {key.rstrip("_")}="{html.escape(v)}"' for key, v in attributes.items())
    inside = "".join(c if isinstance(c, Markup) else html.escape(printable(c)) for c in content)
    return Markup(f"<{name}{given}>" + f"{inside}</{name}>\n" * (name not in ("img", "meta")))


def report_page(result: Evaluation, title: str, pictures: Mapping[Any, Image]) -> str:
    """`pictures` has drawings of some of the `worst_images`."""
    style = resources.files(__package__).joinpath("report.css").read_text("utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", **{"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", title),
        tag("style", Markup(style)),
    )
    sections = [tag("h1", title), *_figures(result), *_curves(result)]
    try:
        sections += [*_error_costs(result), *_confusion_matrix(result)]
    except InputError as error:
        sections += [tag("h2", "Errors"), tag("p", f"They were not analysed: {error.problem}.")]
    sections += [*_worst_images(result, pictures), *_classes(result)]
    return "<!doctype html>\n" + tag("html", head, tag("body", *sections), lang="en")


def _table(heads: Sequence[object], rows: Iterable[Sequence[object]], text: int) -> Markup:
    """The first `text` columns go to the left."""

    def row(kind: str, cells: Sequence[object]) -> Markup:
        return tag("tr", *(tag(kind, c, class_="text" * (i < text)) for i, c in enumerate(cells)))

    body = tag("tbody", *(row("td", cells) for cells in rows))
    return tag("div", tag("table", tag("thead", row("th", heads)), body), class_="scroll")


def _image(content: bytes, kind: str, description: str) -> Markup:
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return tag("img", src=source, alt=printable(description))


def _scores_kept(point: OperatingPoint) -> str:
    return "all scores" if point.score_threshold is None else f"scores above {point[0]:g}"


def _figures(result: Evaluation) -> list[Markup]:
    point = result.reported
    shares = {"AP": result.ap, "Precision": point.precision, "Recall": point.recall, "F1": point.f1}
    best = " That threshold gives the best F1." * (point != result.counts)
    counts = (
        f"At {result.measure} {result.iou_threshold:g} and {_scores_kept(point)}: "
        f"{point.true:,} true, {point.false:,} false and {point.missed:,} missed, in "
        f"{counted(len(result.images), 'image')}.{best}"
    )
    cards = (tag("div", name, tag("b", percent(share))) for name, share in shares.items())
    return [
        tag("div", *cards, class_="cards"),
        tag("p", counts),
        _table(list(result.figures), [list(map(percent, result.figures.values()))], text=0),
        *(tag("p", note) for note in result.notes),
    ]


def _chart(lines: Mapping[str, tuple[str, Array, Array]], x_label: str, y_label: str) -> Markup:
    """`lines` maps each colour to a name and its points."""
    drawing = io.BytesIO()
    figure = plot_lines({colour: line[1:] for colour, line in lines.items()}, x_label, y_label)
    figure.savefig(drawing, format="svg", metadata={"Date": None, "Creator": None})
    keys = (
        tag("span", tag("i", style=f"background: {colour}"), name, class_="key")
        for colour, (name, *_) in lines.items()
    )
    chart = _image(drawing.getvalue(), "svg+xml", f"{y_label} against {x_label}")
    return tag("figure", chart, tag("figcaption", *keys))


def _curve(tally: Tally, kept: Array | slice, objects: int) -> tuple[Array, Array, Array]:
    """The score, precision and recall at some of the true positives."""
    ranks = np.flatnonzero(tally.is_true[kept])
    true = np.unique(np.linspace(1, len(ranks), min(len(ranks), _CURVE_POINTS)).round()).astype(int)
    return tally.scores[kept][ranks[true - 1]], true / (ranks[true - 1] + 1), true / objects


def _curves(result: Evaluation) -> list[Markup]:
    tally, sizes = result.tally, np.array([figures.objects for figures in result.classes])
    if not tally.is_true.any():
        return []

    def precision_by_recall(name: str, *chosen: Any) -> tuple[str, Array, Array]:
        _, precision, recall = _curve(tally, *chosen)
        envelope = np.maximum.accumulate(np.r_[precision, 0][::-1])[::-1]
        return name, 100 * np.r_[0, recall.repeat(2), 1], envelope.repeat(2)

    by_class = {_ALL_CLASSES: precision_by_recall("all classes", slice(None), sizes.sum())}
    largest = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    for colour, label in zip(COLOURS, largest if len(largest) > 1 else (), strict=False):
        name = result.classes[label].name
        by_class[colour] = precision_by_recall(name, tally.labels == label, sizes[label])
    scores, precision, recall = _curve(tally, slice(None), sizes.sum())
    shares = {"precision": precision, "recall": recall, "F1": 2 / (1 / precision + 1 / recall)}
    by_score = {c: (name, scores, y) for c, (name, y) in zip(COLOURS, shares.items(), strict=False)}
    left = _chart(by_class, "Recall (%)", "Precision (%)")
    right = _chart(by_score, "Score threshold", "%")
    return [tag("h2", "Precision and recall"), tag("div", left, right, class_="figures")]


def _error_costs(result: Evaluation) -> list[Markup]:
    errors = result.analysis.tide_errors(pos_thr=result.iou_threshold)
    costs, counts = errors["delta_ap"], errors["counts"]
    scale = 160 / max(*(costs[kind] for kind in _ERRORS), 1e-9)
    rows = [
        (
            *words,
            tag("span", class_="bar", style=f"width: {max(costs[kind], 0) * scale:.0f}px"),
            percent(max(costs[kind], 0), 2),
            counts[kind],
        )
        for kind, words in _ERRORS.items()
    ]
    about = (
        f"How far COCO's AP at {result.measure} {result.iou_threshold:g}, now "
        f"{percent(errors['ap_base'])}, would rise if one kind of error were mended (TIDE; Bolya "
        "et al., 2020). The counts take in every score."
    )
    heads = "Error", "Meaning", "", "AP cost", "Count"
    return [tag("h2", "What the errors cost"), tag("p", about), _table(heads, rows, text=3)]


def _confusion_matrix(result: Evaluation) -> list[Markup]:
    point = result.reported
    lowest = result.tally.lowest_passing(point.score_threshold)
    whole = result.analysis.confusion_matrix(result.iou_threshold, 2**31 - 1, lowest)["matrix"]
    matrix = whole.astype(np.int64)
    activity = (matrix.sum(axis=0) + matrix.sum(axis=1))[:-1]
    order = np.argsort(-activity, kind="stable")[: np.count_nonzero(activity)]
    shown, rest = order[:_MATRIX_CLASSES], order[_MATRIX_CLASSES:]
    groups: list[Any] = [*([label] for label in shown), *[rest] * bool(len(rest)), [-1]]
    names = [result.classes[label].name for label in shown] + ["other classes"] * bool(len(rest))

    def row(name: str, true: Any) -> Markup:
        counts = [int(matrix[np.ix_(true, guessed)].sum()) for guessed in groups]
        shades = (
            f"background: rgb(86 180 233 / {(n / max(sum(counts), 1)) ** 0.5:.2f})" for n in counts
        )
        cells = (tag("td", n or "", style=shade) for n, shade in zip(counts, shades, strict=True))
        return tag("tr", tag("th", name, title=printable(name)), *cells)

    heads = tag("thead", tag("tr", *(tag("th", name) for name in ("", *names, "missed"))))
    rows = tag("tbody", *map(row, [*names, "background"], groups))
    about = (
        f"A row for each true class, and a column for each detected one, at {_scores_kept(point)}."
    )
    table = tag("div", tag("table", heads, rows, class_="matrix"), class_="scroll")
    return [tag("h2", "Confusion matrix"), tag("p", about), table]


def _worst_images(result: Evaluation, pictures: Mapping[Any, Image]) -> list[Markup]:
    rows, figures = [], []
    for key, point in result.worst_images().items():
        name = result.images[key].get("file_name", "the image" if key is None else str(key))
        rows.append((name, *point[1:]))
        if key in pictures:
            picture, content = pictures[key].convert("RGB"), io.BytesIO()
            picture.thumbnail((1200, 1200))
            picture.save(content, "JPEG", quality=80)
            caption = f"{name}: {point.true:,} true, {point.false:,} false, {point.missed:,} missed"
            image = _image(content.getvalue(), "jpeg", caption)
            figures.append(tag("figure", image, tag("figcaption", caption)))
    if not rows:
        return []
    table = _table(("Image", "True", "False", "Missed"), rows, text=1)
    return [tag("h2", "Worst images"), table, tag("div", *figures, class_="figures")]


def _classes(result: Evaluation) -> list[Markup]:
    tally, point = result.tally, result.reported
    counts = tally.counts_by(tally.labels, len(result.classes), point.score_threshold)
    true, false = (some.tolist() for some in counts)
    rows = [
        (c.name, c.objects, percent(c.ap), percent(c.ap50), found, wrong, c.objects - found)
        for c, found, wrong in zip(result.classes, true, false, strict=True)
        if c.objects or wrong
    ]
    heads = "Class", "Objects", "AP", "AP50", "True", "False", "Missed"
    about = f"The counts are at {_scores_kept(point)}."
    return [tag("h2", "Classes"), tag("p", about), _table(heads, rows, text=1)]
