"""Small inputs made from public bug reports against other tools, with the right answers."""

import json
from pathlib import Path

import numpy as np
import pytest

import boxcull

CASES = json.loads(Path(__file__).with_name("reported_cases.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_reported_case(strategy, case):
    call, arguments, expected = (
        getattr(boxcull, case["call"]),
        {**case["arguments"]},
        case["expected"],
    )
    for name in arguments.keys() & {"a", "b", "boxes", "scores"}:
        dtype = case["scores_dtype" if name == "scores" else "boxes_dtype"]
        arguments[name] = np.array(arguments[name], float).astype(dtype)

    if expected == "error":
        with pytest.raises(ValueError, match=r"row \d|entries for"):
            call(**arguments)
    elif case["call"] == "soft_nms":
        keep, scores = call(**arguments)
        assert keep.tolist() == expected["indices"]
        np.testing.assert_allclose(scores, expected["scores"], atol=case["tolerance"], rtol=0)
    else:
        np.testing.assert_allclose(call(**arguments), expected, atol=case["tolerance"], rtol=0)
