from pathlib import Path

import numpy as np
import pytest

import invwidgets as iw
from invwidgets.measures.verdict import THRESHOLDS
from tests.helpers import blobs, drifting, of_features, quietly


def said(result):
    return " ".join(result.verdict.reasons)


def test_features_that_drift_are_variant():
    result = of_features(*drifting(drift=1.5))
    assert result.verdict.label == "variant"
    assert f"{result.matrix('response')[2].max():.2f}" in said(result)
    assert f"{result.cka()[2].min():.2f}" in said(result)


def test_weights_alone_never_convict():
    base, labels = blobs()
    base -= base.mean(0)
    result = of_features(np.stack([base, 8 * base]), labels, [0, 1])
    assert result.matrix("response")[0, 1] > THRESHOLDS["layers"][1]
    assert result.verdict.label == "inconclusive"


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


def test_the_docs_state_the_thresholds():
    page = (Path(__file__).parents[1] / "docs" / "method.md").read_text("utf-8")
    for steady, changed in THRESHOLDS.values():
        assert f"| {steady:.2f} | {changed:.2f} |" in page
