"""Photograph the explorer in JupyterLab.

    .venv/bin/python -m scripts.screenshots           renews the README's picture
    .venv/bin/python -m scripts.screenshots FOLDER    writes every theme and width there, to look at
"""

import argparse
import itertools
import tempfile
from pathlib import Path

from scripts.lab import Notebook, running_lab

README_PICTURE = Path(__file__).parents[1] / "docs" / "explorer.png"


def photograph(notebook: Notebook, path: Path, width: int, last_view: str = "verdict") -> None:
    """The explorer from its top down to `last_view`, in a window of `width`."""
    page = notebook.page
    page.set_viewport_size({"width": width, "height": 4000})
    page.wait_for_timeout(800)
    whole, last = page.locator(".iw-explorer").bounding_box(), notebook.view(last_view).bounding_box()
    assert whole is not None and last is not None
    whole["height"] = last["y"] + last["height"] - whole["y"] + 2
    page.screenshot(path=path, clip=whole)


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
            return
        for pinned, theme in itertools.product((None, "full-rotation"), ("dark", "light")):
            notebook.run(f"ex.pinned = {pinned!r}; ex.wait()")
            notebook.set_theme(theme == "dark")
            for width in (700, 1100, 1800):
                name = f"{'pinned' if pinned else 'single'}-{theme}-{width}.png"
                photograph(notebook, folder / name, width)


if __name__ == "__main__":
    main()
