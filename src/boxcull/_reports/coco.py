"""COCO's figures, from hotcoco.

hotcoco's threads do not survive a fork, and a child would wait on them for ever. So a forked child
runs this file in a new interpreter, which is why it imports nothing of boxcull's.
"""

import os
import pickle
import subprocess
import sys
from typing import Any

import hotcoco
import numpy as np
from numpy.typing import NDArray

Figures = tuple[NDArray[np.float64], list[list[float]]]

_LOADED_BY = os.getpid()


def coco_figures(
    results: NDArray[Any], images: int, classes: int, objects: dict[str, Any]
) -> Figures:
    """The 12 figures, and each class's AP at COCO's ten overlaps.

    Images and classes are numbered from 0. `results` has rows of image, x, y, w, h, score and
    class, and `objects` has the columns of `hotcoco.COCO.from_arrays`.
    """
    if os.getpid() != _LOADED_BY:
        return _in_new_interpreter(results, images, classes, objects)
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


def _in_new_interpreter(*arguments: Any) -> Figures:
    answer = subprocess.check_output(
        [sys.executable, "-P", __file__],
        input=pickle.dumps(arguments),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    figures: Figures = pickle.loads(answer)
    return figures


if __name__ == "__main__":
    pickle.dump(coco_figures(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
