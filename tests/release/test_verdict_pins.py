"""The verdict's probability by method 2, where it is sensitive: far from both 0 and 1.

A change that moves these needs a new method number.
"""

import pytest

import invwidgets as iw
from tests.release.cases import QUIET, drifting_features


@pytest.mark.parametrize(
    ("drift", "label", "probability"),
    [(0.25, "inconclusive", 0.1488), (0.3, "inconclusive", 0.3623), (0.4, "variant", 0.7414)],
)
def test_the_probability_of_given_features(drift, label, probability):
    verdict = iw.analyze_features(*drifting_features(drift, 900), lambdas=6, **QUIET).verdict
    assert verdict.label == label
    # At 0.25 the probes say invariant, and the stand-in loses more than that allows.
    assert ("measurement contradicts" in verdict.reasons[0]) == (drift == 0.25)
    assert verdict.probability == pytest.approx(probability, abs=0.03)


@pytest.mark.parametrize(
    ("model", "sweep", "probability"),
    [
        ("slight-rotation", iw.rotation(-9, 9, 3), 0.439),
        ("no-augmentation", iw.scaling(0.92, 1.08, 3), 0.1783),
    ],
)
def test_the_probability_of_a_built_in_model(model, sweep, probability):
    verdict = iw.analyze(model, None, sweep, samples=1000, lambdas=6, **QUIET).verdict
    assert verdict.probability == pytest.approx(probability, abs=0.06)
