"""Uploads, saved results and the offline page."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import invwidgets as iw
from invwidgets.views.analysis import VIEWS
from scripts.lab import PATIENCE, Notebook
from scripts.photos import write_photos
from tests.browser.actions import assert_painted, expect_number, pixels, spot
from tests.helpers import quietly

pytestmark = [pytest.mark.browser, pytest.mark.slow]

MARKUP = '<img src=x onerror="throw 1"></script>'


@pytest.fixture(scope="module")
def result(fashion):
    names = np.array([MARKUP, *"abcdefghi"])
    # So wide that the layers show only the features that move most.
    options = {"layer": "block3", "pool": "none", "head_classes": list(names)}
    return quietly(
        "no-augmentation", (fashion[0], names[fashion[1]]), iw.rotation(steps=7), **options
    )


@pytest.fixture
def page(lab, result, tmp_path):
    """The result's page, with no network; it must ask for nothing but itself."""
    result.to_html(tmp_path / "report.html")
    context = lab.browser.new_context(offline=True, viewport={"width": 1400, "height": 1800})
    opened, asked = Notebook(context.new_page(), tmp_path / "report.html", []), []
    opened.page.on("request", lambda request: asked.append(request.url))
    opened.page.on("pageerror", lambda error: opened.errors.append(str(error)))
    opened.page.on(
        "console", lambda message: message.type == "error" and opened.errors.append(message.text)
    )
    opened.page.goto(opened.path.as_uri())
    opened.finished()
    yield opened
    context.close()
    assert (asked, opened.errors) == ([opened.path.as_uri()], [])


def widened(matrix, fixed):
    """The end of a scale that holds all values, since these features are no small network's."""
    return max(fixed, np.ceil(10 * matrix.max()) / 10)


def test_the_page_works_offline(page, result):
    assert_painted(page, "matrix", result.matrix(), high=widened(result.matrix(), 0.5))
    page.page.get_by_role("slider", name="divergence").press("ArrowRight")
    assert_painted(
        page, "matrix", result.matrix("cosine"), high=widened(result.matrix("cosine"), 0.8)
    )
    page.page.get_by_role("slider", name="sparsity").fill("9")
    page.page.mouse.click(*spot(page, "matrix", 1, 5))
    page.page.mouse.move(0, 0)
    expect_number(page, "transfer", f"{result.transfer(9)[1, 5]:.1%}")
    page.page.mouse.move(*spot(page, "matrix", 0, 6))
    expect_number(page, "cka", f"{result.cka()[0, 6]:.3f}")
    page.page.get_by_role("slider", name="allowed drop").press("End")
    expect(page.view("check")).to_contain_text(result.check(0.1).reason.partition(". ")[0])


def test_classes_and_files_are_two_clicks_from_the_matrix_and_stay_text(page, result):
    page.page.mouse.click(*spot(page, "matrix", 3, 0))
    row = page.view("classes").get_by_role("row", name=MARKUP)
    table = result.table("classes").query("`class` == @MARKUP and value == -15").iloc[0]
    shown = [float(text[:-1]) / 100 for text in row.locator("td").all_inner_texts()[1:4]]
    np.testing.assert_allclose(
        shown, table[["reference_accuracy", "accuracy", "flip_rate"]].tolist(), atol=0.0051
    )
    row.click()
    findings = result._findings
    kept = [findings.predictions.files[position] for position in findings.thumbnails.positions]
    fragile = result.table("images").query("label == @MARKUP and fragile")["file"]
    files = fragile[fragile.isin(kept)][:6].tolist()
    assert files
    expect(page.view("fragile").locator(".iw-group-title")).to_have_text(files)
    expect(page.page.locator("img[src=x]")).to_have_count(0)


def test_a_loaded_result_and_its_page_show_the_same(lab, notebook, page, result):
    result.save(lab.folder / "kept")
    notebook.show("import invwidgets as iw\nex = iw.explore(iw.load('kept'))\nex", height=2000)
    notebook.finished()
    assert_painted(notebook, "matrix", result.matrix(), high=widened(result.matrix(), 0.5))

    def click(action):
        for side in (page, notebook):
            action(side)
            side.page.mouse.move(0, 0)

    def assert_alike():
        for view in set(VIEWS) - {"causes", "hubs", "notes"}:
            expect(notebook.view(view)).to_have_text(page.view(view).text_content())
        # Also what only hover shows, and which images there are.
        attributes = "all => all.map(node => [node.title, node.alt, node.src, node.className])"
        for view in ("classes", "images", "fragile"):
            offline, live = (
                side.view(view).locator("tr, img, figcaption, .iw-group").evaluate_all(attributes)
                for side in (page, notebook)
            )
            assert offline == live
        for view, canvas in (("matrix", 0), ("transfer", 0), *(("layers", i) for i in range(3))):
            np.testing.assert_array_equal(
                pixels(page, view, canvas), pixels(notebook, view, canvas)
            )

    for action in (
        lambda side: side.page.mouse.click(*spot(side, "cka", 2, 6)),
        lambda side: side.page.get_by_role("button", name="Zoom in").click(),
        lambda side: side.view("classes").get_by_role("button", name="c", exact=True).click(),
        lambda side: side.view("associativity").locator(".iw-area").click(),
    ):
        click(action)
        assert_alike()
    page.page.get_by_role("slider", name="divergence").press("End")
    page.page.get_by_role("slider", name="allowed drop").press("End")
    page.page.get_by_label("color scale").select_option(label="fit to the values")
    notebook.run("ex.divergence, ex.max_drop, ex.fixed_scale = 'jaccard', 0.1, False")
    assert_alike()
    page.page.get_by_label("color scale").select_option(label="fine")
    notebook.run("ex.fixed_scale = 'fine'")
    assert_alike()


def test_on_a_phone_the_page_loses_nothing(page):
    page.page.set_viewport_size({"width": 360, "height": 740})
    spills = "all => all.filter(node => node.scrollWidth > node.clientWidth + 1).length"
    assert page.page.locator("html, .iw-card, .iw-top, .iw-who").evaluate_all(spills) == 0
    for view in {"loss", *VIEWS} - {"causes", "hubs", "notes"}:
        expect(page.view(view)).to_be_visible()
    assert page.view("matrix").locator("canvas").bounding_box()["width"] > 200


def test_uploads(notebook, folder, tmp_path):
    photos = write_photos(tmp_path / "phone", 12)
    (photos / "cat" / "broken.jpg").touch()
    archive = Path(shutil.make_archive(tmp_path / "phone", "zip", photos))
    with zipfile.ZipFile(archive, "a") as file:  # Many pieces, without many pixels to decode.
        file.writestr("video.mov", np.random.default_rng(0).bytes(10**8))
    assert archive.stat().st_size > 100e6
    code = "import invwidgets as iw\nex = iw.explore('raw-pixels', sweep=iw.rotation(steps=3))\nex"
    notebook.show(code)
    notebook.finished()

    def upload(files):
        with notebook.page.expect_file_chooser() as chooser:
            notebook.page.get_by_role("button", name="Upload images").click()
        chooser.value.set_files(files)

    upload(archive)
    expect(notebook.view("verdict")).to_contain_text("cat/broken.jpg", timeout=PATIENCE)
    expected = quietly("raw-pixels", photos, iw.rotation(steps=3), skip_broken=True)
    assert_painted(notebook, "matrix", expected.matrix())
    assert notebook.value("ex.data") == "phone.zip"
    shots = notebook.page.locator(".iw-preview figure")
    expect(shots).to_have_text(["−15°", "0°", "15°"])
    assert shots.first.locator("img").evaluate("image => image.naturalWidth") == 224

    upload({"name": "cut.zip", "mimeType": "application/zip", "buffer": b"PK"})
    expect(notebook.page.get_by_role("alert").first).to_contain_text("cut.zip is not a ZIP file")
    assert notebook.value("ex.data") == "phone.zip"

    upload(sorted(folder.glob("*/*.png")))
    expect(notebook.view("verdict")).to_contain_text("120 of 120 images")
    expect(notebook.view("verdict")).to_contain_text("unlabelled")
