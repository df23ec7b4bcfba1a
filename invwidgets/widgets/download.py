"""A button that saves a text in the browser. frontend/src/download.ts is the other side."""

import anywidget
import traitlets

from invwidgets.views.assets import bundle


class Download(anywidget.AnyWidget):
    """It works while the kernel is busy, since the browser holds the text."""

    _esm = bundle("download.js")

    file = traitlets.Unicode().tag(sync=True)
    text = traitlets.Unicode().tag(sync=True)
