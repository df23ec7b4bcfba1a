"""The repair widget, and the close-up of a feature."""

import io
import threading

import numpy as np
import pytest
import torch
from torch import nn

import invwidgets as iw
from invwidgets.models.builtin import load_builtin
from tests.helpers import assert_same, card_of, cards_of, coarse_pixels, grid_of, quietly, unpack
from tests.repairs.test_repair import IMAGES, SWEEP, repaired


def test_the_widget_follows_python_and_undoes():
    model = load_builtin("no-augmentation")
    result = quietly(model, None, SWEEP)
    widget = iw.explore_repair(result, model, suite=[])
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
    assert "the added model" in explorer.code
    widget.close()


def test_the_explorer_that_it_opens_has_all_of_the_results_options(fashion):
    options = {"gain": "remove", "measure": "procrustes", "lambdas": [0.1, 0.01], "seed": 2}
    options |= {"l1_ratio": 0.5, "scale": "feature", "holdout": 0.3, "pool": "mean"}
    result = quietly("no-augmentation", fashion, SWEEP, **options)
    widget = iw.explore_repair(result, "no-augmentation", fashion)
    explorer, unseen = widget.add_to_explorer(), np.sort(widget.wait().indices)
    explorer.model = explorer.pinned
    again = explorer.wait()
    widget.close()
    assert {name: again.settings[name] for name in options} == options
    data = fashion[0][unseen], fashion[1][unseen]
    assert_same(again, quietly("no-augmentation", data, SWEEP, **options))


def test_where_a_feature_looks(explore_features):
    def patches(images):
        return nn.functional.adaptive_avg_pool2d(images, 4).flatten(1)

    explorer = explore_features(patches)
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


@pytest.fixture
def opened(explore):
    """Opens an explorer and its repair widget, and closes that after the test."""
    widgets = []

    def open_both(model="no-augmentation", **options):
        explorer = explore(model, sweep=iw.rotation(-15, 15, 3), samples=400, lambdas=4, **options)
        widgets.append(explorer.repair())
        widgets[-1].wait()
        return explorer, widgets[-1]

    yield open_both
    for widget in widgets:
        widget.close()


def test_both_models_are_compared_once_on_images_that_the_repair_has_not_seen(opened):
    explorer, widget = opened()
    widget.choose("refit")
    repair, button = widget.wait(), widget._controls._buttons["add_to_explorer"]
    for _ in range(2):
        widget.add_to_explorer()
    assert list(explorer._workspace.models) == ["no-augmentation", "no-augmentation (repaired)"]
    assert button.description.startswith("Added")
    result = explorer.wait()
    np.testing.assert_allclose(result.behavior.accuracy, repair.after.accuracy, atol=0.005)
    before, after = (unpack(card["curves"][0])[:, 0] for card in cards_of(explorer, "behavior"))
    np.testing.assert_allclose(before, repair.before.accuracy, atol=0.005)
    assert "flatters" not in str(result) and after.min() > before.min()
    assert "are the same" in card_of(explorer, "headline")["paragraphs"][0]
    explorer.data = next(iter(explorer._workspace.datasets))
    explorer.wait()
    assert "flatters it" in card_of(explorer, "headline")["lines"][0]["text"]
    widget.undo()
    assert button.description == "Add to explorer"


def test_at_an_inner_layer_both_are_compared_there(opened):
    explorer, widget = opened(layer="block3")
    with pytest.raises(ValueError, match="does not read them directly"):
        widget.switch_off(1)
    assert widget.wait().action == "none"
    widget.choose("refit")
    widget.add_to_explorer().wait()
    first, second = (unpack(card["values"]) for card in cards_of(explorer, "cka"))
    np.testing.assert_allclose(first, second, atol=1e-5)
    assert (explorer.pinned_layer, explorer.layer) == ("block3", "body.block3")


def test_undo_returns_to_an_earlier_fine_tuning_and_the_boxes_show_the_model(opened):
    _, widget = opened()
    widget.switch_off(2)
    widget.wait()
    assert card_of(widget, "ranking")["checked"].count(False) == 2
    tuned = []
    for epochs in (1, 2):
        widget.fine_tune(epochs)
        tuned.append(widget.wait().model.head.weight)
        assert all(card_of(widget, "ranking")["checked"]) and not card_of(widget, "path")["off"]
    widget.undo()
    assert torch.equal(widget.wait().model.head.weight, tuned[0])
    assert not torch.equal(*tuned)


def test_a_fine_tuning_that_is_refused_or_fails_leaves_the_last_good_repair(opened):
    _, plain = opened(coarse_pixels, pool="mean")
    plain.choose("refit")
    with pytest.raises(ValueError, match="needs a torch module"):
        plain.fine_tune()
    assert plain.wait().action == "refit"
    _, widget = opened()
    widget.fine_tune(3, 1e30)
    with pytest.warns(UserWarning, match="diverged"):
        assert widget.wait().action == "none"


def test_one_drag_is_one_step_and_advice_names_a_control_on_show(opened):
    _, widget = opened()
    for count in (1, 2, 3, 4, 6):
        widget._inputs.widgets["costliest"].value = count
    assert len(widget.wait().off) == 6
    widget.undo()
    assert widget.wait().action == "none"
    widget.choose("select")
    widget._inputs.widgets["budget"].value = 0.0
    widget.wait()
    assert grid_of(widget).status["message"].endswith("Choose a larger accuracy budget.")


def test_the_ranking_and_the_close_up_name_one_head(opened):
    _, widget = opened()
    title, _, serves = card_of(widget, "ranking")["rows"][0]
    widget.open_feature(feature := int(title.split()[1]))
    widget.wait()
    for name in ("ranking", "weight", "serves"):
        assert "the model's own head" in card_of(widget, name)["subtitle"]
    name, weight, _ = card_of(widget, "serves")["rows"][0]
    own = load_builtin("no-augmentation").head.weight[:, feature].max().item()
    assert (name, float(weight)) == (serves, pytest.approx(own, abs=1e-3))
    assert f"For {serves}," in card_of(widget, "weight")["subtitle"]


def test_the_download_is_the_repair_on_show(opened):
    _, widget = opened()
    widget.choose("refit")
    loaded = torch.export.load(io.BytesIO(widget._file_content())).module()
    images = torch.from_numpy(IMAGES[:3, None]) / 255
    torch.testing.assert_close(loaded(images), widget.wait().model(images))
    assert "(n, 1, 28, 28)" in widget._saved.value
