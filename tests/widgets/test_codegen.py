"""What the explorer offers a teacher: its own code, and hidden controls."""

import pytest

import invwidgets as iw
from invwidgets.widgets.explorer import codegen
from invwidgets.widgets.explorer.state import TRAITS
from tests.helpers import assert_same, coarse_pixels


def state_of(explorer):
    return {name: getattr(explorer, name) for name in TRAITS}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"model": "full-rotation", "layer": "block3", "pinned": "untrained", "feature": 3},
        {"layer": "block2", "pinned": "no-augmentation", "model": "full-rotation"},
        {"layer": "block2", "pinned": "no-augmentation", "pinned_layer": None},
        {"pinned": "full-rotation", "pinned_layer": "block1", "fixed_scale": "fine"},
        {"transform": "scaling", "steps": 5, "cell": (1, 4), "border": "reflect"},
        {
            "range": (-4, 9.5),
            "divergence": "l2",
            "sparsity": 2,
            "class_name": "Bag",
            "samples": 200,
        },
    ],
    ids=str,
)
def test_the_code_recreates_the_state(explore, changes):
    first = explore(sweep=iw.rotation(-8, 8, 3, fill=0.5), seed=2)
    for name, value in changes.items():
        setattr(first, name, value)
    second = eval(first.code)
    assert state_of(second) == state_of(first)
    assert_same(second.wait(), first.wait())
    assert second.code == first.code
    second.close()


def test_the_code_uses_the_notebooks_names(explore, fashion, monkeypatch):
    names = {"net": coarse_pixels, "x": fashion[0], "y": fashion[1], "_": coarse_pixels, "iw": iw}
    monkeypatch.setattr(codegen, "get_ipython", lambda: type("Shell", (), {"user_ns": names}))
    explorer = explore({"it's": coarse_pixels}, (fashion[0], fashion[1]), hide=["more"])
    assert explorer.code == (
        'iw.explore(model={"it\'s": net}, data=(x, y), sweep=iw.rotation(-15, 15, 7), '
        "hide=['more'], samples=250)"
    )


def test_the_code_never_names_a_variable_that_is_not_there(explore, fashion, monkeypatch):
    names = {"net": coarse_pixels}
    monkeypatch.setattr(codegen, "get_ipython", lambda: type("Shell", (), {"user_ns": names}))
    explorer = explore(coarse_pixels, (fashion[0], fashion[1]), sweep=None)
    assert explorer.code == (
        "import invwidgets as iw; iw.explore(model=net, data=..., samples=250)"
        "  # put your data in place of ..."
    )
    names.update(net="another", widgets=iw)
    explorer._window = (0, 0.5)
    assert explorer.code == (
        "widgets.explore(model=..., data=..., samples=250)  # without the zoom of the sparse "
        "layers; put your model and data in place of ..."
    )


def test_hidden_controls_stay_traits(explore):
    explorer = explore(hide=["divergence", "pinned"])
    shown = {
        name: w.layout.display != "none" for name, w in explorer._controls.inputs.widgets.items()
    }
    assert [name for name in shown if not shown[name]] == [
        "divergence",
        "data",
    ]  # One needs no menu.
    assert explorer._controls._pin.layout.display == "none"
    explorer.divergence = "l2"
    for options in ({"hide": ["divergense"]}, {"state": {"divergense": "l2"}}):
        with pytest.raises(ValueError, match="Did you mean 'divergence'"):
            explore(**options)
