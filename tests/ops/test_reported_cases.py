"""Small inputs made from public bug reports against other tools, with the right answers."""

import json
from pathlib import Path

import numpy as np
import pytest

import boxcull

CASES = json.loads(Path(__file__).with_name("reported_cases.json").read_text())

# These pass the options of both decays, to show that the unused one changes nothing.
pytestmark = pytest.mark.filterwarnings("ignore:.*decay ignores")


def cases_for(*calls):
    chosen = [case for case in CASES if case["call"] in calls]
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case["id"])


@cases_for("iou", "nms", "soft_nms")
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


@cases_for("fuse")
def test_reported_fusion(case):
    def fuse(sources, **options):
        return boxcull.fuse([boxcull.Detections(**source) for source in sources], **options)

    if case["expected"] == "error":
        with pytest.raises(ValueError, match=r"row \d|entries for"):
            fuse(**case["arguments"])
        return
    fused = fuse(**case["arguments"])
    for field, expected in case["expected"].items():
        if field == "scores_at_most":
            assert fused.scores.max() <= expected
        else:
            np.testing.assert_allclose(getattr(fused, field), expected, atol=case["tolerance"])
