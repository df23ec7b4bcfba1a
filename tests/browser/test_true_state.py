"""What a widget shows, and what a notebook keeps of it, is the state that it is in."""

import shutil
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

from scripts.lab import PATIENCE
from tests.browser.actions import drag, spot

pytestmark = [pytest.mark.browser, pytest.mark.slow]

EXPLORER = "import invwidgets as iw\nex = iw.explore(sweep=iw.rotation(steps=3), samples=100)\nex"
GATE = """import threading
import invwidgets as iw
gate = threading.Event()
gate.set()

def turn(images, angle):
    gate.wait()
    return iw.rotation().fn(images, angle)

sweep = iw.Sweep(turn, [-15, 0, 15], "turn", identity=0)
"""
SAVE = "window.jupyterapp.shell.currentWidget.context.save()"


def saved_still(notebook):
    notebook.page.evaluate(SAVE)
    return nbformat.read(notebook.path, 4).cells[0].outputs[-1].data


def test_ctrl_s_saves_after_a_click_on_a_plot_and_the_arrows_stay_ours(notebook):
    notebook.show(f"# saved by its keys\n{EXPLORER}")
    notebook.finished()
    page = notebook.page
    page.mouse.click(*spot(notebook, "matrix", 0, 1, steps=3))
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    page.keyboard.press("Control+s")
    page.wait_for_function("!window.jupyterapp.shell.currentWidget.model.dirty")
    assert "saved by its keys" in notebook.path.read_text()
    assert notebook.value("ex.cell") == [0, 2]


def test_a_reloaded_notebook_saves_what_is_on_screen(lab):
    with lab.notebook(EXPLORER) as notebook:
        notebook.finished()
        page, still = notebook.page, notebook.page.locator(".jp-RenderedImage img")
        expect(still).to_be_attached()
        old = saved_still(notebook)
        page.reload()
        notebook.wait_for_kernel()
        notebook.finished("no-augmentation")
        before = still.get_attribute("src")
        notebook.run("ex.model = 'full-rotation'; ex.layer = 'block3'; ex.class_name = 'Bag'")
        notebook.run("ex.wait()")
        expect(still).not_to_have_attribute("src", before, timeout=PATIENCE)
        new = saved_still(notebook)
        assert new["image/png"] != old["image/png"] and "full-rotation" in new["text/plain"]
        assert "of the layer block3 and the class Bag" in new["text/plain"]


def test_a_cancelled_comparison_is_not_saved_with_the_picture_before_it(notebook):
    notebook.show(f"{GATE}pair = iw.explore_pair(sweep=sweep, samples=100)\npair")
    expect(notebook.page.locator(".jp-RenderedImage img")).to_be_attached(timeout=PATIENCE)
    notebook.run("gate.clear(); pair.second = 'untrained'")
    notebook.page.get_by_role("button", name="Cancel").click()
    expect(notebook.page.locator(".iw-status")).to_contain_text("Cancelled")
    kept = saved_still(notebook)
    notebook.run("gate.set()")
    assert "image/png" not in kept and "against untrained" in kept["text/plain"]


def test_progress_bars_leave_a_clean_notebook(lab, notebook):
    notebook.show(
        "import invwidgets as iw\n"
        "print(iw.check('no-augmentation', None, iw.rotation(steps=3), samples=200).label)\n"
        "result = iw.analyze('no-augmentation', None, iw.blur(steps=2), samples=100)"
    )
    notebook.run("result")
    notebook.page.evaluate(SAVE)
    with lab.open(Path(shutil.copy(notebook.path, lab.folder / "bars.ipynb"))) as reopened:
        expect(reopened.page.locator(".jp-OutputArea")).to_have_text("outside", use_inner_text=True)


def test_the_progress_of_a_depth_profile_shows_and_can_be_cancelled(notebook):
    notebook.show(f"{GATE}ex = iw.explore(sweep=sweep, samples=250)\nex")
    notebook.finished()
    page, status = notebook.page, notebook.page.locator(".iw-status")
    notebook.run("gate.clear()")
    try:
        page.get_by_role("button", name="Depth").click()
        expect(page.get_by_role("button", name="Cancel")).to_be_visible()
        expect(status).not_to_contain_text("done")
        page.get_by_role("button", name="Cancel").click()
        expect(status).to_contain_text("Cancelled")
    finally:
        notebook.run("gate.set()")


def test_a_repair_is_compared_under_its_own_transform(notebook):
    notebook.show(EXPLORER.replace("100", "750"), height=3000)
    notebook.finished()
    page = notebook.page
    page.get_by_role("button", name="Fit a new head").click()
    expect(notebook.view("outcome")).to_contain_text("dense head", timeout=PATIENCE)
    page.locator(".iw-transform select").first.select_option(label="blur")
    expect(page.locator(".iw-answer").first).to_contain_text("blur", timeout=PATIENCE)
    page.get_by_role("button", name="Add to explorer").click()
    notebook.finished("no-augmentation (repaired)")
    expect(page.locator(".iw-answer").last).to_contain_text("rotation from −15° to 15°")


def test_one_image_follows_the_explorer_with_both_models(notebook):
    notebook.show(EXPLORER.replace("100", "250, state={'pinned': 'full-rotation'}"))
    notebook.finished()
    notebook.page.get_by_role("button", name="One image").click()
    expect(notebook.view("image")).to_be_in_viewport(timeout=PATIENCE)
    drag(notebook, "transform-value", 0.5)
    expect(notebook.view("image")).to_contain_text("rotation at 0°")
    titles = notebook.page.locator('[data-view^="answer "] .iw-title')
    expect(titles).to_have_text(["no-augmentation", "full-rotation"])


def test_a_class_that_the_head_lacks_is_said_beside_the_answer(notebook, folder, tmp_path):
    shutil.copytree(folder, tmp_path / "more")
    (tmp_path / "more/Bag").rename(tmp_path / "more/Hat")
    archive = shutil.make_archive(tmp_path / "more", "zip", tmp_path / "more")
    notebook.show(EXPLORER)
    notebook.finished()
    with notebook.page.expect_file_chooser() as chooser:
        notebook.page.get_by_role("button", name="Upload images").click()
    chooser.value.set_files(archive)
    expect(notebook.page.locator(".iw-answer")).to_contain_text("Hat", timeout=PATIENCE)


def test_open_cells_a_range_without_the_identity_and_plain_words(notebook):
    notebook.show(
        "import invwidgets as iw\n"
        "grid = iw.rotation(0, 60, 3) * iw.blur(0, 1, 2) * iw.brightness(0.9, 1, 2)\n"
        "w = iw.explore_audit(sweeps=[grid], samples=400)\nw",
        "iw.explore(sweep=iw.rotation(20, 40, 3), samples=250)",
        height=3000,
    )
    notebook.finished()
    page = notebook.page
    expect(notebook.view("classes")).to_contain_text("no transform")
    notebook.run("w.wait()")
    page.locator(".iw-range-row").click()
    expect(notebook.view("worst")).to_contain_text("untransformed")
    cut = "all => all.filter((each) => each.scrollWidth > each.clientWidth).length"
    assert notebook.view("worst").locator(".iw-group-title").evaluate_all(cut) == 0
    expect(page.locator(".iw-audit")).not_to_contain_text("1 transforms")
    drop = notebook.value("w.wait()[w.transform].drop.tolist()")
    assert any(each != each for each in drop[0][0]) or any(each != each for each in drop[1][0])
    page.mouse.move(*spot(notebook, "loss", 0, 1, steps=3))
    expect(notebook.view("loss").locator(".iw-value").first).not_to_have_text("0.0")
