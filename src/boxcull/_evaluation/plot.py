"""Charts of a search and of an evaluation. They avoid pyplot, so no global state is touched."""

import itertools
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boxcull._evaluation.grids import varied
from boxcull._evaluation.settings import METHODS, Settings
from boxcull._inputs.arrays import Array

Trials = Sequence[tuple[Settings, float]]

# Okabe and Ito's palette, which the colour-blind can tell apart too.
COLOURS = "#0072b2", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#d55e00"
_GREY = "#555555"
_DEPTH = 3.0  # How many points below the baseline are worth the room.


def plot_search(
    trials: Trials,
    *,
    baseline: tuple[str, float],
    starred: Settings,
    title: str,
    measure: str,
    caption: str,
) -> Figure:
    """A panel for each method."""
    methods = {name: list(some) for name, some in itertools.groupby(trials, lambda t: t[0].method)}
    leaders = {name: 100 * max(value for _, value in some) for name, some in methods.items()}
    rows = math.ceil(len(methods) / 4)
    size = max(2.7 * min(len(methods), 4), 9), 1.4 + 3 * rows
    figure = Figure(figsize=size, dpi=130, layout="constrained")
    panels = figure.subplots(rows, min(len(methods), 4), sharey=True, squeeze=False)
    for panel in panels.flat[len(methods) :]:
        panel.remove()
    for panel, (name, some) in zip(panels.flat, methods.items(), strict=False):
        _draw_method(panel, some, starred)
        panel.set_title(f"{METHODS[name].title}: {leaders[name]:.2f}", fontsize=10)
        line = panel.axhline(100 * baseline[1], color=_GREY, ls="--", lw=1)
    for panel in panels[:, 0]:
        panel.set_ylabel(measure)
    figure.legend([line], [baseline[0]], fontsize=9, loc="upper right", frameon=False)

    # Settings that fail badly would squeeze the ones that matter into a line.
    levels = 100 * baseline[1], *leaders.values()
    floor, top = min(levels) - _DEPTH, max(levels)
    if panels[0, 0].get_ylim()[0] < floor:
        panels[0, 0].set_ylim(floor, top + 0.1 * (top - floor))
    figure.suptitle(title, parse_math=False, usetex=False)
    lines = (textwrap.fill(line, int(14 * size[0])) for line in caption.splitlines())
    figure.supxlabel("\n".join(lines), fontsize=9, parse_math=False, usetex=False)
    return figure


def _draw_method(panel: Axes, trials: Trials, starred: Settings) -> None:
    """The last argument that varies runs along x, with a line for each value of any other."""
    *others, axis = (name for name in varied(trials[0][0]) if name != "score_threshold")
    lines: dict[str, list[tuple[Any, float]]] = {}
    star: list[tuple[Any, float]] = []
    for settings, value in trials:
        x = settings.arguments[axis]
        x = ":".join(map(str, x)) if axis == "weights" else x
        label = ", ".join(str(settings.arguments[name]) for name in others)
        lines.setdefault(label, []).append((x, 100 * value))
        star += [(x, 100 * value)] * (settings == starred)
    for colour, (label, points) in zip(COLOURS, lines.items(), strict=False):
        style = "o" if axis == "weights" else ".-"
        panel.plot(*zip(*points, strict=True), style, color=colour, label=label)
    for x, y in star:
        panel.plot([x], [y], "*", color=COLOURS[-1], markersize=15)
    if others:
        panel.legend(title=", ".join(others), fontsize=8, title_fontsize=8, ncols=2)
    if axis == "weights":
        panel.tick_params("x", labelrotation=90, labelsize=7)
    _finish(panel, axis)


def plot_lines(lines: Mapping[str, tuple[Array, Array]], x_label: str, y_label: str) -> Figure:
    """From each colour to its points. The caller gives the legend, so that it can hold any text."""
    figure = Figure(figsize=(4.8, 3.4), layout="constrained")
    panel = figure.subplots()
    for colour, (x, y) in lines.items():
        panel.plot(x, 100 * y, color=colour, lw=1.6)
    panel.set(ylim=(0, 102), ylabel=y_label)
    panel.margins(x=0)
    _finish(panel, x_label)
    return figure


def _finish(panel: Axes, x_label: str) -> None:
    panel.set_xlabel(x_label)
    panel.grid(alpha=0.25)
    panel.spines[["top", "right"]].set_visible(False)
