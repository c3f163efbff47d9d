"""COCO's figures, from hotcoco."""

from typing import Any

import hotcoco
import numpy as np
from numpy.typing import NDArray

from boxcull._forks import safe_after_fork

Figures = tuple[NDArray[np.float64], list[list[float]]]


@safe_after_fork("hotcoco")
def coco_figures(
    results: NDArray[Any], images: int, classes: int, objects: dict[str, Any]
) -> Figures:
    """The 12 figures, and each class's AP at COCO's ten overlaps.

    Images and classes are numbered from 0. `results` has rows of image, x, y, w, h, score and
    class, and `objects` has the columns of `hotcoco.COCO.from_arrays`.
    """
    truth = hotcoco.COCO.from_arrays(
        [{"id": place, "width": 0, "height": 0} for place in range(images)],
        [{"id": place, "name": str(place)} for place in range(classes)],
        **objects,
    )
    run = hotcoco.COCOeval(truth, truth.load_res(results), "bbox")
    run.evaluate()
    run.accumulate()
    run.summary_lines()  # Unlike `summarize`, it prints nothing.
    assert run.eval is not None
    return np.asarray(run.stats), run.eval["precision"][:, :, :, 0, -1].mean(axis=1).T.tolist()
