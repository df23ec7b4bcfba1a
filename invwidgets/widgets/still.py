"""A picture beside the widget, for wherever the widget cannot run: GitHub, a reopened notebook."""

import base64
from typing import Any

from IPython.display import DisplayHandle

# The live views hide the output that follows them, by a rule in frontend/src/controls.css.
_WAITING = {"text/plain": "The invwidgets explorer. Run this cell to see it."}


class Still:
    """One picture, in every place where the explorer is displayed."""

    def __init__(self) -> None:
        self._handle = DisplayHandle()
        self._bundle: dict[str, Any] = _WAITING
        self.displayed = False

    def display(self) -> None:
        """Add an output to the running cell."""
        self._handle.display(self._bundle, raw=True)
        self.displayed = True

    def update(self, caption: str, png: bytes) -> None:
        """Replace the picture in all those outputs."""
        self._bundle = {"text/plain": caption, "image/png": base64.b64encode(png).decode()}
        self._handle.update(self._bundle, raw=True)
