"""The views of a segmenter and of an embedding, live and on their page."""

import pytest
from playwright.sync_api import expect

import invwidgets as iw
from scripts.lab import Notebook
from tests.browser.actions import spot
from tests.engine.models import Centered, Discs, discs, things
from tests.helpers import quietly

pytestmark = [pytest.mark.browser, pytest.mark.slow]

DIM = iw.brightness(values=[0.6, 0.8, 1])


@pytest.mark.parametrize("task", ["segmentation", "retrieval"])
def test_the_page_follows_the_cell_as_the_explorer_does(lab, notebook, task, tmp_path):
    if task == "segmentation":
        named = iw.tasks.Segmentation(class_names=["ground", "<b>disc</b>"])
        result = quietly(Discs(), discs(60), DIM, task=named)
    else:
        result = quietly(Centered(), things(), DIM, task=task)
    result.save(lab.folder / "kept")
    result.to_html(tmp_path / "page.html")
    notebook.show("import invwidgets as iw\niw.explore(iw.load('kept'))", height=2400)
    notebook.finished()
    with lab.browser.new_context(offline=True, viewport={"width": 1400, "height": 2400}) as context:
        page = Notebook(context.new_page(), tmp_path / "page.html", [])
        page.page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.page.goto(page.path.as_uri())
        page.finished()
        for side in (page, notebook):
            expect(side.view("verdict")).to_have_count(0)
            expect(side.view("hubs")).to_have_count(int(task == "retrieval"))
            if task == "segmentation":
                legend = side.view("images").locator(".iw-classes span")
                expect(legend).to_have_text(["<b>disc</b>", "ground"])
            side.page.mouse.click(*spot(side, "matrix", 2, 1, steps=3))
            expect(side.view("images")).to_contain_text("lose the most at 0.8×")
            side.view("classes").get_by_role("row").nth(1).click()
            expect(side.view("classes").locator(".iw-current")).to_have_count(1)
            side.page.mouse.move(0, 0)
        for view in ("classes", "images", "fragile", "layers", "split", "notes"):
            expect(notebook.view(view)).to_have_text(page.view(view).text_content())
        assert page.errors == []
