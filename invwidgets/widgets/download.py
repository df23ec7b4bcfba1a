"""A button that saves a file in the browser. frontend/src/download.ts is the other side."""

from collections.abc import Callable
from typing import Any, TypedDict

import anywidget
import traitlets

from invwidgets.views.assets import bundle


class DownloadTraits(TypedDict):
    """What the browser is sent: a file's name and its content, or that it must ask for that."""

    file: str
    text: str
    on_request: bool


class DownloadMessage(TypedDict):
    """A click, and the kernel's answer to it, whose buffer is the file unless it failed."""

    click: str  # tells one view's click from another's


class Download(anywidget.AnyWidget):
    """A button that saves `text`, even while the kernel is busy, since the browser holds it.

    With `make`, it saves the bytes which that returns at each click; for None it saves nothing.
    """

    _esm = bundle("download.js")

    file = traitlets.Unicode().tag(sync=True)
    text = traitlets.Unicode().tag(sync=True)
    on_request = traitlets.Bool().tag(sync=True)

    def __init__(self, make: Callable[[], bytes | None] | None = None, **traits: Any) -> None:
        super().__init__(on_request=make is not None, **traits)
        self._make = make
        self.on_msg(self._answer)

    def close(self) -> None:
        """Remove the button, and let go of what makes its file."""
        self._make = None
        super().close()

    def _answer(self, _: object, message: DownloadMessage, __: object) -> None:
        content = self._make() if self._make else None
        self.send(message, [] if content is None else [content])
