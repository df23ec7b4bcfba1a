import numpy as np
import pytest
import torch
from sklearn.linear_model import enet_path

import invwidgets as iw
from invwidgets.sparse import fit, solver_cpu, solver_torch
from invwidgets.sparse.moments import Moments
from tests.helpers import blobs, drifting, of_features


def one_hot(labels):
    return np.eye(labels.max() + 1)[labels]


def assert_optimal(path, features, labels, l1_ratio):
    """The optimality conditions, from the data and not from a Gram matrix."""
    assert path.converged.all()
    spread = features.std(0) + 1e-300
    for value, weights, bias in zip(path.lambdas, path.weights, path.bias, strict=True):
        residual = one_hot(labels) - features @ weights.T - bias
        np.testing.assert_allclose(residual.mean(0), 0, atol=1e-8)
        slope = residual.T @ (features - features.mean(0)) / len(features)
        slope -= value * (1 - l1_ratio) * weights
        bound = value * l1_ratio
        off = np.where(
            weights == 0, np.abs(slope) - bound, np.abs(slope - bound * np.sign(weights))
        )
        assert (off / spread).max() < 1e-8


@pytest.mark.parametrize("l1_ratio", [0.1, 0.5, 0.99, 1.0])
@pytest.mark.parametrize("shape", [(240, 24), (60, 100), (150, 300)])
def test_agrees_with_scikit_learn(solver, shape, l1_ratio):
    features, labels = blobs(*shape)
    path = iw.sparse_path(features + 5, labels, l1_ratio=l1_ratio, lambdas=8)
    centered = features - features.mean(0)
    for label, target in enumerate(one_hot(labels).T):
        expected = enet_path(
            centered,
            target - target.mean(),
            l1_ratio=l1_ratio,
            alphas=path.lambdas.copy(),
            precompute=True,
            tol=1e-13,
            max_iter=10**6,
        )[1].T
        error = np.linalg.norm(path.weights[:, label] - expected, axis=1)
        assert (error <= 1e-5 * np.linalg.norm(expected, axis=1) + 1e-14).all()
    assert_optimal(path, features + 5, labels, l1_ratio)


@pytest.mark.parametrize("l1_ratio", [0.1, 1.0])
@pytest.mark.parametrize("kind", ["copies", "near copies", "dead", "scales", "wide"])
def test_hard_features_are_solved(solver, kind, l1_ratio):
    base, labels = blobs(90, 20)
    noise = np.random.default_rng(2).normal(size=(90, 200))
    features = {
        "copies": np.hstack([base, base, -base]),
        "near copies": np.hstack([base, base + 1e-4 * noise[:, :20]]),
        "dead": np.hstack([base, np.zeros((90, 3)), np.full((90, 2), 8.0)]),
        "scales": base * np.logspace(-4, 4, 20),
        "wide": np.hstack([base, noise]),
    }[kind]
    path = iw.sparse_path(features, labels, l1_ratio=l1_ratio, lambdas=np.geomspace(1, 1e-3, 6))
    assert_optimal(path, features, labels, l1_ratio)


def test_real_pixels_are_solved(fashion):
    features = fashion[0].reshape(400, -1) / 255
    assert_optimal(iw.sparse_path(features, fashion[1]), features, fashion[1], 0.1)


@pytest.mark.parametrize(("width", "budget"), [(40, 10), (600, 128)])
def test_path_ends_by_sparsity(width, budget):
    features, labels = blobs(400, width)
    path = iw.sparse_path(np.hstack([features, np.ones((400, 50))]), labels)
    assert 0.93 * budget <= np.count_nonzero(path.weights[-1]) / 3 <= budget
    assert path.weights[0].any()
    ratios = path.lambdas[1:] / path.lambdas[:-1]
    np.testing.assert_allclose(ratios, ratios[0])
    one_step_up = path.lambdas[0] / ratios[0]
    assert not iw.sparse_path(features, labels, lambdas=[one_step_up * 1.0001]).weights.any()


def test_path_ends_at_a_thousandth_at_the_latest():
    labels = np.arange(100) % 2
    features = np.column_stack([labels, 1e-9 * np.random.default_rng(0).normal(size=(100, 30))])
    path = iw.sparse_path(features, labels, l1_ratio=0.5)
    assert path.lambdas[-1] == pytest.approx(0.25 / 0.5 / 1000)


def test_given_lambdas_come_back_falling_and_inputs_stay():
    features, labels = blobs()
    lambdas, before = np.array([0.1, 1.0, 0.5]), features.copy()
    path = iw.sparse_path(features, np.array(["c", "a", "b"])[labels], lambdas=lambdas)
    assert path.lambdas.tolist() == [1.0, 0.5, 0.1]
    assert lambdas.tolist() == [0.1, 1.0, 0.5]
    np.testing.assert_array_equal(features, before)
    by_number = iw.sparse_path(features, labels, lambdas=lambdas)
    np.testing.assert_allclose(path.weights, by_number.weights[:, [1, 2, 0]], atol=1e-12)


def test_classes_solved_in_groups_give_the_same_path(monkeypatch):
    features, labels = blobs(classes=5)
    whole = iw.sparse_path(features, labels)
    monkeypatch.setattr(fit, "_DENSE_ELEMENTS", 2 * 20 * 24)
    grouped = iw.sparse_path(features, labels)
    np.testing.assert_array_equal(grouped.weights, whole.weights)
    np.testing.assert_array_equal(grouped.bias, whole.bias)


def test_a_fit_that_did_not_converge_says_so(solver, monkeypatch):
    monkeypatch.setattr(solver_cpu, "MAX_ROUNDS", 0)
    monkeypatch.setattr(solver_torch, "MAX_ROUNDS", 0)
    with pytest.warns(RuntimeWarning, match="did not converge"):
        path = iw.sparse_path(*blobs(), lambdas=[1e3, 0.1])
    assert path.converged.tolist() == [True, False]
    with pytest.warns(RuntimeWarning, match="did not converge"):
        result = of_features(*drifting())
    assert not result.converged
    assert result.verdict.label == "inconclusive"
    assert "did not converge" in repr(result)


def test_moments_add_up(solver):
    array, labels = blobs(1100, 300)
    features = torch.from_numpy(array)
    features[:30] += 1e3
    parts = Moments.of(features[:31], labels[:31], 3) + Moments.of(features[31:], labels[31:], 3)
    joint = np.cov(np.hstack([features, one_hot(labels)]).T, bias=True)
    np.testing.assert_allclose(parts.gram, joint[:300, :300], rtol=1e-10)
    np.testing.assert_allclose(parts.cross, joint[300:, :300], atol=1e-10)
    np.testing.assert_allclose(parts.mean, features.mean(0))
