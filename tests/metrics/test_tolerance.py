"""`Result.check`, with its error rates shown by exact sums and by simulation."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import invwidgets as iw
from invwidgets.scores.estimates import Estimate, reach
from invwidgets.testing import assert_invariant
from tests.helpers import blobs, evidence_of, of_features, quietly


def result_with(wrong, n, values=(-2, -1, 0, 1, 2), **options):
    """A head that is right on all n images, but for `wrong[t]` of them at each value."""
    features, labels = blobs(n, d=4)
    predicted = [np.where(np.arange(n) < count, (labels + 1) % 3, labels) for count in wrong]
    stack = np.stack([features + 0.01 * value for value in values])
    return of_features(stack, labels, values, predictions=predicted, lambdas=2, **options)


def label_of(changes, groups, max_drop):
    return evidence_of(changes, max_drop, groups).label


def draw(random, lost, gained, shape):
    return random.choice([1, -1, 0], shape, p=[lost, gained, 1 - lost - gained])


def test_the_three_answers_and_the_safe_range():
    within = result_with([2, 0, 0, 0, 1], 1500).check(0.01)
    assert (within.label, within.safe_range, bool(within)) == ("within", (-2, 2), True)
    outside = result_with([0, 60, 0, 1, 2], 1500).check(0.01)
    assert (outside.label, outside.safe_range, bool(outside)) == ("outside", (0, 2), False)
    np.testing.assert_allclose(outside.drop, np.array([0, 60, 0, 1, 2]) / 1500)
    unsure = result_with([12, 0, 0, 0, 0], 1500).check(0.01)
    assert (unsure.label, unsure.safe_range, bool(unsure)) == ("inconclusive", (-1, 2), False)


def test_twenty_flawless_images_are_inconclusive_and_the_stated_number_more_decides():
    answer = result_with([0] * 5, 20).check(0.01)
    assert (answer.label, answer.safe_range) == ("inconclusive", None)
    assert f"about {answer.more_images} more images" in answer.reason
    assert result_with([0] * 5, 20 + int(1.03 * answer.more_images)).check(0.01).label == "within"
    assert result_with([0] * 5, 20 + int(0.95 * answer.more_images)).check(0.01).label != "within"


def test_only_outside_is_corrected_for_the_number_of_values():
    one = np.arange(1000)[None] < 19
    padded = np.vstack([one, np.zeros((40, 1000), bool)])
    assert label_of(one, np.arange(1000), 0.01) == "outside"
    assert label_of(padded, np.arange(1000), 0.01) == "inconclusive"
    barely = np.arange(1000)[None] < 3
    assert label_of(barely.repeat(41, 0), np.arange(1000), 0.01) == "within"
    assert label_of(np.arange(1000)[None] < 4, np.arange(1000), 0.01) == "inconclusive"


def estimates(changes):
    """One for each row of `changes`, at 95 %."""
    runs, count = changes.shape
    codes, alone = np.arange(runs).repeat(count), np.tile(np.arange(count), runs)
    return Estimate.of(changes.ravel(), alone, np.ones(changes.size), codes, runs).at_risk(
        0.025, 0.025
    )


@pytest.mark.parametrize("count", [30, 200, 1000])
@pytest.mark.parametrize("spread", [0.01, 0.05, 0.2])
@pytest.mark.parametrize("shift", [-0.05, 0, 0.05])
def test_small_changes_with_a_rare_collapse_are_covered(count, spread, shift):
    random = np.random.default_rng(count)
    small = shift + random.uniform(-spread, spread, (runs := 400_000 // count, count))
    for collapses in (0, 2 / count, 4 / count, 0.15):
        found = estimates(np.where(random.random(small.shape) < collapses, 1, small))
        true, most = collapses + (1 - collapses) * shift, 0.025 + 3 * np.sqrt(0.025 / runs)
        assert np.mean(found.high < true) <= most and np.mean(found.low() > true) <= most


def test_changes_that_vary_little_get_a_narrower_interval_down_to_that_of_none():
    small = estimates(np.random.default_rng(0).normal(0, 0.03, (1, 2000)))
    as_whole = replace(small, lost_squared=small.lost, gained_squared=small.gained)
    reaches = [float((each.high - each.mean)[0]) for each in (small, as_whole)]
    assert reaches == pytest.approx([0.00263, 0.00725], abs=1e-5)
    assert reaches[0] > estimates(np.zeros((1, 2000))).high[0] == pytest.approx(3.69 / 2000, 0.01)


def test_without_gains_the_upper_end_is_the_exact_binomial_one():
    high = estimates(1.0 * (np.arange(300) < 7)[None]).high[0]
    assert high == pytest.approx(stats.binomtest(7, 300).proportion_ci().high)


@pytest.mark.parametrize("count", [20, 100, 500, 2000])
def test_each_end_of_the_interval_misses_at_most_as_often_as_claimed(count):
    random = np.random.default_rng(count)
    for lost in (0.002, 0.01, 0.03, 0.1, 0.3):
        for gained in (0, lost / 3, lost):
            seen = random.multinomial(count, [lost, gained, 1 - lost - gained], 4000) / count
            down, up = seen.T[:2]
            low = down - up - reach(up, down, up, down, count, 0.025)
            high = down - up + reach(down, up, down, up, count, 0.025)
            # 0.032 is 0.025 and three standard errors of the simulation.
            assert np.mean(low > lost - gained) <= 0.032
            assert np.mean(high < lost - gained) <= 0.032


@pytest.mark.parametrize("size", [1, 10], ids=["independent", "in groups"])
@pytest.mark.slow
def test_wrong_answers_at_the_limit_are_as_rare_as_claimed(size):
    """All 11 values lose exactly the limit, or one does; a group's images change together."""
    random, groups = np.random.default_rng(0), np.arange(1000) // size
    everywhere = [draw(random, 0.06, 0.01, (11, 1000 // size))[:, groups] for _ in range(300)]
    assert np.mean([label_of(each, groups, 0.05) == "outside" for each in everywhere]) <= 0.04
    assert np.mean([label_of(each[:1], groups, 0.05) == "within" for each in everywhere]) <= 0.04
    if size > 1:
        careless = [label_of(each, np.arange(1000), 0.05) == "outside" for each in everywhere[:60]]
        assert np.mean(careless) > 0.3


def test_a_head_at_chance_is_never_within():
    answer = quietly("untrained", sweep=iw.brightness(0.99, 1.01, 3), lambdas=2).check(0.05)
    assert answer.label == "inconclusive"


@pytest.mark.parametrize("options", [{"max_drop": 1}, {"max_drop": -0.1}, {"confidence": 95}])
def test_bad_tolerances(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        result_with([0] * 5, 30).check(**options)


def test_assert_invariant(folder):
    sweep = iw.rotation(-5, 5, 3)
    assert assert_invariant("full-rotation", None, sweep, max_drop=0.03).check(0.03)
    with pytest.raises(AssertionError, match=r"(?s)no-augmentation.*outside.*fragile.*\d\.png"):
        assert_invariant("no-augmentation", folder, iw.rotation(-30, 30, 3))
    with pytest.raises(AssertionError, match=r"inconclusive.*more images"):
        iw.testing.assert_invariant(result_with([0] * 5, 20))
