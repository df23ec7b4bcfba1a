from pathlib import Path

import numpy as np
import pytest

import invwidgets as iw
from invwidgets.metrics.agreement import cohen
from invwidgets.metrics.calibration import shipped
from tests.helpers import blobs, drifting, of_features, quietly


def said(result):
    return " ".join(result.verdict.reasons)


def test_features_that_drift_are_variant():
    result = of_features(*drifting(drift=1.5))
    assert result.verdict.label == "variant"
    assert f"{result.matrix('response')[2].max():.2f}" in said(result)
    assert f"{result.cka()[2].min():.2f}" in said(result)


def test_features_that_merely_grow_move_the_weights_and_not_the_verdict():
    base, labels = blobs()
    grown = np.stack([base, 8 * base]), labels, [0, 1]
    kept, removed = of_features(*grown), of_features(*grown, gain="remove")
    assert kept.matrix("response")[0, 1] > 0.35
    assert removed.matrix("response")[0, 1] < 1e-6
    assert np.ptp(removed.transfer()) == 0
    assert kept.verdict.label == removed.verdict.label == "invariant"


def test_the_gain_is_removed_under_brightness_alone():
    for sweep, usual in ((iw.brightness(0.4, 1.6, 3), "remove"), (iw.scaling(steps=3), "keep")):
        found = {
            gain: quietly("no-augmentation", None, sweep, samples=200, gain=gain).matrix()
            for gain in ("auto", "keep", "remove")
        }
        assert [g for g in ("keep", "remove") if np.array_equal(found[g], found["auto"])] == [usual]


def test_the_probability_rises_with_the_drift_and_ignores_the_head():
    chances = [of_features(*drifting(drift=d, n=600)).verdict.probability for d in (0, 0.8, 2)]
    assert chances[0] < 0.01 < chances[1] <= chances[2] > 0.99
    features, labels, values = drifting(drift=0.8, n=600)
    perfect = np.tile(labels, (5, 1))
    assert (
        of_features(features, labels, values, predictions=perfect).verdict.probability == chances[1]
    )


def test_it_says_when_it_is_outside_what_was_validated():
    assert quietly("no-augmentation", None, iw.rotation(-5, 5, 11)).verdict.validated
    verdict = quietly(
        "no-augmentation", None, iw.rotation(-30, 30, 3), samples=300, l1_ratio=0.5
    ).verdict
    (outside,) = (reason for reason in verdict.reasons if reason.startswith("Outside"))
    assert not verdict.validated
    assert all(part in outside for part in ("beyond −15 to 15", "11 steps", "images", "l1_ratio"))
    assert "another transform" in said(
        quietly("no-augmentation", None, iw.blur(steps=2), samples=200)
    )


def test_the_shipped_verdicts_agree_with_the_computed_labels():
    """These are by the calibration on all families; docs/verdict.md leaves each family out."""
    table = iw.load_survey().table().query("split == 'final' and computed_label != 'near chance'")
    decided = table[table.verdict != "inconclusive"]
    assert len(decided) >= 0.85 * len(table)
    assert cohen(decided.verdict == "variant", decided.computed_label == "variant").value >= 0.8
    assert [shipped().label(chance) for chance in table.probability] == table.verdict.tolist()


def test_constant_features_are_undefined():
    result = of_features(np.full((3, 200, 8), 0.1), np.arange(200) % 2, [0, 1, 2])
    assert np.isnan([result.matrix("l2"), result.cka()]).all()
    assert result.verdict.label == "inconclusive"
    assert "Undefined: the features are constant" in said(result)


def test_a_collapse_at_one_value_is_named():
    result = quietly("full-rotation", None, iw.brightness(0, 1, 3), samples=300)
    assert np.isnan(result.matrix()[0]).all()
    assert np.isfinite(result.matrix()[1:, 1:]).all()
    assert result.verdict.label != "invariant"
    assert "Undefined at 0×" in said(result)


def test_empty_layers_are_undefined():
    result = of_features(*drifting(), lambdas=[1e4])
    assert np.isnan(result.matrix("jaccard")).all()
    assert result.verdict.label == "inconclusive"
    assert "layers are empty" in said(result)


def test_steady_features_at_chance_are_inconclusive():
    noise = np.random.default_rng(0).normal(size=(400, 12))
    result = of_features(np.stack([noise] * 3), np.arange(400) % 4, [0, 1, 2])
    assert result.verdict.label == "inconclusive"
    assert "chance" in result.verdict.reasons[0]


@pytest.mark.parametrize("options", [{"samples": 20}, {"holdout": 0}])
def test_too_few_held_out_images_are_inconclusive(options):
    result = of_features(*drifting(drift=0), **options)
    assert result.verdict.label == "inconclusive"
    assert "Too few images" in result.verdict.reasons[0]


def test_a_rare_class_is_not_taken_for_chance():
    labels = (np.arange(1000) < 50).astype(int)
    features = np.random.default_rng(0).normal(size=(1000, 20)) + 2 * labels[:, None]
    assert of_features(np.stack([features] * 2), labels, [0, 1]).verdict.label == "invariant"


def test_it_says_when_the_head_disagrees():
    features, labels, values = drifting(drift=0)
    chosen = np.tile(labels, (5, 1))
    assert "disagrees" not in said(of_features(features, labels, values, predictions=chosen))
    chosen[4] = 0
    result = of_features(features, labels, values, predictions=chosen)
    assert result.verdict.label == "invariant"
    assert "disagrees" in said(result)


def test_the_docs_state_the_calibration():
    page, model = (Path(__file__).parents[2] / "docs" / "verdict.md").read_text("utf-8"), shipped()
    for number in (*model.weights.values(), *model.intercepts.values(), *model.band):
        assert f"{number:g}" in page
