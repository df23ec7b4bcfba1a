"""The accumulator."""

import numpy as np
import pytest
import torch
from ckatorch.hsic import hsic1

import invwidgets as iw
from invwidgets.similarity import cka
from tests.helpers import related


def fed(x, y, size, **options):
    stream = iw.StreamingCKA(**options)
    for start in range(0, len(x), size):
        stream.update(x[start : start + size], y[start : start + size])
    return stream


@pytest.fixture
def wide(monkeypatch):
    monkeypatch.setattr(cka, "MOST_FEATURES", 8)


@pytest.mark.parametrize("debiased", [False, True])
@pytest.mark.parametrize("size", [1, 3, 64, 500])
def test_it_is_exact_whatever_the_batches(size, debiased):
    x, y = related(70, 12, 100)
    x, y = x[np.argsort(x[:, 0])], y[np.argsort(x[:, 0])]
    before, expected = x.copy(), iw.cka(x, y, debiased=debiased)
    for changed in (x, x + 1e6, x * 1e-20, x * 1e20):
        stream = fed(changed, torch.from_numpy(y), size, debiased=debiased)
        assert (stream.exact, stream.count) == (True, 70)
        assert stream.value() == pytest.approx(expected, abs=1e-9)
    np.testing.assert_array_equal(x, before)


def test_minibatches_follow_ckatorchs_estimator(wide):
    x, y = related(320, 30, 20)
    k, m = (z @ z.mT for z in (torch.tensor(each).view(10, 32, -1) for each in (x, y)))
    expected = float(hsic1(k, m).sum() / (hsic1(k, k).sum() * hsic1(m, m).sum()).sqrt())
    for changed in (x, x + 1e6, x * 1e-20, x * 1e20):
        stream = fed(changed, y, 32)
        assert (stream.exact, stream.value()) == (False, pytest.approx(expected, abs=1e-8))


@pytest.mark.parametrize(("kernel", "size"), [("linear", 1), ("linear", 97), ("rbf", 97)])
def test_minibatches_come_near_the_whole(wide, kernel, size):
    x, y = related(1000, 3, 20)
    stream = fed(x, y, size, kernel=kernel)
    assert stream.count == 1000
    expected = iw.cka(x, y, kernel, debiased=True)
    assert stream.value() == pytest.approx(expected, abs=0.1 if size == 1 else 0.015)


def test_a_buffer_may_be_refilled(wide):
    for width in (4, 20):
        (x, y), stream, buffer = related(12, width, 3), iw.StreamingCKA(), np.empty((1, width))
        for row in range(12):
            buffer[:] = x[row]
            stream.update(buffer, y[[row]])
        assert stream.value() == fed(x, y, 1).value()


def test_a_refused_batch_changes_nothing():
    x, y = related(50, 4, 3)
    stream = fed(x, y, 25)
    for batch, message in (
        ((x * np.nan, y), "NaN"),
        ((x, y[1:]), "lengths differ"),
        ((x[:, 1:], y), r"the first had \(4, 3\)"),
    ):
        with pytest.raises(ValueError, match=message):
            stream.update(*batch)
    assert stream.value() == pytest.approx(iw.cka(x, y, debiased=True))


def test_what_has_no_value(wide):
    x, y = related(50, 20, 3)
    for stream, message in (
        (iw.StreamingCKA(), "has 0"),
        (fed(y[:3], y[:3], 2), "has 3"),
        (fed(0 * y, y, 7), "constant"),
        (fed(0 * x, y, 7), "constant"),
    ):
        with pytest.raises(ValueError, match=message):
            stream.value()
    with pytest.raises(ValueError, match="only the debiased"):
        fed(x, y, 10, debiased=False)
