"""The anywidget that shows the views. Its code is built from frontend/."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import anywidget
import matplotlib
import numpy as np
import traitlets

from invwidgets.plots.scales import COLOR_MAPS, WEIGHTS_ON_DARK

VIEWS = ("matrix", "layers", "cka", "images", "behavior", "transfer", "associativity", "verdict")

_STATIC = Path(__file__).parent / "static"


class Board(anywidget.AnyWidget):
    """Some of the views of one explorer. Boards with the same `link` share their hover."""

    # Given as text: from a path, anywidget would watch the file and hold on to every instance.
    _esm = (_STATIC / "views.js").read_text("utf-8")
    _css = (_STATIC / "views.css").read_text("utf-8")

    views = traitlets.List(traitlets.Unicode()).tag(sync=True)
    link = traitlets.Unicode().tag(sync=True)
    palettes = traitlets.Dict().tag(sync=True)
    snapshot = traitlets.Dict().tag(sync=True)
    status = traitlets.Dict().tag(sync=True)

    def __init__(
        self, views: Sequence[str], link: str, on_choice: Callable[[str, Any], None]
    ) -> None:
        status = {"state": "working", "stale": False, "message": ""}
        super().__init__(views=list(views), link=link, palettes=_palettes(), status=status)
        self.on_msg(lambda _, content, __: on_choice(content["name"], content["value"]))

    def __repr__(self) -> str:
        return f"<invwidgets views: {', '.join(self.views)}>"


@cache
def _palettes() -> dict[str, str]:
    """Each color map as 256 RGB triples, in hexadecimal."""
    tables = {
        name: matplotlib.colormaps[name](np.linspace(0, 1, 256), bytes=True)[:, :3].tobytes().hex()
        for name in COLOR_MAPS
    }
    tables["dark diverging"] = tables.pop(WEIGHTS_ON_DARK)
    return tables
