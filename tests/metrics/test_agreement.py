import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score
from statsmodels.stats.inter_rater import fleiss_kappa

from invwidgets.metrics.agreement import cohen, fleiss


def raters(random, subjects, count, slip=0.15):
    """Each sees a truth, and gets it wrong with the chance `slip`. Their κ is (1 − 2 slip)²."""
    return (random.random(subjects) < 0.5) ^ (random.random((count, subjects)) < slip)


@pytest.mark.parametrize("seed", range(4))
def test_both_equal_other_implementations(seed):
    answers = raters(np.random.default_rng(seed), 40, 5)
    assert cohen(*answers[:2]).value == pytest.approx(cohen_kappa_score(*answers[:2]))
    table = np.column_stack([answers.sum(0), 5 - answers.sum(0)])
    assert fleiss(answers.sum(0), np.full(40, 5)).value == pytest.approx(fleiss_kappa(table))


@pytest.mark.parametrize(("subjects", "count"), [(12, 2), (60, 2), (12, 10), (40, 4)])
@pytest.mark.slow
def test_the_intervals_cover(subjects, count):
    random, hits = np.random.default_rng(0), 0
    for _ in range(300):
        answers = raters(random, subjects, count)
        found = cohen(*answers) if count == 2 else fleiss(answers.sum(0), np.full(subjects, count))
        hits += found.low <= 0.49 <= found.high
    assert 0.91 <= hits / 300 <= 0.995


def test_a_few_agreeing_answers_leave_doubt():
    answers = np.arange(6) % 2 == 0
    found = cohen(answers, answers)
    assert found.value == found.high == 1
    assert found.low < 0.5


def test_answers_to_one_subject_count_as_one():
    first, second = raters(np.random.default_rng(0), 20, 2)
    repeated = np.tile(first, 30), np.tile(second, 30)
    np.testing.assert_allclose(cohen(*repeated, np.tile(range(20), 30)), cohen(first, second))


def test_it_is_undefined_without_variation():
    same = np.ones(5, bool)
    assert str(cohen(same, same)) == str(cohen(same[:0], same[:0])) == "undefined"
