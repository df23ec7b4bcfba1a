"""The depth profile, model against model and the playground, in JupyterLab."""

import numpy as np
import pytest
from playwright.sync_api import expect

import invwidgets as iw
from scripts.lab import PATIENCE
from tests.browser.actions import assert_painted, drag, expect_number

pytestmark = [pytest.mark.browser, pytest.mark.slow]

SWEEP = iw.rotation(-20, 20, 5)
GIVEN = "sweep=iw.rotation(-20, 20, 5)"

RESPONSES = """
import invwidgets as iw
from invwidgets.data.fashion import read_sample

areas = {"<b>V1</b>": read_sample()[0][:, ::4, ::4]}
iw.explore_pair("untrained", areas, samples=100, sweep=iw.rotation(steps=3))
"""


def settled(notebook):
    grid = notebook.page.locator(".iw-flow").first
    expect(grid).to_have_attribute("data-state", "done", timeout=PATIENCE)


def cell(notebook, view, row, column, shape):
    area = notebook.view(view).locator(".iw-area")
    box = area.bounding_box()
    x, y = (column + 0.5) / shape[1], 1 - (row + 0.5) / shape[0]
    return box["x"] + x * box["width"], box["y"] + y * box["height"]


def test_a_click_on_the_depth_profile_opens_that_layer(notebook):
    expected, other = (
        iw.depth_profile("no-augmentation", None, SWEEP, samples=750, measure=m, progress=False)
        for m in ("cka", "svcca")
    )
    notebook.show(f"import invwidgets as iw\nex = iw.explore({GIVEN}, samples=750)\nex")
    page = notebook.page
    notebook.finished()
    page.locator(".iw-toolbar").get_by_role("button", name="Depth").click()
    settled(notebook)
    assert_painted(notebook, "depth", expected.matrix, "viridis_r", 0.5, 1)
    assert notebook.view("depth").bounding_box()["y"] < notebook.view("cka").bounding_box()["y"]
    page.mouse.click(*cell(notebook, "depth", 2, 0, (5, 5)))
    expect(page.locator(".iw-model-summary")).to_contain_text("the output of 'block3'")
    for view in ("depth", "cka"):
        expect_number(notebook, view, f"{expected.matrix[2, 0]:.3f}")

    page.get_by_role("button", name="More").click()
    page.locator(".iw-measure select").select_option(label="SVCCA")
    expect(notebook.view("cka").locator(".iw-title")).to_have_text("SVCCA")
    for view in ("depth", "cka"):
        expect_number(notebook, view, f"{other.matrix[2, 0]:.3f}")
    settled(notebook)
    notebook.view("depth").locator(".iw-area").focus()
    for key in ("ArrowUp", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".iw-model-summary")).to_contain_text("the output of 'hidden'")
    page.locator(".iw-toolbar").get_by_role("button", name="Depth").click()
    expect(notebook.view("depth")).to_be_hidden()


def test_model_against_model_follows_its_slider(notebook):
    expected = iw.compare_models(
        "no-augmentation", "full-rotation", None, SWEEP, samples=100, progress=False
    ).matrix
    notebook.show(f"import invwidgets as iw\npair = iw.explore_pair({GIVEN}, samples=100)\npair")
    page = notebook.page
    settled(notebook)
    assert_painted(notebook, "pair", expected[2], "viridis_r", 0, 1)
    drag(notebook, "transform-value", 1)
    expect(notebook.view("pair")).to_contain_text("at rotation 20°")
    assert_painted(notebook, "pair", expected[4], "viridis_r", 0, 1)
    page.mouse.move(*cell(notebook, "pair", 3, 0, (5, 5)))
    expect(page.locator(".iw-readout")).to_have_text(
        f"{expected[4, 3, 0]:.3f} hidden against block1"
    )
    page.locator(".iw-columns select").select_option(label="no-augmentation")
    page.mouse.move(*cell(notebook, "pair", 3, 3, (5, 5)))
    expect_number(notebook, "pair", "1.000")


def test_responses_are_named_as_text(notebook):
    notebook.show(RESPONSES)
    settled(notebook)
    expect(notebook.view("pair").locator(".iw-x-ticks")).to_have_text("<b>V1</b>")


def test_the_playground(notebook):
    notebook.show("import invwidgets as iw\nplay = iw.playground()\nplay")
    page, scores = notebook.page, notebook.view("scores").locator(".iw-value")
    settled(notebook)
    dot = notebook.view("changed").locator("circle").last
    before = dot.get_attribute("cx")
    drag(notebook, "rotate", 0.8)
    expect(dot).not_to_have_attribute("cx", before)
    expect(scores).to_have_text(["1.000", "1.000"])
    drag(notebook, "useless-dimensions", 1)
    page.locator(".iw-measure select").select_option(label="Procrustes")
    clouds = iw.point_clouds(useless=2000, measure="procrustes")
    numbers = np.array([clouds.plain, clouds.debiased, clouds.similarity])
    expect(scores).to_have_text([f"{value:.3f}".replace("-", "−") for value in numbers])
    dot.hover(force=True)
    expect(notebook.view("original").locator(".iw-readout")).to_contain_text("point 60 at")
    page.get_by_role("button", name="Reset").click()
    expect(scores).to_have_text(["1.000"] * 3)
    still = page.locator(".jp-RenderedImage img")
    expect(still).to_be_attached()
    expect(still).to_be_hidden()
