import io

import pytest
import torch
from playwright.sync_api import expect

from scripts.lab import PATIENCE

pytestmark = [pytest.mark.browser, pytest.mark.slow]

EXPLORER = "import invwidgets as iw\nex = iw.explore(sweep=iw.rotation(steps=3), samples=750)\nex"


def test_from_a_feature_to_a_repaired_model_in_the_explorer(notebook):
    notebook.show(EXPLORER, "repairer = ex.repair()\nrepairer", height=3000)
    page, outcome = notebook.page, notebook.view("outcome")
    expect(outcome).to_contain_text("held-out images", timeout=PATIENCE)
    strip = notebook.view("layers").locator(".iw-area").first
    strip.click(position={"x": 2, "y": strip.bounding_box()["height"] - 1})
    expect(notebook.view("exciting").locator("img")).to_have_count(10)
    expect(notebook.view("weight")).to_contain_text(f"Feature {notebook.value('ex.feature')}:")
    page.get_by_role("button", name="Close this feature").click()
    expect(notebook.view("exciting")).to_be_hidden()

    box, used = (
        notebook.view("ranking").get_by_role("checkbox").nth(1),
        outcome.locator("td").nth(-2),
    )
    box.click()
    expect(used).to_have_text("127")
    page.get_by_role("button", name="Undo").click()
    expect(used).to_have_text("128")
    expect(box).to_be_checked()

    page.get_by_role("button", name="Fine-tune").click()
    expect(page.locator(".iw-status").last).to_contain_text("training steps")
    page.locator(".iw-cancel").last.click()
    expect(page.locator(".iw-status").last).to_contain_text("Cancelled")

    page.get_by_role("button", name="Recommend").click()
    expect(outcome).to_contain_text("Recommended")
    expect(outcome).to_contain_text(notebook.value("repairer.wait().summary"))
    page.get_by_role("button", name="Add to explorer").click()
    notebook.finished("no-augmentation (repaired)")
    expect(page.get_by_role("button", name="Added: show it")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert torch.export.load(io.BytesIO(download.value.path().read_bytes())).module()(
        torch.rand(3, 1, 28, 28)
    ).shape == (3, 10)
    assert notebook.troubles() == []


def test_adding_a_repair_from_below_the_explorer_brings_its_gain_into_view(notebook):
    notebook.show(EXPLORER, height=800)
    notebook.finished()
    page, answer = notebook.page, notebook.page.locator(".iw-answer").last
    page.get_by_role("button", name="Fit a new head").click()
    expect(notebook.view("outcome")).to_contain_text("dense head", timeout=PATIENCE)
    add = page.get_by_role("button", name="Add to explorer")
    add.scroll_into_view_if_needed()
    expect(answer).not_to_be_in_viewport()
    add.click()
    expect(answer).to_contain_text("(repaired)", timeout=PATIENCE)
    expect(answer).to_be_in_viewport()
