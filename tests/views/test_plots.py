import subprocess
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure

import invwidgets as iw
from invwidgets.views.sparse_layers import layer_picture
from tests.helpers import drifting, of_features


@pytest.fixture(scope="module")
def wide():
    return of_features(*drifting(steps=3, d=2048))


def test_the_figure_shows_the_results_numbers():
    result = of_features(*drifting())
    figure = result.plot("cosine")
    assert isinstance(figure, Figure)
    panels = {axes.get_title(): axes for axes in figure.axes}
    for title, expected in {
        "Invariance matrix": result.matrix("cosine"),
        "CKA": result.cka(),
        "Transfer": result.transfer(),
    }.items():
        np.testing.assert_array_equal(panels[title].images[0].get_array(), expected)
        assert panels[title].images[0].origin == "lower"
    curve = panels["Behavior (95 % intervals)"].lines[0]
    np.testing.assert_array_equal(curve.get_ydata(), result.behavior.accuracy)
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_an_undefined_result_can_be_shown():
    result = of_features(np.ones((2, 40, 3)), np.arange(40) % 2, [0, 1], lambdas=1, holdout=0)
    assert result.plot()._repr_png_().startswith(b"\x89PNG")
    assert "Undefined" in result._repr_mimebundle_()["text/html"]


def test_names_stay_text(fashion):
    sweep = iw.Sweep(iw.rotation().fn, [0, 5], name=r"<b>$\nope$", unit="<i>$")
    result = iw.analyze("untrained", fashion, sweep, progress=False)
    html = result._repr_mimebundle_()["text/html"]
    assert "&lt;b&gt;" in html
    assert "<b>" not in html
    assert "<i>" not in html
    assert result.plot()._repr_png_()


@pytest.mark.parametrize("label", [None, 1])
def test_few_columns_pool_features_without_losing_a_strong_weight(wide, label):
    picture = layer_picture(wide._findings, (1, 2), label, columns=20)
    whole = layer_picture(wide._findings, (1, 2), label)
    assert (picture.weights.shape[2], picture.used) == (20, 48)
    np.testing.assert_array_equal(np.abs(picture.weights).max(2), np.abs(whole.weights).max(2))
    moved = ((wide.weights[:, -1] - wide.weights[1, -1]) ** 2).sum(0)[:, whole.features[0, 0]]
    owners = moved.argmax(0) if label is None else label
    assert (whole.classes == owners)[whole.weights != 0].all()
    rows = np.arange(20)[:, None]
    named = wide.weights[2][rows, picture.classes[2], picture.features[2]]
    np.testing.assert_array_equal(named, picture.weights[2])


def test_columns_are_ordered_by_entry_and_zoom_separates_them():
    narrow = of_features(*drifting(steps=3, d=150))
    picture = layer_picture(narrow._findings, (1, 2), window=(0, 0.2), columns=40)
    assert (np.diff(picture.edges) == 1).all()
    entry = (picture.weights[0] != 0).argmax(0)
    assert (np.diff(entry) >= 0).all()
    assert entry[-1] > entry[0]


@pytest.mark.slow
def test_imports_are_lazy_and_pyplot_stays_out():
    script = """
import sys
import invwidgets as iw
iw.rotation(), iw.builtin_models()
iw.analyze, iw.explore
assert not {"torch", "numba"} & set(sys.modules)
iw.analyze("untrained", samples=50, progress=False).plot()._repr_png_()
assert "sklearn" not in sys.modules
assert all(getattr(iw, name).__doc__ for name in iw.__all__)
assert "matplotlib.pyplot" not in sys.modules
iw.explore()  # Python must be able to exit while this works.
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
