"""Which rows of a record have the wanted labels and scores."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from boxcull._errors import InputError
from boxcull._inputs.arrays import Array
from boxcull._inputs.bad_rows import raise_for_scores
from boxcull._inputs.names import NameDict
from boxcull._inputs.options import as_number
from boxcull._inputs.scores import as_scores, lowest_passing, precision_of
from boxcull._records.lookup import distinct

if TYPE_CHECKING:
    from boxcull._records.detections import Detections


def passing_rows(record: "Detections", classes: Any, score_threshold: Any) -> Array:
    passes = np.ones(len(record), bool)
    if classes is not None:
        is_one = isinstance(classes, str | bytes) or not isinstance(classes, Iterable)
        wanted = [classes] if is_one else getattr(classes, "tolist", lambda: classes)()
        passes &= _by_label(record, "classes", dict.fromkeys(wanted, True), False)
    if score_threshold is not None:
        given = record._needed("scores", "score_threshold")
        scores = as_scores(given, len(record))
        raise_for_scores(scores, name="scores", negative_is_bad=False)

        def lowest(threshold: Any) -> float:
            number = as_number("score_threshold", threshold)
            return lowest_passing(number, precision_of(given, scores))

        if isinstance(score_threshold, Mapping):
            by_label = {label: lowest(value) for label, value in score_threshold.items()}
            passes &= scores >= _by_label(record, "score_threshold", by_label, -np.inf)
        else:
            passes &= scores >= lowest(score_threshold)
    return passes


def _by_label(
    record: "Detections", argument: str, values: Mapping[Any, Any], default: Any
) -> Array:
    """The value for each row's label."""
    labels, places = distinct("labels", record._needed("labels", argument), len(record))
    for key in values if labels else ():
        if isinstance(key, str) != isinstance(labels[0], str):
            problem = f"names the label {key!r}, but the labels are like {labels[0]!r}"
            raise InputError(problem, argument=argument)
    by_name = NameDict(values)
    return np.array([by_name.get(label, default) for label in labels], type(default))[places]
