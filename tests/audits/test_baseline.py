"""The audit against another model, or against its earlier audit."""

import shutil

import numpy as np
import pytest
import torch

import invwidgets as iw
from tests.audits.helpers import COUNT, DATA, SUITE, audit, labels_of, model_with, nudge
from tests.helpers import coarse_pixels

OLD, NEW = model_with(0.5, 0.1, 0.0), model_with(0.5, 0.4, 0.0)


@pytest.fixture(scope="module")
def earlier():
    return audit(OLD, stop_early=False)


def test_a_regression_in_one_transform_is_caught_and_an_old_weakness_is_not(earlier):
    for baseline in (OLD, earlier):
        found = audit(NEW, baseline=baseline)
        assert labels_of(found) == {
            "b": "outside",
            "untransformed": "within",
            "a": "within",
            "c": "within",
        }
        assert "The baseline scores 100 %" in found.reason
        assert "scores 64 % at 1 and the baseline" in found.reason
    assert audit(OLD, baseline=NEW).label == "within"


def test_images_are_paired_value_by_value(earlier):
    found, own = audit(NEW, baseline=earlier, stop_early=False), audit(NEW, stop_early=False)
    changes = earlier["b"].scores - own["b"].scores
    np.testing.assert_allclose(found["b"].drop, changes.mean(1))
    assert found.passes < 10 * COUNT + 30
    assert repr(found["b"].interval) == repr(
        audit(NEW, baseline=OLD, stop_early=False)["b"].interval
    )
    worse = found["b"].indices[(changes > 0).any(0)]
    assert set(found["b"].fragile) <= {f"item {index}" for index in worse}
    assert len(found["b"].fragile) == 6


def test_a_loss_on_untransformed_images_counts_under_any_sweep():
    def worse(rows):
        return OLD(rows) * (1 - 2 * ((rows[:, 1:2] > 0.8) & (rows[:, 4:] == 0)).float())

    found = audit(worse, sweeps=[nudge(2, [0.5, 1])], baseline=OLD)
    assert labels_of(found) == {"untransformed": "outside", "c": "within"}
    assert "On the first 96, the difference is −24 (−40 to −9.1), which is worse." in found.reason


def test_two_equally_good_models_get_a_bound_and_a_number_of_images():
    def wrong_between(low, high):
        return lambda rows: (
            (2 * rows[:, :1] - 1) * (1 - 2 * ((rows[:, 1:2] > low) & (rows[:, 1:2] < high)).float())
        )

    ordered = np.sort(DATA[0][:, 1])
    found = audit(
        wrong_between(-1, ordered[24]),
        baseline=wrong_between(ordered[23], ordered[48]),
        max_drop=0.01,
        stop_early=False,
    )
    assert found.label == "inconclusive"
    assert (
        "At no value is it more than 1.8 points worse. About 1,700 more images would settle it."
        in found.reason
    )
    assert found.more_images == 1700


def test_an_earlier_audit_sets_the_number_of_images():
    assert len(audit(NEW, baseline=audit(OLD, stop_early=False, samples=100))["a"].indices) == 100


def other_data():
    rows = DATA[0].copy()
    rows[17, 1] /= 2
    return rows, DATA[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": other_data()}, "of other images"),
        ({"data": (DATA[0], 1 - DATA[1]), "head_classes": [1, 0]}, "of other images"),
        ({"samples": 500}, "of other images"),
        ({"sweeps": [nudge(0, [0, 0.5, 1])]}, "a has other values"),
        ({"sweeps": {"a": nudge(1)}}, "a has other values, settings or code"),
        ({"sweeps": {"d": SUITE[0]}}, "no scores under d"),
        ({"score": lambda a, b, _: (a == b)[:, 0], "head_classes": None}, "its task= is another"),
    ],
)
def test_another_audit_is_refused_with_the_cure(earlier, options, message):
    with pytest.raises(ValueError, match=message):
        audit(NEW, baseline=earlier, **options)


def test_an_audit_that_stopped_early_is_refused_before_any_work():
    with pytest.raises(ValueError, match=r"stopped early.*stop_early=False"):
        audit(lambda _: pytest.fail("it ran"), baseline=audit(OLD))


def test_a_saved_audit_is_a_baseline_for_the_same_photos_elsewhere(folder, tmp_path):
    moved = shutil.copytree(folder, tmp_path / "moved")
    options = {
        "sweeps": [iw.blur(0, 2, 3), iw.hue()],
        "task": "embedding",
        "progress": False,
        "skip_broken": True,
    }
    broken = sorted(moved.glob("*/*"))[50]
    broken.write_bytes(b"")
    iw.audit(coarse_pixels, moved, stop_early=False, **options).save(tmp_path / "old")
    moved = moved.rename(tmp_path / "elsewhere")
    found = iw.audit(coarse_pixels, moved, baseline=tmp_path / "old", max_drop=0.1, **options)
    assert (found.label, found["blur"].drop.tolist()) == ("within", [0, 0, 0])
    first, second, *_ = sorted(moved.glob("*/*"))
    first.write_bytes(second.read_bytes())
    with pytest.raises(ValueError, match="of other images"):
        iw.audit(coarse_pixels, moved, baseline=iw.load(tmp_path / "old"), **options)


def test_scores_of_another_meaning_are_refused(fashion):
    def unknown_classes(images):
        return torch.cat([coarse_pixels(images)[:, :3]] * 5, 1)

    with pytest.raises(ValueError, match="Only one of the two models"):
        iw.audit(
            "all-three",
            fashion,
            [iw.flip()],
            unknown_classes,
            task="classification",
            progress=False,
        )
