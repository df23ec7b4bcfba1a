"""Work in the background, and what a notebook keeps."""

import re
import shutil
from pathlib import Path

import nbformat
import numpy as np
import pytest
from playwright.sync_api import expect

import invwidgets as iw
from scripts.lab import PATIENCE
from tests.browser.actions import assert_painted, drag, expect_number, pixels, spot

pytestmark = [pytest.mark.browser, pytest.mark.slow]

GATED = """
import threading
import numpy as np
import invwidgets as iw

gate, passed = threading.Event(), threading.Event()

def turn(images, angle):
    if angle == 8 and len(images) > 9:
        gate.wait()
        passed.set()
    return iw.rotation().fn(images, angle)

ex = iw.explore(sweep=iw.Sweep(turn, np.linspace(-16, 16, 9), unit="°", identity=0), samples=250)
ex
"""

MARKUP = """
import numpy as np
import invwidgets as iw
from invwidgets.data.fashion import read_sample

def broken(images):
    raise OSError("<img src=x onerror=alert(1)> is missing")

images, labels = read_sample()
names = np.array(["<b>upper</b>", "<i>lower</i>"])[labels % 2]
models = {"<u>pixels</u>": lambda x: x[:, 0, ::3, ::3].flatten(1), "broken": broken}
ex = iw.explore(models, (images, names), iw.rotation(steps=5), samples=250, pool="mean")
ex
"""


def test_cells_fill_in_while_others_run_and_cancel_keeps_them(notebook):
    result = iw.analyze(
        "no-augmentation", None, iw.rotation(-16, 16, 9), samples=250, progress=False
    )
    notebook.show(GATED, "print(6 * 7)")
    page = notebook.page
    expect(page.locator(".iw-headline")).to_contain_text("provisional", timeout=PATIENCE)
    expect(page.locator(".jp-OutputArea-output pre").last).to_contain_text("42")
    expect(page.locator(".iw-status")).to_contain_text("of 9 values")
    worst = 8 * int(result.check().drop[8] > result.check().drop[0])
    expect_number(notebook, "matrix", f"{result.matrix()[4, worst]:.3f}")
    opacity = pixels(notebook, "matrix")[..., 3]
    assert (opacity[np.ix_([0, 4, 8], [0, 4, 8])] == 255).all()
    assert (opacity[6] < 255).all()
    page.mouse.move(*spot(notebook, "matrix", 6, 0, steps=9))
    expect_number(notebook, "matrix", "not computed yet")

    page.get_by_role("button", name="Cancel").dblclick(delay=150)
    expect(page.locator(".iw-status")).to_have_text(re.compile(r"Cancelled at [34] of 9"))
    expect(page.locator(".iw-answer")).to_contain_text("was cancelled before it was measured")
    notebook.run("gate.set(); passed.wait()")
    expect(page.locator(".iw-dashboard")).to_have_attribute("data-state", "cancelled")
    assert (pixels(notebook, "matrix")[6, :, 3] < 255).all()
    page.get_by_role("button", name="Resume").click()
    notebook.finished()
    assert_painted(notebook, "matrix", result.matrix())


def test_errors_and_names_are_shown_as_text(notebook):
    notebook.show(MARKUP, "ex.view('cka')")
    page = notebook.page
    notebook.finished("<u>pixels</u>")
    expect(notebook.view("images")).to_contain_text("<b>upper</b>")
    page.mouse.move(*spot(notebook, "matrix", 0, 1, steps=5))
    expect(page.locator(".iw-single .iw-readout")).to_contain_text("−15° against −7.5°")
    drag(notebook, "model", 1)
    alert = page.locator(".iw-dashboard").get_by_role("alert")
    expect(alert).to_have_text("OSError: <img src=x onerror=alert(1)> is missing")
    assert page.locator(".iw-explorer :is(u, img[src=x], .iw-group b)").count() == 0
    drag(notebook, "model", 0)
    expect(page.locator(".iw-dashboard .iw-alert")).to_be_empty()


def test_a_saved_notebook_shows_a_picture_where_the_widget_was(lab, notebook):
    notebook.show("import invwidgets as iw\niw.explore(sweep=iw.rotation(steps=3), samples=100)")
    notebook.finished()
    still = notebook.page.locator(".jp-RenderedImage img")
    expect(still).to_be_attached()
    expect(still).to_be_hidden()
    notebook.page.evaluate("window.jupyterapp.shell.currentWidget.context.save()")
    assert "image/png" in nbformat.read(notebook.path, 4).cells[0].outputs[1].data
    with lab.open(Path(shutil.copy(notebook.path, lab.folder / "saved.ipynb"))) as reopened:
        expect(reopened.page.locator(".jp-RenderedImage img")).to_be_visible()


SLOW = """
import time
import invwidgets as iw
from torch import nn

allowed, seen = [69], [0]  # 16 images and a probe of 3 at three values, and the trials

def slow(images):
    seen[0] += len(images)
    while seen[0] > allowed[0]:
        time.sleep(0.05)
    # A draft is drawn only after a second without one, so the first and fourth take that long.
    time.sleep(len(images) / 30 if allowed[0] == 69 else 1.1 * (393 <= seen[0] < 409))
    return nn.functional.adaptive_avg_pool2d(images, 8).flatten(1)

known = {"pool": "mean", "preprocess": "none"}  # So that no test of the setup takes passes.
ex = iw.explore(slow, sweep=iw.rotation(-16, 16, 5), size=112, samples=250, **known)
ex
"""


def test_a_slow_model_shows_a_marked_draft_and_the_time_left(notebook):
    notebook.show(SLOW)
    page, headline = notebook.page, notebook.page.locator(".iw-headline")
    expect(headline).to_contain_text("provisional: 16 of 250 images", timeout=PATIENCE)
    expect(page.locator(".iw-status")).to_have_text(re.compile(r"about \d+ (s|min) left"))
    expect(notebook.view("cka").locator("canvas")).to_be_visible()
    expect(notebook.view("matrix").locator("canvas")).to_be_hidden()
    notebook.run("allowed[0] = 3 * 128 + 33")
    expect(headline).to_contain_text("provisional: 128 of 250 images")
    expect(notebook.view("matrix").locator("canvas")).to_be_visible()
    notebook.run("allowed[0] = 1e9")
    notebook.finished()
    direct = "iw.analyze(slow, None, iw.rotation(-16, 16, 5), size=112, samples=250)"
    assert_painted(notebook, "matrix", np.array(notebook.value(f"{direct}.matrix().tolist()")))


def test_showing_a_widget_does_not_round_what_it_was_given(notebook):
    notebook.show(
        "import invwidgets as iw\n"
        "odd = iw.explore('raw-pixels', sweep=iw.rotation(-7.5, 2.25, 3), samples=100, lambdas=3)\n"
        "play = iw.playground(noise=0.333, stretch=1.27)\n"
        "display(odd, play)"
    )
    notebook.finished()
    readout = notebook.page.locator(".iw-range .widget-readout")
    expect(readout).to_have_text("−7.5 to 2.25")
    expect(notebook.page.locator(".iw-noise .widget-readout")).to_have_text("0.333")
    assert notebook.value("[odd.range, play.noise, play.stretch]") == [[-7.5, 2.25], 0.333, 1.27]
    notebook.run("odd.range = (-3.3, 99.9)")
    expect(readout).to_have_text("−3.3 to 99.9")
    assert notebook.value("odd.wait().values[[0, -1]].tolist()") == [-3.3, 99.9]
    notebook.run("odd.range = (-3, 9)")
    expect(readout).to_have_text("−3 to 9")
    assert notebook.value("odd.wait().values[[0, -1]].tolist()") == [-3, 9]
