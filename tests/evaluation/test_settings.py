"""What `tune` recommends, and the file that holds it."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import boxcull
from benchmarks import ground_truth
from boxcull import Detections, InputError, Settings, evaluate, load_settings, tune
from boxcull._evaluation.settings import ClassThresholds
from tests.evaluation.test_evaluate import CANDIDATES, TRUTH, run

SAMPLES = Path(__file__).with_name("settings_version_1")  # These files must never change.
FOUND = Detections(
    [[0, 0, 10, 10], [0, 0, 10, 8], [20, 0, 30, 10], [40, 0, 50, 10]],
    [0.9, 0.6, 0.3, 0.3],
    ["cat", "cat", "dog", "owl"],
)


def models():
    """A good model, and two that are noisy."""
    rng, good = np.random.default_rng(0), CANDIDATES
    return [
        good,
        *(
            good.replace(
                boxes=abs(good.boxes + rng.normal(0, 3, good.boxes.shape)),
                scores=rng.permutation(good.scores),
            )
            for _ in range(2)
        ),
    ]


def test_files_of_version_1_keep_their_meaning():
    kept = load_settings(SAMPLES / "soft_nms.json").apply(FOUND)
    assert kept.labels.tolist() == ["cat", "dog"]
    kept = load_settings(SAMPLES / "fusion.json").apply([FOUND[:2], FOUND[1:2]])
    assert kept.scores == pytest.approx([(3 * 0.9 + 0.6) / 4])
    assert kept.boxes[0] == pytest.approx([0, 0, 10, (2.7 * 10 + 0.6 * 8) / 3.3])


@pytest.mark.parametrize("name", ["soft_nms.json", "fusion.json"])
def test_a_file_is_saved_as_it_was_loaded(name, tmp_path):
    load_settings(SAMPLES / name).save(tmp_path / name)
    assert json.loads((tmp_path / name).read_text()) == json.loads((SAMPLES / name).read_text())


def test_loading_and_applying_need_only_the_base_install():
    code = f"""if True:
        import sys
        sys.modules.update(dict.fromkeys("hotcoco matplotlib PIL polars rich typer yaml".split()))
        import boxcull
        found = boxcull.Detections([[0, 0, 4, 4]], [0.9], ["cat"])
        print(len(boxcull.load_settings({str(SAMPLES / "soft_nms.json")!r}).apply(found)))
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1\n"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": "other"}, "not a file of settings"),
        ({"version": 2}, "its version is 2, and this boxcull reads 1"),
        ({"call": "eval"}, "calls 'soft_nms', not 'eval'"),
        ({"method": "best"}, "method must be one of"),
        ({"argumnts": {}}, "'argumnts' has no meaning"),
        ({"arguments": {"sigm": 1}}, "sigm"),
        ({"arguments": {"iou_threshold": 7, "decay": "linear"}}, "iou_threshold must lie"),
        ({"arguments": []}, "must be an object"),
        ({"class_thresholds": {"common": "low", "by_label": []}}, "'common' must be"),
        ({"class_thresholds": {"common": 0.1, "by_label": {"cat": 1}}}, "pairs"),
        ({"before": {"method": "hard", "call": "nms", "arguments": {}}}, "is for fusion"),
    ],
)
def test_a_bad_file_is_refused_when_it_is_loaded(changes, message, tmp_path):
    document = json.loads((SAMPLES / "soft_nms.json").read_text()) | changes
    (tmp_path / "bad.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match=message) as error:
        load_settings(tmp_path / "bad.json")
    assert error.value.source.endswith("bad.json")


def test_settings_refuse_what_they_were_not_made_for():
    with pytest.raises(InputError, match="label them as they were for tuning"):
        load_settings(SAMPLES / "soft_nms.json").apply(FOUND.replace(labels=[0, 0, 1, 2]))
    with pytest.raises(InputError, match="has 3 models, but the settings fuse 2"):
        load_settings(SAMPLES / "fusion.json").apply([FOUND] * 3)


@pytest.mark.parametrize(
    "baseline", [0.7, {"iou_threshold": 0.7}, Settings("hard", {"iou_threshold": 0.7})]
)
def test_gains_are_over_the_users_baseline_and_over_hard_nms(baseline):
    result = tune(CANDIDATES, TRUTH, baseline=baseline, methods=["hard", "gaussian"])
    assert result.baseline.value == pytest.approx(evaluate(CANDIDATES.nms(0.7), TRUTH).ap)
    hard, soft = result.gains["hard"], result.gains["gaussian"]
    assert hard.over_hard == (0, 0, 0)
    assert soft.over_baseline.value == pytest.approx(
        hard.over_baseline.value + soft.over_hard.value
    )
    assert tune(CANDIDATES, TRUTH, baseline=0.7, methods="gaussian").gains == {"gaussian": soft}
    assert "the baseline" in result.verdict


def test_a_baseline_may_be_soft_nms():
    result = tune(CANDIDATES, TRUTH, baseline={"sigma": 0.4}, methods="hard")
    assert result.baseline.value == pytest.approx(
        evaluate(CANDIDATES.soft_nms(sigma=0.4), TRUTH).ap
    )


def test_a_baselines_own_score_threshold_is_kept():
    result = tune(
        CANDIDATES, TRUTH, baseline={"score_threshold": 0.1}, objective="f1", methods="hard"
    )
    expected = evaluate(CANDIDATES.nms(score_threshold=0.1), TRUTH).f1
    assert result.baseline.value == pytest.approx(expected) != result.best.value


def test_a_lucky_winner_is_not_recommended():
    result = tune(*ground_truth.nothing_to_gain(40, seed=1), objective="f1", methods="hard")
    assert result.gain.is_noise
    assert result.best.value > result.baseline.value
    assert result.settings == result.baseline.settings
    assert "Recommended, as the baseline" in str(result)
    for seed in range(2, 12):
        result = tune(
            *ground_truth.nothing_to_gain(40, seed), objective="f1", methods=["hard", "linear"]
        )
        assert result.recommended == result.baseline or (
            result.gains[result.settings.method].over_baseline.value > 0
        )


def test_candidates_that_look_suppressed_are_pointed_out():
    assert "look suppressed already" in str(tune(CANDIDATES.nms(0.7), TRUTH, methods="hard"))
    assert "suppressed already" not in str(tune(CANDIDATES, TRUTH, methods="hard"))


def two_classes(shift):
    """Half of the candidates are objects, and score more. The dogs' scores are `shift` higher."""
    rng, rows = np.random.default_rng(0), np.arange(800)
    is_object, is_dog = rows % 2 == 0, rows % 4 < 2
    scores = 0.2 + 0.2 * is_object + shift * is_dog + rng.normal(0, 0.04, 800)
    boxes = np.column_stack([20 * (rows % 20), 0 * rows, 20 * (rows % 20) + 18, 0 * rows + 18])
    found = Detections(boxes, scores, np.where(is_dog, "dog", "cat"), rows // 20)
    return found, found[is_object]


def test_a_class_gets_its_own_threshold_only_on_evidence(tmp_path):
    found, truth = two_classes(shift=0.4)
    result = tune(found, truth, per_class=True, methods="hard")
    assert (result.baseline.value < 0.85, result.best.value > 0.97, result.gain.is_noise) == (
        True,
        True,
        False,
    )
    result.settings.save(tmp_path / "a.json")
    kept = load_settings(tmp_path / "a.json").apply(found)
    assert evaluate(kept, truth).f1 == pytest.approx(result.best.value)
    again = tune(found, truth, per_class=True, methods="hard", baseline=result.settings)
    assert again.baseline.value == pytest.approx(result.best.value)

    alike = tune(*two_classes(shift=0), per_class=True, methods="hard")
    assert {len(settings.class_thresholds.by_label) for settings, _ in alike.table} == {0}


@pytest.mark.parametrize("objective", ["ap", "f1"])
def test_a_list_of_models_tunes_their_fusion(objective):
    given = models()
    result = tune(given, TRUTH, objective=objective)
    for settings, value in result.baseline, *result.best_by_method().values():
        assert getattr(evaluate(settings.apply(given), TRUTH), objective) == pytest.approx(value)
    assert result.best_by_method()["single"].settings.arguments["weights"] == [1, 0, 0]
    assert np.argmax(result.best.settings.arguments["weights"]) == 0
    assert result.best.value > result.baseline.value + 0.02


@pytest.mark.parametrize(
    ("count", "options"),
    [(1, ["--methods=soft_vote"]), (1, ["--per-class", "--methods=hard"]), (2, [])],
)
def test_the_commands_save_and_apply(count, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found, truth = two_classes(0.4) if "--per-class" in options else (CANDIDATES, TRUTH)
    names = [f"model{number}.parquet" for number in range(count)]
    for model, name in zip([found, *models()[1:]], names, strict=False):
        boxcull.write(model, name)
    boxcull.write(truth, "truth.parquet" if truth is not TRUTH else "truth.json")
    truth_file = next(tmp_path.glob("truth.*")).name
    data = json.loads(run("tune", *names, truth_file, *options, "-o", "s.json", "--json").stdout)
    assert data["command"] == f"boxcull apply s.json {' '.join(names)} -o kept.parquet"
    assert run(*data["command"].split()[1:]).exit_code == 0
    result = evaluate(boxcull.read("kept.parquet"), truth)
    assert getattr(result, data["objective"]) == pytest.approx(data["recommended"]["value"])
    assert "one input for each model" in run("apply", "s.json", *names, names[0]).stderr


def test_a_method_brings_its_own_arguments():
    kept = Settings("linear", {"iou_threshold": 0.5}).apply(FOUND[:2])
    assert kept.scores == pytest.approx([0.9, 0.6 * (1 - 0.8)])


def test_a_metric_of_other_shapes_reads_back(tmp_path):
    (settings := Settings("hard", {"metric": "probiou"})).save(tmp_path / "a.json")
    assert load_settings(tmp_path / "a.json") == settings


def test_thresholds_by_class_need_labels():
    settings = Settings("hard", {}, class_thresholds=ClassThresholds(0.1, {1: 0.95}))
    with pytest.raises(InputError, match="label them as they were for tuning"):
        settings.apply(FOUND.replace(labels=None))


def test_a_command_has_only_flags_that_exist():
    assert Settings("hard", {"score_threshold": None}).command("a") == "boxcull nms a -o kept.csv"
    keeping_all = Settings("gaussian", {"score_threshold": None})
    assert keeping_all.command("a") == "boxcull apply settings.json a -o kept.csv"
    assert Settings("hard", {"class_agnostic": True}).command().startswith("boxcull apply")


@pytest.mark.parametrize("objective", ["ap", "f1"])
def test_a_baseline_is_scored_with_its_class_thresholds(objective):
    found, truth = two_classes(0.4)
    baseline = Settings("hard", {}, class_thresholds=ClassThresholds(0.4, {"dog": 0.8}))
    result = tune(found, truth, baseline=baseline, objective=objective, methods="hard")
    expected = getattr(evaluate(baseline.apply(found), truth), objective)
    assert result.baseline.value == pytest.approx(expected)


def test_settings_tuned_on_the_boxes_of_polygons_compare_those():
    halves = [[[0, 0], [9, 0], [0, 9]], [[9, 9], [9, 0], [0, 9]]]
    found = Detections(halves, [0.9, 0.8], box_format="polygon")
    result = tune(found, Detections([[0, 0, 9, 9]]), iou_type="bbox", methods="hard")
    assert len(result.settings.apply(found)) == 1
    with pytest.raises(InputError, match="or poses, which cannot be fused"):
        tune([found, found], found)


def test_only_some_models_may_list_their_images():
    first, second, _ = models()
    listed = boxcull.Truth(**vars(first))
    assert tune([listed, second], TRUTH).table == tune([first, second], TRUTH).table


def test_results_can_be_pickled():
    result = evaluate(CANDIDATES, TRUTH)
    errors = result.analysis.tide_errors()["counts"]
    again = pickle.loads(pickle.dumps(result))
    assert (again.to_dict(), again.analysis.tide_errors()["counts"]) == (result.to_dict(), errors)
