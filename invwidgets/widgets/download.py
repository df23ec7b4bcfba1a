"""A button that saves a file in the browser. frontend/src/download.ts is the other side."""

from collections.abc import Callable
from typing import Any, TypedDict

import anywidget
import traitlets

from invwidgets.views.assets import bundle


class DownloadTraits(TypedDict):
    """What the browser is sent: a file's name, and what to save if the kernel does not answer."""

    file: str
    text: str
    refusal: str  # why there is nothing to save; empty if there is something


class DownloadMessage(TypedDict):
    """A click, and the kernel's answer to it, whose buffer is the file unless it failed."""

    click: str  # tells one view's click from another's


class Download(anywidget.AnyWidget):
    """A button that saves the bytes which `make` returns at each click; for None it saves nothing.

    If the kernel is busy or gone, it saves `text` instead, where there is one.
    """

    _esm = bundle("download.js")

    file = traitlets.Unicode().tag(sync=True)
    text = traitlets.Unicode().tag(sync=True)
    refusal = traitlets.Unicode().tag(sync=True)

    def __init__(self, make: Callable[[], bytes | None], **traits: Any) -> None:
        super().__init__(**traits)
        self._make: Callable[[], bytes | None] | None = make
        self.on_msg(self._answer)

    def close(self) -> None:
        """Remove the button, and let go of what makes its file."""
        self._make = None
        super().close()

    def _answer(self, _: object, message: DownloadMessage, __: object) -> None:
        content = self._make() if self._make else None
        self.send(message, [] if content is None else [content])
