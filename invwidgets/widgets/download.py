"""A button that saves a text in the browser. frontend/src/download.ts is the other side."""

from typing import TypedDict

import anywidget
import traitlets

from invwidgets.views.assets import bundle


class DownloadTraits(TypedDict):
    """What the browser is sent: a file's name, and its content."""

    file: str
    text: str


class Download(anywidget.AnyWidget):
    """A button that saves `text`, even while the kernel is busy, since the browser holds it."""

    _esm = bundle("download.js")

    file = traitlets.Unicode().tag(sync=True)
    text = traitlets.Unicode().tag(sync=True)
