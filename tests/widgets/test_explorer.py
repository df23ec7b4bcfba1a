"""The explorer from Python. tests/browser has it from the other side."""

import base64
import gc
import io
import json
import shutil
import signal
import threading
import weakref
from concurrent.futures import CancelledError
from pathlib import Path

import ipywidgets
import numpy as np
import pytest
import torch
import traitlets
from PIL import Image

import invwidgets as iw
from invwidgets.transforms.builtin import SWEEPS
from tests.helpers import (
    assert_same,
    card_of,
    cards_of,
    coarse_pixels,
    grid_of,
    quietly,
    seeded,
    small_net,
    unpack,
)
from tests.widgets.actions import upload


class Spy:
    """A transform that counts its images, and can hold the worker at one value."""

    def __init__(self, stop_at=None):
        self.seen, self.stop_at = {}, stop_at
        self.arrived, self.go = threading.Event(), threading.Event()

    def __call__(self, images, value):
        if len(images) > 48:  # Fewer are a probe, or thumbnails.
            self.seen[value] = self.seen.get(value, 0) + len(images)
            if value == self.stop_at:
                self.arrived.set()
                assert self.go.wait(30)
        return iw.rotation().fn(images, value)

    @property
    def sweep(self):
        return iw.Sweep(self, np.linspace(-15, 15, 7), name="turn", identity=0)


def control(explorer, description):
    widgets = [explorer]
    while (widget := widgets.pop()) and not getattr(widget, "description", "").startswith(
        description
    ):
        widgets += getattr(widget, "children", ())
    return widget


def shown(explorer, name="matrix", model=-1):
    return unpack(cards_of(explorer, name)[model]["values"])


def test_it_gives_what_analyze_gives(explore):
    explorer = explore()
    explorer.model, explorer.transform, explorer.layer = "all-three", "scaling", "block3"
    explorer.range, explorer.steps, explorer.samples, explorer.l1_ratio = (0.8, 1.1), 4, 300, 0.5
    explorer.divergence, explorer.sparsity = "l2", 9
    sweep = iw.scaling(0.8, 1.1, 4)
    expected = quietly("all-three", None, sweep, layer="block3", samples=300, l1_ratio=0.5)
    assert_same(explorer.wait(), expected)
    np.testing.assert_allclose(shown(explorer), expected.matrix("l2"), atol=1e-6)
    np.testing.assert_allclose(shown(explorer, "cka"), expected.cka(), atol=1e-6)
    np.testing.assert_allclose(shown(explorer, "transfer"), expected.transfer(9), atol=1e-6)


def test_a_control_redoes_only_what_depends_on_it(explore, passes):
    explorer = explore(cache=False)

    def extracted(**changes):
        passes.take()
        for name, value in changes.items():
            setattr(explorer, name, value)
        explorer.wait()
        return passes.take()

    explorer.wait()
    assert extracted(divergence="cosine", sparsity=3, class_name="Bag", cell=(0, 1)) == 0
    assert extracted(l1_ratio=0.5) == 0
    assert extracted(range=(-10, 20)) == 250
    assert extracted(samples=500) == 7 * 250
    assert extracted(model="all-three") == 7 * 500
    assert extracted(model="no-augmentation") == 0


def test_traits_and_controls_follow_each_other(explore):
    explorer = explore()
    changes, slider = [], ipywidgets.IntSlider()
    explorer.observe(lambda change: changes.append(change.new), "model")
    traitlets.link((explorer, "steps"), (slider, "value"))
    control(explorer, "model").value = "untrained"
    slider.value = 5
    assert (changes, explorer.steps, control(explorer, "steps").value) == (["untrained"], 5, 5)
    explorer.range, explorer.samples = (-100, 2.5), 123
    assert control(explorer, "range").value == (-100, 2.5)
    assert control(explorer, "images").value == 123
    control(explorer, "transform").value = "brightness"
    assert explorer.range == control(explorer, "range").value == (0.7, 1.3)
    explorer.transform = "rotation"
    assert explorer.wait().values.tolist() == np.linspace(-100, 2.5, 5).tolist()
    assert ("block1  (16 × 14 × 14)", "block1") in control(explorer, "layer").options
    control(explorer, "layer").value = "block1"
    assert "'block1'" in explorer.wait().layer
    explorer.model = "raw-pixels"
    assert (explorer.layer, control(explorer, "layer").label) == (None, "default")


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("model", "untraned", "Did you mean 'untrained'"),
        ("transform", "spin", "Unknown transform"),
        ("range", (5, -5), "reversed"),
        ("range", (5, 5), "empty"),
        ("range", 5, "pair"),
        ("model", None, "must be a name"),
        ("steps", None, "whole number"),
        ("measure", "cca", "Unknown measure"),
        ("steps", 1, "at least 2"),
        ("steps", 500, "at most 121"),
        ("divergence", "kl", "Unknown divergence"),
        ("layer", "blok1", "Did you mean 'block1'"),
        ("samples", 5, "Too few images"),
        ("sparsity", 20, "from -20 to 19"),
        ("class_name", "Hat", "Unknown class"),
        ("cell", (0, 7), "from -7 to 6"),
        ("fixed_scale", "x", "True or False"),
        ("depth", "no", "True or False"),
    ],
)
def test_a_bad_value_changes_nothing(explore, name, value, message):
    explorer = explore(samples=100)
    before = getattr(explorer, name)
    with pytest.raises((ValueError, TypeError), match=message):
        setattr(explorer, name, value)
    assert getattr(explorer, name) == before
    assert len(explorer.wait().values) == 7


def test_an_empty_range_on_the_slider_is_explained_in_the_widget(explore):
    explorer = explore()
    control(explorer, "range").value = (15, 15)
    assert "empty" in grid_of(explorer).status["message"]
    control(explorer, "range").value = (-15, 15)
    assert grid_of(explorer).status["message"] == ""


def test_cancel_keeps_what_is_done_and_refresh_resumes(explore, passes):
    passes.hold_after = 4 * 250
    explorer = explore(cache=False)
    assert passes.arrived.wait(60)
    with pytest.raises(TimeoutError):
        explorer.wait(timeout=0.05)
    explorer.cancel()
    passes.go.set()
    with pytest.raises(CancelledError, match="refresh"):
        explorer.wait()
    assert grid_of(explorer).status["state"] == "cancelled"
    assert np.isfinite(shown(explorer)[0, [0, 3, 6]]).all()
    assert np.isnan(shown(explorer)[0, 4])
    explorer.refresh()
    result = explorer.wait()
    assert passes.take() == 7 * 250
    assert_same(result, quietly("no-augmentation", None, iw.rotation(steps=7), samples=250))


def test_an_interrupt_cancels(explore):
    spy = Spy(stop_at=5)
    explorer = explore(sweep=spy.sweep)
    assert spy.arrived.wait(60)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        explorer.wait()
    signal.signal(signal.SIGINT, previous)
    spy.go.set()
    assert grid_of(explorer).status["state"] == "cancelled"


def test_the_latest_request_wins(explore):
    spy = Spy(stop_at=-15)
    explorer = explore(sweep=spy.sweep)
    assert spy.arrived.wait(60)
    for high in range(16, 40):
        explorer.range = (0, high)
    spy.go.set()
    assert explorer.wait().values[-1] == 39
    assert set(spy.seen) == {-15, *np.linspace(0, 39, 7)}


def test_errors_show_in_the_widget_and_come_from_wait(explore_features):
    def broken(_):
        raise ZeroDivisionError("no features today")

    explorer = explore_features({"broken": broken, "fine": coarse_pixels})
    with pytest.raises(ZeroDivisionError):
        explorer.wait()
    assert grid_of(explorer).status["message"] == "ZeroDivisionError: no features today"
    explorer.model = "fine"
    explorer.wait()
    assert grid_of(explorer).status == {"state": "done", "stale": False, "message": ""}
    explorer.divergence = lambda a, b: 1 / 0
    assert "division by zero" in grid_of(explorer).status["message"]
    with pytest.raises(ZeroDivisionError):
        explorer.wait()


def test_a_users_divergence_joins_the_slider(explore):
    def largest(a, b):
        return np.abs(a - b).max()

    explorer = explore(divergence=largest)
    expected = explorer.wait().matrix(largest)
    np.testing.assert_allclose(shown(explorer), expected, atol=1e-7)
    assert control(explorer, "divergence").value == "largest"
    assert card_of(explorer, "matrix")["scale"]["high"] == expected.max()


def test_the_worker_has_the_model_and_images_as_they_were_at_the_request(explore, fashion):
    spy, model, images = Spy(stop_at=-15), small_net(), fashion[0].copy()
    explorer = explore(model, (images, fashion[1]), sweep=spy.sweep)
    assert spy.arrived.wait(60)
    model[4].weight.data[:12] = 0
    images[:] = 0
    spy.go.set()
    assert_same(explorer.wait(), quietly(small_net(), fashion, spy.sweep, samples=250))
    explorer.steps = 3
    explorer.steps = 7
    assert_same(explorer.wait(), quietly(model, fashion, spy.sweep, samples=250))
    assert model.training


def test_a_model_that_cannot_be_copied_runs_at_once_and_is_restored(explore):
    model, threads = small_net(), set()
    model.lock = threading.Lock()
    model.register_forward_hook(lambda *_: threads.add(threading.current_thread()))
    explorer = explore(model)
    assert grid_of(explorer).status["state"] == "done"
    assert threads == {threading.current_thread()}
    assert model.training


def test_a_pinned_model_follows_the_sweep_on_the_same_scale(explore):
    explorer = explore()
    control(explorer, "Pin").click()
    explorer.model, explorer.range, explorer.fixed_scale = "full-rotation", (-20, 20), False
    result = explorer.wait()
    pinned = quietly("no-augmentation", None, iw.rotation(-20, 20, 7), samples=250)
    np.testing.assert_allclose(shown(explorer, model=0), pinned.matrix(), atol=1e-6)
    np.testing.assert_allclose(shown(explorer, model=1), result.matrix(), atol=1e-6)
    highest = max(pinned.matrix().max(), result.matrix().max())
    for card in cards_of(explorer, "matrix"):
        assert card["scale"]["high"] == pytest.approx(highest)
    control(explorer, "Unpin").click()
    assert [card["model"] for card in cards_of(explorer, "matrix")] == ["full-rotation"]


def test_examples_come_flipped_first(explore):
    explorer = explore()
    explorer.cell, explorer.class_name = (3, 5), "Coat"
    explorer.wait()
    card = card_of(explorer, "images")
    flips = int(card["summary"][0])
    flipped = [len({each["caption"] for each in g["pictures"]}) == 2 for g in card["groups"]]
    assert 0 < flips < 9
    assert flipped == [True] * flips + [False] * (9 - flips)
    assert [group["title"] for group in card["groups"]] == ["⇄ Coat"] * flips + ["Coat"] * (
        9 - flips
    )


def test_the_largest_message_is_under_a_megabyte(explore_features):
    images = np.random.default_rng(0).integers(0, 256, (40, 3, 56, 56), dtype=np.uint8)
    net = seeded(lambda: torch.nn.Sequential(torch.nn.AvgPool2d(8), torch.nn.Flatten()))
    sweep = iw.brightness(0.9, 1, 121)
    explorer = explore_features(
        {"a": net, "b": net}, (images, np.arange(40) % 4), sweep=sweep, samples=40
    )
    explorer.pinned = "b"
    explorer.wait()
    assert cards_of(explorer, "layers")[0]["weights"]["shape"] == [3, 20, 95]
    assert len(json.dumps(grid_of(explorer).cards, allow_nan=False)) < 1e6


def test_every_built_in_transform_is_on_offer_with_borders_and_interpolation(explore, fashion):
    explorer = explore("all-three", fashion, sweep=iw.shear(-10, 10, 3, axis="y", border="reflect"))
    assert control(explorer, "border").value == "reflect"
    control(explorer, "border").value, explorer.interpolation = "crop", "smooth"
    sweep = iw.shear(-10, 10, 3, axis="y", border="crop", interpolation="smooth")
    assert_same(explorer.wait(), quietly("all-three", fashion, sweep, samples=250))
    for explorer.transform in SWEEPS:
        assert explorer.wait().settings["transform"] == explorer.transform
    assert control(explorer, "border").disabled


def test_the_preview_is_what_enters_the_model(explore, folder):
    model, entered = small_net(), []
    model[0].register_forward_pre_hook(lambda _, inputs: entered.append(inputs[0][0, 0].clone()))
    explorer = explore(model, folder, samples=None, sweep=iw.rotation(-30, 20, 6))
    explorer.wait()
    assert [shot["caption"] for shot in grid_of(explorer).preview] == ["−30°", "0°", "20°"]
    for shot in grid_of(explorer).preview:
        picture = Image.open(io.BytesIO(base64.b64decode(shot["url"].partition(",")[2])))
        assert min(np.abs(255 * each.numpy() - picture).max() for each in entered) < 0.51


def test_stand_in_classes_can_be_chosen(explore_features, fashion):
    explorer = explore_features(coarse_pixels, fashion[0])
    explorer.wait()
    control(explorer, "class").value = "cluster 2"
    assert card_of(explorer, "layers")["subtitle"] == "The weights of cluster 2"


def test_a_long_list_of_models_gets_a_menu(explore):
    assert control(explore(), "find a model").layout.display == "none"
    explorer = explore({f"model {number}": coarse_pixels for number in range(12)})
    menu = control(explorer, "find a model")
    menu.value = "model 7"
    assert (menu.layout.display, explorer.model) == (None, "model 7")


def test_close_frees_everything():
    before = set(ipywidgets.widgets.widget._instances)
    model = small_net()
    explorer = iw.explore(model, samples=100, sweep=iw.rotation(steps=3))
    explorer.view("cka")
    explorer.wait()
    workers = [thread for thread in threading.enumerate() if thread.name == "invwidgets"]
    reference = weakref.ref(model)
    del model
    explorer.close()
    for thread in workers:
        thread.join(30)
        assert not thread.is_alive()
    gc.collect()
    assert reference() is None
    assert set(ipywidgets.widgets.widget._instances) <= before
    with pytest.raises(ValueError, match="closed"):
        explorer.wait()


def test_an_upload_gets_the_explorers_options(explore, folder, tmp_path):
    archive = Path(shutil.make_archive(tmp_path / "more", "zip", folder))
    names = sorted(each.name for each in folder.iterdir())
    options = {"size": 20, "head_classes": names[::-1], "value_range": (0, 510)}
    explorer = explore(small_net_of_any_size(), folder, samples=100, **options)
    given = explorer.wait()
    upload(explorer, "more.zip", archive.read_bytes())
    explorer.samples = 100
    uploaded = explorer.wait()
    assert (explorer.data, uploaded.settings["frame"]) == ("more.zip", [1, 20, 20])
    assert_same(uploaded, given)
    np.testing.assert_array_equal(uploaded.behavior.accuracy, given.behavior.accuracy)


def small_net_of_any_size():
    layers = torch.nn.AdaptiveAvgPool2d(5), torch.nn.Flatten()
    return seeded(lambda: torch.nn.Sequential(*layers, torch.nn.Linear(25, 10)))


def test_a_bad_upload_is_reported_while_an_error_shows(explore):
    explorer = explore(lambda images: 1 / 0)
    with pytest.raises(Exception, match="division by zero"):
        explorer.wait()
    upload(explorer, "cut.zip", b"PK")
    first, *rest = grid_of(explorer).status["message"].splitlines()
    assert "cut.zip is not a ZIP file" in first and "division by zero" in " ".join(rest)
