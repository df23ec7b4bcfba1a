"""The audit, live and as a page."""

import pytest
from playwright.sync_api import expect

import invwidgets as iw
from scripts.lab import PATIENCE, Notebook

pytestmark = [pytest.mark.browser, pytest.mark.slow]

MARKUP = '<img src=x onerror="throw 1">'
AUDIT = f"""import invwidgets as iw
suite = [iw.translation(steps=5), iw.brightness(.9, 1.1, 3), iw.hue(), iw.flip() * iw.blur(0, 2, 7),
         iw.Sweep(lambda *_: 1 / 0, [0, 1], {MARKUP!r})]
options = dict(sweeps=suite, samples=600, max_drop=0.02)
"""
# Whether anything in a row is cut off, sticks out of it, or lies over its neighbor.
CROWDED = """rows => rows.filter((row) => {
    const outer = row.getBoundingClientRect();
    const boxes = [...row.children].map((part) => part.getBoundingClientRect());
    const overlap = (a, b) => a.left < b.right - 1 && b.left < a.right - 1
        && a.top < b.bottom - 1 && b.top < a.bottom - 1;
    return boxes.some((a) => a.right > outer.right + 1)
        || boxes.some((a, i) => boxes.slice(0, i).some((b) => overlap(a, b)))
        || [...row.querySelectorAll(".iw-box")].some((box) => box.scrollWidth > box.clientWidth);
}).map((row) => row.dataset.name)"""
# The texts of a heading that lie over an earlier one.
OVERLAPPING = """(head) => {
    const parts = [...head.querySelectorAll("*")].filter((each) => !each.children.length);
    const boxes = parts.map((part) => {
        const range = new Range();
        range.selectNodeContents(part);
        return range.getBoundingClientRect();
    });
    const overlap = (a, b) => a.left < b.right && b.left < a.right
        && a.top < b.bottom - 1 && b.top < a.bottom - 1;
    return parts.filter((_, i) => boxes.slice(0, i).some((b) => overlap(boxes[i], b)))
        .map((part) => part.textContent);
}"""


def row(notebook, name):
    return notebook.page.locator(".iw-range-row").filter(
        has=notebook.page.get_by_title(name, exact=True)
    )


def assert_rows(notebook, names):
    """The rows stand in that order, with room for all that they hold."""
    rows = notebook.page.locator(".iw-range-row")
    tops = rows.evaluate_all(
        "rows => rows.map((r) => [r.getBoundingClientRect().top, r.dataset.name])"
    )
    assert [name for _, name in sorted(tops)] == names
    assert rows.evaluate_all(CROWDED) == []


def color_of_a_failure(notebook):
    return notebook.page.locator(".iw-range-row .iw-breaks").first.evaluate(
        "box => getComputedStyle(box).backgroundColor"
    )


def test_the_widget_fills_in_follows_the_limit_and_opens_the_explorer(notebook):
    notebook.show(f"{AUDIT}w = iw.explore_audit(**options)\nw")
    page, grid = notebook.page, notebook.page.locator(".iw-audit .iw-flow")
    expect(grid).to_have_attribute("data-state", "done", timeout=PATIENCE)
    expect(notebook.view("answer")).to_contain_text(notebook.value("w.wait().reason"))
    expect(row(notebook, MARKUP)).to_contain_text("ZeroDivisionError")
    colors = set()
    for dark, width in ((True, 1400), (True, 560), (False, 800), (False, 1400)):
        notebook.set_theme(dark)
        notebook.resize(width, 1500)
        assert_rows(notebook, notebook.value("list(w.wait())"))
        colors.add(color_of_a_failure(notebook))
    assert len(colors) == 2

    page.locator(".iw-allowed-drop [role=slider]").press("Home")
    expect(row(notebook, "brightness")).to_contain_text("inconclusive")
    assert notebook.value("w.max_drop") == 0.005
    row(notebook, "translation").click()
    expect(notebook.view("worst").locator("img")).to_have_count(12)
    expect(notebook.view("slices")).to_contain_text("class Trouser")
    page.get_by_role("button", name="Why?").click()
    notebook.finished("no-augmentation")
    expect(notebook.view("matrix")).to_be_in_viewport()
    page.get_by_role("button", name="What breaks it").click()
    expect(page.locator(".iw-dashboard")).to_be_hidden()
    row(notebook, "translation").click()
    expect(notebook.view("worst")).to_have_count(0)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    names = {}
    exec(AUDIT, names)
    audit = iw.audit("no-augmentation", baseline="all-three", progress=False, **names["options"])
    audit.to_html(path := tmp_path_factory.mktemp("audit") / "audit.html")
    return audit, path


@pytest.mark.parametrize(
    ("theme", "width"), [("light", 1400), ("dark", 1400), ("light", 390), ("dark", 760)]
)
def test_the_page_works_offline(lab, saved, theme, width):
    audit, path = saved
    viewport = {"width": width, "height": 800}
    with lab.browser.new_context(offline=True, color_scheme=theme, viewport=viewport) as context:
        opened, asked = Notebook(context.new_page(), path, []), []
        opened.page.on("request", lambda request: asked.append(request.url))
        opened.page.on("pageerror", lambda error: opened.errors.append(str(error)))
        opened.page.goto(path.as_uri())
        expect(opened.view("answer")).to_contain_text(audit.reason)
        assert_rows(opened, list(audit))
        assert (color_of_a_failure(opened) == "rgb(184, 74, 0)") == (theme == "light")
        assert opened.page.locator(".iw-range-head").evaluate(OVERLAPPING) == []
        row(opened, "translation").click()
        opened.page.wait_for_timeout(1000)  # It scrolls smoothly.
        expect(opened.view("transform").locator(".iw-badge")).to_be_in_viewport()
        expect(opened.view("transform")).to_contain_text(audit["translation"].reason)
        expect(opened.view("scores")).to_contain_text("the baseline")
        row(opened, "flip × blur").press("Enter")
        expect(opened.view("loss").locator("canvas")).to_be_visible()
        assert opened.page.evaluate("document.documentElement.scrollWidth") <= width
        assert (asked, opened.errors) == ([path.as_uri()], [])
