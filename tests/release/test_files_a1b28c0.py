"""The files that release a1b28c0 wrote still open, with all that they held.

Its audits are in test_checks_a1b28c0.py. The samples of its ratings, `.safetensors` repairs, single
survey files, and the JSON of `check` and `audit` lie in tests/samples, and have tests of their own.
"""

import json
import shutil
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
import torch

import invwidgets as iw
from tests.release import cases
from tests.release.cases import QUIET
from tests.release.cases_a1b28c0 import (
    SAMPLES,
    TURN,
    large_patterns,
    noisy_patterns,
    pixels,
    result_numbers,
    survey_numbers,
)

EXPECTED = json.loads((SAMPLES / "expected.json").read_text())


def assert_same_table(found, expected):
    """Columns may be added, and an error may be worded anew."""
    found, expected = pd.read_csv(found), pd.read_csv(expected)
    expected = expected.drop(columns="error", errors="ignore")
    pd.testing.assert_frame_equal(found[expected.columns], expected)


def fields(value, path=""):
    """The path of each field in a JSON value, but for those of the libraries' versions."""
    if isinstance(value, dict) and not path.endswith("/versions"):
        return {path}.union(*(fields(each, f"{path}/{name}") for name, each in value.items()))
    return fields(value[0], path) if isinstance(value, list) and value else {path}


@pytest.mark.parametrize("name", EXPECTED["results"])
def test_a_result_opens_whole_and_can_be_shown_and_saved_again(name, tmp_path):
    result, expected = iw.load(SAMPLES / f"{name}.iw"), EXPECTED["results"][name]
    result.save(tmp_path / "again.iw")
    if name == "segmenter":  # Its intervals are worked out anew, and now follow the variance.
        renewed = json.loads((SAMPLES.parent / "renewed-intervals.json").read_text())
        interval = renewed["segmenter-arrays, brightness, full"][1]
        expected = expected | {"arrays": expected["arrays"] | {"drop interval": interval}}
    for found in map(result_numbers, (result, iw.load(tmp_path / "again.iw"))):
        for key, value in expected["arrays"].items():
            np.testing.assert_allclose(found["arrays"][key], value, 1e-6, 1e-9, err_msg=key)
        assert (found["words"], found["validated"]) == (expected["words"], expected["validated"])
        assert {key: found["settings"][key] for key in expected["settings"]} == expected["settings"]
    result.to_html(tmp_path / "page.html")
    iw.explore(result).close()


@pytest.mark.parametrize("table", ["behavior", "classes", "images", "matrix"])
def test_a_result_gives_the_same_tables(table, tmp_path):
    iw.load(SAMPLES / "classifier.iw").to_csv(tmp_path / "table.csv", table)
    assert_same_table(tmp_path / "table.csv", SAMPLES / f"classifier-{table}.csv")


@pytest.mark.parametrize("kind", EXPECTED["surveys"])
def test_a_survey_folder_opens_whole(kind, tmp_path):
    survey = iw.load_survey(shutil.copytree(SAMPLES / f"survey-of-{kind}", tmp_path / "survey"))
    survey.save(tmp_path / "again.iws")
    for each in (survey, iw.load_survey(tmp_path / "again.iws")):
        assert list(each.failures) == ["broken"]
        each.to_csv(tmp_path / "table.csv")
        assert_same_table(tmp_path / "table.csv", SAMPLES / f"survey-of-{kind}.csv")
    for model, expected in EXPECTED["surveys"][kind].items():
        np.testing.assert_allclose(survey_numbers(survey, kind, model), expected, 1e-6, 1e-9)


def assert_runs_and_knows_its_images(model, name, images, labels):
    for count in (1, 8):
        found = model(pixels(images)[:count]).detach()
        np.testing.assert_allclose(found, EXPECTED["repairs"][name][:count], 1e-4, 1e-4)
    with pytest.warns(UserWarning, match="repair"):
        iw.check(model, (images, labels), TURN, stop_early=False, **QUIET)
    with warnings.catch_warnings(record=True, action="always") as caught:
        iw.check(model, (images ^ 1, labels), TURN, stop_early=False, **QUIET)
    assert not [each for each in caught if "repair" in str(each.message)]


@pytest.mark.slow
@pytest.mark.skipif(torch.__version__ < "2.13", reason="torch 2.13 wrote the file")
def test_an_exported_repair_runs_and_knows_its_images():
    model = torch.export.load(SAMPLES / "repair.pt2").module()
    assert_runs_and_knows_its_images(model, "repair.pt2", *noisy_patterns())


def test_a_pickled_repair_runs_and_knows_its_images():
    model = torch.load(SAMPLES / "head-on-a-layer.pt", weights_only=False)
    images, labels = large_patterns()
    assert_runs_and_knows_its_images(model, "head-on-a-layer.pt", images, labels)
    # Color images of another size are read only by way of the model's own preprocessing.
    color = images[:, None, 2:-2, 2:-2].repeat(3, 1)
    result = iw.analyze(model, (color, labels), TURN, samples=40, lambdas=2, **QUIET)
    assert result.settings["frame"] == [1, 28, 28]


@pytest.mark.filterwarnings("ignore:Trying to unpickle")
def test_a_pickled_estimator_predicts():
    estimator = joblib.load(SAMPLES / "estimator.joblib")
    assert isinstance(estimator, iw.SparseLinearClassifier)
    scores = estimator.decision_function(cases.drifting_features(0)[0][0, :8])
    np.testing.assert_allclose(scores, EXPECTED["estimator"], atol=1e-12)


def test_the_json_answer_keeps_its_fields():
    expected = json.loads((SAMPLES / "answer.json").read_text())
    assert fields(expected) <= fields(cases.answer()["answer"])
