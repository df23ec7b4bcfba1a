"""Intervals and the permutation test."""

import numpy as np
import pytest

import invwidgets as iw
from invwidgets.similarity import inference
from invwidgets.similarity.inputs import centered_pair
from tests.helpers import related


def population(width, shared, seed=0):
    """A function that draws n rows of two sides which share factors; and their true CKA."""
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, 6, width)) * 0.4
    b_shared = b * (np.arange(6) < shared)[:, None]

    def draw(n):
        factors, own = random.normal(size=(2, n, 6))
        noise = random.normal(size=(2, n, width))
        return factors @ a + noise[0], factors @ b_shared + own @ (b - b_shared) + noise[1]

    size, eye = np.linalg.norm, np.eye(width)
    return draw, size(a.T @ b_shared) ** 2 / (size(a.T @ a + eye) * size(b.T @ b + eye))


@pytest.mark.parametrize("shape", [(30, 3, 4), (15, 40, 30)])
def test_leaving_one_out_in_closed_form_equals_doing_it(shape):
    x, y = related(*shape)
    estimate, without = inference.leave_one_out(*centered_pair(x, y, 4), "linear", 1)
    slow = [iw.cka(np.delete(x, i, 0), np.delete(y, i, 0), debiased=True) for i in range(len(x))]
    assert estimate == pytest.approx(iw.cka(x, y, debiased=True))
    np.testing.assert_allclose(without, slow, atol=1e-10)


@pytest.mark.parametrize("shared", [0, 3, 6])
@pytest.mark.parametrize(("n", "width"), [(50, 300), (200, 10)])
@pytest.mark.slow
def test_intervals_cover_and_are_no_wider_than_they_need_be(n, width, shared):
    draw, truth = population(width, shared)
    low, high = np.array([iw.cka_interval(*draw(n)) for _ in range(300)]).T
    assert np.mean((low <= truth) & (truth <= high)) >= 0.92
    assert np.mean(high - low) < 2 * 3.92 * np.std((low + high) / 2)


@pytest.mark.slow
def test_rbf_intervals_cover():
    draw, _ = population(100, 3)
    truth = iw.cka(*draw(1500), "rbf", debiased=True)
    low, high = np.array([iw.cka_interval(*draw(50), "rbf") for _ in range(200)]).T
    assert np.mean((low <= truth) & (truth <= high)) >= 0.9


def test_the_interval_follows_the_confidence_and_the_edge_cases():
    x, y = related(80, 5, 5)
    (low, high), (lower, higher) = (iw.cka_interval(x, y, confidence=c) for c in (0.8, 0.99))
    assert lower < low < iw.cka(x, y, debiased=True) < high < higher
    assert iw.cka_interval(x, 2 * x) == pytest.approx((1, 1))
    with pytest.raises(ValueError, match="confidence must be"):
        iw.cka_interval(x, y, confidence=95)


@pytest.mark.parametrize(
    ("kernel", "shape"), [("linear", (40, 2, 3)), ("linear", (12, 30, 9)), ("rbf", (20, 2, 3))]
)
def test_the_p_value_is_the_share_of_shuffles(kernel, shape):
    x, y = related(*shape)[0], related(*shape, seed=1)[1]
    random = np.random.default_rng(3)
    shuffled = [iw.cka(x, y[random.permutation(len(y))], kernel, True) for _ in range(99)]
    reached = np.sum(np.array(shuffled) >= iw.cka(x, y, kernel, True))
    assert 0 < reached < 99
    assert iw.cka_test(x, y, kernel, permutations=99, seed=3) == (1 + reached) / 100


@pytest.mark.slow
def test_the_test_keeps_its_level_and_finds_what_is_there():
    draw, _ = population(60, 0)
    p = np.array([iw.cka_test(*draw(20), permutations=39, seed=seed) for seed in range(300)])
    assert 0.02 <= np.mean(p <= 0.05) <= 0.085
    assert iw.cka_test(*population(300, 3)[0](50), permutations=199) == 1 / 200
