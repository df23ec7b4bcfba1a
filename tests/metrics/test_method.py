"""The analysis against the method's definitions, computed the slow way with scikit-learn."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial import distance
from scipy.stats import binomtest
from sklearn.linear_model import ElasticNet

from invwidgets.data.labels import encode_labels
from invwidgets.data.sampling import arrange
from invwidgets.metrics.behavior import rate
from invwidgets.metrics.names import DIVERGENCES
from invwidgets.tasks.chance import beats_chance
from tests.helpers import assert_same, blobs, drifting, of_features


def slow_path(features, labels, lambdas):
    fits = [
        ElasticNet(value, l1_ratio=0.1, tol=1e-13, max_iter=10**5).fit(features, np.eye(3)[labels])
        for value in lambdas
    ]
    return np.stack([fit.coef_ for fit in fits]), fits


@pytest.fixture(scope="module", params=["global", "feature"])
def case(request):
    features, labels, values = drifting()
    features = features * np.linspace(0.5, 2, 24) + 3
    result = of_features(features, labels, values, reference=2, lambdas=6, scale=request.param)
    fit, test = result.indices[~result.held_out], result.indices[result.held_out]
    variance = features[2, fit].var(0)
    scaled = features / np.sqrt(variance if request.param == "feature" else variance.mean())
    paths, fits = zip(
        *(slow_path(z[fit], labels[fit], result.lambdas) for z in scaled), strict=True
    )
    covariance = np.cov(scaled[2, fit].T, bias=True)

    def energy(path):
        return np.einsum("kcd,de,kce->", path, covariance, path)

    divergences = {
        "cosine": lambda a, b: distance.cosine(a.ravel(), b.ravel()),
        "l2": lambda a, b: np.linalg.norm(a - b) / np.sqrt(np.sum(a**2) + np.sum(b**2)),
        "jaccard": lambda a, b: distance.jaccard(a.ravel() != 0, b.ravel() != 0),
        "response": lambda a, b: np.sqrt(energy(a - b) / (energy(a) + energy(b))),
    }
    return SimpleNamespace(**locals())


def test_weights(case):
    np.testing.assert_allclose(case.result.weights, case.paths, atol=1e-8)


@pytest.mark.parametrize("name", DIVERGENCES)
def test_divergences(case, name):
    function = case.divergences[name]
    expected = [[function(a, b) for b in case.paths] for a in case.paths]
    matrix = case.result.matrix(name)
    np.testing.assert_allclose(matrix, expected, atol=1e-7)
    np.testing.assert_allclose(case.result.matrix(function), expected, atol=1e-7)
    np.testing.assert_array_equal(matrix, matrix.T)
    assert not matrix.diagonal().any()


@pytest.mark.parametrize("name", ["cosine", "l2", "response"])
def test_associativity(case, name):
    rows = np.concatenate(case.scaled[:, case.fit])
    combined, _ = slow_path(rows, np.tile(case.labels[case.fit], 5), case.result.lambdas)
    paths, function = np.array(case.paths), case.divergences[name]
    strongest = np.take_along_axis(paths, np.abs(paths).argmax(0)[None], 0)[0]
    for merge, merged in {"max": paths.max(0), "magnitude": strongest}.items():
        expected = pytest.approx(function(merged, combined), abs=1e-7)
        assert case.result.associativity(name, merge=merge) == expected
        assert case.result.associativity(function, merge=merge) == expected


def test_sampling_variability(case):
    sample = arrange(encode_labels(case.labels, 240), 240, None, 0.25, 0)
    halves = (sample.indices[side] for side in (sample.second_half, ~sample.second_half))
    a, b = (slow_path(case.scaled[2, h], case.labels[h], case.result.lambdas)[0] for h in halves)
    for name, function in case.divergences.items():
        assert case.result.variability(name) == pytest.approx(function(a, b), abs=1e-7)
        assert case.result.variability(function) == pytest.approx(function(a, b), abs=1e-7)


@pytest.mark.parametrize("row", [2, -1])
def test_transfer(case, row):
    truth = case.labels[case.test]
    expected = [
        [np.mean(fits[row].predict(z[case.test]).argmax(1) == truth) for z in case.scaled]
        for fits in case.fits
    ]
    np.testing.assert_array_equal(case.result.transfer(row=row), expected)


def test_without_a_head_the_reference_layer_stands_in(case):
    predicted = np.array([case.fits[2][-1].predict(z[case.test]).argmax(1) for z in case.scaled])
    behavior = case.result.behavior
    assert "held-out" in behavior.source
    np.testing.assert_array_equal(behavior.accuracy, (predicted == case.labels[case.test]).mean(1))
    np.testing.assert_array_equal(behavior.flip_rate, (predicted != predicted[2]).mean(1))


def test_given_predictions_and_their_intervals():
    features, labels, values = drifting()
    names = np.array(["cat", "ant", "bee", "unseen"])
    predicted = np.where(np.random.default_rng(0).random((5, 240)) < 0.2, 3, labels)
    result = of_features(features, names[labels], values, reference=1, predictions=names[predicted])
    behavior = result.behavior
    for events, rates, intervals in (
        (predicted == labels, behavior.accuracy, behavior.accuracy_interval),
        (predicted != predicted[1], behavior.flip_rate, behavior.flip_interval),
    ):
        np.testing.assert_allclose(rates, events.mean(1))
        expected = [binomtest(count, 240).proportion_ci(method="wilson") for count in events.sum(1)]
        np.testing.assert_allclose(intervals, expected, atol=1e-12)


def test_intervals_cover_when_images_come_in_groups():
    random, groups = np.random.default_rng(0), np.repeat(np.arange(60), 8)
    draws = [random.random(480) < random.beta(0.7, 0.3, 60)[groups] for _ in range(500)]

    def coverage(units):
        return np.mean([low <= 0.7 <= high for _, low, high in (rate(d, units) for d in draws)])

    assert coverage(groups) == 0.988  # It allows for groups that agree more than these do.
    assert coverage(np.arange(480)) < 0.8


def test_chance_allows_for_imbalance():
    truth = (np.arange(1000) < 50).astype(int)
    assert not beats_chance(np.zeros(1000, int), truth)
    assert not beats_chance(np.random.default_rng(0).permutation(truth), truth)
    assert beats_chance(truth, truth)


def test_both_solvers_give_one_result(solver, case):
    features, labels, values = case.features, case.labels, case.values
    scale = case.request.param
    assert_same(of_features(features, labels, values, lambdas=6, scale=scale), case.result, 1e-8)


def test_later_transforms_leave_earlier_cells_alone():
    features, labels, values = drifting()
    whole = of_features(features, labels, values, reference=2)
    part = of_features(features[3:], labels, values[3:], reference=features[2])
    np.testing.assert_array_equal(part.lambdas, whole.lambdas)
    np.testing.assert_allclose(part.matrix(), whole.matrix()[3:, 3:], atol=1e-12)
    np.testing.assert_array_equal(part.transfer(), whole.transfer()[3:, 3:])
    np.testing.assert_array_equal(part.behavior.flip_rate, whole.behavior.flip_rate[3:])


@pytest.mark.parametrize("change", ["dead", "huge", "tiny", "shifted"])
def test_dead_units_and_overall_scale_do_not_matter(change):
    features, labels, values = drifting()
    dead = np.broadcast_to([0, 0.1, 1e12], (5, 240, 3))
    changed = {
        "dead": np.concatenate([features, dead], 2),
        "huge": features * 1e150,
        "tiny": features * 1e-150,
        "shifted": features + 1e6,
    }[change]
    assert_same(of_features(changed, labels, values), of_features(features, labels, values), 1e-7)


def test_an_invariant_model_scores_perfectly():
    base, labels = blobs()
    result = of_features(np.stack([base] * 4), labels, [0, 1, 2, 3])
    assert not any(result.matrix(name).any() for name in ("response", "cosine", "l2", "jaccard"))
    assert result.associativity("l2", merge="magnitude") < 1e-9
    np.testing.assert_allclose(result.cka(), 1)
    assert result.verdict.label == "invariant"
