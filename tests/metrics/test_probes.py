"""The verdict's two logistic probes, against scikit-learn at the penalty in use."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from invwidgets.data.labels import encode_labels
from invwidgets.data.sampling import arrange
from invwidgets.metrics.probes import fit_logistic_head, spread_over
from invwidgets.result import findings_of
from tests.helpers import blobs, drifting, of_features

# The verdict was calibrated with these, for features whose variances add up to 1.
PENALTY, CONSTANT = 1e-3, 0.05


def with_constant(features, reference):
    scaled = features / np.sqrt(reference.var(0).sum())
    return np.column_stack([scaled, np.full(len(scaled), CONSTANT)])


def oracle(rows, labels, penalty=PENALTY):
    strength = 1 / (penalty * len(rows))
    model = LogisticRegression(C=strength, fit_intercept=False, tol=1e-10, max_iter=10_000)
    return model.fit(rows, labels)


@pytest.mark.parametrize("penalty", [PENALTY, PENALTY / 10])  # The second is a repair's.
@pytest.mark.parametrize(("count", "width"), [(300, 20), (60, 150)])
@pytest.mark.parametrize("is_warm", [False, True])
def test_a_probe_reaches_scikit_learns_optimum(count, width, penalty, is_warm):
    features, labels = blobs(count, width, 4)
    rows = with_constant(features + 2, features)
    spread = np.sqrt(features.var(0).sum())
    given = torch.from_numpy(features + 2), torch.from_numpy(labels)
    start = fit_logistic_head(given[0], 3 - given[1], 4, penalty, CONSTANT) if is_warm else None
    weights, bias = fit_logistic_head(*given, 4, penalty, CONSTANT, spread, start)
    found = np.vstack([weights.T * spread, bias / CONSTANT])
    expected = oracle(rows, labels, penalty).coef_.T

    def objective(weights):
        loss = torch.nn.functional.cross_entropy(torch.tensor(rows @ weights), torch.tensor(labels))
        return float(loss) + penalty * np.sum(weights**2) / 2

    assert objective(expected) - 1e-9 <= objective(found) <= objective(expected) * (1 + 1e-3)
    assert np.linalg.norm(found - expected) <= 0.03 * np.linalg.norm(expected)


def test_the_probes_accuracies_are_those_of_scikit_learns_on_the_same_halves():
    features, labels, values = drifting(drift=1.2, n=900, d=30, classes=6)
    features = features * np.geomspace(1, 0.03, 30) + 0.5  # Faint features feel the penalty.
    sample = arrange(encode_labels(labels, 900), 900, None, 0.25, 0)
    ordered, codes, reference = features[:, sample.indices], sample.codes, 2
    rows = np.stack([with_constant(each, ordered[reference]) for each in ordered])

    def accuracies(penalty):
        right = np.zeros((2, len(values)))
        for fitted in (sample.second_half, ~sample.second_half):
            images, steps = spread_over(np.flatnonzero(fitted), len(values), 2)
            across = oracle(rows[steps, images], codes[images], penalty)
            plain = oracle(rows[reference, fitted], codes[fitted], penalty)
            for index, probe in enumerate((across, plain)):
                right[index] += [np.sum(probe.predict(x[~fitted]) == codes[~fitted]) for x in rows]
        return right / 900

    found = findings_of(of_features(features, labels, values, lambdas=3)).probes
    np.testing.assert_allclose(found, accuracies(PENALTY), atol=0.0035)
    assert np.abs(found - accuracies(10 * PENALTY)).max() > 0.02, "the test cannot see the penalty"
