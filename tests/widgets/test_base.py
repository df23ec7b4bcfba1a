"""What all widgets share: typed traits, closing, and the static picture."""

import gc
import weakref
from types import SimpleNamespace

import ipywidgets
import matplotlib
import numpy as np
import pytest
import traitlets

import invwidgets as iw
from invwidgets import lessons
from invwidgets.widgets.traits import Trait
from tests.helpers import drifting, grid_of, of_features, quietly, small_net

SWEEP = iw.rotation(-10, 10, 3)
WIDGETS = {
    "explorer": lambda: iw.explore("raw-pixels", sweep=SWEEP, samples=100, lambdas=3),
    "viewer": lambda: iw.explore(of_features(*drifting(), lambdas=3)),
    "pair": lambda: iw.explore_pair(sweep=SWEEP, samples=50),
    "playground": iw.playground,
    "gallery": iw.gallery,
    "rating study": iw.rating_study,
    "rotation demo": lambda: lessons.Turntable(
        quietly("untrained", None, iw.rotation(), samples=60, lambdas=2), 0
    ),
}


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # A rating study writes its file there.


def traits_of(widget):
    """The widget's public traits, without those that every ipywidget has."""
    own = set(widget.trait_names()) - set(ipywidgets.VBox.class_trait_names())
    return {name: getattr(widget, name) for name in own if not name.startswith("_")}


@pytest.mark.parametrize("kind", WIDGETS)
def test_every_trait_refuses_a_wrong_type_and_any_value_once_closed(kind):
    widget = WIDGETS[kind]()
    before = traits_of(widget)
    assert before
    for name in before:
        assert isinstance(widget.traits()[name], Trait), name
        with pytest.raises((TypeError, ValueError)) as refusal:
            setattr(widget, name, object())
        assert isinstance(refusal.value, traitlets.TraitError)
        assert traits_of(widget) == before
    widget.close()
    widget.close()
    for name, value in before.items():
        with pytest.raises(ValueError, match="This widget is closed"):
            setattr(widget, name, value)


def test_traits_take_numpys_values(explore):
    explorer = explore("raw-pixels", sweep=SWEEP, samples=100, lambdas=3)
    explorer.steps, explorer.fixed_scale = np.int64(2), np.False_
    explorer.range, explorer.cell = np.array([-5, 5]), np.array([0, 1])
    found = explorer.steps, explorer.fixed_scale, explorer.range, explorer.cell
    assert repr(found) == "(2, False, (-5.0, 5.0), (0, 1))"


def test_a_closed_repair_widget_frees_its_model_and_says_that_it_is_closed(fashion):
    model = small_net()
    widget = iw.explore_repair(quietly(model, fashion, SWEEP), model, fashion)
    widget.open_feature(0)
    widget.wait()
    copied = weakref.ref(widget._search.data.inputs.study.model.call)
    original = weakref.ref(model)
    del model
    widget.close()
    widget._worker._executor.shutdown()
    gc.collect()
    assert (original(), copied()) == (None, None)
    for method in (widget.wait, widget.recommend, widget.undo, widget.add_to_explorer):
        with pytest.raises(ValueError, match="This widget is closed"):
            method()


def test_the_saved_output_is_never_older_than_the_screen(explore, passes):
    explorer, outputs = explore(sweep=SWEEP, samples=100, lambdas=3), []
    fallback = explorer._fallback
    fallback._delay, fallback.displayed = 0, True
    fallback._handle = SimpleNamespace(update=lambda bundle, **_: outputs.append(bundle))

    def saved():
        explorer.wait()
        fallback.task.wait(60)
        return outputs[-1]

    first = saved()
    explorer.fixed_scale = "fine"
    assert saved()["image/png"] != first["image/png"]
    passes.hold_after = passes.images
    explorer.pinned = "full-rotation"
    assert "image/png" not in outputs[-1]
    passes.go.set()
    assert [line.split()[0] for line in saved()["text/plain"].splitlines()] == [
        "full-rotation",
        "no-augmentation",
    ]
    titles = [axes.get_title() for axes in fallback._wanted.draw().axes]
    assert {"CKA: full-rotation", "CKA: no-augmentation"} < set(titles)


@pytest.mark.slow
def test_a_picture_that_cannot_be_drawn_says_so_and_stops_nothing(explore, monkeypatch):
    explorer, outputs = explore("raw-pixels", sweep=SWEEP, samples=100, lambdas=3), []
    fallback = explorer._fallback
    fallback._delay, fallback.displayed = 0, True
    fallback._handle = SimpleNamespace(update=lambda bundle, **_: outputs.append(bundle))
    with monkeypatch.context() as patch, matplotlib.rc_context({"text.usetex": True}):
        patch.setenv("PATH", "")  # So that there is no LaTeX.
        explorer.steps = 2
        explorer.wait()
        fallback.task.wait(60)
    assert "could not be drawn" in outputs[-1]["text/plain"]
    explorer.steps = 4
    assert len(explorer.wait(60).values) == 4
    fallback.task.wait(60)
    assert (grid_of(explorer).status["state"], "image/png" in outputs[-1]) == ("done", True)
