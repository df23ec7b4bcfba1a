"""SVCCA, PWCCA and Procrustes."""

import numpy as np
import pytest
from scipy import spatial
from scipy.stats import ortho_group
from sklearn.decomposition import PCA
from statsmodels.multivariate.cancorr import CanCorr

import invwidgets as iw
from tests.helpers import card_of, drifting, of_features, related, unpack

MEASURES = [iw.svcca, iw.pwcca, iw.procrustes]


@pytest.mark.parametrize("variance", [0.6, 0.99])
def test_svcca_agrees_with_scikit_learn_and_statsmodels(variance):
    x, y = related(300, 12, 7)
    x = x * np.geomspace(1, 0.01, 12)
    kept = [PCA(variance).fit_transform(z) for z in (x, y)]
    assert kept[0].shape[1] < 12
    assert iw.svcca(x, y, variance) == pytest.approx(CanCorr(*kept).cancorr.mean())


@pytest.mark.parametrize("widths", [(5, 9), (6, 6)])
def test_pwcca_weights_the_correlations_of_statsmodels(widths):
    x, y = related(200, *widths)
    found, centered = CanCorr(y, x), x - x.mean(0)
    weights = np.abs((centered @ found.x_cancoef).T @ centered).sum(1)
    expected = weights @ found.cancorr / weights.sum()
    assert iw.pwcca(x, y) == pytest.approx(expected)
    assert (iw.pwcca(y, x) == pytest.approx(expected)) == (widths[0] != widths[1])


@pytest.mark.parametrize("shape", [(100, 5, 8), (20, 300, 40)])
def test_procrustes_agrees_with_scipy(shape):
    x, y = related(*shape)
    padded = (np.pad(z, ((0, 0), (0, max(shape[1:]) - z.shape[1]))) for z in (x, y))
    assert 1 - iw.procrustes(x, y) ** 2 == pytest.approx(spatial.procrustes(*padded)[2])


@pytest.mark.parametrize("measure", MEASURES)
def test_invariances(measure):
    x, y = related(120, 8, 5)
    assert measure(x, x) == pytest.approx(1)
    wide = x @ ortho_group.rvs(600, random_state=0)[:8]
    for same in (x + 1e6, x * 1e-20, x * -1e20, wide, np.hstack([x, 0 * x + 3]), wide.astype("f4")):
        assert measure(same, y) == pytest.approx(measure(x, y), abs=1e-6)


def test_only_the_cca_measures_ignore_a_stretch():
    x = related(120, 4, 1)[0]
    found = [measure(x * [1, 2, 3, 4], x) for measure in MEASURES]
    assert found[:2] == pytest.approx([1, 1])
    assert found[2] < 0.95


@pytest.mark.parametrize("measure", MEASURES[:2])
def test_the_cca_measures_say_when_there_are_too_few_samples(measure):
    x, y = np.random.default_rng(0).normal(size=(2, 40, 15))
    with pytest.warns(UserWarning, match="there are 40, and up to 15 directions need at least 75"):
        assert measure(x, y) > 0.45
    with pytest.raises(ValueError, match="Too few samples"):
        measure(*related(40, 200, 200))


@pytest.mark.parametrize("measure", MEASURES)
def test_a_sweep_by_another_measure(measure, tmp_path):
    features, labels, values = drifting()
    result = of_features(features, labels, values, lambdas=3, measure=measure.__name__)
    expected = [[measure(x, y) for y in features] for x in features]
    np.testing.assert_allclose(result.similarity(), expected, atol=1e-9)
    plain = of_features(features, labels, values, lambdas=3)
    np.testing.assert_array_equal(result.cka(), plain.similarity())
    result.save(tmp_path / "result")
    card = card_of(iw.explore(iw.load(tmp_path / "result")), "cka")
    np.testing.assert_allclose(unpack(card["values"]), expected, atol=1e-6)
    assert card["title"].lower() == measure.__name__
    assert card["title"] in [axes.get_title() for axes in result.plot().axes]


def test_a_sweep_with_too_few_samples_says_so():
    result = of_features(*drifting(n=60, d=100), measure="pwcca")
    assert np.isnan(result.similarity()).all()
    assert "Too few samples for PWCCA" in repr(result)
