"""The explorer's depth profile, and the widget for model against model."""

import gc
import threading
import weakref
from concurrent.futures import CancelledError

import ipywidgets
import numpy as np
import pytest

import invwidgets as iw
from tests.helpers import (
    card_of,
    coarse_pixels,
    grid_of,
    grids_of,
    small_net,
    unpack,
)
from tests.layerwise.test_comparisons import SWEEP, compared, profile


def test_the_explorers_profile_follows_it_and_opens_layers(explore, fashion):
    explorer = explore(None, fashion, sweep=SWEEP, depth=True)
    explorer.model, explorer.measure = "all-three", "procrustes"
    alone = explorer.view("depth")
    explorer.wait()
    expected = profile("all-three", fashion, samples=250, measure="procrustes").matrix
    for widget in (explorer, alone):
        np.testing.assert_allclose(unpack(card_of(widget, "depth")["values"]), expected, atol=1e-6)
    alone._handle_custom_msg({"card": "depth", "row": 1, "column": 0}, [])
    assert (explorer.layer, explorer.cell) == ("block2", (1, 0))
    assert explorer.wait().similarity()[1, 0] == pytest.approx(expected[1, 0], abs=1e-5)
    assert card_of(alone, "depth")["cell"] == [1, 0]
    explorer.depth = False
    assert grids_of(explorer)[1].layout.display == "none"


def test_the_pair_widget(fashion):
    pair = iw.explore_pair(data=fashion, sweep=SWEEP, samples=100)
    pair.second, pair.value, pair.measure = "untrained", 20, "procrustes"
    expected = compared("no-augmentation", "untrained", fashion, samples=100, measure="procrustes")
    np.testing.assert_array_equal(pair.wait().matrix, expected.matrix)
    np.testing.assert_allclose(
        unpack(card_of(pair, "pair")["values"]), expected.matrix[2], atol=1e-6
    )
    with pytest.raises(ValueError, match="no value 7"):
        pair.value = 7
    pair.transform = "contrast"
    assert (pair.value, pair.wait().values[0]) == (1, 0.5)
    pair.close()


def test_the_pair_cancels_resumes_shows_errors_and_closes(fashion):
    before, go, faults = set(ipywidgets.widgets.widget._instances), threading.Event(), [1]

    def gated(images):
        assert go.wait(30)
        return coarse_pixels(images) / (1 / 0 if faults else 1)

    model = small_net()
    pair, reference = iw.explore_pair(model, gated, fashion, SWEEP), weakref.ref(model)
    pair.cancel()
    with pytest.raises(CancelledError):
        pair.wait()
    go.set()
    pair.refresh()
    with pytest.raises(ZeroDivisionError):
        pair.wait()
    assert "ZeroDivisionError" in grid_of(pair).status["message"]
    faults.clear()
    pair.refresh()
    assert np.isfinite(pair.wait().matrix).all()
    del model
    pair.close()
    gc.collect()
    assert reference() is None
    assert set(ipywidgets.widgets.widget._instances) <= before
