"""Goes once `_warm_up` calls `objectives.warm_up`."""

from boxcull._evaluation.objectives import warm_up


def claim(*_: object) -> None:
    warm_up()
