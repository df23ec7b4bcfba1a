"""The CKA matrix of an analysis."""

import numpy as np
import pytest

import invwidgets as iw
from invwidgets.similarity import hsic, pairwise
from tests.helpers import card_of, drifting, of_features


@pytest.mark.parametrize("width", [8, 200])
def test_the_size_of_the_tiles_does_not_matter(monkeypatch, width):
    given = drifting(n=2500 if width == 8 else 240, d=width)
    expected = of_features(*given).cka()
    monkeypatch.setattr(hsic, "_TILE_ELEMENTS", 5000)
    monkeypatch.setattr(hsic, "_COLUMNS", 70)
    np.testing.assert_allclose(of_features(*given).cka(), expected, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("classes", [3, 150])
def test_estimated_cka_says_so_and_lies_within_its_error(monkeypatch, tmp_path, classes):
    given = drifting(steps=3, drift=1, n=1200, d=300, classes=classes)
    exact = of_features(*given, lambdas=[1])
    assert exact.cka_error == 0
    monkeypatch.setattr(pairwise, "EXACT_IMAGES", 300)
    monkeypatch.setattr(pairwise, "BATCH", 150)
    results = [of_features(*given, lambdas=[1], seed=seed) for seed in range(12)]
    errors = np.array([result.cka_error for result in results])
    for debiased in (False, True):
        misses = np.array([r.cka(debiased)[0, 2] for r in results]) - exact.cka(debiased)[0, 2]
        assert 0.2 < np.sqrt(np.mean(misses**2) / np.mean(errors**2)) < 1.3
        assert abs(misses.mean()) < errors.mean()
    assert f"standard error is at most {errors[0]:.2g}" in " ".join(results[0].notes)
    results[0].save(tmp_path / "result")
    loaded = iw.load(tmp_path / "result")
    assert loaded.cka_error == errors[0]
    assert card_of(iw.explore(loaded), "cka")["subtitle"].endswith(f"up to {errors[0]:.2g}")
