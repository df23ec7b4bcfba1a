"""The workbench with the mouse alone, on a laptop's screen."""

import io
import json
import re
from pathlib import Path

import pytest
import torch
from PIL import Image
from playwright.sync_api import expect

from invwidgets.wording import percent
from scripts.lab import PATIENCE
from tests.browser.actions import drag

pytestmark = [pytest.mark.browser, pytest.mark.slow]

START = f"""import sys; sys.path.append({str(Path(__file__).parents[2])!r})
import invwidgets as iw
from tests.engine.models import *
from tests.detection.scenes import NAMES, scenes
from tests.detection.test_cures import Network
dim = [iw.brightness(values=[0.4, 0.7, 1])]
"""
STUDIES = {
    "classification": "'no-augmentation', None, [iw.rotation(-30, 30, 3), *dim], samples=600",
    "retrieval": "Centered(), things(), dim, task='retrieval'",
    "segmentation": "Discs(), discs(), dim",
    "detection": "Network(), scenes(120), dim, head_classes=NAMES",
}


def start(notebook, task="classification"):
    cell = f"{START}w = iw.explore_audit({STUDIES[task]}, name='mine', max_drop=0.03)\nw"
    notebook.show(cell, width=1366, height=768)
    expect(notebook.view("answer")).to_contain_text("outside", timeout=PATIENCE)
    rested(notebook)


def rested(notebook):
    notebook.run("pass")
    busy = notebook.page.locator(".iw-views[data-state=working]:visible")
    expect(busy).to_have_count(0, timeout=PATIENCE)


def press(notebook, name):
    notebook.page.get_by_role("button", name=name).first.click()


def shown(notebook, view):
    return notebook.page.locator(f'.iw-card[data-view="{view}"]:visible').first


def arrives(notebook, tab, view):
    """That tab is the chosen one, and it is on the screen together with a `view`."""
    expect(notebook.page.locator(".iw-tab.iw-chosen")).to_have_text([tab])
    rested(notebook)
    expect(shown(notebook, view)).to_be_in_viewport(timeout=PATIENCE)
    expect(notebook.page.locator(".iw-tabs")).to_be_in_viewport()


def downloaded(notebook):
    with notebook.page.expect_download(timeout=PATIENCE) as download:
        press(notebook, "Download")
    return download.value.suggested_filename, download.value.path().read_bytes()


@pytest.mark.parametrize("task", STUDIES)
def test_from_the_audit_to_a_downloaded_repair_that_is_proven(notebook, task):
    start(notebook, task)
    page = notebook.page
    press(notebook, "What it gets")
    arrives(notebook, "What it gets", "preview")
    press(notebook, "What breaks it")
    page.locator(".iw-range-row").first.click()
    name = shown(notebook, "worst").locator(".iw-file").nth(2).inner_text()
    shown(notebook, "worst").locator(".iw-openable").nth(1).click()
    arrives(notebook, "One image", "image")
    expect(shown(notebook, "image").locator(".iw-title")).to_have_text(name)
    picture, score = shown(notebook, "image").locator("img"), shown(notebook, "score")
    broken = picture.get_attribute("src")
    expect(score.locator(".iw-value").first).not_to_have_text("100.0%")
    drag(notebook, "transform-value", 0.5 if task == "classification" else 1)
    expect(picture).not_to_have_attribute("src", broken)
    expect(score.locator(".iw-value").first).to_have_text(re.compile(r"^(9\d|100)\."))

    press(notebook, "What breaks it")
    press(notebook, "Why?")
    arrives(notebook, "Why", "matrix")
    press(notebook, "What breaks it")
    press(notebook, "Repair this")
    arrives(notebook, "What cures it", "outcome")
    press(notebook, "Audit against the original")
    expect(shown(notebook, "answer")).to_contain_text("mine (repaired) against", timeout=PATIENCE)
    arrives(notebook, "What breaks it", "answer")
    expect(shown(notebook, "transform").locator(".iw-badge")).to_contain_text("better")
    press(notebook, "What cures it")
    file, content = downloaded(notebook)
    if task == "detection":
        assert (file, 0.2 < json.loads(content)["min_confidence"] < 0.5) == ("repaired.json", True)
    else:
        assert file == "repaired.pt2" and torch.export.load(io.BytesIO(content)).state_dict
    assert notebook.troubles() == []


def test_repairs_stay_have_their_names_and_show_their_true_state(notebook):
    start(notebook)
    page, head = notebook.page, notebook.page.locator(".iw-head select")
    page.locator(".iw-range-row").first.click()
    press(notebook, "Repair this")
    arrives(notebook, "What cures it", "outcome")
    head.select_option(label="the original")
    expect(page.get_by_role("button", name="Download")).to_be_disabled()
    notebook.run("for _ in 1, 2: r = w._bench.cures.shown; r.fine_tune(1); r.wait()")
    expect(head.locator("option:checked")).to_have_text("fine-tuned copy 2")
    assert downloaded(notebook)[0] == "repaired-2.pt2"
    box = notebook.view("ranking").get_by_role("checkbox").first
    box.click()
    expect(page.locator(".iw-alert:visible").last).to_contain_text("features of its own")
    head.select_option(label="dense, fitted on the sweep")
    expect(shown(notebook, "outcome")).to_contain_text("dense head")
    expect(box).to_be_checked()
    assert notebook.value("r.wait().off") == []

    press(notebook, "What breaks it")
    page.locator(".iw-range-row").last.click()
    press(notebook, "Why?")
    arrives(notebook, "Why", "matrix")
    press(notebook, "What breaks it")
    page.locator(".iw-range-row").first.click()
    press(notebook, "Repair this")
    expect(head.locator("option", has_text="fine-tuned copy")).to_have_count(2)


def test_a_model_by_its_name_and_a_photo_from_the_disk(notebook, fashion, tmp_path):
    start(notebook)
    page, field = notebook.page, notebook.page.get_by_placeholder("Add a model")
    field.fill("evil.py:build")
    field.press("Enter")
    expect(page.locator(".iw-failed")).to_contain_text("not the name of a library's model")
    field.fill("full-rotation")
    field.press("Enter")
    expect(shown(notebook, "answer")).to_contain_text("Audit of full-rotation", timeout=PATIENCE)
    press(notebook, "One image")
    arrives(notebook, "One image", "image")
    Image.fromarray(fashion[0][0]).save(tmp_path / "<b>mine.png")
    with page.expect_file_chooser() as chooser:
        press(notebook, "Upload a photo")
    chooser.value.set_files(tmp_path / "<b>mine.png")
    expect(shown(notebook, "image").locator(".iw-title")).to_have_text("<b>mine.png")
    expect(shown(notebook, "answer 0")).to_contain_text("full-rotation")


@pytest.mark.parametrize(
    "question",
    ["top_k=3", "score=lambda y, _, t: y.softmax(1)[range(len(t)), t]", "baseline='all-three'"],
    ids=["top_k", "score", "baseline"],
)
def test_why_asks_the_audits_question(notebook, question):
    turn = "[iw.rotation(values=[0, 40])], samples=200, max_slice_drop=1, stop_early=False"
    notebook.show(f"import invwidgets as iw\nw = iw.explore_audit(sweeps={turn}, {question})\nw")
    notebook.page.locator('.iw-range-row[data-name="rotation"]').click(timeout=PATIENCE)
    score = notebook.value("w.wait().reference_score")
    press(notebook, "Why?")
    notebook.finished()
    said = "In the audit, against all-three" if "baseline" in question else percent(score)
    expect(notebook.page.locator(".iw-dashboard")).to_contain_text(said)
    assert notebook.value("w._bench._explorer.wait().behavior.reference_accuracy") == pytest.approx(
        score
    )
