"""The explorer in JupyterLab. What the page shows is held against `analyze`."""

from functools import cache

import numpy as np
import pytest
import torch
from playwright.sync_api import expect

import invwidgets as iw
from invwidgets.data import fashion
from invwidgets.models.builtin import load_builtin
from tests.browser.actions import assert_painted, drag, expect_number, pixels, spot

pytestmark = [pytest.mark.browser, pytest.mark.slow]

EXPLORER = "import invwidgets as iw\nex = iw.explore(sweep=iw.rotation(steps=7), samples=750)\nex"
DEFAULTS = """
ex.model, ex.pinned, ex.transform, ex.divergence = "no-augmentation", None, "rotation", "response"
ex.range, ex.cell, ex.sparsity, ex.class_name, ex._window = (-15, 15), None, -1, None, (0, 1)
ex.wait()
"""


@cache
def analyzed(model="no-augmentation", high=15):
    return iw.analyze(model, sweep=iw.rotation(-15, high, 7), samples=750, progress=False)


@pytest.fixture(scope="module")
def opened(shared_notebook):
    shared_notebook.show(EXPLORER, height=1800)
    shared_notebook.finished()


@pytest.fixture
def notebook(notebook, opened):
    notebook.page.mouse.move(0, 0)
    notebook.run(DEFAULTS)
    notebook.finished("no-augmentation")
    expect_number(notebook, "matrix", f"{analyzed().matrix()[3, 6]:.3f}")
    return notebook


def test_the_first_picture(notebook):
    result = analyzed()
    assert_painted(notebook, "matrix", result.matrix())
    assert_painted(notebook, "cka", result.cka(), "viridis_r", 0.75, 1)
    assert_painted(notebook, "transfer", result.transfer(), "cividis_r", 0.4, 1)
    expect(notebook.view("verdict")).to_contain_text(result.verdict.reasons[0])
    expect_number(notebook, "associativity", f"{result.associativity(merge='magnitude'):.3f}")
    expect(notebook.view("matrix")).to_contain_text(f"variability {result.variability():.2f}")


def test_dragging_the_model_slider(notebook):
    drag(notebook, "model", 3 / 7)
    notebook.finished("full-rotation")
    assert_painted(notebook, "matrix", analyzed("full-rotation").matrix())
    expect(notebook.page.locator(".iw-badge .iw-label")).to_have_text("inconclusive at 1 pt")
    expect(notebook.page.locator(".iw-answer")).to_have_text(
        str(analyzed("full-rotation")).split("\n")[0]
    )


def test_dragging_the_range_divergence_and_sparsity(notebook):
    drag(notebook, "range", 90 / 120, handle=1)
    expect(notebook.view("matrix").locator(".iw-readout")).to_contain_text("0° against 30°")
    notebook.finished()
    result = analyzed(high=30)
    assert_painted(notebook, "matrix", result.matrix())
    drag(notebook, "divergence", 1)
    expect_number(notebook, "matrix", f"{result.matrix('jaccard')[2, 6]:.3f}")
    assert_painted(notebook, "matrix", result.matrix("jaccard"), high=1)
    drag(notebook, "sparsity", 8 / 19)
    expect_number(notebook, "transfer", f"{result.transfer(8)[2, 6]:.1%}")


def test_a_click_opens_the_pair(notebook):
    result = analyzed()
    notebook.page.mouse.click(*spot(notebook, "matrix", 1, 4))
    notebook.page.mouse.move(0, 0)
    titles = notebook.view("layers").locator(".iw-strip-title")
    expect(titles).to_have_text(["combined", "at −10°", "at 5°"])
    expect_number(notebook, "cka", f"{result.cka()[1, 4]:.3f}")
    for strip, step in ((1, 1), (2, 4)):
        drawn = (pixels(notebook, "layers", strip)[::-1, :, 3] > 0).sum(1)
        np.testing.assert_array_equal(drawn, result.weights[step].any(1).sum(1))

    images = torch.tensor(fashion.read_sample()[0][result.indices])[:, None] / 255
    model, turn = load_builtin("no-augmentation"), iw.rotation().fn
    before, after = (model(turn(images, angle)).argmax(1).numpy() for angle in (-10, 5))
    flipped = np.flatnonzero(before != after)
    expect_number(notebook, "images", str(len(flipped)))
    pairs = notebook.view("images").locator(".iw-group")
    files = pairs.evaluate_all("all => all.map(pair => pair.title.split(',')[0])")
    assert files == [f"image {index}" for index in result.indices[flipped[:9]]]
    expect(pairs.first).to_contain_text(fashion.CLASS_NAMES[after[flipped[0]]])


def test_hover_is_linked_while_the_kernel_is_busy(notebook, tmp_path):
    result = analyzed()
    release = tmp_path / "release"
    notebook.page.evaluate(
        """(code) => { window.jupyterapp.shell.currentWidget.sessionContext.session.kernel
            .requestExecute({ code }); }""",
        f"import os, time\nwhile not os.path.exists({str(release)!r}): time.sleep(0.02)",
    )
    notebook.page.mouse.move(*spot(notebook, "cka", 1, 2))
    values = {
        view: notebook.view(view).locator(".iw-value").first.text_content()
        for view in ("matrix", "cka", "transfer", "behavior")
    }
    release.touch()
    assert values == {
        "matrix": f"{result.matrix()[1, 2]:.3f}",
        "cka": f"{result.cka()[1, 2]:.3f}",
        "transfer": f"{result.transfer()[1, 2]:.1%}",
        "behavior": f"{result.behavior.accuracy[2]:.1%}",
    }


def test_a_class_and_the_numbers_of_its_weights(notebook):
    notebook.page.locator(".iw-more").click()
    notebook.page.locator(".iw-class select").select_option(label="Sneaker")
    notebook.page.locator(".iw-more").click()
    layers = notebook.view("layers")
    expect(layers).to_contain_text("The weights of Sneaker")
    strip = layers.locator(".iw-frame").nth(1)
    box = strip.locator(".iw-area").bounding_box()
    notebook.page.mouse.move(box["x"] + 2, box["y"] + box["height"] - 1.5)
    weight, _, feature, *_ = strip.locator(".iw-readout > :last-child").text_content().split()
    assert weight == f"{analyzed().weights[3, -1, 7, int(feature)]:.3f}"
    columns = layers.locator("canvas").first.evaluate("canvas => canvas.width")
    layers.get_by_role("button", name="Zoom in").click()
    expect(layers.locator("canvas").first).to_have_js_property("width", (columns + 1) // 2)


def test_the_keyboard_alone(notebook):
    page = notebook.page
    page.locator(".iw-explorer").get_by_role("slider", name="model").focus()
    page.keyboard.press("ArrowRight")
    notebook.finished("slight-rotation")
    area = notebook.view("matrix").locator(".iw-area")
    for _ in range(25):
        page.keyboard.press("Tab")
        if area.evaluate("area => area === document.activeElement"):
            break
    for key in ("ArrowLeft", "ArrowLeft", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(notebook.view("images")).to_contain_text("At −5° and at 5°")
    expect_number(notebook, "matrix", f"{analyzed('slight-rotation').matrix()[2, 4]:.3f}")
    expect(area).to_be_focused()
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(notebook.view("matrix").locator(".iw-help")).to_contain_text("How to read this")
    expect(notebook.view("matrix").locator(".iw-help")).to_be_visible()
    page.keyboard.press("Enter")


def test_fifty_rapid_changes_end_on_the_last(notebook):
    page = notebook.page
    page.locator(".iw-model [role=slider]").focus()
    for key in ["ArrowRight"] * 5 + ["ArrowLeft", "ArrowRight"] * 10:
        page.keyboard.press(key)
    page.locator(".iw-range [role=slider]").last.focus()
    for key in ["ArrowRight"] * 20 + ["ArrowLeft"] * 5:
        page.keyboard.press(key)
    expect(notebook.view("matrix").locator(".iw-readout")).to_contain_text("0° against 30°")
    notebook.finished("all-three")
    assert notebook.value("[ex.model, ex.range]") == ["all-three", [-15, 30]]
    assert_painted(notebook, "matrix", analyzed("all-three", 30).matrix())


def test_a_pinned_model_stands_beside_the_other(notebook):
    notebook.page.get_by_role("button", name="Pin to compare").click()
    drag(notebook, "model", 3 / 7)
    notebook.finished("full-rotation")
    for index, model in enumerate(["no-augmentation", "full-rotation"]):
        assert_painted(notebook, "matrix", analyzed(model).matrix(), index=index)
    left, right = (plot.bounding_box() for plot in notebook.view("matrix").locator("canvas").all())
    assert left["y"] == right["y"]
    assert left["x"] + left["width"] < right["x"]


@pytest.mark.parametrize("pinned", [None, "full-rotation"])
def test_nothing_overflows_at_any_width(notebook, pinned):
    notebook.run(f"ex.pinned = {pinned!r}; ex.wait()")
    expect(notebook.page.locator(".iw-name")).to_have_count(2 if pinned else 1)
    for width in (700, 800, 980, 1100, 1800, 1400):
        notebook.resize(width, 1800)
        spilled = notebook.page.locator(".iw-explorer, .iw-card, .iw-controls").evaluate_all(
            "all => all.filter(node => node.scrollWidth > node.clientWidth + 1).length"
        )
        assert spilled == 0
        expect(notebook.page.locator(".iw-badge:visible")).to_have_count(2 if pinned else 1)
        expect(notebook.page.locator(".iw-model-summary:visible")).to_have_count(2 if pinned else 1)
        assert 140 < notebook.view("matrix").locator("canvas").first.bounding_box()["width"] < 420


def test_the_dark_theme_has_its_own_colors(notebook):
    def brightness():
        drawn = pixels(notebook, "layers", 0)
        return np.median(drawn[drawn[..., 3] > 0][:, :3])

    assert brightness() > 140
    notebook.set_theme(dark=True)
    expect(notebook.view("matrix")).to_have_css("background-color", "rgb(17, 17, 17)")
    assert brightness() < 100
    notebook.set_theme(dark=False)


def is_in_view(notebook, locator):
    """Whether all of an element lies in the part of the notebook that shows."""
    box, window = locator.bounding_box(), notebook.page.locator(".jp-Notebook").bounding_box()
    return (
        window["y"] - 1 <= box["y"]
        and box["y"] + box["height"] <= window["y"] + window["height"] + 1
    )


def test_the_first_screen_of_a_laptop_holds_the_answer_and_the_three_pictures(notebook):
    notebook.resize(1366, 768)
    notebook.page.locator(".jp-Cell").first.evaluate("cell => cell.scrollIntoView()")
    parts = [notebook.page.locator(name) for name in (".iw-controls", ".iw-answer", ".iw-badge")]
    parts += [
        notebook.view(name).locator(".iw-plots") for name in ("loss", "matrix", "layers", "cka")
    ]
    assert all(is_in_view(notebook, part) for part in parts)
    assert (
        len({notebook.view(name).bounding_box()["y"] for name in ("matrix", "layers", "cka")}) == 1
    )
    sizes = "all => all.map(tick => parseFloat(getComputedStyle(tick).fontSize))"
    assert min(notebook.page.locator("[class*=-ticks] span").evaluate_all(sizes)) >= 11

    notebook.view("layers").locator(".iw-area").first.click(position={"x": 3, "y": 45})
    expect(notebook.view("exciting")).to_be_in_viewport(ratio=0.9)
    notebook.run("ex.feature = None")
    notebook.page.get_by_role("button", name="Fit a new head").dblclick()
    expect(notebook.view("outcome")).to_be_in_viewport(ratio=0.9)
    expect(notebook.view("outcome")).to_have_count(1)
    notebook.run("for each in ex._repairers.values(): each.close()")
    notebook.resize(1400, 1800)
    notebook.page.locator(".jp-Cell").first.evaluate("cell => cell.scrollIntoView()")


def test_another_transform_shows_its_real_range_and_a_selected_cell_stays(notebook):
    page = notebook.page
    for transform, ends in (
        ("brightness", "0.7 to 1.3"),
        ("blur", "0 to 3"),
        ("rotation", "−15 to 15"),
    ):
        page.locator(".iw-transform select").select_option(label=transform)
        expect(page.locator(".iw-answer")).to_contain_text(f"under {transform}")
        notebook.finished()
        expect(page.locator(".iw-range .widget-readout")).to_have_text(ends)
        page.mouse.click(*spot(notebook, "matrix", 1, 4))
        page.locator(".iw-range [role=slider]").first.click()
        page.wait_for_timeout(300)
        assert notebook.value("ex.cell") == [1, 4]
