import json
import re
from pathlib import Path

import numpy as np
import pytest

import invwidgets as iw
from invwidgets.analysis.evidence import VALIDATED_RANGES
from invwidgets.metrics import probes
from invwidgets.metrics.agreement import cohen
from invwidgets.metrics.calibration import FILE, shipped
from invwidgets.metrics.verdict import Evidence, judge
from scripts.cases import judging
from tests.helpers import blobs, drifting, of_features, quietly


def reasons_of(result):
    return " ".join(result.verdict.reasons)


def test_features_that_drift_are_variant():
    result = of_features(*drifting(drift=1.5))
    assert result.verdict.label == "variant"
    assert f"{result.matrix('response')[2].max():.2f}" in reasons_of(result)
    assert f"{result.cka()[2].min():.2f}" in reasons_of(result)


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
            gain: quietly(
                "no-augmentation", None, sweep, samples=100, lambdas=3, gain=gain
            ).matrix()
            for gain in ("auto", "keep", "remove")
        }
        assert [g for g in ("keep", "remove") if np.array_equal(found[g], found["auto"])] == [usual]


def probability_at(drift, **options):
    return of_features(*drifting(drift=drift, n=600), lambdas=3, **options).verdict.probability


def test_the_probability_rises_with_the_drift_also_between_the_extremes():
    found = [probability_at(drift) for drift in (0, 0.3, 0.35, 0.4, 0.45, 2)]
    assert found[0] < 0.01 < found[1] < found[-2] < 0.99 < found[-1]
    assert (np.diff(found) > 0.02).all()
    assert found[2] == pytest.approx(0.27, abs=0.05)


def test_the_probability_ignores_the_head():
    labels = drifting(n=600)[1]
    perfect, failing = np.tile(labels, (2, 5, 1))
    failing[0] = 0
    expected = probability_at(0.4)
    assert probability_at(0.4, predictions=perfect) == expected
    assert probability_at(0.4, predictions=failing) == expected


@pytest.mark.slow
def test_it_says_when_it_is_outside_what_was_validated():
    assert quietly("no-augmentation", None, iw.rotation(-5, 5, 11)).verdict.validated
    verdict = quietly(
        "no-augmentation", None, iw.rotation(-30, 30, 3), samples=300, l1_ratio=0.5
    ).verdict
    (outside,) = (reason for reason in verdict.reasons if reason.startswith("Outside"))
    assert not verdict.validated
    assert all(part in outside for part in ("beyond −15 to 15", "2,000 images", "l1_ratio"))
    assert "another transform" in reasons_of(
        quietly("no-augmentation", None, iw.jpeg(steps=2), samples=200)
    )


def judged_again(verdict, transform):
    """Today's verdict on the accuracies that a stored one's reasons give, to 0.1 points."""
    found = re.findall(
        r"scores (\S+)% untransformed, and (\S+)% at worst", " ".join(verdict.reasons)
    )
    reference, worst = np.array(found, float).T / 100
    evidence = Evidence(
        transform=transform,
        value_labels=["the worst value"],
        response=np.zeros(1),
        cka=np.ones(1),
        accuracies=worst[:, None],
        reference_accuracies=reference,
        associativity=0,
        held_out=500,
        converged=True,
        layers_beat_chance=True,
        head_at_chance=False,
        no_op=False,
        departures=(),
    )
    return judge(evidence, None)


def test_the_zoo_is_judged_as_it_was_and_in_agreement_with_the_computed_labels():
    zoo = iw.load_survey()
    table = zoo.table().query("split == 'final' and computed_label != 'near chance'")
    assert [shipped().label(chance) for chance in table.probability] == table.verdict.tolist()
    verdicts = list(map(judged_again, map(zoo.verdict, table.name), table["transform"]))
    errors = np.array([verdict.probability for verdict in verdicts]) - table.probability
    assert np.abs(errors).max() < 0.06
    assert abs(errors.mean()) < 0.002
    assert {verdict.method for verdict in map(zoo.verdict, zoo.names)} == {shipped().method}
    table = table.assign(today=[verdict.label for verdict in verdicts])
    for column in ("verdict", "today"):
        decided = table[table[column] != "inconclusive"]
        assert (len(decided), len(table)) == (123, 144)
        assert cohen(decided[column] == "variant", decided.computed_label == "variant").value >= 0.8


def test_constant_features_are_undefined():
    result = of_features(np.full((3, 200, 8), 0.1), np.arange(200) % 2, [0, 1, 2])
    assert np.isnan([result.matrix("l2"), result.cka()]).all()
    assert result.verdict.label == "inconclusive"
    assert "Undefined: the features are constant" in reasons_of(result)


def test_a_collapse_at_one_value_is_named():
    result = quietly("full-rotation", None, iw.brightness(0, 1, 3), samples=300)
    assert np.isnan(result.matrix()[0]).all()
    assert np.isfinite(result.matrix()[1:, 1:]).all()
    assert result.verdict.label != "invariant"
    assert "Undefined at 0×" in reasons_of(result)


def test_empty_layers_are_undefined():
    result = of_features(*drifting(), lambdas=[1e4])
    assert np.isnan(result.matrix("jaccard")).all()
    assert result.verdict.label == "inconclusive"
    assert "layers are empty" in reasons_of(result)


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
    predicted = np.tile(labels, (5, 1))
    assert "disagrees" not in reasons_of(
        of_features(features, labels, values, predictions=predicted)
    )
    predicted[4] = 0
    result = of_features(features, labels, values, predictions=predicted)
    assert result.verdict.label == "inconclusive" and "contradicts" in result.verdict.reasons[0]
    moving = of_features(*drifting(drift=1), predictions=np.tile(labels, (5, 1)))
    assert moving.verdict.label == "variant" and "disagrees" in reasons_of(moving)


def test_the_docs_state_the_calibration():
    page = (Path(__file__).parents[2] / "docs" / "verdict.md").read_text("utf-8")
    section = page.split("## How it decides")[1].split("\n## ")[0]
    text, calibration = " ".join(section.split()), shipped()
    (low, high), share = calibration.band, calibration.combined_share
    assert f"loss = {share:g} · combined + {1 - share:g} · plain" in text
    assert f"{calibration.intercept:g} + {calibration.slope:g} · log(" in text
    assert f"Under scaling, {-calibration.scaling_offset:g} is subtracted" in text
    assert (
        f"Below a probability of {low:g} the verdict is invariant, above {high:g} variant" in text
    )
    assert f"plus {probes.PENALTY:g} · ‖W‖²" in text
    assert f"constant feature of {probes.BIAS_SCALE:g}," in text
    assert f"the first {probes.MOST_IMAGES:,} images" in text


def test_the_calibration_follows_from_the_development_cases_alone(monkeypatch, tmp_path):
    monkeypatch.setattr(judging.calibration, "FILE", tmp_path / "calibration.json")
    judging.calibrate()
    found, expected = (json.loads(each.read_text()) for each in (tmp_path / FILE.name, FILE))
    assert found.pop("band") == expected.pop("band")
    assert found == pytest.approx(expected, abs=0.03)
    shipped.cache_clear()
    assert not set(judging.cases("final").model) & set(judging.cases("development").model)


def test_it_holds_on_the_final_cases():
    table = judging.cases("final")
    labels = np.array([shipped().label(chance) for chance in judging.probabilities(table)])
    decided = labels != "inconclusive"
    assert (decided.sum(), len(table)) == (136, 162)
    assert cohen(labels[decided] == "variant", table.variant[decided]).value >= 0.8
    assert table.loss[labels == "invariant"].max() <= 0.08
    for name, (low, high) in VALIDATED_RANGES.items():
        tested = table[table["transform"] == name]
        assert (tested.low.min(), tested.high.max()) == (low, high)
