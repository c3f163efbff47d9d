"""The picture of a search. It is drawn without pyplot, so no global state is touched."""

from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boxcull._evaluation.settings import METHODS

if TYPE_CHECKING:
    from boxcull._evaluation.tuning import Trial, Tuning

_LINE_COLOURS = "#0072b2", "#009e73", "#e69f00", "#cc79a7"  # Told apart by the colour-blind too.
_BEST, _BASELINE = "#d55e00", "#555555"
_DEPTH = 3.0  # How many points below the baseline are worth the room.


def plot_tuning(tuning: "Tuning", title: str | None) -> Figure:
    leaders = tuning.best_by_method()
    figure = Figure(
        figsize=(max(2.5 * len(leaders) + 0.5, 8.5), 4.4), dpi=130, layout="constrained"
    )
    panels = figure.subplots(1, len(leaders), sharey=True, squeeze=False)[0]
    for panel, (method, leader) in zip(panels, leaders.items(), strict=True):
        _draw_method(panel, [trial for trial in tuning.table if trial.settings.method == method])
        panel.set_title(f"{METHODS[method].title}: {100 * leader.value:.2f}", fontsize=11)
        baseline = panel.axhline(100 * tuning.baseline.value, color=_BASELINE, ls="--", lw=1)
        if leader == tuning.best:
            x, y = leader.settings.arguments[_axis(leader)], 100 * leader.value
            panel.plot(x, y, "*", color=_BEST, markersize=15)

    name = tuning.objective.upper()
    panels[0].set_ylabel(f"{name} on all the images (%)")
    figure.legend([baseline], ["Plain NMS at 0.5"], fontsize=9, loc="upper right", frameon=False)
    # Settings that fail badly would squeeze the ones that matter into a line.
    top, worst_leader = 100 * tuning.best.value, min(100 * t.value for t in leaders.values())
    floor = min(100 * tuning.baseline.value, worst_leader) - _DEPTH
    if panels[0].get_ylim()[0] < floor:
        panels[0].set_ylim(floor, top + 0.1 * (top - floor))
    figure.suptitle(title or f"{name} by method", parse_math=False, usetex=False)
    figure.supxlabel(f"Best: {tuning.settings}\n{tuning.verdict}", fontsize=9, usetex=False)
    return figure


def _axis(trial: "Trial") -> str:
    """The last argument that the method varies runs along x."""
    return list(METHODS[trial.settings.method].grid[0])[-1]


def _draw_method(panel: Axes, trials: list["Trial"]) -> None:
    """A line for each value of the other argument, if there is one."""
    *others, axis = METHODS[trials[0].settings.method].grid[0]
    lines: dict[str, list[tuple[float, float]]] = {}
    for settings, value in trials:
        label = ", ".join(str(settings.arguments[name]) for name in others)
        lines.setdefault(label, []).append((settings.arguments[axis], 100 * value))
    for colour, (label, points) in zip(_LINE_COLOURS, lines.items(), strict=False):
        panel.plot(*zip(*points, strict=True), ".-", color=colour, label=label)
    if others:
        panel.legend(title=", ".join(others), fontsize=8, title_fontsize=8, ncols=2)
    panel.set_xlabel(axis)
    panel.grid(alpha=0.25)
    panel.spines[["top", "right"]].set_visible(False)
