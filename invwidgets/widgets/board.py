"""The anywidget that shows the views. Its code is built from frontend/."""

from collections.abc import Callable, Sequence
from typing import Any

import anywidget
import traitlets

from invwidgets.views.assets import bundle, palettes


class Board(anywidget.AnyWidget):
    """Some of the views of one explorer. Boards with the same `link` share their hover."""

    # Given as text: from a path, anywidget would watch the file and hold on to every instance.
    _esm = bundle("views.js")
    _css = bundle("views.css")

    views = traitlets.List(traitlets.Unicode()).tag(sync=True)
    link = traitlets.Unicode().tag(sync=True)
    palettes = traitlets.Dict().tag(sync=True)
    snapshot = traitlets.Dict().tag(sync=True)
    preview = traitlets.List(traitlets.Dict()).tag(sync=True)
    status = traitlets.Dict().tag(sync=True)

    def __init__(
        self, views: Sequence[str], link: str, on_choice: Callable[[str, Any], None]
    ) -> None:
        status = {"state": "working", "stale": False, "message": ""}
        super().__init__(views=list(views), link=link, palettes=palettes(), status=status)
        self.on_msg(lambda _, content, __: on_choice(content["name"], content["value"]))

    def __repr__(self) -> str:
        return f"<invwidgets views: {', '.join(self.views)}>"
