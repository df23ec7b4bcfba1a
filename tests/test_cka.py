import numpy as np
import pytest
import torch
from ckatorch import cka_base
from scipy.spatial.distance import cdist
from scipy.stats import ortho_group

import invwidgets as iw
from tests.helpers import drifting, of_features

FORMS = [(kernel, debiased) for kernel in ("linear", "rbf") for debiased in (False, True)]


def related(n, d, e):
    random = np.random.default_rng(0)
    x = random.normal(size=(n, d))
    return x, np.tanh(x @ random.normal(size=(d, e))) + random.normal(size=(n, e))


@pytest.mark.parametrize(("kernel", "debiased"), FORMS)
@pytest.mark.parametrize("shape", [(81, 5, 9), (41, 200, 300), (1101, 700, 500)])
def test_agrees_with_ckatorch(kernel, debiased, shape):
    x, y = related(*shape)
    expected = cka_base(torch.tensor(x), torch.tensor(y), kernel, debiased, threshold=0.7)
    assert iw.cka(x, y, kernel, debiased, 0.7) == pytest.approx(float(expected), abs=1e-8)


def test_rbf_follows_its_definition():
    x, y = related(40, 3, 4)
    center = np.eye(40) - 1 / 40
    k, m = (
        center @ np.exp(-d / (2 * 0.5**2 * np.median(d))) @ center
        for d in (cdist(z, z, "sqeuclidean") for z in (x, y))
    )
    expected = np.sum(k * m) / np.linalg.norm(k) / np.linalg.norm(m)
    assert iw.cka(x, y, "rbf", threshold=0.5) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(("kernel", "debiased"), FORMS)
def test_invariances(kernel, debiased):
    x, y = related(60, 6, 4)
    before = x.copy()

    def measure(changed):
        return iw.cka(changed, y, kernel, debiased)

    value = measure(x)
    assert iw.cka(x, x, kernel, debiased) == pytest.approx(1)
    for same in (x @ ortho_group.rvs(6, random_state=0), x + 1e6, x * 1e-20, x * -1e20, x[:, ::-1]):
        assert measure(same) == pytest.approx(value, abs=1e-7)
    assert iw.cka(x * [30, 1, 1, 1, 1, 1], x, kernel, debiased) < 0.7
    np.testing.assert_array_equal(x, before)


def test_vectors_give_the_squared_correlation():
    x, y = (column[:, 0] for column in related(50, 1, 1))
    assert iw.cka(x, y) == pytest.approx(np.corrcoef(x, y)[0, 1] ** 2)


def test_debiasing_removes_the_likeness_of_unrelated_wide_features():
    x, y = np.random.default_rng(0).normal(size=(2, 100, 2048)).astype(np.float32)
    assert iw.cka(x, y) > 0.9
    assert abs(iw.cka(torch.tensor(x, requires_grad=True), y, debiased=True)) < 0.05


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [{"n": 600, "d": 8}, {"n": 300, "d": 400}], ids=str)
def test_the_sweep_matrix_equals_cka_pair_by_pair(shape, dtype):
    features, labels, values = drifting(**shape)
    features = (features + 100).astype(dtype)
    result = of_features(features, labels, values, lambdas=3)
    for debiased in (False, True):
        expected = [[iw.cka(x, y, debiased=debiased) for x in features] for y in features]
        atol = 1e-6 if dtype == np.float32 else 1e-11
        np.testing.assert_allclose(result.cka(debiased=debiased), expected, atol=atol)
