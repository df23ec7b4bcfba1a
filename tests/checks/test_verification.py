"""Both errors of a verification, and the intervals that allow for its threshold and its people."""

import re

import numpy as np
import pytest
import torch

import invwidgets as iw

RAW = {"layout": "raw", "task": "verification", "progress": False}


def faces(sizes, noise=0.3, seed=0):
    labels, random = np.repeat(np.arange(len(sizes)), sizes), np.random.default_rng(seed)
    own = random.normal(size=(len(sizes), 24))[labels]
    return (own + noise * random.normal(size=own.shape)).astype(np.float32), labels


def embedded(rows):
    """All faces have something in common, which is all that haze leaves of them."""
    return torch.cat([rows, torch.full_like(rows[:, :1], 8)], 1)


HAZE = iw.Sweep(lambda rows, haze: rows * (1 - haze), [0, 0.6], "haze", identity=0)


def test_strangers_who_pass_make_it_outside_and_their_rate_is_numpys():
    rows, labels = data = faces([3] * 400)
    found = iw.check(embedded, data, HAZE, 0.03, stop_early=False, **RAW)
    assert (found.label, found.drop[1] < 0.01) == ("outside", True)
    assert re.search(r"Accepts \d+ points more of the strangers at 0.6", found.reason)
    threshold = float(re.search(r"above a cosine of ([\d.]+),", found.description)[1])
    rows, labels = torch.tensor(rows[found.indices]), labels[found.indices]
    gallery, hazy = (torch.nn.functional.normalize(embedded(rows * k)).numpy() for k in (1, 0.4))
    are_strangers = labels[:, None] != labels
    before, after = (np.mean((x @ gallery.T)[are_strangers] > threshold) for x in (gallery, hazy))
    assert found._findings.strangers.mean[1] == pytest.approx(after - before, abs=0.01)
    assert after - before > 0.1


def test_every_entry_point_tests_the_strangers(tmp_path):
    data = faces([3] * 400)
    audit = iw.audit(embedded, data, [HAZE], max_drop=0.03, stop_early=False, **RAW)
    audit.save(tmp_path / "audit")
    assert "strangers: " in str(iw.load(tmp_path / "audit"))
    result = iw.analyze(embedded, data, HAZE, lambdas=2, **RAW)
    result.save(tmp_path / "result")
    assert "more of the strangers" in str(iw.load(tmp_path / "result")).splitlines()[0]
    assert (audit.label, result.check(0.03).label) == ("outside", "outside")
    same = iw.audit(embedded, data, [HAZE], tmp_path / "audit", max_drop=0.03, **RAW)
    assert same.label == "within"
    assert not same["haze"]._findings.drops.error.any()
    worse = iw.audit(embedded, data, [HAZE], lambda rows: rows, max_drop=0.03, **RAW)
    assert "more of the strangers than the baseline" in worse.reason


def test_strangers_who_pass_for_one_slice_alone_are_found():
    rows, labels = faces([2] * 5000)
    rows[:, 0] = is_dark = labels % 25 == 0
    haze = iw.Sweep(lambda x, by: x * (1 - by * x[:, :1]), [0, 0.9], identity=0)
    options = {"max_drop": 0.05, **RAW}
    assert iw.check(embedded, (rows, labels), haze, **options).label == "within"
    found = iw.check(
        embedded, (rows, labels), haze, by={"dark": is_dark}, stop_early=False, **options
    )
    labels = found.slices.set_index(["by", "slice"]).label
    assert labels["strangers by dark"].to_dict() == {"True": "outside", "False": "within"}


def test_a_few_people_with_many_photos_neither_spoil_nor_sway_it():
    rows, labels = faces([530, 236, 144, 121, *[3] * 900])
    rows[:, 0] = labels < 4
    mild = iw.Sweep(lambda x, by: x * (1 + by), [0, 0.01], identity=0)
    assert iw.check(lambda x: x, (rows, labels), mild, **RAW).label == "within"
    ruin = iw.Sweep(lambda x, by: torch.where(by * x[:, :1] > 0, -x, x), [0, 1], identity=0)
    found = iw.check(lambda x: x, (rows, labels), ruin, 0.02, stop_early=False, **RAW)
    people = np.unique(labels[found.indices])
    assert (people < 4).any()
    assert found.drop[1] == pytest.approx(np.mean(people < 4))


def test_the_interval_is_as_wide_as_the_loss_varies_with_the_threshold():
    """The same people are scored against thresholds from others, which alone make it vary."""
    shake = iw.Sweep(lambda x, by: x + by * x.roll(1, 1), [0, 0.6], identity=0)
    (rows, labels), losses, errors = faces([2] * 2000, noise=0.9), [], []
    for seed in range(30):
        found = iw.check(lambda x: x, (rows, labels), shake, samples=800, stop_early=False, **RAW)
        losses.append(found.drop[1])
        errors.append(found._findings.drops.error[1])
        others = ~np.isin(labels, labels[found.indices])
        rows[others] = faces([2] * 2000, 0.9, seed + 1)[0][others]
    assert 1 < np.mean(errors) / np.std(losses, ddof=1) < 2.5
