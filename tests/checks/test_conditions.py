"""Real photos of the same items give what a transform that made those photos would."""

import numpy as np
import pytest
import torch
from PIL import Image

import invwidgets as iw
from invwidgets.data.fashion import read_sample
from tests.checks.helpers import full_check, in_data_order

MODEL, QUIET = "no-augmentation", {"progress": False}
IMAGES, LABELS = (each[:400] for each in read_sample())
NIGHT, MIRRORED = IMAGES // 3, IMAGES[:, ::-1].copy()
REAL = iw.conditions({"night": NIGHT, "mirror": MIRRORED})
MADE = iw.Sweep(
    lambda x, at: [x, (255 * x).round() // 3 / 255, x.flip(2)][at], [0, 1, 2], identity=0
)


def write(folder, images, suffix=".png", flat=False, count=120):
    """Each class has the same file names, unless the folder is flat."""
    for at, (image, label) in enumerate(zip(images[:count], LABELS, strict=False)):
        name = f"{label}/{np.sum(LABELS[:at] == label)}"
        path = folder / (f"{name.replace('/', '-') if flat else name}{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return folder


def test_arrays_are_matched_by_position():
    real, made = (full_check(MODEL, (IMAGES, LABELS), each) for each in (REAL, MADE))
    np.testing.assert_array_equal(real.scores, made.scores)
    assert "at mirror" in real.reason and "under night, mirror" in str(real)
    assert real.safe_range is real.breaks_at is None
    assert [e.pictures for e in real._findings.examples] == [
        e.pictures for e in made._findings.examples
    ]


def test_files_are_matched_by_name_whatever_their_suffix_and_order(tmp_path):
    day, night = write(tmp_path / "day", IMAGES), write(tmp_path / "night", NIGHT, ".bmp")
    wanted = full_check(MODEL, day, MADE).scores[:2]
    for given in (night, sorted(night.glob("*/*"), reverse=True)):
        np.testing.assert_array_equal(
            full_check(MODEL, day, iw.conditions({"n": given})).scores, wanted
        )


def test_unmatched_files_are_named(tmp_path):
    day, night = write(tmp_path / "day", IMAGES), write(tmp_path / "night", NIGHT)
    (night / "3" / "1.png").rename(night / "3" / "stray.png")
    (night / "4" / "0.png").write_text("broken")
    sweep = iw.conditions({"night": night})
    with pytest.raises(
        ValueError, match=r"lacks 3/1\.png\. Only 'night' has 3/stray\.png.*skip_broken"
    ):
        full_check(MODEL, day, sweep)
    found, whole = full_check(MODEL, day, sweep, skip_broken=True), full_check(MODEL, day, MADE)
    assert found.scores.shape == (2, 118) and "'night' lacks 3/1.png." in found.notes
    assert "4/0.png of 'night'" in " ".join(found.notes)
    np.testing.assert_array_equal(found.scores, in_data_order(whole)[:2, found.indices])
    audit = iw.audit(
        MODEL, day, [iw.gamma(steps=2), sweep], skip_broken=True, stop_early=False, **QUIET
    )
    np.testing.assert_array_equal(audit["conditions"].scores, found.scores)


@pytest.mark.parametrize(
    ("photos", "message"),
    [
        ({"night": NIGHT[:300]}, "matched by position"),
        ({"night": (NIGHT, np.roll(LABELS, 1))}, "its counterpart in 'night'"),
        ({"night": "no such folder"}, "no such folder"),
        ({"original": NIGHT}, "a name of its own"),
        ({}, "dict of names"),
        ([NIGHT], "dict of names"),
    ],
)
def test_what_cannot_be_paired_is_refused(photos, message):
    with pytest.raises((TypeError, ValueError, OSError), match=message):
        full_check(MODEL, (IMAGES, LABELS), iw.conditions(photos))


def test_the_same_photos_test_nothing_and_no_grid_is_made():
    found = full_check(MODEL, (IMAGES, LABELS), iw.conditions({"same": IMAGES.copy()}))
    assert found.label == "inconclusive" and "nothing was tested" in found.reason
    with pytest.raises(TypeError, match="joint sweep"):
        REAL * iw.blur()


def test_an_audit_names_the_conditions_that_hold_and_break():
    sweep = iw.conditions({"mirror": MIRRORED, "dusk": IMAGES - IMAGES // 50, "night": NIGHT // 4})
    audit = iw.audit(MODEL, (IMAGES, LABELS), [sweep], max_drop=0.1, stop_early=False, **QUIET)
    assert str(audit).splitlines()[2].split()[-3:] == ["dusk", "mirror,", "night"]
    against = iw.audit("all-three", (IMAGES, LABELS), [REAL], MODEL, max_drop=0.3, **QUIET).table()
    assert against.set_index("transform").compared_at["conditions"] == "night"


def test_the_analysis_the_explorer_and_a_repair_read_them(tmp_path, explore):
    data = IMAGES, LABELS
    real, made = (iw.analyze(MODEL, data, each, lambdas=3, **QUIET) for each in (REAL, MADE))
    np.testing.assert_allclose(real.matrix(), made.matrix(), atol=1e-6)
    np.testing.assert_allclose(real.cka(), made.cka(), atol=1e-6)
    real.save(tmp_path / "result")
    assert "at mirror" in iw.load(tmp_path / "result").check().reason
    live = explore(MODEL, data, sweep=REAL, samples=400, lambdas=3).wait()
    np.testing.assert_allclose(live.matrix(), real.matrix(), atol=1e-6)
    for sweeps in (lambda each: each, lambda each: [each, iw.blur(values=[0, 1])]):
        first, second = (
            iw.repair(result, MODEL, data, sweeps(sweep), action="refit", suite=[], **QUIET)
            for result, sweep in ((real, REAL), (made, MADE))
        )
        np.testing.assert_array_equal(first.after.accuracy, second.after.accuracy)
        assert first.after.accuracy.min() > first.before.accuracy.min() + 0.1
    with pytest.raises(ValueError, match="At night, this sweep gives other predictions"):
        iw.repair(
            real, MODEL, data, iw.conditions({"night": NIGHT // 9, "mirror": MIRRORED}), **QUIET
        )
    with pytest.raises(ValueError, match="no photos of the items in test="):
        iw.repair(real, MODEL, data, REAL, test=data, **QUIET)


def test_a_segmenter_takes_each_conditions_own_masks_or_refuses():
    def segmenter(images):
        return 20 * (images - 0.3)

    masks, moved = ((each > 76).astype(np.uint8) for each in (IMAGES, MIRRORED))
    found = full_check(segmenter, (IMAGES, masks), iw.conditions({"mirror": (MIRRORED, moved)}))
    np.testing.assert_array_equal(found.scores, 1)
    wrong = full_check(segmenter, (IMAGES, masks), iw.conditions({"mirror": (MIRRORED, masks)}))
    assert wrong.drop[1] > 0.1
    for data in ((IMAGES, masks), IMAGES):
        with pytest.raises(ValueError, match="both need masks"):
            full_check(segmenter, data, REAL, task="segmentation")


def test_other_targets_are_handed_to_a_score_or_refused():
    def brightest(images):
        return torch.stack(torch.unravel_index(images.flatten(1).argmax(1), (28, 28)), 1).float()

    def is_there(outputs, _, targets):
        return (outputs == targets).all(1)

    places, moved = (brightest(torch.tensor(each)).numpy() for each in (IMAGES, MIRRORED))
    sweep = iw.conditions({"mirror": (MIRRORED, moved)})
    assert full_check(brightest, (IMAGES, places), sweep, score=is_there).scores.all()
    with pytest.raises(ValueError, match="may hold positions"):
        full_check(brightest, (IMAGES, places), REAL, score=is_there)
    with pytest.raises(ValueError, match="other targets than the data"):
        full_check(brightest, (IMAGES, places), sweep, task=iw.tasks.Regression(tolerance=1))
