"""The shipped first picture, and the work that an idle explorer does ahead."""

import gzip
import json
import re
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import invwidgets as iw
from invwidgets.widgets import host
from invwidgets.widgets.explorer import first_picture, service
from scripts.first_picture import fresh
from tests.helpers import assert_same, card_of, coarse_pixels, grid_of, quietly, unpack

SWEEP = iw.rotation(-15, 15, 3)
MODELS = ["no-augmentation", "slight-rotation", "full-rotation"]
NUMBER = re.compile(r"\d+(?:\.\d+)?")


def shipped():
    return json.loads(gzip.decompress(first_picture.FILE.read_bytes()))


def assert_nearly_the_same(found, expected, where=()):
    """Another processor rounds otherwise, which can move a prediction or swap two features."""
    if isinstance(expected, dict) and "dtype" in expected:
        if where[-1] not in ("features", "classes"):
            first, second = (np.nan_to_num(unpack(each)) for each in (found, expected))
            if where[-1] == "weights":
                first, second = np.sort(first), np.sort(second)
            assert np.abs(first - second).max() <= 0.02 * np.abs(second).max(), where
    elif isinstance(expected, dict):
        assert found.keys() == expected.keys(), where
        for key in expected.keys() - {"url", "groups"}:
            assert_nearly_the_same(found[key], expected[key], (*where, key))
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for first, second in zip(found, expected, strict=True):
            assert_nearly_the_same(first, second, where)
    elif isinstance(expected, str):
        assert NUMBER.sub("", found) == NUMBER.sub("", expected), where
        for first, second in zip(NUMBER.findall(found), NUMBER.findall(expected), strict=True):
            digit = 10.0 ** -len(second.partition(".")[2])
            assert float(first) == pytest.approx(float(second), abs=4.5 * digit), where
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=0.02, abs=0.005), where
    elif where[-1] != "edges":
        assert found == expected, where


@pytest.mark.slow
def test_the_shipped_picture_is_that_of_a_fresh_run():
    """If this fails, run: python -m scripts.first_picture"""
    found, expected = json.loads(json.dumps(fresh())), shipped()
    assert found["key"] == expected["key"]
    assert_nearly_the_same(found["traits"], expected["traits"])


@pytest.mark.parametrize(
    ("options", "is_shown"),
    [
        ({}, True),
        ({"hide": ["more"]}, True),
        ({"seed": 1}, False),
        ({"divergence": "l2"}, False),
        ({"state": {"steps": 5}}, False),
        ({"state": {"max_drop": 0.05}}, False),
    ],
    ids=str,
)
def test_it_stands_in_for_the_default_request_alone(passes, options, is_shown):
    passes.hold_after = 0
    explorer = iw.explore(**options, background=True)
    assert passes.arrived.wait(60)
    assert (grid_of(explorer).cards == shipped()["traits"]["cards"]) == is_shown
    explorer.model = "untrained"
    assert grid_of(explorer).status["stale"]
    explorer.close()
    passes.go.set()


def test_other_weights_have_another_key(monkeypatch, tmp_path):
    explorer = iw.explore(background=True)
    request = explorer._requests(), explorer._view_options()
    explorer.close()
    assert first_picture.first_picture(*request)
    (tmp_path / "no-augmentation.npz").write_bytes(b"trained again")
    monkeypatch.setattr(first_picture, "_WEIGHTS", tmp_path)
    assert first_picture.first_picture(*request) is None


@pytest.fixture
def cells(monkeypatch):
    """A kernel whose user's code is running, until the test says otherwise."""
    cells = SimpleNamespace(running=True)
    monkeypatch.setattr(host, "kernel", lambda: True)
    monkeypatch.setattr(host, "cells", lambda: cells)
    monkeypatch.setattr(service, "_IDLE_SECONDS", 0.01)
    monkeypatch.setattr(service, "has_spare_memory", lambda: True)
    iw.Result  # noqa: B018 (with torch loaded, an explorer starts at once)
    return cells


def idle(explorer, cells):
    explorer.wait()
    cells.running = False
    assert explorer._idle.wait(120).state == "done"
    cells.running = True


def test_after_idle_time_other_models_and_ranges_take_no_work(explore, cells, passes):
    explorer = explore(MODELS, sweep=SWEEP, samples=100, background=True)
    explorer.wait()
    passes.take()
    time.sleep(0.4)
    assert passes.take() == 0  # The user's cell is still running.
    idle(explorer, cells)
    assert passes.take() > 0
    for changes in ({"range": (-15, 16)}, {"range": (-15, 15)}, {"model": "full-rotation"}):
        setattr(explorer, *changes.popitem())
        assert grid_of(explorer).status["state"] == "done"
    assert passes.take() == 0
    assert_same(explorer.wait(), quietly("full-rotation", None, SWEEP, samples=100))


def test_a_real_request_goes_first_and_takes_over_what_was_begun(explore, cells, passes):
    explorer = explore(MODELS, sweep=SWEEP, samples=100, background=True, cache=False)
    explorer.wait()
    whole = passes.take()
    passes.hold_after, cells.running = 2 * whole // 3, False
    assert passes.arrived.wait(60)
    explorer.model, cells.running = "slight-rotation", True
    threading.Timer(0.1, passes.go.set).start()
    result = explorer.wait()
    assert passes.take() < 1.4 * whole
    assert card_of(explorer, "headline")["model"] == "slight-rotation"
    assert_same(result, quietly("slight-rotation", None, SWEEP, samples=100))


@pytest.mark.parametrize("obstacle", ["the user's code", "memory"])
def test_nothing_is_done_ahead_with(explore_features, cells, passes, monkeypatch, obstacle):
    models = MODELS if obstacle == "memory" else {"a": coarse_pixels, "b": coarse_pixels}
    monkeypatch.setattr(service, "has_spare_memory", lambda: obstacle != "memory")
    explorer = explore_features(models, sweep=SWEEP, samples=100, background=True)
    explorer.wait()
    passes.take()
    idle(explorer, cells)
    assert passes.take() == 0
