import json

import numpy as np
import pytest
from playwright.sync_api import expect

import invwidgets as iw
from scripts.lab import PATIENCE
from tests.browser.actions import assert_painted, drag

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def test_the_gallery(notebook):
    survey = iw.load_survey()
    table = survey.table()
    notebook.show("import invwidgets as iw\ng = iw.gallery()\ng", height=700)
    page, tiles = notebook.page, notebook.page.locator(".iw-tile")
    expect(tiles).to_have_count(600, timeout=PATIENCE)
    page.get_by_label("network design").select_option("pooled")
    page.get_by_label("transform", exact=True).select_option("scaling")
    page.get_by_label("sort by").select_option("share of accuracy lost")
    page.get_by_label("order").select_option("falling")
    wanted = table.query("family == 'pooled' and transform == 'scaling'")
    names = wanted.sort_values("computed_loss", ascending=False).name.tolist()
    expect(tiles.first).to_have_attribute("title", f"{names[0]}: variant")
    expect(tiles).to_have_count(len(names))
    expect(notebook.view("scatter").locator(".iw-area path")).to_have_count(len(names))

    expect(tiles.nth(2)).to_contain_text(names[2])
    expect(notebook.view("matrix")).not_to_be_in_viewport(ratio=0.5)
    tiles.nth(2).dblclick()
    expect(notebook.view("matrix")).to_be_in_viewport(ratio=0.95)
    expect(notebook.view("about")).to_contain_text(names[2])
    assert_painted(notebook, "matrix", survey.matrix(names[2]))
    expect(notebook.view("verdict")).to_contain_text(survey.verdict(names[2]).reasons[0])
    page.keyboard.press("ArrowRight")
    expect(notebook.view("about")).to_contain_text(names[3])

    page.get_by_label("plot up").select_option("share of accuracy lost")
    expect(notebook.view("scatter")).to_contain_text("share of accuracy lost")
    notebook.resize(1400, 1500)
    notebook.view("scatter").scroll_into_view_if_needed()
    mark = notebook.view("scatter").locator(".iw-area path").first.bounding_box()
    page.mouse.click(mark["x"] + mark["width"] / 2, mark["y"] + mark["height"] / 2)
    expect(notebook.view("about")).to_contain_text(names[0])

    drag(notebook, "range", 0.7)
    expect(tiles).to_have_count(int((wanted.width >= 16).sum()))
    page.get_by_role("button", name="network width: 16 to 24").click()
    expect(tiles).to_have_count(len(names))
    page.get_by_role("button", name="Clear").click()
    expect(tiles).to_have_count(600)
    assert notebook.troubles() == []


def test_ratings_are_downloaded_merged_and_outlast_the_kernel(lab, tmp_path):
    other = iw.rating_study("<b>other</b>", count=4, path=tmp_path / "other.json")
    for answer in ("variant", "invariant", "variant", "variant"):
        other.answer(answer)
    with lab.notebook(
        "import invwidgets as iw\nstudy = iw.rating_study('me', count=4)\nstudy"
    ) as notebook:
        page, status = notebook.page, notebook.page.locator(".iw-status")

        def answer(side, done):
            page.locator(f".iw-answer-{side}").click()
            expect(page.locator(".iw-question")).not_to_contain_text(f"Model {done}:")
            expect(status).to_contain_text(f"{done} of 4")

        expect(notebook.view("examples").locator("img")).to_have_count(25, timeout=PATIENCE)
        picture = notebook.view("examples").locator("img").first
        for done, side in enumerate(("variant", "invariant"), 1):
            before = picture.get_attribute("src")
            answer(side, done)
            expect(picture).not_to_have_attribute("src", before)
        third = picture.get_attribute("src")
        notebook.restart()
        notebook.run_all()
        expect(status).to_contain_text("2 of 4", timeout=PATIENCE)
        expect(picture).to_have_attribute("src", third)
        page.locator(".iw-answer-invariant").dblclick(delay=150)
        assert notebook.value("len(study.ratings)") == 3
        expect(page.locator(".iw-question")).to_contain_text("Model 4")
        answer("variant", 4)
        expect(notebook.view("agreement")).to_contain_text("hidden until")

        def merge(path):
            with page.expect_file_chooser() as chooser:
                page.get_by_role("button", name="Merge").click()
            chooser.value.set_files(path)

        (tmp_path / "wrong.json").write_text("{}")
        merge(tmp_path / "wrong.json")
        expect(page.locator(".iw-alert")).to_contain_text("wrong.json is not")
        merge(tmp_path / "other.json")
        expect(notebook.view("agreement")).to_contain_text("Cohen 0.50")
        notebook.run("study.condition = 'evidence'\nfor _ in range(4): study.answer('variant')")
        expect(notebook.view("agreement")).to_contain_text("right answers")
        notebook.resize(400, 1500)
        table = notebook.view("agreement").locator(".iw-table")
        assert table.evaluate("e => e.scrollWidth <= e.clientWidth")
        with page.expect_download() as download:
            page.get_by_role("button", name="Download").click()
        assert len(json.loads(download.value.path().read_text())["answers"]) == 12
        assert np.isclose(iw.load_ratings(download.value.path()).agreement().kappa.iloc[0], 0.5)
        assert download.value.suggested_filename == "ratings-me.json"
        assert notebook.errors == []


def test_impatient_clicks_count_once_and_a_download_restores_the_rater(notebook, tmp_path):
    def start(file):
        notebook.show(
            f"import invwidgets as iw\nw = iw.rating_study(count=4, path={str(file)!r})\nw"
        )
        expect(page.locator(".iw-question")).to_contain_text("Model 1", timeout=PATIENCE)

    page = notebook.page
    start(tmp_path / "first.json")
    page.get_by_label("your name").fill("Ann")
    # The first answer is slowed, as on a busy server.
    notebook.run(
        "import time; answer, pauses = w._study.answer, iter([4, 0])\n"
        "w._study.answer = lambda *a: (time.sleep(next(pauses)), answer(*a))"
    )
    for _ in range(2):
        page.locator(".iw-answer-variant").click()
    with page.expect_download() as early:
        page.get_by_role("button", name="Download").click()
    assert json.loads(early.value.path().read_text())["owner"]["name"] == "Ann"
    expect(page.locator(".iw-question")).not_to_contain_text("Model 1", timeout=PATIENCE)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert download.value.suggested_filename == "ratings-Ann.json"
    assert len(iw.load_ratings(download.value.path())) == 1

    start(tmp_path / "second.json")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Resume").click()
    chooser.value.set_files(download.value.path())
    expect(page.locator(".iw-question")).to_contain_text("Model 2")
    expect(page.get_by_label("your name")).to_have_value("Ann")
    assert notebook.troubles() == []
