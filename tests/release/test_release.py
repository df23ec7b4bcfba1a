"""Release 0.1.0 holds: the same numbers and the same files.

A failure here means that users' programs or files break. Change the code, and not these tests.
"""

import html
import io
import json
import shutil

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from distributed import Client

import invwidgets as iw
from tests.release import cases
from tests.release.cases import QUIET, SAMPLES, SURVEY_OPTIONS, SURVEYED, SWEEP

EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
# A network's float32 rounds otherwise on another processor, which can change one prediction, or
# whether one weight is zero.
COUNTED = ("jaccard", "transfer", "accuracy", "flip_rate", "drop interval")


def assert_numbers(found, expected, tolerance, counted_tolerance):
    """Compares all but the verdict's probability and its label, which is the first word."""
    for name in expected["arrays"].keys() - {"probability"}:
        allowed = counted_tolerance if name in COUNTED else tolerance
        value = expected["arrays"][name]
        np.testing.assert_allclose(found["arrays"][name], value, allowed, allowed, err_msg=name)
    assert found["words"][1:] == expected["words"][1:]
    assert found["validated"] == expected["validated"]
    assert {name: found["settings"][name] for name in expected["settings"]} == expected["settings"]


def test_the_options_behind_stars_keep_their_names_and_defaults():
    shared = {"preprocess": None, "layout": None, "cache": True, "cache_key": None}
    shared |= {"device": "auto"}
    layerwise = shared | {"pool": "auto", "size": None, "skip_broken": False, "seed": 0}
    layerwise |= {"precision": "float32", "samples": 100, "sweep": SWEEP}
    profile = iw.depth_profile("no-augmentation", **layerwise, **QUIET)
    np.testing.assert_allclose(profile.matrix, EXPECTED["others"]["depth"], atol=1e-4)
    pair = iw.explore_pair(**layerwise, background=False)
    np.testing.assert_allclose(pair.wait().matrix, EXPECTED["others"]["pair"], atol=1e-4)
    pair.close()
    result = iw.analyze("no-augmentation", None, SWEEP, samples=300, lambdas=8, **QUIET)
    options = shared | {"head_classes": None, "groups": None}
    repair = iw.repair(result, "no-augmentation", action="combine", **options, **QUIET)
    assert repair.indices.tolist() == EXPECTED["others"]["repair images"]


@pytest.mark.parametrize("name", cases.ANALYSES)
def test_an_analysis_gives_the_same_numbers(name):
    tolerances = (1e-6, 2e-3) if name.startswith("features") else (1e-3, 0.012)
    found, expected = cases.numbers(cases.ANALYSES[name]()), EXPECTED["analyses"][name]
    # The verdict is not compared: that release's is by method 1. test_verdict_pins.py has method 2.
    assert_numbers(found, expected, *tolerances)


def test_depth_model_against_model_and_repair_give_the_same_numbers():
    found = cases.other_numbers()
    # Release 0.1.0 trained a repair on one border only. These are the hits of release a1b28c0.
    repaired = {"repair after": np.array([110, 122, 108]) / 143}
    for name, expected in (EXPECTED["others"] | repaired).items():
        np.testing.assert_allclose(found[name], expected, atol=5e-4, err_msg=name)


@pytest.mark.parametrize(
    ("action", "hits", "slack"),
    [
        ("auto", [227, 266, 223], 0),
        ("refit", [227, 266, 223], 0),
        ("combine", [227, 263, 229], 0),
        # Training carries a processor's rounding from step to step.
        pytest.param("fine_tune", [252, 269, 257], 6, marks=pytest.mark.slow),
    ],
)
def test_a_repair_gains_as_much_as_in_release_a1b28c0(action, hits, slack):
    sweep = iw.rotation(-20, 20, 3)
    result = iw.analyze("no-augmentation", None, sweep, samples=600, lambdas=8, **QUIET)
    repair = iw.repair(result, "no-augmentation", action=action, **QUIET)
    before, after = repair.before.accuracy, repair.after.accuracy
    assert after.min() > before.min() + 0.3
    np.testing.assert_allclose(300 * before, [123, 277, 132], atol=0.01)
    np.testing.assert_allclose(300 * after, hits, atol=slack + 0.01)
    with pytest.warns(UserWarning, match="repair"):
        check = iw.check(repair.model, None, sweep, samples=3000, stop_early=False, **QUIET)
    reported = np.isin(check.indices, repair.indices)
    np.testing.assert_allclose(check.scores[:, reported].sum(1), 300 * after, atol=0.01)


def test_the_json_answer_keeps_its_fields():
    def shape(value):
        if isinstance(value, dict):
            return {name: shape(each) for name, each in value.items() if name != "versions"}
        return shape(value[0]) if isinstance(value, list) and value else None

    found, expected = cases.answer(), EXPECTED["command"]
    settings = found["answer"]["settings"]  # Each new option adds an entry there.
    found["answer"]["settings"] = {name: settings[name] for name in expected["answer"]["settings"]}
    found["answer"] = {name: found["answer"][name] for name in expected["answer"]}
    assert shape(found) == shape(expected)
    assert (found["status"], found["answer"]["version"]) == (expected["status"], 1)


def test_a_saved_result_opens_whole_and_can_be_saved_again(tmp_path):
    result, expected = iw.load(SAMPLES / "result.iw"), EXPECTED["saved"]
    result.save(tmp_path / "again.iw")
    for each in (result, iw.load(tmp_path / "again.iw")):
        assert_numbers(cases.numbers(each), expected, 1e-9, 1e-9)
        _, *lines = expected["text"].splitlines()
        page = html.unescape(each._repr_mimebundle_()["text/html"])
        assert all(line.strip() in page for line in lines)
        assert (each.verdict.method, each.verdict.label) == (1, expected["words"][0])
        assert each.verdict.probability == expected["arrays"]["probability"]
        assert expected["check"].startswith(f"{each.check().label}: ")


@pytest.mark.parametrize("name", ["survey.iws", "survey"])
def test_a_survey_opens_whole(name):
    table = iw.load_survey(SAMPLES / name).table()
    found, expected = (
        pd.read_csv(io.StringIO(text), index_col=0).sort_values("name", ignore_index=True)
        for text in (table.to_csv(), EXPECTED["survey"])
    )
    pd.testing.assert_frame_equal(found[expected.columns], expected)


def test_a_survey_goes_on_in_an_old_folder_and_keeps_its_results(tmp_path):
    folder = shutil.copytree(SAMPLES / "survey", tmp_path / "survey")
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    with (
        Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None) as dask,
        pytest.warns(UserWarning, match="version-1"),
    ):
        survey = iw.survey([*SURVEYED, "untrained"], folder=folder, client=dask, **SURVEY_OPTIONS)
    assert (survey.names, survey.failures) == ([*SURVEYED, "untrained"], {})
    assert [survey.verdict(name).method for name in survey.names] == [2, 2, 2]
    assert {path.name: path.read_bytes() for path in (folder / "version-1").iterdir()} == files
    assert iw.load_survey(folder / "version-1").result("full-rotation").matrix().shape == (3, 3)
    with pytest.raises(ValueError, match="other"):
        iw.survey(SURVEYED, folder=folder, **SURVEY_OPTIONS | {"seed": 1})


@pytest.mark.parametrize("name", cases.REPAIRS)
def test_a_pickled_repair_runs_and_can_be_analyzed(name):
    model = torch.load(SAMPLES / f"{name}.pt", weights_only=False).float()
    np.testing.assert_allclose(model(cases.images()).detach(), EXPECTED["outputs"][name], atol=1e-3)
    # Color images of another size are read only by way of the model's own preprocessing.
    gray = np.random.default_rng(0).integers(0, 256, (40, 1, 32, 32), np.uint8)
    result = iw.analyze(model, (gray.repeat(3, 1), np.arange(40) % 10), SWEEP, lambdas=2, **QUIET)
    assert result.settings["frame"] == [1, 28, 28]


@pytest.mark.filterwarnings("ignore:Trying to unpickle")
def test_a_pickled_estimator_predicts():
    estimator = joblib.load(SAMPLES / "estimator.joblib")
    assert isinstance(estimator, iw.SparseLinearClassifier)
    scores = estimator.decision_function(cases.drifting_features(0)[0][0, :8])
    np.testing.assert_allclose(scores, EXPECTED["outputs"]["estimator"], atol=1e-12)
