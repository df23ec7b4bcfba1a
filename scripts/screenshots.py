"""Photograph the widgets in JupyterLab.

.venv/bin/python -m scripts.screenshots           renews the README's pictures
.venv/bin/python -m scripts.screenshots FOLDER    writes every theme and width there, to look at

Names after FOLDER choose some of the widgets.
"""

import argparse
import io
import itertools
import tempfile
from pathlib import Path
from typing import Literal

from PIL import Image

import invwidgets as iw
from scripts.lab import PATIENCE, Lab, Notebook, running_lab
from scripts.photos import write_photos

DOCS = Path(__file__).parents[1] / "docs"

_THEMES: tuple[Literal["dark", "light"], ...] = ("dark", "light")
_WIDTHS = (400, 800, 1100, 1800)
_RESULT = "iw.analyze('no-augmentation', progress=False)"
# How each is made, and its last view.
_OTHERS = {
    "depth": ("iw.explore(depth=True, layer='block3')", "cka"),
    "feature": ("iw.explore(state={'feature': 16}, hide=['divergence'])", "exciting"),
    "audit": ("iw.explore_audit()\nw.transform = 'scaling'", "worst"),
    "baseline": (
        "iw.explore_audit('full-rotation', None, [iw.rotation(steps=7) * iw.scaling(steps=5), "
        "iw.flip(), iw.contrast(), iw.Sweep(lambda *_: 1 / 0, [0, 1])], 'all-three')\n"
        "w.transform = 'contrast'",
        "loss",
    ),
    "pair": ("iw.explore_pair()", "pair"),
    "playground": (
        "iw.playground(rotate=40, noise=0.2, useless=200, measure='procrustes')",
        "scores",
    ),
    "gallery": (
        "iw.gallery(selected='rotation-126', filters={'transform': 'rotation', 'width': (12, 24)})",
        "about",
    ),
    "examples": ("iw.rating_study()", "examples"),
    "evidence": ("iw.rating_study(None, 'evidence')", "associativity"),
    "agreement": (
        "iw.rating_study('test', count=2, path=f'{uuid.uuid4()}.json')\n"
        "for w.condition in ('examples', 'evidence'): w.answer('variant'); w.answer('invariant')",
        "agreement",
    ),
    "repair": (
        f"iw.explore_repair({_RESULT}, 'no-augmentation')\n"
        "w.choose('combine', row=-3); w.switch_off([16, 47]); w.open_feature(20)",
        "exciting",
    ),
    "turntable": (f"iw.lessons.Turntable({_RESULT}, 9)\nw.angle = 15", "matrix"),
}


def photograph(notebook: Notebook, path: Path, width: int, last_view: str = "verdict") -> None:
    """The explorer from its top down to `last_view`, in a window of `width`."""
    page = notebook.page
    notebook.resize(width, 4000)
    page.wait_for_timeout(300)
    whole, last = (
        page.locator(".iw-explorer").first.bounding_box(),
        notebook.view(last_view).bounding_box(),
    )
    assert whole is not None and last is not None
    whole["height"] = last["y"] + last["height"] - whole["y"] + 2
    page.screenshot(path=path, clip=whole)


def explorers(lab: Lab, notebook: Notebook, folder: Path) -> None:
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
    notebook.show("import invwidgets as iw\niw.explore(iw.load('result'))")
    notebook.finished()
    for theme in _THEMES:
        notebook.set_theme(theme == "dark")
        for width in _WIDTHS:
            photograph(notebook, folder / f"saved-{theme}-{width}.png", width)
            page = lab.browser.new_page(
                color_scheme=theme, viewport={"width": width, "height": 900}
            )
            page.goto((folder / "page.html").resolve().as_uri())
            page.locator(".iw-name").wait_for()
            page.screenshot(path=folder / f"page-{theme}-{width}.png", full_page=True)
            page.close()


def others(notebook: Notebook, folder: Path, names: list[str]) -> None:
    """Every theme and width of the widgets called `names`."""
    for theme in _THEMES:
        notebook.set_theme(theme == "dark")
        for name in names:
            call, last = _OTHERS[name]
            notebook.show(f"import uuid, invwidgets as iw, invwidgets.lessons\nw = {call}\nw")
            notebook.view(last).wait_for(timeout=PATIENCE)
            notebook.run("getattr(w, 'wait', int)()")
            for width in _WIDTHS:
                photograph(notebook, folder / f"{name}-{theme}-{width}.png", width, last)


def readme_pictures(notebook: Notebook) -> None:
    """The explorer that is on show, and then an audit."""
    photograph(notebook, DOCS / "explorer.png", 1400, "matrix")
    notebook.show("import invwidgets as iw\nw = iw.explore_audit()\nw")
    notebook.view("transforms").wait_for(timeout=PATIENCE)
    notebook.run("w.wait()")
    photograph(notebook, DOCS / "audit.png", 1400, "transforms")
    animate(notebook, DOCS / "workbench.gif")


def animate(notebook: Notebook, path: Path) -> None:
    """The way through the workbench that is on show."""
    page, frames, seconds = notebook.page, list[Image.Image](), list[float]()
    notebook.resize(1180, 3000)

    def frame(lasts: float) -> None:
        notebook.run("pass")
        page.wait_for_timeout(700)
        page.locator(".iw-views[data-state=working]:visible").first.wait_for(
            state="detached", timeout=PATIENCE
        )
        box = page.locator(".iw-workbench").bounding_box()
        assert box is not None
        box["height"] = 720
        frames.append(Image.open(io.BytesIO(page.screenshot(clip=box))).convert("RGB"))
        seconds.append(lasts)

    frame(2.5)
    notebook.run("w.transform, w.step = 'rotation', 'image'")
    failing = notebook.value("w._bench._image._request.value")
    for fifths in range(6):
        notebook.run(f"w._bench._image._choose('value', {failing * fifths / 5})")
        frame(1.5 if fifths in (0, 5) else 0.3)
    notebook.run("w.step = 'why'; w._bench._explorer.wait()")
    frame(2.5)
    notebook.run("w.step = 'cure'; w._bench.cures.start(); w._bench.cures.shown.wait()")
    frame(2.5)
    durations = [1000 * each for each in seconds]
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=durations, loop=0)


def main() -> None:
    parser = argparse.ArgumentParser(description="Photograph the widgets in JupyterLab.")
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("names", nargs="*", help=", ".join(["explorer", *_OTHERS]))
    options = parser.parse_args()
    folder, names = options.folder, options.names or ["explorer", *_OTHERS]
    with (
        tempfile.TemporaryDirectory() as root,
        running_lab(Path(root)) as lab,
        lab.open(lab.write("")) as notebook,
    ):
        if "explorer" in names:
            notebook.show("import invwidgets as iw\nex = iw.explore()\nex")
            notebook.finished()
            if folder is None:
                return readme_pictures(notebook)
            explorers(lab, notebook, folder)
        others(notebook, folder, [name for name in names if name != "explorer"])


if __name__ == "__main__":
    main()
