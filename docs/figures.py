"""Remakes the manual's pictures, with boxcull's own numbers: `python docs/figures.py`."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyBboxPatch, Rectangle

import boxcull
from boxcull._cli import demo

DOCS = Path(__file__).parent
BLUE, ORANGE, GREEN, RED, GREY = "#1f6fb4", "#e08214", "#14875a", "#d1392b", "#777777"

# The primer's scene: two people close together, and one apart.
NAMES = "ABCDE"
BOXES = np.array(
    [[10, 20, 50, 100], [26, 16, 66, 96], [4, 26, 46, 106], [22, 8, 62, 88], [90, 35, 120, 100]]
)
SCORES = np.array([0.95, 0.85, 0.80, 0.70, 0.60])
PEOPLE = BOXES[[1, 0, 4]]


def panels(count, width, height):
    return Figure((width, height), layout="constrained").subplots(1, count)


def save(axes, name):
    axes[0].figure.savefig(
        DOCS / "figures" / f"{name}.svg", metadata={"Date": None}, bbox_inches="tight"
    )


def stage(ax, title, width, height):
    ax.set(xlim=(0, width), ylim=(height, 0), aspect="equal", title=title)
    ax.set_axis_off()


def rectangle(ax, box, **style):
    ax.add_patch(Rectangle(box[:2], *np.subtract(box[2:], box[:2]), **style))


def overlaps():
    axes, a = panels(4, 8, 2), [1, 1, 7, 7]
    others = [8, 3, 12, 9], [4, 4, 10, 10], [3, 1, 9, 7], [1.3, 1.3, 7.3, 7.3]
    for ax, b in zip(axes, others, strict=True):
        stage(ax, f"IoU {boxcull.iou([a], [b]).item():.2f}", 13, 10.5)
        for box, colour in (a, BLUE), (b, ORANGE):
            rectangle(ax, box, color="#e4e4e4")
            rectangle(ax, box, fill=False, color=colour, linewidth=2, zorder=3)
        start, end = np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:])
        rectangle(ax, [*start, *np.maximum(start, end)], facecolor="#8d8d8d")
    save(axes, "iou")


def people(ax, title):
    stage(ax, title, 126, 124)
    for (x1, y1, x2, y2), shade in zip(PEOPLE, ("#cfcfcf", "#e3e3e3", "#e3e3e3"), strict=True):
        width, head = x2 - x1, (y2 - y1) / 8
        ax.add_patch(Circle(((x1 + x2) / 2, y1 + head + 2), head, color=shade))
        body = (x1 + 9, y1 + 2 * head + 9), width - 18, y2 - y1 - 2 * head - 17
        ax.add_patch(FancyBboxPatch(*body, "round,pad=6", color=shade))


def candidate(ax, row, colour, note, **style):
    x1, y1, x2, y2 = BOXES[row]
    rectangle(ax, BOXES[row], fill=False, color=colour, **style)
    # Each caption takes a corner that the other boxes leave clear.
    x, y, along, up = {
        "A": (x1 + 1, y2 - 1, "left", "bottom"),
        "B": (x2 - 14, y2 + 2, "left", "top"),
        "C": (x1, y2 + 2, "left", "top"),
        "D": (x1, y1 - 1, "left", "bottom"),
        "E": (x1, y1 - 1, "left", "bottom"),
    }[NAMES[row]]
    paper = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
    ax.text(x, y, f"{NAMES[row]} {note}".strip(), color=colour, ha=along, va=up, bbox=paper)


def rounds():
    explained = boxcull.explain(BOXES, SCORES, 0.5)
    axes = panels(len(explained.keep) + 1, 10, 2.8)
    people(axes[0], "Five candidates")
    for row, score in enumerate(SCORES):
        candidate(axes[0], row, BLUE, f"{score:.2f}")
    for turn, pick in enumerate(explained.keep):
        ax, suppressed = axes[turn + 1], np.flatnonzero(explained.suppressed_by == pick)
        people(
            ax,
            f"{turn + 1}. Keep {NAMES[pick]}" + "".join(f", drop {NAMES[v]}" for v in suppressed),
        )
        for row in range(len(BOXES)):
            if row in explained.keep[: turn + 1]:
                candidate(ax, row, GREEN, "", linewidth=2.5 if row == pick else 1.2)
            elif row in suppressed:
                candidate(ax, row, RED, f"at IoU {explained.overlap[row]:.2f}", linestyle="--")
            elif explained.suppressed_by[row] not in explained.keep[:turn]:
                candidate(ax, row, GREY, "", linewidth=0.8)
    save(axes, "nms")


def thresholds():
    axes = panels(3, 7.8, 2.8)
    verdicts = {0.3: "loses a person", 0.5: "is right", 0.8: "keeps duplicates"}
    for ax, (threshold, verdict) in zip(axes, verdicts.items(), strict=True):
        people(ax, f"{threshold} {verdict}")
        for row in boxcull.nms(BOXES, SCORES, threshold):
            candidate(ax, row, GREEN, f"{SCORES[row]:.2f}", linewidth=1.5)
    save(axes, "thresholds")


def final_scores(boxes, scores, rule, **options):
    """In the order given, with 0 for a box that is gone."""
    final = np.zeros(len(boxes))
    if rule == "hard":
        keep = boxcull.nms(boxes, scores, 0.3, **options)
        final[keep] = scores[keep]
    else:
        keep, decayed = boxcull.soft_nms(boxes, scores, decay=rule, **options)
        final[keep] = decayed
    return final


def decay():
    curves, bars = axes = panels(2, 8.4, 3)
    # Pairs of a unit square and a part of it, whose IoU is that part's height.
    shares = np.linspace(0, 1, 201)
    pairs = np.array([[[0, 0, 1, 1], [0, 0, 1, share]] for share in shares]).reshape(-1, 4)
    ids = np.arange(len(shares)).repeat(2)
    places = np.arange(len(BOXES))
    bars.bar(places - 0.3, SCORES, 0.2, color="#cfcfcf", label="before")
    rules = {"hard": (RED, "NMS at 0.3"), "linear": (ORANGE, "linear, from 0.3")}
    rules |= {"gaussian": (BLUE, "Gaussian, sigma 0.5")}
    for step, (rule, (colour, name)) in enumerate(rules.items()):
        factors = final_scores(pairs, np.ones(len(pairs)), rule, image_ids=ids)[1::2]
        curves.plot(shares, factors, color=colour, label=name, linewidth=2)
        bars.bar(places - 0.1 + step / 5, final_scores(BOXES, SCORES, rule), 0.2, color=colour)
    curves.set(xlabel="IoU with the box just kept", title="What a score is multiplied by")
    bars.set(xticks=places, xticklabels=list(NAMES), title="Final scores", ylim=(0, 1))
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.legend(frameon=False)
    save(axes, "soft-nms")


def images():
    found = demo.load()
    explained = boxcull.explain(
        found.boxes, found.scores, labels=found.labels, score_threshold=0.25
    )
    demo.before_and_after(found, explained.keep).save(DOCS / "demo.jpg", quality=75, subsampling=0)

    # Made up for the picture: the sample has no annotations.
    truth = boxcull.Truth([[170, 18, 412, 305], [324, 66, 424, 326]], labels=["cup", "spoon"])
    views = {"keep=explained": None, "keep=explained, truth=truth": truth}
    pictures = {
        heading: boxcull.draw(
            demo.PHOTO, found, keep=explained, truth=objects, scale=0.8, font_size=15
        )
        for heading, objects in views.items()
    }
    demo.side_by_side(pictures).save(DOCS / "figures" / "draw.jpg", quality=70, subsampling=0)


if __name__ == "__main__":
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "boxcull"})
    for make in overlaps, rounds, thresholds, decay, images:
        make()
