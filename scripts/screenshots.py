"""Photograph the explorer in JupyterLab.

.venv/bin/python -m scripts.screenshots           renews the README's picture
.venv/bin/python -m scripts.screenshots FOLDER    writes every theme and width there, to look at
"""

import argparse
import itertools
import tempfile
from pathlib import Path
from typing import Literal

import invwidgets as iw
from scripts.lab import PATIENCE, Lab, Notebook, running_lab
from scripts.photos import write_photos

README_PICTURE = Path(__file__).parents[1] / "docs" / "explorer.png"

_THEMES: tuple[Literal["dark", "light"], ...] = ("dark", "light")
_WIDTHS = (700, 1100, 1800)
_OTHERS = {
    "depth": "explore(depth=True, layer='block3')",
    "pair": "explore_pair()",
    "playground": "playground(rotate=40, noise=0.2, useless=200, measure='procrustes')",
}


def photograph(notebook: Notebook, path: Path, width: int, last_view: str = "verdict") -> None:
    """The explorer from its top down to `last_view`, in a window of `width`."""
    page = notebook.page
    page.set_viewport_size({"width": width, "height": 4000})
    page.wait_for_timeout(800)
    whole, last = (
        page.locator(".iw-explorer").bounding_box(),
        notebook.view(last_view).bounding_box(),
    )
    assert whole is not None and last is not None
    whole["height"] = last["y"] + last["height"] - whole["y"] + 2
    page.screenshot(path=path, clip=whole)


def survey(lab: Lab, notebook: Notebook, folder: Path) -> None:
    """Every theme and width: one model, two, and a saved result as a widget and as a page."""
    folder.mkdir(parents=True, exist_ok=True)
    notebook.page.get_by_role("button", name="More").click()
    for pinned, theme in itertools.product((None, "full-rotation"), _THEMES):
        notebook.run(f"ex.pinned = {pinned!r}; ex.wait()")
        notebook.set_theme(theme == "dark")
        for width in _WIDTHS:
            name = f"{'pinned' if pinned else 'single'}-{theme}-{width}.png"
            photograph(notebook, folder / name, width)

    photos = write_photos(lab.folder / "photos", 200)
    result = iw.analyze("raw-pixels", photos, iw.rotation(-20, 20, 11), progress=False)
    result.save(lab.folder / "result")
    result.to_html(folder / "page.html")
    with lab.notebook("import invwidgets as iw\niw.explore(iw.load('result'))") as viewer:
        viewer.finished()
        for theme, width in itertools.product(_THEMES, _WIDTHS):
            viewer.set_theme(theme == "dark")
            photograph(viewer, folder / f"saved-{theme}-{width}.png", width)
            page = lab.browser.new_page(
                color_scheme=theme, viewport={"width": width, "height": 900}
            )
            page.goto((folder / "page.html").resolve().as_uri())
            page.locator(".iw-name").wait_for()
            page.screenshot(path=folder / f"page-{theme}-{width}.png", full_page=True)
            page.close()


def others(lab: Lab, folder: Path) -> None:
    """The same for the widgets that draw on sheets."""
    for name, call in _OTHERS.items():
        with lab.notebook(f"import invwidgets as iw\nwidget = iw.{call}\nwidget") as notebook:
            notebook.page.locator(".iw-sheet[data-state=done]").wait_for(timeout=PATIENCE)
            notebook.run("widget.wait()")
            for theme, width in itertools.product(_THEMES, _WIDTHS):
                notebook.set_theme(theme == "dark")
                last = {"depth": "cka", "pair": "pair", "playground": "scores"}[name]
                photograph(notebook, folder / f"{name}-{theme}-{width}.png", width, last)


def main() -> None:
    parser = argparse.ArgumentParser(description="Photograph the explorer in JupyterLab.")
    parser.add_argument("folder", nargs="?", type=Path)
    folder = parser.parse_args().folder
    with (
        tempfile.TemporaryDirectory() as home,
        running_lab(Path(home)) as lab,
        lab.notebook("import invwidgets as iw\nex = iw.explore()\nex") as notebook,
    ):
        notebook.finished()
        if folder is None:
            photograph(notebook, README_PICTURE, 1400, "matrix")
        else:
            survey(lab, notebook, folder)
            others(lab, folder)


if __name__ == "__main__":
    main()
