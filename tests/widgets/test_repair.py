"""The repair widget, and the close-up of a feature."""

import threading

import numpy as np
import pytest
import torch
from torch import nn

import invwidgets as iw
from invwidgets.models.builtin import load_builtin
from tests.helpers import assert_same, quietly, unpack
from tests.repairs.test_repair import IMAGES, SWEEP, repaired


def test_the_widget_follows_python_and_undoes():
    model = load_builtin("no-augmentation")
    result = quietly(model, None, SWEEP)
    widget = iw.explore_repair(result, model)
    original = widget.wait()
    widget.recommend()
    assert widget.wait().summary == repaired(result, model).summary
    widget.choose("switch_off")
    widget.switch_off(3)
    assert widget.wait().summary == repaired(result, model, off=3).summary
    widget._feature_grid._handle_custom_msg({"card": "ranking", "row": 0, "column": 0}, [])
    assert len(widget.wait().off) == 2
    for _ in range(5):
        widget.undo()
    assert widget.wait().summary == original.summary
    widget.choose("combine", row=-1)
    explorer = widget.add_to_explorer()
    assert (explorer.pinned, explorer.model) == ("SmallCNN", "SmallCNN (repaired)")
    assert explorer.wait().behavior.accuracy.min() > result.behavior.accuracy.min() + 0.08
    widget.close()
    assert explorer.comm is None


def test_fine_tuning_can_be_cancelled(explore):
    reached, go_on = threading.Event(), threading.Event()
    armed = []

    def turn(images, value):
        if armed:
            reached.set()
            go_on.wait(30)
        return SWEEP.fn(images, value)

    explorer = explore("no-augmentation", sweep=iw.Sweep(turn, SWEEP.values, identity=0))
    widget = explorer.repair()
    widget.wait()
    armed.append(True)
    widget.fine_tune()
    assert reached.wait(30)
    widget.cancel()
    go_on.set()
    assert widget.wait().action == "none"
    widget.fine_tune(epochs=1)
    assert widget.wait().action == "fine_tune"
    assert widget.add_to_explorer() is explorer
    assert "without the added model" in explorer.code
    widget.close()


def test_the_explorer_that_it_opens_has_all_of_the_results_options(fashion):
    options = {"gain": "remove", "measure": "procrustes", "lambdas": [0.1, 0.01], "seed": 2}
    options |= {"l1_ratio": 0.5, "scale": "feature", "holdout": 0.3, "pool": "mean"}
    result = quietly("no-augmentation", fashion, SWEEP, **options)
    widget = iw.explore_repair(result, "no-augmentation", fashion)
    explorer = widget.add_to_explorer()
    explorer.model = explorer.pinned
    again = explorer.wait()
    widget.close()
    assert {name: again.settings[name] for name in options} == options
    assert_same(again, result)


def test_where_a_feature_looks(explore):
    def patches(images):
        return nn.functional.adaptive_avg_pool2d(images, 4).flatten(1)

    explorer = explore(patches)
    explorer.feature = 6  # The second row's third patch.
    explorer.wait()
    inspector = explorer._inspector
    cards = {card["name"]: card for card in inspector.grid.cards}
    images = torch.from_numpy(IMAGES[explorer.wait().indices, None]) / 255
    means = [
        patches(iw.rotation().fn(images, v))[:, 6].mean() for v in explorer.wait().values.tolist()
    ]
    np.testing.assert_allclose(unpack(cards["activation"]["curves"][0])[:, 0], means, rtol=1e-4)
    assert float(cards["exciting"]["columns"][0]) == pytest.approx(
        patches(images)[:, 6].max().item(), abs=1e-3
    )
    weights = explorer.wait().weights[:, -1, :, 6]
    assert np.abs(weights - unpack(cards["weight"]["curves"][0])).max(0).min() < 1e-6
    index = int(explorer.wait().indices[patches(images)[:, 6].argmax()])
    heat = inspector.report.occlusion_map(index, 6, 14, lambda: None)
    row, column = divmod(int(heat.argmax()), 28)
    assert 7 <= row < 14 <= column < 21
    with pytest.raises(ValueError, match="from 0 to 15"):
        explorer.feature = 16
