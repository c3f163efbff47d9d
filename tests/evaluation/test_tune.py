import dataclasses
import io
import json
import shlex
import subprocess
import sys

import numpy as np
import pytest
import torch

import boxcull
from benchmarks import ground_truth
from boxcull import Detections, Truth, evaluate, tune
from boxcull._evaluation import held_out_gain
from boxcull._evaluation.settings import METHODS
from tests.evaluation.test_evaluate import run, shared

CANDIDATES, TRUTH = ground_truth.generated()
CANDIDATES = dataclasses.replace(
    CANDIDATES, boxes=np.float32(CANDIDATES.boxes), scores=np.float32(CANDIDATES.scores)
)


@pytest.fixture(scope="module", params=["ap", "f1"])
def tuning(request):
    return tune(CANDIDATES, TRUTH, objective=request.param, max_detections=20)


def test_every_trial_scores_what_its_settings_score_when_applied(tuning):
    assert {*tuning.best_by_method(), "boost"} == {*METHODS} - {"single", "wbf"}
    for settings, value in tuning.table:
        result = evaluate(settings.apply(CANDIDATES), TRUTH)
        assert value == pytest.approx(getattr(result, tuning.objective), abs=1e-11), settings
    assert tuning.best.value == max(trial.value for trial in tuning.table) > tuning.baseline.value
    assert tuning.baseline in tuning.table
    assert str(tuning.baseline.settings).startswith("nms(iou_threshold=0.5, max_detections=20")


def test_the_call_and_its_arguments_are_what_apply_does(tuning):
    about = {name: getattr(CANDIDATES, name) for name in ("labels", "image_ids", "box_format")}
    for settings, _ in tuning.best_by_method().values():
        call, applied = getattr(boxcull, settings.call), settings.apply(CANDIDATES)
        if settings.call == "merge":
            expected = call(CANDIDATES, **settings.arguments)
        else:
            result = call(CANDIDATES.boxes, CANDIDATES.scores, **about, **settings.arguments)
            keep, scores = result if type(result) is tuple else (result, CANDIDATES.scores[result])
            expected = Detections(CANDIDATES.boxes[keep], scores)
        np.testing.assert_array_equal(applied.boxes, expected.boxes)
        np.testing.assert_array_equal(applied.scores, expected.scores)


def test_real_detectors_table_has_the_recorded_figures():
    expected = json.loads(shared("coco/reference_map.json").read_text())["results"]["yolox_nano"]
    result = tune(*ground_truth.recorded("coco/yolox_nano"), methods=["linear", "gaussian"])
    values = {(s.method, [*s.arguments.values()][1]): value for s, value in result.table}
    assert result.baseline.value == pytest.approx(expected["nms_0.5"][0], abs=1e-9)
    for key in ("gaussian", 0.5), ("linear", 0.3), ("linear", 0.5):
        assert values[key] == pytest.approx(expected["soft_{}_{}".format(*key)][0], abs=1e-6)


def test_the_baseline_gets_its_best_score_threshold():
    baseline = tune(CANDIDATES, TRUTH, objective="f1", methods="hard", iou_threshold=0.7).baseline
    about = {name: getattr(CANDIDATES, name) for name in ("labels", "image_ids", "box_format")}
    kept = CANDIDATES[boxcull.nms(CANDIDATES.boxes, CANDIDATES.scores, **about)]
    cuts = [None, *np.unique(kept.scores)]
    best = max(evaluate(kept, TRUTH, iou_threshold=0.7, score_threshold=cut).f1 for cut in cuts)
    assert baseline.value == pytest.approx(best)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_a_threshold_parts_neighbouring_scores_of_any_precision(dtype):
    low = torch.tensor(0.3, dtype=dtype)
    scores = torch.stack([low, torch.nextafter(low, low + 1)])
    found = Detections(torch.tensor([[0.0, 0, 4, 4], [9, 9, 12, 12]]), scores)
    result = tune(found, found[1], objective="f1", methods="hard")
    assert result.best.value == 1
    assert torch.equal(result.settings.apply(found).boxes, found.boxes[1:])


@pytest.mark.parametrize("objective", ["ap", "f1"])
def test_the_gain_is_measured_where_the_search_did_not_look(objective, monkeypatch):
    """Replays two splits through the public calls, with each half as a data set of its own."""
    monkeypatch.setattr(held_out_gain, "SPLITS", 2)
    ids = np.array(sorted(TRUTH.images))
    halves = held_out_gain.split_images(np.isin(ids, TRUTH.image_ids[~TRUTH.iscrowd]), seed=5)
    options = {"objective": objective, "methods": ["diou", "vote"]}

    def part(mask):
        return [record[np.isin(record.image_ids, ids[mask])] for record in (CANDIDATES, TRUTH)]

    gains = []
    for half in halves:
        chosen, (unseen, truth) = tune(*part(half), **options), part(~half)
        results = (
            evaluate(t.settings.apply(unseen), truth) for t in (chosen.best, chosen.baseline)
        )
        gains.append(np.subtract(*(getattr(result, objective) for result in results)))
    mean, margin = np.mean(gains), 2.1 * np.std(gains, ddof=1)
    measured = tune(CANDIDATES, TRUTH, seed=5, **options).gain
    assert measured == pytest.approx((mean, mean - margin, mean + margin), abs=1e-9)


def test_luck_is_called_noise():
    results = [
        tune(*ground_truth.nothing_to_gain(40, seed), objective="f1", methods="hard")
        for seed in range(30)
    ]
    flattery = np.mean([result.best.value - result.baseline.value for result in results])
    assert abs(np.mean([result.gain.value for result in results])) < flattery / 2
    assert sum(not result.gain.is_noise for result in results) <= 1
    assert all(("within noise" in r.verdict) == r.gain.is_noise for r in results)


def test_a_real_gain_is_called_real():
    pairs, _ = ground_truth.nothing_to_gain(40, seed=0)
    result = tune(pairs, pairs, methods="hard")  # Every candidate is an object.
    assert result.settings.arguments["iou_threshold"] == 0.9
    assert 0.1 < result.gain.low < result.best.value - result.baseline.value < result.gain.high
    assert "more than noise" in result.verdict


def test_the_baseline_wins_a_tie():
    found = Detections([[0, 0, 4, 4]] * 20, np.ones(20), image_ids=range(20))
    result = tune(found, found)
    assert (result.best, result.gain, result.gain.is_noise) == (result.baseline, (0, 0, 0), True)
    assert result.best_by_method()["hard"] == result.baseline


def test_too_few_images_get_a_table_but_no_gain():
    result = tune(*ground_truth.nothing_to_gain(19, seed=0), methods="hard")
    assert (result.gain, result.to_dict()["gain"], len(result.table)) == (None, None, 14)
    assert "takes 20 that hold objects, not 19" in str(result)


def test_the_seed_moves_only_the_gain():
    first, again, other = (tune(CANDIDATES, TRUTH, methods="gaussian", seed=s) for s in (1, 1, 2))
    assert first.gain == again.gain != other.gain
    assert first.table == other.table


def test_the_default_cap_leaves_room_for_a_full_image():
    corners = 10.0 * np.indices((15, 10)).reshape(2, -1).T
    found = Detections(np.hstack([corners, corners + 8]), np.ones(150))
    result = tune(found, found, methods="hard")
    assert (result.best.value, len(result.settings.apply(found))) == (1, 150)


def test_names_and_unlisted_rows_are_treated_as_in_evaluate():
    names = [{1: "ant", 2: "bee", 5: "cat", 9: "elk"}[label] for label in CANDIDATES.labels]
    named = dataclasses.replace(CANDIDATES, labels=names)
    result = tune(named, TRUTH, objective="f1", methods="hard", unlisted="ignore", max_detections=9)
    applied = evaluate(result.settings.apply(named), TRUTH, unlisted="ignore")
    assert result.recommended.value == pytest.approx(applied.f1)


def test_progress_counts_every_setting():
    calls = []
    tune(CANDIDATES, TRUTH, methods="gaussian", progress=lambda *counts: calls.append(counts))
    assert calls == [(done, 22) for done in range(1, 23)]  # With the baseline, and hard NMS.


def test_plain_data_text_and_plot(tuning):
    data = json.loads(json.dumps(tuning.to_dict(), allow_nan=False))
    assert data["recommended"]["arguments"] == tuning.settings.arguments
    assert data["gain"]["low"] == tuning.gain.low
    assert [row["value"] for row in data["table"]] == [trial.value for trial in tuning.table]
    assert f"{100 * tuning.best.value:.2f}" in str(tuning)

    figure = tuning.plot(title=r"$\nosuchsymbol$")  # As mathematics, it could not be drawn.
    figure.savefig(io.BytesIO())
    drawn = [y for axes in figure.axes for line in axes.lines for y in line.get_ydata()]
    assert {100 * trial.value for trial in tuning.table} <= set(drawn)


def test_the_plot_leaves_pyplot_alone():
    code = "import sys, boxcull._evaluation.plot; sys.exit('matplotlib.pyplot' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


LOGITS = dataclasses.replace(CANDIDATES, scores=CANDIDATES.scores - 0.5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"objective": "F1"}, "did you mean 'f1'"),
        ({"methods": ["gausian"]}, "did you mean 'gaussian'"),
        ({"methods": []}, "methods is empty"),
        ({"iou_threshold": 0.7}, "is for objective='f1'"),
        ({"max_detections": -1}, "max_detections must be"),
        ({"seed": -1}, "seed must be"),
        ({"candidates": LOGITS}, r"candidates.scores: row \d+ is negative"),
        ({"candidates": Detections([])}, "candidates has no boxes"),
        ({"truth": TRUTH[TRUTH.iscrowd]}, "truth has no objects"),
        (
            {"truth": Truth([[0, 0, 1, 1]], labels=[1], image_ids=[1])},
            "candidates.image_ids: row 0",
        ),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        tune(**{"candidates": CANDIDATES, "truth": TRUTH} | changes)


def test_hard_methods_take_negative_scores():
    shifted, plain = (tune(c, TRUTH, objective="f1", methods="hard") for c in (LOGITS, CANDIDATES))
    assert shifted.best.value == plain.best.value


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    boxcull.write(CANDIDATES, "found.parquet")
    boxcull.write(TRUTH, "truth.json")
    return tmp_path


@pytest.mark.usefixtures("files")
def test_each_methods_command_line_reaches_its_figure(tuning):
    for settings, value in tuning.best_by_method().values():
        assert (
            run(*shlex.split(settings.command("found.parquet", "kept.parquet"))[1:]).exit_code == 0
        )
        result = evaluate(boxcull.read("kept.parquet"), TRUTH)
        assert getattr(result, tuning.objective) == pytest.approx(value, abs=1e-11)


def test_the_command_prints_a_line_that_reads_the_file_as_it_did(files):
    boxcull.write(CANDIDATES, "plain.csv")
    (files / "-it's $x$.csv").write_text("A title\n" + (files / "plain.csv").read_text())
    words = "tune", "./-it's $x$.csv", "truth.json", "--skip-rows=1", "--methods=hard,vote"
    data = json.loads(run(*words, "--objective=f1", "--json").stdout)
    assert run(*shlex.split(data["command"])[1:]).exit_code == 0
    assert evaluate(boxcull.read("kept.csv"), TRUTH).f1 == pytest.approx(
        data["recommended"]["value"]
    )


def test_the_command_prints_the_table_and_saves_the_plot(files):
    result = run("tune", "found.parquet", "truth.json", "--methods=hard", "--table", "--plot=a.png")
    assert result.stdout.startswith(
        tune(CANDIDATES, TRUTH, methods="hard").summary(every_trial=True)
    )
    assert (result.stdout.count("Hard NMS"), result.stderr) == (14, "Saved a.png\n")
    assert (files / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--plot=truth.json", "must end in .png"),
        ("--plot=nowhere/a.png", "its folder does not exist"),
        ("--objective=map", "--objective must be one of"),
        ("--iou-threshold=0.7", "--iou-threshold is for"),
    ],
)
def test_the_commands_errors_take_one_line(option, message):
    result = run("tune", "found.parquet", "truth.json", "--methods=gaussian", option)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr
