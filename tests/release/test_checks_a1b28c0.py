"""Each task gives the numbers of release a1b28c0, and its saved audits serve as baselines."""

import json
import platform

import numpy as np
import pytest
import torch

import invwidgets as iw
from tests.release.cases_a1b28c0 import CASES, SAMPLES, check_numbers, versions

EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
RECORDED = EXPECTED["versions"]

# Intervals now follow the variance of small changes, and allow for a verification's threshold. So
# some checks also stop at other looks. This holds their numbers of images, and their intervals.
RENEWED = json.loads((SAMPLES.parent / "renewed-intervals.json").read_text())

pytestmark = pytest.mark.parametrize("name", CASES)


def assert_same_check(check, expected):
    found = check_numbers(check)
    assert (found["label"], found["indices"]) == (expected["label"], expected["indices"])
    for key, value in expected["arrays"].items():
        np.testing.assert_allclose(found["arrays"][key], value, 0, 1e-6, err_msg=key)


@pytest.fixture
def _recorded_versions(name, tmp_path_factory, monkeypatch):
    """A baseline's hashes of targets hold these versions. Python's patch release may differ."""
    if versions() != RECORDED:  # A library that is first imported under false versions may fail.
        CASES[name].run(iw.audit, CASES[name].sweeps, tmp_path_factory.mktemp("first"))
    minor = RECORDED["python"].rpartition(".")[0]
    monkeypatch.setattr(platform, "python_version", lambda: f"{minor}.20")
    monkeypatch.setattr(np, "__version__", RECORDED["numpy"])
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(RECORDED["torch"]))


def against_the_baseline(name, folder, arrays=None, **options):
    case = CASES[name]
    options["baseline"] = SAMPLES / f"{name}.iwa"
    return case.run(iw.audit, case.sweeps, folder, arrays, **options)


@pytest.mark.parametrize("mode", ["full", "early"])
def test_a_check_gives_the_same_numbers(name, mode, tmp_path):
    case = CASES[name]
    released = EXPECTED["checks"][name]
    for sweep, expected, full in zip(case.sweeps, released[mode], released["full"], strict=True):
        images, targets = case.arrays()
        # The release drew an embedding's sample without regard to labels that came as an array.
        arrays = images, None if name == "embedding" else targets
        found = case.run(iw.check, sweep, tmp_path, arrays, stop_early=mode == "early")
        if renewed := RENEWED.get(f"{name}, {sweep.name}, {mode}"):
            (images, interval), scores = renewed, np.array(full["arrays"]["scores"])
            scores = np.where(np.arange(scores.shape[1]) < np.c_[images], scores, np.nan)
            reference = scores[sweep.values == sweep.identity]
            drop = np.ma.masked_invalid(reference - scores).mean(1).filled(np.nan)
            expected = expected | {"arrays": {"scores": scores, "drop": drop, "interval": interval}}
        assert_same_check(found, expected)


def test_an_audit_opens_whole_and_can_be_saved_again(name, tmp_path):
    audit, expected = iw.load(SAMPLES / f"{name}.iwa"), EXPECTED["audits"][name]
    audit.save(tmp_path / "again.iwa")
    for each in (audit, iw.load(tmp_path / "again.iwa")):
        assert (each.label, set(each)) == (expected["label"], set(expected["rows"]))
        for row, numbers in expected["rows"].items():
            assert_same_check(each[row], numbers)
    audit.to_html(tmp_path / "page.html")


@pytest.mark.usefixtures("_recorded_versions")
@pytest.mark.parametrize("stop_early", [False, True])
def test_a_model_loses_nothing_to_its_saved_audit(name, stop_early, tmp_path):
    audit = against_the_baseline(name, tmp_path, stop_early=stop_early)
    assert audit.label == "within"
    for row, expected in EXPECTED["audits"][name]["rows"].items():
        check = audit[row]
        assert check.drop.tolist() == [0, 0, 0]
        assert check.indices.tolist() == expected["indices"]
        if not stop_early:
            np.testing.assert_allclose(check.scores, expected["arrays"]["scores"], 0, 1e-6)


@pytest.mark.usefixtures("_recorded_versions")
@pytest.mark.parametrize("changed", ["image", "target"])
def test_a_saved_audit_refuses_data_with_one_change(name, changed, tmp_path):
    images, targets = CASES[name].arrays()
    row, _ = EXPECTED["audits"][name]["rows"].values()
    array = images if changed == "image" else targets
    array.reshape(len(array), -1)[row["indices"][-1], 0] ^= 1
    with pytest.raises(ValueError, match="baseline"):
        against_the_baseline(name, tmp_path, (images, targets))
