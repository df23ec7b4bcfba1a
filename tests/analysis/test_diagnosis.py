"""The diagnosis against real repairs, and its readings against the result's own numbers."""

from pathlib import Path

import numpy as np
import pytest

import invwidgets as iw
from invwidgets.result import findings_of
from invwidgets.views.analysis import analysis_cards
from invwidgets.views.pictures import stored_view
from invwidgets.views.scene import ViewOptions
from tests.helpers import blobs, coarse_pixels, of_features, quietly

SWEEP = iw.rotation(-15, 15, 5)


@pytest.fixture(scope="module")
def result():
    return quietly("one-sided-rotation", None, SWEEP)


def with_a_head(transform, n=2000):
    """Features under `transform` and back, with a nearest-mean head from the untransformed ones."""
    base, labels = blobs(n=n, d=12)
    features = np.stack([base, transform(base)])
    means = np.stack([base[labels == each].mean(0) for each in range(3)])
    predicted = ((features[:, :, None] - means) ** 2).sum(3).argmin(2)
    return of_features(features, labels, [0, 1], predictions=predicted, lambdas=8)


def shifted(base):
    """All classes move alike, far along one direction, which a new head learns to ignore."""
    return base + 6 * np.eye(12)[0] + 6 * np.eye(12)[5]


def drowned(base):
    return base + 6 * np.random.default_rng(5).normal(size=base.shape)


def test_new_head_is_what_a_real_refit_gains_on_other_images(result):
    repair = iw.repair(result, "one-sided-rotation", action="refit", progress=False)
    diagnosis, behavior = result.diagnosis, result.behavior
    gain = repair.after.accuracy.min() - repair.before.accuracy.min()
    assert gain > 0.2
    assert diagnosis.new_head == pytest.approx(gain, abs=0.03)
    assert diagnosis.interval[0] < gain < diagnosis.interval[1]
    assert diagnosis.lost == pytest.approx(behavior.reference_accuracy - behavior.accuracy.min())


@pytest.mark.parametrize(
    ("transform", "advice"), [(shifted, "new head"), (drowned, "retrain"), (np.copy, "nothing")]
)
def test_the_advice_follows_from_what_the_features_keep(transform, advice):
    diagnosis = with_a_head(transform).diagnosis
    assert diagnosis.advice == advice
    assert diagnosis.interval[0] <= diagnosis.new_head <= min(diagnosis.interval[1], diagnosis.lost)


def test_fewer_images_give_a_wider_interval_and_the_summary_shows_it():
    many, few = (with_a_head(drowned, n).diagnosis for n in (2000, 200))
    assert np.ptp(few.interval) > 2.5 * np.ptp(many.interval)
    assert f"to {100 * few.interval[1]:.0f}, on 50 held-out images" in few.summary


def test_the_gap_between_the_charts_peaks_is_the_diagnosis(result):
    (card,) = analysis_cards([stored_view(findings_of(result))], ViewOptions(), ["split"])
    with_cure, without = card.curves
    assert without.max() - with_cure.max() == pytest.approx(100 * result.diagnosis.new_head)


def test_the_readings_give_this_results_numbers(result):
    text, row = " ".join(result.diagnosis.readings), result.matrix()[2]
    assert f"peaks at {row.max():.2f} at −15°" in text
    steady = [f"{value:g}°".replace("-", "−") for value in result.values[row <= row.max() / 2]]
    assert f"from {steady[0]} to {steady[-1]}." in text
    assert "The loss is one-sided" in text
    assert f"CKA falls to {result.cka()[2].min():.2f} at −15°" in text
    classes = result.table("classes").query("value == -15").set_index("class")
    worst = (classes.reference_accuracy - classes.accuracy).idxmax()
    assert f"the most points are lost by {worst} (" in text
    moved = ((result.weights[0, -1] - result.weights[2, -1]) ** 2).sum(0)
    assert "on features {}, {} and {};".format(*np.argsort(-moved)) in text
    assert f"to {100 * result.transfer()[2, 0]:.0f} % at −15°" in text
    assert text.count("reference models") == 2


def test_a_symmetric_loss_is_not_called_one_sided_and_other_images_are_not_ranked(fashion):
    result = quietly("no-augmentation", None, SWEEP, samples=500)
    assert "not clearly one-sided" in " ".join(result.diagnosis.readings)
    other = quietly(coarse_pixels, fashion, iw.blur(steps=2), size=32)
    assert "reference models" not in repr(other.diagnosis) + repr(other.verdict)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"holdout": 0}, "hold some images out"), ({"unlabelled": True}, "Without labels")],
)
def test_it_says_why_no_new_head_was_tried(fashion, options, cause):
    data = fashion[0] if options.pop("unlabelled", False) else fashion
    diagnosis = quietly("no-augmentation", data, SWEEP, **options).diagnosis
    assert np.isnan(diagnosis.new_head) and diagnosis.lost > 0.2
    assert cause in diagnosis.summary


def test_files_keep_the_diagnosis_and_older_ones_say_what_they_lack(result, tmp_path):
    result.save(tmp_path / "result")
    assert iw.load(tmp_path / "result").diagnosis == result.diagnosis
    samples = Path(__file__).parents[1] / "samples"
    old, new = (iw.load(samples / f"result-v{version}.iw") for version in (1, 2))
    assert (old.verdict.method, new.verdict.method) == (1, 2)
    assert np.isnan(old.diagnosis.new_head) and "Analyze again" in old.diagnosis.summary
    assert new.diagnosis.new_head > 0 and "begins at the layer" in repr(new.diagnosis)
