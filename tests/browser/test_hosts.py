"""The explorer outside JupyterLab."""

import pytest
from playwright.sync_api import expect

import invwidgets as iw
from scripts.lab import PATIENCE, Notebook
from tests.browser.actions import assert_painted, spot
from tests.helpers import quietly

pytestmark = [pytest.mark.browser, pytest.mark.slow]

CELL = """
import invwidgets as iw
iw.explore(sweep=iw.rotation(steps=7), samples=100, hide=["sparsity"])
"""


@pytest.mark.parametrize("route", ["notebooks", "voila/render"], ids=["Notebook 7", "Voilà"])
def test_the_explorer_draws_and_follows_its_controls(lab, route):
    path, page = lab.write(CELL), lab.browser.new_page(viewport={"width": 1300, "height": 1500})
    notebook = Notebook(page, path, [])
    with lab.ending_new_kernels(), page:
        page.goto(f"{lab.url}{route}/{path.name}?token={lab.token}", timeout=PATIENCE)
        if route == "notebooks":
            notebook.wait_for_kernel()
            notebook.command("notebook:run-all-cells")
        notebook.finished("no-augmentation")
        clipped = "all => all.some(area => area.scrollHeight > area.clientHeight + 9)"
        assert not page.locator(".jp-Cell-outputArea").evaluate_all(clipped)
        page.locator(".iw-model [role=slider]").press("ArrowRight")
        notebook.finished("slight-rotation")
        expected = quietly("slight-rotation", None, iw.rotation(steps=7), samples=100)
        assert_painted(notebook, "matrix", expected.matrix())
        page.mouse.click(*spot(notebook, "matrix", 0, 6))
        expect(notebook.view("images")).to_contain_text("At −15° and at 15°")
        expect(page.locator(".iw-sparsity")).to_be_hidden()
        page.get_by_role("button", name="Code").click()
        expect(page.locator(".iw-code")).to_contain_text(
            "{'model': 'slight-rotation', 'cell': (0, 6)}"
        )
        expect(page.locator(".jp-RenderedImage img:visible")).to_have_count(0)
