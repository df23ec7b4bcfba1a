import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import invwidgets as iw
from invwidgets.notes import kind_of
from invwidgets.result import findings_of
from invwidgets.runtime import container
from tests.helpers import (
    assert_same,
    card_of,
    coarse_pixels,
    drifting,
    grid_of,
    of_features,
    quietly,
)


@pytest.fixture(scope="module")
def result(folder):
    return quietly("no-augmentation", folder, seed=3)


@pytest.fixture
def saved(result, tmp_path):
    result.save(tmp_path / "result")
    return tmp_path / "result"


def rewritten(path, **changes):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["invwidgets.json"] = json.dumps(json.loads(members["invwidgets.json"]) | changes)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("kind", ["model", "unlabelled", "features", "nothing held out"])
def test_a_result_comes_back_whole(result, fashion, tmp_path, kind):
    original = {
        "model": lambda: result,
        "unlabelled": lambda: quietly(coarse_pixels, fashion[0], iw.jpeg(10, 50, 3)),
        "features": lambda: of_features(*drifting()),
        "nothing held out": lambda: quietly(coarse_pixels, fashion, holdout=0),
    }[kind]()
    original.save(tmp_path / "a")
    loaded = iw.load(tmp_path / "a")
    assert_same(loaded, original, 0)
    np.testing.assert_array_equal(loaded.weights, original.weights)
    assert (repr(loaded), repr(loaded.check())) == (repr(original), repr(original.check()))
    assert loaded.settings == original.settings
    for name in ("behavior", "classes", "images", "matrix"):
        pd.testing.assert_frame_equal(loaded.table(name), original.table(name))
    viewers = [iw.explore(each) for each in (loaded, original)]
    assert viewers[0].wait() is loaded
    assert grid_of(viewers[0]).cards == grid_of(viewers[1]).cards
    loaded.to_html(tmp_path / "a.html")


def test_the_file_records_settings_seed_and_versions_and_holds_no_pickle(saved):
    settings = iw.load(saved).settings
    assert (settings["seed"], settings["l1_ratio"], settings["samples"]) == (3, 0.1, 120)
    assert settings["versions"]["numpy"] == np.__version__
    with zipfile.ZipFile(saved) as archive:
        assert {name.partition("/")[0] for name in archive.namelist()} == {
            "invwidgets.json",
            "arrays",
        }


def test_the_sample_of_format_1_opens():
    result = iw.load(Path(__file__).parents[1] / "samples" / "result-v1.iw")
    assert result.values.tolist() == [-20, 0, 20]
    assert result.weights.shape == (3, 4, 3, 128)
    np.testing.assert_allclose(result.matrix()[0], [0.0, 0.3140406, 0.3696251], atol=1e-6)
    np.testing.assert_allclose(result.behavior.accuracy * 30, [18, 30, 17])
    assert card_of(iw.explore(result), "images")["groups"][0]["pictures"][0]["url"]


def test_a_failed_write_keeps_the_old_file(saved, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        of_features(*drifting()).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_cut_or_altered_file_is_refused(saved):
    whole = saved.read_bytes()
    altered = bytearray(whole)
    altered[len(whole) // 2 : len(whole) // 2 + 200] = bytes(200)
    for content in (whole[:10], whole[: len(whole) // 2], whole[:-5], altered):
        saved.write_bytes(content)
        with pytest.raises(ValueError, match="truncated or damaged"):
            iw.load(saved)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 4}, "format version 4.*Upgrade invwidgets"),
        ({"format": "other"}, "not an invwidgets result"),
        ({"classes": ["one"]}, "damaged"),
        ({"width": 3}, "damaged"),
        ({"values": {"$array": "arrays/0", "dtype": "|O", "shape": [3]}}, "damaged"),
    ],
)
def test_a_file_that_says_something_else_is_refused(saved, changes, message):
    with pytest.raises(ValueError, match=message):
        iw.load(rewritten(saved, **changes))


def test_foreign_files_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.ones(3))
    (tmp_path / "b").write_text("{}")
    (tmp_path / "c").touch()
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="not an invwidgets result"):
            iw.load(path)


def test_what_is_too_large_to_load_is_not_saved_either(result, saved, monkeypatch):
    monkeypatch.setattr(container, "MAX_BYTES", 1000)
    for action in (iw.load, result.save):
        with pytest.raises(ValueError, match="too large"):
            action(saved)


def test_the_kinds_of_sentences_are_stored_so_that_their_words_may_change(result, saved):
    with zipfile.ZipFile(saved) as archive:
        stored = json.loads(archive.read("invwidgets.json"))
    verdict = stored["verdict"] | {"reasons": ["Reworded."] * len(result.verdict.reasons)}
    predictions = stored["predictions"] | {"source": "reworded"}
    loaded = iw.load(rewritten(saved, verdict=verdict, predictions=predictions))
    assert not result.verdict.validated and not loaded.verdict.validated
    assert findings_of(loaded).predictions.head == "own"
    assert list(map(kind_of, loaded.verdict.reasons)) == list(map(kind_of, result.verdict.reasons))


@pytest.mark.parametrize(
    ("name", "head", "kinds"),
    [
        ("result-v1.iw", "own", {"plain", "unclear", "changed"}),
        ("release-0.1.0/result.iw", "sparse", {"plain", "unvalidated", "steady"}),
    ],
)
def test_a_file_without_kinds_gets_them_from_its_words(name, head, kinds):
    old = iw.load(Path(__file__).parents[1] / "samples" / name)
    assert findings_of(old).predictions.head == head
    assert set(map(kind_of, old.verdict.reasons)) == kinds
