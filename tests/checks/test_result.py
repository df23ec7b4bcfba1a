"""What a check says and shows."""

import json
import pickle
import re

import numpy as np
import pytest
import torch

import invwidgets as iw
from invwidgets.models.builtin import load_builtin
from invwidgets.scores.answer import conclude
from tests.checks.helpers import as_batch, check, full_check
from tests.helpers import evidence_of


@pytest.fixture(scope="module")
def answer(fashion):
    return full_check("no-augmentation", fashion)


def test_it_opens_with_the_score_the_loss_and_the_limit(fashion):
    answer = full_check("no-augmentation", fashion, max_slice_drop=1)
    first, *lines = repr(answer).splitlines()
    pattern = (
        r"outside: Right on (\d+) % of 400 images\. Loses (\d+) points at −?20° "
        r"\(\d+ to \d+\); your limit is 1\."
    )
    accuracy, loss = re.match(pattern, first).groups()
    assert int(accuracy) == round(100 * answer.reference_score)
    assert int(loss) == round(100 * answer.drop.max())
    assert all(part in lines[11] for part in ("1 × 28 × 28", "classification into 10", "cpu"))


def test_no_sentence_contradicts_its_label():
    random, seen = np.random.default_rng(0), set()
    for _ in range(400):
        count, limit = int(10 ** random.uniform(1, 4.5)), random.choice([0.001, 0.01, 0.05])
        shares = random.uniform(0, 3, (3, 2, 1)) * limit
        changes = np.diff(random.random((3, 2, count)) < shares, axis=1)[:, 0] * 1.0
        changes *= random.choice([-1, 1], changes.shape, p=[0.3, 0.7] if count % 3 else [0.7, 0.3])
        found = conclude(evidence_of(changes, limit), "")
        seen.add(found.label)
        assert "−" not in found.reason
        assert not re.search(r"\b(\d+) to \1 are", found.reason)
        span = re.search(r"\((?:([\d.]+) to |at most )([\d.]+)\)", found.reason)
        low, high = (float(end or 0) / 100 for end in span.groups()) if span else (0, 0)
        said = "outside" if low > limit else "within" if high <= limit else "inconclusive"
        assert said == found.label, found.reason
    assert len(seen) == 3


@torch.no_grad()
def test_fragile_images_were_right_untransformed(answer, fashion):
    indices = [int(re.search(r"\d+", name)[0]) for name in answer.fragile]
    images, labels, model = (
        as_batch(fashion[0][indices]),
        fashion[1][indices],
        load_builtin("no-augmentation"),
    )
    assert len(indices) == 6
    assert (model(images).argmax(1).numpy() == labels).all()
    assert (model(iw.rotation().fn(images, 20)).argmax(1).numpy() != labels).all()


def test_scalars_suit_a_logger(answer):
    found = json.loads(json.dumps(answer.scalars(), allow_nan=False))
    assert (found["outside"], found["within"], found["images"]) == (1, 0, 400)
    assert (found["worst_drop"], found["breaks_above"]) == (answer.drop.max(), 20)
    early = check("no-augmentation").scalars()
    assert np.isfinite(list(early.values())).all()
    assert "worst_case" not in early


def test_it_is_plain_data_that_cannot_be_changed(answer):
    assert repr(pickle.loads(pickle.dumps(answer))) == repr(answer)
    with pytest.raises(ValueError, match="read-only"):
        answer.scores[0] = 0


def test_names_stay_text_in_the_notebook_and_the_plot(fashion):
    sweep = iw.Sweep(iw.rotation().fn, [0, 30], name="<b>$\\x$", identity=0)
    found = check("no-augmentation", fashion, sweep)
    assert "<b>" not in found._repr_html_()
    assert found.plot()._repr_png_()


def test_assert_within_returns_the_check_or_explains(fashion):
    tilt = iw.rotation(-5, 5, 3)
    assert iw.testing.assert_within("full-rotation", fashion, tilt, 0.1).label == "within"
    with pytest.raises(AssertionError, match=r"(?s)outside: Right on.*fragile images"):
        iw.testing.assert_within("no-augmentation", fashion, iw.rotation(-30, 30, 3))
    with pytest.raises(AssertionError, match=r"inconclusive.*40 images can show"):
        iw.testing.assert_within("full-rotation", fashion, tilt, samples=40)


def test_a_value_that_was_not_needed_has_no_interval(fashion):
    early = check("no-augmentation", fashion, iw.rotation(-40, 40, 9))
    unseen = np.isnan(early.scores).all(1)
    assert unseen.any() and np.isnan(early.interval[unseen]).all()
    assert not np.isnan(early.interval[~unseen]).any()
