"""Stopping early keeps the error rates, and saves passes. The scores here are simulated."""

import numpy as np
import pytest
from scipy import stats

from invwidgets.scores.looks import plan_looks
from scripts.error_rates import CASES, fractional, labels_of, rare_collapse, whole
from scripts.replay import replay

COUNT, LIMIT, RUNS = 1000, 0.05, 400


def labels(draw, steps, size=1, tell_groups=True, runs=RUNS, **options):
    """Each of `steps` values loses exactly `LIMIT`. The images of a group score the same."""
    random, found = np.random.default_rng(0), []
    for _ in range(runs):
        groups = random.permutation(COUNT) // size
        reference, swept = draw(random, steps, COUNT // size)
        told = groups if tell_groups else None
        found.append(replay(reference[groups], swept[:, groups], LIMIT, groups=told, **options))
    return np.array([each.label for each in found])


def assert_as_rare_as_claimed(is_wrong):
    assert stats.binomtest(is_wrong.sum(), len(is_wrong), 0.025, "greater").pvalue > 0.01


@pytest.mark.parametrize("draw", [whole, fractional, rare_collapse])
def test_the_simulations_lie_at_the_limit(draw):
    reference, swept = draw(np.random.default_rng(0), 1, 10**6)
    assert (reference - swept).mean() == pytest.approx(LIMIT, abs=0.001)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 5], ids=["independent", "in groups"])
@pytest.mark.parametrize("draw", [whole, fractional, rare_collapse])
def test_wrong_labels_at_the_limit_are_as_rare_as_claimed(draw, size):
    """One value is the hardest case for "within", and many are for "outside"."""
    alone = labels(draw, 1, size)
    assert_as_rare_as_claimed(alone == "within")
    assert_as_rare_as_claimed(alone == "outside")
    assert_as_rare_as_claimed(labels(draw, 5, size, runs=RUNS // 4) == "outside")


@pytest.mark.slow
@pytest.mark.parametrize("case", [case for case in CASES if "3,000" not in case])
def test_every_case_of_the_manuals_table_keeps_both_error_rates(case):
    found = labels_of(case, 300 if "groups" in case else 60)
    assert_as_rare_as_claimed(found == "within")
    assert_as_rare_as_claimed(found == "outside")


def test_the_simulation_notices_groups_that_are_left_out():
    assert (labels(whole, 5, 5, tell_groups=False, runs=40) == "outside").mean() > 0.2


@pytest.mark.slow
def test_wrong_labels_at_the_floor_are_as_rare_as_claimed():
    def steady(random, steps, count):
        reference = (random.random(count) < 0.8) * 1.0
        return reference, np.tile(reference, (steps, 1))

    found = labels(steady, 1, min_score=0.8)
    assert_as_rare_as_claimed(found == "within")
    assert_as_rare_as_claimed(found == "outside")
    assert (labels(steady, 1, min_score=0.7, runs=20) == "within").all()
    assert (labels(steady, 1, min_score=0.9, runs=20) == "outside").all()


@pytest.mark.parametrize("count", [2, 32, 40, 369, 2000, 10**6])
@pytest.mark.parametrize("max_drop", [0, 0.01, 0.3])
def test_the_looks_spend_exactly_the_risk(count, max_drop):
    looks = plan_looks(count, max_drop, 0.9, stop_early=True)
    assert sum(look.risk_high for look in looks) == pytest.approx(0.05)
    assert sum(look.risk_low for look in looks) == pytest.approx(0.05)
    assert looks[-1].images == count
    assert (np.diff([look.images for look in looks]) > 0).all()


def losing(losses, seed=0, count=2000):
    random = np.random.default_rng(seed)
    return np.ones(count), (random.random(count) >= np.array(losses)[:, None]) * 1.0


def test_a_clear_failure_takes_a_fortieth_of_the_passes():
    losses = 0.15 * np.linspace(-1, 1, 31) ** 2
    found = [replay(*losing(losses, seed), 0.01) for seed in range(20)]
    assert {each.label for each in found} == {"outside"}
    assert max(each.passes for each in found) <= 2000 * 31 / 40


@pytest.mark.parametrize("step", [1, 13, 29])
def test_a_failure_between_safe_values_is_found(step):
    assert replay(*losing(0.1 * (np.arange(31) == step)), 0.01).label == "outside"


def test_a_flawless_model_is_within_before_the_images_run_out():
    found = replay(*losing([0] * 5), 0.02)
    assert found.label == "within"
    assert 6 * 183 <= found.passes <= 6 * 512  # No test could pass on fewer than 183 images.
