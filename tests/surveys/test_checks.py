"""A survey's check, its audits, its order and its picture."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import invwidgets as iw
from invwidgets.models.builtin import load_builtin
from invwidgets.surveys import worker
from invwidgets.workshop.gallery.table import SurveyTable

SAMPLES = Path(__file__).parents[1] / "samples"
EPOCHS = {0: "untrained", 1: "no-augmentation", 2: "full-rotation", 12: "all-three"}
NAMES = [f"epoch-{epoch}.pt" for epoch in EPOCHS]
SUITE = [iw.rotation(-20, 20, 3), iw.brightness(steps=3), iw.hue()]


@pytest.fixture
def run(tmp_path):
    """The checkpoints of a training run."""
    (tmp_path / "run").mkdir()
    for name, model in zip(NAMES, EPOCHS.values(), strict=True):
        torch.save(load_builtin(model).state_dict(), tmp_path / "run" / name)
    return tmp_path / "run"


def test_checkpoints_come_in_order_with_their_checks_and_one_picture(surveyed, run, tmp_path):
    options = {"architecture": "untrained", "folder": tmp_path / "out", "samples": 600}
    survey = surveyed(run, sweep=SUITE[0], max_drop=0.15, **options)
    assert survey.names == iw.load_survey(tmp_path / "out").names == NAMES
    results = list(map(survey.result, NAMES))
    for limit in (0.01, 0.15, 0.3, 0.9):
        expected = [result.check(limit).label for result in results]
        assert iw.load_survey(tmp_path / "out").table(limit).check.tolist() == expected
    assert survey.table().check.tolist() == survey.table(max_drop=0.15).check.tolist()
    assert set(survey.table().check) == {"within", "outside", "inconclusive"}
    scores, losses = survey.plot().axes
    assert [tick.get_text() for tick in losses.get_xticklabels()] == ["0", "1", "2", "12"]
    np.testing.assert_allclose(scores.lines[0].get_ydata(), survey.table().accuracy)
    worst = [100 * result.check().drop[[0, 2]].max() for result in results]
    np.testing.assert_allclose(losses.lines[0].get_ydata(), worst)
    in_gallery = SurveyTable([{"name": name} for name in NAMES]).order({}, "name", False)
    assert in_gallery.tolist() == [0, 1, 2, 3]


def test_metadata_called_check_stays_and_orders_the_picture(surveyed):
    metadata = {"untrained": {"check": 7}, "all-three": {"check": 3}}
    survey = surveyed(list(metadata), metadata=metadata)
    assert survey.table().check.tolist() == [7, 3]
    assert survey.table().invwidgets_check.tolist() == ["inconclusive"] * 2
    assert [tick.get_text() for tick in survey.plot("check").axes[0].get_xticklabels()] == [
        "3",
        "7",
    ]


def test_old_records_leave_the_check_blank_and_can_be_drawn():
    for survey in (iw.load_survey(SAMPLES / "survey-v1.iws"), iw.load_survey()):
        assert survey.table().check.isna().all()
        survey.plot().draw_without_rendering()


def test_the_sample_of_version_2_opens():
    survey = iw.load_survey(SAMPLES / "survey-v2.iws")
    assert survey.table().check.tolist()[:2] == ["outside", "inconclusive"]
    assert survey.table().drop_rotation[0] > 0.1
    assert list(survey.failures) == ["broken"]


def test_a_list_of_sweeps_audits_each_model_and_resumes(client, run, tmp_path, monkeypatch):
    audited, audit = [], worker.audit
    monkeypatch.setattr(worker, "audit", lambda *a, **k: audited.append(1) or audit(*a, **k))
    shared = {"samples": 500, "max_drop": 0.1, "min_score": 0.5, "progress": False}
    options = shared | {"architecture": "untrained", "folder": tmp_path / "out", "client": client}
    survey = iw.survey(run, None, SUITE, **options)
    alone = [iw.audit(model, None, SUITE, **shared) for model in EPOCHS.values()]
    assert survey.table().check.tolist() == [each.label for each in alone]
    assert survey.table().check.tolist() == ["outside", "outside", "within", "within"]
    pd.testing.assert_frame_equal(survey.result(NAMES[1]).table(), alone[1].table())
    assert "2 outside" in repr(survey)
    assert len(survey.plot().axes) == 3
    pd.testing.assert_frame_equal(iw.survey(run, None, SUITE, **options).table(), survey.table())
    assert len(audited) == 4
    for other in (
        {"sweep": SUITE[:1]},
        {"sweep": SUITE, "max_drop": 0.2},
        {"sweep": SUITE, "baseline": "all-three"},
    ):
        with pytest.raises(ValueError, match="holds a survey with"):
            iw.survey(run, **options | other)
    for use in (iw.gallery, lambda found: found.verdict(NAMES[0])):
        with pytest.raises(ValueError, match="audit"):
            use(survey)


@pytest.mark.parametrize(
    ("sweep", "options", "message"),
    [
        (SUITE, {"lambdas": 3}, "not apply to an audit"),
        (SUITE[0], {"min_score": 0.5}, "not apply to an analysis"),
        ([], {}, "0 sweeps"),
        (SUITE, {"samples": 10**6}, "Lower samples"),
    ],
)
def test_options_that_do_not_fit_are_refused_before_any_work(sweep, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        iw.survey(["untrained"], None, sweep, **options)
